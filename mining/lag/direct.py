"""Direct sums: each lag of each window on its own, skipping those that a bound rules out."""

import numpy as np

from streamcube.mining.lag.search import (
    JITTER,
    TIE,
    Candidates,
    LagSearch,
    Scores,
    next_lag,
    shares_enough,
)
from streamcube.reduction.compiling import entry, helper, summing

_NO_BOUNDS = np.empty((0, 2, 0))


def direct_scores(
    values: np.ndarray,
    pairs: Candidates,
    starts: range,
    search: LagSearch,
    bounds: np.ndarray = _NO_BOUNDS,
) -> Scores:
    """Score the windows of (series, cells) that begin at the columns `starts`.

    `bounds` (pairs * windows, leader, lag) holds the most that each strength can be.
    """
    columns = np.arange(starts.start, starts.stop, starts.step)
    scores = Scores.failing(len(pairs), len(columns))
    _score_directly(values, pairs.arrays, columns, search, bounds, scores)
    return scores


@entry
def _score_directly(
    values: np.ndarray,
    pairs: tuple[np.ndarray, ...],
    columns: np.ndarray,
    search: LagSearch,
    bounds: np.ndarray,
    scores: Scores,
) -> None:
    (a, b, bands), width = pairs, search.length + search.max_lag
    for pair in range(len(a)):
        for window in range(len(columns)):
            start, item = columns[window], pair * len(columns) + window
            x, y = values[a[pair], start : start + width], values[b[pair], start : start + width]
            floor, best = search.threshold - TIE, -np.inf
            # No lag can win that is weaker than the most promising one.
            tried = _most_promising(bounds[item], floor, search) if len(bounds) else (-1, 0)
            known = _at_lag(x, y, tried[0], tried[1], search) if tried[0] >= 0 else (best, 0.0, 0.0)
            if known[0] - 4 * TIE > floor:
                floor = known[0] - 4 * TIE
            either = np.int64(bands[pair, 0] | bands[pair, 1])
            lag = next_lag(either, search.min_lag, search)
            while lag <= search.max_lag:
                for leader in range(2 if lag else 1):
                    if len(bounds):
                        most = bounds[item, leader, lag]
                        if most < floor or most < best + TIE:
                            continue
                    if not bands[pair, leader] >> (lag >> search.band_shift) & 1:
                        continue
                    is_known = leader == tried[0] and lag == tried[1]
                    strength, r, n = known if is_known else _at_lag(x, y, leader, lag, search)
                    if strength >= floor and strength > best + TIE:
                        best, scores.lag[pair, window] = strength, -lag if leader else lag
                        scores.r[pair, window], scores.n[pair, window] = r, n
                lag = next_lag(either, lag + 1, search)


@helper
def _most_promising(bounds: np.ndarray, floor: float, search: LagSearch) -> tuple[int, int]:
    """The leader and lag with the highest bound. The leader is -1 if none is above `floor`."""
    found = -1, 0
    for lag in range(search.min_lag, search.max_lag + 1):
        for leader in range(2 if lag else 1):
            if bounds[leader, lag] > floor:
                floor, found = bounds[leader, lag], (leader, lag)
    return found


@helper
def _at_lag(
    x: np.ndarray, y: np.ndarray, leader: int, lag: int, search: LagSearch
) -> tuple[float, float, float]:
    """The strength, Pearson's r and its cells. NaN if those are too few, or either side is flat."""
    windows = x, y
    if leader:
        x, y = y, x
    x, y = x[: len(x) - lag], y[lag:]
    first = 0
    while first < len(x) - 1 and np.isnan(x[first] + y[first]):
        first += 1
    # Measured from one of its own cells, a series loses its offset, and a flat one is all 0.
    from_x, from_y = x[first], y[first]
    n, sx, sy, sxx, syy, sxy = _whole_sums(x, y, from_x, from_y)
    scale_x = scale_y = 1.0
    for remedy in range(3):  # for gaps, for extreme sizes, and for a first cell that is an outlier
        fits = (sxx > 1e-200) & (sxx < 1e200) & (syy > 1e-200) & (syy < 1e200)
        is_lopsided = (sx * sx > 0.99 * n * sxx) | (sy * sy > 0.99 * n * syy)
        if fits and not is_lopsided:
            break
        if remedy == 1 and not fits:
            scale_x, scale_y = _scale(x, y), _scale(y, x)
            from_x, from_y = from_x * scale_x, from_y * scale_y
        elif remedy == 2 and is_lopsided:
            from_x, from_y = from_x + sx / n, from_y + sy / n
        elif remedy:
            continue
        n, sx, sy, sxx, syy, sxy = _shared_sums(x, y, from_x, from_y, scale_x, scale_y)
    if not shares_enough(n, windows[0], windows[1], search):
        return np.nan, np.nan, n
    vx, vy = sxx - sx * sx / n, syy - sy * sy / n
    varies = (vx > n * (JITTER * from_x) ** 2) & (vy > n * (JITTER * from_y) ** 2)
    if not varies:
        return np.nan, np.nan, n
    r = (sxy - sx * sy / n) / (np.sqrt(vx) * np.sqrt(vy))
    r = np.copysign(1.0, r) if abs(r) > 1 - 1e-14 else r
    return (search.side * r if search.side == search.other_side else abs(r)), r, n


@summing
def _whole_sums(x: np.ndarray, y: np.ndarray, from_x: float, from_y: float) -> tuple[float, ...]:
    sx = sy = sxx = syy = sxy = 0.0
    for cell in range(len(x)):
        u, v = x[cell] - from_x, y[cell] - from_y
        sx, sy, sxx, syy, sxy = sx + u, sy + v, sxx + u * u, syy + v * v, sxy + u * v
    return float(len(x)), sx, sy, sxx, syy, sxy


@summing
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


@helper
def _scale(x: np.ndarray, partner: np.ndarray) -> float:
    """A power of two that keeps the squares of x within the range of floats."""
    largest = 0.0
    for cell in range(len(x)):
        if abs(x[cell]) > largest and not np.isnan(partner[cell]):
            largest = abs(x[cell])
    return np.exp2(-np.floor(np.log2(largest + 1e-301)))
