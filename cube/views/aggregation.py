"""The first half of a roll-up: from values to the states of panes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamcube.cube.store.readings import Readings
from streamcube.cube.store.runs import Runs
from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views import scanning
from streamcube.cube.views.aggregates import Accumulator, Aggregate, SlottedValues
from streamcube.cube.views.aggregates.basic import Last
from streamcube.cube.views.cells import Errors
from streamcube.cube.views.states import States, gather, of_grid
from streamcube.reduction.arrays import read_only


@dataclass(frozen=True, eq=False)
class Aggregation:
    """An aggregate with the windows whose panes hold its states, and its groups."""

    windows: Windows
    aggregate: Aggregate
    group_of: np.ndarray
    """The group of each incoming series."""
    position: np.ndarray
    """Each incoming series' place in natural order, which settles ties for first and last."""
    approximate: bool

    @property
    def accumulators(self) -> tuple[Accumulator, ...]:
        """The aggregate's own, and one that gives cells their previous readings."""
        own = self.aggregate
        return tuple(dict.fromkeys([own.accumulator, *[Last()] * own.needs_previous]))

    @cached_property
    def width(self) -> int:
        """The number of groups."""
        return int(self.group_of.max(initial=0)) + 1

    @cached_property
    def is_selected(self) -> np.ndarray:
        return self.group_of >= 0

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
        pieces: Iterable[Runs],
        span: Span,
        bounds: tuple[float, float],
        accumulators: Iterable[Accumulator],
    ) -> States:
        """Absorb the values in `span` and within `bounds`. The accumulators must read runs."""
        panes = self.windows.pane_starts(span)
        edges = scanning.enclosed(np.concatenate([[span.start], panes[1:], [span.stop]]))
        slots = scanning.Slots(
            edges,
            read_only(self.group_of, np.int32),
            read_only(self.position, np.int32),
            self.width,
        )
        states = {each: np.zeros((len(panes), self.width, each.width)) for each in accumulators}
        for runs in pieces:
            scanning.check_series(runs, self.group_of)
            for each, own in states.items():
                assert each.absorb_runs
                each.absorb_runs(runs, slots, bounds, own.reshape(-1, each.width))
        return of_grid(panes, states)
