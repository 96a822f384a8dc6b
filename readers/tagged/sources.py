"""Gathers series that carry tags as one source: their readings, or for events their points."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.batch import MEASUREMENT
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.store.scratch import ScratchFile
from streamcube.readers.cells import as_text
from streamcube.readers.files.file import File
from streamcube.readers.files.format import ReadRequest
from streamcube.readers.source import SAMPLE_ROWS, ArrowPiece, Kind, Source, rows_per_piece

_READING = np.dtype(
    [("series", np.int32), ("time", np.int64), ("value", np.float64), ("row", np.uint32)]
)


class Series(NamedTuple):
    measurement: str
    """Empty for Prometheus, and where an export leaves it out."""
    name: str
    """The metric or the field."""
    tags: tuple[tuple[str, str], ...]


@dataclass(kw_only=True)
class TaggedSource(Source):
    """`ingest` takes its series as they are. As a table, it has a column for each tag."""

    series: list[Series]
    readings: Callable[[int], Iterator[tuple[np.ndarray, float]]]
    """So many records of `_READING` at a time, each with the share that has then been read."""
    of_prometheus: bool


class TaggedReadings:
    """Gathers a file's readings on disk, since its tags are known only at its end."""

    def __init__(self, file: File, request: ReadRequest) -> None:
        self._file = file
        self._time = next(iter(request.options.time), "time")
        self._asked = {MEASUREMENT, "_measurement"}.intersection(request.label_names)
        self._numbers: dict[Series, int] = {}
        self._scratch = ScratchFile()
        self._count = 0

    def series(self, measurement: str, name: str, tags: Mapping[str, str]) -> int:
        labels = dict.fromkeys(self._asked, measurement) | dict(tags)
        given = tuple(sorted(pair for pair in labels.items() if pair[1]))
        return self._numbers.setdefault(Series(measurement, name, given), len(self._numbers))

    def add(
        self,
        series: np.ndarray | int,
        nanoseconds: np.ndarray,
        values: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        """`rows` are the readings' lines, or their places in their series, for messages."""
        readings = np.empty(len(values), _READING)
        readings["series"], readings["time"], readings["value"] = series, nanoseconds, values
        readings["row"] = rows
        with self._scratch.appending() as file:
            file.write(readings.data)
        self._count += len(readings)

    def source(self, of_prometheus: bool = False) -> Source:
        file, series = self._file, list(self._numbers)
        if not self._count:
            raise StreamCubeError(
                f"{file.name} holds no readings. Check the query and its time range."
            )
        tags = {name for each in series for name, _ in each.tags} - {self._time, "measure", "value"}
        is_named = any(each[:2] != ("", "value") for each in series)
        names = [self._time, *sorted(tags), *["measure"] * is_named, "value"]

        @cache
        def columns() -> list[pa.Array]:
            rows = [dict(each.tags, measure="_".join(filter(None, each[:2]))) for each in series]
            texts = (pa.array([row.get(name) for row in rows], pa.string()) for name in names[1:-1])
            return [each.dictionary_encode() for each in texts]

        def piece(rows: np.ndarray, share: float) -> ArrowPiece:
            own, values = pa.array(np.array(rows["series"])), np.array(rows["value"])
            times = pa.array(np.array(rows["time"]), pa.timestamp("ns", "UTC"))
            batch = pa.record_batch([times, *(c.take(own) for c in columns()), values], names)
            return ArrowPiece.of(batch, rows["row"].copy, share)

        top = cache(lambda: piece(*next(self._readings(SAMPLE_ROWS))))
        return TaggedSource(
            file.name,
            names,
            np.array([*[Kind.OTHER] * (len(names) - 1), Kind.DOUBLE], np.uint8),
            lambda column: top().column(column),
            lambda _: itertools.starmap(piece, self._readings(rows_per_piece(len(names)))),
            index=frozenset(range(1 + len(tags))),
            series=series,
            readings=self._readings,
            of_prometheus=of_prometheus,
        )

    def _readings(self, step: int) -> Iterator[tuple[np.ndarray, float]]:
        for begin in range(0, self._count, step):
            rows = np.fromfile(self._scratch.path, _READING, step, offset=begin * _READING.itemsize)
            yield rows, (begin + len(rows)) / self._count


class Points:
    """InfluxDB's points as events: a row each, whatever fields they have."""

    def __init__(self, file: File, request: ReadRequest) -> None:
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
