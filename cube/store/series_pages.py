"""The catalog's series, in pages of columns, of which a query about a few series reads a few.

The table `series` is an index, which a snapshot reads whole. It also has the attributes, which
can change. Levels and tags cannot, so a full page of them is read from `labels` only when needed.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from streamcube.cube.schema import Schema
from streamcube.cube.series import Named, SeriesTable, label_schema
from streamcube.cube.store.checksums import Row
from streamcube.cube.tags import TAGS

PAGE_SERIES = 4096
_VALUES_PER_WORD, _BITS_PER_VALUE = 4, 5  # one page in 250 is then read in vain
_MOST_VALUES_SOUGHT = 64


class _Page(NamedTuple):
    number: int
    size: int
    attributes: bytes | None
    tag_names: str
    """Like `filter`, empty until the page is full."""
    filter: bytes
    """A blocked Bloom filter of its labels: each value sets a few bits of one 64-bit word."""


def write_pages(database: sqlite3.Connection, series: SeriesTable, ids: Iterable[int]) -> None:
    """Write the pages that hold these series."""
    schema = series.schema
    for number in sorted({each // PAGE_SERIES for each in ids}):
        labels = series.labels.slice(number * PAGE_SERIES, PAGE_SERIES).combine_chunks()
        coded = {name: labels[name].dictionary_encode() for name in schema.attributes}
        page = _Page(number, len(labels), _encoded(pa.table(coded)) if coded else None, "[]", b"")
        if page.size == PAGE_SERIES:
            own = SeriesTable(schema, labels)
            page = page._replace(tag_names=json.dumps(own.tag_order), filter=_filter_of(own))
        database.execute("replace into series values (?, ?, ?, ?, ?)", page)
        data = _encoded(labels.select([*schema.levels, TAGS]))
        row = number, xxh3_64_hexdigest(data, number), data
        database.execute("replace into labels values (?, ?, ?)", row)


def read_labels(database: sqlite3.Connection, page: int) -> bytes:
    found = database.execute("select hash, data from labels where page = ?", (page,)).fetchone()
    digest, data = found or (None, None)
    if not isinstance(data, bytes) or xxh3_64_hexdigest(data, page) != digest:
        raise sqlite3.DatabaseError("its table 'labels' is damaged")
    return data


def series_of(schema: Schema, read: Callable[[int], bytes], rows: list[Row]) -> SeriesTable:
    """Call within the transaction that gave the rows of `series`: the last page may yet grow."""
    pages = list(map(_Page._make, rows))
    last = [_decoded(schema, pages.pop(), read)] if pages and not pages[-1].filter else []
    rest = SeriesTable(schema, pa.Table.from_batches(last, label_schema(schema)))
    return _PagedSeries(pages, read, rest) if pages else rest


class _PagedSeries(SeriesTable):
    def __init__(self, full: list[_Page], read: Callable[[int], bytes], rest: SeriesTable) -> None:
        self.schema, self._full, self._read = rest.schema, full, read
        self._parts = {len(full): rest}

    def __len__(self) -> int:
        return len(self._full) * PAGE_SERIES + len(self._part(len(self._full)))

    def __reduce__(self) -> tuple[Any, ...]:
        return SeriesTable, (self.schema, self.labels)

    @cached_property
    def labels(self) -> pa.Table:
        batches = [_decoded(self.schema, page, self._read) for page in self._full]
        batches += self._part(len(self._full)).labels.to_batches()
        return pa.Table.from_batches(batches).combine_chunks()

    @cached_property
    def tag_order(self) -> list[str]:
        stored = map(json.loads, dict.fromkeys(page.tag_names for page in self._full))
        return list(dict.fromkeys(chain(*stored, self._part(len(self._full)).tag_order)))

    @cached_property
    def is_tagged(self) -> bool:
        return bool(self.tag_order)

    def parts_with(self, named: Sequence[Named]) -> Iterator[tuple[int, SeriesTable]]:
        may_have = np.ones(len(self._full), bool)
        for label, values in named:
            if len(values) <= _MOST_VALUES_SOUGHT and "" not in values:
                may_have &= self._may_have(label, values)
        pages = [*np.flatnonzero(may_have).tolist(), len(self._full)]
        if self._are_few(pages):
            yield from ((page * PAGE_SERIES, self._part(page)) for page in pages)
        else:  # the first may be enough for a caller that needs just one series
            yield from ((pages[0] * PAGE_SERIES, self._part(pages[0])), (0, self))

    def rows(self, ids: np.ndarray) -> pa.Table:
        pages, starts = np.unique(ids // PAGE_SERIES, return_index=True)
        if "labels" in vars(self) or not self._are_few(pages.tolist()):
            return super().rows(ids)
        places = zip(pages.tolist(), np.split(ids % PAGE_SERIES, starts[1:]), strict=False)
        tables = [self._part(page).rows(own) for page, own in places]
        return pa.concat_tables(tables or [label_schema(self.schema).empty_table()])

    def _are_few(self, pages: list[int]) -> bool:
        return len(pages) <= 2 + len(self._full) // 8

    def _part(self, page: int) -> SeriesTable:
        if page not in self._parts:
            if "labels" in vars(self):
                labels = self.labels.slice(page * PAGE_SERIES, PAGE_SERIES)
            else:
                labels = pa.table(_decoded(self.schema, self._full[page], self._read))
            self._parts[page] = SeriesTable(self.schema, labels)
        return self._parts[page]

    def _may_have(self, label: str, values: Sequence[str]) -> np.ndarray:
        places, masks = _bits_of(label, values)
        found = np.zeros(len(self._full), bool)
        for place, mask in zip(places.tolist(), masks, strict=True):
            starts = ((page.filter, place * 8 % len(page.filter)) for page in self._full)
            words = np.frombuffer(b"".join(bits[at : at + 8] for bits, at in starts), "<u8")
            found |= words & mask == mask
        return found


def _filter_of(page: SeriesTable) -> bytes:
    distinct = (pc.unique(page.column(label)).drop_null().to_pylist() for label in page.columns)
    bits = [_bits_of("", []), *map(_bits_of, page.columns, distinct)]
    places, masks = map(np.concatenate, zip(*bits, strict=True))
    words = np.zeros(len(places) // _VALUES_PER_WORD + 1, "<u8")
    np.bitwise_or.at(words, places % len(words), masks)
    return words.tobytes()


def _bits_of(label: str, values: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each value: a number that picks its word in a filter, and its bits in that word."""
    seed = xxh3_64_intdigest(label.encode())
    hashes = np.array([xxh3_64_intdigest(value.encode(), seed) for value in values], np.uint64)
    bits = hashes[:, None] >> np.arange(0, 6 * _BITS_PER_VALUE, 6, dtype=np.uint64) & 63
    return hashes >> 32, np.bitwise_or.reduce(1 << bits, axis=1)


def _encoded(labels: pa.Table) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), labels.schema, options=options) as out:
        out.write_table(labels)
    return bytes(sink.getvalue())


def _decoded(schema: Schema, page: _Page, read: Callable[[int], bytes]) -> pa.RecordBatch:
    """Columns count by their place. A page that is older than an attribute lacks it."""
    *levels, tags = _columns_of(read(page.number))
    stored = [own.dictionary_decode() for own in _columns_of(page.attributes)]
    lacking = [pa.nulls(page.size, pa.string()) for _ in schema.attributes[len(stored) :]]
    return pa.record_batch([*levels, *stored, *lacking, tags], schema=label_schema(schema))


def _columns_of(data: bytes | None) -> list[pa.Array]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(data, options=options).read_next_batch().columns if data else []
