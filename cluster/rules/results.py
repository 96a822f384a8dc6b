"""A query's rows as a rule's source. The plan's description says how they must be read."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa

from streamcube.cluster.rules.conditions import Condition
from streamcube.cluster.rules.rows import RowReader
from streamcube.cluster.rules.sources import Progress, RuleSource, Stretch
from streamcube.cluster.rules.verdicts import CONTINUED, FALSE, TRUE, Observations
from streamcube.cube.description import RECENT_CELLS
from streamcube.cube.plan import Plan, QuerySpec, as_it_is, plan_of
from streamcube.cube.specs import parts_of, to_json
from streamcube.cube.store.horizon import newest_but_strays
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import FOREVER, Span, clip, coalesced, is_finite, union
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.view_plan import ViewPlan

_FEW_MEASURES = 32
_LONGEST_REREAD = 2048
"""The cells of an open episode that are read again. A condition sees a longer one as cut there."""
_MOST_LATE_SPANS = 8
_SPANS_REMEMBERED = 4


class SharedPlan:
    """A query's plan, and what has been read of it, for all the rules of one run that watch it."""

    def __init__(self, session: Session, query: QuerySpec, named: frozenset[str]) -> None:
        plan = plan_of(query, session)
        if plan.holds_readings:  # retention has held back what the rule still needs
            session = session.seeing(
                replace(session.snapshot.from_seam().on_disk(), awaits_counters=True)
            )
            plan = plan_of(query, session)
        if plan.for_rule(named).description.grows:
            # To a search for faults, a reading far ahead makes every other series look silent.
            steady = replace(session.snapshot, newest=newest_but_strays(session.snapshot))
            plan = plan_of(query, session.seeing(steady))
        self.query, self.plan = query, plan.for_rule(named)
        # No bound methods, whose cycle would keep the plan's many series until a full collection.
        self.changed = cache(partial(_changed, self.plan, query))
        self.rows = lru_cache(_SPANS_REMEMBERED)(partial(_rows, self.plan))


def _changed(plan: Plan, query: QuerySpec, version: int) -> list[Span]:
    """Where rows may differ from those of a commit; of episodes, where their cells do."""
    if plan.description.grows:
        view = next(part for part in parts_of(query) if isinstance(part, ViewSpec))
        plan = ViewPlan(plan.session, view)
    return plan.stale(Table("", to_json(query), version, plan.extent))


def _rows(plan: Plan, span: Span) -> pa.Table:
    pieces = plan.run([span], as_it_is)
    return pa.concat_tables([plan.columns.empty_table(), *pieces]).combine_chunks()


def source_of(shared: SharedPlan, condition: Condition, *, has_stale: bool) -> RuleSource:
    rows = shared.plan.description
    kind: type[_Result] = _Growing if rows.grows else _Revised
    if rows.time is None:
        kind = _Standing
    elif rows.reach is None:
        kind = _Whole
    elif rows.reach == 0:
        kind = _Cells
    source = kind(shared, condition)
    # A query that leaves out the rows that fail says "false" by leaving them out.
    has_false_rows = rows.has_gaps and (condition.text is not None or not rows.is_filtered)
    source.keeps_verdicts = (has_false_rows or has_stale) and rows.time is not None
    return source


class _Result(RuleSource):
    def __init__(self, shared: SharedPlan, condition: Condition) -> None:
        self.shared, self.plan, self.description = shared, shared.plan, shared.plan.description
        rows = self.description
        self.reader = RowReader(self.plan.session.snapshot.series, rows)
        self.cell, self.through = rows.cell, rows.settled_before
        self.cells_revised = rows.reach or RECENT_CELLS
        if rows.measures is not None:  # other results have more labels within their names
            self.labels = tuple(self.reader.labels.values())
        self.condition = condition.checked(
            self.plan.columns, _as_columns(rows.measures or (), condition)
        )

    def first_progress(self, since: int | None) -> Progress:
        """A stray reading must not take the start into the future. Only later ones are judged."""
        progress, snapshot = super().first_progress(since), self.plan.session.snapshot
        if since is None and is_finite(self.through):
            steady = newest_but_strays(snapshot)
            if steady < snapshot.newest and self.plan.holds_readings:
                progress.start = min(progress.start, self.cell.grid.ceil(steady + 1))
        return progress

    def column_names(self) -> list[str]:
        names, measures = self.plan.columns.names, self.description.measures or ()
        return [*names, *measures, *(f"{name}_error" for name in measures if "error" in names)]

    def _observed(self, rows: pa.Table) -> Observations:
        """Those that have a time before `through`, and a verdict that matters."""
        if rows[self.description.time].null_count:
            rows = rows.filter(rows[self.description.time].is_valid())
        rows, verdict = self.condition.verdicts(rows)
        if evidence := self.description.evidence:
            is_unproven = (verdict == TRUE) & rows[evidence].is_null().to_numpy()
            verdict = np.where(is_unproven, CONTINUED, verdict)
        first, end = self.reader.spans(rows)
        matters = verdict >= (FALSE if self.keeps_verdicts else TRUE)
        wanted = matters & (first < self.through)
        last = first if self.description.reach == 0 else end
        seen = self.reader.observed(rows, verdict, first, last, end)
        return seen if wanted.all() else seen[wanted]

    def _changed_from(self, progress: Progress) -> int:
        """The first row that late readings may have changed, or else the cursor."""
        changed = clip(self.shared.changed(progress.version), Span(progress.start, progress.cursor))
        return changed[0].start if changed else progress.cursor

    def _cells_before(self, time: int, cells: int) -> int:
        return max(-FOREVER, time - cells * self.cell.nominal)

    @cached_property
    def _horizon(self) -> int:
        """No row can be computed again before this, once readings have expired."""
        snapshot = self.plan.session.snapshot
        return self.cell.grid.floor(max(snapshot.horizon, snapshot.expired_before))


