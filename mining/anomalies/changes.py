"""What moved during an incident: each series' distance from its usual level, in its own units."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, is_finite
from streamcube.cube.wording import counted
from streamcube.mining.anomalies.arrays import HIGHEST_SCORE, ROUNDING, median, slabs
from streamcube.mining.anomalies.measures import Measure
from streamcube.mining.anomalies.spec import ChangesSpec
from streamcube.mining.mined_view import MinedView, Stretch

T = TypeVar("T")
_RECENT = 120
_WEIGHT_OF_ALL = 0.1
"""In the usual variance; the recent cells have the rest."""
_HALF_TRUSTED_AT = 30
_FROM_A_CONSTANT = 10
_MUCH_OF_THE_CELLS = 0.25


class ChangesPlan(Plan):
    def __init__(self, session: Session, spec: ChangesSpec) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)

    @cached_property
    def columns(self) -> pa.Schema:
        numbers = [(name, pa.float64()) for name in ("score", "value", "expected")]
        return pa.schema([("series", pa.string()), ("measure", pa.string()), *numbers])

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        if not spans:
            return []
        during, before = self._periods()
        before = [part for run in before for part in self.view.occupied(run)] or before[:1]
        self.view.check_dense(len(during) + sum(map(len, before)))
        measures = Measure.all_of(self.view) if during and before else []
        tasks = [
            partial(_compare, measure.stretch(during), [measure.stretch(run) for run in before])
            for measure in measures
        ]
        work = len(self.view.series) * (len(during) + sum(map(len, before)))
        found = self.session.executor.run(tasks, "Comparing", work=work)
        tables = [self.columns.empty_table(), *map(self._rows, measures, found)]
        return [sink(pa.concat_tables(tables).sort_by([("score", "descending")]), ALWAYS)]

    def explain(self) -> str:
        during, before = self._periods()
        sizes = f"{counted(len(during), 'cell')} against {sum(map(len, before)):,}"
        tasks = counted(len(Measure.all_of(self.view)), "task")
        summary = f"{len(self.view.series):,} series, {sizes}: {tasks}"
        return "\n".join([str(self.spec), summary, *self.view.describe_sources()])

    def stale(self, table: Table) -> list[Span]:
        return [ALWAYS] if self._is_touched_by(self.view.plan.stale(table)) else []

    def holds_from(self, time: int) -> int:
        plan = self.view.plan
        is_open = self._is_touched_by(plan.affected(Span(time, FOREVER)))
        return plan.earliest_needed(self._spans) if is_open else FOREVER

    @cached_property
    def _spans(self) -> list[Span]:
        """`during` and `before`, each from the start of the cell in which it begins."""
        grid = self.view.plan.outlines[0].axis.grid
        return [
            Span(grid.floor(start) if is_finite(start) else start, stop)
            for start, stop in (self.spec.during, self.spec.before)
        ]

    def _is_touched_by(self, changed: list[Span]) -> bool:
        return any(span.overlaps(own) for span in changed for own in self._spans)

    def _periods(self) -> tuple[range, list[range]]:
        """The cells of the incident, and runs of those to compare with, which leave it out."""
        axis, zone = self.view.axis, self.session.snapshot.schema.zone
        extent = axis.span(self.view.positions)
        during, before = (
            axis.positions(span & extent) if span.overlaps(extent) else range(0)
            for span in self._spans
        )
        ahead = range(before.start, min(before.stop, during.start))
        runs = [run for run in (ahead, range(max(before.start, during.stop), before.stop)) if run]
        if (during and runs) or self.session.snapshot.is_settled:  # a schedule waits for its cells
            return during, runs
        held = f"The view covers {extent.describe(zone)}" if not extent.empty else "It is empty"
        if not during:
            raise StreamCubeError(
                f"The view has no cells during {self.spec.during.describe(zone)}. {held}."
            )
        usual = self.spec.before
        where = "ahead of during=" if usual.empty else f"in {usual.describe(zone)}"
        raise StreamCubeError(
            f"There is nothing to compare with {where}. {held}: "
            "give before= a time within that, outside during=."
        )

    def _rows(self, measure: Measure, numbers: np.ndarray) -> pa.Table:
        heard = np.isfinite(numbers[1:]).any(axis=0)
        columns = [
            self.view.series.groups.names.take(measure.groups[heard]),
            pa.repeat(measure.name, int(heard.sum())),
            *(pa.array(column, from_pandas=True) for column in numbers[:, heard]),
        ]
        return pa.table(columns, schema=self.columns)


class _Period:
    """Each series' moments, and its last readings ahead of `incident`, or else its next ones."""

    def __init__(self, stretches: list[Stretch], incident: range) -> None:
        series = stretches[0].shape[0]
        self.count, self._mean, self._squares = np.zeros((3, series))
        self.recent = np.full((_RECENT, series), np.nan)
        self._lately = np.empty((0, series), dtype=bool)
        self.cells = 0
        """Those in which any series has a value; if there is none, all."""
        for stretch in stretches:
            for _, values in slabs(stretch, 1):
                self._add(values)
                self._keep_nearest(values, is_ahead=stretch.positions.start < incident.start)
        self.cells = self.cells or sum(len(stretch.positions) for stretch in stretches)
        self.mean = np.where(self.count > 0, self._mean, np.nan)
        self.variance = self._squares / self.count
        self.recent_share = self._lately.sum(axis=0) / max(len(self._lately), 1)

    def _add(self, values: np.ndarray) -> None:
        heard = np.isfinite(values)
        count, mean, squares = _moments(values)
        total, step = self.count + count, mean - self._mean
        share = count / np.maximum(total, 1)
        self._squares += squares + step**2 * self.count * share
        self._mean += step * share
        self.count = total
        self.cells += int(heard.any(axis=1).sum())

    def _keep_nearest(self, values: np.ndarray, *, is_ahead: bool) -> None:
        """Both buffers keep their last rows, so cells after the incident go in front, reversed."""
        order = 1 if is_ahead else -1
        values = values[::order]
        heard = np.isfinite(values)
        self._lately = np.concatenate([self._lately, heard[heard.any(axis=1)]][::order])[-_RECENT:]
        both = np.concatenate([self.recent, values][::order])
        gaps_first = np.argsort(np.isfinite(both), axis=0, kind="stable")
        self.recent = np.take_along_axis(both, gaps_first[-_RECENT:], axis=0)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count, mean and squared deviations. A constant's mean is exact."""
    count, origin = np.isfinite(values).sum(axis=0), np.nan_to_num(np.fmin.reduce(values))
    mean = origin + np.nansum(values - origin, axis=0) / np.maximum(count, 1)
    return count, mean, np.nansum((values - mean) ** 2, axis=0)


