"""Parquet files, in bounded memory however many columns they have.

Arrow holds a page and a dictionary of every column that it is reading. Where those are too much,
bands of columns are read one after another into a temporary file, and joined from there.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import cores
from streamcube.cube.store.scratch import ScratchFile
from streamcube.readers.cells import is_text
from streamcube.readers.files.file import File
from streamcube.readers.files.format import Format, ReadRequest, declare
from streamcube.readers.files.limits import BYTES_PER_CELL
from streamcube.readers.formats.arrow import checked_size, reading_arrow
from streamcube.readers.frames.arrow_tables import arrow_source
from streamcube.readers.source import SAMPLE_ROWS, Source, rows_per_piece

Band = list[str] | None
"""None stands for all columns."""

_BUFFER_BYTES = 1 << 16
_BAND_BYTES = 1 << 27
_PAGE_AND_DICTIONARY_BYTES = 1 << 21  # As most writers cap them.


def _recognises(file: File) -> bool:
    return bool(re.match(rb"PAR1(?![\w ]*[,;\t|])", file.opening))  # No column of a CSV file.


def _read(file: File, request: ReadRequest) -> list[Source]:
    with _opened(file) as opened:
        schema, rows = opened.schema_arrow, opened.metadata.num_rows
        instants = [] if request.options.timezone else _instants(opened)
        if request.limit.is_set:
            request.limit.add(_declared_bytes(opened.metadata), file.name)
    texts = {column for column, kind in enumerate(schema.types) if is_text(kind)}

    def with_codes(columns: Collection[int]) -> AbstractContextManager[Any]:
        # Kept as codes, a long text that is repeated can be measured before it is spread out.
        coded = range(len(schema)) if request.limit.is_set else texts.intersection(columns)
        return _opened(file, read_dictionary=[schema.field(at).name for at in coded])

    def finished(batch: pa.RecordBatch) -> pa.RecordBatch:
        for at in instants:
            batch = batch.set_column(at, schema[at].name, batch[at].cast(pa.timestamp("us", "UTC")))
        return checked_size(batch, file, request)

    def batches(typed: Collection[int]) -> Iterator[pa.RecordBatch]:
        with with_codes(typed) as opened:
            # A group at a time, or the reader holds on to all that it has read.
            step = rows_per_piece(len(schema))
            groups = (_batches_of(opened, group, step) for group in range(opened.num_row_groups))
            read = map(finished, itertools.chain.from_iterable(groups))
            yield from _one_ahead(read) if rows > step else read

    with with_codes(()) as opened:
        top = _first_rows(opened)
        return [arrow_source(file.name, schema, top and finished(top), batches, rows)]


def _one_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A second thread decodes each while the one before is handled."""
    with ThreadPoolExecutor(1) as decoder:
        coming = decoder.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = decoder.submit(next, batches, None)
            yield batch


def _instants(opened: Any) -> list[int]:
    """The INT96 columns, in which Spark and Hive write UTC unmarked. Impala writes local time."""
    if (opened.metadata.created_by or "").startswith("impala"):
        return []
    names = {column.path for column in opened.schema if column.physical_type == "INT96"}
    return [at for at, name in enumerate(opened.schema_arrow.names) if name in names]


def _declared_bytes(metadata: Any) -> int:
    total = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            cells = max(chunk.num_values, group.num_rows)
            total += max(chunk.total_uncompressed_size, cells * BYTES_PER_CELL)
    return total


@contextmanager
def _opened(file: File, **settings: Any) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        reading_arrow(file, "Parquet"),
        pq.ParquetFile(
            file.stored,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
            # Nanoseconds, the default, wrap around outside the years 1678 to 2261.
            coerce_int96_timestamp_unit="us",
            **settings,
        ) as opened,
    ):
        yield opened


def _batches_of(opened: Any, group: int, step: int) -> Iterator[pa.RecordBatch]:
    """`opened` is a ParquetFile, and `step` the number of rows in a batch."""
    bands = _bands(opened, group)
    spilled = len(bands) > 1 and _spill(_read_band(opened, group, step, band) for band in bands)
    if not spilled:
        yield from _read_band(opened, group, step, None)
        return
    scratch, ends = spilled
    with pa.OSFile(str(scratch.path)) as file:
        streams = (file.get_stream(begin, end - begin) for begin, end in itertools.pairwise(ends))
        yield from _side_by_side([pa.ipc.open_stream(each) for each in streams])


def _first_rows(opened: Any) -> pa.RecordBatch | None:
    for group in range(opened.num_row_groups):
        if opened.metadata.row_group(group).num_rows:
            bands = (_read_band(opened, group, SAMPLE_ROWS, band) for band in _bands(opened, group))
            return next(_side_by_side([list(itertools.islice(each, 1)) for each in bands]), None)
    return None


def _read_band(opened: Any, group: int, step: int, band: Band) -> Iterator[pa.RecordBatch]:
    # Two cores are busy enough with decoding ahead and storing.
    for batch in opened.iter_batches(step, [group], band, use_threads=cores() > 2):
        yield batch if band is None else batch.select(band)  # The name a.b also reads part of a.


def _bands(opened: Any, group: int) -> Sequence[Band]:
    """The names of the columns that are read together."""
    chunks, names = opened.metadata.row_group(group), opened.schema_arrow.names
    sizes = (chunks.column(leaf).total_uncompressed_size for leaf in range(chunks.num_columns))
    # A page is held both packed and unpacked.
    held = sum(2 * min(size, _PAGE_AND_DICTIONARY_BYTES) + _BUFFER_BYTES for size in sizes)
    if held <= _BAND_BYTES or len(set(names)) < len(names):
        return [None]
    width = max(1, len(names) * _BAND_BYTES // held)
    return [names[begin : begin + width] for begin in range(0, len(names), width)]


def _spill(bands: Iterable[Iterator[pa.RecordBatch]]) -> tuple[ScratchFile, list[int]] | None:
    """A file and where each band ends. None for no rows, no room, or damage that shows again."""
    with suppress(OSError, StreamCubeError, StopIteration):
        scratch, ends = ScratchFile(), [0]
        for band in bands:
            first = next(band).replace_schema_metadata()
            with scratch.appending() as file, pa.ipc.new_stream(file, first.schema) as writer:
                for batch in itertools.chain([first], band):
                    writer.write_batch(batch)
            ends.append(scratch.path.stat().st_size)
        return scratch, ends
    return None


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


declare(Format("Parquet", _recognises, _read, suffixes=(".parquet",), priority=1))
