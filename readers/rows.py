"""A source's rows with their groups and times: all that readings and events have in common."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from streamcube.readers.groups import Groups, group_rows
from streamcube.readers.source import Piece, Source
from streamcube.readers.times.clocks import ColumnClock
from streamcube.readers.times.local_times import Times
from streamcube.readers.times.repeats import RepeatedTimes
from streamcube.readers.times.ticks import TickClock


@dataclass(frozen=True)
class Rows:
    piece: Piece
    groups: Groups
    times: Times
    settled: bool
    """If not, the rows whose fault is REPEATED are to be left alone: they will come again."""


def timed_rows(
    source: Source,
    clock: ColumnClock | TickClock,
    keys: Mapping[str, int],
    attributes: Collection[str] = (),
) -> Iterator[Rows]:
    """The rows, grouped by the columns `keys`, of which `attributes` do not tell series apart.

    Rows at a local time that occurs twice come last.
    """
    trim = source.is_text
    identifying = {name: column for name, column in keys.items() if name not in attributes}
    repeats = RepeatedTimes()
    groups = None
    for piece in source.pieces([*clock.columns, *keys.values()]):
        groups = group_rows(piece, keys, trim, earlier=groups)
        series = (
            groups if len(identifying) in (0, len(keys)) else group_rows(piece, identifying, trim)
        )
        times = clock.read(piece, series)
        repeats.watch(piece, series, times)
        yield Rows(piece, groups, times, settled=False)
    for piece, times in repeats.settle():
        yield Rows(piece, group_rows(piece, keys, trim), times, settled=True)
