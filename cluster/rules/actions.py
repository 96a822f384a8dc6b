"""Delivers alerts, at least once, to a rule's actions: the log, webhooks and functions."""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from streamcube.cube.calls import checking_arguments
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.executor import Executor
from streamcube.cube.store.store import Store, lock_of, storage_errors
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import SECOND
from streamcube.cube.timeline.spans import FOREVER
from streamcube.cube.timeline.zones import timestamp

Action = Callable[[dict[str, Any]], object]

WEBHOOK_SECONDS = 5.0
_FIRST_RETRY = 2 * SECOND
_LONGEST_RETRY = 600 * SECOND
_DELIVERIES_PER_TURN = 500
"""Few enough for an urgent alert not to wait for a backlog."""
_functions: dict[str, Action] = {}
_given: dict[tuple[Path, str], dict[str, Action]] = {}
"""For each cube and rule, the functions that this process put in its `then`."""


class _Named(str):
    """A function's name, which is all that is stored of it."""

    function: Action


class _Unreachable(Exception):
    """The action's other deliveries would fail too, so they wait."""


@checking_arguments
def register_action(name: str, function: Action | str) -> None:
    """Let rules name `function` in `then`. Call this in each process that adds or runs them.

    It gets a dict of the alert's id, rule, series, time, end_time, priority, labels and row. If it
    raises, or its process dies, it is called again with the same id. A URL in place of a function
    names a webhook, and keeps its address out of the cube.
    """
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
    """The actions' names, each once. Functions that share a name, as lambdas do, are numbered."""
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
    """An action as users see it: without a webhook's path, which is often its secret."""
    return "{0.scheme}://{0.netloc}".format(urlsplit(action)) if _is_url(action) else action


def waiting_actions(store: Store, due_by: int) -> list[str]:
    """The actions that have a delivery due by this time."""
    rows = store.select("select distinct action from deliveries where due <= ?", due_by)
    return [action for (action,) in rows]


def deliver(store: Store, actions: list[str], due_by: int, executor: Executor) -> list[str]:
    """Make one turn of the deliveries due by this time; or all, if that is `FOREVER`.

    Returns warnings. An action that another process is delivering is left to that one.
    """
    with storage_errors(store.folder), ExitStack() as held:
        free = [a for a in actions if held.enter_context(store.if_free([lock_of("action", a)]))]
        pending = store.select(
            "select id, rule, action from deliveries"
            " where due <= ? and action in (select value from json_each(?))"
            " order by priority desc, id",
            due_by,
            json.dumps(free),
        )
        most = len(pending) if due_by == FOREVER else _DELIVERIES_PER_TURN
        return _deliver(store, pending, most, executor)


def _deliver(
    store: Store, pending: list[tuple[int, str, str]], attempts_left: int, executor: Executor
) -> list[str]:
    warnings: dict[str, str] = {}
    unreachable, put_off = set[str](), list[int]()
    for delivery, rule, action in pending:
        if action in unreachable:
            put_off.append(delivery)
        elif (function := _action_called(store, rule, action)) is None:
            warnings[action] = (
                f"Alerts are waiting for the action {action!r}, which this process has not "
                "registered. In one that refreshes the cube, call streamcube.register_action(), "
                "or add the rule again with its function."
            )
        elif attempts_left and (message := _message(store, delivery)):
            executor.report("Delivering", 0)
            attempts_left -= 1
            try:
                function(message)
            except Exception as error:  # whatever is wrong with one must not stop the others
                _put_off(store, [delivery])
                unreachable |= {action} if isinstance(error, _Unreachable) else set()
                warnings[action] = (
                    f"The action {shown(action)!r} failed, and will be tried again: {error}"
                )
            else:
                with store.catalog.writing(durable=False) as database:
                    database.execute("delete from deliveries where id = ?", (delivery,))
    if put_off:
        _put_off(store, put_off)
    return list(warnings.values())


def _put_off(store: Store, deliveries: list[int]) -> None:
    with store.catalog.writing(durable=False) as database:
        database.execute(
            "update deliveries set attempts = attempts + 1,"
            " due = ? + min(? << min(attempts, 20), ?)"
            " where id in (select value from json_each(?))",
            (now(), _FIRST_RETRY, _LONGEST_RETRY, json.dumps(deliveries)),
        )


def _message(store: Store, delivery: int) -> dict[str, Any] | None:
    """The alert as an action gets it, or None if its rule has been dropped since."""
    alerts = store.select(
        "select alerts.id, alerts.rule, series, time, end_time, priority, labels, row"
        " from deliveries join alerts on alerts.id = alert where deliveries.id = ?",
        delivery,
    )
    if not alerts:
        return None
    names = ("id", "rule", "series", "time", "end_time", "priority", "labels", "row")
    message = dict(zip(names, alerts[0], strict=True))
    for name in ("time", "end_time"):
        message[name] = timestamp(store.schema.zone, message[name]).isoformat()
    return message | {name: json.loads(message[name]) for name in ("labels", "row")}


def _action_called(store: Store, rule: str, name: str) -> Action | None:
    """What a name in a rule's `then` does, if this process knows."""
    if name == "log":
        return _log
    if _is_url(name):
        return partial(_post, name)
    return _given.get((store.folder, rule), {}).get(name, _functions.get(name))


def _log(message: dict[str, Any]) -> None:
    logging.getLogger("streamcube").warning(
        "Alert %(id)s: %(rule)s for %(series)r from %(time)s", message
    )


def _post(url: str, message: dict[str, Any]) -> None:
    """Call a webhook. No redirect is followed, so an alert goes only where its rule says."""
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
