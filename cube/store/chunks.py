"""Chunks: a measure's readings in Parquet, sorted by series and time.

A large chunk is a file. Small ones of many measures share a *pack*, as its numbered segments.
A chunk is read with its `patches`, and the part of the tail that falls in its time, on top.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcube.cube.schema import Schema
from streamcube.cube.store.cache import DECODED, file_identity
from streamcube.cube.store.files import SEGMENT, DataFile, Segment, Workspace, open_parquet
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.runs import Runs, footer_of, index_of, read_stored_runs, scan_stored_runs
from streamcube.cube.timeline.spans import ALWAYS, Span
from streamcube.reduction.arrays import run_starts

CHUNK_ROWS = 1 << 20

_ROW_GROUP_ROWS = 1 << 16
_ENCODINGS = {"series": "DELTA_BINARY_PACKED", "time": "DELTA_BINARY_PACKED"}
_LEAST_REPEATS = 4
_BYTES_PER_ROW = 26


def read_chunk(
    folder: Folder, file: DataFile, span: Span = ALWAYS, wanted: np.ndarray | None = None
) -> Readings:
    """The chunk's readings in `span`, of the series for which `wanted` is true.

    The last of `wanted` holds for all later series.
    """
    if (file.patches or file.held) and _merges_as_runs(folder, file):
        parts = [read_runs(folder, file, span, wanted).readings(span)]
    else:
        parts = [_read_layer(folder, own, span, wanted) for own in file.layers if own.path]
        parts += [file.held.readings] if file.held else []
    is_unsorted = len(parts) > 1 or not file.path
    if not span.covers(file.span):
        parts = [part.within(span) for part in parts]
    if wanted is not None:
        parts = [part.keeping(wanted.take(part.series, mode="clip")) for part in parts]
    return Readings.concat(parts).last_of_each() if is_unsorted else parts[0]


def read_near(folder: Folder, file: DataFile, sent: Readings) -> Readings:
    """The chunk's readings of the series that were sent, during their time."""
    wanted = np.zeros(sent.series.max() + 2, bool)
    wanted[sent.series] = True
    return read_chunk(folder, file, sent.span, wanted)


def read_runs(folder: Folder, file: DataFile, span: Span, wanted: np.ndarray | None) -> Runs:
    """Like `read_chunk`, but they may hold other readings too."""
    if file.segment is None and not (file.patches or file.held):
        return read_stored_runs(folder, file, span, wanted)
    if not _merges_as_runs(folder, file):
        return Runs.of(read_chunk(folder, file, span, wanted))
    layers = [read_stored_runs(folder, file, span, wanted)]
    layers += [read_runs(folder, patch, span, wanted) for patch in file.patches]
    layers += [Runs.of(file.held.readings.within(span).last_of_each())] if file.held else []
    return reduce(Runs.over, reversed(layers))


def scan_runs(
    folder: Folder, file: DataFile, span: Span, wanted: np.ndarray | None
) -> Iterable[Runs]:
    """Like `read_runs`, in pieces that follow one another."""
    if file.segment is None and not (file.patches or file.held):
        return scan_stored_runs(folder, file, span, wanted)
    return [read_runs(folder, file, span, wanted)]


def _merges_as_runs(folder: Folder, file: DataFile) -> bool:
    """Runs know no nanoseconds, and a small chunk is not worth compiling for."""
    if not file.path or file.segment is not None or file.rows <= CHUNK_ROWS // 32:
        return False
    if file.held and file.held.readings.nanos is not None:
        return False
    return not any(index_of(folder, layer).has_nanos for layer in (file, *file.patches))


def _read_layer(folder: Folder, file: DataFile, span: Span, wanted: np.ndarray | None) -> Readings:
    """It may hold other readings too."""
    if file.segment is not None:
        return _read_segment(folder, file, file.segment)
    if (
        file.rows > 2 * _ROW_GROUP_ROWS
        and (index := index_of(folder, file)).runs
        and not index.has_nanos
    ):
        return read_stored_runs(folder, file, span, wanted).readings(span)
    with open_parquet(file.locate(folder)) as parquet:
        groups = list(range(parquet.num_row_groups))
        if wanted is not None or not span.covers(file.span):
            groups = index_of(folder, file).groups_with(span, wanted)
        return Readings.from_arrow(parquet.read_row_groups(groups, use_threads=False))


