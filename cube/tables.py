"""Named tables: materializing a view or query, bringing it up to date, and dropping it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.plan import Query
from streamcube.cube.specs import from_json, to_json
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.parts import write_part
from streamcube.cube.store.snapshot import Dirty, Schedule, Snapshot, Table
from streamcube.cube.store.store import READINGS_LOCK, TABLES_LOCK, Session, Store
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, union
from streamcube.cube.views import cuboids, planner, tasks
from streamcube.cube.views.aggregates import PERCENTILE
from streamcube.cube.views.cuboids import Cuboid
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.states import States

BUILT_IN = ("readings", "series", "coefficients", "alerts")


def materialize(
    store: Store, session: Session, name: str, query: Query, schedule: Schedule | None = None
) -> list[str]:
    """Keep the query's result under `name`, replacing any table of that name. Returns warnings."""
    check_name(name, "A table")
    with store.changing(session, TABLES_LOCK) as change:
        if change.base.find_log(name):
            kind = "a rule" if name in change.base.rules else "an event log"
            raise StreamCubeError(f"{name!r} is {kind}. Give the table another name.")
        table = Table(name, to_json(query), change.base.version, ALWAYS, schedule)
        old = _find(change.base, name)
        in_order_of_need({**change.base.tables, **({old.name: None} if old else {}), name: table})
        if old is not None and (old.name, old.spec) == (name, table.spec):
            return update(change, session, replace(old, schedule=schedule), last_run=old)
        session = session.seeing(change.base)
        # The old table may be the best source of the new one's states, so it goes only afterwards.
        states = [_new_states(session, cuboid, None) for cuboid in cuboids.of(change.base, table)]
        if old is not None:
            _remove(change, old)
        change.swap([], [file for files in states for file in files])
        change.tables[name] = table
        return _write_rows(change, session.seeing(change.preview()), table, query, [ALWAYS])


def update(
    change: Change,
    session: Session,
    table: Table,
    *,
    last_run: Table | None = None,
    query: Query | None = None,
) -> list[str]:
    """Redo just the states and rows that changes since the table's last run have touched.

    `last_run` is the table as it ran, if its schedule has been changed since. `query` computes
    the new rows in place of its own, and must give the same columns.
    """
    old, own_query = last_run or table, from_json(table.spec)
    snapshot = _as_seen_by(table, change.base)
    stale_rows = own_query.plan(session.seeing(_with_time_passed(snapshot, old))).stale(old)
    has_changes = any(dirty.version > old.version for dirty in snapshot.dirty + snapshot.dirty_logs)
    if not (stale_rows or has_changes or table != old):
        return []
    states = snapshot.files_of("states", old.name)
    for cuboid in cuboids.of(snapshot, old):
        measures = {*snapshot.measures, *(file.measure for file in states)}
        stale = {measure: cuboid.stale(snapshot, measure) for measure in measures}
        for measure, spans in stale.items():
            own = [f for f in states if (f.measure, f.variant) == (measure, cuboid.variant)]
            change.cut_out(own, union(map(cuboid.windows.panes_over, spans)))
        change.swap([], _new_states(session.seeing(snapshot), cuboid, stale))
    change.cut_out(snapshot.files_of("tables", old.name), stale_rows)
    change.tables[table.name] = table = replace(table, version=snapshot.version)
    session = session.seeing(_as_seen_by(table, change.preview()))
    warnings = _write_rows(change, session, table, query or own_query, stale_rows)
    compact(change, session, ("states", "tables"), eager=False)
    return warnings


def in_order_of_need(tables: Mapping[str, Table | None]) -> list[str]:
    """Their names, each table of SQL after those that it reads."""
    specs = {name: table.spec for name, table in tables.items() if table is not None}
    names = {name.casefold(): name for name in specs}
    reads = {
        name: [names[read] for read in spec.get("tables", ()) if read in names]
        for name, spec in specs.items()
    }
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as cycle:
        path = " reads ".join(map(repr, reversed(cycle.args[1])))
        raise StreamCubeError(f"A table cannot depend on itself: {path}.") from None


def drop(store: Store, session: Session, name: str) -> None:
    """Remove a table, an event log, or a rule with its log. Its alerts stay."""
    with store.changing(session, TABLES_LOCK) as change:
        base = change.base
        for rule in base.rules.values():
            if str(name).casefold() in set(rule.reads).difference(BUILT_IN):
                raise StreamCubeError(f"The rule {rule.name!r} watches {name!r}. Drop it first.")
        if isinstance(name, str) and (table := _find(base, name)):
            _remove(change, table)
        elif isinstance(name, str) and (log := base.find_log(name)):
            with store.changing(session, READINGS_LOCK) as of_events:
                of_events.logs[log.name] = of_events.rules[log.name] = None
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


def _as_seen_by(table: Table, snapshot: Snapshot) -> Snapshot:
    """An update may use the expired readings that were held back for it. SQL has none."""
    if table.spec["type"] != "sql":
        snapshot = replace(snapshot, expired_before=snapshot.dropped_before)
    return snapshot.settled() if table.schedule else snapshot


def _with_time_passed(snapshot: Snapshot, old: Table) -> Snapshot:
    """To a table, what came into view or left it since its last run is as good as changed."""
    version, seen = snapshot.version + 1, old.schedule
    passed = _between(seen.watermark if seen else FOREVER, snapshot.until)
    dirty = [Dirty(version, measure, passed, False) for measure in snapshot.measures]
    dirty_logs = [
        Dirty(version, name, _between(seen_until, snapshot.log_span(log).stop), False, True)
        for name, log in snapshot.logs.items()
        for seen_until in [seen.log_stops.get(name, -FOREVER) if seen else FOREVER]
    ]
    return replace(
        snapshot,
        dirty=(*snapshot.dirty, *(entry for entry in dirty if not entry.span.empty)),
        dirty_logs=(*snapshot.dirty_logs, *(e for e in dirty_logs if not e.span.empty)),
    )


def _between(one: int, other: int) -> Span:
    return Span(*sorted([one, other]))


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
    change: Change, session: Session, table: Table, query: Query, spans: list[Span]
) -> list[str]:
    """The session must see the table's new states, from which a view's rows are computed."""
    snapshot = session.snapshot
    if table.schedule is not None:
        session = session.seeing(snapshot.settled())
        logs = {name: session.snapshot.log_span(log).stop for name, log in snapshot.logs.items()}
        schedule = replace(table.schedule, watermark=snapshot.watermark, log_stops=logs)
        table = replace(table, schedule=schedule)
    plan = query.plan(session)
    written = plan.run(spans, partial(_write_part, session.workspace, table.name))
    change.swap([], [file for file in written if file is not None])
    change.tables[table.name] = replace(table, extent=plan.extent)
    return plan.warnings


def _write_part(workspace: Workspace, name: str, rows: pa.Table, span: Span) -> DataFile | None:
    """A part that is a whole table is kept even if empty, for its columns."""
    return (
        write_part(workspace, "tables", name, span, rows) if len(rows) or span == ALWAYS else None
    )
