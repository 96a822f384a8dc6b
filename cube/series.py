"""The cube's series: their labels, names and natural order. A series' id is its row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from streamcube.cube.errors import unknown
from streamcube.cube.schema import RESERVED_NAMES, Schema
from streamcube.cube.tags import TAGS, TagIndex, packed, shown, tag_column, without_values
from streamcube.reduction.hierarchy import arrange, natural_ranks, sortable_bytes

Named = tuple[str, Sequence[str]]
"""A label, and values of it."""
_MOST_ALWAYS_ORDERED = 20_000
_MOST_RANKED_SINGLY = 100
_FEW_SERIES = 4096
"""So many are quick to search or copy whole."""


def names_of(labels: pa.Table) -> pa.Array:
    """Each row's labels joined with "/", and then any packed tags in braces."""
    if TAGS not in labels.column_names:
        return _joined(labels.columns)
    tags = shown(labels[TAGS].combine_chunks())
    if labels.num_columns == 1:
        return pc.if_else(pc.equal(tags, ""), "{}", tags)
    return pc.binary_join_element_wise(_joined(labels.drop_columns(TAGS).columns), tags, "")


def keys_of(labels: pa.Table) -> pa.Array:
    """Text that is equal only for equal rows. Names are not, if a label ends in a backslash."""
    return _joined(pc.replace_substring(column, "\\", "\\\\") for column in labels.columns)


def _joined(columns: Iterable[pa.ChunkedArray]) -> pa.Array:
    escaped = [pc.replace_substring(column.fill_null(""), "/", "\\/") for column in columns]
    return pc.binary_join_element_wise(*escaped, "/").combine_chunks()


def label_schema(schema: Schema) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in (*schema.labels, TAGS)])


def label_table(schema: Schema, series: Iterable[Mapping[str, str | None]]) -> pa.Table:
    """From senders' labels. A missing level is the empty label, and other labels are tags."""
    rows = []
    for labels in map(dict, series):
        levels = [labels.pop(name, None) or "" for name in schema.levels]
        attributes = [labels.pop(name, None) or None for name in schema.attributes]
        rows.append((*levels, *attributes, packed(labels)))
    columns = label_schema(schema)
    return (
        pa.table(list(zip(*rows, strict=True)), schema=columns) if rows else columns.empty_table()
    )


def ranks_of(column: pa.Array) -> np.ndarray:
    """The natural rank of each label. Null counts as the empty one."""
    coded = column.fill_null("").dictionary_encode()
    labels, codes = coded.dictionary, coded.indices.to_numpy()
    if len(labels) <= _MOST_RANKED_SINGLY:
        return natural_ranks(labels.to_pylist())[codes]
    _, offsets, data = labels.cast(pa.large_binary()).buffers()
    offsets = np.frombuffer(offsets, np.int64, len(labels) + 1)
    data, offsets = sortable_bytes(np.frombuffer(data, np.uint8, offsets[-1]), offsets)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    sortable = pa.Array.from_buffers(pa.large_binary(), len(labels), buffers)
    keys = pa.table({"sortable": sortable, "label": labels})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    ranks = np.empty(len(labels), np.int32)
    ranks[order.to_numpy()] = np.arange(len(labels))
    return ranks[codes]


def differing(one: pa.Array, other: pa.Array) -> np.ndarray:
    """Null counts as the empty label."""
    return np.asarray(pc.not_equal(one.fill_null(""), other.fill_null("")))


def with_values(labels: pa.Table, name: str, ids: np.ndarray, values: pa.Array) -> pa.Table:
    """With these in the rows `ids`, which ascend, of one column."""
    is_set = np.zeros(len(labels), bool)
    is_set[ids] = True
    column = pc.replace_with_mask(labels[name].combine_chunks(), is_set, values)
    return labels.set_column(labels.column_names.index(name), name, column)


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row that holds each distinct code, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]


def _hashes_of(keys: pa.Array) -> np.ndarray:
    texts = keys.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(keys))


