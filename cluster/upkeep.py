"""Keeps a cube current: everything at once, or each thing as it falls due."""

import logging
import threading
import time

from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry
from streamcube.cluster.rules import watch
from streamcube.cluster.rules.actions import deliver
from streamcube.cluster.rules.spec import names_read
from streamcube.cluster.runner import Runner
from streamcube.cluster.schedules import LastRun, last_runs, now, run_schedule
from streamcube.cube import tables
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.removal import expire
from streamcube.cube.specs import from_json
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.files import SUFFIXES
from streamcube.cube.store.store import READINGS_LOCK, TABLES_LOCK, Session, Store
from streamcube.cube.store.synopses import build_missing

_LOOK_SECONDS = 0.5
_HOUSEKEEPING_SECONDS = 60
_log = logging.getLogger("streamcube")


def refresh(engine: Engine) -> list[str]:
    """Returns warnings. Each table commits by itself, and one that fails stops no other."""
    store = engine.store
    with engine.writing(Entry("refresh")) as session:
        with store.locked(session, TABLES_LOCK):
            names, last = tables.in_order_of_need(store.snapshot().tables), _fed_by_rules(store)
            first = [name for name in names if name not in last]
            warnings, failures = _update_tables(store, session, first, schedules=True)
            if _is_any_watched(store, last):  # they run twice, and the second run reports
                _update_tables(store, session, last, schedules=True)
            warnings += watch.evaluate(store, session, due_only=False)
            more_warnings, more_failures = _update_tables(store, session, last, schedules=True)
            warnings, failures = warnings + more_warnings, failures + more_failures
            _keep_house(store, session)
        warnings += deliver(store, due_only=False)
        if failures:
            raise StreamCubeError("\n".join(failures))
    return warnings


def keep_current(engine: Engine, stop: threading.Event) -> None:
    """Run what falls due until `stop` is set. Problems go to the `streamcube` logger."""
    kept_house, last_problems = -float("inf"), list[str]()
    while not stop.is_set():
        keeps_house = time.monotonic() - kept_house >= _HOUSEKEEPING_SECONDS
        try:
            problems = run_due(engine, keeps_house=keeps_house)
        except StreamCubeError as error:  # such as a full disk, which may pass
            problems = [str(error)]
        for problem in problems:
            if problem not in last_problems:
                _log.warning(problem)
        last_problems = problems
        kept_house = time.monotonic() if keeps_house else kept_house
        stop.wait(_LOOK_SECONDS)


def run_due(engine: Engine, *, keeps_house: bool = False) -> list[str]:
    """One round, which returns warnings. No schedule runs twice before each that is due has run."""
    store, warnings = engine.store, []
    with store.writing(Runner(engine.workers)) as session:
        for name in _due(store):
            # The lock is let go between runs, and another process may have taken a turn.
            with store.locked(session, TABLES_LOCK):
                if name in _due(store):
                    warnings += run_schedule(store, session, store.snapshot().tables[name])
        with store.locked(session, TABLES_LOCK):
            if keeps_house:
                names = tables.in_order_of_need(store.snapshot().tables)
                warnings += _update_tables(store, session, names, schedules=False)[1]
            warnings += watch.evaluate(store, session, due_only=True)
            if keeps_house:
                _keep_house(store, session)
    return warnings + deliver(store, due_only=True)


def _due(store: Store) -> list[str]:
    all_tables, runs, moment = store.snapshot().tables, last_runs(store), now()
    names = (name for name in tables.in_order_of_need(all_tables) if all_tables[name].schedule)
    return [name for name in names if runs.get(name, LastRun()).due <= moment]


def _fed_by_rules(store: Store) -> list[str]:
    """The tables that read alerts or a rule's log, also through other tables, in order of need."""
    snapshot, fed = store.snapshot(), []
    sources = {"alerts", *map(str.casefold, snapshot.rules)}
    for name in tables.in_order_of_need(snapshot.tables):
        if sources.intersection(names_read(from_json(snapshot.tables[name].spec))):
            fed.append(name)
            sources.add(name.casefold())
    return fed


def _is_any_watched(store: Store, names: list[str]) -> bool:
    watched = {read for rule in store.snapshot().rules.values() for read in rule.reads}
    return any(name.casefold() in watched for name in names)


def _update_tables(
    store: Store, session: Session, names: list[str], *, schedules: bool
) -> tuple[list[str], list[str]]:
    """Returns warnings, and the failures of tables that have no schedule to try them again."""
    warnings, failures = [], []
    for name in names:
        change = Change(store.snapshot())
        table = change.base.tables[name]
        if table.schedule is not None:
            warnings += run_schedule(store, session, table) if schedules else []
            continue
        try:
            warnings += tables.update(change, session, table)
        except StreamCubeError as error:
            failures.append(f"The table {name!r} could not be refreshed. {error}")
        else:
            store.commit(change)
    return warnings, failures


def _keep_house(store: Store, session: Session) -> None:
    with store.changing(session, READINGS_LOCK) as change:
        build_missing(change, session.workspace, session.executor)
        expire(change, session, watch.needed_from(store, session))
        compact(change, session, tuple(SUFFIXES), eager=True)
    store.tidy(thorough=True)
