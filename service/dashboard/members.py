"""A measure's series as the dashboard arranges them: by level, and below the last by their tags."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import unknown
from streamcube.cube.regions import SERIES, name_of
from streamcube.cube.series import SeriesTable
from streamcube.cube.store.snapshot import Measure, Snapshot
from streamcube.cube.tags import TAGS, shown

Path = tuple[str, ...]
"""A region's labels, from the top level down. Below the last come a series' tags, in braces."""
_NO_TAGS = "{}"


@dataclass(frozen=True, eq=False)
class Members:
    table: SeriesTable
    ids: np.ndarray
    """In natural order."""

    @classmethod
    def of(cls, snapshot: Snapshot, measure: str | None) -> "Members":
        """None stands for every measure."""
        if measure is not None and measure not in snapshot.measures:
            raise unknown("measure", measure, snapshot.measures)
        return _remembered(snapshot.series, None if measure is None else snapshot.measures[measure])

    @cached_property
    def levels(self) -> tuple[str, ...]:
        levels = self.table.schema.levels
        return (*levels, SERIES) if not levels or self.table.has_tags[self.ids].any() else levels

    def regions(self, depth: int, within: Path = ()) -> Counter[Path]:
        """Those of `depth` labels in natural order, and how many series each has."""
        return Counter(path[:depth] for path in self._paths if path[: len(within)] == within)

    def name(self, path: Path) -> str:
        levels = len(self.table.schema.levels)
        if len(path) <= levels:
            return name_of(path)
        if not levels:
            return path[-1]
        return name_of(path[:-1]) + ("" if path[-1] == _NO_TAGS else path[-1])

    @cached_property
    def by_name(self) -> dict[str, Path]:
        """Every region of every level. A series with no tags gives way to the one it lies in."""
        prefixes = {path[:depth] for path in self._paths for depth in range(len(path) + 1)}
        order = sorted(prefixes, key=lambda path: (bool(path), -len(path)))
        return {self.name(path): path for path in order}

    def labels(self, rows: list[Path]) -> tuple[list[str], list[Path]]:
        """The labels that tell these rows of one level apart, and each row's."""
        levels = self.table.schema.levels
        if len(rows[0]) <= len(levels):
            return list(levels[: len(rows[0])]), rows
        names = [*levels, *self.table.tags_among(self.ids)]
        ids = self.ids[[self._places[row] for row in rows]]
        columns = (self.table.column(name, ids).fill_null("").to_pylist() for name in names)
        return names, list(zip(*columns, strict=True)) if names else [()] * len(rows)

    def selecting(self, rows: list[Path]) -> dict[str, list[str]]:
        """Arguments of `sel` that keep these rows of one level, and as few others as they can."""
        if len(rows) == len(self.ids):
            return {}
        names, labels = self.labels(rows)
        return {
            self.table.columns[name] if name in ("time", "exclude") else name: list(set(values))
            for name, values in zip(names, zip(*labels, strict=True), strict=True)
        }

    @cached_property
    def _paths(self) -> list[Path]:
        return paths_in(self.table.path.take(self.ids), len(self.levels))

    @cached_property
    def _places(self) -> dict[Path, int]:
        return {path: place for place, path in enumerate(self._paths)}


def paths_in(hierarchy: pa.Table, depth: int) -> list[Path]:
    """Of each row of a table like `Groups.path`."""
    columns = [
        [tags or _NO_TAGS for tags in shown(column.combine_chunks()).to_pylist()]
        if name == TAGS
        else column.to_pylist()
        for name, column in zip(hierarchy.column_names[:depth], hierarchy.columns, strict=False)
    ]
    columns += [[_NO_TAGS] * len(hierarchy)] * (depth - len(columns))
    return list(zip(*columns, strict=True))


@lru_cache(maxsize=4)
def _remembered(table: SeriesTable, measure: Measure | None) -> Members:
    if measure is None:
        return Members(table, table.hierarchy[0])
    return Members(table, measure.series[table.position[measure.series].argsort()])
