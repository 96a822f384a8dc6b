"""The regions over one measure's series: the total, each level's members, and the series."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The tree of regions, numbered by depth, the total being 0, and then in natural order."""

    forks: np.ndarray
    """For each series, the first level at which it differs from the one before."""
    depth: int
    """That of the series."""
    has_tags: bool = False
    """Whether the series lie below the last level."""

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, int, bool]]:
        """Pickle only a byte for each series. A task works out the rest."""
        return Hierarchy, (self.forks, self.depth, self.has_tags)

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
        """Find the regions at `depth` that hold these series.

        Gives their numbers, their first series, and the place of each one's parent among those that
        hold the same series.
        """
        first, last = self.owners(np.array([band.start, band.stop - 1]), depth).tolist()
        heads, offset = self.heads[depth][first : last + 1], int(self.offsets[depth])
        parents = self.owners(heads, max(0, depth - 1))
        return slice(offset + first, offset + last + 1), heads, parents - parents[0]
