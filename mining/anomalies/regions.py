"""The regions over one measure's series: the total, each level's members, and the series."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamcube.cube.series import names_of
from streamcube.reduction.hierarchy import arrange, natural_ranks

TOTAL = "total"


@dataclass(frozen=True, eq=False)
class Regions:
    """Numbered by depth, the total being 0, and then in natural order."""

    labels: pa.Table
    """A row per series, in natural order, and a column per level. `by=[]` has no levels."""
    forks: np.ndarray

    @classmethod
    def of(cls, labels: pa.Table) -> "Regions":
        if not labels.num_columns:
            return cls(pa.table({TOTAL: [TOTAL]}), np.zeros(1, np.uint8))
        ranks = [natural_ranks(column.fill_null("").to_pylist()) for column in labels.columns]
        return cls(labels, arrange(np.column_stack(ranks))[1])

    @cached_property
    def heads(self) -> list[np.ndarray]:
        """For each depth, the first series of each region."""
        later = self.forks[1:]
        depths = range(self.labels.num_columns + 1)
        return [np.flatnonzero(np.append(True, later < depth)) for depth in depths]

    @cached_property
    def offsets(self) -> np.ndarray:
        """The number of each depth's first region, and then how many there are in all."""
        return np.cumsum([0, *map(len, self.heads)])

    def parents(self, depth: int) -> np.ndarray:
        """For each region at `depth`, the place of its parent among those one above."""
        return np.searchsorted(self.heads[depth - 1], self.heads[depth], side="right") - 1

    def families(self, depth: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The regions at `depth` that have equally many children, and those (regions, children)."""
        first = np.searchsorted(self.heads[depth + 1], self.heads[depth])
        sizes = np.diff(first, append=len(self.heads[depth + 1]))
        return [
            (np.flatnonzero(sizes == size), first[sizes == size, None] + np.arange(size))
            for size in np.unique(sizes)
        ]

    @cached_property
    def names(self) -> pa.Array:
        names = [
            names_of(self.labels.select(range(depth)).take(heads))
            for depth, heads in enumerate(self.heads)
            if depth
        ]
        return pa.concat_arrays([pa.array([TOTAL]), *names])

    @cached_property
    def levels(self) -> pa.Array:
        depths = np.repeat(np.arange(len(self.heads)), np.diff(self.offsets))
        return pa.array([TOTAL, *self.labels.column_names]).take(depths)
