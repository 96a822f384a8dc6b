"""What a view does to its cells after the first roll-up.

Each stage says which cells it `needs` to make those in a span, and which of its own are
`affected` when incoming ones change.
"""

from dataclasses import dataclass

import numpy as np

from streamcube.cube.store.readings import Readings
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import ALWAYS, Span
from streamcube.cube.views.aggregates import padded
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.cells import Axis, Cells


@dataclass(frozen=True)
class Reaggregate:
    incoming: Grid
    aggregation: Aggregation

    def needs(self, span: Span) -> Span:
        return self.aggregation.windows.readings_under(span)

    def affected(self, span: Span) -> Span:
        return self.aggregation.windows.cells_over(span)

    def apply(self, cells: Cells, span: Span) -> Cells:
        cells = cells.without_gaps()
        values = Readings(cells.group, self.incoming.start(cells.index), cells.value)
        return self.aggregation.cells_of_values(values, span, cells.error)


@dataclass(frozen=True)
class Difference:
    axis: Axis
    periods: int
    kind: str

    def needs(self, span: Span) -> Span:
        return self.axis.widen(span, self.periods, 0)

    def affected(self, span: Span) -> Span:
        return self.axis.widen(span, 0, self.periods)

    def apply(self, cells: Cells, span: Span) -> Cells:
        cells = cells.without_gaps()
        if not len(cells):
            return cells
        rows, earlier_rows = self._pairs(cells)
        now, before = cells[rows], cells[earlier_rows]
        with np.errstate(all="ignore"):
            value = self.change(now.value, before.value)
            error = self._error(now, before, value)
        return (
            Cells(now.index, now.group, value, error).without_gaps().within(self.axis.indices(span))
        )

    def _pairs(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have an earlier cell, and its rows."""
        position = self.axis.position(cells.index)
        is_first = np.append(True, position[1:] != position[:-1])
        distinct, rank = position[is_first], np.cumsum(is_first) - 1
        earlier = np.searchsorted(distinct, distinct - self.periods)
        earlier[distinct[earlier] != distinct - self.periods] = -1
        width = int(cells.group.max()) + 1
        keys, wanted = rank * width + cells.group, earlier[rank] * width + cells.group
        found = np.searchsorted(keys, wanted)
        rows = np.flatnonzero(keys[found] == wanted)
        return rows, found[rows]

    def change(self, now: np.ndarray, before: np.ndarray) -> np.ndarray:
        if self.kind == "absolute":
            return now - before
        return now / before - 1 if self.kind == "percent" else np.log(now) - np.log(before)

    def _error(self, now: Cells, before: Cells, value: np.ndarray) -> np.ndarray | None:
        """A change is monotonic in both cells, so it is furthest off at a corner of bounds."""
        if now.error is None or before.error is None:
            return None
        if self.kind == "absolute":
            return padded(now.error + before.error, value)
        corners = [
            self.change(now.value + up * now.error, before.value + over * before.error)
            for up in (-1, 1)
            for over in (-1, 1)
        ]
        bound = np.abs(np.array(corners) - value).max(axis=0)
        bound[np.isnan(bound) | (np.abs(before.value) <= before.error)] = np.inf
        is_exact = now.error + before.error == 0
        return np.where(is_exact, 0.0, padded(bound + 1e-12, value))


@dataclass(frozen=True)
class Interpolate:
    axis: Axis
    limit: int

    def needs(self, span: Span) -> Span:
        return self.axis.widen(span, self.limit, self.limit)

    affected = needs

    def apply(self, cells: Cells, span: Span) -> Cells:
        cells = cells.without_gaps()
        cells = cells[np.argsort(cells.group, kind="stable")]
        position = self.axis.position(cells.index)
        missing = np.diff(position) - 1
        missing[(cells.group[1:] != cells.group[:-1]) | (missing > self.limit)] = 0
        left = np.repeat(np.arange(len(missing)), missing)
        along = np.arange(len(left)) - (np.cumsum(missing) - missing)[left] + 1
        share = along / (missing[left] + 1)

        def with_filled(known: np.ndarray) -> np.ndarray:
            return np.append(known, known[left] + (known[left + 1] - known[left]) * share)

        value = with_filled(cells.value)
        filled = Cells(
            np.append(cells.index, self.axis.index(position[left] + along)),
            np.append(cells.group, cells.group[left]),
            value,
            None if cells.error is None else padded(with_filled(cells.error), value),
        )
        return filled[np.lexsort((filled.group, filled.index))].within(self.axis.indices(span))


@dataclass(frozen=True)
class SkipEmpty:
    """The skipping itself is in the axis that later stages count along."""

    def needs(self, span: Span) -> Span:
        return span

    def affected(self, span: Span) -> Span:
        return span if span.empty else ALWAYS

    def apply(self, cells: Cells, span: Span) -> Cells:
        return cells.without_gaps()


Stage = Reaggregate | Difference | Interpolate | SkipEmpty