def _read_segment(folder: Folder, file: DataFile, segment: int) -> Readings:
    """Its neighbours are often asked for next, so the decoded row group is remembered."""
    known = file_identity(folder, file)
    path = folder.local(file.path)
    ranges = DECODED.value(("pack", known), lambda: _segment_ranges(path), len)
    parts = []
    for group, (first, last) in enumerate(ranges):
        if first <= segment <= last:
            read = partial(_read_row_group, path, group)
            readings, segments = DECODED.value(
                ("pack", known, group), read, lambda both: len(both[0]) * _BYTES_PER_ROW
            )
            ends = segments.searchsorted(np.array([segment, segment + 1], segments.dtype))
            parts.append(readings[slice(*ends)])
    return Readings.concat(parts)


def _segment_ranges(path: Path) -> list[tuple[int, int]]:
    with open_parquet(path) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        ranges = (group.column(group.num_columns - 1).statistics for group in groups)
        return [(each.min, each.max) for each in ranges]


def _read_row_group(path: Path, group: int) -> tuple[Readings, np.ndarray]:
    """Its readings, and the segment of each."""
    with open_parquet(path) as parquet:
        table = parquet.read_row_group(group, use_threads=False)
    return Readings.from_arrow(table), table[SEGMENT].to_numpy()


def write_chunks(
    workspace: Workspace, schema: Schema, measure: str, readings: Readings
) -> list[DataFile | Segment]:
    """Store sorted readings as chunks that follow one another in time. Small ones are left."""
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
    file = DataFile("readings", measure, "", readings.span, len(readings), 0, "")
    return [write_layer(workspace, file, readings)]


def write_layer(workspace: Workspace, file: DataFile, readings: Readings) -> DataFile | Segment:
    """A chunk or a patch, which `file` describes but for where it is."""
    if len(readings) <= max(CHUNK_ROWS // 32, 8):
        return Segment(file, readings, len(readings), _write_pack)
    write = partial(_write_pack, [readings])
    own = workspace.write("readings", file.owner, file.span, file.rows, write)
    return replace(own, variant=file.variant)


def _write_pack(chunks: Sequence[Readings], path: Path) -> None:
    readings = Readings.concat(chunks)
    table, has_repeats = readings.to_arrow(), _has_repeats(readings.value)
    encodings = _ENCODINGS | ({} if has_repeats else {"value": "BYTE_STREAM_SPLIT"})
    if is_shared := len(chunks) > 1:
        numbers = np.arange(len(chunks), dtype=np.int32).repeat(list(map(len, chunks)))
        table = table.append_column(pa.field(SEGMENT, pa.int32(), nullable=False), [numbers])
        encodings[SEGMENT] = "DELTA_BINARY_PACKED"
    with pq.ParquetWriter(
        path,
        table.schema,
        max_rows_per_page=_ROW_GROUP_ROWS,  # so that zstd can skip bytes that are all noise
        compression="zstd",
        compression_level=1,
        use_dictionary=["value"] if has_repeats else False,
        column_encoding=encodings,
        write_statistics=["series", "time", SEGMENT],
        store_schema=False,
    ) as writer:
        writer.write_table(table, _ROW_GROUP_ROWS)
        if len(readings) > 2 * _ROW_GROUP_ROWS and not is_shared:  # else not worth compiling for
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
        distinct += len(run_starts(np.sort(sample)))
        changes += len(run_starts(sample))
    return distinct * _LEAST_REPEATS <= changes


def nearby_edge(schema: Schema, earliest: int, time: int) -> int:
    """Where to cut, after `earliest` and at most `time`: a block's edge, or else a tick's."""
    edges = (schema.block_floor(time), schema.ticks.floor(time))
    return next((edge for edge in edges if edge > earliest), time)
