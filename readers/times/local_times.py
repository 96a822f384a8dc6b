"""Turns what a local clock showed into UTC, minding the days on which clocks change."""

import datetime as dt
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from streamcube.cube.timeline.durations import DAY, SECOND
from streamcube.cube.timeline.zones import EARLIEST, LATEST, fixed_offset
from streamcube.readers.cells import rows_by_code
from streamcube.readers.groups import RowGroups
from streamcube.readers.source import Piece
from streamcube.readers.times.timestamps import Timestamps, are_within

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_LONGEST_STEADY = 200 * DAY


class TimeFault(IntEnum):
    """Why a row has no usable time."""

    NONE = 0
    EMPTY = 1
    OUT_OF_RANGE = 2
    SKIPPED = 3
    REPEATED = 4
    UNREADABLE = 5

    @property
    def reason(self) -> str:
        return _REASONS[self]


_REASONS = {
    TimeFault.EMPTY: "no time",
    TimeFault.OUT_OF_RANGE: "time outside the years 1000 to 2999",
    TimeFault.SKIPPED: "local time does not exist",
    TimeFault.REPEATED: "local time is ambiguous",
    TimeFault.UNREADABLE: "unreadable time",
}


@dataclass(frozen=True)
class UtcTimes:
    micros: np.ndarray
    """int64: since 1970 UTC. For a repeated local time, its first occurrence."""
    nanos: np.ndarray | None
    faults: np.ndarray
    """Each row's `TimeFault`."""
    near_repeat: pd.DataFrame | None = None
    """By row, those within a day of a `change` at which clocks went back by a `shift`.

    Their `side` is -1 before the repeated stretch, 0 in it, and 1 after it.
    """


def in_utc(stamps: Timestamps, zone: dt.tzinfo) -> UtcTimes:
    micros, near = stamps.micros, None
    faults = np.zeros(len(micros), dtype=np.int8)
    if np.any(stamps.local):
        offset = _steady_offset(zone, micros)
        if offset is None:
            micros, near = _through_changes(stamps, zone, faults)
        elif offset:
            micros = micros - offset * stamps.local
    if not are_within(micros, EARLIEST, LATEST):
        faults[(micros < EARLIEST) | (micros > LATEST)] = TimeFault.OUT_OF_RANGE
    faults[stamps.empty] = TimeFault.EMPTY
    return UtcTimes(micros, stamps.nanos, faults, near)


def in_utc_by_row(stamps: Timestamps, zones: Sequence[dt.tzinfo], codes: np.ndarray) -> UtcTimes:
    """`codes` has each row's place in `zones`."""
    micros, faults = stamps.micros.copy(), np.zeros(len(codes), dtype=np.int8)
    local, repeats = np.broadcast_to(stamps.local, len(codes)), []
    for zone, rows in zip(zones, rows_by_code(codes, len(zones)), strict=True):
        own = in_utc(Timestamps(stamps.micros[rows], stamps.empty[rows], local[rows]), zone)
        micros[rows], faults[rows] = own.micros, own.faults
        if own.near_repeat is not None:
            repeats.append(own.near_repeat.set_axis(rows[own.near_repeat.index]))
    near = pd.concat(repeats).sort_index() if repeats else None
    return UtcTimes(micros, stamps.nanos, faults, near)


