"""Running sums, for windows that lie close together: constant work per window and lag.

Nothing is ever subtracted, so a spike or a gap leaves no trace once it has left. The windows
that start in a block of `length` cells all hold the block's last cell, the pivot. Sums run outwards
from there, and a window's sum is one from the left plus one from the right. Blocks are fixed on
the time axis, so a window's result does not depend on which others are computed with it.
"""

from typing import Any

import numpy as np
from numba import uint64

from streamcube.mining.lag.narrowing import CHUNK, is_worth_narrowing, narrowed
from streamcube.mining.lag.running_gappy import lead_with_gaps
from streamcube.mining.lag.running_whole import lead_whole, scratch_for
from streamcube.mining.lag.search import TIE, Lead, Pairs, Scores, Search
from streamcube.reduction.compiling import entry, helper


def running_scores(
    values: np.ndarray, pairs: Pairs, starts: range, search: Search, origin: int
) -> Scores:
    """`origin` is the position on the time axis of the first column of `values`."""
    scores = Scores.failing(len(pairs), len(starts))
    block = min(len(starts), search.length // search.step + 1)
    scratch = scratch_for((block - 1) * search.step + search.width)
    best = np.empty((2, 3, block))
    has_gaps = np.zeros(scores.r.shape, np.bool_)
    bands = pairs.bands[:, None]
    if is_worth_narrowing(search, len(pairs), starts):
        bands = bands & narrowed(values, pairs, starts, search)
    spare = scratch, best, has_gaps
    given = values, (pairs.a, pairs.b, bands), (starts.start, origin), search, spare, scores
    _fill(*given, None)
    if has_gaps.any():
        _fill(*given, True)
    return scores


def out_of_range(values: np.ndarray) -> np.ndarray:
    """Which series these kernels cannot take, since their fourth powers would not fit a float."""
    found = np.empty(len(values), np.bool_)
    _find_extremes(values, found)
    return found


@entry
def _find_extremes(values: np.ndarray, found: np.ndarray) -> None:
    for row in range(len(values)):
        count = 0
        for cell in range(values.shape[1]):
            size = abs(values[row, cell])
            count += (size > 1e60) | ((size > 0) & (size < 1e-50))
        found[row] = count > 0


@entry
def _fill(
    values: np.ndarray,
    pairs: tuple[np.ndarray, ...],
    place: tuple[int, int],
    search: Search,
    spare: tuple[np.ndarray, ...],
    scores: Scores,
    gappy: bool | None,
) -> None:
    """Mark the windows with gaps, and score those if `gappy` is set, or else the others.

    `place` is the first window's column, and the first column's position on the time axis.
    Numba drops the branch that None rules out, so data without gaps never compiles it.
    """
    (a, b, bands), (first, origin), (scratch, best, has_gaps) = pairs, place, spare
    step, total, wanted = search.step, has_gaps.shape[1], np.bool_(gappy is not None)
    for pair in range(len(a)):
        done = np.int64(0)  # a literal would compile each helper twice
        while done < total:
            pivot = first + done * step + -(origin + first + done * step) % search.length
            block = done, min(total, (pivot - first) // step + 1)
            low, high, by_a, by_b = _worth_scoring(bands[pair], block, step)
            done = block[1]
            if low >= high:
                continue
            start, stop = first + low * step, first + (high - 1) * step + search.length
            x = values[a[pair], start : stop + search.max_lag]
            y = values[b[pair], start : stop + search.max_lag]
            gaps = has_gaps[pair, low:high]
            marked = _mark_gaps(x, y, search, gaps)
            for window in range(len(gaps)):
                best[0, 0, window] = best[1, 0, window] = -np.inf
            forward = Lead(x, y, by_a, pivot - start, len(gaps))
            backward = Lead(y, x, by_b, pivot - start, len(gaps))
            if gappy is None:
                if marked < len(gaps):
                    lead_whole(forward, search, scratch, best[0])
                    lead_whole(backward, search, scratch, best[1])
            elif marked and _has_enough(x, y, search.min_overlap):
                lead_with_gaps(forward, search, scratch, best[0])
                lead_with_gaps(backward, search, scratch, best[1])
            _choose(best, gaps, wanted, search, scores, (pair, low))


@helper
def _worth_scoring(bands: np.ndarray, windows: tuple[int, int], step: int) -> tuple[Any, ...]:
    """From which to which of these windows any lag may pass, and each leader's bands in them.

    `bands` has a row per chunk, or one for all.
    """
    if len(bands) == 1:
        return windows[0], windows[1], np.int64(bands[0, 0]), np.int64(bands[0, 1])
    high, low = windows
    by_a = by_b = 0
    for window in range(windows[0], windows[1]):
        chunk = uint64(window * step) // uint64(CHUNK)
        if bands[chunk, 0] | bands[chunk, 1]:
            low, high = min(low, window), window + 1
            by_a, by_b = by_a | bands[chunk, 0], by_b | bands[chunk, 1]
    return low, high, by_a, by_b


@helper
def _mark_gaps(x: np.ndarray, y: np.ndarray, search: Search, gaps: np.ndarray) -> int:
    cell, last_gap, marked = 0, -1, 0
    for window in range(len(gaps)):
        start = window * search.step
        while cell < start + search.length + search.max_lag:
            if np.isnan(x[uint64(cell)] + y[uint64(cell)]):
                last_gap = cell
            cell += 1
        gaps[window] = last_gap >= start
        marked += last_gap >= start
    return marked


@helper
def _has_enough(x: np.ndarray, y: np.ndarray, least: int) -> bool:
    in_x = in_y = 0
    for cell in range(len(x)):
        in_x, in_y = in_x + (x[cell] == x[cell]), in_y + (y[cell] == y[cell])
    return min(in_x, in_y) >= least


@helper
def _choose(
    best: np.ndarray,
    gaps: np.ndarray,
    wanted: bool,
    search: Search,
    scores: Scores,
    at: tuple[int, int],
) -> None:
    """`best` holds, per leader: the strength times its size, 1 + lag signed as r, and n."""
    r, lag, n = scores.r[at[0], at[1] :], scores.lag[at[0], at[1] :], scores.n[at[0], at[1] :]
    least = search.threshold - TIE
    for window in range(len(gaps)):
        by_a, by_b = best[0, 0, window], best[1, 0, window]
        if gaps[window] != wanted or max(by_a, by_b) < least * abs(least):
            continue
        is_tie = abs(by_a - by_b) <= 2 * TIE
        leader = int(abs(best[1, 1, window]) < abs(best[0, 1, window]) if is_tie else by_b > by_a)
        size, code = np.sqrt(abs(best[leader, 0, window])), best[leader, 1, window]
        cells = int(abs(code)) - 1
        r[window] = np.copysign(1.0 if size > 1 - 1e-14 else size, code)
        lag[window] = -cells if leader else cells
        n[window] = best[leader, 2, window] if wanted else search.length + search.max_lag - cells
