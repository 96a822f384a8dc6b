"""What a pair must meet, in the terms that the search uses."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.options import PairOptions
from streamcube.mining.series import count_pairs


@dataclass(frozen=True, eq=False)
class Criteria:
    """A specification bound to the size of a window. It is sent with every task."""

    spec: CorrelationSpec
    length: int
    series: int
    of: int | None
    same: np.ndarray | None
    """A number for each series, if a pair's must be equal."""

    @property
    def options(self) -> PairOptions:
        return self.spec.options

    @property
    def test(self) -> str:
        return "none" if self.spec.threshold is None else self.spec.test

    @property
    def classes(self) -> np.ndarray:
        """A number for each series. Only those with equal numbers can pair."""
        return np.zeros(self.series, np.int64) if self.same is None else self.same

    @property
    def min_overlap(self) -> int:
        return self.options.overlap_for(self.length)

    @cached_property
    def cuts(self) -> np.ndarray:
        """The least strength that passes, by the cells shared (SigCO, Lemma 4.1). It never rises.

        The effective test counts at most as many cells, so these bound it too.
        """
        cuts, threshold = np.full(self.length + 1, np.inf), self.spec.threshold
        if threshold is None:
            cuts[self.min_overlap :] = -1.0
        elif self.test == "none":
            cuts[self.min_overlap :] = threshold
        else:
            cells = np.arange(self.min_overlap, self.length + 1)
            margin = -NormalDist().inv_cdf(self.spec.alpha) / np.sqrt(cells - 3)
            cuts[self.min_overlap :] = np.tanh(math.atanh(threshold) + margin)
        return cuts

    @property
    def searches_by_rank(self) -> bool:
        """Whether `top` can guide the search. With `fdr` it cannot, since every p counts."""
        return self.options.top is not None and not self.spec.fdr

    @property
    def needs_whole_windows(self) -> bool:
        """Whether a pair's fate depends on the other pairs of its window."""
        return self.options.top is not None or self.spec.fdr

    @property
    def possible_pairs(self) -> int:
        """How many pairs one window has."""
        return count_pairs(self.classes) if self.of is None else self.series - 1
