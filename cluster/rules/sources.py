"""What a rule watches, as matches in time: a view's cells, windows, episodes, events or SQL."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamcube.cluster.rules.conditions import Condition
from streamcube.cluster.rules.episodes import Clock, Episode, Matches
from streamcube.cluster.rules.rows import matches_of, series_in, spans_in, time_column
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.logs import EventsSpec, StoredEvents
from streamcube.cube.plan import Plan, Query
from streamcube.cube.specs import from_json
from streamcube.cube.sql_query import SqlSpec
from streamcube.cube.store.snapshot import Snapshot, Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import FOREVER, Span, hull, is_finite
from streamcube.cube.views import tasks
from streamcube.cube.views.cells import Axis
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.mining.anomalies.spec import AnomalySpec, anomalies_behind
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.windows import WindowGrid

if TYPE_CHECKING:
    from streamcube.mining.anomalies.plan import AnomalyPlan

_CELLS_PER_BATCH = 1 << 20
_LONGEST_REREAD = 2048
"""The cells of an open episode that are read again. A condition sees a longer one as cut there."""
_BUCKET = re.compile(r"(?:time_bucket|date_?trunc)\s*\(\s*(?:interval\b)?([\w\s']+)[,:]", re.I)


@dataclass
class Progress:
    """How far a rule has come."""

    start: int
    """What ended before this time is none of its business."""
    cursor: int
    """Where its next look begins."""
    decided: int = -FOREVER
    """Every alert that starts before this time has fired."""
    version: int = 0
    """The commit that it last read."""
    latest: dict[str, Episode] = field(default_factory=dict)
    searched: int = -FOREVER
    """How far the cells had settled when it last searched them for anomalies."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        latest = {series: Episode(*episode) for series, episode in stored["latest"].items()}
        return replace(cls(**stored), latest=latest)


class Source(ABC):
    """Bound to a settled snapshot."""

    clock: Clock
    through: int
    """Rows before this time are all there."""
    labels: tuple[str, ...] | None = None
    """Those that its alerts have, if that is known."""
    by_the_clock = False
    """Whether its times are those of the clock, not of readings."""
    cells_revised = 256
    """How many cells after its time a match may yet appear."""
    reach = 0
    """How much further back the alerts that it builds on may yet grow."""
    is_orderly = False
    """Whether its matches come in order of time, so that old episodes can be forgotten."""

    @abstractmethod
    def matches(self, progress: Progress) -> Iterator[Matches]:
        """What is new since `progress`, whose cursor it moves, and perhaps what is not."""

    def closed_before(self, progress: Progress) -> int:
        """If it is orderly: no match to come ends before this time."""
        return progress.cursor

    def holds_from(self, progress: Progress) -> int:
        """The earliest reading that it may yet need."""
        return FOREVER


def source_of(session: Session, query: Query, condition: Condition) -> Source:
    if isinstance(query, LagSpec):
        query = replace(query, by_window=True)  # the rule makes its own episodes
    if isinstance(query, CooccurrenceSpec) and not re.search(
        r"\brepeats\b", condition.text or "", re.I
    ):
        query = replace(query, by_period=True)  # the whole log shows a set once, however it recurs
    if isinstance(query, ViewSpec) and (query.listed_windows or query.listed_accuracies):
        raise StreamCubeError("A rule watches one window and accuracy, not a list of them.")
    if not isinstance(query, SqlSpec):  # retention held back what a rule still needs
        snapshot = session.snapshot
        session = session.seeing(replace(snapshot, expired_before=snapshot.dropped_before))
    plan = query.plan(session)
    windows = getattr(plan, "grid", None)
    if isinstance(plan, ViewPlan):
        return _Cells(plan, query, condition)
    if isinstance(windows, WindowGrid) and "region" not in plan.columns.names:
        return (_Rows if windows.width else _Standing)(plan, query, condition)
    if time_column(plan.columns) is None:
        return _Standing(plan, query, condition)
    if isinstance(query, CooccurrenceSpec) and query.by_period:
        return _Periods(plan, query, condition)
    if isinstance(query, SqlSpec | CooccurrenceSpec):
        return _Whole(plan, query, condition)
    if isinstance(query, EventsSpec) and isinstance(query.source, StoredEvents):
        is_in_order = query.source.name.casefold() not in map(str.casefold, session.snapshot.rules)
        return (_Events if is_in_order else _Whole)(plan, query, condition)
    if isinstance(query, AnomalySpec):
        return _Anomalies(plan, query, condition)
    return (_FoundEvents if isinstance(query, EventsSpec) else _Rows)(plan, query, condition)


