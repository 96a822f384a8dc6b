"""Delivers stored alerts to their actions, each at least once, and retries those that fail."""

import json
from contextlib import ExitStack
from typing import Any

from streamcube.cluster.rules.actions import Unreachable, action_called, shown
from streamcube.cube.executor import Executor
from streamcube.cube.store.store import Store, lock_of, storage_errors
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import SECOND
from streamcube.cube.timeline.spans import FOREVER
from streamcube.cube.timeline.zones import timestamp

_FIRST_RETRY = 2 * SECOND
_LONGEST_RETRY = 600 * SECOND
_DELIVERIES_PER_TURN = 500
"""Few enough for an urgent alert not to wait for a backlog."""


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
        elif (function := action_called(store, rule, action)) is None:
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
                unreachable |= {action} if isinstance(error, Unreachable) else set()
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
