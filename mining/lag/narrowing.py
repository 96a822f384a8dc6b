"""Narrows each pair's lags to those that can be its best, by cross sums of short integers.

One vector holds the sums of consecutive lags. They bound each lag's strength from both sides, and
a lag cannot win if its most is below another's least.
"""

from typing import NamedTuple

import numpy as np

from streamcube.cube.tasks import batch_slices
from streamcube.mining.lag.bounds import sum_and_squares
from streamcube.mining.lag.direct import direct_scores
from streamcube.mining.lag.search import BANDS, Candidates, LagSearch, Scores, next_lag
from streamcube.reduction.compiling import entry, inlined, worth_compiling
from streamcube.reduction.simd import (
    Vector,
    bits,
    dot_pairs,
    larger,
    lowest_bit,
    to_float32,
    vectors,
)

_LAGS = 16
_WORDS_AT_ONCE = 4
_CELLS_PER_SUM = 128
_LARGEST_NORM = 32750
"""Of each stretch of so many cells. A sum spans two at most, and so stays below 2 ** 31."""
_load, _store, _spread = vectors(np.float32, _LAGS)
_load_words, _, _spread_words = vectors(np.int32, _LAGS)


class _Windows(NamedTuple):
    """One window of each series, centred and of norm 1."""

    words: np.ndarray
    """int32: each cell with the next, rounded to multiples of its series' `units`; then zeros."""
    units: np.ndarray
    overlaps: np.ndarray
    """float32 (series, leader or follower, 2, lags): each overlap's sum over the root of its
    length, and 1 over its norm. That is NaN for a lag that might not count, and past the last."""


def is_worth_compiling(seconds: float) -> bool:
    """Whether this process has spent long enough on direct sums to compile the narrowing."""
    return worth_compiling(_narrow, seconds)


