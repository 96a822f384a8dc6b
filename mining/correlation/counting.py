"""Counts and estimates over all the pairs of a window, without listing them."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamcube.cube.tasks import batch_slices
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs, discoveries, strongest
from streamcube.mining.correlation.window import Window, distinct_rows, keys_of, missing_cells
from streamcube.mining.series import count_pairs
from streamcube.reduction.arrays import run_starts

_SAMPLED_PAIRS = 4096
_PRODUCTS_AT_ONCE = 1 << 22


def select_pairs(
    pairs: Pairs,
    criteria: Criteria,
    counts: np.ndarray,
    gaps: np.ndarray,
    blocks: Iterable[np.ndarray],
) -> Pairs:
    """Apply `fdr` and `top` to one window's pairs. `blocks` are all its rows, in order."""
    if criteria.spec.fdr and len(pairs):
        tests = _count_tests(criteria, counts, gaps) - _count_flat(criteria, counts, gaps, blocks)
        pairs = discoveries(
            pairs, tests, criteria.spec.alpha, effective=criteria.test == "effective"
        )
    return strongest(pairs, criteria.options)


def _count_tests(criteria: Criteria, counts: np.ndarray, gaps: np.ndarray) -> int:
    """Count the pairs that are asked for, of series that vary and share enough cells."""
    ids, classes = np.flatnonzero(counts), criteria.classes
    if criteria.of is not None:
        return len(_tested_with(criteria, gaps, criteria.of, ids[ids != criteria.of]))
    tests = count_pairs(classes[ids])
    # Only these can be left with too few cells.
    lacking = criteria.length - counts[ids]
    ids = ids[lacking + lacking.max(initial=0) > criteria.length - criteria.min_overlap]
    ids = ids[np.argsort(classes[ids], kind="stable")]
    for members in np.split(ids, run_starts(classes[ids])[1:]):
        tests -= _count_too_short(criteria, gaps[members]) if len(members) > 1 else 0
    return tests


def _tested_with(criteria: Criteria, gaps: np.ndarray, series: int, ids: np.ndarray) -> np.ndarray:
    """Those of `ids` that are of the class of a series, and share enough cells with it."""
    ids = ids[criteria.classes[ids] == criteria.classes[series]]
    missing = np.bitwise_count((gaps[ids] | gaps[series]).view(np.uint64)).sum(axis=1)
    return ids[missing <= criteria.length - criteria.min_overlap]


def expected_pairs(criteria: Criteria, values: np.ndarray, ids: np.ndarray) -> float:
    """About how many pairs a window has before `fdr`, from the `values` of a sample of series."""
    a, b = np.random.default_rng(0).integers(len(ids), size=(2, _SAMPLED_PAIRS))
    window = Window.of(criteria, values)
    is_asked = (a != b) & (criteria.classes[ids[a]] == criteria.classes[ids[b]])
    passing = window.verified(keys_of(a, b)[is_asked & (window.counts[a] * window.counts[b] > 0)])
    expected = criteria.possible_pairs * len(passing) / max(1, int(is_asked.sum()))
    return min(expected, most_pairs(criteria))


def most_pairs(criteria: Criteria) -> int:
    """The most pairs that the search of one window can give."""
    if not criteria.searches_by_rank:
        return criteria.possible_pairs
    owners = criteria.series if criteria.of is None else 1
    return min(criteria.possible_pairs, owners * (criteria.options.top or 0))


def _count_flat(
    criteria: Criteria, counts: np.ndarray, gaps: np.ndarray, blocks: Iterable[np.ndarray]
) -> int:
    """Count the tests that have no r, as one series varies only where the other has gaps."""
    gappy = np.flatnonzero((counts > 0) & (counts < criteria.length))
    if not len(gappy):
        return 0
    most_hidden = criteria.length - int(counts[gappy].min())
    their_gaps, keys = gaps[gappy], [np.empty(0, np.int64)]
    for series, cells in _departures(blocks, counts, criteria.min_overlap, most_hidden):
        hides = np.ones(len(gappy), dtype=bool)
        for cell in cells:
            hides &= (their_gaps[:, cell >> 6] >> (cell & 63) & 1).astype(bool)
        others = _tested_with(criteria, gaps, series, gappy[hides])
        if criteria.of not in (None, series):
            others = others[others == criteria.of]
        keys.append(keys_of(np.minimum(others, series), np.maximum(others, series)))
    return len(np.unique(np.concatenate(keys)))


def _departures(
    blocks: Iterable[np.ndarray], counts: np.ndarray, repeats: int, most: int
) -> Iterator[tuple[int, np.ndarray]]:
    """For each value that a series `repeats` so often, its other cells, if at `most` so many."""
    first = 0
    for block in blocks:
        ordered = np.sort(block, axis=1)
        is_held = ordered[:, : 1 - repeats] == ordered[:, repeats - 1 :]
        is_held[:, 1:] &= ordered[:, 1 : 1 - repeats] != ordered[:, :-repeats]  # each value once
        is_held[counts[first : first + len(block)] == 0] = False
        for row, place in np.argwhere(is_held):
            cells = np.flatnonzero((block[row] != ordered[row, place]) & ~np.isnan(block[row]))
            if len(cells) <= most:
                yield first + row, cells
        first += len(block)


def _count_too_short(criteria: Criteria, gaps: np.ndarray) -> int:
    """Count the pairs of these series that share too few cells."""
    firsts, _, weights = distinct_rows(gaps)
    present = 1 - missing_cells(gaps[firsts], criteria.length).astype(np.float32)
    ordered_pairs = 0
    for rows in batch_slices(len(present), _PRODUCTS_AT_ONCE // len(present)):
        is_short = present[rows] @ present.T < criteria.min_overlap
        ordered_pairs += int(weights[rows] @ (is_short @ weights))
    return ordered_pairs // 2
