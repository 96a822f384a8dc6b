"""A query's rows as a rule's source: a view's cells, windows, episodes, events or SQL."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamcube.cluster.rules.conditions import Condition
from streamcube.cluster.rules.episodes import Clock, Matches
from streamcube.cluster.rules.rows import Subjects, spans_in, time_column
from streamcube.cluster.rules.sources import Progress, Source
from streamcube.cluster.rules.timing import log_stops, timing_of
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.logs import EventsSpec, StoredEvents
from streamcube.cube.plan import Plan, Query, plan_of
from streamcube.cube.regions import Naming
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import FOREVER, Span, hull, is_finite
from streamcube.cube.views import tasks
from streamcube.cube.views.cells import Axis
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.mining.anomalies.spec import AnomalySpec, anomalies_behind
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.miners.anomalies import cells_revised
from streamcube.mining.windows import WindowGrid

if TYPE_CHECKING:
    from streamcube.mining.anomalies.plan import AnomalyPlan

_CELLS_PER_BATCH = 1 << 20
_COLUMNS_PER_CELL = 16
"""A row with more, as many tags give it, counts as several cells."""
_FEW_MEASURES = 32
_LONGEST_REREAD = 2048
"""The cells of an open episode that are read again. A condition sees a longer one as cut there."""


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
        snapshot = session.snapshot.from_seam()
        session = session.seeing(replace(snapshot, expired_before=snapshot.dropped_before))
    plan = plan_of(query, session)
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
        self.subjects = _subjects(plan.session, query)
        self.clock, self.through = timing_of(plan, query)
        self.condition = condition.checked(plan.columns, self._measures(condition))
        if (search := anomalies_behind(query)) and search is not query:
            self.cells_revised = cells_revised(search)

    def matches(self, progress: Progress) -> Iterator[Matches]:
        for span in self._batches(Span(progress.cursor, self.through)):
            if pieces := self._passing(span):
                rows = pa.concat_tables(pieces)
                first, end = spans_in(rows, self.schema)
                yield self.subjects.matches(rows, first, first, end)
        progress.cursor = max(progress.cursor, self.through)

    def holds_from(self, progress: Progress) -> int:
        return self.plan.holds_from(progress.cursor)

    def _measures(self, condition: Condition) -> tuple[str, ...]:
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
        self.labels = tuple(
            self.subjects.columns[c] for c in plan.outlines[0].groups.labels.column_names
        )

    def holds_from(self, progress: Progress) -> int:
        return self.plan.earliest_needed([Span(progress.cursor, FOREVER)])

    def _measures(self, condition: Condition) -> tuple[str, ...]:
        """Each costs a column in every row, so of many, just those that the condition may name."""
        selection, text = self.plan.view.selection, (condition.text or "").casefold()
        measures = selection.measures or tuple(selection.measures_in(self.plan.session.snapshot))
        if len(measures) <= _FEW_MEASURES:
            return measures
        named = tuple(name for name in measures if name.casefold().replace('"', '""') in text)
        return named or measures[:_FEW_MEASURES]

    def _batches(self, span: Span) -> list[Span]:
        """A long history is taken in stretches, to bound the rows that are held."""
        if span.empty:
            return []
        pipeline = self.plan.pipelines[0]
        width = -(-len(self.plan.columns) // _COLUMNS_PER_CELL)
        count = -(
            -width * sum(cut.cells for cut in tasks.cut(pipeline, [span])) // _CELLS_PER_BATCH
        )
        held = span & hull(feed.extent for feed in pipeline.feeds.values())
        inner = [held.start + (held.stop - held.start) * n // count for n in range(1, count)]
        edges = sorted({*span, *(() if held.empty else inner)})
        return [Span(*ends) for ends in pairwise(edges)]

    def _passing(self, span: Span) -> list[pa.Table]:
        """Workers hold one measure each, and would start a database for each."""
        if self.condition.measures or len(self.plan.outlines[0].feeds) > _FEW_MEASURES:
            return [self.condition(_all_rows(self.plan, span))]
        return super()._passing(span)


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
        return self.subjects.matches(rows.filter(wanted), first[wanted], last[wanted], last[wanted])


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
        stops = log_stops(snapshot, query) if isinstance(query, SqlSpec) else []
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
        names = self.subjects.series_in(rows).to_pylist()
        first = np.array([min(before, now) if name in still else now for name in names], np.int64)
        last = np.full(len(rows), now)
        yield self.subjects.matches(rows, first, last, last)
        progress.cursor = self.through


def _subjects(session: Session, query: Query) -> Subjects:
    """A miner's rows have no labels but those in its names, which follow its view's grouping."""
    subjects, view = Subjects.of(session.snapshot.series), getattr(query, "pairs", query)
    if not isinstance(view := getattr(view, "view", view), ViewSpec):
        return subjects
    naming = Naming.of(session.snapshot.series, ViewPlan(session, view).outlines[0].groups.by)
    return replace(subjects, naming=naming, columns=subjects.columns if view is query else {})


def _all_rows(plan: Plan, span: Span) -> pa.Table:
    pieces = plan.run([span], Condition(None, "UTC"))
    return pa.concat_tables(pieces or [plan.columns.empty_table()])
