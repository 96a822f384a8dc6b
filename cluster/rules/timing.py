"""The cells in which a query's rows fall, and how far they have settled."""

import re
from dataclasses import replace

from streamcube.cluster.rules.episodes import Clock
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.logs import EventsSpec, StoredEvents
from streamcube.cube.plan import Plan, Query, plan_of
from streamcube.cube.specs import from_json
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.store.snapshot import Snapshot, Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import FOREVER, is_finite
from streamcube.cube.views.cells import Axis
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.mining.windows import WindowGrid

_BUCKET = re.compile(r"(?:time_bucket|date_?trunc)\s*\(\s*(?:interval\b)?([\w\s']+)[,:]", re.I)


def timing_of(plan: Plan, query: Query) -> tuple[Clock, int]:
    """The cells of a result, and the time before which they have settled."""
    session = plan.session
    snapshot = session.snapshot
    ticks = Clock(Axis(snapshot.schema.ticks))
    if isinstance(query, SqlSpec):
        return _timing_of_sql(session, query)
    if isinstance(events := getattr(query, "events", query), EventsSpec):
        if not isinstance(events.source, StoredEvents):
            return timing_of(plan_of(events.source.query, session), events.source.query)
        log = snapshot.find_log(events.source.name)
        return ticks, snapshot.log_span(log).stop if log else -FOREVER
    if isinstance(windows := getattr(plan, "grid", None), WindowGrid):
        return Clock(windows.view.axis, windows.step), plan.settled_before
    if isinstance(view := getattr(query, "view", query), ViewSpec):
        cells = plan if isinstance(plan, ViewPlan) else ViewPlan(session, view)
        return Clock(cells.pipelines[0].axis), cells.settled_before
    return ticks, plan.settled_before


def _timing_of_sql(session: Session, query: SqlSpec) -> tuple[Clock, int]:
    """Its cells are the longest that it reads or makes, and it waits for its slowest table."""
    snapshot = session.snapshot
    ticks = Clock(Axis(snapshot.schema.ticks))
    timings = [
        _timing_of_table(session, table)
        for name, table in snapshot.tables.items()
        if name.casefold() in query.tables
    ]
    if {"readings", "coefficients"} & set(query.tables):
        timings.append((ticks, snapshot.schema.ticks.floor(snapshot.until)))
    stops = log_stops(snapshot, query)
    otherwise = max(stops) if stops else snapshot.until
    through = min((through for _, through in timings), default=otherwise)
    clock = max([ticks, *(clock for clock, _ in timings)], key=lambda clock: clock.nominal)
    for bucket in _BUCKET.findall(query.text):
        try:
            step = Duration.parse(bucket.replace("'", "").strip())
        except StreamCubeError:
            continue  # a column or an expression
        if step.nominal > clock.nominal:
            clock = Clock(Axis(Grid(step, snapshot.schema.zone)))
            through = clock.axis.grid.floor(through)
    return clock, through


def log_stops(snapshot: Snapshot, query: SqlSpec) -> list[int]:
    """How far each ingested log that it reads has settled."""
    logs = [log for name, log in snapshot.logs.items() if name not in snapshot.rules]
    return [snapshot.log_span(log).stop for log in logs if log.name.casefold() in query.tables]


def _timing_of_table(session: Session, table: Table) -> tuple[Clock, int]:
    """As of its last run."""
    snapshot, query = session.snapshot, from_json(table.spec)
    unseen = snapshot.first_change(table.version, shapes=False)
    seen = table.schedule.watermark if table.schedule else min(snapshot.until, unseen)
    newest = seen + snapshot.schema.lateness.nominal if is_finite(seen) else seen
    return timing_of(plan_of(query, session.seeing(replace(snapshot, newest=newest))), query)
