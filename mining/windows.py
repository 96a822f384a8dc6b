"""Mining windows: their lengths, and the fixed grid on which they start."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamcube.cube.arguments import whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span, clip, union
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

    @cached_property
    def cells(self) -> int:
        """How many cells each window has."""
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

    def starting_in(self, spans: list[Span]) -> list[range]:
        """The windows that start in these spans, as runs of consecutive ones."""
        found = (self.view.axis.positions(span) for span in clip(union(spans), self.extent))
        first, step = self.starts.start, self.starts.step
        runs = (
            self.starts[-((first - cells.start) // step) : -((first - cells.stop) // step)]
            for cells in found
        )
        return [run for run in runs if run]

    def occupied(self, run: range) -> Iterator[range]:
        """Leave out long runs of empty windows, such as a stray timestamp makes.

        The window after the last with a cell stays, since links vanish in it.
        """
        for cells in self.view.occupied(self.cells_of(run), apart=self.cells + self.step):
            first = -((run.start - (cells.start - self.cells + 1)) // self.step)
            stop = -((run.start - cells.stop) // self.step) + 1
            if part := run[max(0, first) : stop]:
                yield part

    def stretch(self, starts: range) -> ViewStretch:
        """The cells of these windows, for a task to read."""
        return self.view.stretch(self.cells_of(starts))

    def cells_of(self, starts: range) -> range:
        """The positions of all cells from the first of these windows to the last."""
        return range(starts[0], starts[-1] + self.cells)

    def span_of(self, starts: range) -> Span:
        return self.view.axis.span(starts)

    def check_any(self) -> None:
        """Refuse a query in which no whole window fits."""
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

    def next_start(self, position: int) -> int:
        """The first position from this one on at which a window may start."""
        return -(-position // self.step) * self.step

    def holding(self, cells: list[Span]) -> list[Span]:
        """The times at which the windows start that hold any of these cells."""
        return union(self.view.widen(span, self.cells - 1, 0) for span in cells)
