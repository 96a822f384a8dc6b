"""The tail: the newest commits' readings of all measures, kept in the catalog until flushed.

A commit appends one row there, whatever its number of measures. Queries see the tail as chunks
that are held in memory, or laid over the stored chunks whose time they fall in.
"""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from streamcube.cube.store import chunks
from streamcube.cube.store.files import DataFile, Held
from streamcube.cube.store.readings import Readings
from streamcube.cube.timeline.spans import FOREVER, NEVER, Span

MOST_PARTS = 2048
_SERIES_BITS = 32


def streams_of(measure: np.ndarray | int, series: np.ndarray | int) -> np.ndarray:
    """A *stream* is one measure of one series. Its number sorts by measure first."""
    return (np.asarray(measure, np.int64) << _SERIES_BITS) | series


def measures_in(streams: np.ndarray) -> np.ndarray:
    return streams >> _SERIES_BITS


def series_in(streams: np.ndarray) -> np.ndarray:
    return streams.astype(np.int32)


@dataclass(frozen=True, eq=False)
class Part:
    """What one commit added or changed."""

    version: int
    readings: Readings
    """Their series are streams. They are sorted, and each is there once."""
    added: int
    """How many of them replace no other."""
    size: int = 0

    @cached_property
    def span(self) -> Span:
        return self.readings.span


