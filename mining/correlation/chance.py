"""The automatic test of correlations, for one window at a time or for a stack of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from streamcube.cube.tasks import batch_slices
from streamcube.mining.chance import Verdicts, discovered, evidence_for, shared_stride
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs
from streamcube.mining.correlation.window import Window
from streamcube.mining.evidence import Evidence
from streamcube.mining.ranks import average_ranks

_PAIRS_AT_ONCE = 1 << 15
"""Once many have passed, less evidence is enough, and the others are weighed sooner."""


class CorrelationTest:
    """Tests pairs in a matrix of (series, cells), whose first column has the position `origin`."""

    def __init__(
        self, criteria: Criteria, values: np.ndarray, origin: int, tally: Counter[str]
    ) -> None:
        self.criteria, self.values, self.origin, self.tally = criteria, values, origin, tally
        step = criteria.spec.step
        self.stride = shared_stride(criteria.length, step) if step else 1
        self.skipped = self.stride - (step or 1)
        """How many of a window's cells the test leaves out, as others of its stretch lack them."""
        self._evidence: Evidence | None = None
        self._latest: tuple[int, np.ndarray] | None = None

    def sure(
        self, window: Window, start: int, found: Iterable[Pairs], verdicts: Verdicts
    ) -> Iterator[Pairs]:
        """Those of a window's pairs that are sure to pass. The rest count as withheld for now."""
        for pairs in filter(len, found):
            cells, column = window.values, window.offset
            if self.skipped:
                if self._latest is None or self._latest[0] != start // self.stride:
                    stretch = start // self.stride
                    self._latest = stretch, self._shared_cells(range(stretch, stretch + 1))
                cells, column = self._latest[1], 0
            evidence, so_far = np.empty(len(pairs)), replace(verdicts)
            for some in batch_slices(len(pairs), _PAIRS_AT_ONCE):
                listed, least = (pairs.a[some], pairs.b[some], pairs.r[some]), so_far.least
                evidence[some] = self._weigh(cells, listed, column, least, so_far.enough)
                so_far.hopeful += int(np.count_nonzero(evidence[some] >= least))
            passing = verdicts.passing(pairs, evidence)
            self.tally["withheld"] += len(pairs) - len(passing)
            yield passing

    def passing(self, stack: Window, starts: range, pairs: Pairs) -> Pairs:
        """Those that pass, of the pairs in windows that lie one below the other."""
        if not len(pairs):
            return pairs
        criteria, places = self.criteria, pairs.a // self.criteria.series
        is_usable = stack.counts.reshape(len(starts), -1) > 0
        tests, series = np.maximum(1, criteria.pairing.count(is_usable)), is_usable.sum(axis=1)
        least = evidence_for(criteria.level * min(1.0, (series / tests).max()))
        enough = evidence_for(criteria.level / tests.max())
        if self.skipped:
            evidence = self._weigh_once(starts, places, pairs, least, enough)
        else:
            evidence = self._weigh(stack.values, (pairs.a, pairs.b, pairs.r), 0, least, enough)
        passes = evidence >= enough
        if len(waits := np.flatnonzero((evidence > 0) & ~passes)):
            counts = tests, series, np.bincount(places[passes], minlength=len(tests))
            passes[waits] = discovered(evidence[waits], places[waits], criteria.level, *counts)
        self.tally["withheld"] += len(pairs) - int(passes.sum())
        return pairs if passes.all() else pairs[np.flatnonzero(passes)]

    def _weigh_once(
        self, starts: range, places: np.ndarray, pairs: Pairs, least: float, enough: float
    ) -> np.ndarray:
        """Weigh each pair of a stack once for all the windows of a stretch."""
        stretches, series = np.array(starts) // self.stride, self.criteria.series
        moved = ((np.arange(len(starts)) - (stretches - stretches[0])) * series)[places]
        a, b = pairs.a - moved, pairs.b - moved
        codes, distinct = pd.factorize(a << 33 | b << 2 | (pairs.r < 0) << 1 | (abs(pairs.r) == 1))
        one = np.empty(len(distinct), np.int64)
        one[codes] = np.arange(len(codes))
        cells = self._shared_cells(range(stretches[0], stretches[-1] + 1))
        return self._weigh(cells, (a[one], b[one], pairs.r[one]), 0, least, enough)[codes]

    def _shared_cells(self, stretches: range) -> np.ndarray:
        """The cells that all windows of each stretch hold, one below the other."""
        cells = self.criteria.length - self.skipped
        columns = np.array(stretches) * self.stride + self.skipped - self.origin
        shared = sliding_window_view(self.values, cells, axis=1).swapaxes(0, 1)[columns]
        shared = np.ascontiguousarray(shared).reshape(-1, cells)
        return average_ranks(shared) if self.criteria.options.method == "spearman" else shared

    def _weigh(
        self,
        cells: np.ndarray,
        pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
        column: int,
        least: float,
        enough: float,
    ) -> np.ndarray:
        if self._evidence is None or self._evidence.series < len(cells):
            self._evidence = Evidence(len(cells), self.criteria.length - self.skipped)
        return self._evidence.weigh(cells, pairs, (column, 0), least, enough)
