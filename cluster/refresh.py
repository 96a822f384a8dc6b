"""Brings a cube up to date once: its tables, rules and deliveries, and then its files."""

import logging
from contextlib import ExitStack

from streamcube.cluster.delivery.sending import deliver_all
from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry, logged
from streamcube.cluster.rules import operations, running
from streamcube.cluster.rules.evaluator import Evaluator
from streamcube.cluster.rules.spec import names_read
from streamcube.cluster.schedules import update_table
from streamcube.cluster.user_warnings import warn
from streamcube.cube import retention, tables
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.repair import repair
from streamcube.cube.specs import from_json
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.flushing import flush
from streamcube.cube.store.store import (
    BUILDING_LOCK,
    FILES_LOCK,
    READINGS_LOCK,
    Session,
    Store,
    lock_of,
)
from streamcube.cube.store.summarizing import build_missing
from streamcube.cube.tasks import batches

_FULLNESS_TO_FLUSH = 0.5
_log = logging.getLogger("streamcube")


def refresh(engine: Engine) -> list[str]:
    """Do all that is pending, and return warnings. A table that fails stops no other."""
    store = engine.store
    with engine.writing(Entry("refresh")) as session:
        warn(repair(store, session))  # first, since tables build on their own parts
        retention.advance_watermark(store, session)
        names, last = tables.in_order_of_need(store.snapshot().tables), _fed_by_rules(store)
        warnings, failures = _update_tables(store, session, [n for n in names if n not in last])
        watched = {read for rule in store.snapshot().rules.values() for read in rule.reads}
        if watched.intersection(map(str.casefold, last)):  # they run twice; the second run reports
            _update_tables(store, session, last)
        warnings += _evaluate_rules(store, session)
        more_warnings, more_failures = _update_tables(store, session, last)
        warnings, failures = warnings + more_warnings, failures + more_failures
        warnings += deliver_all(engine, session.executor)
        keep_house(store, session, thorough=True)  # last: its failure must hold up no alert
        if failures:
            raise StreamCubeError("\n".join(failures))
    store.shrink()
    return warnings


def _evaluate_rules(store: Store, session: Session) -> list[str]:
    names = Evaluator(store, session.seeing(store.snapshot()), {}).in_order()
    failures: list[str] = []
    for batch in batches(names, running.MOST_AT_ONCE):
        with ExitStack() as held:
            for lock in sorted(lock_of("rule", name) for name in batch):
                held.enter_context(store.locked(session, lock))
            failures += running.evaluate(store, session, batch).warnings
    return failures


def _fed_by_rules(store: Store) -> list[str]:
    """The tables that read alerts or a rule's log, also through other tables, in order of need."""
    snapshot, fed = store.snapshot(), []
    sources = {"alerts", *map(str.casefold, snapshot.rules)}
    for name in tables.in_order_of_need(snapshot.tables):
        if sources.intersection(names_read(from_json(snapshot.tables[name].spec))):
            fed.append(name)
            sources.add(name.casefold())
    return fed


def _update_tables(store: Store, session: Session, names: list[str]) -> tuple[list[str], list[str]]:
    warnings, failures = [], []
    for name in names:
        with store.locked(session, lock_of("table", name)):
            own_warnings, own_failures = update_table(store, session, name)
        warnings += own_warnings
        failures += own_failures
    return warnings, failures


def keep_house(store: Store, session: Session, *, thorough: bool) -> None:
    """The upkeep of the store itself: the tail, synopses, retention and compaction.

    What is in use is left for the next time; and unless `thorough`, so is a short tail.
    """
    if retention.may_expire(store.snapshot()):
        with store.if_free([BUILDING_LOCK]) as is_free:
            if is_free:
                _expire(store, session)
    if thorough or store.snapshot().tail.fullness >= _FULLNESS_TO_FLUSH:
        flush(store, session)
    with store.filing(session) as change:
        build_missing(change, session)
    with store.filing(session) as change:
        compact(change, session, ("readings", "synopses", "events"), eager=True)
    for name in store.snapshot().tables:
        with store.if_free([lock_of("table", name)]) as is_free:
            if is_free:
                tables.join_parts(store, session, name)
    store.tidy(thorough=True)
    store.forget_fault()


def _expire(store: Store, session: Session) -> None:
    """A table that is being updated needs no more than its last commit does."""
    for lock in (FILES_LOCK, READINGS_LOCK):  # old readings that keep coming must not put it off
        with store.locked(session, lock):
            horizon, forgotten = retention.horizons(base := store.snapshot())
            if any(part.span.start < horizon for part in base.tail.parts):
                flush(store, session)
            with store.filing(session) as change:
                needed_from = operations.needed_from(store, session, horizon)
                expiry = retention.expire(change, session, horizon, forgotten, needed_from)
        if not change.is_overtaken:
            break
    if expiry is not None:
        entry = Entry("expire", expiry.description, rows=expiry.readings)
        with logged(store, session.workspace.lease, entry):
            _log.info("Expired %s: %s readings removed.", entry.description, f"{entry.rows:,}")
