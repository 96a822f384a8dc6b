"""Exact float64 arithmetic. Every r that is reported comes from here, however it was found.

Only the plain sums may be reordered by the compiler: a difference must be taken before it is
summed, or a large offset would swamp it.
"""

import math

import numpy as np

from streamcube.mining.ranks import FLAT
from streamcube.reduction import simd
from streamcube.reduction.compiling import entry, helper, inlined, summing

_TINY = 1e-290
_ROUNDING = 1e-14
_LANES = 8
_load, _, _spread = simd.vectors(np.float64, _LANES, step=_LANES)


@inlined
def _dot(x: np.ndarray, y: np.ndarray) -> float:
    """Left to the compiler, a short product spends most of its time on the cells left over."""
    even = odd = _spread(0)
    whole, rest = len(x) // _LANES, 0.0
    for at in range(0, whole - 1, 2):
        even, odd = even + _load(x, at) * _load(y, at), odd + _load(x, at + 1) * _load(y, at + 1)
    if whole % 2:
        even = even + _load(x, whole - 1) * _load(y, whole - 1)
    for cell in range(np.uint64(whole * _LANES), np.uint64(len(x))):
        rest += x[cell] * y[cell]
    return simd.total(even + odd) + rest


@summing
def _sum_and_size(x: np.ndarray) -> tuple[float, float]:
    total = size = 0.0
    for cell in range(len(x)):
        total += x[cell]
        size += abs(x[cell])
    return total, size


@helper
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
    if not max(FLAT * abs(first) * count, _TINY) < size < np.inf:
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


@entry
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
            before = 0.0
            for cell in range(1, length):
                before = own[cell - 1] if x[cell - 1] == x[cell - 1] else before
                memory[row] += before * own[cell] if x[cell - 1] != x[cell - 1] else 0.0
            for cell in range(length):
                gaps[row, cell >> 6] |= np.int64(x[cell] != x[cell]) << (cell & 63)


@helper
def _rank_again(x: np.ndarray, tally: np.ndarray) -> None:
    """Rank again among the cells that are left, by counting. Tied ranks share their whole part."""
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


@helper
def _passing(r: float, side: int, cut: float) -> float:
    """Give r if it reaches the cut, or else NaN. A `side` of 0 takes its size."""
    strength = r * side if side else abs(r)
    if not strength >= cut - _ROUNDING:
        return np.nan
    if abs(r) > 1 - _ROUNDING:
        return math.copysign(1.0, r)
    return math.copysign(cut, r) if strength < cut else r  # ranks often hit a threshold exactly


@entry
def correlate(
    keys: np.ndarray,
    unit: np.ndarray,
    counts: np.ndarray,
    gaps: np.ndarray,
    side: int,
    cuts: np.ndarray,
    found: tuple[np.ndarray, ...],
) -> tuple[int, int]:
    """Write a, b, r and n of the pairs `a << 32 | b` that reach their cut.

    Those whose gaps differ are written with an n of 0. Returns how many there are of all, and of
    those.
    """
    firsts, seconds, rs, ns = found
    kept = unlike = 0
    for key in keys:
        # Unsigned numbers spare the kernel Python's rule for negative indices.
        a, b, at = np.uint32(key >> 32), np.uint32(key & 0xFFFFFFFF), np.uint64(kept)
        n = np.uint32(counts[a])
        is_alike = n == counts[b]
        if is_alike and n < unit.shape[1]:
            for word in range(gaps.shape[1]):
                is_alike &= gaps[a, word] == gaps[b, word]
        r = _passing(_dot(unit[a], unit[b]), side, cuts[n]) if is_alike else 0.0
        firsts[at], seconds[at], rs[at], ns[at] = a, b, r, n if is_alike else 0
        kept, unlike = kept + (r == r), unlike + (not is_alike)
    return kept, unlike


@entry
def correlate_unlike(
    values: np.ndarray,
    offset: int,
    method: tuple[bool, bool],
    side: int,
    cuts: np.ndarray,
    spare: np.ndarray,
    found: tuple[np.ndarray, ...],
) -> int:
    """Settle the pairs that `correlate` left, over their shared cells. Returns how many remain.

    `method` is whether to centre, and whether values are ranks. `spare` is (4, length + 1).
    """
    (firsts, seconds, rs, ns), (centre, ranked) = found, method
    length, kept = spare.shape[1] - 1, 0
    shared = spare[2][:length]
    for pair in range(len(rs)):
        a, b, r, n = firsts[pair], seconds[pair], rs[pair], np.int64(ns[pair])
        if not n:
            n = length
            for which in range(2):
                own, other = values[b if which else a], values[a if which else b]
                x, y = own[offset : offset + length], other[offset : offset + length]
                for cell in range(length):
                    shared[cell] = x[cell] if y[cell] == y[cell] else np.nan
                if ranked:
                    _rank_again(shared, spare[3])
                n = min(n, _to_unit(shared, spare[which][:length], centre)[0])
            r = _passing(_dot(spare[0][:length], spare[1][:length]), side, cuts[n])
        firsts[kept], seconds[kept], rs[kept], ns[kept] = a, b, r, n
        kept += r == r
    return kept