def narrowed_scores(
    values: np.ndarray, pairs: Candidates, starts: range, search: LagSearch
) -> Scores:
    """Score windows at their narrowed lags. It suits many more pairs than series."""
    scores, runs = Scores.failing(len(pairs), len(starts)), 2 * (search.max_lag // _LAGS + 1)
    windows = _Windows(
        np.zeros((len(values), search.width + _LAGS + 2 * _WORDS_AT_ONCE), np.int32),
        np.empty(len(values)),
        np.full((len(values), 2, 2, search.max_lag + _LAGS), np.nan, np.float32),
    )
    scratch = np.empty((runs + 1, _LAGS), np.float32), np.empty((runs, 2), np.int64)
    is_paired, centred = np.zeros(len(values), bool), np.empty(search.width)
    is_paired[pairs.a] = is_paired[pairs.b] = True
    for window in batch_slices(len(starts), 1):
        narrowed = Candidates(pairs.a, pairs.b, pairs.bands.copy())
        _describe(values, np.flatnonzero(is_paired), starts[window.start], search, centred, windows)
        _narrow(windows, narrowed.arrays, search, scratch)
        scores.put((slice(None), window), direct_scores(values, narrowed, starts[window], search))
    return scores


@entry
def _describe(
    values: np.ndarray,
    rows: np.ndarray,
    start: int,
    search: LagSearch,
    centred: np.ndarray,
    windows: _Windows,
) -> None:
    width = len(centred)
    for row in rows:
        window, words = values[row][start : start + width], windows.words[row]
        mean, whole, energy, most = sum_and_squares(window)[0] / width, 0.0, 0.0, 0.0
        for cell in range(width):
            centred[cell] = window[cell] - mean
        for first in range(0, width, _CELLS_PER_SUM):
            total, squares = sum_and_squares(centred[first : first + _CELLS_PER_SUM])
            whole, energy, most = whole + total, energy + squares, max(most, squares)
        # A series with gaps, or one that is nearly flat, keeps all its lags.
        if not max(1e-18 * width * mean * mean, 1e-200) < energy < 1e200:
            windows.units[row] = np.nan
            continue
        scale, factor = 1 / np.sqrt(energy), _LARGEST_NORM / np.sqrt(most)
        windows.units[row] = scale / factor
        for cell in range(width):
            words[cell] = np.int32(np.rint(centred[cell] * factor)) & 0xFFFF
        for cell in range(width):
            words[cell] |= words[cell + 1] << 16
        for follows in range(2):
            total, squares, own = whole * scale, 1.0, windows.overlaps[row, follows]
            for lag in range(search.max_lag + 1):
                level = total / np.sqrt(width - lag)
                spread = squares - level * level
                counts = (spread > 1e-6) & (width - lag >= search.min_overlap)
                own[0, lag], own[1, lag] = level, 1 / np.sqrt(spread) if counts else np.nan
                lost = centred[lag if follows else width - 1 - lag] * scale
                total, squares = total - lost, squares - lost * lost


@entry
def _narrow(
    windows: _Windows,
    pairs: tuple[np.ndarray, ...],
    search: LagSearch,
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    (a, b, bands), (mosts, runs), shift = pairs, scratch, search.band_shift
    (words, units, overlaps), width = windows, search.length + search.max_lag
    side, other_side = _spread(search.side), _spread(search.other_side)
    scales = overlaps.shape[3]
    for pair in range(len(a)):
        u, v = units[a[pair]], units[b[pair]]
        if np.isnan(u + v):
            continue
        # Rounding moves a window by at most half a unit in each cell.
        error = _spread((u + v) * np.sqrt(width) / 2 + width * (u * v / 4 + 1e-9) + 2e-6)
        count, floors = 0, _spread(search.threshold - 1e-6)
        for leader in range(2):
            x, y = (b[pair], a[pair]) if leader else (a[pair], b[pair])
            head, tail, own = overlaps[x, 0], overlaps[y, 1], np.int64(bands[pair, leader])
            lag = next_lag(own, search.min_lag, search)
            while lag <= search.max_lag:
                cross = _cross_sums(words[x], words[y], lag, width) * _spread(u * v)
                covariance = cross - _load(head, lag) * _load(tail, lag)
                strength = larger(side * covariance, other_side * covariance)
                scale = _load(head, scales + lag) * _load(tail, scales + lag)
                floors = larger((strength - error) * scale, floors)
                _store(mosts, count * _LAGS, (strength + error) * scale)
                runs[count, 0], runs[count, 1] = leader, lag
                count, lag = count + 1, next_lag(own, lag + _LAGS, search)
        _store(mosts, count * _LAGS, floors)
        floor = mosts[count, 0]
        for lane in range(_LAGS):
            floor = max(floor, mosts[count, lane])
        kept = 0
        for run in range(count):
            leader, lag = runs[run, 0], runs[run, 1]
            lanes = (1 << min(_LAGS, search.max_lag + 1 - lag)) - 1
            lanes &= ~bits(_spread(floor) > _load(mosts, run * _LAGS))
            while lanes:
                kept |= 1 << ((lag + lowest_bit(lanes) >> shift) + BANDS * leader)
                lanes &= lanes - 1
        for leader in range(2):
            bands[pair, leader] &= np.uint32(kept >> BANDS * leader & 2**BANDS - 1)


@inlined
def _cross_sums(x: np.ndarray, y: np.ndarray, lag: int, width: int) -> Vector:
    """The sums of x[i] * y[i + lag], and those of the lags after it."""
    sums = _spread(0)
    for first in range(0, width - lag, _CELLS_PER_SUM):
        a = b = c = d = _spread_words(0)
        for cell in range(first, min(first + _CELLS_PER_SUM, width - lag), 2 * _WORDS_AT_ONCE):
            at = np.uint64(cell)
            a = a + dot_pairs(_spread_words(x[at]), _load_words(y, cell + lag))
            b = b + dot_pairs(_spread_words(x[at + np.uint64(2)]), _load_words(y, cell + lag + 2))
            c = c + dot_pairs(_spread_words(x[at + np.uint64(4)]), _load_words(y, cell + lag + 4))
            d = d + dot_pairs(_spread_words(x[at + np.uint64(6)]), _load_words(y, cell + lag + 6))
        sums = sums + to_float32((a + b) + (c + d))
    return sums
