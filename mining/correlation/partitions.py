"""Partition-aware shuffling (SigCO, section V): one large window, searched by many tasks.

Workers leave the window in scratch files, a stretch of time each, and then report each series'
leading components. Cuts at their medians make partitions of equal size, however skewed the data.
Of every two partitions one owns the pairs between them, and fetches just those of the other's
series that lie within delta of its own.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from streamcube.cube.plan import check_fits
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import SharedArray
from streamcube.cube.store.store import Session
from streamcube.mining.correlation import counting, transfer
from streamcube.mining.correlation.bases import Basis, choose_basis
from streamcube.mining.correlation.boxes import LEADING
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs
from streamcube.mining.correlation.search import WindowSearch
from streamcube.mining.correlation.tasks import (
    BYTES_PER_PAIR,
    FEWER,
    Outcome,
    count_window,
    deliver,
)
from streamcube.mining.correlation.window import Window, distinct_rows
from streamcube.mining.mined_view import ViewStretch

T = TypeVar("T")
SERIES_PER_PARTITION = 8192
_VALUES_PER_PARTITION = 1 << 22
_MOST_PARTITIONS = 64
_CACHED_VALUES = 1 << 16


def partition_count(criteria: Criteria) -> int:
    """A power of two that depends on the data alone."""
    if criteria.of is not None:
        return 1
    by_values = min(
        criteria.series * criteria.length // _VALUES_PER_PARTITION, criteria.series // 512
    )
    wanted = max(1, criteria.series // SERIES_PER_PARTITION, by_values)
    return min(_MOST_PARTITIONS, 1 << wanted.bit_length() - 1)


@dataclass(frozen=True)
class Slabs:
    """A window in files of (series, cells), in time order."""

    files: list[SharedArray]
    length: int

    def blocks(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        """These series, as many at a time as stay in cache."""
        slabs = [file.read() for file in self.files]
        size = max(1, _CACHED_VALUES // self.length)
        for first in range(0, len(ids), size):
            yield np.hstack([slab.take(ids[first : first + size], axis=0) for slab in slabs])

    def read(self, ids: np.ndarray) -> np.ndarray:
        values, first = np.empty((len(ids), self.length)), 0
        for block in self.blocks(ids):
            values[first : first + len(block)] = block
            first += len(block)
        return values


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
    session: Session,
    criteria: Criteria,
    stretch: ViewStretch,
    use: Callable[[Pairs], T],
    *,
    held_windows: int,
    share: float,
) -> Outcome[T]:
    """Refused if the pairs of `held_windows` such windows would not fit in memory."""
    began, run = time.perf_counter(), session.executor.run
    work = criteria.series * criteria.length * 4
    loads = [partial(_write_slab, session.workspace, piece) for piece in stretch.pieces()]
    slabs = Slabs(run(loads, "Reading the window", work=work, share=share / 4), criteria.length)
    trials: list[Any] = [
        partial(task, criteria, slabs) for task in (_chosen_basis, _expected_pairs)
    ]
    basis, expected = run(trials, "Sampling", work=work, share=0)
    check_fits(round(expected * max(held_windows, criteria.fdr)), BYTES_PER_PAIR, FEWER)
    edges = np.linspace(0, criteria.series, partition_count(criteria) + 1).astype(int)
    summaries = [
        partial(_summarize, criteria, basis, slabs, range(*ends)) for ends in pairwise(edges)
    ]
    summary = SeriesSummary.concat(run(summaries, "Routing", work=work, share=share / 8))

    routes = route(criteria, summary, len(summaries))
    in_task: Callable[[Pairs], Any] = use
    if criteria.needs_whole_windows:
        in_task = partial(transfer.send, session.workspace)
    start = stretch.positions.start
    tasks = [partial(_search, criteria, basis, slabs, *ids, start, in_task) for ids in routes]
    outcomes = run(tasks, "Correlating", work=work, share=share)
    tally = sum((outcome.tally for outcome in outcomes), Counter[str]())
    pieces = [piece for outcome in outcomes for piece in outcome.pieces]
    if criteria.needs_whole_windows:
        del tally["pairs"], tally["drifting"]
        pairs = Pairs.concat(map(transfer.receive, pieces))
        blocks = slabs.blocks(np.arange(criteria.series))
        pairs = counting.settled(pairs, criteria, summary.counts, summary.gaps, blocks)
        pieces = deliver([pairs], use, tally)
    for file in slabs.files:
        file.remove()
    count_window(tally, summary.counts, criteria.classes)
    tally["replicas"] += sum(len(outer) for _, outer in routes)
    tally["microseconds"] += round((time.perf_counter() - began) * 1e6)
    return Outcome(pieces, tally)


def route(
    criteria: Criteria, summary: SeriesSummary, count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each partition, its own series, and those of others that it must meet.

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
        routes.append((home, np.concatenate(outer)))
    return sorted(routes, key=lambda ids: -len(ids[0]) * (len(ids[0]) + 2 * len(ids[1])))


def _owns(own: int, other: int, regulars: int) -> bool:
    if (own < regulars) != (other < regulars):
        return own < regulars  # irregular series are mostly few, and cheaper to send
    return (own < other) == ((own + other) % 2 == 1)


def _halved(points: np.ndarray, ids: np.ndarray, parts: int) -> list[np.ndarray]:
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


def _expected_pairs(criteria: Criteria, slabs: Slabs) -> float:
    ids = counting.sampled_series(criteria)
    return counting.expected_pairs(criteria, slabs.read(ids), ids)


def _chosen_basis(criteria: Criteria, slabs: Slabs) -> Basis:
    window = Window.of(criteria, slabs.read(counting.sampled_series(criteria)))
    if not len(window.usable):
        return Basis("products", None)
    sample, cut = window.unit[window.usable], criteria.cuts[window.counts.max()]
    return choose_basis(sample, criteria.basis, cut, criteria.options.sides, criteria.series // 4)


def _write_slab(workspace: Workspace, stretch: ViewStretch) -> SharedArray:
    return SharedArray.write(workspace, stretch.read())


def _summarize(criteria: Criteria, basis: Basis, slabs: Slabs, ids: range) -> SeriesSummary:
    columns = np.zeros((criteria.length, 1)) if basis.columns is None else basis.columns
    parts = []
    for block in slabs.blocks(np.arange(ids.start, ids.stop)):
        window = Window.of(criteria, block)
        window.unit[window.counts == 0] = 0
        points = (window.unit @ columns[:, :LEADING]).astype(np.float32)
        parts.append(SeriesSummary(window.counts, window.gaps, points))
    return SeriesSummary.concat(parts)


def _search(
    criteria: Criteria,
    basis: Basis,
    slabs: Slabs,
    home: np.ndarray,
    outer: np.ndarray,
    start: int,
    use: Callable[[Pairs], T],
) -> Outcome[T]:
    ids = np.sort(np.append(home, outer)).astype(np.int32)
    window = Window.of(criteria, slabs.read(ids))
    search = WindowSearch(criteria, None if criteria.searches_by_rank else basis)
    classes = None if criteria.classes is None else criteria.classes[ids]
    found = (
        replace(pairs, start=np.full(len(pairs), start), a=ids.take(pairs.a), b=ids.take(pairs.b))
        for pairs in search.pairs(window, classes, np.isin(ids, home))
    )
    return Outcome(deliver(found, use, search.tally), search.tally)
