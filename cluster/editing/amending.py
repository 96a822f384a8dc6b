"""Deletes, relabels, renames and sets attributes: each is one commit, with its tables and rules."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from streamcube.cluster.editing.queries import QueryRewriter
from streamcube.cluster.editing.rules import move_rules
from streamcube.cluster.editing.tables import move_tables
from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry
from streamcube.cluster.user_warnings import warn
from streamcube.cluster.watchdog import ClusterLost
from streamcube.cube import tables
from streamcube.cube.editing import definitions
from streamcube.cube.editing.moves import Move
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import purge
from streamcube.cube.store.files import DamagedFile
from streamcube.cube.store.flushing import flushed
from streamcube.cube.store.store import BUILDING_LOCK, TABLES_LOCK, Session, Store, lock_of
from streamcube.cube.store.summarizing import build_missing
from streamcube.cube.timeline.spans import FOREVER, Span

T = TypeVar("T")


def amend(engine: Engine, entry: Entry, make: Callable[[Change, Session], tuple[Move, T]]) -> T:
    """`make` changes readings and series, and says how."""
    store = engine.store
    with engine.writing(entry) as session, ExitStack() as held:
        held.enter_context(store.locked(session, BUILDING_LOCK))
        base = store.snapshot()
        locks = [lock_of("table", name) for name in base.tables]
        for lock in sorted([*locks, *(lock_of("rule", name) for name in base.rules)]):
            held.enter_context(store.locked(session, lock))
        with store.locked(session, TABLES_LOCK), flushed(store, session) as change:
            move, outcome = make(change, session)
            due = _carry_along(store, change, session, move)
            warnings = [warning for name in due for warning in _update(change, session, name)]
        entry.rows = outcome if isinstance(outcome, int) else None
        warn(warnings)
    return outcome


def _carry_along(store: Store, change: Change, session: Session, move: Move) -> list[str]:
    if change.empty:
        return []
    change.marks["edited_version"] = change.base.version + 1
    for name in move.measures if len(move.recast) else ():
        change.mark_dirty(name, [Span(change.base.expired_before, FOREVER)])
    with suppress(DamagedFile):  # or two damaged chunks would each keep the other in place
        build_missing(change, session)
    if move.labels:
        _relabel_formulas(change, QueryRewriter(move, change.preview()))
    rewriter = QueryRewriter(move, change.preview())
    move_rules(store, change, session, rewriter)
    due = move_tables(change, session, rewriter)
    purge(change, session, earlier_copies=bool(change.removed))
    return due


def _relabel_formulas(change: Change, rewriter: QueryRewriter) -> None:
    for name, old in definitions.by_name(change.base).items():
        if (new := rewriter.rewrite(old, f"formula of {name!r}")) != old:
            definitions.keep(change, name, new)


def _update(change: Change, session: Session, name: str) -> list[str]:
    """A table that fails anyway must not stand in the way."""
    try:
        tables.update_within(change, session, name)
    except ClusterLost:
        raise
    except StreamCubeError as error:
        return [f"The table {name!r} is out of date, and could not be refreshed. {error}"]
    return []
