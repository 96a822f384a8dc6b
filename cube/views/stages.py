"""The steps after a view's first roll-up, each bound to the axis of the cells that it is given.

A stage says which cells it `needs` to make those in a span, and which of its own are `affected`
when incoming ones change.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from streamcube.cube.store.readings import Readings
from streamcube.cube.timeline.spans import Span
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.neighbours import NeighbourSearch, nearest, points
from streamcube.cube.views.transforms import Transform


@dataclass(frozen=True, eq=False)
class RollupStage(Aggregation):
    axis: Axis

    @property
    def needs_previous(self) -> bool:
        return self.aggregate.needs_previous

    def apply(self, cells: Cells, span: Span, search: NeighbourSearch | None) -> Cells:
        values = Readings(cells.group, self.axis.grid.start(cells.index), cells.value)
        return self.cells_of_values(values, span, search, cells.error)


@dataclass(frozen=True)
class TransformStage:
    axis: Axis
    transform: Transform

    @property
    def needs_previous(self) -> bool:
        return self.transform.needs_previous

    def needs(self, span: Span) -> Span:
        return self.axis.widen(span, *self.transform.reach(self.axis))

    def affected(self, span: Span) -> Span:
        return self.axis.widen(span, *reversed(self.transform.reach(self.axis)))

    def ended(self, span: Span, *, settled: bool) -> Span:
        """A cell that depends on later ones is settled only once they have ended too."""
        _, after = self.transform.reach(self.axis)
        return self.axis.widen(span, 0, -after) if settled else span

    def apply(self, cells: Cells, span: Span, search: NeighbourSearch | None) -> Cells:
        if not len(cells):
            return cells
        if search is not None:
            time = self.axis.grid.start(cells.index)
            earlier = search.beyond(self.needs(span), cells.group, later=False)
            known = pd.concat([earlier, points(cells.group, time, cells.value, cells.error)])
            cells = replace(cells, previous=nearest(known, cells.group, time, later=False))
        with np.errstate(all="ignore"):
            found = self.transform.apply(cells, self.axis)
        if found.error is None and cells.error is not None:
            found = replace(found, error=np.full(len(found), np.inf))
        return found.without_gaps().within(self.axis.indices(span))


Stage = RollupStage | TransformStage
