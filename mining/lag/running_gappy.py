"""Running sums in a block with gaps, where each lag has shared cells and sums of its own."""

import numpy as np
from numba import uint64

from streamcube.mining.lag.compiled import inlined
from streamcube.mining.lag.search import JITTER, TIE, Lead, Search
from streamcube.reduction.compiling import helper


@helper
def lead_with_gaps(lead: Lead, search: Search, scratch: np.ndarray, best: np.ndarray) -> None:
    """Each side of the pivot is measured from its own nearest cell that both series have."""
    x, y, bands, pivot, windows = lead
    for lag in range(search.min_lag, search.max_lag + 1):
        if not bands >> (lag >> search.band_shift) & 1:
            continue
        later = y[lag:]
        left = _sum_leftwards(x, later, pivot, scratch)
        right = left
        n = sx = sy = sxx = syy = sxy = 0.0
        cell = pivot
        for window in range(windows):
            start = window * search.step
            while cell < start + search.length + search.max_lag - lag:
                u, v = x[uint64(cell)], later[uint64(cell)]
                cell += 1
                if not np.isnan(u + v):
                    right = right if n else (u, v)
                    u, v, n = u - right[0], v - right[1], n + 1
                    sx, sy, sxx, syy, sxy = sx + u, sy + v, sxx + u * u, syy + v * v, sxy + u * v
            cells, square = _joined(scratch, uint64(start), left, right, (n, sx, sy, sxx, syy, sxy))
            strength = max(search.side * square, search.other_side * square)
            if cells >= search.min_overlap and strength > best[0, window] + 2 * TIE:
                best[0, window], best[2, window] = strength, cells
                best[1, window] = np.copysign(lag + 1.0, square)


@helper
def _sum_leftwards(
    x: np.ndarray, y: np.ndarray, pivot: int, sums: np.ndarray
) -> tuple[float, float]:
    """Column i gets the six sums of cells i to pivot - 1. Returns what they are measured from."""
    n = sx = sy = sxx = syy = sxy = from_x = from_y = 0.0
    for back in range(pivot + 1):
        at = uint64(pivot - back)
        if back and not np.isnan(x[at] + y[at]):
            if not n:
                from_x, from_y = x[at], y[at]
            u, v, n = x[at] - from_x, y[at] - from_y, n + 1
            sx, sy, sxx, syy, sxy = sx + u, sy + v, sxx + u * u, syy + v * v, sxy + u * v
        sums[0, at], sums[1, at], sums[2, at] = n, sx, sy
        sums[3, at], sums[4, at], sums[5, at] = sxx, syy, sxy
    return from_x, from_y


@inlined
def _joined(
    sums: np.ndarray,
    start: int,
    left: tuple[float, float],
    right: tuple[float, float],
    right_sums: tuple[float, ...],
) -> tuple[float, float]:
    """n, and r times its size, once the left sums are measured from where the right ones are."""
    n, sx, sy, sxx, syy, sxy = right_sums
    count, left_x, left_y = sums[0, start], sums[1, start], sums[2, start]
    dx, dy = left[0] - right[0], left[1] - right[1]
    moved_x, moved_y = left_x + count * dx, left_y + count * dy
    sxx += sums[3, start] + dx * (left_x + moved_x)
    syy += sums[4, start] + dy * (left_y + moved_y)
    sxy += sums[5, start] + dx * left_y + dy * moved_x
    n, sx, sy = n + count, sx + moved_x, sy + moved_y
    vx, vy, covariance = n * sxx - sx * sx, n * syy - sy * sy, n * sxy - sx * sy
    varies = vx > (n * JITTER * right[0]) ** 2 and vy > (n * JITTER * right[1]) ** 2
    return n, covariance * abs(covariance) / (vx * vy) if varies else np.nan
