"""The sizes that an Arrow file declares, read from its headers without unpacking anything.

PyArrow does not show them. The headers are FlatBuffers, laid out in Arrow's Message.fbs and
File.fbs.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamcube.readers.files.allowance import BYTES_PER_CELL

FILE_MARK = b"ARROW1"

_FOOTER_END = struct.Struct("<i6s")


@dataclass(frozen=True)
class _Table:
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

    def table(self, field: int) -> "_Table | None":
        at = self._field(field)
        return None if at is None else _Table(self.data, at + self._number("<I", at))

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        if vector := self.table(field):
            size = self._number("<I", vector.at) * struct.calcsize(form)
            yield from struct.iter_unpack(form, self.data[vector.at + 4 : vector.at + 4 + size])


def _root(data: bytes) -> _Table:
    return _Table(data, struct.unpack_from("<I", data)[0])


def declared(file: Any, is_stream: bool) -> Iterator[int]:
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


def _buffer_bytes(batch: _Table, body: Any) -> int:
    """A compressed buffer starts with its full size."""
    is_compressed = batch.table(3) is not None
    return sum(
        max(length, struct.unpack_from("<q", body, offset)[0] if is_compressed else 0)
        for offset, length in batch.structs(2, "<qq")
        if length > 0
    )
