"""`diff`: the change from an earlier cell."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from streamcube.cube.arguments import one_of, whole_number
from streamcube.cube.views.cells import Axis, Cells, padded
from streamcube.cube.views.transforms import Transform, transform

ChangeKind = Literal["absolute", "percent", "log"]


@transform("diff")
@dataclass(frozen=True)
class Diff(Transform):
    """The change from `periods` cells earlier. Where it is undefined there is a gap.

    Args:
        periods: How many cells back to look.
        kind: absolute, percent (as a fraction) or log.
    """

    periods: int = 1
    kind: ChangeKind = "absolute"

    def checked(self) -> "Diff":
        one_of("kind", self.kind, get_args(ChangeKind))
        return Diff(whole_number("periods", self.periods, least=1), self.kind)

    def reach(self, axis: Axis) -> tuple[int, int]:
        return self.periods, 0

    @property
    def keeps_unit(self) -> bool:
        return self.kind == "absolute"

    def apply(self, cells: Cells, axis: Axis) -> Cells:
        now, before = self._pairs(cells, axis.position(cells.index))
        value = self.change(now.value, before.value)
        return Cells(now.index, now.group, value, self._error(now, before, value))

    def change(self, now: np.ndarray, before: np.ndarray) -> np.ndarray:
        if self.kind == "absolute":
            return now - before
        return now / before - 1 if self.kind == "percent" else np.log(now) - np.log(before)

    def _pairs(self, cells: Cells, position: np.ndarray) -> tuple[Cells, Cells]:
        """The cells that have an earlier one, and those earlier ones."""
        is_first = np.append(True, position[1:] != position[:-1])
        distinct, rank = position[is_first], np.cumsum(is_first) - 1
        earlier = np.searchsorted(distinct, distinct - self.periods)
        earlier[distinct[earlier] != distinct - self.periods] = -1
        width = int(cells.group.max()) + 1
        keys, wanted = rank * width + cells.group, earlier[rank] * width + cells.group
        found = np.searchsorted(keys, wanted)
        rows = np.flatnonzero(keys[found] == wanted)
        return cells[rows], cells[found[rows]]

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
