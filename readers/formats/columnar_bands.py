"""Reads a row group of Parquet in bounded memory, however many columns it has.

Arrow holds a page and a dictionary of every column that it is reading. Where those are too much,
bands of columns are read one after another into a temporary file, and joined from there.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import cores
from streamcube.readers.files.scratch import Scratch

BUFFER_BYTES = 1 << 16
_BAND_BYTES = 1 << 27
_PAGE_AND_DICTIONARY_BYTES = 1 << 21  # As most writers cap them.


def batches_of(opened: Any, group: int, step: int) -> Iterator[pa.RecordBatch]:
    """`opened` is a ParquetFile, and `step` the number of rows in a batch."""
    bands = _bands(opened, group)
    spilled = len(bands) > 1 and _spill(_read(opened, group, step, band) for band in bands)
    if not spilled:
        yield from _read(opened, group, step, list(itertools.chain(*bands)))
        return
    scratch, ends = spilled
    with pa.OSFile(str(scratch.path)) as file:
        streams = (file.get_stream(begin, end - begin) for begin, end in itertools.pairwise(ends))
        yield from _side_by_side([pa.ipc.open_stream(each) for each in streams] if ends[-1] else [])


def first_rows(opened: Any, rows: int) -> pa.RecordBatch | None:
    for group in range(opened.num_row_groups):
        if opened.metadata.row_group(group).num_rows:
            bands = (_read(opened, group, rows, band) for band in _bands(opened, group))
            return next(_side_by_side([list(itertools.islice(each, 1)) for each in bands]), None)
    return None


def _read(opened: Any, group: int, step: int, leaves: list[int]) -> Iterator[pa.RecordBatch]:
    # With two cores, the other one is busy storing.
    yield from opened.reader.iter_batches(step, [group], leaves, use_threads=cores() > 2)


def _bands(opened: Any, group: int) -> list[list[int]]:
    """Parquet numbers the leaves of its columns. Those of one column stay together."""
    chunks = opened.metadata.row_group(group)
    counts = [_leaves(kind) for kind in opened.schema_arrow.types]
    if sum(counts) != chunks.num_columns:
        return [list(range(chunks.num_columns))]
    bands: list[list[int]] = [[]]
    held = 0
    for begin, end in itertools.pairwise([0, *itertools.accumulate(counts)]):
        if held > _BAND_BYTES:
            bands.append([])
            held = 0
        for leaf in range(begin, end):
            size = min(chunks.column(leaf).total_uncompressed_size, _PAGE_AND_DICTIONARY_BYTES)
            held += 2 * size + BUFFER_BYTES  # Packed and unpacked.
            bands[-1].append(leaf)
    return bands


def _leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _spill(bands: Iterable[Iterator[pa.RecordBatch]]) -> tuple[Scratch, list[int]] | None:
    """A file and where each band ends. None for lack of room, or damage that will show again."""
    with suppress(OSError, StreamCubeError):
        scratch, ends = Scratch(), [0]
        for band in bands:
            _append(band, scratch)
            ends.append(scratch.path.stat().st_size)
        return scratch, ends
    return None


def _append(batches: Iterator[pa.RecordBatch], scratch: Scratch) -> None:
    if (first := next(batches, None)) is not None:
        schema = first.schema.remove_metadata()
        with scratch.appending() as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_batch(batch)


def _side_by_side(bands: list[Iterable[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """A band's batch ends early where a dictionary does, so the shortest sets the pace."""
    streams = [iter(band) for band in bands]
    parts = [next(stream, None) for stream in streams]
    while present := [part for part in parts if part is not None]:
        if len(present) < len(parts):
            raise ValueError("Its columns differ in length.")
        rows = min(map(len, present))
        cut = [part if len(part) == rows else part[:rows] for part in present]
        names = [name for part in cut for name in part.schema.names]
        yield pa.record_batch([cells for part in cut for cells in part.columns], names=names)
        parts = [
            part[rows:] if len(part) > rows else next(stream, None)
            for part, stream in zip(present, streams, strict=True)
        ]
