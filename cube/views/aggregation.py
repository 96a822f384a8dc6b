"""Runs one roll-up: from values to the states of panes, and from those to cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.runs import Runs
from streamcube.cube.timeline.spans import ALWAYS, Span
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views.aggregates import Accumulator, Aggregate, SlottedValues
from streamcube.cube.views.aggregates.basic import First, Last
from streamcube.cube.views.cells import CellContext, Cells, Errors, padded
from streamcube.cube.views.neighbours import NeighbourSearch, nearest, points
from streamcube.cube.views.states import States, gather, of_grid


@dataclass(frozen=True, eq=False)
class Aggregation:
    """An aggregate with its windows and groups."""

    windows: Windows
    aggregate: Aggregate
    group_of: np.ndarray
    """The group of each incoming series."""
    position: np.ndarray
    """Each incoming series' place in natural order, which settles ties for first and last."""
    approximate: bool

    @property
    def accumulators(self) -> tuple[Accumulator, ...]:
        """The aggregate's own, and those that give cells their neighbours."""
        own = self.aggregate
        ends = [Last()] * own.needs_previous + [First()] * own.spans_gaps
        return tuple(dict.fromkeys([own.accumulator, *ends]))

    @cached_property
    def width(self) -> int:
        """The number of groups."""
        return int(self.group_of.max(initial=0)) + 1

    @cached_property
    def is_selected(self) -> np.ndarray:
        return self.group_of >= 0

    @property
    def has_states(self) -> bool:
        """Whether cells are made of panes' states. Unmergeable ones must each be a whole cell."""
        return self.aggregate.accumulator.is_mergeable or self.windows.is_tumbling

    def needs(self, span: Span) -> Span:
        return self.windows.readings_under(span)

    def affected(self, span: Span) -> Span:
        return self.windows.cells_over(span)

    def ended(self, span: Span, *, settled: bool) -> Span:
        return self.windows.ended_by(span.stop)

    def states(
        self, values: Readings, accumulators: Iterable[Accumulator], errors: Errors = None
    ) -> States:
        def fill(slots: np.ndarray, size: int) -> dict[Accumulator, np.ndarray]:
            slotted = SlottedValues(values, errors, self.position, slots, size)
            return {each: each.from_values(slotted) for each in accumulators}

        return gather(self.windows, values.time, self.group_of[values.series], fill)

    def suits_runs(self, span: Span, rows: int) -> bool:
        """Whether a state for each group and pane of a span takes about the room of its rows."""
        steps = (span.stop - span.start) // self.windows.grid.step.nominal + 2
        return steps * self.width <= 2 * rows + 1024

    def states_of_runs(
        self,
        runs: Runs,
        span: Span,
        bounds: tuple[float, float],
        accumulators: Iterable[Accumulator],
    ) -> States:
        """Absorb the values in `span` and within `bounds`. The accumulators must read runs."""
        panes = self.windows.pane_starts(span)
        edges = np.concatenate([[span.start], panes[1:], [span.stop]])
        arguments = (runs, edges, self.group_of, self.width, self.position, bounds)
        return of_grid(panes, {a: a.from_runs(*arguments) for a in accumulators if a.from_runs})

    def cells_of_values(
        self, values: Readings, span: Span, search: NeighbourSearch | None, errors: Errors = None
    ) -> Cells:
        if self.has_states:
            states = self.states(values, self.accumulators, errors)
            return self.cells_of_states(states, span, search)
        group = self.group_of[values.series]
        rows, index, group, starts, stops = self._ranges(values.time, group, span)
        found = self.aggregate.accumulator.from_ranges(values.value[rows], starts, stops)
        cells = self._finish(CellContext(self.windows, index, ALWAYS), group, found)
        return cells[np.argsort(index, kind="stable")]

    def cells_of_states(self, states: States, span: Span, search: NeighbourSearch | None) -> Cells:
        """The cells that start in `span`."""
        accumulator = self.aggregate.accumulator
        if self.windows.is_tumbling:
            own = states.within(span)
            index, group = self.windows.grid.index(own.time), own.group
            found = own.data[accumulator]
        else:
            rows, index, group, starts, stops = self._ranges(states.time, states.group, span)
            found = accumulator.merge_ranges(states.data[accumulator][rows], starts, stops)
        if search is not None:
            return self._finish_with_neighbours(index, group, found, states, span, search)
        cells = self._finish(CellContext(self.windows, index, ALWAYS), group, found)
        return cells if self.windows.is_tumbling else cells[np.argsort(index, kind="stable")]

    def _finish(self, context: CellContext, group: np.ndarray, states: np.ndarray) -> Cells:
        aggregate = self.aggregate
        if aggregate.error is None and np.isnan(states[:, 0]).any():
            raise StreamCubeError(
                f"The {aggregate.name} needs readings that have expired. Since series were deleted "
                "or relabelled, only mean, sum and count are left for that time. Use those, or "
                "select later time."
            )
        state, error = aggregate.accumulator.named(states), None
        with np.errstate(all="ignore"):
            value = np.ascontiguousarray(aggregate.finish(state, context), float)
        if self.approximate and aggregate.error:
            error = padded(aggregate.error(state), value)
        return Cells(context.index, group, value, error)

    def _finish_with_neighbours(
        self,
        index: np.ndarray,
        group: np.ndarray,
        found: np.ndarray,
        states: States,
        span: Span,
        search: NeighbourSearch,
    ) -> Cells:
        """Finish cells with their neighbours. One whose neighbour has expired is a gap."""
        under, spans_gaps = self.needs(span), self.aggregate.spans_gaps
        groups = search.groups if spans_gaps else group
        known = pd.concat([search.beyond(under, groups, later=False), ends_of(states, later=False)])
        if spans_gaps:
            after = search.beyond(under, groups, later=True)
            known = pd.concat([known, ends_of(states, later=True), after])
            more = self._cells_between(known, span & self.affected(search.selected))
            index, group = np.append(index, more[0]), np.append(group, more[1])
            found = np.vstack([found, np.zeros((len(more[0]), found.shape[1]))])
        _, rows = np.unique(index * self.width + group, return_index=True)
        context, group = CellContext(self.windows, index[rows], search.selected), group[rows]
        previous = nearest(known, group, context.start, later=False)
        context, sides = replace(context, previous=previous), [previous]
        if spans_gaps:
            sides.append(nearest(known, group, context.stop, later=True))
            context = replace(context, next=sides[-1])
        cells = self._finish(context, group, found[rows])
        for side in sides:
            cells.value[side.exists & np.isnan(side.value)] = np.nan
        return cells[(found[rows, 0] > 0) | np.isfinite(cells.value)]

    def _cells_between(self, known: pd.DataFrame, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """The index and group of each cell in `span` from its group's first point to its last."""
        wanted, times = self.windows.grid.starting_in(span), known.groupby("group")["time"]
        first = np.maximum(self.windows.first_open(times.min()), wanted.start)
        stop = np.minimum(self.windows.grid.index(times.max()) + 1, wanted.stop)
        counts = np.maximum(stop - first, 0)
        index = np.repeat(stop - np.cumsum(counts), counts) + np.arange(counts.sum())
        return index, np.repeat(times.min().index.to_numpy(np.int32), counts)

    def _ranges(self, time: np.ndarray, group: np.ndarray, span: Span) -> tuple[np.ndarray, ...]:
        """Order rows by group and time, and find for each cell in `span` its range of them.

        Returns that order, and each cell's index, group, start and stop.
        """
        wanted = self.windows.grid.starting_in(span)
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


def ends_of(states: States, *, later: bool) -> pd.DataFrame:
    """As points, the last reading of each state; or its first, to serve as a later neighbour."""
    count, value, time, _ = states.data[First() if later else Last()].T
    is_lost = np.isnan(count)
    time, value = np.where(is_lost, states.time, time), np.where(is_lost, np.nan, value)
    return points(states.group, time, value)
