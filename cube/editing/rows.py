"""What a move does to the names in a query's rows, and the rows rewritten to match."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.editing.cuboids import Regrouping
from streamcube.cube.editing.moves import Stays
from streamcube.cube.series import names_of
from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.parts import read_part, write_part
from streamcube.cube.timeline.spans import ALWAYS, Span

Renames = dict[str, str | None]
"""None is for what is gone."""
_OF_MINERS = ("a", "b", "leader", "follower", "members")
_OF_REGIONS = ("region", "left_region", "right_region")


@dataclass
class Names:
    measures: Mapping[str, str]
    series: dict[str, Renames] = field(default_factory=dict)
    """By the measure's old name, like `regions`."""
    regions: dict[str, Renames] = field(default_factory=dict)
    mined: Renames = field(default_factory=dict)
    """As miners of pairs call them: with their measures, if the view has several."""
    labels: dict[str, Renames] = field(default_factory=dict)
    new_labels: pa.Table | None = None
    """For the groups that have changed: a column `series`, and their labels."""
    splits: bool = False
    """Whether the readings of some group go different ways."""
    joins: bool = False
    """Whether some group has readings that it did not have."""
    loses: bool = False

    @classmethod
    def of(cls, regrouping: Regrouping, stays_of: Callable[[str], Stays]) -> "Names":
        move, old, new = regrouping.move, regrouping.old, regrouping.new
        names, changed, every = cls(move.renamed), [], []
        sides = zip(regrouping.selections, (move.before, regrouping.after), strict=True)
        suffixes = [len(own.measures or own.measures_in(snapshot)) > 1 for own, snapshot in sides]
        for measure, sources in regrouping.sources.items():
            arriving = []
            for source in sources:
                stays = stays_of(source)
                pairs = np.unique(regrouping.groups_of(source, stays), axis=1)
                arriving.append(pairs[1][pairs[1] >= 0])
                names.joins |= bool(((pairs[0] < 0) & (pairs[1] >= 0)).any())
                was, becomes = pairs[:, pairs[0] >= 0]
                names.splits |= len(np.unique(was)) < len(was)
                names.loses |= bool((becomes < 0).any())
                changed.append(becomes[becomes >= 0])
                becomes = pa.array(becomes, mask=becomes < 0)
                paths = old.path.take(was), new.path.take(becomes)
                ends = old.names.take(was), new.names.take(becomes)
                names.series[source] = _renames(*ends)
                names.regions[source] = _regions(*paths, ends)
                both = zip(ends, (source, measure), suffixes, strict=True)
                names.mined |= _renames(*(_mined(*each) for each in both))
                every.append(paths)
            names.joins |= len(np.unique(np.concatenate(arriving))) < sum(map(len, arriving))
        if every:
            before, after = map(pa.concat_tables, zip(*every, strict=True))
            for label in set(old.by) & set(new.by):
                names.labels[label] = _renames(before[label], after[label])
        groups = np.unique(np.concatenate([np.empty(0, np.int64), *changed]))
        labels = new.labels.take(groups)
        columns = [new.names.take(groups), *labels.columns]
        names.new_labels = pa.table(columns, ["series", *labels.column_names])
        return names

    def in_column(self, column: str) -> Renames:
        """For rows that do not say whose they are."""
        if column == "measure":
            return dict(self.measures)
        if column in _OF_MINERS:
            return self.mined
        if column == "series" or column in _OF_REGIONS:
            by_measure = self.series if column == "series" else self.regions
            return {old: new for own in by_measure.values() for old, new in own.items()}
        return self.labels.get(column, {})

    def rewrite(
        self, workspace: Workspace, file: DataFile, span: Span, roles: Mapping[str, str]
    ) -> DataFile | None:
        """Rename the rows in `span`. `roles` tells which other column each of some stands for."""
        old = read_part(workspace.folder, file, file.span)
        if (new := self._rows(old, span, roles)).equals(old):
            return file
        if not len(new) and file.span != ALWAYS:
            return None
        written = write_part(workspace, file.kind, file.owner, file.span, new)
        return replace(written, measure=file.measure, variant=file.variant)

    def _rows(self, rows: pa.Table, span: Span, roles: Mapping[str, str]) -> pa.Table:
        times = [
            rows[own.name].cast(pa.int64()).to_numpy()
            for own in rows.schema
            if pa.types.is_timestamp(own.type)
        ] or [np.full(len(rows), span.start)]
        is_near = (times[0] < span.stop) & (times[-1] >= span.start)
        is_within = (times[0] >= span.start) & (times[-1] < span.stop)
        stays, columns = np.ones(len(rows), bool), {}
        for name in rows.column_names:
            role, column = roles.get(name, name), rows[name].combine_chunks()
            if role not in ("series", "measure", *_OF_MINERS, *_OF_REGIONS) and name not in roles:
                continue
            is_list = pa.types.is_list(column.type)
            owner = pc.list_parent_indices(column).to_numpy() if is_list else np.arange(len(rows))
            old = column.flatten() if is_list else column
            keys, renames = old, self.in_column(role)
            if "measure" in rows.column_names and (role == "series" or role in _OF_REGIONS):
                by_measure = self.series if role == "series" else self.regions
                measures = rows["measure"].take(owner).combine_chunks()
                keys = pc.binary_join_element_wise(measures, old, "\0")
                renames = {
                    f"{m}\0{name}": new
                    for m, own in by_measure.items()
                    for name, new in own.items()
                }
            places = pc.index_in(keys, pa.array(renames, pa.string()))
            is_renamed = np.asarray(places.is_valid()) & is_near[owner]
            new = pc.if_else(is_renamed, pa.array(renames.values(), pa.string()).take(places), old)
            # A row that reaches over an end of the span is true of neither series.
            is_gone = is_renamed & (np.asarray(new.is_null()) | ~is_within[owner])
            if is_list:
                lengths = np.bincount(owner[~is_gone], minlength=len(rows))
                new = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), new.filter(~is_gone))
            if role == "members":
                stays &= lengths > 1
            else:
                stays[owner[is_gone]] = False
            columns[name] = new.cast(column.type)
        for one, other in (("a", "b"), ("leader", "follower")):
            if one in columns and other in columns:
                stays &= np.asarray(pc.not_equal(columns[one], columns[other]).fill_null(False))
        for name, column in columns.items():
            rows = rows.set_column(rows.column_names.index(name), name, column)
        if rows.column_names[:3] == ["time", "series", "measure"]:
            rows = self._with_labels(rows, is_within)
        return rows.filter(stays)

    def _with_labels(self, rows: pa.Table, is_within: np.ndarray) -> pa.Table:
        """Of a view, which has them as columns, before its values."""
        labels, nothing = self.new_labels, pa.nulls(len(rows), pa.string())
        assert labels is not None
        places = pc.index_in(rows["series"], labels["series"])
        is_known = np.asarray(places.is_valid()) & is_within
        own = rows.column_names[3 : rows.column_names.index("value")]
        for name in dict.fromkeys([*own, *labels.column_names[1:]]):
            if name not in own:
                rows = rows.add_column(rows.column_names.index("value"), name, nothing)
            place = rows.column_names.index(name)
            new = labels[name].take(places) if name in labels.column_names else nothing
            rows = rows.set_column(place, name, pc.if_else(is_known, new, rows[place]))
        return rows


