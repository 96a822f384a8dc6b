"""Turns readings into the tables of tick values over which difference trees are taken."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamcube.cube.schema import BLOCK_TICKS, Schema
from streamcube.cube.store.readings import Readings, blank
from streamcube.cube.store.snapshot import Snapshot
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry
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
        order, forks = snapshot.series.arranged(measure.series)
        return cls(measure.series[order].astype(np.int32), forks, measure.joined[order])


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
    slack: np.ndarray | None = None
    """For each series, how far its values were rounded before the tree was taken."""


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
    slack: np.ndarray | None = None

    @property
    def readings(self) -> int:
        return int(self.counts.sum()) * (len(self.times) // len(self.counts))

    def reduced(self, k: int, *, baseline: bool) -> Synopsis:
        subtracted = self.baseline if baseline else None
        top = top_coefficients(tree_of(self.forks), self.values, k, subtracted)
        top = replace(top, magnitude=np.maximum(top.magnitude, self.hidden_scale))
        shape = self.times, self.series, self.forks, self.counts
        return Synopsis(*shape, subtracted, top, self.slack)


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


_KINDS = (np.uint8, np.int32, np.float64, np.int32)


def tick_tables(
    schema: Schema, leaves: Leaves, chunks: Iterable[Readings], *, to_round: bool = False
) -> Iterator[TickTable]:
    """The chunks must come in time order and make up whole blocks. One block is held at a time.

    Tables `to_round` need only whole ticks. They have the series with a reading in their block,
    whenever those joined, and so do not multiply where series keep coming.
    """
    leaf_of = np.zeros(int(leaves.series.max()) + 1, np.int32)
    leaf_of[leaves.series] = np.arange(len(leaves.series))
    held: list[_TickSums] = []
    held_block, scale = 0, 0.0
    for readings in chunks:
        for block, sums, largest in _sums_by_block(schema, leaf_of, readings):
            if held and block != held_block:
                yield from _block_tables(schema, leaves, held_block, held, scale, to_round)
                held, scale = [], 0.0
            held.append(sums)
            held_block, scale = block, max(scale, largest)
    if held:
        yield from _block_tables(schema, leaves, held_block, held, scale, to_round)


def _sums_by_block(
    schema: Schema, leaf_of: np.ndarray, readings: Readings
) -> Iterator[tuple[int, _TickSums, float]]:
    if not len(readings):
        return
    if readings.series.max() >= len(leaf_of):
        raise ValueError("a chunk has a series that its measure lacks")
    ticks = schema.ticks.index(readings.time)
    first, last = int(ticks.min()) // BLOCK_TICKS, int(ticks.max()) // BLOCK_TICKS
    if last - first < len(ticks):
        blocks = np.arange(first, last + 1)
        ticks -= first * BLOCK_TICKS
    else:  # close up the empty blocks
        blocks, ranks = np.unique(ticks // BLOCK_TICKS, return_inverse=True)
        ticks = ranks * BLOCK_TICKS + ticks % BLOCK_TICKS
    sums = _TickSums(*(blank(len(ticks), kind) for kind in _KINDS))
    (starts, stops), largest = np.zeros((2, len(blocks)), np.int64), np.zeros(len(blocks))
    series, value = read_only(readings.series, np.int32), read_only(readings.value)
    _sum_ticks(leaf_of, series, ticks, value, *sums, starts, stops, largest)
    for at in np.flatnonzero(stops > starts).tolist():
        own = _TickSums(*(column[starts[at] : stops[at]] for column in sums))
        yield int(blocks[at]), own, float(largest[at])


def _block_tables(
    schema: Schema, leaves: Leaves, block: int, parts: list[_TickSums], scale: float, to_round: bool
) -> Iterator[TickTable]:
    parts = _with_whole_ticks(parts)
    width = len(leaves.series)
    is_occupied, (present, totals) = np.zeros(BLOCK_TICKS, bool), np.zeros((2, width))
    for part in parts:
        _tally(*part, is_occupied, present, totals)
    ticks = np.flatnonzero(is_occupied)
    times = schema.ticks.start(block * BLOCK_TICKS + ticks)
    baseline = totals / np.maximum(present, 1)
    if to_round:
        keep = present > 0
        width, baseline, number = int(keep.sum()), baseline[keep], keep.cumsum(dtype=np.int32) - 1
        leaves = Leaves(
            leaves.series[keep], keep_leaves(leaves.forks, keep), times[:1].repeat(width)
        )
        for part in parts:
            part.leaf[:] = number[part.leaf]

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
            leaves.forks if keep.all() else keep_leaves(leaves.forks, keep),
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
        present = np.flatnonzero(counts).astype(np.int32)
        totals = np.bincount(leaf[inside], total[inside])[present]
        joined = _TickSums(np.full(len(present), shared), present, totals, counts[present])
        before, after = (_TickSums(*(c[half.tick != shared] for c in half)) for half in halves)
        whole += [sums for sums in (before, joined, after) if len(sums.tick)]
    return whole


def _dense(parts: list[_TickSums], ticks: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    values, counts = blank(len(ticks) * width, float), blank(len(ticks) * width, np.int32)
    values[:], counts[:] = np.nan, 0
    row_start = np.full(BLOCK_TICKS, -1)
    row_start[ticks] = np.arange(len(ticks)) * width
    for part in parts:
        if len(parts) == 1 or (part.tick.max() >= ticks[0] and part.tick.min() <= ticks[-1]):
            _spread(*part, row_start, values, counts)
    return values.reshape(-1, width), counts.reshape(-1, width)


@entry
def _sum_ticks(
    leaf_of: np.ndarray,
    series: np.ndarray,
    ticks: np.ndarray,
    value: np.ndarray,
    tick: np.ndarray,
    leaf: np.ndarray,
    total: np.ndarray,
    readings: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    largest: np.ndarray,
) -> None:
    """Each block's sums go between its start and its stop. `ticks` count from the first block."""
    block, first = 0, 0  # Rows mostly stay in a block, whose tallies then stay in registers.
    for row in range(len(ticks)):
        if ticks[row] // BLOCK_TICKS != block:
            stops[block] += row - first
            block, first = ticks[row] // BLOCK_TICKS, row
    stops[block] += len(ticks) - first
    stop = 0
    for own in range(len(stops)):
        starts[own] = stop
        stop += stops[own]
        stops[own] = starts[own]
    stop, most, place, excess = stops[block], 0.0, np.uint64(0), 0.0
    for row in range(len(ticks)):
        if ticks[row] // BLOCK_TICKS != block:
            stops[block], largest[block] = stop, most
            block = ticks[row] // BLOCK_TICKS
            stop, most = stops[block], largest[block]
        if row == 0 or ticks[row] != ticks[row - 1] or series[row] != series[row - 1]:
            place, stop = np.uint64(stop), stop + 1
            tick[place], leaf[place] = ticks[row] % BLOCK_TICKS, leaf_of[np.uint32(series[row])]
            total[place], readings[place], excess = value[row], 1, 0.0
        else:  # Kahan's sum, so that rounding does not grow with the readings in a tick
            term = value[row] - excess
            summed = total[place] + term
            excess = (summed - total[place]) - term if math.isfinite(summed) else 0.0
            total[place] = summed
            readings[place] += 1
        if abs(value[row]) > most:
            most = abs(value[row])
    stops[block], largest[block] = stop, most


@entry
def _tally(
    tick: np.ndarray,
    leaf: np.ndarray,
    total: np.ndarray,
    readings: np.ndarray,
    is_occupied: np.ndarray,
    present: np.ndarray,
    totals: np.ndarray,
) -> None:
    one, row, rows = np.uint64(1), np.uint64(0), np.uint64(len(tick))
    while row < rows:
        own, first, summed = leaf[row], row, totals[leaf[row]]
        while row < rows and leaf[row] == own:
            is_occupied[tick[row]] = True
            summed += total[row] / readings[row]
            row += one
        present[own], totals[own] = present[own] + (row - first), summed


@entry
def _spread(
    tick: np.ndarray,
    leaf: np.ndarray,
    total: np.ndarray,
    readings: np.ndarray,
    row_start: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
) -> None:
    for row in range(len(tick)):
        if row_start[tick[row]] >= 0:
            cell = row_start[tick[row]] + leaf[row]
            values[cell], counts[cell] = total[row] / readings[row], readings[row]
