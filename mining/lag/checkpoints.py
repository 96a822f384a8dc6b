"""Saves and reads checkpoints: the episodes that were open before some window.

A row does not tell which window was its strongest, nor whether a series has led, so it cannot be
continued. A checkpoint can. They are kept as a table's states, each at its window's start.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.store.files import DataFile
from streamcube.cube.store.parts import read_part, write_part
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.spans import FOREVER, Span
from streamcube.mining.lag.episodes import RUN, members
from streamcube.mining.window_plan import WindowGrid

CELLS_APART = 512
LEAST_WINDOWS_APART = 16
_FIELDS = ("first", "last", "peak", "r", "lag", "n", "lead")


@dataclass(frozen=True, eq=False)
class Checkpoints:
    """The checkpoints of one table."""

    grid: WindowGrid
    table: Table

    @property
    def apart(self) -> int:
        """The fewest cells between two. An episode that is shorter is simply searched for again."""
        return max(CELLS_APART, LEAST_WINDOWS_APART * self.grid.step)

    @property
    def lost(self) -> list[Span]:
        """The damaged ones that can be done without, as their readings are still there."""
        snapshot = self.grid.view.session.snapshot
        spare = (file for file in self._files if file.span.start > snapshot.expired_before)
        return [file.span for file in snapshot.damaged(spare)]

    def latest(self, until: int) -> int | None:
        """The position of the last one that rests only on windows before the time `until`."""
        span, lost = Span(-FOREVER, until + 1), self.lost
        for file in reversed(self._files):
            if file.span.overlaps(span) and file.span not in lost:
                found = self._read(file, span, "max(epoch_us(time))")[0][0].as_py()
                if found is not None:
                    return self.grid.view.position(found)
        return None

    def read(self, position: int) -> np.ndarray:
        time = self.grid.view.time(position)
        span, names = Span(time, time + 1), self.grid.view.series.names
        rows = pa.concat_tables(
            self._read(file, span, "*") for file in self._files if file.span.overlaps(span)
        )
        rows = rows.filter(pc.and_(*(pc.is_in(rows[side], names) for side in "ab")))  # or renamed
        a, b = (pc.index_in(rows[side], names).to_numpy().astype(np.int64) for side in "ab")
        runs = np.empty(len(rows), RUN)
        runs["pair"] = np.minimum(a, b) << 32 | np.maximum(a, b)
        for field in _FIELDS:
            runs[field] = rows[field].to_numpy()
        runs["lead"][a > b] *= -1  # one of them has been renamed since
        return runs

    def write(self, position: int, runs: np.ndarray) -> DataFile:
        """Save episodes, with their series by name, since a new one changes the others' numbers."""
        view, time = self.grid.view, self.grid.view.time(position)
        a, b = map(view.series.names.take, members(runs))
        times = pa.array(np.full(len(runs), time), pa.timestamp("us", "UTC"))
        rows = pa.table({"time": times, "a": a, "b": b, **{f: runs[f].copy() for f in _FIELDS}})
        span = Span(time, time + 1)
        return write_part(view.session.workspace, "states", self.table.name, span, rows)

    @property
    def _files(self) -> list[DataFile]:
        return self.grid.view.session.snapshot.files_of("states", self.table.name)

    def _read(self, file: DataFile, span: Span, columns: str) -> pa.Table:
        return read_part(self.grid.view.session.snapshot.folder, file, span, columns)
