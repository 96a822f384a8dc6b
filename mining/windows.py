"""Mining windows: their lengths, their fixed grid, and which of them a change touches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamcube.cube.arguments import whole_number
from streamcube.cube.description import Description
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip, hull, subtract, union
from streamcube.cube.views.spec import Rollup, ViewSpec
from streamcube.cube.views.transforms.compact import Compact
from streamcube.mining.mined_view import MinedView, ViewStretch


def cell_count(name: str, given: Any, view: ViewSpec, ticks: Grid, *, least: int = 1) -> int:
    """The argument `name`, a number of the view's cells or a duration, as a number of cells."""
    if isinstance(given, int | float | np.integer | np.floating) and not isinstance(
        given, np.timedelta64
    ):
        return whole_number(name, given, least=least)
    duration, cell = Duration.parse(given, name, zero=least == 0), _cell_step(view, ticks)
    if not duration.amount:
        return 0
    if cell is None:
        raise StreamCubeError(
            f"After compact(), {duration} is no fixed number of cells. Give {name} in cells."
        )
    count, rest = divmod(duration.nominal, cell.nominal)
    if rest or (duration.kind == "mo") != (cell.kind == "mo"):
        nearest = max(least, round(duration.nominal / cell.nominal))
        raise StreamCubeError(
            f"{name}='{duration}' is no fixed, whole number of this view's cells of {cell}. "
            f"The nearest that works is {name}={nearest}, or '{cell.times(nearest)}'."
        )
    if count < least:
        raise StreamCubeError(
            f"{name} must be at least {least} cells of {cell}, and '{duration}' is {count}."
        )
    return whole_number(name, count)


def _cell_step(view: ViewSpec, ticks: Grid) -> Duration | None:
    """How far apart the view's cells start; None if some are skipped."""
    grid, is_even = ticks, True
    for step in view.steps:
        if isinstance(step, Rollup):
            windows = step.windows(grid)
            is_even |= not (windows.grid == grid and windows.is_tumbling)
            grid = windows.grid
        is_even &= not isinstance(step, Compact)
    return grid.step if is_even else None


