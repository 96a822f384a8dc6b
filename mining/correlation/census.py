"""Counts and estimates over all the pairs of a window, without listing them."""

import numpy as np

from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs, discoveries, run_starts, strongest
from streamcube.mining.correlation.window import Window, distinct_rows, keys_of, missing_cells

_SAMPLED_PAIRS = 4096
_SAMPLED_SERIES = 512
_PRODUCTS_AT_ONCE = 1 << 22


def settled(pairs: Pairs, criteria: Criteria, counts: np.ndarray, gaps: np.ndarray) -> Pairs:
    """What `fdr` and `top` leave of one window's pairs, given its series' counts and gaps."""
    if criteria.fdr and len(pairs):
        tests = count_tests(criteria, counts, gaps)
        pairs = discoveries(pairs, tests, criteria.alpha, effective=criteria.test == "effective")
    return strongest(pairs, criteria.options)


def count_tests(criteria: Criteria, counts: np.ndarray, gaps: np.ndarray) -> int:
    """The pairs that are asked for, of series that vary and share enough cells."""
    ids = np.flatnonzero(counts)
    classes = np.zeros(len(counts), np.int64) if criteria.classes is None else criteria.classes
    most_missing = criteria.length - criteria.min_overlap
    if criteria.of is not None:
        ids = ids[(classes[ids] == classes[criteria.of]) & (ids != criteria.of)]
        missing = np.bitwise_count((gaps[ids] | gaps[criteria.of]).view(np.uint64)).sum(axis=1)
        return int(np.count_nonzero(missing <= most_missing))
    sizes = np.bincount(classes[ids])
    tests = int((sizes * (sizes - 1) // 2).sum())
    # Only these can be left with too few cells.
    lacking = criteria.length - counts[ids]
    ids = ids[lacking + lacking.max(initial=0) > most_missing]
    ids = ids[np.argsort(classes[ids], kind="stable")]
    for members in np.split(ids, run_starts(classes[ids])[1:]):
        tests -= _count_too_short(criteria, gaps[members]) if len(members) > 1 else 0
    return tests


def expected_pairs(criteria: Criteria, values: np.ndarray, ids: np.ndarray) -> float:
    """About how many pairs a window has before `fdr`, from the rows of `sampled_series`."""
    a, b = np.random.default_rng(0).integers(len(ids), size=(2, _SAMPLED_PAIRS))
    window = Window.of(criteria, values)
    is_asked = a != b
    if criteria.classes is not None:
        is_asked &= criteria.classes[ids[a]] == criteria.classes[ids[b]]
    passing = window.verified(keys_of(a, b)[is_asked & (window.counts[a] * window.counts[b] > 0)])
    expected = criteria.possible_pairs * len(passing) / max(1, int(is_asked.sum()))
    return min(expected, most_pairs(criteria))


def sampled_series(criteria: Criteria) -> np.ndarray:
    size = min(criteria.series, _SAMPLED_SERIES)
    return np.random.default_rng(0).choice(criteria.series, size, replace=False)


def most_pairs(criteria: Criteria) -> int:
    """That the search of one window can give."""
    if not criteria.searches_by_rank:
        return criteria.possible_pairs
    owners = criteria.series if criteria.of is None else 1
    return min(criteria.possible_pairs, owners * (criteria.options.top or 0))


def _count_too_short(criteria: Criteria, gaps: np.ndarray) -> int:
    firsts, _, weights = distinct_rows(gaps)
    present = 1 - missing_cells(gaps[firsts], criteria.length).astype(np.float32)
    at_once, ordered_pairs = max(1, _PRODUCTS_AT_ONCE // len(present)), 0
    for start in range(0, len(present), at_once):
        is_short = present[start : start + at_once] @ present.T < criteria.min_overlap
        ordered_pairs += int(weights[start : start + at_once] @ (is_short @ weights))
    return ordered_pairs // 2
