"""Turns readings into the tables of tick values over which difference trees are taken."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamcube.cube.schema import BLOCK_TICKS, Schema
from streamcube.cube.store.chunks import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.reduction.hierarchy import Tree, keep_leaves
from streamcube.reduction.tree import TopK, top_coefficients

MOST_DENSE_CELLS = 1 << 22


@dataclass(frozen=True)
class Leaves:
    """The series of a measure in natural order. A tick's tree holds those that have joined."""

    series: np.ndarray
    forks: np.ndarray
    joined: np.ndarray

    @classmethod
    def of(cls, snapshot: Snapshot, name: str) -> "Leaves":
        measure = snapshot.measures[name]
        order, forks = snapshot.series.hierarchy
        keep = np.isin(order, measure.series)
        series = order[keep].astype(np.int32)
        joined = measure.joined[np.searchsorted(measure.series, series)]
        return cls(series, keep_leaves(forks, keep), joined)


@dataclass(frozen=True)
class Synopsis:
    """Ticks of one block that share a tree, reduced to their top coefficients."""

    times: np.ndarray
    """The starts of the ticks that have readings."""
    series: np.ndarray
    forks: np.ndarray
    counts: np.ndarray
    """(ticks, series): readings behind each value. One row stands for all ticks."""
    baseline: np.ndarray | None
    top: TopK


@dataclass(frozen=True)
class TickTable:
    """What a synopsis is made from: like it, but with every value."""

    times: np.ndarray
    series: np.ndarray
    forks: np.ndarray
    counts: np.ndarray
    baseline: np.ndarray
    values: np.ndarray
    hidden_scale: float
    """Readings may cancel within a tick, and leave rounding errors of their own size."""

    def reduced(self, k: int, *, baseline: bool) -> Synopsis:
        subtracted = self.baseline if baseline else None
        top = top_coefficients(tree_of(self.forks), self.values, k, subtracted)
        top = replace(top, magnitude=np.maximum(top.magnitude, self.hidden_scale))
        return Synopsis(self.times, self.series, self.forks, self.counts, subtracted, top)


def tree_of(forks: np.ndarray) -> Tree:
    """Block after block has the same tree, and a tree remembers how it is best swept."""
    return _remembered_tree(forks.astype(np.uint8).tobytes())


@lru_cache(maxsize=8)
def _remembered_tree(forks: bytes) -> Tree:
    return Tree.from_forks(np.frombuffer(forks, np.uint8))


class _TickSums(NamedTuple):
    tick: np.ndarray
    """uint8: within the block."""
    leaf: np.ndarray
    total: np.ndarray
    readings: np.ndarray


def tick_tables(schema: Schema, leaves: Leaves, chunks: Iterable[Readings]) -> Iterator[TickTable]:
    """The chunks must come in time order and make up whole blocks. One block is held at a time."""
    leaf_of = np.zeros(int(leaves.series.max()) + 1, np.int32)
    leaf_of[leaves.series] = np.arange(len(leaves.series))
    held: list[_TickSums] = []
    held_block, scale = 0, 0.0
    for readings in chunks:
        for block, sums, largest in _sums_by_block(schema, leaf_of, readings):
            if held and block != held_block:
                yield from _block_tables(schema, leaves, held_block, held, scale)
                held, scale = [], 0.0
            held.append(sums)
            held_block, scale = block, max(scale, largest)
    if held:
        yield from _block_tables(schema, leaves, held_block, held, scale)


