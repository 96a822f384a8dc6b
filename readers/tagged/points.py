"""InfluxDB's points as a source of events: a row each, whatever fields they have."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.readers.cells import as_text
from streamcube.readers.files.file import File
from streamcube.readers.files.format import Request
from streamcube.readers.source import SAMPLE_ROWS, ArrowPiece, Source


class Points:
    def __init__(self, file: File, request: Request) -> None:
        self._file = file
        self._request = request
        self._labels = [name for name in request.label_names if name not in file.labels]
        self._names = [next(iter(request.options.time), "time"), *self._labels]
        self._seen: set[str] = set()
        self._pieces: list[ArrowPiece] = []

    def add(
        self, nanoseconds: pa.Array, described: Mapping[str, pa.Array], rows: np.ndarray
    ) -> None:
        """`described` has the tags and fields, as text. `rows` are for messages."""
        self._seen.update(described)
        named = dict.fromkeys(self._labels, pa.nulls(len(rows), pa.string()))
        for name, cells in described.items():
            if (label := self._request.label_named(name)) in named:
                own = (as_text(cells), named[label])
                named[label] = pc.coalesce(*(own if name == label else reversed(own)))
        columns = [cells.dictionary_encode() for cells in named.values()]
        times = nanoseconds.cast(pa.timestamp("ns", "UTC"))
        batch = pa.record_batch([times, *columns], self._names)
        if len(batch):
            self._pieces.append(ArrowPiece.of(batch, rows.copy, 1.0))

    def source(self) -> Source:
        file, pieces = self._file, self._pieces
        if not pieces:
            raise StreamCubeError(f"{file.name} holds no events. Check the query and its range.")
        for name in set(self._labels).difference(map(self._request.label_named, self._seen)):
            error = unknown("tag or field", name, sorted(self._seen))
            raise StreamCubeError(f"In {file.name}: {error}")
        top = pieces[0].batch.slice(0, SAMPLE_ROWS)
        return Source(file.name, self._names, pieces[0].kinds, top.column, lambda _: iter(pieces))
