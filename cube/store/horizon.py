"""Where retention stands in time, whatever stray readings say."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.schema import BLOCK_TICKS
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import DamagedFile, DataFile, overlapping
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.synopses import ticks_in
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.durations import DAY
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite

_TICKS_THAT_COUNT = 256
_LEAST_TICKS = 16
_PAUSE = 16
"""A gap so many times the usual one is a pause, if it is also over this part of the time kept."""


def newest_within(snapshot: Snapshot, span: Span) -> int:
    """The time of the last reading in `span`."""
    newest = -FOREVER
    for file in _newest_first(snapshot, span):
        if file.span.stop - 1 <= newest:
            break
        if file.span.stop <= span.stop:
            newest = file.span.stop - 1
        else:
            with suppress(DamagedFile):
                newest = int(read_chunk(snapshot.folder, file, span).time.max(initial=newest))
    return newest


def steady_until(snapshot: Snapshot, kept: int) -> int:
    """The newest reading's time, but for a few that follow a long pause.

    A feed that resumes counts once it has filled 256 ticks; or 16 ticks over a day, or over half of
    the `kept` time. Until then it cannot be told from mistyped dates.
    """
    grid, span = snapshot.schema.ticks, Span(-FOREVER, snapshot.newest + 1)
    times, last = np.empty(0, np.int64), grid.floor(snapshot.newest)
    for file in _newest_first(snapshot, span):
        if len(times) >= 2 * _TICKS_THAT_COUNT and file.span.stop <= times[0]:
            break
        read = _last_ticks if file.held is None else _last_ticks.__wrapped__
        with suppress(DamagedFile):
            times = np.union1d(times, read(snapshot.folder, grid, file, span & file.span))
        times = times[-2 * _TICKS_THAT_COUNT :]
        if len(times) >= _TICKS_THAT_COUNT and _last_steady(times, grid, kept) == last:
            break
    if not len(times):
        return -FOREVER
    return min(snapshot.newest, grid.ceil(_last_steady(times, grid, kept) + 1) - 1)


def _last_steady(times: np.ndarray, grid: Grid, kept: int) -> int:
    gaps = np.diff(times)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) > 1 else grid.step.nominal
    starts = np.flatnonzero(np.append(True, gaps > max(_PAUSE * usual, kept // _PAUSE)))
    lasts = np.append(starts[1:], len(times)) - 1
    are_many = len(times) - starts >= min(_TICKS_THAT_COUNT, len(times) // 2 + 1)
    have_lasted = (lasts - starts + 1 >= _LEAST_TICKS) & (
        times[lasts] - times[starts] >= min(kept // 2, DAY)
    )
    return int(times[lasts[are_many | have_lasted][-1]])


def _newest_first(snapshot: Snapshot, span: Span) -> list[DataFile]:
    shelves = (snapshot.files_of("readings", measure) for measure in snapshot.measures)
    files = (file for shelf in shelves for file in overlapping(shelf, span))
    return sorted(files, key=lambda file: -file.span.stop)


@lru_cache(maxsize=4096)
def _last_ticks(folder: Path, grid: Grid, file: DataFile, span: Span) -> np.ndarray:
    ticks = np.sort(pc.unique(grid.index(read_chunk(folder, file, span).time)).to_numpy())
    return grid.start(ticks[-2 * _TICKS_THAT_COUNT :])


def reopened(snapshot: Snapshot) -> dict[str, int]:
    """Marks that take writes again, if a stray reading has taken the horizon far past the data.

    The horizon goes back to just after the last reading that was dropped. It is then not at the
    edge of a block, which tells cuboids that it may cut one of their panes: see `Snapshot.seam`.
    """
    if not is_finite(snapshot.expired_before):
        return {}
    ticks, clock, last = snapshot.schema.ticks, now(), -FOREVER
    for measure in snapshot.measures:
        first = min((f.span.start for f in snapshot.stored("readings", measure)), default=FOREVER)
        gone = Span(-FOREVER, min(snapshot.dropped_before, ticks.floor(first), ticks.floor(clock)))
        for file in reversed(overlapping(snapshot.stored("synopses", measure), gone)):
            try:
                found = ticks_in(snapshot.folder, file, gone)
            except DamagedFile:
                found = np.array([min(file.span.stop, gone.stop) - 1])
            if len(found):
                last = max(last, int(found.max()))
                break
    horizon = ticks.ceil(last + 1) if is_finite(last) else -FOREVER
    stretch = Span(horizon, snapshot.expired_before)
    is_empty = not any(f.kind == "readings" for f in overlapping(snapshot.files, stretch))
    is_long = not is_finite(last) or len(ticks.starting_in(stretch)) > BLOCK_TICKS
    if snapshot.expired_before <= clock and not (is_empty and is_long):
        return {}
    if is_finite(horizon) and horizon == snapshot.schema.block_floor(horizon):
        horizon += 1
    forgotten = min(horizon, snapshot.forgotten_before)
    return {"expired_before": horizon, "dropped_before": horizon, "forgotten_before": forgotten}
