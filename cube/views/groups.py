"""The series of a result: the cube's selected series, grouped by some of their labels."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamcube.cube.series import SeriesTable, names_of


@dataclass(frozen=True, eq=False)
class Groups:
    """Numbered in natural order."""

    by: tuple[str, ...]
    of_series: np.ndarray
    """int32: each series' group, or -1 if it is not selected."""
    member: np.ndarray
    """For each group, a series that stands for it."""
    names: pa.Array
    labels: pa.Table

    def __len__(self) -> int:
        return len(self.member)

    @classmethod
    def of(cls, series: SeriesTable, chosen: np.ndarray, by: tuple[str, ...] | None) -> "Groups":
        schema = series.schema
        by = schema.levels if by is None else by
        ids = series.hierarchy[0]
        ids = ids[chosen[ids]]
        if by != schema.levels[: len(by)]:
            ids = ids[np.lexsort([series.ranks[label][ids] for label in reversed(by)])]
        is_first = np.arange(len(ids)) == 0
        for label in by:
            is_first[1:] |= np.diff(series.ranks[label][ids]) != 0
        of_series = np.full(len(series), -1, np.int32)
        of_series[ids] = np.cumsum(is_first) - 1
        member = ids[is_first].astype(np.int32)
        is_every_series = set(schema.levels) <= set(by)
        shown = list(dict.fromkeys(by + schema.attributes if is_every_series else by))
        labels = series.labels.select(shown).take(member)
        if by == schema.levels:
            names = series.names.take(member)
        else:
            names = names_of(labels.select(by)) if by else pa.repeat("total", len(member))
        return cls(by, of_series, member, names, labels)

    def having(self, series: np.ndarray) -> np.ndarray:
        """The groups, ascending, that hold any of these series."""
        return np.flatnonzero(np.bincount(self.of_series[series] + 1, minlength=1)[1:])

    def from_finer(self, finer: "Groups", series: np.ndarray) -> np.ndarray | None:
        """Our group, or -1, for each of `finer`'s; None unless ours are unions of those.

        Only the given series count.
        """
        ours, theirs = self.of_series[series], finer.of_series[series]
        mapping = np.full(len(finer) + 1, -1, np.int32)
        mapping[theirs] = ours
        mapping[-1] = -1  # what `finer` left out, we must leave out too
        return mapping[:-1] if (mapping[theirs] == ours).all() else None
