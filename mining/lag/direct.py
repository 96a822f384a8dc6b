"""Direct sums: each lag of each window on its own, skipping those that a bound rules out."""

import numpy as np
from numba import njit

from streamcube.mining.lag.search import JITTER, TIE, Pairs, Scores, Search

_kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
_summing = njit(
    nogil=True, cache=True, error_model="numpy", _nrt=False, fastmath={"reassoc", "contract"}
)


def direct_scores(values: np.ndarray, pairs: Pairs, starts: range, search: Search) -> Scores:
    """`values` is (series, cells), and `starts` the column at which each window begins."""
    scores = Scores.failing(len(pairs), len(starts))
    columns = np.arange(starts.start, starts.stop, starts.step)
    fill_scores(values, pairs, columns, search, np.empty((0, 2, 0)), scores)
    return scores


def fill_scores(
    values: np.ndarray,
    pairs: Pairs,
    columns: np.ndarray,
    search: Search,
    ceilings: np.ndarray,
    scores: Scores,
) -> None:
    """`ceilings` is empty, or (pairs * windows, leader, lag): the most each strength can be."""
    _fill(values, pairs.a, pairs.b, pairs.bands, columns, search, ceilings, *scores)


@_kernel
def _fill(
    values: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    bands: np.ndarray,
    columns: np.ndarray,
    search: Search,
    ceilings: np.ndarray,
    best_r: np.ndarray,
    best_lag: np.ndarray,
    best_n: np.ndarray,
) -> None:
    width = search.length + search.max_lag
    for pair in range(len(a)):
        for window, start in enumerate(columns):
            x = values[a[pair], start : start + width]
            y = values[b[pair], start : start + width]
            item = pair * len(columns) + window
            floor, best = search.threshold - TIE, -np.inf
            if len(ceilings):
                floor = _raised_floor(x, y, ceilings[item], floor, search)
            for lag in range(search.min_lag, search.max_lag + 1):
                for leader in range(2 if lag else 1):
                    if not bands[pair, leader] >> (lag >> search.band_shift) & 1:
                        continue
                    if len(ceilings) and ceilings[item, leader, lag] < max(floor, best + TIE):
                        continue
                    r, n = _at_lag(x, y, leader, lag)
                    strength = max(search.side * r, search.other_side * r)
                    if n >= search.min_overlap and strength >= floor and strength > best + TIE:
                        best = strength
                        best_r[pair, window], best_n[pair, window] = r, n
                        best_lag[pair, window] = -lag if leader else lag


@_kernel
def _raised_floor(
    x: np.ndarray, y: np.ndarray, ceilings: np.ndarray, floor: float, search: Search
) -> float:
    """No lag can win that is weaker than the most promising one."""
    highest, its_leader, its_lag = floor, -1, 0
    for leader in range(2):
        for lag in range(search.min_lag, search.max_lag + 1):
            if ceilings[leader, lag] > highest:
                highest, its_leader, its_lag = ceilings[leader, lag], leader, lag
    if its_leader < 0:
        return floor
    r, n = _at_lag(x, y, its_leader, its_lag)
    raised = max(search.side * r, search.other_side * r) - 4 * TIE
    return raised if n >= search.min_overlap and raised > floor else floor


@_kernel
def _at_lag(x: np.ndarray, y: np.ndarray, leader: int, lag: int) -> tuple[float, float]:
    """Pearson's r and its number of cells. r is NaN if either side is flat."""
    if leader:
        x, y = y, x
    x, y = x[: len(x) - lag], y[lag:]
    first = 0
    while first < len(x) - 1 and np.isnan(x[first] + y[first]):
        first += 1
    # Measured from one of its own cells, a series loses its offset, and a flat one is all 0.
    from_x, from_y = x[first], y[first]
    n, sx, sy, sxx, syy, sxy = _whole_sums(x, y, from_x, from_y)
    is_lopsided = sx * sx > 0.99 * n * sxx or sy * sy > 0.99 * n * syy
    if is_lopsided or not (1e-200 < sxx < 1e200 and 1e-200 < syy < 1e200):
        scale_x = scale_y = 1.0
        n, sx, sy, sxx, syy, sxy = _shared_sums(x, y, from_x, from_y, scale_x, scale_y)
        if not (1e-200 < sxx < 1e200 and 1e-200 < syy < 1e200):
            scale_x, scale_y = _scale(x, y), _scale(y, x)
            from_x, from_y = from_x * scale_x, from_y * scale_y
            n, sx, sy, sxx, syy, sxy = _shared_sums(x, y, from_x, from_y, scale_x, scale_y)
        if sx * sx > 0.99 * n * sxx or sy * sy > 0.99 * n * syy:  # that cell was an outlier
            from_x, from_y = from_x + sx / n, from_y + sy / n
            n, sx, sy, sxx, syy, sxy = _shared_sums(x, y, from_x, from_y, scale_x, scale_y)
    vx, vy = sxx - sx * sx / n, syy - sy * sy / n
    if not (vx > n * (JITTER * from_x) ** 2 and vy > n * (JITTER * from_y) ** 2):
        return np.nan, n
    r = (sxy - sx * sy / n) / (np.sqrt(vx) * np.sqrt(vy))
    return (np.sign(r) if abs(r) > 1 - 1e-14 else r), n


@_summing
def _whole_sums(x: np.ndarray, y: np.ndarray, from_x: float, from_y: float) -> tuple[float, ...]:
    sx = sy = sxx = syy = sxy = 0.0
    for cell in range(len(x)):
        u, v = x[cell] - from_x, y[cell] - from_y
        sx, sy, sxx, syy, sxy = sx + u, sy + v, sxx + u * u, syy + v * v, sxy + u * v
    return float(len(x)), sx, sy, sxx, syy, sxy


@_summing
def _shared_sums(
    x: np.ndarray, y: np.ndarray, from_x: float, from_y: float, scale_x: float, scale_y: float
) -> tuple[float, ...]:
    n = sx = sy = sxx = syy = sxy = 0.0
    for cell in range(len(x)):
        both = (x[cell] == x[cell]) & (y[cell] == y[cell])
        u = x[cell] * scale_x - from_x if both else 0.0
        v = y[cell] * scale_y - from_y if both else 0.0
        n += 1.0 if both else 0.0
        sx, sy, sxx, syy, sxy = sx + u, sy + v, sxx + u * u, syy + v * v, sxy + u * v
    return n, sx, sy, sxx, syy, sxy


@_kernel
def _scale(x: np.ndarray, partner: np.ndarray) -> float:
    """A power of two that keeps the squares of x within the range of floats."""
    largest = 0.0
    for cell in range(len(x)):
        if abs(x[cell]) > largest and not np.isnan(partner[cell]):
            largest = abs(x[cell])
    return 2.0 ** -max(np.floor(np.log2(largest)), -1000.0)
