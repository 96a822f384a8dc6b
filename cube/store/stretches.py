"""Finds the finished blocks that have no synopses, and tells if they are too sparse for any."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.schema import BLOCK_TICKS, Schema
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import DamagedFile, DataFile, overlapping
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import Span, subtract, union

# Up to either of these, trees are built in about a second however few the readings.
_MOST_SPARSE_CELLS = 20_000_000
_MOST_SPARSE_BLOCKS = 1000
_MOST_CELLS_PER_READING = 32
_LEAST_READINGS_PER_BLOCK = 128


@dataclass(frozen=True, eq=False)
class Stretch:
    """Whole blocks of one measure, with about a chunk of readings."""

    measure: str
    span: Span
    files: list[DataFile]
    width: int
    """The series in its widest tree."""

    @property
    def rows(self) -> int:
        return sum(file.rows_in(self.span) for file in self.files)

    def chunks(self, folder: Path) -> Iterator[Readings]:
        return (read_chunk(folder, file, self.span) for file in self.files)

    def may_be_sparse(self, schema: Schema) -> bool:
        """As far as the catalog can tell."""
        at_least = sum(file.rows for file in self.files if self.span.covers(file.span))
        ticks = len(schema.ticks.starting_in(self.span))
        return self._is_costly(at_least, ticks, ticks // BLOCK_TICKS)

    def is_sparse(self, folder: Path, schema: Schema) -> bool:
        readings, found = 0, []
        try:
            for chunk in self.chunks(folder):
                readings += len(chunk)
                found.append(pc.unique(schema.ticks.index(chunk.time)).to_numpy())
        except DamagedFile:
            return False  # and no trees are built either
        ticks = np.concatenate(found)
        return self._is_costly(readings, len(ticks), len(pc.unique(ticks // BLOCK_TICKS)))

    def _is_costly(self, readings: int, ticks: int, blocks: int) -> bool:
        """Trees take a cell for every series at each tick with a reading, and a step per block."""
        is_wide = ticks * self.width > max(_MOST_SPARSE_CELLS, _MOST_CELLS_PER_READING * readings)
        return is_wide or blocks > max(_MOST_SPARSE_BLOCKS, readings // _LEAST_READINGS_PER_BLOCK)


def bare_stretches(snapshot: Snapshot, horizon: int) -> Iterator[Stretch]:
    """Each lies on one side of `horizon`. Blocks that the tail reaches into wait for a flush."""
    schema, since = snapshot.schema, max(snapshot.dropped_before, snapshot.forgotten_before)
    finished = Span(since, max(horizon, schema.block_floor(snapshot.watermark)))
    waiting = [schema.blocks_over(span) for span in union(p.span for p in snapshot.tail.parts)]
    ready = subtract([finished], waiting)
    for name, measure in snapshot.measures.items() if ready else ():
        files = snapshot.stored("readings", name)
        for gap in subtract(ready, (file.span for file in snapshot.stored("synopses", name))):
            bare = (schema.blocks_over(file.span & gap) & gap for file in overlapping(files, gap))
            for run in union(bare):
                cuts = {schema.block_floor(file.span.start) for file in overlapping(files, run)}
                inner = (cut for cut in (*cuts, horizon) if run.start < cut < run.stop)
                for ends in pairwise(sorted({*run, *inner})):
                    if own := overlapping(files, span := Span(*ends)):
                        yield Stretch(name, span, own, int((measure.joined < span.stop).sum()))
