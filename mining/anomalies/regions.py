"""The regions over one measure's series: the total, each level's members, and the series."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.series import names_of

TOTAL = "total"


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Regions are numbered by depth, the total being 0, and then in natural order."""

    forks: np.ndarray
    """For each series, the first level at which it differs from the one before."""
    depth: int
    """That of the series."""

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, int]]:
        """A task is sent a byte for each series, and works out the rest."""
        return Hierarchy, (self.forks, self.depth)

    @cached_property
    def heads(self) -> list[np.ndarray]:
        """For each depth, the first series of each region."""
        later = self.forks[1:]
        return [np.flatnonzero(np.append(True, later < depth)) for depth in range(self.depth + 1)]

    @cached_property
    def offsets(self) -> np.ndarray:
        """The number of each depth's first region, and then how many there are in all."""
        return np.cumsum([0, *map(len, self.heads)])

    @cached_property
    def families(self) -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """By depth, the regions that have equally many children, and those (regions, children)."""
        found = []
        for heads, below in pairwise(self.heads):
            first = np.searchsorted(below, heads)
            sizes = np.diff(first, append=len(below))
            alike = (np.flatnonzero(sizes == size) for size in np.unique(sizes))
            found.append([(own, first[own, None] + np.arange(sizes[own[0]])) for own in alike])
        return found

    def owners(self, series: np.ndarray, depth: int) -> np.ndarray:
        """For each series, the place of its region among those at `depth`."""
        return np.searchsorted(self.heads[depth], series, side="right") - 1

    def over(self, band: slice, depth: int) -> tuple[slice, np.ndarray, np.ndarray]:
        """The regions at `depth` that hold these series: their numbers, their first series, and
        the place of each one's parent among those that hold the same series."""
        first, last = self.owners(np.array([band.start, band.stop - 1]), depth).tolist()
        heads, offset = self.heads[depth][first : last + 1], int(self.offsets[depth])
        parents = self.owners(heads, max(0, depth - 1))
        return slice(offset + first, offset + last + 1), heads, parents - parents[0]


@dataclass(frozen=True, eq=False)
class Regions:
    labels: pa.Table
    """A row per series, in natural order, and a column per level."""

    @classmethod
    def of(cls, labels: pa.Table) -> "Regions":
        """`by=[]` has no levels."""
        return cls(labels if labels.num_columns else pa.table({TOTAL: [TOTAL]}))

    @cached_property
    def hierarchy(self) -> Hierarchy:
        forks = np.zeros(len(self.labels), np.uint8)
        for level in reversed(range(self.labels.num_columns)):
            column = self.labels[level].fill_null("")
            forks[1:][pc.not_equal(column[1:], column[:-1]).to_numpy()] = level
        return Hierarchy(forks, self.labels.num_columns)

    @cached_property
    def names(self) -> pa.Array:
        names = [
            names_of(self.labels.select(range(depth)).take(heads))
            for depth, heads in enumerate(self.hierarchy.heads)
            if depth
        ]
        return pa.concat_arrays([pa.array([TOTAL]), *names])

    @cached_property
    def levels(self) -> pa.Array:
        depths = np.arange(self.hierarchy.depth + 1).repeat(np.diff(self.hierarchy.offsets))
        return pa.array([TOTAL, *self.labels.column_names]).take(depths)
