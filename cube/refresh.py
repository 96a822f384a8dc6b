"""Brings everything derived up to date, then lets old readings expire."""

from streamcube.cube import tables
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.removal import expire
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.files import SUFFIXES
from streamcube.cube.store.store import READINGS_LOCK, TABLES_LOCK, Session, Store
from streamcube.cube.store.synopses import build_missing


def refresh(store: Store, session: Session) -> list[str]:
    """Returns warnings. Each table commits by itself, and one that fails stops no other."""
    warnings, failures = [], []
    with store.locked(session, TABLES_LOCK):
        for name in store.snapshot().tables:
            change = Change(store.snapshot())
            try:
                warnings += tables.update(change, session, change.base.tables[name])
            except StreamCubeError as error:
                failures.append(f"The table {name!r} could not be refreshed. {error}")
            else:
                store.commit(change)
        with store.changing(session, READINGS_LOCK) as change:
            build_missing(change, session.workspace, session.executor)
            expire(change, session)
            compact(change, session, tuple(SUFFIXES), eager=True)
    store.tidy(thorough=True)
    if failures:
        raise StreamCubeError("\n".join(failures))
    return warnings