def _steady_offset(zone: dt.tzinfo, wall: np.ndarray) -> int | None:
    """The one offset of all these times, if that is quickly shown."""
    if (offset := fixed_offset(zone)) is not None or not len(wall):
        return offset
    first, last = int(wall.min()), int(wall.max())
    if first < EARLIEST or last > LATEST or last - first > _LONGEST_STEADY:
        return None
    days = range(first // DAY, last // DAY + 1)
    offsets = {offset for day in days for offset in _change_near(zone, day)[1:]}
    return offsets.pop() if len(offsets) == 1 else None


def _through_changes(
    stamps: Timestamps, zone: dt.tzinfo, faults: np.ndarray
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """Also marks the skipped and repeated times in `faults`."""
    in_range = (stamps.micros >= EARLIEST - DAY) & (stamps.micros <= LATEST + DAY)
    rows = np.flatnonzero(stamps.local & ~stamps.empty & in_range)
    micros = stamps.micros.copy()
    if not len(rows):
        return micros, None
    wall = micros[rows]
    days = wall // DAY
    first = int(days.min())
    days -= first
    table = np.zeros((3, days.max() + 1), dtype=np.int64)
    for day in np.flatnonzero(np.bincount(days)).tolist():
        table[:, day] = _change_near(zone, first + day)
    micros[rows] = wall - table[1][days]
    changing = np.flatnonzero((table[1] != table[2])[days])
    if not len(changing):
        return micros, None
    rows, wall, (change, before, after) = rows[changing], wall[changing], table[:, days[changing]]
    side = (wall >= change + np.maximum(before, after)).astype(np.int8)
    side[wall < change + np.minimum(before, after)] = -1
    micros[rows] = wall - np.where(side > 0, after, before)
    back = after < before
    if stamps.dates_only:  # A date means its first instant, even where midnight was skipped.
        micros[rows[(side == 0) & ~back]] = change[(side == 0) & ~back]
        return micros, None
    faults[rows[side == 0]] = np.where(back[side == 0], TimeFault.REPEATED, TimeFault.SKIPPED)
    near = pd.DataFrame({"change": change, "side": side, "shift": before - after}, index=rows)
    return micros, near[back] if back.any() else None


@functools.lru_cache(maxsize=1 << 14)
def _cached_change(zone: dt.tzinfo, day: int) -> tuple[int, int, int]:
    def offset(second: int) -> int:
        local = (_EPOCH + dt.timedelta(seconds=second)).astimezone(zone)
        return (local.utcoffset() or dt.timedelta()) // _MICROSECOND

    low, high = (day - 1) * DAY // SECOND, (day + 2) * DAY // SECOND
    before, after = offset(low), offset(high)
    while before != after and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offset(middle) == before else (low, middle)
    return high * SECOND, before, after


def _change_near(zone: dt.tzinfo, day: int) -> tuple[int, int, int]:
    """When clocks change within a day of this local day, and the offsets before and after."""
    hashable = type(zone).__hash__ is not None  # dateutil's zones are not.
    return (_cached_change if hashable else _cached_change.__wrapped__)(zone, day)


class RepeatedTimes:
    """Holds back the rows of the hour that clocks show twice, until their order is known.

    A group's rows in that hour must step back in time exactly once, and there the clocks changed.
    Its rows on either side tell whether it runs oldest or newest first.
    """

    def __init__(self) -> None:
        self._numbers: dict[tuple[str | None, ...], int] = {}
        self._seen: list[pd.DataFrame] = []
        self._held: list[tuple[Piece, np.ndarray | None]] = []

    def watch(self, piece: Piece, groups: RowGroups, times: UtcTimes) -> None:
        near = times.near_repeat
        if near is None:
            return
        numbers = [self._numbers.setdefault(key, len(self._numbers)) for key in groups.identities()]
        seen = near.assign(
            group=np.array(numbers)[groups.codes[near.index]],
            time=times.micros[near.index],
            nanos=0 if times.nanos is None else times.nanos[near.index].astype(np.int64),
        )
        same_side = seen.groupby(["group", "change"])["side"].diff() == 0
        self._seen.append(seen[(seen["side"] == 0) | ~same_side])
        rows = near.index[near["side"] == 0].to_numpy()
        if len(rows):
            nanos = None if times.nanos is None else times.nanos[rows]
            self._held.append((piece.take(rows), nanos))

    def settle(self) -> Iterator[tuple[Piece, UtcTimes]]:
        if not self._held:
            return
        micros, told = _by_row_order(pd.concat(self._seen, ignore_index=True))
        faults = np.where(told, TimeFault.NONE, TimeFault.REPEATED).astype(np.int8)
        begin = 0
        for piece, nanos in self._held:
            own = slice(begin, begin + len(piece))
            yield piece, UtcTimes(micros[own], nanos, faults[own])
            begin = own.stop


def _by_row_order(seen: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The time of each row in a repeated stretch, and whether the order could tell it."""
    run = seen.groupby(["group", "change"]).ngroup()

    def count(marks: pd.Series) -> pd.Series:
        return marks.groupby(run).transform("sum")

    crossing = seen["side"].groupby(run).diff()
    inside = seen[seen["side"] == 0]
    step = ((inside["time"] - inside["change"]) * 1000 + inside["nanos"]).groupby(run).diff()
    oldest_first = (count(crossing < 0)[inside.index] == 0) & (count(step <= 0) == 1)
    newest_first = (count(crossing > 0)[inside.index] == 0) & (count(step >= 0) == 1)
    second = np.where(
        oldest_first, (step <= 0).groupby(run).cumsum() == 1, (step >= 0).groupby(run).cumsum() == 0
    )
    # With nothing on either side, two rows that run forward are just part of one pass.
    alone = count(seen["side"] != 0)[inside.index] == 0
    told = oldest_first | (newest_first & ~(alone & (count(step < 0) <= count(step > 0))))
    return (inside["time"] + inside["shift"] * second).to_numpy(), told.to_numpy()
