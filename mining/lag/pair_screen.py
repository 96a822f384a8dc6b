"""The screen's bound along one pair's time: which lags may pass in each few consecutive windows.

Cells are summed in chunks, at as many lags at once. The windows that start within one chunk all
hold some whole chunks, their core, and all lie within a few more. That is all the bound needs, and
it costs a small part of what running sums do, gaps or no gaps.
"""

from typing import Any

import numpy as np

from streamcube.mining.lag.bounds import mean_and_scale
from streamcube.mining.lag.search import Candidates, LagSearch
from streamcube.reduction.compiling import entry, helper, inlined, worth_compiling
from streamcube.reduction.simd import bits, larger, sqrt, vectors

CHUNK = 8
_WINDOWS_PER_STRETCH = 4  # laid end to end. In longer stretches, float32 would blur the bound.
_SUMS = 6 * CHUNK
_load, _store, _spread = vectors(np.float32, CHUNK)


def is_worth_narrowing(search: LagSearch, pairs: int, starts: range) -> bool:
    """Whether this screen saves more than it costs."""
    is_sharp = search.threshold >= 0.5 and search.length >= 5 * CHUNK
    is_long = 2 * len(starts) * starts.step >= search.length and starts.step <= CHUNK
    if not (is_sharp and is_long and 2 * len(search.lags) > CHUNK):
        return False
    return worth_compiling(_narrow, 4e-9 * pairs * len(starts) * starts.step * len(search.lags))


def narrowed(values: np.ndarray, pairs: Candidates, starts: range, search: LagSearch) -> np.ndarray:
    """Find the bands of lags that may pass in the windows of each chunk: (pairs, chunks, 2)."""
    bands = np.zeros((len(pairs), (starts[-1] - starts[0]) // CHUNK + 1, 2), np.uint32)
    at_once = min(bands.shape[1], _WINDOWS_PER_STRETCH * search.width // CHUNK)
    chunks = at_once + search.width // CHUNK + 3
    cells = np.empty((2, 3, chunks * CHUNK), np.float32)
    sums = np.zeros((chunks + 1, _SUMS), np.float32)
    _narrow(values, pairs.arrays, starts[0], at_once, search, cells, sums, bands)
    return bands


@entry
def _narrow(
    values: np.ndarray,
    pairs: tuple[np.ndarray, ...],
    start: int,
    at_once: int,
    search: LagSearch,
    cells: np.ndarray,
    sums: np.ndarray,
    bands: np.ndarray,
) -> None:
    a, b, given = pairs
    for pair in range(len(a)):
        for first in range(0, bands.shape[1], at_once):
            own = bands[pair, first : first + at_once]
            _lay_out(values[a[pair], start + first * CHUNK :], cells[0])
            _lay_out(values[b[pair], start + first * CHUNK :], cells[1])
            for leader in range(2):
                stop = search.max_lag + 1 if given[pair, leader] else 0
                for lag in range(search.min_lag, stop, CHUNK):
                    overlap = search.length + search.max_lag - lag
                    chunks = len(own) + (overlap - 2) // CHUNK + 1
                    _sum_chunks(cells[leader], cells[1 - leader], lag, chunks, sums)
                    _mark(sums, chunks, lag, leader, search, own)


@helper
def _lay_out(values: np.ndarray, out: np.ndarray) -> None:
    """Presence, value and square, centred and of norm 1. All 0 in gaps, and after the data."""
    own = values[: out.shape[1]]
    mean, scale = mean_and_scale(own)
    presence, centred, squared = out[0], out[1], out[2]
    for cell in range(len(own)):
        is_present = own[cell] == own[cell]
        value = np.float32((own[cell] - mean) * scale if is_present & (scale > 0) else 0.0)
        presence[cell], centred[cell], squared[cell] = is_present, value, value * value
    for cell in range(len(own), len(presence)):
        presence[cell] = centred[cell] = squared[cell] = 0


@helper
def _sum_chunks(x: np.ndarray, y: np.ndarray, lag: int, chunks: int, sums: np.ndarray) -> None:
    """Row i gets the six sums over the shared cells of the first i chunks, at lags from `lag`."""
    row, zero = x.shape[1], _spread(0)
    for chunk in range(chunks):
        n = sx = sy = sxx = syy = sxy = zero
        for place in range(CHUNK):
            cell = chunk * CHUNK + place
            at = np.uint64(cell)
            in_x, u, uu = _spread(x[0, at]), _spread(x[1, at]), _spread(x[2, at])
            in_y, v = _load(y, cell + lag), _load(y, row + cell + lag)
            n, sx, sxx = n + in_x * in_y, sx + u * in_y, sxx + uu * in_y
            sy, syy, sxy = sy + in_x * v, syy + in_x * _load(y, 2 * row + cell + lag), sxy + u * v
        for place, own in enumerate((n, sx, sy, sxx, syy, sxy)):
            before = chunk * _SUMS + place * CHUNK
            _store(sums, before + _SUMS, _load(sums, before) + own)


@helper
def _mark(
    sums: np.ndarray, chunks: int, lag: int, leader: int, search: LagSearch, bands: np.ndarray
) -> None:
    core = (search.length + search.max_lag - lag + 1) // CHUNK - 1
    reach = chunks - len(bands) + 1
    rounding = _spread(4e-7 * (reach + 2 * CHUNK) * np.sqrt(chunks * CHUNK))
    side, other_side = _spread(search.side), _spread(search.other_side)
    room, zero = _spread(1 - search.threshold + 1e-5), _spread(0)
    for chunk in range(len(bands)):
        vx, vy, covariance, scale = _moments(sums, chunk + 1, chunk + core)
        all_x, all_y, _, _ = _moments(sums, chunk, chunk + reach)
        slack = rounding * scale
        low = sqrt(larger(vx - slack, zero) * larger(vy - slack, zero))
        high = sqrt(larger(all_x + slack, zero) * larger(all_y + slack, zero))
        strength = larger(side * covariance, other_side * covariance)
        passing, own = bits(strength + slack + room * high >= low), lag
        while passing and own <= search.max_lag:
            bands[chunk, leader] |= (passing & 1) << (own >> search.band_shift)
            passing, own = passing >> 1, own + 1


@inlined
def _moments(sums: np.ndarray, first: int, stop: int) -> Any:
    """Of these chunks: the two spreads, the sum of products about the means, and 1 / sqrt(n)."""
    low, high, one = first * _SUMS, stop * _SUMS, _spread(1)
    scale = one / sqrt(larger(_load(sums, high) - _load(sums, low), one))
    sx = (_load(sums, high + CHUNK) - _load(sums, low + CHUNK)) * scale
    sy = (_load(sums, high + 2 * CHUNK) - _load(sums, low + 2 * CHUNK)) * scale
    sxx = _load(sums, high + 3 * CHUNK) - _load(sums, low + 3 * CHUNK)
    syy = _load(sums, high + 4 * CHUNK) - _load(sums, low + 4 * CHUNK)
    sxy = _load(sums, high + 5 * CHUNK) - _load(sums, low + 5 * CHUNK)
    return sxx - sx * sx, syy - sy * sy, sxy - sx * sy, scale