def _renames(old: pa.Array, new: pa.Array) -> Renames:
    """Those of the old names that always have the same other beside them."""
    pairs = pa.table({"old": old, "new": new}).group_by(["old", "new"]).aggregate([])
    pairs = pairs.filter(~pd.Index(pairs["old"].to_numpy()).duplicated(keep=False))
    pairs = pairs.filter(pc.not_equal(pairs["old"], pairs["new"]).fill_null(True))
    return dict(zip(pairs["old"].to_pylist(), pairs["new"].to_pylist(), strict=True))


def _regions(old: pa.Table, new: pa.Table, ends: tuple[pa.Array, pa.Array]) -> Renames:
    """A series with no tags has the name of the region above it, which then counts."""
    renames = _renames(*ends)
    depths = min(old.num_columns, new.num_columns) + (old.num_columns != new.num_columns)
    for depth in range(1, depths):
        above, becomes = (names_of(path.select(range(depth))) for path in (old, new))
        for name in pc.unique(above).to_pylist():
            renames.pop(name, None)
        renames |= _renames(above, pc.if_else(ends[1].is_valid(), becomes, None))
    return renames


def _mined(names: pa.Array, measure: str, shows_measure: bool) -> pa.Array:
    suffix = names_of(pa.table({"measure": [measure]}))[0]
    return pc.binary_join_element_wise(names, suffix, "/") if shows_measure else names
