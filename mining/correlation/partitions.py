"""Partition-aware shuffling (SigCO, section V): one large window, searched by many tasks.

Workers leave the window in scratch files, a stretch of time each, and then report each series'
leading components. Cuts at their medians make partitions of equal size, however skewed the data.
Of every two partitions one owns the pairs between them, and fetches just those of the other's
series that lie within delta of its own.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamcube.cube.plan import check_fits
from streamcube.cube.store.scratch import SharedArray
from streamcube.cube.tasks import batches, even_slices, split
from streamcube.mining.chance import Verdicts, reprieved
from streamcube.mining.correlation import counting, transfer
from streamcube.mining.correlation.bases import Basis, choose_basis, sample_of
from streamcube.mining.correlation.boxes import LEADING
from streamcube.mining.correlation.chance import CorrelationTest
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import BYTES_PER_PAIR, FEWER, Pairs
from streamcube.mining.correlation.search import WindowSearch
from streamcube.mining.correlation.tasks import count_window, deliver, held
from streamcube.mining.correlation.window import Window, distinct_rows
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.steps import StepRunner, gather

T = TypeVar("T")
SERIES_PER_PARTITION = 8192
_VALUES_PER_PARTITION = 1 << 22
_MOST_PARTITIONS = 64
_VISITORS_PER_SERIES = 8
"""A partition that must meet more takes several tasks, which bounds the memory of each."""
_CACHED_VALUES = 1 << 16


class Route(NamedTuple):
    """A partition's own series, and some of those from other partitions that they must meet."""

    home: np.ndarray
    visitors: np.ndarray
    is_first: bool
    """Whether it gives the pairs within the partition too."""


