"""Cross sums from the FFT, which put a bound on each lag's strength.

Each overlap is given its own mean and variance. Rounding is relative to the whole window, spikes
included, so the lags that can still win are then summed directly.
"""

import numpy as np

from streamcube.cube.tasks import batch_slices
from streamcube.mining.lag.direct import direct_scores
from streamcube.mining.lag.search import Candidates, LagSearch, Scores
from streamcube.reduction.compiling import entry, inlined, summing, worth_compiling

_CELLS_AT_ONCE = 1 << 15


def is_worth_compiling(seconds: float) -> bool:
    """Whether this process has spent long enough on direct sums to compile their bounds."""
    return worth_compiling(_standardize, seconds)


def fourier_scores(
    values: np.ndarray, pairs: Candidates, starts: range, search: LagSearch
) -> Scores:
    """Score windows with bounds from the FFT. It suits long lags in windows far apart."""
    from scipy.fft import next_fast_len

    size = next_fast_len(search.width + search.max_lag, real=True)
    scores = Scores.failing(len(pairs), len(starts))
    items = max(4, _CELLS_AT_ONCE // size)
    for rows in batch_slices(len(pairs), items // len(starts)):
        for some in batch_slices(len(starts), items):
            bounds = _fourier_bounds(values, pairs[rows], starts[some], search, size)
            scores.put(
                (rows, some), direct_scores(values, pairs[rows], starts[some], search, bounds)
            )
    return scores


def cross_sums(x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """Sums of x[i] * y[i + lag] along the last axis, with negative lags counted from the end."""
    from scipy.fft import irfft, rfft

    spectrum = rfft(x, size)
    np.conjugate(spectrum, out=spectrum)
    spectrum *= rfft(y, size)
    return irfft(spectrum, size, overwrite_x=True)


def _fourier_bounds(
    values: np.ndarray, pairs: Candidates, starts: range, search: LagSearch, size: int
) -> np.ndarray:
    items, columns = len(pairs) * len(starts), np.array(starts)
    x, y = np.zeros((2, items, size))
    _standardize(values, pairs.a, columns, search.width, x)
    _standardize(values, pairs.b, columns, search.width, y)
    bounds = np.empty((items, 2, search.max_lag + 1))
    if np.isnan(x.sum() + y.sum()):
        _bound_with_gaps(_shared_sums(x, y, search.width), search, bounds)
    else:
        ends = np.empty((2, items, 4, search.max_lag + 1))
        _sum_overlaps(x, search.width, ends[0])
        _sum_overlaps(y, search.width, ends[1])
        _bound_whole(ends, cross_sums(x, y, size), search, bounds)
    return bounds


def _shared_sums(x: np.ndarray, y: np.ndarray, width: int) -> np.ndarray:
    """(6, items, lags): n, the two sums, the two sums of squares, and the cross sum."""
    from scipy.fft import irfft, rfft

    def spectra(values: np.ndarray) -> np.ndarray:
        present = ~np.isnan(values[:, :width])
        filled = np.where(present, values[:, :width], 0.0)
        return rfft(np.stack([present, filled, filled * filled]), x.shape[1])

    products = spectra(x).conj()[[0, 1, 0, 2, 0, 1]] * spectra(y)[[0, 0, 1, 0, 2, 1]]
    return irfft(products, x.shape[1])


@entry
def _standardize(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, width: int, out: np.ndarray
) -> None:
    """Centre each window and give it norm 1, or make it 0 where that cannot be done."""
    for item in range(len(out)):
        start = columns[item % len(columns)]
        window, own = values[rows[item // len(columns)], start : start + width], out[item]
        mean, scale = mean_and_scale(window)
        for cell in range(width):
            is_lost = (scale == 0) & (window[cell] == window[cell])
            own[cell] = 0.0 if is_lost else (window[cell] - mean) * scale


@summing
def mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """What centres the values, and then gives them norm 1. The scale is 0 if none can."""
    n = total = squares = 0.0
    for cell in range(len(values)):
        is_present = values[cell] == values[cell]
        n, total = n + (1.0 if is_present else 0.0), total + (values[cell] if is_present else 0.0)
    mean = total / n
    for cell in range(len(values)):
        value = values[cell] - mean
        squares += value * value if values[cell] == values[cell] else 0.0
    return mean, 1 / np.sqrt(squares) if 1e-200 < squares < 1e200 else 0.0


@entry
def _bound_whole(
    ends: np.ndarray, cross: np.ndarray, search: LagSearch, bounds: np.ndarray
) -> None:
    width = search.length + search.max_lag
    for item in range(len(bounds)):
        for leader in range(2):
            head, tail, own = ends[leader, item], ends[1 - leader, item], bounds[item, leader]
            for lag in range(len(own)):
                own[lag] = cross[item, -lag if leader else lag]
            for lag in range(len(own)):
                sums = head[0, lag], tail[2, lag], head[1, lag], tail[3, lag], own[lag]
                own[lag] = _upper_bound(float(width - lag), sums, search)


@entry
def _sum_overlaps(windows: np.ndarray, width: int, ends: np.ndarray) -> None:
    """Per window and lag: the sum and squares without its last `lag` cells, then its first."""
    for row in range(len(windows)):
        window, sums = windows[row, :width], ends[row]
        head, head_squares = tail, tail_squares = sum_and_squares(window)
        for lag in range(sums.shape[1]):
            sums[0, lag], sums[1, lag] = head, head_squares
            sums[2, lag], sums[3, lag] = tail, tail_squares
            first, last = window[lag], window[width - 1 - lag]
            head, head_squares = head - last, head_squares - last * last
            tail, tail_squares = tail - first, tail_squares - first * first


@summing
def sum_and_squares(window: np.ndarray) -> tuple[float, float]:
    total = squares = 0.0
    for cell in range(len(window)):
        total, squares = total + window[cell], squares + window[cell] * window[cell]
    return total, squares


@entry
def _bound_with_gaps(sums: np.ndarray, search: LagSearch, bounds: np.ndarray) -> None:
    for item in range(len(bounds)):
        for leader in range(2):
            for lag in range(search.max_lag + 1):
                own = sums[:, item, -lag if leader else lag]
                five = own[1], own[2], own[3], own[4], own[5]
                bounds[item, leader, lag] = _upper_bound(np.rint(own[0]), five, search)


@inlined
def _upper_bound(n: float, sums: tuple[float, ...], search: LagSearch) -> float:
    """The most that a lag's strength can be, given sums over windows of norm 1."""
    sx, sy, sxx, syy, sxy = sums
    error, share = 1e-15 * (search.length + search.max_lag + 100), 1 / n
    vx, vy = sxx - sx * sx * share - error, syy - sy * sy * share - error
    covariance = sxy - sx * sy * share
    most = max(search.side * covariance, search.other_side * covariance) + error
    bound = min(max(most, 0.0) / np.sqrt(vx * vy), 1.0) if (vx > 0) & (vy > 0) else 1.0
    return bound if n >= search.min_overlap else -1.0