class _Rows(Source):
    """Each row is one cell, and is read once, when it has settled."""

    is_orderly = True

    def __init__(self, plan: Plan, query: Query, condition: Condition) -> None:
        self.plan, self.schema = plan, plan.session.snapshot.schema
        self.clock, self.through = _timing(plan, query)
        self.condition = condition.checked(plan.columns, self._measures())
        if (search := anomalies_behind(query)) and search is not query:
            self.cells_revised = search.cells_revised

    def matches(self, progress: Progress) -> Iterator[Matches]:
        for span in self._batches(Span(progress.cursor, self.through)):
            if pieces := self._passing(span):
                rows = pa.concat_tables(pieces)
                first, end = spans_in(rows, self.schema)
                yield matches_of(rows, self.schema, first, first, end)
        progress.cursor = max(progress.cursor, self.through)

    def holds_from(self, progress: Progress) -> int:
        return self.plan.holds_from(progress.cursor)

    def _measures(self) -> tuple[str, ...]:
        return ()

    def _batches(self, span: Span) -> list[Span]:
        return [] if span.empty else [span]

    def _passing(self, span: Span) -> list[pa.Table]:
        return self.plan.run([span], self.condition)


class _Events(_Rows):
    """An event at the watermark is seen, and yet more may come at that time without being late."""

    def matches(self, progress: Progress) -> Iterator[Matches]:
        yield from super().matches(progress)
        progress.cursor = max(progress.start, progress.cursor - (progress.cursor == self.through))


