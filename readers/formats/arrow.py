"""Arrow IPC files and streams, which include Feather 2.

An upload is refused by the sizes that it declares, before anything is unpacked. PyArrow does not
show those, so they are read from the headers: FlatBuffers, as in Arrow's Message.fbs and File.fbs.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.readers.errors import reading
from streamcube.readers.files.file import File
from streamcube.readers.files.format import Format, ReadRequest, declare
from streamcube.readers.files.limits import BYTES_PER_CELL
from streamcube.readers.frames.arrow_tables import arrow_source
from streamcube.readers.source import Source

_FILE_MARK = b"ARROW1"
_STREAM_MARK = re.compile(rb"(?s)\xff\xff\xff\xff...\x00")
_DAMAGE = (OSError, EOFError, ValueError, TypeError, AttributeError, struct.error)
_FOOTER_END = struct.Struct("<i6s")


def _recognises(file: File) -> bool:
    return file.opening.startswith(_FILE_MARK + b"\0\0") or bool(_STREAM_MARK.match(file.opening))


def _read(file: File, request: ReadRequest) -> list[Source]:
    is_stream = not file.opening.startswith(_FILE_MARK)

    def batches(_: object) -> Iterator[pa.RecordBatch]:
        with reading_arrow(file, "Arrow"), pa.OSFile(str(file.stored)) as opened:
            if is_stream:
                found = pa.ipc.open_stream(opened)
            else:
                reader = pa.ipc.open_file(opened)
                found = map(reader.get_batch, range(reader.num_record_batches))
            for batch in found:
                batch.validate(full=True)  # Arrow trusts the offsets in a file.
                yield checked_size(batch, file, request)

    with reading_arrow(file, "Arrow"), pa.OSFile(str(file.stored)) as opened:
        if request.limit.is_set:
            for size in _declared_sizes(opened, is_stream):
                request.limit.add(size, file.name)
        opened.seek(0)
        schema = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(opened).schema
        top = next((batch for batch in batches(()) if len(batch)), None)
        return [arrow_source(file.name, schema, top, batches)]


def reading_arrow(file: File, kind: str) -> AbstractContextManager[None]:
    # Until pandas has handed Arrow a period, Arrow reads saved ones as bare integers.
    pa.array(pd.array([], dtype="period[D]"))
    return reading(file.name, kind, pa.ArrowException, *_DAMAGE)


def checked_size(batch: pa.RecordBatch, file: File, request: ReadRequest) -> pa.RecordBatch:
    """The batch, unless it is an upload's and would grow too large."""
    if request.limit.is_set:
        request.limit.check(sum(map(_spread_bytes, batch.columns)), file.name)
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


@dataclass(frozen=True)
class _FlatBuffer:
    data: bytes
    at: int

    def _number(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self.data, at)[0])

    def _field(self, field: int) -> int | None:
        offsets = self.at - self._number("<i", self.at)
        if 4 + 2 * field >= self._number("<H", offsets):
            return None
        offset = self._number("<H", offsets + 4 + 2 * field)
        return self.at + offset if offset else None

    def table(self, field: int) -> "_FlatBuffer | None":
        at = self._field(field)
        return None if at is None else _FlatBuffer(self.data, at + self._number("<I", at))

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        if vector := self.table(field):
            size = self._number("<I", vector.at) * struct.calcsize(form)
            yield from struct.iter_unpack(form, self.data[vector.at + 4 : vector.at + 4 + size])


def _root(data: bytes) -> _FlatBuffer:
    return _FlatBuffer(data, struct.unpack_from("<I", data)[0])


def _declared_sizes(file: Any, is_stream: bool) -> Iterator[int]:
    """The unpacked bytes of each batch and dictionary."""
    file.seek(0)
    for message in pa.ipc.MessageReader.open_stream(file) if is_stream else _listed(file):
        batch = _root(message.metadata.to_pybytes()).table(2)
        if batch and message.type == "dictionary":
            batch = batch.table(1)
        if batch and message.type in ("dictionary", "record batch"):
            cells = sum(max(0, length) for length, _ in batch.structs(1, "<qq"))
            yield max(cells * BYTES_PER_CELL, _buffer_bytes(batch, message.body))


def _listed(file: Any) -> Iterator[Any]:
    end = file.size() - _FOOTER_END.size
    length, _ = _FOOTER_END.unpack(file.read_at(_FOOTER_END.size, end))
    if not 0 < length <= end:
        raise ValueError("It has no footer.")
    footer = _root(file.read_at(length, end - length))
    for offset, *_ in (*footer.structs(2, "<qqq"), *footer.structs(3, "<qqq")):
        file.seek(offset)
        yield pa.ipc.read_message(file)


def _buffer_bytes(batch: _FlatBuffer, body: Any) -> int:
    """A compressed buffer starts with its full size."""
    is_compressed = batch.table(3) is not None
    return sum(
        max(length, struct.unpack_from("<q", body, offset)[0] if is_compressed else 0)
        for offset, length in batch.structs(2, "<qq")
        if length > 0
    )


declare(Format("Arrow", _recognises, _read, suffixes=(".arrow", ".feather"), priority=1))
