"""One roll-up: from values to the states of panes, and from those to cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamcube.cube.store.readings import Readings
from streamcube.cube.store.runs import Runs
from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views import aggregates, percentiles, scanning
from streamcube.cube.views.aggregates import FIRST, LAST, PERCENTILE
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.states import Slots, States, of_grid


@dataclass(frozen=True, eq=False)
class Aggregation:
    windows: Windows
    agg: str
    group_of: np.ndarray
    """The group of each incoming series."""
    position: np.ndarray
    """Each incoming series' place in natural order, which settles ties for first and last."""
    approximate: bool

    @property
    def family(self) -> int:
        return aggregates.family_of(self.agg)

    @cached_property
    def width(self) -> int:
        """The number of groups."""
        return int(self.group_of.max(initial=0)) + 1

    @cached_property
    def is_selected(self) -> np.ndarray:
        return self.group_of >= 0

    @property
    def has_states(self) -> bool:
        """A percentile's panes cannot be merged, so they serve only if each is a whole cell."""
        return self.family != PERCENTILE or self.windows.is_tumbling

    def states(
        self, values: Readings, families: tuple[int, ...], errors: np.ndarray | None = None
    ) -> States:
        slots = Slots(self.windows, values.time, self.group_of[values.series])
        return slots.states({f: self._absorb(f, slots, values, errors) for f in families})

    def suits_runs(self, span: Span, rows: int) -> bool:
        """Whether a state for each group and pane of a span takes about the room of its rows."""
        steps = (span.stop - span.start) // self.windows.grid.step.nominal + 2
        return steps * self.width <= 2 * rows + 1024

    def states_of_runs(
        self, runs: Runs, span: Span, bounds: tuple[float, float], families: tuple[int, ...]
    ) -> States:
        """Of the values in `span` and within `bounds`, in one pass. Percentiles are not served."""
        panes = self.windows.pane_starts(span)
        edges = np.concatenate([[span.start], panes[1:], [span.stop]])
        arguments = (runs, edges, self.group_of, self.width, self.position, bounds)
        return of_grid(panes, {f: scanning.absorb_runs(f, *arguments) for f in families})

    def cells_of_values(
        self, values: Readings, span: Span, errors: np.ndarray | None = None
    ) -> Cells:
        if self.has_states:
            return self.cells_of_states(self.states(values, (self.family,), errors), span)
        group = self.group_of[values.series]
        rows, index, group, starts, stops = self._ranges(values.time, group, span)
        found = percentiles.of_ranges(self._quantile, values.value[rows], starts, stops)
        return Cells(index, group, found, None)[np.argsort(index, kind="stable")]

    def cells_of_states(self, states: States, span: Span) -> Cells:
        """The cells that start in `span`."""
        if self.windows.is_tumbling:
            states = states.within(span)
            index = self.windows.grid.index(states.time)
            return self._finish(index, states.group, states.data[self.family])
        rows, index, group, starts, stops = self._ranges(states.time, states.group, span)
        merged = aggregates.merge_ranges(self.family, states.data[self.family][rows], starts, stops)
        return self._finish(index, group, merged)[np.argsort(index, kind="stable")]

    @property
    def _quantile(self) -> float:
        quantile = aggregates.quantile_of(self.agg)
        assert quantile is not None
        return quantile

    def _absorb(
        self, family: int, slots: Slots, values: Readings, errors: np.ndarray | None
    ) -> np.ndarray:
        if family == PERCENTILE:
            states = np.zeros((slots.size, 4))
            states[:, 0] = counts = np.bincount(slots.of_rows, minlength=slots.size)
            found = percentiles.of_slots(self._quantile, slots.of_rows, counts, values.value)
            states[counts > 0, 1] = found
            return states
        extras = (None, errors)
        if family in (FIRST, LAST):
            extras = (values.time, self.position[values.series])  # type: ignore[assignment]
        return aggregates.absorb(family, slots.of_rows, slots.size, values.value, *extras)

    def _finish(self, index: np.ndarray, group: np.ndarray, states: np.ndarray) -> Cells:
        value = aggregates.finish(self.agg, states)
        error = aggregates.error_of(self.agg, states, value) if self.approximate else None
        return Cells(index, group, value, error)

    def _ranges(self, time: np.ndarray, group: np.ndarray, span: Span) -> tuple[np.ndarray, ...]:
        """Order rows by group and time, and find for each cell in `span` its range of them.

        Returns that order, and each cell's index, group, start and stop.
        """
        wanted = Axis(self.windows.grid).indices(span)
        first, last = self.windows.first_open(time), self.windows.grid.index(time)
        if self.windows.is_landmark and len(last):
            last = np.full_like(last, last.max())
        first, last = np.maximum(first, wanted.start), np.minimum(last, wanted.stop - 1)
        rows = np.flatnonzero(first <= last)
        rows = rows[np.lexsort((time[rows], group[rows]))]
        first, last, group = first[rows], last[rows], group[rows]

        # A row opens those of its cells that the row before it is not in.
        opened = last - first + 1
        follows = np.flatnonzero(group[1:] == group[:-1]) + 1
        opened[follows] = np.minimum(opened[follows], last[follows] - last[follows - 1])
        last_cell = np.cumsum(opened) - 1
        cells = np.arange(opened.sum())
        index = np.repeat(last - last_cell, opened) + cells
        starts = np.searchsorted(last_cell, cells)
        stops = np.searchsorted(last_cell - (last - first), cells, side="right")
        return rows, index, np.repeat(group, opened), starts, stops