def enrol(known: "pa.Array | SeriesTable", keys: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each key's position once new ones follow `known`, and the first row of each new one."""
    if isinstance(known, SeriesTable):
        ids = known.find(keys)
    else:
        ids = pc.index_in(keys, known).fill_null(-1).to_numpy().copy()
    new = np.flatnonzero(ids < 0)
    if not len(new):
        return ids, new
    codes = keys.take(new).dictionary_encode().indices.to_numpy()
    ids[new] = len(known) + codes
    return ids, new[first_rows(codes)]


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of a cube's series, which are ordered and named by themselves."""

    ids: np.ndarray
    """int32, ascending."""
    table: "SeriesTable"
    """Just these, numbered anew, with the same columns."""


class SeriesTable:
    """A series is its levels and its tags. Its attributes only describe it. It never changes."""

    def __init__(self, schema: Schema, labels: pa.Table) -> None:
        self.schema = schema
        self.labels = labels
        """A text column per level and attribute, and `TAGS`. An attribute never given is null."""

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, ids: np.ndarray) -> pa.Table:
        """The `labels` of these series, which ascend."""
        batches, first = [], 0
        for batch in self.labels.to_batches():  # or Arrow would join them first
            start, stop = ids.searchsorted([first, first + len(batch)])
            batches.append(batch.take(ids[start:stop] - first))
            first += len(batch)
        return pa.Table.from_batches(batches, self.labels.schema).combine_chunks()

    def parts_with(self, named: Sequence[Named]) -> Iterator[tuple[int, "SeriesTable"]]:
        """Stretches, each with its first id, that hold all series with a value of each label."""
        yield 0, self

    @cached_property
    def path(self) -> pa.Table:
        """The columns of the hierarchy. Tags, if there are any, lie below the last level."""
        has_tags = not self.schema.levels or self.is_tagged
        return self.labels.select([*self.schema.levels, *[TAGS] * has_tags])

    @cached_property
    def is_tagged(self) -> bool:
        return bool(self.has_tags.any())

    @cached_property
    def has_tags(self) -> np.ndarray:
        return np.asarray(pc.not_equal(self.labels[TAGS], "").to_numpy(), bool)

    @cached_property
    def names(self) -> pa.Array:
        return names_of(self.path)

    def find(self, keys: pa.Array) -> np.ndarray:
        """The id of the series that has each key, or -1."""
        if len(self) <= _FEW_SERIES or len(keys) * 8 >= len(self):
            ids, labels = np.arange(len(self)), self.labels
        else:
            ids = np.flatnonzero(pc.is_in(self._hashes, pa.array(_hashes_of(keys))))
            labels = self.rows(ids) if len(ids) else self.labels[:0]
        places = pc.index_in(keys, self.keys_in(labels)).fill_null(-1).to_numpy()
        return np.asarray(np.append(ids, -1)[places], np.int32)

    @cached_property
    def _hashes(self) -> np.ndarray:
        return _hashes_of(self.keys_in(self.labels))

    def keys_in(self, labels: pa.Table) -> pa.Array:
        """What identifies the series of each of these rows."""
        return keys_of(labels.select([*self.schema.levels, TAGS]))

    @cached_property
    def tag_names(self) -> set[str]:
        return set(self.tag_order)

    @cached_property
    def tag_order(self) -> list[str]:
        """The names of the tags, as they first occur."""
        return self.tags.names if self.is_tagged else []

    @cached_property
    def tag_sets(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct sets of tags' names, and the number of each series' set."""
        coded = without_values(self.labels[TAGS].combine_chunks()).dictionary_encode()
        return coded.dictionary, coded.indices.to_numpy()

    def grown(self, labels: pa.Table) -> "SeriesTable":
        """With these labels, of which ours are the first but for attributes.

        A feed that keeps bringing series would otherwise go through all of them each time.
        """
        grown = SeriesTable(self.schema, labels)
        new = SeriesTable(self.schema, labels[len(self) :])
        vars(grown)["tag_order"] = list(dict.fromkeys([*self.tag_order, *new.tag_order]))
        (sets, set_of), (new_sets, new_set_of) = self.tag_sets, new.tag_sets
        numbers, added = enrol(sets, new_sets)
        sets = pa.concat_arrays([sets, new_sets.take(added)])
        vars(grown)["tag_sets"] = sets, np.append(set_of, numbers[new_set_of])
        if "_hashes" in vars(self):
            vars(grown)["_hashes"] = np.append(self._hashes, new._hashes)
        return grown

    def labels_with(self, more: pa.Table) -> pa.Table:
        """Many labels are not copied for a few more: those gather in a second chunk."""
        settled = len(self.labels[0].chunk(0)) if len(self) > _FEW_SERIES else 0
        recent = pa.concat_tables([self.labels[settled:], more])
        if len(recent) * 16 > settled:
            return pa.concat_tables([self.labels, more]).combine_chunks()
        return pa.concat_tables([self.labels[:settled], recent.combine_chunks()])

    def is_worth_narrowing(self, chosen: np.ndarray) -> bool:
        """Whether these series are quicker to order by themselves, as a `subset`."""
        if "hierarchy" in vars(self) or len(self) <= _MOST_ALWAYS_ORDERED:
            return False
        return int(np.count_nonzero(chosen)) * 8 < len(self)

    def subset(self, ids: np.ndarray) -> Subset:
        """The last large one is remembered, since a table's update plans for it several times."""
        last: Subset | None = vars(self).get("_subset")
        if last is not None and np.array_equal(last.ids, ids):
            return last
        own = Subset(ids, SeriesTable(self.schema, self.rows(ids)))
        vars(own.table).update(is_tagged=self.is_tagged, columns=self.columns)
        if len(ids) > _FEW_SERIES:
            vars(self)["_subset"] = own
        return own

    @cached_property
    def tags(self) -> TagIndex:
        return TagIndex(self.labels[TAGS].combine_chunks())

    @cached_property
    def columns(self) -> dict[str, str]:
        """The name of each label's column in results: its own, unless that is taken."""
        columns = {name: name for name in self.schema.labels}
        taken = {name.casefold() for name in (*columns, *RESERVED_NAMES)}  # SQL ignores case
        for name in self.tag_order:
            if name not in columns:
                columns[name] = tag_column(name, taken)
                taken.add(columns[name].casefold())
        return columns

    def label_called(self, name: object) -> str:
        """A level, attribute or tag, by its own name or that of its column."""
        if isinstance(name, str) and name in self.columns:
            return name
        for label, column in self.columns.items():
            if isinstance(name, str) and name == column:
                return label
        raise unknown("label", name, self.columns)

    def column(self, label: str, ids: np.ndarray | None = None) -> pa.Array:
        if label not in self.schema.labels and label != TAGS:
            return self.tags.column(label, slice(None) if ids is None else ids)
        column = self.labels[label] if ids is None else self.labels[label].take(ids)
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def tags_among(self, ids: np.ndarray) -> list[str]:
        """The names of the tags that any of these series has."""
        if not self.is_tagged:
            return []
        return [name for name in self.tags.names_among(ids) if name not in self.schema.labels]

    def table(self, ids: np.ndarray, labels: Sequence[str] | None = None) -> pa.Table:
        """These series' labels as columns of a result; by default all that they have."""
        labels = [*self.schema.labels, *self.tags_among(ids)] if labels is None else labels
        if labels and set(labels) <= set(self.schema.labels):
            return self.labels.select(labels).take(ids)
        columns = {self.columns.get(label, label): self.column(label, ids) for label in labels}
        return pa.table(columns) if columns else self.labels.take(ids).select([])

    def ranks(self, label: str) -> np.ndarray:
        """The natural rank of each series' value."""
        if label not in self._ranks:
            self._ranks[label] = ranks_of(self.column(label))
        return self._ranks[label]

    @cached_property
    def hierarchy(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids in natural order, and the level at which each forks from the one before."""
        return arrange(self._path_ranks)

    @cached_property
    def position(self) -> np.ndarray:
        """Each series' place in natural order."""
        return np.argsort(self.hierarchy[0]).astype(np.int32)

    def arranged(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like `hierarchy`, as places among these series, and at a cost that follows them."""
        return arrange(self._path_ranks[ids])

    @cached_property
    def _ranks(self) -> dict[str, np.ndarray]:
        return {}

    @cached_property
    def _path_ranks(self) -> np.ndarray:
        return np.column_stack([self.ranks(name) for name in self.path.column_names])
