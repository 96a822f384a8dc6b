"""Holds incoming readings, on disk once they are many, until all have been read and checked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube import limits
from streamcube.cube.batch import Batch
from streamcube.cube.kinds import Declaration
from streamcube.cube.schema import Schema
from streamcube.cube.series import enrol, keys_of, label_schema
from streamcube.cube.store import chunks
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.scratch import SharedFile, read_columns, write_columns
from streamcube.cube.store.sorting import by_time
from streamcube.cube.tags import TAGS, packed, unpacked
from streamcube.cube.timeline.spans import FOREVER, Span


@dataclass(frozen=True)
class SortedRun:
    """Readings sorted by time, in memory or in an Arrow file. Series are rows of staged labels."""

    source: Readings | SharedFile
    span: Span
    rows: tuple[int, int] = (0, 0)
    """In a file, which the runs of other measures share."""

    def open(self) -> Readings:
        if isinstance(self.source, Readings):
            return self.source
        return Readings.from_arrow(read_columns(self.source))[slice(*self.rows)]

    def read(self, span: Span) -> Readings:
        readings = self.open()
        return readings[slice(*np.searchsorted(readings.time, span))]

    def narrowed(self, span: Span) -> "SortedRun":
        """What a task for `span` has to be sent."""
        return (
            self if isinstance(self.source, SharedFile) else replace(self, source=self.read(span))
        )


class SentMeasure(NamedTuple):
    """A measure as it was sent."""

    measure: str
    origin: tuple[str, str] | None = None


class Staging:
    def __init__(self, schema: Schema, workspace: Workspace) -> None:
        self.labels = label_schema(schema).empty_table()
        self.from_sender = np.empty(0, bool)
        self.latest = np.empty(0, np.int64)
        """For each row of `labels`, the time of its last reading; known once they are taken."""
        self.measures: dict[SentMeasure, int] = {}
        self.declared: list[tuple[SentMeasure, Declaration]] = []
        self.runs: dict[int, list[SortedRun]] = defaultdict(list)
        """For each of `measures`, in the order sent."""
        self.readings = 0
        self._schema, self._workspace = schema, workspace
        self._keys = pa.array([], pa.string())
        self._looked_up: tuple[pa.Table, bool, np.ndarray] | None = None
        self._held: list[tuple[int | np.ndarray, Readings]] = []
        self._held_rows = 0

    def add(self, batch: Batch) -> None:
        if not len(batch.time):
            return
        named = SentMeasure(batch.measure, batch.origin)
        if named not in self.measures:
            self.measures[named] = len(self.measures)
            if len(self.measures) > 2 * limits.MOST_MEASURES:  # two may come to share a name
                limits.check_measures({each.measure for each in self.measures})
            if batch.declared is not None:
                self.declared.append((named, batch.declared))
        rows = self._rows_of(batch.labels, batch.from_sender).take(batch.series)
        self._hold(self.measures[named], Readings(rows, batch.time, batch.value, batch.nanos))

    def add_mixed(
        self,
        names: Sequence[SentMeasure],
        measure: np.ndarray,
        labels: pa.Table,
        readings: Readings,
    ) -> None:
        """For `mixed`: a sender's readings, each with its place in `names` and in `labels`."""
        numbers = [self.measures.setdefault(named, len(self.measures)) for named in names]
        rows = self._rows_of(labels, True)[readings.series]
        self._held.append((np.array(numbers, np.int32)[measure], replace(readings, series=rows)))

    def mixed(self) -> tuple[np.ndarray, Readings]:
        """In place of `finish`, for a few: each one's measure, and the readings as sent."""
        assert not self.runs
        measures = self._measures_of(self._held)
        readings = Readings.concat([readings for _, readings in self._held])
        np.maximum.at(self.latest, readings.series, readings.time)
        return measures, readings

    def finish(self) -> None:
        self._close_runs(spill=self.readings > chunks.CHUNK_ROWS // 8)  # too much for a message

    def keep_apart(self) -> None:
        """Call once they are taken. A sender's series that leaves out an attribute is taken for
        the one that gives it, unless both have a reading of one measure at one time.

        The one that gives it then gets its attributes as tags too, like one that contradicts.
        """
        attributes = list(self._schema.attributes)
        if not attributes or not self.from_sender.any():
            return
        keys = keys_of(self.labels.drop_columns(attributes)).dictionary_encode().indices.to_numpy()
        is_shared = (np.bincount(keys)[keys] > 1) & self.from_sender
        if not is_shared.any():
            return
        given = sum(self.labels[name].is_valid().to_numpy().astype(int) for name in attributes)
        runs = [(number, run.open()) for number, own in self.runs.items() for run in own]
        rows = pd.concat(
            pd.DataFrame({"measure": measure, "time": own.time, "row": own.series})[
                is_shared[own.series]
            ]
            for measure, own in (*runs, *self._held)
        )
        rows = rows.assign(key=keys[rows.row], given=np.asarray(given)[rows.row])
        fewest = rows.groupby(["measure", "time", "key"]).given.transform("min")
        tags = self.labels[TAGS].to_pylist()
        for row in rows.row[rows.given > fewest].unique().tolist():
            (own,) = self.labels.select(attributes)[row : row + 1].to_pylist()
            tags[row] = packed(unpacked(tags[row]) | own)
        self.labels = self.labels.drop_columns(TAGS).append_column(TAGS, [tags])

    def _hold(self, measure: int, readings: Readings) -> None:
        self._held.append((measure, readings))
        self._held_rows += len(readings.time)
        self.readings += len(readings.time)
        if self._held_rows >= chunks.CHUNK_ROWS:
            self._close_runs(spill=True)

    @staticmethod
    def _measures_of(held: list[tuple[int | np.ndarray, Readings]]) -> np.ndarray:
        if all(isinstance(measure, int) for measure, _ in held):
            lengths = [len(readings.time) for _, readings in held]
            return np.array([measure for measure, _ in held], np.int32).repeat(lengths)
        return np.concatenate([np.broadcast_to(measure, len(part)) for measure, part in held])

    def _rows_of(self, given: pa.Table, from_sender: bool) -> np.ndarray:
        last = self._looked_up
        if last and last[1] == from_sender and (last[0] is given or last[0].equals(given)):
            return last[2]
        columns = [
            given[name]
            if name in given.column_names
            else pa.repeat("" if name == TAGS else None, len(given))
            for name in self.labels.column_names
        ]
        labels = pa.table(columns, names=self.labels.column_names).cast(self.labels.schema)
        keys = keys_of(labels)
        rows, new = enrol(self._keys, keys)
        self._keys = pa.concat_arrays([self._keys, keys.take(new)])
        self.labels = pa.concat_tables([self.labels, labels.take(new)]).combine_chunks()
        self.latest = np.concatenate([self.latest, np.full(len(new), -FOREVER)])
        self.from_sender = np.concatenate([self.from_sender, np.full(len(new), from_sender)])
        self._looked_up = given, from_sender, rows
        return rows

    def _close_runs(self, *, spill: bool) -> None:
        by_measure: dict[int, list[Readings]] = defaultdict(list)
        for measure, readings in self._held:
            np.maximum.at(self.latest, readings.series, readings.time)
            by_measure[int(measure)].append(readings)
        self._held, self._held_rows = [], 0
        runs = {measure: by_time(by_measure.pop(measure)) for measure in list(by_measure)}
        path = self._spill(Readings.concat(list(runs.values()))) if spill and runs else None
        start = 0
        for measure, readings in runs.items():
            rows = start, (start := start + len(readings))
            self.runs[measure].append(SortedRun(path or readings, readings.span, rows))

    def _spill(self, readings: Readings) -> SharedFile:
        table = readings.to_arrow()
        columns = {name: table[name].chunk(0) for name in table.column_names}
        return write_columns(self._workspace, columns)
