"""What an alert sets off. Each delivery is made at least once, and carries the alert's id."""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.store.locks import if_free, lock_of
from streamcube.cube.store.store import Store, storage_errors
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import SECOND
from streamcube.cube.timeline.spans import FOREVER
from streamcube.cube.timeline.zones import timestamp

Action = Callable[[dict[str, Any]], object]

WEBHOOK_SECONDS = 5.0
_FIRST_RETRY = 2 * SECOND
_LONGEST_RETRY = 600 * SECOND
_DELIVERIES_PER_TURN = 500
_functions: dict[str, Action] = {}
_given: dict[tuple[Path, str], dict[str, Action]] = {}
"""For each cube and rule, the functions that this process put in its `then`."""


class _Named(str):
    """A function's name, which is all that is stored of it."""

    function: Action


class _Unreachable(Exception):
    """The action's other deliveries would fail too, so they wait."""


def register_action(name: str, function: Action | str) -> None:
    """A URL in place of a function names a webhook, and is never stored in a cube."""
    if not isinstance(name, str) or not name.strip() or name == "log" or _is_url(name):
        raise StreamCubeError(f"An action needs a name such as 'page', not {name!r}.")
    if isinstance(function, str) and _is_url(function):
        _check_url(function)
        function = partial(_post, function)
    if not callable(function):
        raise StreamCubeError(
            f"An action is a function that takes an alert, or a webhook's URL, not {function!r}."
        )
    _functions[name] = function


def checked_actions(given: Iterable[Any]) -> tuple[str, ...]:
    """Each once, by name. Functions that share a name, as lambdas do, are numbered."""
    distinct: list[Any] = []
    for action in given:
        action = action if callable(action) else _checked_name(action)
        if action not in distinct:
            distinct.append(action)
    taken = {"log", *(action for action in distinct if isinstance(action, str))}
    for place, function in enumerate(distinct):
        if callable(function):
            own = getattr(function, "__name__", type(function).__name__)
            names = chain([own], (f"{own}#{number}" for number in count(2)))
            distinct[place] = named = _Named(next(name for name in names if name not in taken))
            named.function = function
            taken.add(named)
    return tuple(distinct)


def bind(store: Store, rule: str, then: tuple[str, ...]) -> None:
    """Let this process deliver to the functions that the rule was just given."""
    _given[store.folder, rule] = {a: a.function for a in then if isinstance(a, _Named)}


def _checked_name(given: object) -> str:
    if not isinstance(given, str):
        raise StreamCubeError(
            "An action is 'log', a webhook's URL, a function, "
            f"or a name given to streamcube.register_action(), not {given!r}."
        )
    if _is_url(given):
        _check_url(given)
    elif given != "log" and given not in _functions:
        raise StreamCubeError(
            f"{unknown('action', given, ['log', *_functions])} "
            "Or give a webhook's URL, or call streamcube.register_action() first."
        )
    return given


def shown(action: str) -> str:
    """A webhook's path is often its secret."""
    return "{0.scheme}://{0.netloc}".format(urlsplit(action)) if _is_url(action) else action


def waiting_actions(store: Store, *, due_only: bool) -> list[str]:
    with storage_errors(store.folder), store.catalog.reading() as database:
        rows = database.execute(
            "select distinct action from deliveries where due <= ?", (_due_by(due_only),)
        )
        return [action for (action,) in rows]


def deliver(
    store: Store, actions: list[str], *, due_only: bool, on_each: Callable[[], object]
) -> list[str]:
    """Returns warnings. An action that another process is delivering is left to that one."""
    with storage_errors(store.folder), ExitStack() as held:
        free = [a for a in actions if held.enter_context(if_free(store, [lock_of("action", a)]))]
        with store.catalog.reading() as database:
            pending = database.execute(
                "select id, rule, action from deliveries"
                " where due <= ? and action in (select value from json_each(?))"
                " order by priority desc, id",
                (_due_by(due_only), json.dumps(free)),
            ).fetchall()
        return _deliver(store, pending, _DELIVERIES_PER_TURN if due_only else None, on_each)