def _compare(incident: Stretch, usual: list[Stretch]) -> np.ndarray:
    """Rows of score, value and expected, with a column per series."""
    with np.errstate(all="ignore"):
        during, before = (_Period(own, incident.positions) for own in ([incident], usual))
        expected, (count, _, squares) = median(before.recent.T), _moments(before.recent)
        spread = np.sqrt((1 - _WEIGHT_OF_ALL) * squares / count + _WEIGHT_OF_ALL * before.variance)
        distance = np.sqrt(during.variance + (during.mean - expected) ** 2)
        rounding = ROUNDING * np.abs(expected)
        # A constant has no scale: the longer it held and the more it moved, the greater the news.
        share = distance / (distance + np.abs(expected))
        from_constant = _FROM_A_CONSTANT * np.sqrt(before.count) * (1 + share)
        moved = np.where(spread > rounding, distance / spread, from_constant)
        trust = before.count / (before.count + _HALF_TRUSTED_AT)
        moved = np.where(distance > rounding, moved * trust, 0)
        score = np.minimum(np.maximum(moved, _came_or_went(during, before)), HIGHEST_SCORE)
    return np.stack([score, during.mean, expected])


def _came_or_went(during: _Period, before: _Period) -> np.ndarray:
    """How surprising a series' share of cells is, as a normal deviate, if it changed by much."""
    usual, now = (before.count + 0.5) / (before.cells + 1), during.count / during.cells
    parts = [now * np.log(now / usual), (1 - now) * np.log((1 - now) / (1 - usual))]
    deviate = np.sqrt(2 * during.cells * np.maximum(np.nansum(parts, axis=0), 0))
    is_all_or_nothing = (during.count == 0) != (before.count == 0)
    # One that was added or removed long before the incident is no part of it.
    lately = before.recent_share
    is_news = ((now == 0) != (lately == 0)) | (np.abs(now - lately) > _MUCH_OF_THE_CELLS)
    by_much = is_all_or_nothing | (np.abs(now - usual) > _MUCH_OF_THE_CELLS)
    return np.where(by_much & is_news, deviate, 0)
