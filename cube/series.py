"""The cube's series: their labels, names and natural order. A series' id is its row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import check_labels, check_series
from streamcube.cube.schema import Schema
from streamcube.reduction.hierarchy import arrange, natural_ranks


def names_of(labels: pa.Table) -> pa.Array:
    """Each row's labels joined with "/"."""
    escaped = [pc.replace_substring(column.fill_null(""), "/", "\\/") for column in labels.columns]
    return pc.binary_join_element_wise(*escaped, "/").combine_chunks()


def keys_of(labels: pa.Table) -> pa.Array:
    """Text that is equal only for equal rows. Names are not, if a label ends in a backslash."""
    columns = [pc.replace_substring(column, "\\", "\\\\") for column in labels.columns]
    return names_of(pa.table(columns, names=labels.column_names))


def label_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row that holds each distinct code, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]


def enrol(known: pa.Array, keys: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each key's position once new ones follow `known`, and the first row of each new one."""
    ids = pc.index_in(keys, known).fill_null(-1).to_numpy().copy()
    new = np.flatnonzero(ids < 0)
    codes = keys.take(new).dictionary_encode().indices.to_numpy()
    ids[new] = len(known) + codes
    return ids, new[first_rows(codes)]


@dataclass(frozen=True, eq=False)
class SeriesTable:
    schema: Schema
    labels: pa.Table
    """A text column per level and attribute. An attribute that was never given is null."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def names(self) -> pa.Array:
        return names_of(self.labels.select(self.schema.levels))

    @cached_property
    def keys(self) -> pa.Array:
        return keys_of(self.labels.select(self.schema.levels))

    @cached_property
    def ranks(self) -> dict[str, np.ndarray]:
        """For each label, the natural rank of each series' value."""
        ranks = {}
        for name in self.schema.labels:
            coded = self.labels[name].fill_null("").combine_chunks().dictionary_encode()
            ranks[name] = natural_ranks(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
        return ranks

    @cached_property
    def hierarchy(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids in natural order, and the level at which each forks from the one before."""
        return arrange(np.column_stack([self.ranks[level] for level in self.schema.levels]))

    @cached_property
    def position(self) -> np.ndarray:
        """Each series' place in natural order."""
        return np.argsort(self.hierarchy[0]).astype(np.int32)

    def having(self, label: str, values: Sequence[str]) -> np.ndarray:
        return pc.is_in(self.labels[label], pa.array(values, pa.string())).to_numpy()

    def joined_by(
        self, labels: pa.Table, in_use: np.ndarray
    ) -> tuple["SeriesTable", np.ndarray, np.ndarray]:
        """The table with these rows in it, their ids, and old ids whose attributes were set.

        Attributes are fixed once given, for as long as the series is `in_use`.
        """
        ids, new_rows = enrol(self.keys, keys_of(labels.select(self.schema.levels)))
        if len(new_rows):
            check_series(len(self) + len(new_rows))
        table = pa.concat_tables([self.labels, labels.take(new_rows)]).combine_chunks()
        is_fixed = np.concatenate([in_use, np.ones(len(new_rows), dtype=bool)])
        relabelled = np.zeros(len(table), dtype=bool)
        for attribute in self.schema.attributes:
            table, changed = self._with_attribute(
                table, attribute, labels[attribute], ids, is_fixed
            )
            relabelled[changed] = True
        if not len(new_rows) and not relabelled.any():
            return self, ids, new_rows
        check_labels(table.take(np.append(ids[new_rows], np.flatnonzero(relabelled))))
        return SeriesTable(self.schema, table), ids, np.flatnonzero(relabelled[: len(self)])

    def _with_attribute(
        self, table: pa.Table, name: str, given: pa.ChunkedArray, ids: np.ndarray, fixed: np.ndarray
    ) -> tuple[pa.Table, np.ndarray]:
        has_value = given.is_valid().to_numpy()
        ids, values = ids[has_value], given.to_numpy()[has_value]
        held = table[name].to_numpy().copy()
        is_open = ~fixed | table[name].is_null().to_numpy()
        setting = is_open[ids] & (held[ids] != values)
        held[ids[setting]] = values[setting]
        for row in np.flatnonzero(held[ids] != values)[:1]:
            series = names_of(table.select(self.schema.levels))[int(ids[row])]
            raise StreamCubeError(
                f"The series '{series}' is given {name}={values[row]!r} as well as "
                f"{name}={held[ids[row]]!r}. An attribute is fixed: correct the data, or make "
                f"{name!r} a level if it tells series apart."
            )
        column = pa.array(held, pa.string())
        return table.set_column(table.column_names.index(name), name, column), ids[setting]
