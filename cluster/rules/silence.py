"""A feed that has stopped, as a rule's source. It goes by the clock, as the watermark stands still.

In such a rule's progress, `cursor` is the newest reading seen, and `start` when it was first seen.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamcube.cluster.rules.episodes import Matches
from streamcube.cluster.rules.sources import Progress, RuleSource
from streamcube.cluster.rules.spec import Silence, micros
from streamcube.cube.description import Cell
from streamcube.cube.regions import TOTAL
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid


class SilentFeed(RuleSource):
    by_the_clock = True
    labels = ()

    def __init__(self, snapshot: Snapshot, silence: Silence) -> None:
        self.cell, self.through = Cell(Grid(Duration.parse("1ms"), snapshot.schema.zone)), now()
        self._newest, self._length = snapshot.newest, micros(silence.length)

    def first_progress(self, since: int | None) -> Progress:
        return Progress(self.through, self._newest, decided=self.through)

    def matches(self, progress: Progress) -> Iterator[Matches]:
        moment = now()
        if self._newest != progress.cursor:
            progress.start, progress.cursor = moment, self._newest
            progress.latest.clear()
        self.through = progress.start  # so that the mere passing of time commits nothing
        if not progress.latest and moment - progress.start >= self._length:
            first, last = np.array([progress.start]), np.array([moment])
            yield Matches(pa.array([TOTAL]), first, last, last, lambda _: ({}, {}))
