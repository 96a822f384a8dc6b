"""Each window's best lag, by whichever exact method costs least."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamcube.mining.lag import bounds, narrowing
from streamcube.mining.lag.direct import direct_scores
from streamcube.mining.lag.ranks import rank_scores
from streamcube.mining.lag.running_sums import running_scores
from streamcube.mining.lag.search import Candidates, LagSearch, Scores

RUNNING, DIRECT, FFT, RANKS = "running sums", "direct sums", "FFT", "ranks of each overlap"


def costs(search: LagSearch, windows: int) -> dict[str, float]:
    """About how many nanoseconds each method takes for one pair in one of so many windows."""
    lags, overlap = 2 * len(search.lags), search.width - search.max_lag / 2
    if search.ranked:
        return {RANKS: 8 * lags * search.width}
    together = max(1, min(windows, search.length / search.step))
    scanned = overlap + (together - 1) * search.step
    size = search.width + search.max_lag
    return {
        RUNNING: lags * (1.5 + (0.6 * scanned + 10) / together) + 6 * scanned / together,
        DIRECT: lags * (0.2 * overlap + 20),
        FFT: size * (1.2 * math.log2(size) + 6),
    }


def cheapest(search: LagSearch, windows: int) -> str:
    cost = costs(search, windows)
    return min(cost, key=cost.__getitem__)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores windows by one method, chosen once per query so that no cut changes a digit."""

    values: np.ndarray
    """(series, cells), with NaN for gaps."""
    origin: int
    """The first column's position on the time axis."""
    search: LagSearch
    method: str

    def scores(self, pairs: Candidates, starts: range) -> Scores:
        """Find each pair's best lag in the windows that start at these positions."""
        columns = range(starts.start - self.origin, starts.stop - self.origin, starts.step)
        if self.method == RANKS:
            return rank_scores(self.values, pairs, columns, self.search)
        if self.method != RUNNING:
            return self._one_by_one(pairs, columns)
        scores = running_scores(self.values, pairs, columns, self.search, self.origin)
        if self._is_extreme.any():
            extreme = self._is_extreme[pairs.a] | self._is_extreme[pairs.b]
            scores.put(extreme, direct_scores(self.values, pairs[extreme], columns, self.search))
        return scores

    def _one_by_one(self, pairs: Candidates, columns: range) -> Scores:
        """Score by direct sums, with whichever bound is cheapest. All give the same digits."""
        search, cost = self.search, costs(self.search, 1)
        left = int(np.bitwise_count(pairs.bands).sum()) << search.band_shift
        share = min(1.0, left / max(1, 2 * len(pairs) * len(search.lags)))
        direct = share * cost[DIRECT]
        is_crowded = len(pairs) > 2 * len(self.values) and left > 4 * len(pairs)
        seconds = direct * len(pairs) * len(columns) / 1e9
        score: Callable[..., Scores] = direct_scores
        if is_crowded and direct <= 3 * cost[FFT]:
            if narrowing.is_worth_compiling(seconds):
                score = narrowing.narrowed_scores
        elif direct > cost[FFT] and bounds.is_worth_compiling(seconds):
            score = bounds.fourier_scores
        return score(self.values, pairs, columns, search)

    @cached_property
    def _is_extreme(self) -> np.ndarray:
        """Which series running sums cannot take, as their fourth powers would not fit a float."""
        sizes = np.abs(self.values)
        return ((sizes > 1e60) | ((sizes > 0) & (sizes < 1e-50))).any(axis=1)