def partition_count(criteria: Criteria) -> int:
    """How many partitions to cut a window into: a power of two that depends on the data alone."""
    if criteria.of is not None:
        return 1
    by_values = min(
        criteria.series * criteria.length // _VALUES_PER_PARTITION, criteria.series // 512
    )
    wanted = max(1, criteria.series // SERIES_PER_PARTITION, by_values)
    return min(_MOST_PARTITIONS, 1 << wanted.bit_length() - 1)


@dataclass(frozen=True)
class SeriesSummary:
    """What routing needs to know of each series."""

    counts: np.ndarray
    gaps: np.ndarray
    points: np.ndarray
    """Leading components."""

    @classmethod
    def concat(cls, parts: list["SeriesSummary"]) -> "SeriesSummary":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def search_partitioned(
    criteria: Criteria,
    stretch: ViewStretch,
    use: Callable[[Pairs], T],
    held_windows: int,
    steps: StepRunner,
) -> tuple[list[T], Counter[str]]:
    """Hand one window's pairs to `use`, unless those of `held_windows` would not fit in memory."""
    began, count = time.perf_counter(), partition_count(criteria)
    parts = steps.map_to_parts(ViewStretch.read, stretch.pieces())
    ids = sample_of(np.arange(criteria.series))
    basis, expected = steps.run([partial(own, criteria, parts, ids) for own in (_basis, _expected)])
    check_fits(round(expected * max(held_windows, criteria.spec.fdr)), BYTES_PER_PAIR, FEWER)
    bands = even_slices(criteria.series, count)
    summary = SeriesSummary.concat(steps.map(partial(_summarize, criteria, basis, parts), bands))
    routes = route(criteria, summary, count)
    verdicts = criteria.verdicts(summary.counts)
    search = partial(_search, criteria, basis, parts, stretch.positions.start, replace(verdicts))
    in_task: Callable[[Pairs], Any] = use
    if criteria.needs_whole_windows:
        in_task = partial(transfer.send, steps.scratch)
    pieces, tally = [], Counter[str]()
    for found, counts, own in steps.map(partial(search, in_task), routes):
        pieces += found
        tally += counts
        verdicts.add(own)
    pieces += deliver(reprieved(verdicts, tally), in_task, tally)
    if criteria.needs_whole_windows:
        del tally["passing"]  # `deliver` counts those that are left
        pairs = Pairs.concat(map(transfer.receive, pieces))
        blocks = (gather(parts, band) for band in bands)
        pairs = counting.select_pairs(pairs, criteria, summary.counts, summary.gaps, blocks)
        pieces = deliver([pairs], use, tally)
    count_window(tally, summary.counts, criteria)
    sent = sum(len(own.home) + len(own.visitors) for own in routes)
    tally["replicas"] += sent - int(np.count_nonzero(summary.counts))
    tally["microseconds"] += round((time.perf_counter() - began) * 1e6)
    return pieces, tally


def route(criteria: Criteria, summary: SeriesSummary, count: int) -> list[Route]:
    """Cut the series into about `count` partitions, the most laborious first.

    Distances hold only among series with the same gaps. Those without the commonest pattern of
    gaps get partitions of their own, and meet everyone.
    """
    ids = np.flatnonzero(summary.counts)
    if not len(ids):
        return []
    is_regular = summary.counts[ids] == criteria.length
    if 2 * np.count_nonzero(is_regular) < len(ids):
        _, patterns, sizes = distinct_rows(summary.gaps[ids])
        is_regular = patterns == sizes.argmax()
    regular, others = ids[is_regular], ids[~is_regular]
    homes = _halved(summary.points, regular, -(-count * len(regular) // len(ids)))
    regulars = len(homes)
    homes += np.array_split(others, -(-count * len(others) // len(ids))) if len(others) else []
    squared_delta = 2 * (1 - criteria.cuts[summary.counts[regular[0]]]) + 1e-5
    points = [np.ascontiguousarray(summary.points[home].T) for home in homes]
    routes = []
    for own, home in enumerate(homes):
        outer = [home[:0]]
        for other, visitors in enumerate(homes):
            if other == own or not (criteria.searches_by_rank or _owns(own, other, regulars)):
                continue
            if max(own, other) < regulars:
                apart = (
                    _apart(points[other] * side, points[own]) for side in criteria.options.sides
                )
                visitors = visitors[np.minimum.reduce(list(apart)) <= squared_delta]
            outer.append(visitors)
        visitors = np.concatenate(outer)
        most = _VISITORS_PER_SERIES * max(len(home), SERIES_PER_PARTITION)
        turns = split(visitors, -(-len(visitors) // most))
        routes += [Route(home, some, turn == 0) for turn, some in enumerate(turns)]
    return sorted(routes, key=lambda own: -len(own.home) * (len(own.home) + 2 * len(own.visitors)))


def _owns(own: int, other: int, regulars: int) -> bool:
    """Whether the first of two partitions searches the pairs between them."""
    if (own < regulars) != (other < regulars):
        return own < regulars  # irregular series are mostly few, and cheaper to send
    return (own < other) == ((own + other) % 2 == 1)


def _halved(points: np.ndarray, ids: np.ndarray, parts: int) -> list[np.ndarray]:
    """Cut series into equal parts, at the medians of the component that varies most."""
    if parts == 1 or len(ids) < parts:
        return [ids]
    axis = points[ids[:: 1 + len(ids) // 1024]].var(axis=0).argmax()
    middle = len(ids) * (parts // 2) // parts
    ids = ids[np.argpartition(points[ids, axis], middle)]
    lower = _halved(points, ids[:middle], parts // 2)
    return lower + _halved(points, ids[middle:], parts - parts // 2)


def _apart(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The squared distance of each column of `points` from the box around those of `box`."""
    outside = points - points.clip(box.min(axis=1, keepdims=True), box.max(axis=1, keepdims=True))
    return (outside * outside).sum(axis=0)


def _expected(criteria: Criteria, parts: list[SharedArray], ids: np.ndarray) -> float:
    return counting.expected_pairs(criteria, gather(parts, ids), ids)


def _basis(criteria: Criteria, parts: list[SharedArray], ids: np.ndarray) -> Basis:
    window = Window.of(criteria, gather(parts, ids))
    if not len(window.usable):
        return Basis("products", None)
    sample, cut = window.unit[window.usable], criteria.cuts[window.counts.max()]
    sides = criteria.options.sides
    return choose_basis(sample, criteria.spec.basis, cut, sides, criteria.series // 4)


def _summarize(
    criteria: Criteria, basis: Basis, parts: list[SharedArray], band: slice
) -> SeriesSummary:
    columns = np.zeros((criteria.length, 1)) if basis.columns is None else basis.columns
    found = []
    for block in batches(gather(parts, band), _CACHED_VALUES // criteria.length):
        window = Window.of(criteria, block)
        window.unit[window.counts == 0] = 0
        points = (window.unit @ columns[:, :LEADING]).astype(np.float32)
        found.append(SeriesSummary(window.counts, window.gaps, points))
    return SeriesSummary.concat(found)


def _search(
    criteria: Criteria,
    basis: Basis,
    parts: list[SharedArray],
    start: int,
    verdicts: Verdicts,
    use: Callable[[Pairs], T],
    route: Route,
) -> tuple[list[T], Counter[str], Verdicts]:
    """Search one partition. Also gives the pairs whose verdict must wait for the others."""
    ids = np.sort(np.append(route.home, route.visitors)).astype(np.int32)
    values = gather(parts, ids)
    window, verdicts = Window.of(criteria, values), replace(verdicts, waiting=[])
    search = WindowSearch(criteria, None if criteria.searches_by_rank else basis)

    def placed(pairs: Pairs) -> Pairs:
        return replace(pairs.in_window(start), a=ids[pairs.a], b=ids[pairs.b])

    at_home = np.isin(ids, route.home)
    found = search.pairs(window, criteria.classes[ids], at_home)
    if not route.is_first:
        found = (pairs[at_home[pairs.a] != at_home[pairs.b]] for pairs in found)
    if criteria.test == "auto":
        test = CorrelationTest(criteria, values, start, search.tally)
        found = test.sure(window, start, found, verdicts)
    own: Iterable[Pairs] = map(placed, found)
    if criteria.options.top is not None and not criteria.spec.fdr:
        own = [held(own, criteria)]
    pieces = deliver(own, use, search.tally)
    verdicts.waiting = [(placed(pairs), evidence) for pairs, evidence in verdicts.waiting]
    return pieces, search.tally, verdicts
