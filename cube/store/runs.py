"""A chunk as its values and its runs: readings of one series at evenly spaced times.

Most chunks have few runs. A large one lists them in its footer, so a scan decodes only the values.
"""

import base64
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcube.cube.store.cache import DECODED, file_identity
from streamcube.cube.store.files import DataFile, open_parquet
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.readings import Readings, blank
from streamcube.cube.tasks import batches
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry

_FOOTER_KEY = b"streamcube.runs"
_BYTES_PER_GROUP = 512
_GROUPS_AT_ONCE = 3
_LEAST_MEAN_RUN = 32  # Shorter runs take nearly as much room, and time to decode, as the readings.


class Runs(NamedTuple):
    table: np.ndarray
    """(runs, 4) int64: the series, the first time, the step in time, and the number of values."""
    values: np.ndarray

    @classmethod
    def of(cls, readings: Readings) -> "Runs":
        return cls(runs_of(readings.series, readings.time), read_only(readings.value))

    def readings(self, span: Span = ALWAYS) -> Readings:
        """Those in `span`."""
        found = Readings(*(blank(len(self.values), kind) for kind in (np.int32, np.int64, float)))
        rows = _spell_out(*self, *span, found.series, found.time, found.value)
        return found[:rows]

    def keeping(self, keep: np.ndarray) -> "Runs":
        """The runs of some of the values."""
        return Runs.of(self.readings()[keep])

    def over(self, under: "Runs") -> "Runs":
        """Both in order. Where both have a reading, this one stays."""
        if not len(self.values) or not len(under.values):
            return self if len(self.values) else under
        table = np.empty((len(under.table) + 2 * len(self.values), 4), np.int64)
        values = blank(len(under.values) + len(self.values), float)
        runs, rows = _merge_runs(*self, *under, table, values)
        return Runs(read_only(table[:runs]), read_only(values[:rows]))


class Index(NamedTuple):
    """What a chunk's footer says."""

    identity: Hashable
    ranges: list[list[int]]
    """Each row group's least and greatest series and time."""
    runs: list[np.ndarray]
    """Each row group's, if the footer has them."""
    has_nanos: bool

    def size(self) -> int:
        return _BYTES_PER_GROUP * len(self.ranges) + sum(own.nbytes for own in self.runs)

    def groups_with(self, span: Span, wanted: np.ndarray | None) -> list[int]:
        """Those that may have readings in `span`, of series for which `wanted` is true."""
        return [
            group
            for group, (low, high, first, last) in enumerate(self.ranges)
            if first < span.stop and last >= span.start
            if wanted is None or np.count_nonzero(wanted[low : high + 1])
        ]


def index_of(folder: Folder, file: DataFile) -> Index:
    known = file_identity(folder, file)

    def read() -> Index:
        with open_parquet(folder.local(file.path)) as parquet:
            return _index(known, parquet.metadata)

    return DECODED.value(("index", known), read, Index.size)


def read_stored_runs(folder: Folder, file: DataFile, span: Span, wanted: np.ndarray | None) -> Runs:
    """They may hold other readings too."""
    index = index_of(folder, file)
    with open_parquet(folder.local(file.path)) as parquet:
        return _read_groups(parquet, index, index.groups_with(span, wanted))


def scan_stored_runs(
    folder: Folder, file: DataFile, span: Span, wanted: np.ndarray | None
) -> Iterator[Runs]:
    """The same in pieces, which stay in the processor's cache and reuse each other's memory."""
    index = index_of(folder, file)
    with open_parquet(folder.local(file.path)) as parquet:
        for some in batches(index.groups_with(span, wanted), _GROUPS_AT_ONCE):
            yield _read_groups(parquet, index, some)


def _read_groups(parquet: pq.ParquetFile, index: Index, groups: list[int]) -> Runs:
    def column(name: str) -> np.ndarray:
        found = parquet.read_row_groups(groups, [name], use_threads=False).column(0)
        return read_only(found.to_numpy())

    if index.runs and groups:
        return Runs(read_only(np.concatenate([index.runs[g] for g in groups])), column("value"))
    key = ("runs", index.identity, *groups)
    if (table := DECODED.get(key)) is None:
        table = runs_of(column("series"), column("time").view(np.int64))
        if _are_few(table):
            table = read_only(table.copy())
            DECODED.put(key, table, table.nbytes)
    return Runs(table, column("value"))


def runs_of(series: np.ndarray, time: np.ndarray) -> np.ndarray:
    table = np.empty((len(time), 4), np.int64)
    count = _find_runs(read_only(series, np.int32), read_only(time, np.int64), table)
    return read_only(table[:count])


