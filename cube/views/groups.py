"""The series of a result: the cube's selected series, grouped by some of their labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.regions import UNLABELLED
from streamcube.cube.series import SeriesTable, Subset, names_of, ranks_of
from streamcube.cube.specs import specification
from streamcube.cube.store.members import Members
from streamcube.cube.tags import TAGS, packed_columns


@specification("over")
@dataclass(frozen=True)
class Over:
    """A grouping by every label but these, also by tags that come later."""

    labels: tuple[str, ...]


Grouping = tuple[str, ...] | Over | None
"""None keeps every series apart."""


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups of series, numbered in natural order."""

    of_series: np.ndarray
    """int32: each series' group, or -1 if it is not selected."""
    member: np.ndarray
    """For each group, a series that stands for it."""
    names: pa.Array
    labels: pa.Table
    """As the columns of a result."""
    path: pa.Table
    """The groups' hierarchy, from coarse to fine. Its last column may be `TAGS`."""
    position: np.ndarray
    """int32: numbers that put the selected series in natural order."""

    def __len__(self) -> int:
        return len(self.member)

    @cached_property
    def selected(self) -> np.ndarray:
        """int32, ascending: the series that are in a group."""
        return np.flatnonzero(self.of_series >= 0).astype(np.int32)

    @property
    def by(self) -> tuple[str, ...]:
        """The labels that are joined with "/" in names."""
        return tuple(name for name in self.path.column_names if name != TAGS)

    @property
    def has_unlabelled(self) -> bool:
        return any(pc.index(column, UNLABELLED).as_py() >= 0 for column in self.path.columns)

    @classmethod
    def of(
        cls, series: SeriesTable, chosen: np.ndarray, by: Grouping, among: Subset | None = None
    ) -> "Groups":
        """Series that are not `among` these count as not chosen."""
        if among is None and series.is_worth_narrowing(chosen):
            among = series.subset(np.flatnonzero(chosen).astype(np.int32))
        if among is not None:
            few = among.ids
            groups = cls.of(among.table, chosen[few], by)
            of_series, position = (
                np.full(len(series), -1, np.int32),
                np.zeros(len(series), np.int32),
            )
            of_series[few], position[few] = groups.of_series, groups.position
            return replace(
                groups, of_series=of_series, member=few[groups.member], position=position
            )
        ids = series.hierarchy[0]
        ids = ids[chosen[ids]].astype(np.int32)
        if isinstance(by, Over):
            return cls._over(series, ids, by.labels)
        if by is None or (by and by == tuple(series.path.column_names)):
            of_series, member = _numbered(series, ids, None)
            path = _without_empty_tags(series.path.take(member))
            return cls(
                of_series,
                member,
                series.names.take(member),
                series.table(member),
                path,
                series.position,
            )
        of_series, member = _numbered(series, ids, [series.ranks(label) for label in by])
        labels = path = series.table(member, by)
        if series.schema.levels and set(series.schema.levels) <= set(by):
            for name in (name for name in series.schema.attributes if name not in by):
                labels = labels.append_column(name, _shared(series, name, ids, of_series, member))
        for place, label in enumerate(by):
            if label not in series.schema.levels or len(by) == 1:
                is_empty = pc.equal(path[place].fill_null(""), "")
                shown = pc.if_else(is_empty, UNLABELLED, path[place])
                path = path.set_column(place, path.column_names[place], shown)
        names = names_of(path) if by else pa.repeat("total", len(member))
        return cls(of_series, member, names, labels, path, series.position)

    @classmethod
    def _over(cls, series: SeriesTable, ids: np.ndarray, dropped: tuple[str, ...]) -> "Groups":
        schema = series.schema
        levels, attributes = (
            [name for name in names if name not in dropped]
            for names in (schema.levels, schema.attributes)
        )
        others = series.tags.without([*dropped, *schema.attributes])
        ranks = [*map(series.ranks, levels), ranks_of(others), *map(series.ranks, attributes)]
        of_series, member = _numbered(series, ids, ranks)
        tags = [name for name in series.tags_among(member) if name not in dropped]
        path = series.labels.select(levels).take(member)
        names = names_of(named := _with_tags(path, others.take(member)))
        if len(pc.unique(names)) < len(names):  # only attributes tell some apart
            both = pa.table({name: series.column(name, member) for name in (*attributes, *tags)})
            names = names_of(named := _with_tags(path, packed_columns(both)))
        labels = series.table(member, [*levels, *attributes, *tags])
        if not labels.num_columns:
            return cls(
                of_series, member, pa.repeat("total", len(member)), labels, labels, series.position
            )
        return cls(of_series, member, names, labels, _without_empty_tags(named), series.position)

    def having(self, members: Members) -> np.ndarray:
        """The groups, ascending, that hold any of these series."""
        groups = self.of_series[members.among(self.selected)[0]]
        if len(groups) * 8 < len(self):
            return np.unique(groups).astype(np.int64)
        return np.flatnonzero(np.bincount(groups))

    def are_unions_of(self, finer: "Groups", series: np.ndarray, *, one_each: bool = False) -> bool:
        """Whether, among these series, each group is made of whole groups of `finer`."""
        ours, theirs = self.of_series[series], finer.of_series[series]
        pairs = np.unique(theirs.astype(np.int64) * (len(self) + 1) + ours + 1)
        theirs, ours = np.divmod(pairs, len(self) + 1)
        if (theirs[1:] == theirs[:-1]).any() or ours[theirs < 0].any():
            return False
        return not one_each or len(np.unique(ours[ours > 0])) == np.count_nonzero(ours)

    def from_finer(self, finer: "Groups", series: np.ndarray) -> np.ndarray:
        """Our group, or -1, for each of `finer`'s, of which ours must be unions."""
        mapping = np.full(len(finer) + 1, -1, np.int32)
        mapping[finer.of_series[series]] = self.of_series[series]
        return mapping[:-1]


def _numbered(
    series: SeriesTable, ids: np.ndarray, ranks: list[np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each series' group and each group's first series. Without `ranks`, each is a group."""
    is_first = np.ones(len(ids), bool)
    if ranks is not None:
        if ranks:
            ids = ids[np.lexsort([rank[ids] for rank in reversed(ranks)])]
        is_first[1:] = False
        for rank in ranks:
            is_first[1:] |= np.diff(rank[ids]) != 0
    of_series = np.full(len(series), -1, np.int32)
    of_series[ids] = np.cumsum(is_first) - 1
    return of_series, ids[is_first]


def _shared(
    series: SeriesTable, label: str, ids: np.ndarray, of_series: np.ndarray, member: np.ndarray
) -> pa.Array:
    """Each group's label, or null where its series differ in it."""
    ranks, groups = series.ranks(label), of_series[ids]
    differs = np.zeros(len(member), bool)
    differs[groups[ranks[ids] != ranks[member[groups]]]] = True
    return pc.if_else(differs, None, series.column(label, member))


def _with_tags(path: pa.Table, tags: pa.Array) -> pa.Table:
    return pa.table([*path.columns, tags], [*path.column_names, TAGS])


def _without_empty_tags(path: pa.Table) -> pa.Table:
    is_idle = TAGS in path.column_names[1:] and not pc.any(pc.not_equal(path[TAGS], "")).as_py()
    return path.drop_columns(TAGS) if is_idle else path
