"""Found pairs as arrays, and the choices that take a window's other pairs into account."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamcube.cube.tasks import grouped
from streamcube.mining.options import PairOptions
from streamcube.reduction.arrays import run_starts

BYTES_PER_PAIR = 220
"""At the peak, on the way to a frame."""
FEWER = (
    "Raise the threshold, keep fewer pairs with top=, of= or same=, ask for .groups(), "
    "or materialize the pairs (without fdr) and use sql()."
)
_TYPES = (np.int64, np.int32, np.int32, np.float64, np.int32, np.float64, np.float64)


@dataclass(frozen=True)
class Pairs:
    """Columns of correlated pairs. `a` and `b` are rows of the view's matrix."""

    start: np.ndarray
    """The position of the first cell of each pair's window."""
    a: np.ndarray
    b: np.ndarray
    r: np.ndarray
    n: np.ndarray
    p: np.ndarray
    p_effective: np.ndarray

    def __len__(self) -> int:
        return len(self.r)

    def __getitem__(self, rows: np.ndarray | slice) -> "Pairs":
        start, *others = vars(self).values()
        others = [column[rows] for column in others]
        start = same_start(start[0], len(others[0])) if self._is_one_window else start[rows]
        return Pairs(start, *others)

    @classmethod
    def concat(cls, parts: Iterable["Pairs"]) -> "Pairs":
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls(*(np.empty(0, kind) for kind in _TYPES))
        starts, *others = zip(*(vars(part).values() for part in parts), strict=True)
        is_same = all(part._is_one_window and part.start[0] == starts[0][0] for part in parts)
        start = same_start(starts[0][0], sum(map(len, parts))) if is_same else np.hstack(starts)
        return cls(start, *map(np.concatenate, others))

    def in_window(self, start: int) -> "Pairs":
        return replace(self, start=same_start(start, len(self)))

    @property
    def _is_one_window(self) -> bool:
        """Whether `start` is known to be a `same_start`, which need not be copied or compared."""
        return len(self) > 0 and not self.start.strides[0]

    @property
    def _is_ordered(self) -> bool:
        follows = self.b[1:] >= self.b[:-1]
        for column in (self.a,) if self._is_one_window else (self.a, self.start):
            follows = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & follows)
        return bool(follows.all())

    def ordered(self) -> "Pairs":
        """Sort by window, `a` and `b`. It is quick on runs that are in order already."""
        if self._is_ordered:
            return self
        if self._is_one_window:
            return self[np.argsort(self.a.astype(np.int64) << 32 | self.b, kind="stable")]
        first, width = int(self.start.min()), int(max(self.a.max(), self.b.max())) + 1
        if (int(self.start.max()) - first + 1) * width**2 >= 2**63:
            return self[np.lexsort((self.b, self.a, self.start))]
        keys = ((self.start - first) * width + self.a) * width + self.b
        return self[np.argsort(keys, kind="stable")]

    def distinct(self) -> "Pairs":
        """Sort, and keep each pair once, with `a` before `b`."""
        a, b = np.minimum(self.a, self.b), np.maximum(self.a, self.b)
        pairs = replace(self, a=a, b=b).ordered()
        return pairs[run_starts(pairs.start, pairs.a, pairs.b)]


def same_start(start: int, pairs: int) -> np.ndarray:
    """The first column of one window's pairs. It takes no memory, and cannot be written."""
    return np.ndarray(pairs, np.int64, np.int64(start).tobytes(), strides=(0,))


def partner_ranks(pairs: Pairs, options: PairOptions) -> np.ndarray:
    """Rank each pair among those of its `a`, from 0. Ties go by natural order."""
    strength = np.round(options.strength(pairs.r), 12)  # rounding must not decide a tie
    order = np.lexsort((pairs.b, -strength, pairs.a, pairs.start))
    firsts = run_starts(pairs.start[order], pairs.a[order])
    ranks = np.empty(len(pairs), np.int64)
    ranks[order] = np.arange(len(pairs)) - np.repeat(firsts, np.diff(firsts, append=len(pairs)))
    return ranks


def strongest(pairs: Pairs, options: PairOptions, of: np.ndarray | None) -> Pairs:
    """Keep the pairs among the `top` of either series; with `of`, of one that it marks."""
    if options.top is None:
        return pairs
    pairs = pairs.distinct()
    both_ways = _both_ways(pairs)
    is_kept = partner_ranks(both_ways, options) < options.top
    if of is not None:
        is_kept &= of[both_ways.a]
    return pairs[is_kept[: len(pairs)] | is_kept[len(pairs) :]]


def thinned(
    found: Iterable[Pairs], options: PairOptions, of: np.ndarray | None, series: int
) -> Pairs:
    """The `strongest` of one window's pairs, in little memory however many they are."""
    assert options.top is not None
    floors = np.full(series, -np.inf) if of is None else np.where(of, -np.inf, np.inf)
    best = Pairs.concat([])
    contenders = (
        pairs[options.strength(pairs.r) >= np.minimum(floors[pairs.a], floors[pairs.b])]
        for pairs in found
    )
    for more in grouped(contenders, len, 4 * series * options.top):
        best = strongest(Pairs.concat([best, *more]), options, of)
        both_ways = _both_ways(best)
        last = both_ways[partner_ranks(both_ways, options) == options.top - 1]
        floors[last.a] = np.maximum(floors[last.a], options.strength(last.r) - 2e-12)
    return best


def _both_ways(pairs: Pairs) -> Pairs:
    return Pairs.concat([pairs, replace(pairs, a=pairs.b, b=pairs.a)])


def named_first(pairs: Pairs, of: np.ndarray | None) -> Pairs:
    """With the series that `of` marks as `a`; of two such, the first in natural order."""
    if of is None:
        return pairs
    low, high = np.minimum(pairs.a, pairs.b), np.maximum(pairs.a, pairs.b)
    return replace(pairs, a=np.where(of[low], low, high), b=np.where(of[low], high, low))


def discoveries(pairs: Pairs, tests: int, alpha: float, *, effective: bool) -> Pairs:
    """Benjamini and Hochberg's step-up rule, for each sign, on all of a window's p <= alpha."""
    p = pairs.p_effective if effective else pairs.p
    kept = np.zeros(len(pairs), dtype=bool)
    for side in (pairs.r >= 0, pairs.r < 0):
        ascending = np.sort(p[side])
        passing = ascending[ascending * tests <= alpha * np.arange(1, len(ascending) + 1)]
        kept |= side & (p <= passing.max(initial=-1.0))
    return pairs[kept]
