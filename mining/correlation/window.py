"""One window of many series, ready to be searched, and the exact check of listed pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamcube.mining.correlation import kernels
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs, same_start
from streamcube.mining.correlation.significance import p_values
from streamcube.mining.ranks import average_ranks
from streamcube.reduction.simd import aligned


def keys_of(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A pair of rows as one number, which sorts as the pair does."""
    return a.astype(np.int64) << 32 | b


@dataclass(frozen=True, eq=False)
class Window:
    """The series of one window, standardised."""

    criteria: Criteria
    values: np.ndarray
    """The window is the columns from `offset` on. For Spearman they are ranks."""
    offset: int
    unit: np.ndarray
    """Each series centred (but for cosine) and scaled to length 1, with 0 for gaps."""
    counts: np.ndarray
    """Cells present; 0 for a series that can have no pair, whose other entries mean nothing."""
    norms: np.ndarray
    memory: np.ndarray
    """Each series' autocorrelation from one cell to its next, across gaps."""
    gaps: np.ndarray
    """A bit per cell, in words of 64."""

    @classmethod
    def of(
        cls, criteria: Criteria, values: np.ndarray, offset: int = 0, length: int | None = None
    ) -> "Window":
        rows, length = len(values), length or criteria.length
        if criteria.options.method == "spearman":
            values, offset = average_ranks(values[:, offset : offset + length]), 0
        values = np.require(values, np.float64, ["C", "W"])
        unit, counts = aligned((rows, length), np.float64), np.empty(rows, np.int64)
        gaps = np.zeros((rows, -(-length // 64)), np.int64)
        arrays = (unit, counts, np.empty(rows), np.empty(rows), gaps)
        centre = criteria.options.method != "cosine"
        kernels.standardise(values, offset, centre, min(length, criteria.min_overlap), *arrays)
        return cls(criteria, values, offset, *arrays)

    @property
    def length(self) -> int:
        return self.unit.shape[1]

    @cached_property
    def usable(self) -> np.ndarray:
        return np.flatnonzero(self.counts)

    @cached_property
    def patterns(self) -> np.ndarray:
        """A number per series, equal for those with the same gaps; 0 for none."""
        patterns = np.zeros(len(self.counts), np.int64)
        gappy = np.flatnonzero(self.gaps.any(axis=1))
        if len(gappy):
            patterns[gappy] = 1 + distinct_rows(self.gaps[gappy])[1]
        return patterns

    def verified(self, keys: np.ndarray, side: int | None = None) -> Pairs:
        """Compute r exactly, and keep the pairs that pass; if a `side` is given, with that sign."""
        sides, cuts = self.criteria.options.sides, self.criteria.cuts
        found = tuple(np.empty(len(keys), kind) for kind in (np.int32, np.int32, float, np.int32))
        kept, unlike = kernels.correlate(
            keys, self.unit, self.counts, self.gaps, sum(sides), cuts, found
        )
        if unlike:
            method, spare = self.criteria.options.method, np.empty((4, self.length + 1))
            how, found = (method != "cosine", method == "spearman"), tuple(c[:kept] for c in found)
            kept = kernels.correlate_unlike(
                self.values, self.offset, how, sum(sides), cuts, spare, found
            )
        a, b, r, n = (
            column[:kept] if 2 * kept > len(keys) else column[:kept].copy() for column in found
        )
        if side is not None and len(sides) > 1:
            on_side = (r >= 0) == (side > 0)
            a, b, r, n = a[on_side], b[on_side], r[on_side], n[on_side]
        if unlike and self.criteria.options.min_overlap is None:
            enough = n >= self.criteria.overlap_for(np.minimum(self.counts[a], self.counts[b]))
            a, b, r, n = a[enough], b[enough], r[enough], n[enough]
        return self._tested(a, b, r, n)

    def _tested(self, a: np.ndarray, b: np.ndarray, r: np.ndarray, n: np.ndarray) -> Pairs:
        criteria = self.criteria
        side, threshold = sum(criteria.options.sides), criteria.spec.threshold or 0.0
        p, p_effective = p_values((a, b, r, n), self.memory, side, threshold)
        pairs = Pairs(same_start(0, len(r)), a, b, r, n, p, p_effective)
        return pairs[p_effective <= criteria.spec.alpha] if criteria.test == "effective" else pairs


def distinct_rows(words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A first row for each distinct one, which of them each row is, and how many there are."""
    whole = np.ascontiguousarray(words).view(f"V{words.shape[1] * words.itemsize}").ravel()
    return np.unique(whole, return_index=True, return_inverse=True, return_counts=True)[1:]


def missing_cells(gaps: np.ndarray, length: int) -> np.ndarray:
    """Unpack the bits of gaps to a matrix of 0 and 1."""
    octets = np.ascontiguousarray(gaps, "<i8").view(np.uint8)
    return np.unpackbits(octets, axis=1, count=length, bitorder="little")
