"""Readings of series that carry tags, as Prometheus and InfluxDB keep them, as one source."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.files.request import File, Request
from streamcube.cube.readers.files.scratch import Scratch
from streamcube.cube.readers.source import (
    SAMPLE_ROWS,
    ArrowPiece,
    Source,
    rows_per_piece,
)
from streamcube.cube.readers.tagged.series_names import Series, name_series

_READING = np.dtype(
    [("series", np.int32), ("time", np.int64), ("value", np.float64), ("row", np.uint32)]
)


class TaggedReadings:
    """Gathers a file's readings on disk, since measures can be named only once all are known."""

    def __init__(self, file: File, request: Request) -> None:
        self._file = file
        self._request = request
        self._numbers: dict[Series, int] = {}
        self._scratch = Scratch()
        self._count = 0

    def series(self, measurement: str, field: str, tags: Mapping[str, str]) -> int:
        given = tuple(sorted((name, text) for name, text in tags.items() if text))
        return self._numbers.setdefault(Series(measurement, field, given), len(self._numbers))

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

    def source(self) -> Source:
        file, request, series = self._file, self._request, list(self._numbers)
        if not self._count:
            raise StreamCubeError(
                f"{file.name} holds no readings. Check the query and its time range."
            )
        naming = name_series(series, self._readings(), file, request)
        labels = naming.labels | self._other_tags(series, naming.labels)
        by_series = {name: _coded(texts) for name, texts in labels.items()}
        # With no column of measures, measure= or a label can give the name.
        is_renamed = request.options.measure or "measure" in file.labels
        if len(set(naming.measures)) > 1 or not (is_renamed or naming.measures[0] == "value"):
            by_series["measure"] = _coded([*naming.measures])
        names = [request.options.time[0] if request.options.time else "time", *by_series, "value"]

        def piece(begin: int, count: int) -> ArrowPiece:
            rows = self._readings()[begin : begin + count]
            share, replaced = (begin + len(rows)) / self._count, naming.replaced - begin
            if len(replaced):
                rows = np.delete(rows, replaced[(replaced >= 0) & (replaced < count)])
            own, values = pa.array(np.array(rows["series"])), np.array(rows["value"])
            times = pa.array(np.array(rows["time"]), pa.timestamp("ns", "UTC"))
            batch = pa.record_batch(
                [times, *(c.take(own) for c in by_series.values()), values], names
            )
            return ArrowPiece.of(batch, rows["row"].copy, share)

        def pieces(_: object) -> Iterator[ArrowPiece]:
            step = rows_per_piece(len(names))
            return filter(len, (piece(begin, step) for begin in range(0, self._count, step)))

        top, index = piece(0, SAMPLE_ROWS), frozenset(range(1 + len(labels)))
        return file.owning(Source(file.name, names, top.kinds, top.column, pieces, index=index))

    def _readings(self) -> np.ndarray:
        return np.memmap(self._scratch.path, _READING, mode="r")

    def _other_tags(
        self, series: list[Series], labels: Mapping[str, object]
    ) -> dict[str, list[str | None]]:
        """Where a label may be misspelt, the message that says so should list the tags."""
        request = self._request
        lacking = set(request.label_names) - set(labels) - set(self._file.labels)
        if not lacking or request.options.labels is not None:
            return {}
        tags = [dict(each.tags) for each in series]
        names = {name for own in tags for name in own if request.label_named(name) is None}
        names -= {"time", "measure", "value", "window", "accuracy"}
        return {name: [own.get(name) for own in tags] for name in sorted(names)}


def _coded(texts: list[str | None]) -> pa.Array:
    return pa.array(texts, pa.string()).dictionary_encode()
