"""The task that searches a run of whole windows."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcube.cube.plan import check_fits
from streamcube.cube.tasks import batch_slices, batches, grouped
from streamcube.mining.chance import reprieved
from streamcube.mining.correlation import counting
from streamcube.mining.correlation.bases import sample_of
from streamcube.mining.correlation.chance import CorrelationTest
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import (
    BYTES_PER_PAIR,
    FEWER,
    Pairs,
    named_first,
    strongest,
    thinned,
)
from streamcube.mining.correlation.search import WindowSearch, has_few_pairs
from streamcube.mining.correlation.sliding import Shortlist, windows_per_run
from streamcube.mining.correlation.window import Window, keys_of
from streamcube.mining.mined_view import ViewStretch
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
_PAIRS_PER_PIECE = 1 << 18
_STACKED_VALUES = 1 << 18
_SAMPLED_WINDOWS = 8


def search_windows(
    criteria: Criteria,
    stretch: ViewStretch,
    starts: range,
    use: Callable[[Pairs], T],
    allowance: float,
) -> tuple[list[T] | None, Counter[str]]:
    """Hand these windows' pairs to `use`; or give None, if more than `allowance` are expected."""
    began = time.perf_counter()
    values = stretch.read()
    if counting.most_pairs(criteria) * len(starts) > allowance:
        expected = _expected(criteria, values, starts)
        if expected > allowance:
            return None, Counter(expected=round(expected))
    search = WindowSearch(criteria)
    found = (_stacked if has_few_pairs(criteria) else _one_by_one)(search, values, starts)
    pieces = deliver(found, use, search.tally)
    search.tally["microseconds"] += round((time.perf_counter() - began) * 1e6)
    return pieces, search.tally


def deliver(found: Iterable[Pairs], use: Callable[[Pairs], T], tally: Counter[str]) -> list[T]:
    """Count the pairs, and apply `use` to them in ordered pieces of a fair size, none empty."""
    pieces = []
    for group in grouped(filter(len, found), len, _PAIRS_PER_PIECE):
        pairs = Pairs.concat(group).ordered()
        tally["passing"] += len(pairs)
        pieces.append(use(pairs))
    return pieces


def count_window(tally: Counter[str], counts: np.ndarray, criteria: Criteria) -> None:
    """Add the usable series of some windows, and their possible pairs, to the tally."""
    is_usable = counts.reshape(-1, criteria.series) > 0
    tally.update(possible=int(criteria.pairing.count(is_usable).sum()), series=int(is_usable.sum()))


def held(found: Iterable[Pairs], criteria: Criteria) -> Pairs:
    """Gather as many of one window's pairs as `fdr` and `top` need."""
    if not criteria.spec.fdr and not criteria.searches_by_rank:
        return thinned(found, criteria.options, criteria.of, criteria.series)
    parts, rows = [], 0
    for pairs in found:
        parts.append(pairs)
        check_fits(rows := rows + len(pairs), BYTES_PER_PAIR, FEWER)
    return Pairs.concat(parts)


def _expected(criteria: Criteria, values: np.ndarray, starts: range) -> float:
    ids, sampled = sample_of(np.arange(len(values))), starts[:: -(-len(starts) // _SAMPLED_WINDOWS)]
    windows = (values[ids, start - starts[0] :][:, : criteria.length] for start in sampled)
    total = sum(counting.expected_pairs(criteria, window, ids) for window in windows)
    return total * len(starts) / len(sampled)


def _one_by_one(search: WindowSearch, values: np.ndarray, starts: range) -> Iterator[Pairs]:
    """Search each window on its own, or from the shortlist of a run of them."""
    criteria = search.criteria
    test = CorrelationTest(criteria, values, starts[0], search.tally)
    offsets = range(0, starts[-1] - starts[0] + 1, starts.step)
    for run in batches(offsets, windows_per_run(criteria, starts.step)):
        shortlist = Shortlist.of(search, values, run)
        for offset in run:
            window = Window.of(criteria, values, offset)
            count_window(search.tally, window.counts, criteria)
            found: Iterable[Pairs]
            if shortlist is None:
                found = search.pairs(window, criteria.classes, criteria.of)
            else:
                found = shortlist.pairs(search, window)
            if criteria.test == "auto":
                verdicts = criteria.verdicts(window.counts)
                sure = test.sure(window, starts[0] + offset, found, verdicts)
                found = chain(sure, reprieved(verdicts, search.tally))
            if criteria.needs_whole_windows:
                own = [values[:, offset : offset + criteria.length]]
                pairs = held(found, criteria)
                found = [counting.select_pairs(pairs, criteria, window.counts, window.gaps, own)]
            for pairs in found:
                yield named_first(pairs.in_window(starts[0] + offset), criteria.of)


def _stacked(search: WindowSearch, values: np.ndarray, starts: range) -> Iterator[Pairs]:
    """Search many windows with few pairs at a time, as classes of one tall window."""
    criteria, series = search.criteria, len(values)
    test = CorrelationTest(criteria, values, starts[0], search.tally)
    windows = sliding_window_view(values, criteria.length, axis=1)[:, :: starts.step]
    for some in batch_slices(len(starts), _STACKED_VALUES // (series * criteria.length)):
        stack = windows[:, some].swapaxes(0, 1)
        window = Window.of(criteria, stack.reshape(-1, criteria.length))
        count_window(search.tally, window.counts, criteria)
        tall_classes = (np.arange(len(stack))[:, None] * series + criteria.classes).ravel()
        if criteria.of is None:
            pairs = Pairs.concat(search.pairs(window, tall_classes))
        else:
            pairs = _partners(search, window, criteria.of)
        if criteria.test == "auto":
            pairs = test.passing(window, starts[some], pairs)
        place, a = np.divmod(pairs.a, series)
        start = starts[some.start] + place.astype(np.int64) * starts.step
        pairs = replace(pairs, start=start, a=a, b=pairs.b % series).ordered()
        if not criteria.spec.fdr:
            yield named_first(strongest(pairs, criteria.options, criteria.of), criteria.of)
            continue
        edges = [*run_starts(pairs.start), len(pairs)]
        for own in (pairs[low:high] for low, high in pairwise(edges)):
            row = (own.start[0] - starts[some.start]) // starts.step * series
            rows = slice(row, row + series)
            counts, gaps = window.counts[rows], window.gaps[rows]
            chosen = counting.select_pairs(own, criteria, counts, gaps, [window.values[rows]])
            yield named_first(chosen, criteria.of)


def _partners(search: WindowSearch, window: Window, of: np.ndarray) -> Pairs:
    """The pairs of the series that `of` marks, in each of the stacked windows."""
    classes, b, keys = search.criteria.classes, window.usable, []
    other = b % len(of)
    for own in np.flatnonzero(of):
        a = b - other + own
        is_new = ~of[other] | (other > own)
        keys.append(
            keys_of(a, b)[is_new & (window.counts[a] > 0) & (classes[other] == classes[own])]
        )
    return search.verified(window, np.concatenate(keys))
