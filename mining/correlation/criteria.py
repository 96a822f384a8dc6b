"""What a pair must meet, in the terms that the search uses."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.options import PairOptions


@dataclass(frozen=True, eq=False)
class Criteria:
    options: PairOptions
    length: int
    series: int
    threshold: float | None
    alpha: float
    test: str
    fdr: bool
    basis: str
    of: int | None
    classes: np.ndarray | None
    """For `same`: a pair's series must have equal entries."""

    @classmethod
    def for_spec(
        cls,
        spec: CorrelationSpec,
        shape: tuple[int, int],
        of: int | None,
        classes: np.ndarray | None,
    ) -> "Criteria":
        series, length = shape
        test = "none" if spec.threshold is None else spec.test
        levels = (spec.threshold, spec.alpha, test, spec.fdr)
        return cls(spec.options, length, series, *levels, spec.basis, of, classes)

    @property
    def min_overlap(self) -> int:
        return self.options.overlap_for(self.length)

    @cached_property
    def cuts(self) -> np.ndarray:
        """The least strength that passes, by the cells shared (SigCO, Lemma 4.1). It never rises.

        The effective test counts at most as many cells, so these bound it too.
        """
        cuts = np.full(self.length + 1, np.inf)
        if self.threshold is None:
            cuts[self.min_overlap :] = -1.0
        elif self.test == "none":
            cuts[self.min_overlap :] = self.threshold
        else:
            cells = np.arange(self.min_overlap, self.length + 1)
            margin = -NormalDist().inv_cdf(self.alpha) / np.sqrt(cells - 3)
            cuts[self.min_overlap :] = np.tanh(math.atanh(self.threshold) + margin)
        return cuts

    @property
    def searches_by_rank(self) -> bool:
        """With `fdr`, every p counts, so the strongest can be picked only afterwards."""
        return self.options.top is not None and not self.fdr

    @property
    def needs_whole_windows(self) -> bool:
        """Whether a pair's fate depends on the other pairs of its window."""
        return self.options.top is not None or self.fdr

    @property
    def possible_pairs(self) -> int:
        """In one window."""
        if self.of is not None:
            return self.series - 1
        sizes = np.array([self.series]) if self.classes is None else np.bincount(self.classes)
        return int((sizes * (sizes - 1) // 2).sum())
