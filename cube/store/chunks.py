"""Readings of one measure as arrays, and as Parquet chunks sorted by series and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcube.cube.schema import Schema
from streamcube.cube.store.files import DataFile, Workspace, open_parquet
from streamcube.cube.store.runs import footer_of
from streamcube.cube.timeline.spans import ALWAYS, Span

CHUNK_ROWS = 1 << 20
_ROW_GROUP_ROWS = 1 << 16
_TIME = pa.timestamp("us", "UTC")
_COLUMNS = pa.schema(
    pa.field(name, kind, nullable=False)
    for name, kind in (("series", pa.int32()), ("time", _TIME), ("value", pa.float64()))
)
_NANOS = pa.field("nanos", pa.int16(), nullable=False)
_ENCODINGS = {"series": "DELTA_BINARY_PACKED", "time": "DELTA_BINARY_PACKED"}
_LEAST_REPEATS = 4


@dataclass(frozen=True)
class Readings:
    series: np.ndarray
    time: np.ndarray
    value: np.ndarray
    nanos: np.ndarray | None = None
    """What `time` leaves out. It only tells readings within one microsecond apart."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: np.ndarray | slice) -> "Readings":
        nanos = None if self.nanos is None else self.nanos[rows]
        return Readings(self.series[rows], self.time[rows], self.value[rows], nanos)

    @classmethod
    def concat(cls, parts: Sequence["Readings"]) -> "Readings":
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0))
        nanos = None
        if any(part.nanos is not None for part in parts):
            nanos = np.concatenate(
                [np.zeros(len(p), np.int16) if p.nanos is None else p.nanos for p in parts]
            )
        return cls(
            np.concatenate([part.series for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.value for part in parts]),
            nanos,
        )

    @classmethod
    def from_arrow(cls, table: pa.Table | pa.RecordBatch) -> "Readings":
        nanos = table["nanos"].to_numpy() if "nanos" in table.column_names else None
        time = table["time"].to_numpy().view(np.int64)
        return cls(table["series"].to_numpy(), time, table["value"].to_numpy(), nanos)

    def to_arrow(self) -> pa.Table:
        time = pa.array(self.time, _TIME)
        if self.nanos is None:
            return pa.Table.from_arrays([self.series, time, self.value], schema=_COLUMNS)
        columns = [self.series, time, self.value, self.nanos]
        return pa.Table.from_arrays(columns, schema=_COLUMNS.append(_NANOS))

    @property
    def span(self) -> Span:
        return Span(int(self.time.min()), int(self.time.max()) + 1)

    def keeping(self, keep: np.ndarray) -> "Readings":
        return self if keep.all() else self[keep]

    def within(self, span: Span) -> "Readings":
        return self.keeping((self.time >= span.start) & (self.time < span.stop))

    def storage_order(self) -> np.ndarray:
        """The stable order by series and time. It is quick on runs that are sorted already."""
        if self.nanos is not None:
            return np.lexsort((self.nanos, self.time, self.series))
        start, stop = self.span
        if (int(self.series.max()) + 1) * (stop - start) >= 2**63:
            return np.lexsort((self.time, self.series))
        return np.argsort(self.series * np.int64(stop - start) + (self.time - start), kind="stable")

    def repeats_previous(self) -> np.ndarray:
        """For each sorted reading but the first, whether it is the one before, sent again."""
        same = (self.series[1:] == self.series[:-1]) & (self.time[1:] == self.time[:-1])
        return same if self.nanos is None else same & (self.nanos[1:] == self.nanos[:-1])


def read_chunk(
    folder: Path, file: DataFile, span: Span = ALWAYS, wanted: np.ndarray | None = None
) -> Readings:
    """The chunk's readings in `span`, of the series for which `wanted` is true."""
    with open_parquet(file.locate(folder)) as parquet:
        groups = list(range(parquet.num_row_groups))
        if wanted is not None:
            ranges = [parquet.metadata.row_group(group).column(0).statistics for group in groups]
            groups = [g for g, ids in enumerate(ranges) if wanted[ids.min : ids.max + 1].any()]
        readings = Readings.from_arrow(parquet.read_row_groups(groups, use_threads=False))
    if wanted is not None and not wanted.all():
        readings = readings.keeping(wanted[readings.series])
    return readings if span.covers(file.span) else readings.within(span)


def write_chunks(
    workspace: Workspace, schema: Schema, measure: str, readings: Readings
) -> list[DataFile]:
    """Store sorted readings as chunks that follow one another in time."""
    if not len(readings):
        return []
    if len(readings) > CHUNK_ROWS * 3 // 2:
        sample = np.sort(readings.time[:: max(1, len(readings) // 4099)])
        cut = nearby_edge(schema, *(int(sample[len(sample) * n // 4]) for n in (1, 2)))
        earlier = readings.time < cut
        if earlier.any():
            return [
                *write_chunks(workspace, schema, measure, readings[earlier]),
                *write_chunks(workspace, schema, measure, readings[~earlier]),
            ]

    write = partial(_write, readings)
    return [workspace.write("readings", measure, readings.span, len(readings), write)]


def _write(readings: Readings, path: Path) -> None:
    table, has_repeats = readings.to_arrow(), _has_repeats(readings.value)
    with pq.ParquetWriter(
        path,
        table.schema,
        max_rows_per_page=_ROW_GROUP_ROWS,  # so that zstd can pass over bytes that are all noise
        compression="zstd",
        compression_level=1,
        use_dictionary=["value"] if has_repeats else False,
        column_encoding=_ENCODINGS | ({} if has_repeats else {"value": "BYTE_STREAM_SPLIT"}),
        write_statistics=["series", "time"],
        store_schema=False,
    ) as writer:
        writer.write_table(table, _ROW_GROUP_ROWS)
        if len(readings) > 2 * _ROW_GROUP_ROWS:  # a small one is not worth compiling for
            writer.add_key_value_metadata(
                footer_of(readings.series, readings.time, _ROW_GROUP_ROWS)
            )


def _has_repeats(values: np.ndarray) -> bool:
    """Most sensors give few digits. A dictionary then halves both size and time to decode.

    Values must come back, and not merely last: it would triple the size of a counter.
    """
    last = max(0, len(values) - _ROW_GROUP_ROWS)
    distinct = changes = 0
    for start in {0, last // 2, last}:  # series may differ
        sample = values[start : start + _ROW_GROUP_ROWS]
        distinct, changes = distinct + _changes(np.sort(sample)), changes + _changes(sample)
    return distinct * _LEAST_REPEATS <= changes


def _changes(values: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(values[1:] != values[:-1]))


def nearby_edge(schema: Schema, earliest: int, time: int) -> int:
    """Where to cut, after `earliest` and at most `time`: a block's edge, or else a tick's."""
    edges = (schema.block_floor(time), schema.ticks.floor(time))
    return next((edge for edge in edges if edge > earliest), time)