def _sums_by_block(
    schema: Schema, leaf_of: np.ndarray, readings: Readings
) -> Iterator[tuple[int, _TickSums, float]]:
    if not len(readings):
        return
    ticks = schema.ticks.index(readings.time)
    blocks = ticks // BLOCK_TICKS
    first, last = int(blocks.min()), int(blocks.max())
    edges = [0, len(ticks)]
    if first < last:
        order = np.argsort((blocks - first).astype(np.min_scalar_type(last - first)), kind="stable")
        readings, ticks, blocks = readings[order], ticks[order], blocks[order]
        edges[1:1] = (np.flatnonzero(np.diff(blocks)) + 1).tolist()
    for start, stop in pairwise(edges):
        tick = ticks[start:stop].astype(np.uint8)  # wraps around at BLOCK_TICKS
        series, value = readings.series[start:stop], readings.value[start:stop]
        is_first = np.append(True, (tick[1:] != tick[:-1]) | (series[1:] != series[:-1]))
        count = np.broadcast_to(np.int32(1), len(tick))
        largest = float(np.abs(value).max())
        if not is_first.all():
            firsts = np.flatnonzero(is_first)
            count = np.diff(firsts, append=len(tick)).astype(np.int32)
            tick, series, value = tick[firsts], series[firsts], np.add.reduceat(value, firsts)
        yield int(blocks[start]), _TickSums(tick, leaf_of[series], value, count), largest


def _block_tables(
    schema: Schema, leaves: Leaves, block: int, parts: list[_TickSums], scale: float
) -> Iterator[TickTable]:
    parts = _with_whole_ticks(parts)
    width = len(leaves.series)
    ticks = np.flatnonzero(sum(np.bincount(part.tick, minlength=BLOCK_TICKS) for part in parts))
    times = schema.ticks.start(block * BLOCK_TICKS + ticks)
    present = sum(np.bincount(part.leaf, minlength=width) for part in parts)
    totals = sum(np.bincount(part.leaf, part.total / part.readings, width) for part in parts)
    baseline = totals / np.maximum(present, 1)

    joins = leaves.joined[(leaves.joined > times[0]) & (leaves.joined <= times[-1])]
    by_size = range(0, len(ticks), max(1, MOST_DENSE_CELLS // width))
    for start, stop in pairwise(sorted({*by_size, *np.searchsorted(times, joins), len(ticks)})):
        values, counts = _dense(parts, ticks[start:stop], width)
        keep = leaves.joined <= times[start]
        if not keep.all():
            values, counts = values[:, keep], counts[:, keep]
        yield TickTable(
            times[start:stop],
            leaves.series[keep],
            keep_leaves(leaves.forks, keep),
            counts[:1] if (counts == counts[0]).all() else counts,
            baseline[keep],
            values,
            scale if counts.max() > 1 else 0.0,
        )


def _with_whole_ticks(parts: list[_TickSums]) -> list[_TickSums]:
    """Join the sums of a tick that was cut between chunks."""
    whole = parts[:1]
    for part in parts[1:]:
        shared = whole[-1].tick.max()
        if part.tick.min() > shared:
            whole.append(part)
            continue
        halves = [whole.pop(), part]
        tick, leaf, total, count = map(np.concatenate, zip(*halves, strict=True))
        inside = tick == shared
        counts = np.bincount(leaf[inside], count[inside]).astype(np.int32)
        present = np.flatnonzero(counts)
        totals = np.bincount(leaf[inside], total[inside])[present]
        joined = _TickSums(np.full(len(present), shared), present, totals, counts[present])
        before, after = (_TickSums(*(c[half.tick != shared] for c in half)) for half in halves)
        whole += [sums for sums in (before, joined, after) if len(sums.tick)]
    return whole


def _dense(parts: list[_TickSums], ticks: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    values = np.full(len(ticks) * width, np.nan)
    counts = np.zeros(len(ticks) * width, np.int32)
    row_start = np.full(BLOCK_TICKS, -1)
    row_start[ticks] = np.arange(len(ticks)) * width
    for part in parts:
        first, last = part.tick.min(), part.tick.max()
        if last < ticks[0] or first > ticks[-1]:
            continue
        if first < ticks[0] or last > ticks[-1]:
            inside = row_start[part.tick] >= 0
            part = _TickSums(*(column[inside] for column in part))
        cells = row_start[part.tick] + part.leaf
        values[cells], counts[cells] = part.total / part.readings, part.readings
    return values.reshape(-1, width), counts.reshape(-1, width)
