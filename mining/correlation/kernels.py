"""Exact float64 arithmetic. Every r that is reported comes from here, however it was found.

Only the plain sums may be reordered by the compiler: a difference must be taken before it is
summed, or a large offset would swamp it.
"""

import math

import numpy as np
from numba import njit

_FLAT = 2.0**-50  # means of equal readings can differ in their last bits
_TINY = 1e-290
_ROUNDING = 1e-14

_kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
_helper = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
_summing = njit(
    fastmath={"reassoc", "contract"}, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@_summing
def _dot(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for cell in range(len(x)):
        total += x[cell] * y[cell]
    return total


@_summing
def _sum_and_size(x: np.ndarray) -> tuple[float, float]:
    total = size = 0.0
    for cell in range(len(x)):
        total += x[cell]
        size += abs(x[cell])
    return total, size


@_helper
def _to_unit(x: np.ndarray, unit: np.ndarray, centre: bool) -> tuple[int, float]:
    """Scale `x` to length 1, with 0 for gaps. Returns its cells, or 0 if flat, and its norm."""
    first = np.nan
    for cell in range(len(x)):
        first = x[cell]
        if first == first:
            break
    count = 0
    for cell in range(len(x)):
        present = x[cell] == x[cell]
        count += present
        unit[cell] = x[cell] - first if present else 0.0
    total, size = _sum_and_size(unit)
    if not max(_FLAT * abs(first) * count, _TINY) < size < np.inf:
        return 0, 0.0
    mean = total / count if centre else -first
    size = max(size, abs(mean))
    scale = 1 / size  # keeps the squares from overflowing
    for cell in range(len(x)):
        unit[cell] = (unit[cell] - mean) * scale if x[cell] == x[cell] else 0.0
    norm = math.sqrt(_dot(unit, unit))
    scale = 1 / norm
    for cell in range(len(x)):
        unit[cell] *= scale
    return count, norm * size


@_kernel
def standardise(
    values: np.ndarray,
    offset: int,
    centre: bool,
    least: int,
    unit: np.ndarray,
    counts: np.ndarray,
    norms: np.ndarray,
    memory: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Fill in a `Window`, from the columns of `values` at `offset`. `gaps` starts as zeros."""
    length = unit.shape[1]
    for row in range(len(unit)):
        x, own = values[row][offset : offset + length], unit[row]
        count, norms[row] = _to_unit(x, own, centre)
        counts[row] = count if count >= least else 0
        memory[row] = _dot(own[1:], own[:-1]) if count else 0.0
        if 0 < count < length:
            for cell in range(length):
                gaps[row, cell >> 6] |= np.int64(x[cell] != x[cell]) << (cell & 63)


@_kernel
def average_ranks(values: np.ndarray, order: np.ndarray, ranks: np.ndarray) -> None:
    """`order` sorts each row, gaps last. `ranks` starts as NaN. Flat rows stay so."""
    for row in range(len(values)):
        x, by_value = values[row], order[row]
        count = len(x)
        while count and np.isnan(x[by_value[count - 1]]):
            count -= 1
        if not count or x[by_value[count - 1]] - x[by_value[0]] <= _FLAT * abs(x[by_value[0]]):
            continue
        start = 0
        for stop in range(1, count + 1):
            if stop == count or x[by_value[stop]] != x[by_value[start]]:
                for place in range(start, stop):
                    ranks[row, by_value[place]] = (start + stop + 1) / 2
                start = stop


@_helper
def _rank_again(x: np.ndarray, tally: np.ndarray) -> None:
    """Ranks among the cells that are left, by counting. Tied ranks share their whole part."""
    for slot in range(len(tally)):
        tally[slot] = 0.0
    for cell in range(len(x)):
        if x[cell] == x[cell]:
            tally[int(x[cell])] += 1.0
    below = 0.0
    for slot in range(len(tally)):
        ties = tally[slot]
        tally[slot] = below + (ties + 1) / 2
        below += ties
    for cell in range(len(x)):
        if x[cell] == x[cell]:
            x[cell] = tally[int(x[cell])]


@_helper
def _shared_unit(
    x: np.ndarray, other: np.ndarray, centre: bool, ranked: bool, spare: np.ndarray, which: int
) -> int:
    """`x` over the cells that `other` has too, at unit length in `spare[which]`."""
    shared = spare[2][: len(x)]
    for cell in range(len(x)):
        shared[cell] = x[cell] if other[cell] == other[cell] else np.nan
    if ranked:
        _rank_again(shared, spare[3])
    return _to_unit(shared, spare[which][: len(x)], centre)[0]


@_kernel
def correlate(
    keys: np.ndarray,
    values: np.ndarray,
    offset: int,
    unit: np.ndarray,
    counts: np.ndarray,
    gaps: np.ndarray,
    centre: bool,
    ranked: bool,
    side: int,
    cuts: np.ndarray,
    spare: np.ndarray,
    found: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Write a, b, r and n of the pairs `a << 32 | b` that reach their cut, and count them.

    A `side` of 0 takes the size of r. `spare` is (4, length + 1).
    """
    firsts, seconds, rs, ns = found
    length, kept = unit.shape[1], 0
    for key in keys:
        a, b = key >> 32, key & 0xFFFFFFFF
        n = counts[a]
        alike = n == counts[b]
        if alike and n < length:
            for word in range(gaps.shape[1]):
                alike &= gaps[a, word] == gaps[b, word]
        if alike:
            x, y = unit[a], unit[b]
        else:
            x, y = values[a][offset : offset + length], values[b][offset : offset + length]
            n = min(
                _shared_unit(x, y, centre, ranked, spare, np.int64(0)),
                _shared_unit(y, x, centre, ranked, spare, np.int64(1)),
            )
            x, y = spare[0][:length], spare[1][:length]
        r = _dot(x, y)
        strength = r * side if side else abs(r)
        if not strength >= cuts[n] - _ROUNDING:
            continue
        if abs(r) > 1 - _ROUNDING:
            r = math.copysign(1.0, r)
        elif strength < cuts[n]:  # ranks and counts often hit a threshold exactly
            r = math.copysign(cuts[n], r)
        firsts[kept], seconds[kept], rs[kept], ns[kept] = a, b, r, n
        kept += 1
    return kept


@_kernel
def p_values(
    found: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    memory: np.ndarray,
    side: int,
    threshold: float,
    p: np.ndarray,
    p_effective: np.ndarray,
) -> None:
    """Normal tails for Fisher's z over the threshold's, with n and with the effective n."""
    firsts, seconds, rs, ns = found
    odds = (1 - threshold) / (1 + threshold)
    for pair in range(len(rs)):  # a loop for each call, so that the processor overlaps them
        strength = rs[pair] * side if side else abs(rs[pair])
        p_effective[pair] = 0.5 * math.log(odds * (1 + strength) / (1 - strength))
    for pair in range(len(rs)):
        p[pair] = _tail(p_effective[pair], float(ns[pair]))
    for pair in range(len(rs)):
        product = memory[firsts[pair]] * memory[seconds[pair]]
        fewer = ns[pair] * (1 - product) / (1 + product)
        p_effective[pair] = _tail(p_effective[pair], fewer) if product > 0 else p[pair]


@_helper
def _tail(excess: float, n: float) -> float:
    return 0.5 * math.erfc(excess * math.sqrt((n - 3) / 2)) if n > 3 else 1.0
