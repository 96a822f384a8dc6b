"""Rules on a feed that has stopped. They go by the clock, since the watermark stands still.

In their progress, `cursor` is the newest reading seen, and `start` when it was first seen.
"""

from collections.abc import Iterator

from streamcube.cluster.rules.episodes import Episode, Matches
from streamcube.cluster.rules.sources import Progress, Source
from streamcube.cluster.rules.spec import Silence, micros
from streamcube.cube.description import Cell
from streamcube.cube.schema import Schema
from streamcube.cube.store.alerts import Alert
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid


class Stoppages(Source):
    """What a rule that builds on one must know of it. Its own alerts come from `step`."""

    by_the_clock = True
    labels = ()

    def __init__(self, schema: Schema) -> None:
        self.cell, self.through = Cell(Grid(Duration.parse("1ms"), schema.zone)), now()

    def matches(self, progress: Progress) -> Iterator[Matches]:
        return iter(())


def step(silence: Silence, progress: Progress, newest: int) -> list[Alert]:
    moment = now()
    if newest != progress.cursor:
        progress.start, progress.cursor, progress.latest = moment, newest, {}
    if progress.latest or moment - progress.start < micros(silence.length):
        return []
    progress.latest = {"total": Episode(progress.start, moment, True)}
    return [Alert("total", progress.start, moment)]


def decided(progress: Progress) -> int:
    """Every alert that starts before this time has fired."""
    return now() if progress.latest else progress.start
