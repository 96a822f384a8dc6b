"""The task that searches a run of whole windows."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcube.cube.plan import check_fits
from streamcube.cube.tasks import batch_slices, batches, grouped
from streamcube.mining.correlation import counting
from streamcube.mining.correlation.bases import sample_of
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import BYTES_PER_PAIR, FEWER, Pairs, strongest
from streamcube.mining.correlation.search import WindowSearch, has_few_pairs
from streamcube.mining.correlation.sliding import Shortlist, windows_per_run
from streamcube.mining.correlation.window import Window, keys_of
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.series import count_pairs
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
_PAIRS_PER_PIECE = 1 << 20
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
        tally.update(passing=len(pairs), drifting=int(np.count_nonzero(pairs.drifting)))
        pieces.append(use(pairs))
    return pieces


def count_window(tally: Counter[str], counts: np.ndarray, classes: np.ndarray) -> None:
    """Add a window's usable series, and their possible pairs, to the tally."""
    tally.update(possible=count_pairs(classes[counts > 0]), series=int(np.count_nonzero(counts)))


def _expected(criteria: Criteria, values: np.ndarray, starts: range) -> float:
    ids, sampled = sample_of(np.arange(len(values))), starts[:: -(-len(starts) // _SAMPLED_WINDOWS)]
    windows = (values[ids, start - starts[0] :][:, : criteria.length] for start in sampled)
    total = sum(counting.expected_pairs(criteria, window, ids) for window in windows)
    return total * len(starts) / len(sampled)


def _one_by_one(search: WindowSearch, values: np.ndarray, starts: range) -> Iterator[Pairs]:
    """Search each window on its own, or from the shortlist of a run of them."""
    criteria = search.criteria
    offsets = range(0, starts[-1] - starts[0] + 1, starts.step)
    for run in batches(offsets, windows_per_run(criteria, starts.step)):
        shortlist = Shortlist.of(search, values, run)
        for offset in run:
            window = Window.of(criteria, values, offset)
            count_window(search.tally, window.counts, criteria.classes)
            found: Iterable[Pairs]
            if shortlist is None:
                found = search.pairs(window, criteria.classes)
            else:
                found = shortlist.pairs(search, window)
            if criteria.needs_whole_windows:
                own = [values[:, offset : offset + criteria.length]]
                pairs = _whole(found)
                found = [counting.select_pairs(pairs, criteria, window.counts, window.gaps, own)]
            for pairs in found:
                pairs.start[:] = starts[0] + offset
                yield pairs


def _whole(found: Iterable[Pairs]) -> Pairs:
    held, rows = [], 0
    for pairs in found:
        held.append(pairs)
        check_fits(rows := rows + len(pairs), BYTES_PER_PAIR, FEWER)
    return Pairs.concat(held)


def _stacked(search: WindowSearch, values: np.ndarray, starts: range) -> Iterator[Pairs]:
    """Search many windows with few pairs at a time, as classes of one tall window."""
    criteria, series = search.criteria, len(values)
    windows = sliding_window_view(values, criteria.length, axis=1)[:, :: starts.step]
    for some in batch_slices(len(starts), _STACKED_VALUES // (series * criteria.length)):
        stack = windows[:, some].swapaxes(0, 1)
        window = Window.of(criteria, stack.reshape(-1, criteria.length))
        tall_classes = (np.arange(len(stack))[:, None] * series + criteria.classes).ravel()
        if criteria.of is None:
            count_window(search.tally, window.counts, tall_classes)
            pairs = Pairs.concat(search.pairs(window, tall_classes))
        else:
            pairs = _partners(search, window, tall_classes)
        place, a = np.divmod(pairs.a, series)
        start = starts[some.start] + place.astype(np.int64) * starts.step
        pairs = replace(pairs, start=start, a=a, b=pairs.b % series).ordered()
        if not criteria.spec.fdr:
            yield strongest(pairs, criteria.options)
            continue
        edges = [*run_starts(pairs.start), len(pairs)]
        for own in (pairs[low:high] for low, high in pairwise(edges)):
            row = (own.start[0] - starts[some.start]) // starts.step * series
            rows = slice(row, row + series)
            counts, gaps = window.counts[rows], window.gaps[rows]
            yield counting.select_pairs(own, criteria, counts, gaps, [window.values[rows]])


def _partners(search: WindowSearch, window: Window, classes: np.ndarray) -> Pairs:
    """The pairs of the `of` series in each of the stacked windows."""
    criteria, b = search.criteria, window.usable
    a = b - b % criteria.series + criteria.of
    keys = keys_of(a, b)[(a != b) & (window.counts[a] > 0) & (classes[a] == classes[b])]
    search.tally.update(possible=len(keys), series=len(b))
    return search.verified(window, keys)
