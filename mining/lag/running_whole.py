"""Running sums in a block without gaps, where only the cross sums depend on the lag."""

import numpy as np
from numba import uint64

from streamcube.mining.lag.compiled import inlined
from streamcube.mining.lag.search import JITTER, TIE, Lead, Search
from streamcube.reduction.compiling import helper

_LAGS_AT_ONCE = 4  # a sum waits for its last addition, so several take no longer than one
_NEAR = 1e-6  # far wider than rounding and ties

# Rows of the scratch matrix.
_X, _SUM_X, _SQUARES_X, _Y, _SUM_Y, _SQUARES_Y, _CROSS = range(7)
_ROWS = _CROSS + _LAGS_AT_ONCE


def scratch_for(cells: int) -> np.ndarray:
    """It also holds the six rows that sums with gaps need."""
    return np.zeros((_ROWS, cells + 2 * _LAGS_AT_ONCE))


@helper
def lead_whole(lead: Lead, search: Search, scratch: np.ndarray, best: np.ndarray) -> None:
    """Each window's best lag with x leading."""
    x, y, bands, pivot, windows = lead
    if not bands:
        return
    # At every lag, the leader's cells hold its pivot, and the follower's the cell max_lag later.
    _sum_outwards(x, pivot, scratch[_X], scratch[_SUM_X], scratch[_SQUARES_X])
    _sum_outwards(y, pivot + search.max_lag, scratch[_Y], scratch[_SUM_Y], scratch[_SQUARES_Y])
    flat = (JITTER * x[pivot]) ** 2, (JITTER * y[pivot + search.max_lag]) ** 2
    width = search.length + search.max_lag
    summed, is_near = -_LAGS_AT_ONCE, search.step > 1
    for lag in range(search.min_lag, min(search.max_lag, width - search.min_overlap) + 1):
        if not bands >> (lag >> search.band_shift) & 1:
            continue
        if lag >= summed + _LAGS_AT_ONCE:
            summed = lag
            _cross_outwards(scratch, pivot, len(x) - lag, lag)
        cross = scratch[_CROSS + lag - summed]
        # Most blocks pass at no lag, and finding that out is cheaper than keeping each best.
        is_near = is_near or _comes_near(scratch, cross, lag, windows, search)
        if not is_near:
            continue
        if search.step == 1:  # a step that the compiler knows lets it take several windows at once
            _weigh(scratch, cross, lag, windows, np.int64(1), flat, search, best)
        else:
            _weigh(scratch, cross, lag, windows, search.step, flat, search, best)


@helper
def _sum_outwards(
    values: np.ndarray, pivot: int, centred: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    """Afterwards, the sum of cells i to j - 1 is sums[i] + sums[j], for i <= pivot < j."""
    for cell in range(len(values)):
        centred[cell] = values[cell] - values[pivot]
    total = square = sums[pivot] = squares[pivot] = 0.0
    for back in range(pivot):
        at = uint64(pivot - 1 - back)
        total, square = total + centred[at], square + centred[at] * centred[at]
        sums[at], squares[at] = total, square
    total = square = 0.0
    for cell in range(pivot, len(values)):
        value = centred[uint64(cell)]
        total, square = total + value, square + value * value
        sums[uint64(cell + 1)], squares[uint64(cell + 1)] = total, square


@inlined
def _cross_outwards(scratch: np.ndarray, pivot: int, stop: int, lag: int) -> None:
    """The same for the products at four lags. Sums that reach past the data are never used."""
    x, y0, y1 = scratch[_X], scratch[_Y, lag:], scratch[_Y, lag + 1 :]
    y2, y3 = scratch[_Y, lag + 2 :], scratch[_Y, lag + 3 :]
    c0, c1, c2, c3 = scratch[_CROSS], scratch[_CROSS + 1], scratch[_CROSS + 2], scratch[_CROSS + 3]
    s0 = s1 = s2 = s3 = c0[pivot] = c1[pivot] = c2[pivot] = c3[pivot] = 0.0
    for back in range(pivot):
        at = uint64(pivot - 1 - back)
        u = x[at]
        s0, s1, s2, s3 = s0 + u * y0[at], s1 + u * y1[at], s2 + u * y2[at], s3 + u * y3[at]
        c0[at], c1[at], c2[at], c3[at] = s0, s1, s2, s3
    s0 = s1 = s2 = s3 = 0.0
    for cell in range(pivot, stop):
        at, after = uint64(cell), uint64(cell + 1)
        u = x[at]
        s0, s1, s2, s3 = s0 + u * y0[at], s1 + u * y1[at], s2 + u * y2[at], s3 + u * y3[at]
        c0[after], c1[after], c2[after], c3[after] = s0, s1, s2, s3


@inlined
def _moments(
    scratch: np.ndarray, cross: np.ndarray, start: int, lag: int, n: int
) -> tuple[float, float, float]:
    """n times the two variances and the covariance, of the n cells that overlap."""
    sum_x, squares_x = scratch[_SUM_X], scratch[_SQUARES_X]
    sum_y, squares_y = scratch[_SUM_Y], scratch[_SQUARES_Y]
    stop, start_y, stop_y = start + uint64(n), start + uint64(lag), start + uint64(lag + n)
    sx, sy, share = sum_x[start] + sum_x[stop], sum_y[start_y] + sum_y[stop_y], 1 / n
    mean_x = sx * share
    vx = squares_x[start] + squares_x[stop] - sx * mean_x
    vy = squares_y[start_y] + squares_y[stop_y] - sy * sy * share
    return vx, vy, cross[start] + cross[stop] - mean_x * sy


@inlined
def _comes_near(
    scratch: np.ndarray, cross: np.ndarray, lag: int, windows: int, search: Search
) -> bool:
    """Whether |r| all but reaches the threshold in any of these windows, a cell apart."""
    n, least = search.length + search.max_lag - lag, search.threshold**2 - _NEAR
    count = 0
    for window in range(windows):
        vx, vy, covariance = _moments(scratch, cross, uint64(window), lag, n)
        count += covariance * covariance >= least * vx * vy
    return count > 0


@inlined
def _weigh(
    scratch: np.ndarray,
    cross: np.ndarray,
    lag: int,
    windows: int,
    step: int,
    flat: tuple[float, float],
    search: Search,
    best: np.ndarray,
) -> None:
    """Hold one lag against each window's best so far. Squares of r spare the roots."""
    n = search.length + search.max_lag - lag
    strengths, codes = best[0], best[1]
    flat_x, flat_y = n * flat[0], n * flat[1]
    for window in range(windows):
        vx, vy, covariance = _moments(scratch, cross, uint64(window * step), lag, n)
        square = covariance * abs(covariance) / (vx * vy)
        strength = max(search.side * square, search.other_side * square)
        old, old_code = strengths[window], codes[window]
        wins = (strength > old + 2 * TIE) & (vx > flat_x) & (vy > flat_y)
        # Adding 0 keeps the compiler from a masked store, which is very slow on some processors.
        strengths[window] = (strength if wins else old) + 0.0
        codes[window] = np.copysign(lag + 1.0, covariance) if wins else old_code
