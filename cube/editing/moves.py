"""A move: how readings go to other series or measures, or go away.

Deleting, relabelling, renaming and setting attributes are all moves, so one piece of code carries
the chunks, the synopses, the tables and the rules along.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DamagedFile, overlapping
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.synopses import NOBODY, read_shapes
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, NEVER, Span, describe_time, hull
from streamcube.cube.views.selection import Selection


class Stays(NamedTuple):
    """Spans of time in which series of one measure may have readings, and whose those become."""

    series: np.ndarray
    to: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def where(self, keep: np.ndarray) -> "Stays":
        return Stays(*(column[keep] for column in self))

    def within(self, span: Span) -> "Stays":
        start, stop = np.maximum(self.start, span.start), np.minimum(self.stop, span.stop)
        return self._replace(start=start, stop=stop).where(start < stop)

    @classmethod
    def concat(cls, parts: list["Stays"]) -> "Stays":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def span(self) -> Span:
        return Span(int(self.start.min(initial=FOREVER)), int(self.stop.max(initial=-FOREVER)))


@dataclass(frozen=True, eq=False)
class Move:
    before: Snapshot
    measures: dict[str, str]
    """Those that it touches, and what each is called afterwards."""
    to: np.ndarray
    """int32: for each series, the one that gets its readings, or `NOBODY`."""
    selection: Selection = field(default_factory=Selection)
    """Only its time and its bounds on values count."""
    recast: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The series whose attributes change."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What `relabel` was given."""
    _expired: dict[str, Stays] = field(default_factory=dict, init=False)

    @property
    def is_whole(self) -> bool:
        """Whether it takes every reading of the series that it moves."""
        return self.selection.span == ALWAYS and not self.selection.filters_values

    @cached_property
    def renamed(self) -> dict[str, str]:
        return {old: new for old, new in self.measures.items() if old != new}

    def span_in(self, measure: str) -> Span:
        return self.selection.span_in(self.before, measure)

    def is_moving(self, measure: str) -> np.ndarray:
        """For each of the measure's series."""
        series = self.before.measures[measure].series
        return np.asarray(self.to[series] != series)

    def members(self, measure: str) -> Stays:
        """The measure's series, each for all time, and where the move takes it."""
        series = self.before.measures[measure].series
        to = self.to[series] if measure in self.measures else series
        return Stays(series, to, *(np.full(len(series), end) for end in ALWAYS))

    def expired(self, measure: str) -> Stays:
        """Where the measure has expired readings: before, during and after the move's time."""
        if measure not in self._expired:
            start, stop = _presence(self.before, measure)
            present = self.members(measure)._replace(start=start, stop=stop)
            self._expired[measure] = self._cut(measure, present)
        return self._expired[measure]

    def unexpired(self, measure: str) -> Stays:
        start = np.maximum(self.before.measures[measure].joined, self.before.expired_before)
        return self._cut(measure, self.members(measure)._replace(start=start))

    def expired_changes(self, measure: str) -> Span:
        """Holds the expired readings that get another series or other attributes."""
        if not self.span_in(measure).overlaps(Span(-FOREVER, self.before.expired_before)):
            return NEVER
        stays = self.expired(measure)
        return stays.where(self.changes(stays)).span

    def changes(self, stays: Stays) -> np.ndarray:
        """Whether each gets another series or other attributes."""
        return np.asarray((stays.to != stays.series) | np.isin(stays.series, self.recast))

    def _cut(self, measure: str, stays: Stays) -> Stays:
        span, still = self.span_in(measure), stays._replace(to=stays.series)
        outside = [Span(-FOREVER, span.start), Span(span.stop, FOREVER)]
        outside = [ALWAYS] if self.selection.filters_values else outside
        return Stays.concat([stays.within(span), *map(still.within, outside)])


def unmoved(snapshot: Snapshot) -> np.ndarray:
    """A `Move.to` that takes no series anywhere."""
    return np.arange(len(snapshot.series), dtype=np.int32)


class Meeting(NamedTuple):
    """Two readings that a move would give one series and time."""

    measure: str
    series: int
    time: int
    values: tuple[float, float] | None = None


def refuse_meetings(change: Change, meetings: Iterable[Meeting | None]) -> None:
    for measure, series, time, values in filter(None, meetings):
        after, why = change.preview(), "They have expired, and cannot be compared"
        if values is not None:
            why = "They differ: {!r} and {!r}".format(*values)
        raise StreamCubeError(
            f"Two readings of {measure!r} would meet in '{after.series.names[series]}' at "
            f"{describe_time(after.schema.zone, time)}. {why}. Nothing was changed. Delete the "
            "wrong ones first, or leave out the time that both have."
        )


def _presence(snapshot: Snapshot, name: str) -> tuple[np.ndarray, np.ndarray]:
    """For each of a measure's series, the start and stop of its expired readings."""
    measure, ticks = snapshot.measures[name], snapshot.schema.ticks
    expired = ticks.widen(snapshot.extent(name)) & Span(-FOREVER, snapshot.expired_before)
    first, last = (np.full(len(measure.series), end) for end in (FOREVER, -FOREVER))
    unknown = [expired & Span(-FOREVER, snapshot.forgotten_before)]
    for file in overlapping(snapshot.files_of("synopses", name), expired):
        try:
            for times, series, counts in read_shapes(snapshot.folder, file):
                has = (counts > 0) & (times < expired.stop)[:, None] & (series != NOBODY)
                has, series = has[:, has.any(axis=0)], series[has.any(axis=0)]
                places = measure.series.searchsorted(series)
                np.minimum.at(first, places, times[has.argmax(axis=0)])
                np.maximum.at(last, places, times[::-1][has[::-1].argmax(axis=0)])
        except DamagedFile:
            unknown.append(file.span & expired)
    is_known = first < FOREVER
    last[is_known] = ticks.start(ticks.index(last[is_known]) + 1)
    if not (span := hull(unknown)).empty:
        may_have = measure.joined < span.stop
        first[may_have] = np.minimum(first, np.maximum(measure.joined, span.start))[may_have]
        last[may_have] = np.maximum(last, span.stop)[may_have]
    return first, last
