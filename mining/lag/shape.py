"""The shape filter: look only where a segment ends, and only if the two trends are alike.

It can miss an episode. A window that passes or comes close is followed both ways with exact sums,
so an episode that is found is whole.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from streamcube.mining.lag.scoring import Scorer
from streamcube.mining.lag.search import TIE, Candidates, Scores
from streamcube.reduction.segments import lcs, segment, segment_lcs

SIMILARITIES = {"lcs": lcs, "seglcs": segment_lcs}
_SEGMENTS_PER_WINDOW = 5
_FIRST_STRIDE = 4
_CLOSE = 0.05  # short episodes fall between the ends of segments, but r rises towards them


class ShapeFilter:
    """Scores only promising windows, in place of a scorer whose values are the whole series."""

    def __init__(self, scorer: Scorer, shape: str, tally: Counter[str]) -> None:
        self.search, self.tally = scorer.search, tally
        lenient = self.search._replace(threshold=max(0.0, self.search.threshold - _CLOSE))
        self.scorer = replace(scorer, search=lenient)
        self._similarity = SIMILARITIES[shape]
        self._shapes: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def scores(self, pairs: Candidates, starts: range) -> Scores:
        scores = Scores.failing(len(pairs), len(starts))
        for place in range(len(pairs)):
            one = slice(place, place + 1)
            self._slide(pairs[one], starts, Scores(*(whole[one] for whole in scores)))
        scores.r[np.abs(scores.r) < self.search.threshold - TIE] = np.nan
        return scores

    def are_alike(self, a: int, b: int, cells: slice) -> bool:
        """Whether two trends match in all but the `max_lag` cells that a lag can shift out."""
        first, second = self._shape(a)[1][cells], self._shape(b)[1][cells]
        return any(
            self._similarity(first, second if side > 0 else -second) >= self.search.length
            for side in {self.search.side, self.search.other_side}
        )

    def _slide(self, pair: Candidates, starts: range, scores: Scores) -> None:
        a, b, first = int(pair.a[0]), int(pair.b[0]), starts.start - self.scorer.origin
        edges = np.union1d(self._shape(a)[0], self._shape(b)[0])
        probes = np.unique(np.maximum(-((first - edges) // starts.step), 0))
        known = 0
        for probe in probes[probes < len(starts)].tolist():
            column = first + probe * starts.step
            if probe < known or not self.are_alike(a, b, slice(column, column + self.search.width)):
                continue
            self.tally["searches"] += 1
            before, known = known, probe + 1
            if self._passes(pair, starts, slice(probe, known), scores):
                self._follow(pair, starts, range(probe - 1, before - 1, -1), scores)
                known += self._follow(pair, starts, range(known, len(starts)), scores)

    def _follow(self, pair: Candidates, starts: range, onwards: range, scores: Scores) -> int:
        """Score these windows until one fails. Returns how many passed."""
        done = 0
        while some := onwards[done : done + _FIRST_STRIDE + done // 4]:
            windows = slice(min(some[0], some[-1]), max(some[0], some[-1]) + 1)
            if not self._passes(pair, starts, windows, scores):
                own = scores.r[0, windows][:: some.step]
                lost = int(np.argmax(np.isnan(own)))
                own[lost:] = np.nan  # what passes further on may be just part of an episode
                return done + lost
            done += len(some)
        return done

    def _passes(self, pair: Candidates, starts: range, windows: slice, scores: Scores) -> bool:
        found = self.scorer.scores(pair, starts[windows])
        self.tally["computed"] += found.r.size
        scores.put((slice(None), windows), found)
        return not np.isnan(found.r).any()

    def _shape(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Where its segments end, and its trend."""
        if row not in self._shapes:
            cells = max(4, self.search.width // _SEGMENTS_PER_WINDOW)
            segments = segment(self.scorer.values[row], cells)
            self._shapes[row] = segments.edges, segments.trend()
        return self._shapes[row]