class _Cells(_Rows):
    plan: ViewPlan

    def __init__(self, plan: ViewPlan, query: Query, condition: Condition) -> None:
        super().__init__(plan, query, condition)
        self.labels = tuple(plan.outlines[0].groups.labels.column_names)

    def holds_from(self, progress: Progress) -> int:
        return self.plan.earliest_needed([Span(progress.cursor, FOREVER)])

    def _measures(self) -> tuple[str, ...]:
        return self.plan.view.selection.measures or tuple(self.plan.session.snapshot.measures)

    def _batches(self, span: Span) -> list[Span]:
        """A long history is taken in stretches, to bound the rows that are held."""
        if span.empty:
            return []
        pipeline = self.plan.pipelines[0]
        count = -(-sum(cut.cells for cut in tasks.cut(pipeline, [span])) // _CELLS_PER_BATCH)
        held = span & hull(feed.extent for feed in pipeline.feeds.values())
        inner = [held.start + (held.stop - held.start) * n // count for n in range(1, count)]
        edges = sorted({*span, *(() if held.empty else inner)})
        return [Span(*ends) for ends in pairwise(edges)]

    def _passing(self, span: Span) -> list[pa.Table]:
        if not self.condition.measures:
            return super()._passing(span)
        return [self.condition(_all_rows(self.plan, span))]  # workers hold one measure each


class _Whole(_Rows):
    """A result that can only be computed whole, whose rows may last until an `end_time`."""

    is_orderly = False

    def matches(self, progress: Progress) -> Iterator[Matches]:
        yield self._lasting(self.plan.collect(), progress)

    def holds_from(self, progress: Progress) -> int:
        return FOREVER

    def _lasting(self, rows: pa.Table, progress: Progress) -> Matches:
        rows = self.condition(rows.filter(rows[time_column(rows.schema)].is_valid()))
        first, last = spans_in(rows, self.schema)
        wanted = (last >= progress.start) & (first < self.through)
        return matches_of(
            rows.filter(wanted), self.schema, first[wanted], last[wanted], last[wanted]
        )


class _Periods(_Whole):
    """Co-occurrences. Recent periods are read again, as events of anomalies are found late."""

    def __init__(self, plan: Plan, query: CooccurrenceSpec, condition: Condition) -> None:
        super().__init__(plan, query, condition)
        self.period = query.period

    def matches(self, progress: Progress) -> Iterator[Matches]:
        if not is_finite(self.through):
            return
        yield self._lasting(_all_rows(self.plan, Span(self._start(progress), FOREVER)), progress)
        progress.cursor = max(progress.cursor, self.through)

    def holds_from(self, progress: Progress) -> int:
        return self.plan.holds_from(self._start(progress))

    def _start(self, progress: Progress) -> int:
        recent = max(progress.start, progress.cursor - self.cells_revised * self.clock.nominal)
        return max(-FOREVER, recent // self.period * self.period)


class _FoundEvents(_Whole):
    """An event of a search is found some time after it happened, so recent ones are read again."""

    def matches(self, progress: Progress) -> Iterator[Matches]:
        if is_finite(self.through):
            recent = Span(self._earlier(progress.cursor, self.cells_revised), FOREVER)
            yield self._lasting(_all_rows(self.plan, recent), progress)
            progress.cursor = max(progress.cursor, self.through)

    def holds_from(self, progress: Progress) -> int:
        return self.plan.holds_from(self._earlier(progress.cursor, self.cells_revised))

    def _earlier(self, time: int, cells: int) -> int:
        return max(-FOREVER, time - cells * self.clock.nominal)


class _Anomalies(_FoundEvents):
    """An episode grows after it is found, so the cursor waits at the start of an open one."""

    plan: "AnomalyPlan"

    def matches(self, progress: Progress) -> Iterator[Matches]:
        if not is_finite(self.through) or self.through == progress.searched:
            return
        recent = self._earlier(self.through, self.cells_revised)
        is_first_look = progress.cursor == progress.start
        rows = self.plan.lasting(self._earlier(progress.cursor, self.cells_revised * is_first_look))
        yield self._lasting(rows, progress)
        first, last = spans_in(rows, self.schema)
        oldest_open = int(first.min(initial=recent, where=last >= recent))
        progress.cursor = max(oldest_open, self._earlier(self.through, _LONGEST_REREAD))
        progress.searched = self.through


class _Standing(_Whole):
    """A result with no time of its own tells how things stand in the last settled tick."""

    def __init__(self, plan: Plan, query: Query, condition: Condition) -> None:
        super().__init__(plan, query, condition)
        snapshot, ticks = plan.session.snapshot, self.schema.ticks
        stops = _log_stops(snapshot, query) if isinstance(query, SqlSpec) else []
        self.clock = Clock(Axis(ticks))
        # Each feed has its own time, and one that it does not read may be far ahead.
        if stops and not {"readings", "coefficients"} & set(getattr(query, "tables", ())):
            self.through = max(stops)
        elif is_finite(snapshot.until):
            of_tables = self.through if isinstance(query, SqlSpec) else -FOREVER
            self.through = ticks.floor(max(snapshot.until, of_tables))

    def matches(self, progress: Progress) -> Iterator[Matches]:
        if self.through <= progress.start:
            return
        rows = self.condition(self.plan.collect())
        now, before = (self.schema.ticks.floor(t - 1) for t in (self.through, progress.cursor))
        still = {series for series, episode in progress.latest.items() if episode.last == before}
        names = series_in(rows, self.schema).to_pylist()
        first = np.array([min(before, now) if name in still else now for name in names], np.int64)
        last = np.full(len(rows), now)
        yield matches_of(rows, self.schema, first, last, last)
        progress.cursor = self.through


def _all_rows(plan: Plan, span: Span) -> pa.Table:
    pieces = plan.run([span], Condition(None, "UTC"))
    return pa.concat_tables(pieces or [plan.columns.empty_table()])


def _timing(plan: Plan, query: Query) -> tuple[Clock, int]:
    """The cells of a result, and the time before which they have settled."""
    session = plan.session
    snapshot = session.snapshot
    ticks = Clock(Axis(snapshot.schema.ticks))
    if isinstance(query, SqlSpec):
        return _timing_of_sql(session, query)
    if isinstance(events := getattr(query, "events", query), EventsSpec):
        if not isinstance(events.source, StoredEvents):
            return _timing(events.source.query.plan(session), events.source.query)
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
    stops = _log_stops(snapshot, query)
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


def _log_stops(snapshot: Snapshot, query: SqlSpec) -> list[int]:
    """How far each ingested log that it reads has settled."""
    logs = [log for name, log in snapshot.logs.items() if name not in snapshot.rules]
    return [snapshot.log_span(log).stop for log in logs if log.name.casefold() in query.tables]


def _timing_of_table(session: Session, table: Table) -> tuple[Clock, int]:
    """As of its last run."""
    snapshot, query = session.snapshot, from_json(table.spec)
    unseen = [
        d.span.start for d in snapshot.dirty if d.version > table.version and not d.shape_only
    ]
    seen = table.schedule.watermark if table.schedule else min([snapshot.until, *unseen])
    newest = seen + snapshot.schema.lateness.nominal if is_finite(seen) else seen
    return _timing(query.plan(session.seeing(replace(snapshot, newest=newest))), query)
