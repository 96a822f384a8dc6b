"""The task that searches a run of whole windows."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcube.cube.plan import check_fits
from streamcube.mining.correlation import counting
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs, strongest
from streamcube.mining.correlation.search import WindowSearch, has_few_pairs
from streamcube.mining.correlation.sliding import Shortlist, windows_per_run
from streamcube.mining.correlation.window import Window, keys_of
from streamcube.mining.mined_view import ViewStretch
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
BYTES_PER_PAIR = 220
"""At the peak, on the way to a frame."""
FEWER = (
    "Raise the threshold, keep fewer pairs with top=, of= or same=, ask for .groups(), "
    "or materialize the pairs (without fdr) and use sql()."
)
_PAIRS_PER_PIECE = 1 << 20
_STACKED_VALUES = 1 << 18
_SAMPLED_WINDOWS = 8


@dataclass
class Outcome(Generic[T]):
    pieces: list[T] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    declined: float = 0.0
    """If the task was not done, the pairs that it expected."""


def search_run(
    criteria: Criteria,
    stretch: ViewStretch,
    starts: range,
    use: Callable[[Pairs], T],
    allowance: float,
) -> Outcome[T]:
    """Hand the pairs of these windows to `use`, unless there look to be more than `allowance`."""
    began = time.perf_counter()
    values = stretch.read_by_pieces()
    if counting.most_pairs(criteria) * len(starts) > allowance:
        expected = _expected(criteria, values, starts)
        if expected > allowance:
            return Outcome(declined=expected)
    search = WindowSearch(criteria)
    found = (_stacked if has_few_pairs(criteria) else _one_by_one)(search, values, starts)
    pieces = deliver(found, use, search.tally)
    search.tally["microseconds"] += round((time.perf_counter() - began) * 1e6)
    return Outcome(pieces, search.tally)


def deliver(found: Iterable[Pairs], use: Callable[[Pairs], T], tally: Counter[str]) -> list[T]:
    """Apply `use` to ordered pieces of a fair size, none empty."""
    pieces: list[T] = []
    held: list[Pairs] = []
    rows = 0
    for pairs in found:
        tally["pairs"] += len(pairs)
        tally["drifting"] += int(np.count_nonzero(pairs.drifting))
        held.append(pairs)
        if (rows := rows + len(pairs)) >= _PAIRS_PER_PIECE:
            pieces.append(use(Pairs.concat(held).ordered()))
            held, rows = [], 0
    return [*pieces, use(Pairs.concat(held).ordered())] if rows else pieces


def count_window(tally: Counter[str], counts: np.ndarray, classes: np.ndarray | None) -> None:
    sizes = np.array([np.count_nonzero(counts)])
    if classes is not None:
        sizes = np.bincount(classes[counts > 0])
    tally["possible"] += int((sizes * (sizes - 1) // 2).sum())
    tally["series"] += int(sizes.sum())


def _expected(criteria: Criteria, values: np.ndarray, starts: range) -> float:
    ids, sampled = counting.sampled_series(criteria), starts[:: -(-len(starts) // _SAMPLED_WINDOWS)]
    windows = (values[ids, start - starts[0] :][:, : criteria.length] for start in sampled)
    total = sum(counting.expected_pairs(criteria, window, ids) for window in windows)
    return total * len(starts) / len(sampled)


def _one_by_one(search: WindowSearch, values: np.ndarray, starts: range) -> Iterator[Pairs]:
    criteria = search.criteria
    offsets = range(0, starts[-1] - starts[0] + 1, starts.step)
    at_once = windows_per_run(criteria, starts.step)
    for first in range(0, len(offsets), at_once):
        run = offsets[first : first + at_once]
        shortlist = Shortlist.of(search, values, run)
        for offset in run:
            window = Window.of(criteria, values, offset)
            count_window(search.tally, window.counts, criteria.classes)
            if shortlist is None:
                found = search.pairs(window, criteria.classes)
            else:
                found = shortlist.pairs(search, window)
            if criteria.needs_whole_windows:
                own = [values[:, offset : offset + criteria.length]]
                whole = counting.settled(_whole(found), criteria, window.counts, window.gaps, own)
                found = iter([whole])
            for pairs in found:
                pairs.start[:] = starts[0] + offset
                yield pairs


def _whole(found: Iterator[Pairs]) -> Pairs:
    held, rows = [], 0
    for pairs in found:
        held.append(pairs)
        check_fits(rows := rows + len(pairs), BYTES_PER_PAIR, FEWER)
    return Pairs.concat(held)


def _stacked(search: WindowSearch, values: np.ndarray, starts: range) -> Iterator[Pairs]:
    """Windows with few pairs are searched many at a time, as classes of one tall window."""
    criteria, series = search.criteria, len(values)
    windows = sliding_window_view(values, criteria.length, axis=1)[:, :: starts.step]
    classes = np.zeros(series, np.int64) if criteria.classes is None else criteria.classes
    at_once = max(1, _STACKED_VALUES // (series * criteria.length))
    for first in range(0, len(starts), at_once):
        stack = windows[:, first : first + at_once].swapaxes(0, 1)
        window = Window.of(criteria, stack.reshape(-1, criteria.length))
        tall_classes = (np.arange(len(stack))[:, None] * series + classes).ravel()
        if criteria.of is None:
            count_window(search.tally, window.counts, tall_classes)
            pairs = Pairs.concat(search.pairs(window, tall_classes))
        else:
            pairs = _partners(search, window, tall_classes)
        place, a = np.divmod(pairs.a, series)
        start = starts[first] + place.astype(np.int64) * starts.step
        pairs = replace(pairs, start=start, a=a, b=pairs.b % series).ordered()
        if not criteria.fdr:
            yield strongest(pairs, criteria.options)
            continue
        edges = [*run_starts(pairs.start), len(pairs)]
        for own in (pairs[low:high] for low, high in pairwise(edges)):
            row = (own.start[0] - starts[first]) // starts.step * series
            rows = slice(row, row + series)
            counts, gaps = window.counts[rows], window.gaps[rows]
            yield counting.settled(own, criteria, counts, gaps, [window.values[rows]])


def _partners(search: WindowSearch, window: Window, classes: np.ndarray) -> Pairs:
    """The pairs of the `of` series in each of the stacked windows."""
    criteria, b = search.criteria, window.usable
    a = b - b % criteria.series + criteria.of
    keys = keys_of(a, b)[(a != b) & (window.counts[a] > 0) & (classes[a] == classes[b])]
    search.tally.update(possible=len(keys), series=len(b))
    return search.verified(window, keys)
