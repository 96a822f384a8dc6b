"""Parquet and Arrow files as sources."""

import struct
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.cells import is_text
from streamcube.readers.files.allowance import BYTES_PER_CELL
from streamcube.readers.files.request import File, Request
from streamcube.readers.formats import columnar_bands, columnar_sizes
from streamcube.readers.frames.arrow_tables import arrow_source
from streamcube.readers.source import SAMPLE_ROWS, Source, rows_per_piece

_DAMAGE = (
    pa.ArrowException,
    OSError,
    EOFError,
    ValueError,
    TypeError,
    AttributeError,
    struct.error,
)


def parquet_sources(file: File, request: Request) -> list[Source]:
    request.refuse_text_options(file, "Parquet")
    with _opened_parquet(file) as opened:
        schema, rows = opened.schema_arrow, opened.metadata.num_rows
        if request.allowance.is_bounded:
            request.allowance.spend(_declared_bytes(opened.metadata), file.name)
    texts = {column for column, kind in enumerate(schema.types) if is_text(kind)}

    def with_codes(columns: Collection[int]) -> AbstractContextManager[Any]:
        # Kept as codes, a long text that is repeated can be measured before it is spread out.
        coded = range(len(schema)) if request.allowance.is_bounded else texts.intersection(columns)
        return _opened_parquet(file, read_dictionary=[schema.field(at).name for at in coded])

    def batches(typed: Collection[int]) -> Iterator[pa.RecordBatch]:
        with with_codes(typed) as opened:
            # A group at a time, or the reader holds on to all that it has read.
            for group in range(opened.num_row_groups):
                for batch in columnar_bands.batches_of(opened, group, rows_per_piece(len(schema))):
                    yield _measured(batch, file, request)

    with with_codes(()) as opened:
        top = columnar_bands.first_rows(opened, SAMPLE_ROWS)
    if top is not None:
        _measured(top, file, request)
    with _reading(file, "Parquet"):
        return [file.owning(arrow_source(file.name, schema, top, batches, rows))]


def _declared_bytes(metadata: Any) -> int:
    total = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            cells = max(chunk.num_values, group.num_rows)
            total += max(chunk.total_uncompressed_size, cells * BYTES_PER_CELL)
    return total


@contextmanager
def _reading(file: File, kind: str) -> Iterator[None]:
    # Until pandas has handed Arrow a period, Arrow reads saved ones as bare integers.
    pa.array(pd.array([], dtype="period[D]"))
    try:
        yield
    except _DAMAGE as error:
        raise StreamCubeError(
            f"Cannot read {file.name} as {kind}; is it complete? {error}"
        ) from error


@contextmanager
def _opened_parquet(file: File, **settings: Any) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        _reading(file, "Parquet"),
        pq.ParquetFile(
            file.stored,
            pre_buffer=False,
            buffer_size=columnar_bands.BUFFER_BYTES,
            page_checksum_verification=True,
            # Nanoseconds, the default, wrap around outside the years 1678 to 2261.
            coerce_int96_timestamp_unit="us",
            **settings,
        ) as opened,
    ):
        yield opened


def arrow_sources(file: File, request: Request) -> list[Source]:
    request.refuse_text_options(file, "an Arrow file")
    with _reading(file, "Arrow"), pa.OSFile(str(file.stored)) as opened:
        is_stream = opened.read(len(columnar_sizes.FILE_MARK)) != columnar_sizes.FILE_MARK
        if request.allowance.is_bounded:
            for size in columnar_sizes.declared(opened, is_stream):
                request.allowance.spend(size, file.name)
        opened.seek(0)
        schema = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(opened).schema

    def batches(_: object) -> Iterator[pa.RecordBatch]:
        with _reading(file, "Arrow"), pa.OSFile(str(file.stored)) as opened:
            if is_stream:
                found = pa.ipc.open_stream(opened)
            else:
                reader = pa.ipc.open_file(opened)
                found = map(reader.get_batch, range(reader.num_record_batches))
            for batch in found:
                batch.validate(full=True)  # Arrow trusts the offsets in a file.
                yield _measured(batch, file, request)

    top = next((batch for batch in batches(()) if len(batch)), None)
    with _reading(file, "Arrow"):
        return [file.owning(arrow_source(file.name, schema, top, batches))]


def _measured(batch: pa.RecordBatch, file: File, request: Request) -> pa.RecordBatch:
    if request.allowance.is_bounded:
        request.allowance.check(sum(map(_spread_bytes, batch.columns)), file.name)
    return batch


def _spread_bytes(cells: pa.Array) -> int:
    """The size of a column once its codes and runs have been spread out."""
    if pa.types.is_dictionary(cells.type):
        return int(pc.sum(_lengths(cells.dictionary).take(cells.indices)).as_py() or 0)
    if pa.types.is_run_end_encoded(cells.type):
        return len(cells) * int(pc.max(_lengths(cells.values)).as_py() or 0)
    return int(cells.nbytes)


def _lengths(values: pa.Array) -> pa.Array:
    try:
        return pc.binary_length(values)
    except pa.ArrowNotImplementedError:
        return pa.repeat(values.nbytes // max(1, len(values)), len(values))
