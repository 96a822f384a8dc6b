"""The upkeep of the store itself: the tail, synopses, retention and compaction."""

import logging

from streamcube.cluster.history import Entry, logged
from streamcube.cluster.rules import operations
from streamcube.cube import retention, tables
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.flushing import flush
from streamcube.cube.store.store import BUILDING_LOCK, READINGS_LOCK, Session, Store, lock_of
from streamcube.cube.store.summarizing import build_missing

_FULLNESS_TO_FLUSH = 0.5

_log = logging.getLogger("streamcube")


def keep_house(store: Store, session: Session, *, thorough: bool) -> None:
    """What is in use is left for the next time; and unless `thorough`, so is a short tail."""
    if retention.may_expire(store.snapshot()):
        with store.if_free([BUILDING_LOCK]) as is_free:
            if is_free:
                _expire(store, session)
    with store.locked(session, READINGS_LOCK):
        if thorough or store.snapshot().tail.fullness >= _FULLNESS_TO_FLUSH:
            flush(store, session)
        with store.committing() as change:
            build_missing(change, session)
    with store.changing(session, READINGS_LOCK) as change:
        compact(change, session, ("readings", "synopses", "events"), eager=True)
    for name in store.snapshot().tables:
        with store.if_free([lock_of("table", name)]) as is_free:
            if is_free:
                tables.join_parts(store, session, name)
    store.tidy(thorough=True)


def _expire(store: Store, session: Session) -> None:
    """A table that is being updated needs no more than its last commit does."""
    with store.locked(session, READINGS_LOCK):
        horizon, forgotten = retention.horizons(base := store.snapshot())
        if any(part.span.start < horizon for part in base.tail.parts):
            flush(store, session)
        with store.committing() as change:
            needed_from = operations.needed_from(store, session)
            expiry = retention.expire(change, session, horizon, forgotten, needed_from)
    if expiry is not None:
        entry = Entry("expire", expiry.description, rows=expiry.readings)
        with logged(store, session.workspace.lease, entry):
            _log.info("Expired %s: %s readings removed.", entry.description, f"{entry.rows:,}")
