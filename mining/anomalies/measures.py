"""A view's measures, which are judged one at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamcube.cube.views.matrix import MatrixRows
from streamcube.mining.anomalies import episodes
from streamcube.mining.anomalies.regions import RegionTable
from streamcube.mining.mined_view import MinedView, ViewStretch


@dataclass(frozen=True, eq=False)
class MeasureView:
    """One measure of a view: its matrix, and the regions over its series."""

    name: str
    groups: np.ndarray
    """The view's groups that have it: the rows of its matrix."""
    view: MinedView

    @classmethod
    def all_of(cls, view: MinedView) -> list["MeasureView"]:
        members = view.plan.outlines[0].members
        return [
            cls(name, members[name], view) for name in view.series.measures if len(members[name])
        ]

    @cached_property
    def regions(self) -> RegionTable:
        groups = self.view.series.groups
        return RegionTable.of(groups.path.take(self.groups))

    def assemble(
        self, pieces: list[np.ndarray], pause: int, period: int, scored: int
    ) -> np.ndarray:
        """Join the tasks' pieces into episodes, under the regions that they are reported as."""
        found = episodes.concat(pieces)
        found["region"] = self.regions.reported_as[found["region"]]
        return episodes.assemble([found], pause, period, scored)

    def stretch(self, positions: range) -> ViewStretch:
        feeds = [self.view.pipeline.feeds[self.name]]
        return ViewStretch(feeds, [self._rows], self.view.axis, positions).within(positions)

    @cached_property
    def _rows(self) -> MatrixRows:
        return MatrixRows.of(self.groups, np.arange(len(self.groups)))
