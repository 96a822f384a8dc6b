"""Piecewise-linear segments by SWAB (Keogh, Chu, Hart and Pazzani), and trends compared by LCS.

A segment's error is the sum of squared distances from its least-squares line.
"""

from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper

_SEGMENTS_IN_BUFFER = 6


class Segments(NamedTuple):
    edges: np.ndarray
    """Segment i holds the cells from edges[i] up to edges[i + 1]."""
    slopes: np.ndarray

    def trend(self) -> np.ndarray:
        """int8 per cell: 1 where its segment rises, and otherwise -1."""
        return np.repeat(np.where(self.slopes > 0, 1, -1).astype(np.int8), np.diff(self.edges))


def segment(values: np.ndarray, cells: int, max_error: float | None = None) -> Segments:
    """Segments that each stay within `max_error`. Gaps are bridged by straight lines.

    `cells` is the expected length of a segment, and sizes the buffer. By default the error is
    that of a typical stretch so long, so the segments do not depend on the series' scale.
    """
    present = np.flatnonzero(~np.isnan(values))
    if not len(present):
        return Segments(np.unique([0, len(values)]), np.zeros(min(1, len(values))))
    values = np.interp(np.arange(len(values)), present, values[present])
    if max_error is None:
        errors = [_fit(values[at : at + cells])[1] for at in range(0, len(values), cells)]
        max_error = float(np.median(errors))
    return Segments(*_swab(values, _SEGMENTS_IN_BUFFER * max(2, cells), float(max_error)))


@entry
def _fit(values: np.ndarray) -> tuple[float, float]:
    """The slope of the least-squares line, and its error."""
    n = len(values)
    total = squares = moment = 0.0
    for cell in range(n):
        value = values[cell] - values[0]
        total, squares = total + value, squares + value * value
        moment += value * (cell - (n - 1) / 2)
    if n < 2:
        return 0.0, 0.0
    slope = moment / ((n * n - 1.0) * n / 12)
    error = squares - total * total / n - slope * moment
    return slope, error if error > 1e-12 * squares else 0.0


@entry(allocates=True)
def _swab(values: np.ndarray, room: int, max_error: float) -> tuple[np.ndarray, np.ndarray]:
    """Segment a buffer bottom-up, give out its first segment, and fill it up again."""
    edges, slopes = np.zeros(len(values) + 1, np.int64), np.empty(len(values))
    count = stop = 0
    while edges[count] < len(values):
        start = edges[count]
        while stop < min(start + room, len(values)):
            stop += _longest_line(values[stop : stop + room], max_error)
        edges[count + 1] = start + _first_of_bottom_up(values[start:stop], max_error)
        slopes[count] = _fit(values[start : edges[count + 1]])[0]
        count += 1
    return edges[: count + 1], slopes[:count]


@helper
def _longest_line(values: np.ndarray, max_error: float) -> int:
    """The sliding window. An error never falls as its segment grows, so bisection finds the end."""
    low, high = min(2, len(values)), len(values)
    while low < high:
        middle = (low + high + 1) // 2
        if _fit(values[:middle])[1] <= max_error:
            low = middle
        else:
            high = middle - 1
    return low


@helper(allocates=True)
def _first_of_bottom_up(values: np.ndarray, max_error: float) -> int:
    """From pairs of cells, merge the cheapest neighbours while they stay within the error."""
    edges = list(range(0, len(values) + 2, 2))
    edges[-1] = len(values)
    costs = [_fit(values[edge : edge + 4])[1] for edge in edges[:-2]]
    while len(costs) and min(costs) <= max_error:
        best = costs.index(min(costs))
        del edges[best + 1], costs[best]
        for place in range(max(0, best - 1), min(best + 1, len(costs))):
            costs[place] = _fit(values[edges[place] : edges[place + 2]])[1]
    return edges[1]


@entry(allocates=True)
def lcs(first: np.ndarray, second: np.ndarray) -> int:
    """The length of the longest common subsequence of two trends."""
    row = np.zeros(len(second) + 1, np.int64)
    for symbol in first:
        diagonal = 0
        for j in range(len(second)):
            above = row[j + 1]
            row[j + 1] = diagonal + 1 if symbol == second[j] else max(above, row[j])
            diagonal = above
    return row[-1]


@entry(allocates=True)
def segment_lcs(first: np.ndarray, second: np.ndarray) -> int:
    """A greedy lower bound on `lcs` that matches whole runs of one trend at a time (segLCS).

    A cell of the table holds the length matched, and what that leaves of each side's run.
    """
    own, other = _runs(first), _runs(second)
    table = np.zeros((len(own) + 1, len(other) + 1, 3), np.int64)
    for j in range(len(other)):
        table[0, j + 1, 2] = abs(other[j])
    for i in range(len(own)):
        table[i + 1, 0, 1] = abs(own[i])
        for j in range(len(other)):
            best, whole_own, whole_other = (-1, 0, 0), abs(own[i]), abs(other[j])
            for before, mine, theirs in (
                (table[i, j, 0], whole_own, whole_other),
                (table[i + 1, j, 0], table[i + 1, j, 1], whole_other),
                (table[i, j + 1, 0], whole_own, table[i, j + 1, 2]),
            ):
                matched = min(mine, theirs) if own[i] * other[j] > 0 else 0
                if before + matched > best[0]:
                    best = before + matched, mine - matched, theirs - matched
            table[i + 1, j + 1, 0], table[i + 1, j + 1, 1], table[i + 1, j + 1, 2] = best
    return table[-1, -1, 0]


@helper(allocates=True)
def _runs(trend: np.ndarray) -> np.ndarray:
    """Each run's length, with its trend as the sign."""
    runs, count = np.zeros(len(trend), np.int64), 0
    for cell in range(len(trend)):
        count += cell == 0 or trend[cell] != trend[cell - 1]
        runs[count - 1] += trend[cell]
    return runs[:count]