@dataclass(frozen=True, eq=False)
class WindowGrid:
    """Whole windows of `width` cells that start at multiples of `step` along the view's axis.

    A window is known by its first cell's position. A width of None is the whole selection.
    """

    view: MinedView
    width: int | None
    step: int
    needs_whole_series: bool = False
    """Whether the search of a window looks at cells outside it."""

    @cached_property
    def cells(self) -> int:
        """In each window."""
        return self.width or len(self.view.positions)

    @cached_property
    def starts(self) -> range:
        positions = self.view.positions
        if self.width is None:
            return positions[:1]
        return range(self.next_start(positions.start), positions.stop - self.width + 1, self.step)

    @property
    def extent(self) -> Span:
        """Holds the start time of every window."""
        return self.span_of(self.starts)

    def describe(self, keys: tuple[str, ...], **rest: Any) -> Description:
        """Describe a result whose cells are these windows, from `start_time` to `end_time`."""
        if self.width is None:
            return self.view.plan.describe(keys=keys, time=None)
        rows = self.view.plan.describe(keys=keys, time="start_time", end="end_time", **rest)
        settled = -FOREVER if self.extent.empty else self.extent.stop
        return replace(rows, cell=replace(rows.cell, stride=self.step), settled_before=settled)

    def starting_in(self, spans: list[Span]) -> list[range]:
        """Runs of consecutive windows."""
        found = (self.view.axis.positions(span) for span in clip(union(spans), self.extent))
        first, step = self.starts.start, self.starts.step
        runs = (
            self.starts[-((first - cells.start) // step) : -((first - cells.stop) // step)]
            for cells in found
        )
        return [run for run in runs if run]

    def worth_searching(self, runs: list[range]) -> list[range]:
        """Leave out long runs of empty windows, and refuse the rest if it is still nearly empty."""
        if self.width is not None and not self.needs_whole_series:
            runs = [part for run in runs for part in self._occupied(run) if part]
        self.view.check_dense(sum(len(self.cells_of(run)) for run in runs))
        return runs

    def _occupied(self, run: range) -> Iterator[range]:
        """The window after the last with a cell is kept too, since links vanish in it."""
        for cells in self.view.occupied(self.cells_of(run), apart=self.cells + self.step):
            first = -((run.start - (cells.start - self.cells + 1)) // self.step)
            stop = -((run.start - cells.stop) // self.step) + 1
            yield run[max(0, first) : stop]

    def stretch(self, starts: range) -> ViewStretch:
        """The cells of these windows, for a task to read."""
        return self.view.stretch(self.cells_of(starts))

    def cells_of(self, starts: range) -> range:
        """The positions of all cells from the first of these windows to the last."""
        return range(starts[0], starts[-1] + self.cells)

    def span_of(self, starts: range) -> Span:
        return self.view.axis.span(starts)

    def check_any(self) -> None:
        if self.starts or self.width is None or self.view.session.snapshot.is_settled:
            return  # a schedule waits for its first window
        cells = len(self.view.positions)
        if cells < self.width:
            raise StreamCubeError(
                f"No whole window fits: it needs {self.width:,} cells, and the view has {cells:,}. "
                "Use a shorter length, or length=None for the whole selection."
            )
        raise StreamCubeError(
            f"No whole window fits: windows of {self.width:,} cells start at multiples of "
            f"{self.step:,} cells from 1970, and none lies within the view's {cells:,} cells. "
            "Use a smaller step, or length=None for the whole selection."
        )

    def stale(self, table: Table) -> list[Span]:
        """Start times of the windows that changed, came or went since the table's last run.

        The table must have been given `extent`. The spans are finite.
        """
        cells = self.view.plan.stale(table)
        if not cells:
            return []
        everywhere = hull([table.extent, self.extent])
        if self.is_indivisible or self.view.spec.max_error is not None:
            return union([everywhere])
        moved = subtract([everywhere], [table.extent & self.extent])
        if self._names_may_differ(table):
            moved = [everywhere]
        # Once readings have expired, it is no longer known just where they began.
        expired = Span(-FOREVER, self.view.session.snapshot.expired_before)
        moved = subtract(moved, self._holding(self.view.plan.affected(expired)))
        return clip(union(self._holding(cells) + moved), everywhere)

    def holds_from(self, time: int, *, before: int = 0) -> int:
        """The first reading that windows which can still change need, or `before` earlier ones."""
        plan = self.view.plan
        cells = plan.affected(Span(time, FOREVER))
        if not cells:
            return FOREVER
        if self.is_indivisible:
            return plan.earliest_needed([ALWAYS])
        outline = plan.outlines[0]
        if positions := outline.positions():  # a later reading completes the unfinished windows
            cells.append(Span(outline.axis.span(positions).stop, FOREVER))
        windows = self._holding(cells)
        return plan.earliest_needed([self.view.widen(s, before * self.step, 0) for s in windows])

    @property
    def is_indivisible(self) -> bool:
        """Whether any change can alter every window."""
        return self.width is None or self.needs_whole_series or Compact() in self.view.spec.steps

    def next_start(self, position: int) -> int:
        return -(-position // self.step) * self.step

    def _holding(self, cells: list[Span]) -> list[Span]:
        """Start times of the windows that hold any of these cells."""
        return union(self.view.widen(span, self.cells - 1, 0) for span in cells)

    def _names_may_differ(self, table: Table) -> bool:
        """Names show the measure once a view that does not list its measures has two."""
        selection, snapshot = self.view.spec.selection, self.view.session.snapshot
        if selection.measures is not None:
            return False
        if len(measures := selection.measures_in(snapshot)) < 2:
            return any(map(selection.takes, snapshot.touched(table.version) - set(measures)))
        older = [
            measure
            for measure in measures
            if not hull(snapshot.dirtied(measure, table.version, shapes=False)).covers(
                snapshot.extent(measure)
            )
        ]
        return len(older) < 2