def footer_of(series: np.ndarray, time: np.ndarray, group_rows: int) -> dict[bytes, bytes]:
    """The runs of each row group in turn, if they are few: columns of differences, compressed."""
    tables = []
    for start in range(0, len(time), group_rows):
        stop = start + group_rows
        table = runs_of(series[start:stop], time[start:stop])
        if stop <= len(time) and not _are_few(table):
            return {}
        tables.append(table.copy())
    differences = np.diff(np.concatenate(tables), axis=0, prepend=0).T.astype("<i8").tobytes()
    packed = len(differences).to_bytes(8, "little") + pa.compress(differences, "zstd", asbytes=True)
    return {_FOOTER_KEY: base64.b64encode(packed)}


def _are_few(table: np.ndarray) -> bool:
    return bool(len(table) * _LEAST_MEAN_RUN <= table[:, 3].sum())


def _index(known: Hashable, footer: pq.FileMetaData) -> Index:
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    statistics = ([group.column(place).statistics for place in (0, 1)] for group in groups)
    ranges = [[end for each in own for end in (each.min_raw, each.max_raw)] for own in statistics]
    has_nanos = "nanos" in footer.schema.names
    if _FOOTER_KEY not in (footer.metadata or {}):
        return Index(known, ranges, [], has_nanos)
    packed = base64.b64decode(footer.metadata[_FOOTER_KEY])
    differences = pa.decompress(packed[8:], int.from_bytes(packed[:8], "little"), "zstd")
    table = np.frombuffer(differences, "<i8").reshape(4, -1).T.cumsum(axis=0)
    ends = np.cumsum([group.num_rows for group in groups[:-1]])
    runs = np.split(table, np.searchsorted(table[:, 3].cumsum(), ends) + 1)
    return Index(known, ranges, runs, has_nanos)


@entry
def _find_runs(series: np.ndarray, time: np.ndarray, table: np.ndarray) -> int:
    one, rows = np.uint64(1), np.uint64(len(time))  # Unsigned, to spare tests for negative indices.
    count, row = 0, np.uint64(0)
    while row < rows:
        first, own, step = row, series[row], 0
        row += one
        if row < rows and series[row] == own:
            step = time[row] - time[first]
            while row < rows and series[row] == own and time[row] - time[row - one] == step:
                row += one
        table[count, 0], table[count, 1], table[count, 2] = own, time[first], step
        table[count, 3] = row - first
        count += 1
    return count


@entry
def _spell_out(
    table: np.ndarray,
    values: np.ndarray,
    start: int,
    stop: int,
    series: np.ndarray,
    times: np.ndarray,
    kept: np.ndarray,
) -> int:
    one, row, rows = np.uint64(1), np.uint64(0), np.uint64(0)
    for run in range(len(table)):
        own, time, step = table[run, 0], table[run, 1], table[run, 2]
        for _ in range(table[run, 3]):
            if start <= time < stop:
                series[rows], times[rows], kept[rows] = own, time, values[row]
                rows += one
            row, time = row + one, time + step
    return int(rows)


@entry
def _merge_runs(
    top: np.ndarray,
    top_values: np.ndarray,
    under: np.ndarray,
    under_values: np.ndarray,
    table: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int]:
    """Takes from the side that is behind, until it would pass the other. Gives the sizes."""
    runs = rows = 0
    a = a_along = a_row = b = b_along = b_row = 0  # of each side: its run, how far into it, its row
    while a < len(top) or b < len(under):
        a_series = a_time = b_series = b_time = FOREVER
        if a < len(top):
            a_series, a_time = top[a, 0], top[a, 1] + a_along * top[a, 2]
        if b < len(under):
            b_series, b_time = under[b, 0], under[b, 1] + b_along * under[b, 2]
        is_top = a_series < b_series or (a_series == b_series and a_time <= b_time)
        run, along = (top[a], a_along) if is_top else (under[b], b_along)
        count, lead = run[3] - along, abs(a_time - b_time)
        if a_series == b_series and count > 1:
            count = min(count, max(1, (lead + run[2] - 1) // run[2]))
        taken = top_values[a_row:] if is_top else under_values[b_row:]
        into = values[rows:]
        for place in range(np.uint64(count)):
            into[place] = taken[place]
        table[runs, 0], table[runs, 1] = run[0], run[1] + along * run[2]
        table[runs, 2], table[runs, 3] = run[2], count
        runs, rows = runs + 1, rows + count
        if is_top:
            a_along, a_row = a_along + count, a_row + count
            if a_along == top[a, 3]:
                a, a_along = a + 1, 0
        if not is_top or (a_series == b_series and not lead):
            b_along, b_row = b_along + count, b_row + count
            if b_along == under[b, 3]:
                b, b_along = b + 1, 0
    return runs, rows
