"""Holds incoming readings, on disk once they are many, until all have been read and checked."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamcube.cube.readers.batch import Batch
from streamcube.cube.schema import Schema
from streamcube.cube.series import enrol, keys_of, label_schema
from streamcube.cube.store import chunks
from streamcube.cube.store.chunks import Readings
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import read_columns, write_columns
from streamcube.cube.timeline.spans import FOREVER, Span


@dataclass(frozen=True)
class Run:
    """Readings sorted by time, in memory or in an Arrow file. Series are rows of staged labels."""

    source: Readings | Path
    span: Span

    def open(self) -> Readings:
        if isinstance(self.source, Readings):
            return self.source
        return Readings.from_arrow(read_columns(self.source))

    def read(self, span: Span) -> Readings:
        readings = self.open()
        return readings[slice(*np.searchsorted(readings.time, span))]

    def narrowed(self, span: Span) -> "Run":
        """What a task for `span` has to be sent."""
        return self if isinstance(self.source, Path) else replace(self, source=self.read(span))


class Staging:
    def __init__(self, schema: Schema, workspace: Workspace) -> None:
        self.labels = label_schema(schema.labels).empty_table()
        self.latest = np.empty(0, np.int64)
        """For each row of `labels`, the time of its last reading."""
        self.runs: dict[str, list[Run]] = defaultdict(list)
        """For each measure, in the order sent."""
        self.readings = 0
        self._workspace = workspace
        self._keys = pa.array([], pa.string())
        self._looked_up: tuple[pa.Table, np.ndarray] | None = None
        self._held: dict[str, list[Readings]] = defaultdict(list)
        self._held_rows = 0

    def add(self, batch: Batch) -> None:
        if not len(batch.time):
            return
        rows = self._rows_of(batch.labels)[batch.series]
        np.maximum.at(self.latest, rows, batch.time)
        self._held[batch.measure].append(Readings(rows, batch.time, batch.value, batch.nanos))
        self._held_rows += len(rows)
        self.readings += len(rows)
        if self._held_rows >= chunks.CHUNK_ROWS:
            self._close_runs(spill=True)

    def finish(self) -> None:
        self._close_runs(spill=self.readings > chunks.CHUNK_ROWS // 8)  # too much for a message

    def _rows_of(self, given: pa.Table) -> np.ndarray:
        if self._looked_up is None or not self._looked_up[0].equals(given):
            columns = [
                given[name] if name in given.column_names else pa.nulls(len(given))
                for name in self.labels.column_names
            ]
            labels = pa.table(columns, names=self.labels.column_names).cast(self.labels.schema)
            keys = keys_of(labels)
            rows, new = enrol(self._keys, keys)
            self._keys = pa.concat_arrays([self._keys, keys.take(new)])
            self.labels = pa.concat_tables([self.labels, labels.take(new)]).combine_chunks()
            self.latest = np.concatenate([self.latest, np.full(len(new), -FOREVER)])
            self._looked_up = given, rows
        return self._looked_up[1]

    def _close_runs(self, *, spill: bool) -> None:
        while self._held:
            measure, parts = self._held.popitem()
            readings = Readings.concat(parts)
            if (readings.time[1:] < readings.time[:-1]).any():
                readings = readings[np.argsort(readings.time, kind="stable")]
            self.runs[measure].append(
                Run(self._spill(readings) if spill else readings, readings.span)
            )
        self._held_rows = 0

    def _spill(self, readings: Readings) -> Path:
        table = readings.to_arrow()
        columns = {name: table[name].chunk(0) for name in table.column_names}
        return write_columns(self._workspace, columns)