def _deliver(
    store: Store, pending: list[tuple[int, str, str]], most: int | None, on_each: Callable
) -> list[str]:
    """A turn of `most` attempts is short enough for an urgent alert not to wait for a backlog."""
    warnings: dict[str, str] = {}
    unreachable, put_off, attempts = set[str](), list[int](), 0
    for delivery, rule, action in pending:
        function = _given.get((store.folder, rule), {}).get(action, _functions.get(action))
        if action in unreachable:
            put_off.append(delivery)
        elif function is None and action != "log" and not _is_url(action):
            warnings[action] = (
                f"Alerts are waiting for the action {action!r}, which this process has not "
                "registered. In one that refreshes the cube, call streamcube.register_action(), "
                "or add the rule again with its function."
            )
        elif attempts != most and (message := _message(store, delivery)):
            on_each()
            attempts += 1
            if (error := _attempt(action, function, message)) is None:
                _forget(store, delivery)
                continue
            _put_off(store, [delivery])
            unreachable |= {action} if isinstance(error, _Unreachable) else set()
            warnings[action] = (
                f"The action {shown(action)!r} failed, and will be tried again: {error}"
            )
    if put_off:
        _put_off(store, put_off)
    return list(warnings.values())


def _due_by(due_only: bool) -> int:
    return now() if due_only else FOREVER


def _attempt(action: str, function: Action | None, message: dict[str, Any]) -> Exception | None:
    try:
        if function is not None:
            function(message)
        elif action == "log":
            logging.getLogger("streamcube").warning(
                "Alert %(id)s: %(rule)s for %(series)r from %(time)s", message
            )
        else:
            _post(action, message)
    except Exception as error:  # whatever is wrong with one action must not stop the others
        return error
    return None


def _forget(store: Store, delivery: int) -> None:
    with store.catalog.writing(durable=False) as database:
        database.execute("delete from deliveries where id = ?", (delivery,))


def _put_off(store: Store, deliveries: list[int]) -> None:
    with store.catalog.writing(durable=False) as database:
        database.execute(
            "update deliveries set attempts = attempts + 1,"
            " due = ? + min(? << min(attempts, 20), ?)"
            " where id in (select value from json_each(?))",
            (now(), _FIRST_RETRY, _LONGEST_RETRY, json.dumps(deliveries)),
        )


def _message(store: Store, delivery: int) -> dict[str, Any] | None:
    """None if its rule has been dropped since."""
    with store.catalog.reading() as database:
        alert = database.execute(
            "select alerts.id, alerts.rule, series, time, end_time, priority, labels, row"
            " from deliveries join alerts on alerts.id = alert where deliveries.id = ?",
            (delivery,),
        ).fetchone()
    if alert is None:
        return None
    names = ("id", "rule", "series", "time", "end_time", "priority", "labels", "row")
    message = dict(zip(names, alert, strict=True))
    for name in ("time", "end_time"):
        message[name] = timestamp(store.schema.zone, message[name]).isoformat()
    return message | {name: json.loads(message[name]) for name in ("labels", "row")}


def _post(url: str, message: dict[str, Any]) -> None:
    """It follows no redirect, so an alert goes only where its rule says."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    parts = urlsplit(url)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    body, headers = json.dumps(message).encode(), {"Content-Type": "application/json"}
    try:
        with closing(connect(parts.netloc, timeout=WEBHOOK_SECONDS)) as connection:
            connection.request("POST", target, body, headers)
            status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        raise _Unreachable(str(error)) from None
    if not 200 <= status < 300:
        raise StreamCubeError(f"it answered with status {status}")


def _is_url(action: str) -> bool:
    return "://" in action


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or "@" in parts.netloc or not all("!" <= letter <= "~" for letter in url):
        raise StreamCubeError(
            "A webhook is an http:// or https:// URL with a host, in ASCII, "
            "and with no spaces, user or password."
        )