class _Cells(_Result):
    """Each row is one cell. It is read when it has settled, and again if readings change it."""

    def stretches(self, progress: Progress, lead: int) -> Iterator[Stretch]:
        has_neighbours = self.keeps_verdicts and isinstance(self.plan, ViewPlan)
        if self.keeps_verdicts and isinstance(self.plan, ViewPlan):
            self.has_lost_rows = self.plan.may_have_lost(progress.version)
        changed = clip(self.shared.changed(progress.version), Span(-FOREVER, progress.cursor))
        late = [Span(min(start, max(start - lead, self._horizon)), stop) for start, stop in changed]
        spans = [*coalesced(late, _MOST_LATE_SPANS), Span(progress.cursor, self.through)]
        spans = clip(union(map(self.cell.grid.widen, spans)), Span(progress.start, self.through))
        if spans and not has_neighbours:  # nothing then tells how far a change reaches
            spans = [Span(spans[0].start, self.through)]
        for part in (part for span in spans for part in self.plan.batches(span)):
            is_late = has_neighbours and part.stop < min(progress.cursor, self.through)
            yield Stretch(part, self._observed(self.shared.rows(part)), is_late)
        progress.cursor = self.through
        if self.description.is_log and is_finite(self.through):
            progress.cursor = max(progress.start, self.through - 1)

    def near(self, time: int, series: pa.Array, count: int, *, later: bool) -> Observations | None:
        if not self.keeps_verdicts:
            return None
        rows = self.plan.rows_near(time, series, count, later=later)
        return None if rows is None else self._observed(rows)

    def holds_from(self, progress: Progress, horizon: int) -> int:
        changed = self.plan.holds_from(min(horizon, self._changed_from(progress)))
        return min(
            self.plan.reads_from(progress.cursor),
            max(changed, self.plan.reads_from(progress.start)),
        )


class _Revised(_Result):
    """Rows are found some time after their own, so the recent ones are read again."""

    def stretches(self, progress: Progress, lead: int) -> Iterator[Stretch]:
        if is_finite(self.through):
            start = self._start(progress, self._changed_from(progress) - lead)
            yield Stretch(Span(start, FOREVER), self._observed(self.plan.rows_from(start)))
            progress.cursor = self.through

    def holds_from(self, progress: Progress, horizon: int) -> int:
        return self.plan.reads_from(
            self._start(progress, min(horizon, self._changed_from(progress)))
        )

    def _start(self, progress: Progress, changed: int) -> int:
        changed = min(progress.cursor, max(changed, self._horizon))
        return max(progress.start, self._cells_before(changed, self.cells_revised))


class _Growing(_Result):
    """An episode grows after it is found, so the cursor waits at the start of an open one."""

    def stretches(self, progress: Progress, lead: int) -> Iterator[Stretch]:
        judged = replace(progress, cursor=max(progress.cursor, progress.searched))
        changed = self._changed_from(judged)
        if not is_finite(self.through) or (
            self.through == progress.searched and changed == judged.cursor
        ):
            return
        back = self.cells_revised if progress.cursor == progress.start else 0
        start = self._cells_before(progress.cursor, back)
        if changed < judged.cursor:
            start = min(
                start, self._cells_before(max(changed - lead, self._horizon), self.cells_revised)
            )
        rows = self.plan.rows_from(start)
        yield Stretch(Span(start, FOREVER), self._observed(rows))
        first, last = self.reader.spans(rows)
        recent = self._cells_before(self.through, self.cells_revised)
        oldest_open = int(first.min(initial=recent, where=last >= recent))
        progress.cursor = max(oldest_open, self._cells_before(self.through, _LONGEST_REREAD))
        progress.searched = self.through

    def holds_from(self, progress: Progress, horizon: int) -> int:
        earliest = min(progress.cursor, max(progress.start, horizon))
        return self.plan.reads_from(self._cells_before(earliest, self.cells_revised))


class _Whole(_Result):
    """Any row may change, so all are computed each time."""

    may_forget, has_lost_rows = True, False

    def stretches(self, progress: Progress, lead: int) -> Iterator[Stretch]:
        yield Stretch(Span(-FOREVER, FOREVER), self._observed(self.plan.collect()))
        progress.cursor = self.through


class _Standing(_Result):
    """A result with no time of its own tells how things stand in the last settled tick."""

    stands_until_judged = True

    def stretches(self, progress: Progress, lead: int) -> Iterator[Stretch]:
        if self.through <= progress.start:
            return
        rows, verdict = self.condition.verdicts(self.plan.collect())
        rows, now = rows.filter(verdict == TRUE), self.cell.grid.floor(self.through - 1)
        times = np.full(len(rows), now)
        seen = self.reader.observed(rows, np.full(len(rows), TRUE), times, times, times)
        yield Stretch(Span(now, FOREVER), replace(seen, is_open=np.ones(len(rows), bool)))
        progress.cursor = self.through


def _as_columns(measures: tuple[str, ...], condition: Condition) -> tuple[str, ...]:
    """Each costs a column in every row, so of many, just those that the condition names."""
    if len(measures) <= _FEW_MEASURES:
        return measures
    names = {*condition.names, *(name.removesuffix("_error") for name in condition.names)}
    return tuple(name for name in measures if name.casefold() in names) or measures[:_FEW_MEASURES]
