"""The time that is shown until the user picks one: the newest stretch of a measure's readings."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from streamcube.cube.timeline.durations import DAY
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import FOREVER, Span, hull
from streamcube.cubes import Cube
from streamcube.service.dashboard.encoding import micros, time_slice
from streamcube.service.dashboard.summary import CubeSummary
from streamcube.service.resolution import window_for

MOST_READINGS = 20_000_000
_PARTS = 256
_MOST_ROUNDS = 16
_LONG_GAP_TICKS = 10_000
_FEW_READINGS = 10


class Latest(NamedTuple):
    span: Span
    spacing: float
    """Microseconds from one reading of a series to its next, on average."""
    extent: Span
    """All of the measure's time, also before these readings."""


class _TimeRange(NamedTuple):
    start: int
    stop: int
    readings: int
    is_rough: bool = False
    """Whether its readings may lie well inside its ends."""


@lru_cache(maxsize=8)
def latest_readings(cube: Cube, summary: CubeSummary, measure: str, series: int) -> Latest:
    """At most about `MOST_READINGS`, and nothing that a long silence sets apart from them."""
    coverage, ticks = cube.coverage(measure), summary.ticks
    starts, stops = micros(coverage["start_time"]), micros(coverage["end_time"]) + 1
    spans = list(map(Span, starts.tolist(), stops.tolist()))
    extent = hull(spans)
    pieces = _newest_chunks(summary, spans, coverage["readings"].tolist())
    if not pieces:
        return Latest(extent, 0, extent)
    long_gap = min(_LONG_GAP_TICKS * ticks.step.nominal, 366 * DAY)
    for _ in range(_MOST_ROUNDS):
        least = max(long_gap, (pieces[-1].stop - pieces[0].start) // 4)
        finer: list[_TimeRange] = []
        for piece in pieces:
            may_hide_gap = piece.stop - piece.start > least
            finer += _parts(cube, ticks, measure, piece) if may_hide_gap else [piece]
        kept = _beside_gap(finer or pieces, least)
        if kept == pieces:
            break
        pieces = kept
    first, last = (
        (end.is_rough and _parts(cube, ticks, measure, end)) or [end]
        for end in (pieces[0], pieces[-1])
    )
    span = ticks.widen(Span(first[0].start, last[-1].stop))
    each = sum(piece.readings for piece in pieces) / series
    return Latest(span, (span.stop - span.start) / each, extent)


def _newest_chunks(summary: CubeSummary, spans: list[Span], counts: list[int]) -> list[_TimeRange]:
    """Readings far ahead of the clock count only where there are no others."""
    kept = hull(spans) & Span(summary.expired_before, FOREVER)
    plausible = kept & Span(-FOREVER, summary.newest + 1)
    pieces: list[_TimeRange] = []
    total = 0
    for span, count in zip(reversed(spans), reversed(counts), strict=True):
        span &= kept if plausible.empty else plausible
        if not span.empty and (not pieces or total + count <= MOST_READINGS):
            pieces.append(_TimeRange(*span, count))
        total += 0 if span.empty else count
    return pieces[::-1]


@lru_cache(maxsize=64)
def _parts(cube: Cube, ticks: Grid, measure: str, piece: _TimeRange) -> list[_TimeRange]:
    """Where in a chunk's span its readings lie. Remembered, since a live map asks again."""
    window = window_for(ticks.step, piece.stop - piece.start, _PARTS)
    view = cube[measure].sel(time=time_slice(Span(piece.start, piece.stop)))
    counts = view.rollup(by=[], window=str(window), agg="count").to_pandas()
    grid, starts = Grid(window, ticks.zone), micros(counts["time"])
    stops = grid.start(grid.index(starts) + 1)
    return [
        _TimeRange(max(int(start), piece.start), min(int(stop), piece.stop), int(count), True)
        for start, stop, count in zip(starts, stops, counts["value"], strict=True)
    ]


def _beside_gap(pieces: list[_TimeRange], least: int) -> list[_TimeRange]:
    """What follows the last gap of this length, unless that is just a few strays."""
    cuts = [
        place + 1
        for place, (before, after) in enumerate(pairwise(pieces))
        if after.start - before.stop > least
    ]
    if not cuts:
        return pieces
    older, newer = pieces[: cuts[-1]], pieces[cuts[-1] :]
    before, after = (sum(piece.readings for piece in side) for side in (older, newer))
    return older if after < min(_FEW_READINGS, before / _FEW_READINGS) else newer