class Ends(NamedTuple):
    """The time of the last reading of each series."""

    series: np.ndarray
    """Ascending. One more, after all others, stands for no series."""
    time: np.ndarray

    @classmethod
    def of(cls, readings: Readings) -> "Ends":
        """They must be sorted."""
        is_last = np.append(readings.series[1:] != readings.series[:-1], True)[: len(readings)]
        series, time = readings.series[is_last], readings.time[is_last]
        return cls(np.append(series, FOREVER), np.append(time, 0))

    def reach(self, series: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether each series has a reading at this time or later."""
        places = self.series.searchsorted(series)
        return np.asarray((self.series[places] == series) & (times <= self.time[places]))

    def after(self, readings: Readings) -> "Ends":
        """With these sorted readings too."""
        series, time = Ends.of(readings)
        places, latest = self.series.searchsorted(series), self.time.copy()
        is_new = self.series[places] != series
        known = places[~is_new]
        latest[known] = np.maximum(latest[known], time[~is_new])
        if not len(places := places[is_new]):
            return Ends(self.series, latest)
        return Ends(
            np.insert(self.series, places, series[is_new]), np.insert(latest, places, time[is_new])
        )


@dataclass(frozen=True, eq=False)
class Tail:
    parts: tuple[Part, ...] = ()

    @cached_property
    def rows(self) -> int:
        return sum(len(part.readings) for part in self.parts)

    @property
    def added(self) -> int:
        return sum(part.added for part in self.parts)

    @property
    def fullness(self) -> float:
        """At 1 it must be flushed: every process holds it, and every query looks through it."""
        return max(self.rows / (chunks.CHUNK_ROWS // 4), len(self.parts) / MOST_PARTS)

    def changed(self, cleared: int, appended: Part | None) -> "Tail":
        """Without so many of its first parts, and perhaps with one more."""
        if appended is None:
            return Tail(self.parts[cleared:]) if cleared else self
        tail = Tail((*self.parts[cleared:], appended))
        if not cleared:  # or each append would cost as much as all before it
            vars(tail)["rows"] = self.rows + len(appended.readings)
            if "_ends" in vars(self):
                vars(tail)["_ends"] = self._ends.after(appended.readings)
        return tail

    def under(self, sent: Readings) -> list[Readings]:
        """All that these may replace, and some more. Streams that move forward replace none."""
        is_late = self._ends.reach(sent.series, sent.time)
        return self.within(sent[is_late].span) if is_late.any() else []

    def last_of(self, measure: int) -> Span:
        """The time of the measure's last reading, if it has any."""
        rows = self._ends.series.searchsorted(streams_of(np.array([measure, measure + 1]), 0))
        times = self._ends.time[slice(*rows)]
        return Span(last := int(times.max()), last + 1) if len(times) else NEVER

    def within(self, span: Span) -> list[Readings]:
        start, stop = span
        near = (p for p in self.parts if p.span.stop > start and p.span.start < stop)
        return [part.readings.within(span) for part in near]

    def since(self, version: int) -> list[Part]:
        return [part for part in self.parts if part.version > version]

    def distinct(self) -> Readings:
        """Each reading's last value, by stream and time."""
        return Readings.concat([part.readings for part in self.parts]).last_of_each()

    def of(self, measure: int) -> tuple[Readings, np.ndarray]:
        """One measure's readings in the order of their commits, and the version of each."""
        readings, versions, measures = self._by_measure
        rows = slice(*measures.searchsorted((measure, measure + 1)))
        return readings[rows], versions[rows]

    def laid_over(self, name: str, measure: int, stored: list[DataFile]) -> list[DataFile]:
        """The measure's chunks as queries see them, still without overlap in time."""
        if not self.parts or not len(readings := self.of(measure)[0]):
            return stored
        if not stored or stored[-1].span.stop <= readings.time.min():
            return [*stored, _in_memory(name, readings)]
        edges = [edge for file in stored for edge in file.span]
        places = np.searchsorted(edges, readings.time, side="right")
        files = dict(zip(range(1, len(edges), 2), stored, strict=True))
        for place in np.unique(places).tolist():  # odd places are chunks, even ones gaps
            own = readings[places == place]
            if under := files.get(place):
                files[place] = replace(under, rows=under.rows + len(own), held=Held(own))
            else:
                files[place] = _in_memory(name, own)
        return [files[place] for place in sorted(files)]

    @cached_property
    def _ends(self) -> Ends:
        return Ends.of(self.distinct())

    @cached_property
    def _by_measure(self) -> tuple[Readings, np.ndarray, np.ndarray]:
        readings = Readings.concat([part.readings for part in self.parts])
        versions = np.array([part.version for part in self.parts], np.int64)
        versions = versions.repeat([len(part.readings) for part in self.parts])
        measures = measures_in(readings.series.astype(np.int64, copy=False))
        readings = replace(readings, series=series_in(readings.series))
        if (measures[1:] < measures[:-1]).any():
            narrow = measures.astype(np.min_scalar_type(measures.max()))  # for a radix sort
            order = np.argsort(narrow, kind="stable")
            return readings[order], versions[order], measures[order]
        return readings, versions, measures


def _in_memory(name: str, readings: Readings) -> DataFile:
    return DataFile("readings", name, "", readings.span, len(readings), 0, "", held=Held(readings))


def write_part(database: sqlite3.Connection, part: Part) -> Part:
    readings = part.readings
    columns = [np.diff(readings.series, prepend=0), np.diff(readings.time, prepend=0)]
    columns.append(readings.value.view(np.int64))
    if readings.nanos is not None:
        columns.append(readings.nanos)
    data = pa.compress(np.array(columns, "<i8"), "zstd", asbytes=True)
    head = (part.version, len(readings), len(columns), part.added)
    database.execute("insert into tail values (?, ?, ?, ?, ?, ?)", (*head, _hash(head, data), data))
    return replace(part, size=len(data))


def read_tail(database: sqlite3.Connection, known: Tail, rows: int) -> Tail:
    """Only the parts that are not `known` are decoded. `rows` is the catalog's own count."""
    (first,) = database.execute("select min(version) from tail").fetchone()
    parts = known.parts if known.parts and known.parts[0].version == first else ()
    query = "select * from tail where version > ? order by version"
    new = [_decoded(*row) for row in database.execute(query, (parts[-1].version if parts else -1,))]
    tail = Tail((*parts, *new)) if new or parts is not known.parts else known
    if tail.rows != rows:
        raise sqlite3.DatabaseError("its table 'tail' is damaged")
    return tail


def _decoded(version: int, rows: int, width: int, added: int, digest: str, data: bytes) -> Part:
    if not isinstance(data, bytes) or digest != _hash((version, rows, width, added), data):
        raise sqlite3.DatabaseError("its table 'tail' is damaged")
    columns = np.frombuffer(pa.decompress(data, rows * width * 8, "zstd"), "<i8").reshape(width, -1)
    nanos = columns[3].astype(np.int16) if width > 3 else None
    value = columns[2].view("<f8").copy()
    readings = Readings(columns[0].cumsum(), columns[1].cumsum(), value, nanos)
    return Part(version, readings, added, len(data))


def _hash(head: Sequence[int], data: bytes) -> str:
    return xxh3_128_hexdigest(repr(head).encode() + data)
