"""`fill`: linear interpolation over short gaps."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamcube.cube.arguments import whole_number
from streamcube.cube.views.cells import Axis, Cells, padded
from streamcube.cube.views.transforms import Transform, transform


@transform("fill")
@dataclass(frozen=True)
class Fill(Transform):
    """Fill gaps of at most `limit` cells linearly. Longer ones stay as they are.

    Args:
        limit: The longest gap to fill, in cells.
    """

    limit: int

    example: ClassVar = {"limit": 2}

    def checked(self) -> "Fill":
        return Fill(whole_number("limit", self.limit, least=0))

    def reach(self, axis: Axis) -> tuple[int, int]:
        return self.limit, self.limit

    @property
    def spread(self) -> int:
        return self.limit + 1

    def apply(self, cells: Cells, axis: Axis) -> Cells:
        cells = cells[np.argsort(cells.group, kind="stable")]
        position = axis.position(cells.index)
        missing = np.diff(position) - 1
        missing[(cells.group[1:] != cells.group[:-1]) | (missing > self.limit)] = 0
        left = np.repeat(np.arange(len(missing)), missing)
        along = np.arange(len(left)) - (np.cumsum(missing) - missing)[left] + 1
        share = along / (missing[left] + 1)

        def with_filled(known: np.ndarray) -> np.ndarray:
            return np.append(known, known[left] + (known[left + 1] - known[left]) * share)

        value = with_filled(cells.value)
        filled = Cells(
            np.append(cells.index, axis.index(position[left] + along)),
            np.append(cells.group, cells.group[left]),
            value,
            None if cells.error is None else padded(with_filled(cells.error), value),
        )
        return filled[np.lexsort((filled.group, filled.index))]
