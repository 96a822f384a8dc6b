"""Named tables: materializing a view or query, bringing it up to date, and dropping it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.plan import Plan, Query
from streamcube.cube.specs import from_json, to_json
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.parts import write_part
from streamcube.cube.store.snapshot import Snapshot, Table
from streamcube.cube.store.store import READINGS_LOCK, TABLES_LOCK, Session, Store
from streamcube.cube.timeline.spans import ALWAYS, Span, union
from streamcube.cube.views import cuboids, planner, tasks
from streamcube.cube.views.aggregates import PERCENTILE
from streamcube.cube.views.cuboids import Cuboid
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.states import States

BUILT_IN = ("readings", "series", "coefficients", "alerts")


def materialize(store: Store, session: Session, name: str, query: Query) -> list[str]:
    """Keep the query's result under `name`, replacing any table of that name. Returns warnings."""
    check_name(name, "A table")
    with store.changing(session, TABLES_LOCK) as change:
        if change.base.find_log(name):
            raise StreamCubeError(f"{name!r} is an event log. Give the table another name.")
        old = _find(change.base, name)
        if old is not None and (old.name, old.spec) == (name, to_json(query)):
            return update(change, session, old)
        session = session.seeing(change.base)
        table = Table(name, to_json(query), change.base.version, ALWAYS)
        # The old table may be the best source of the new one's states, so it goes only afterwards.
        states = [_new_states(session, cuboid, None) for cuboid in cuboids.of(change.base, table)]
        if old is not None:
            _remove(change, old)
        change.swap([], [file for files in states for file in files])
        return _write_rows(change, session, table, [ALWAYS]).warnings


def update(change: Change, session: Session, old: Table) -> list[str]:
    """Redo just the states and rows that readings since the table's last run have touched."""
    snapshot = _with_held_back(change.base)
    if not any(dirty.version > old.version for dirty in snapshot.dirty + snapshot.dirty_logs):
        return []
    session = session.seeing(snapshot)
    stale_rows = from_json(old.spec).plan(session).stale(old)
    states = snapshot.files_of("states", old.name)
    for cuboid in cuboids.of(snapshot, old):
        measures = {*snapshot.measures, *(file.measure for file in states)}
        stale = {measure: cuboid.stale(snapshot, measure) for measure in measures}
        for measure, spans in stale.items():
            own = [
                file for file in states if (file.measure, file.variant) == (measure, cuboid.variant)
            ]
            change.cut_out(own, union(map(cuboid.windows.panes_over, spans)))
        change.swap([], _new_states(session, cuboid, stale))
    change.cut_out(snapshot.files_of("tables", old.name), stale_rows)
    table = replace(old, version=snapshot.version)
    plan = _write_rows(change, session, table, stale_rows, held_back=True)
    compact(change, session, ("states", "tables"), eager=False)
    return plan.warnings


def drop(store: Store, session: Session, name: str) -> None:
    """Remove a table or an event log."""
    with store.changing(session, TABLES_LOCK) as change:
        base = change.base
        if isinstance(name, str) and (table := _find(base, name)):
            _remove(change, table)
        elif isinstance(name, str) and (log := base.find_log(name)):
            with store.changing(session, READINGS_LOCK) as of_events:
                of_events.logs[log.name] = None
                of_events.swap(of_events.base.files_of("events", log.name))
        else:
            raise unknown("table", name, [*base.tables, *base.logs])


def check_name(name: object, kind: str) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise StreamCubeError(f"{kind} needs a name such as 'hourly', not {name!r}.")
    if name.casefold() in BUILT_IN:
        raise StreamCubeError(f"{name!r} is one of the cube's own tables. Choose another name.")


def _find(snapshot: Snapshot, name: str) -> Table | None:
    """SQL ignores case, so names do too."""
    return next((t for t in snapshot.tables.values() if t.name.casefold() == name.casefold()), None)


def _remove(change: Change, table: Table) -> None:
    change.tables[table.name] = None
    change.swap(
        change.base.files_of("states", table.name) + change.base.files_of("tables", table.name)
    )


def _with_held_back(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, expired_before=snapshot.dropped_before)


def _new_states(
    session: Session, cuboid: Cuboid, spans: dict[str, list[Span]] | None
) -> list[DataFile]:
    view, families = cuboid.view, cuboid.families
    agg = view.base.agg if PERCENTILE in families else "mean"
    first_rollup = replace(view.base, by=view.base.first_by, agg=agg, across=None)
    pipeline = planner.outline(session.snapshot, replace(view, steps=(first_rollup,)))
    feeds = {
        measure: replace(feed, request=replace(feed.request, families=families))
        for measure, feed in pipeline.feeds.items()
    }
    order = session.snapshot.series.hierarchy[0].astype(np.int32)
    write = partial(_write_states, session.workspace, cuboid, pipeline.groups, order)
    spans = {measure: [ALWAYS] for measure in feeds} if spans is None else spans
    written = tasks.map_states(session, replace(pipeline, feeds=feeds), spans, write)
    return [file for file in written if file is not None]


def _write_states(
    workspace: Workspace,
    cuboid: Cuboid,
    groups: Groups,
    order: np.ndarray,
    measure: str,
    states: States,
    span: Span,
) -> DataFile | None:
    table = cuboids.to_table(states, groups, order, approximate=cuboid.view.accuracy is not None)
    if not len(table):
        return None
    file = write_part(workspace, "states", cuboid.table.name, span, table)
    return replace(file, measure=measure, variant=cuboid.variant)


def _write_rows(
    change: Change, session: Session, table: Table, spans: list[Span], *, held_back: bool = False
) -> Plan:
    """The rows are computed from the table's own new states, where it has any."""
    change.tables[table.name] = table
    snapshot = _with_held_back(change.preview()) if held_back else change.preview()
    plan: Plan = from_json(table.spec).plan(session.seeing(snapshot))
    written = plan.run(spans, partial(_write_part, session.workspace, table.name))
    change.swap([], [file for file in written if file is not None])
    change.tables[table.name] = replace(table, extent=plan.extent)
    return plan


def _write_part(workspace: Workspace, name: str, rows: pa.Table, span: Span) -> DataFile | None:
    return write_part(workspace, "tables", name, span, rows) if len(rows) else None
