"""Kernels that choose each tick's k largest coefficients, among those the transform flags."""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.simd import Vector, bits, larger, lowest_bit, vectors
from streamcube.reduction.tiling import Tiling
from streamcube.reduction.transform import (
    LANES,
    MEAN,
    PRESENT,
    SQUARES,
    UNIT,
    TransformBuffers,
    load,
    spread,
    store,
    transform,
)

UNDERFLOW = 1e-290  # Covers whatever squares and products lose near the smallest float.
_SAMPLE = 256  # Coefficients that a floor is estimated from.
_SMALL_TREE = 32  # Nodes too few to gain from a floor.
_SHORT_RUN = 24  # Insertion sort is the quickest up to here.
_load_flags, _, _spread_flags = vectors(np.int8, 64, step=64)


class SortBuffers(NamedTuple):
    """Scratch space for ranking one tick's candidates."""

    keys: np.ndarray
    """The bits of each |coefficient|, which sort as the numbers do."""
    tasks: np.ndarray
    spare_keys: np.ndarray
    spare_tasks: np.ndarray
    tally: np.ndarray
    pending: np.ndarray
    shortlist: np.ndarray
    """The tasks of the candidates in any lane, in node order."""


def sort_buffers(leaves: int) -> SortBuffers:
    keys, tasks = np.empty((2, leaves), np.int64), np.empty((3, leaves), np.uint32)
    tally = np.empty(2 * leaves + 1, np.uint32)
    pending = np.empty((leaves // _SHORT_RUN + 1, 2), np.int64)
    return SortBuffers(keys[0], tasks[0], keys[1], tasks[1], tally, pending, tasks[2])


@helper
def _list_flagged(tiling: Tiling, flags: np.ndarray, rank: SortBuffers) -> int:
    """Shortlist the flagged tasks in node order, which settles ties; return their number."""
    shortlist, listed = rank.shortlist, 0
    for index in range(len(flags) // 64):
        word = bits(_load_flags(flags, index) > _spread_flags(0))
        while word:
            node = np.uint64(64 * index + lowest_bit(word))
            shortlist[np.uint64(listed)] = tiling.task_of[node]
            word &= word - 1
            listed += 1
    return listed


@helper
def _sampled_floor(found: np.ndarray, rank: SortBuffers, lane: int, want: int) -> float:
    """A floor that a few more than `want` of a lane's coefficients very probably exceed."""
    keys, stride = rank.keys, (len(found) // _SAMPLE) | 1
    count = np.int64(0)  # Not a literal, for which the sort would be compiled a second time.
    for task in range(stride // 2, len(found), stride):
        size = abs(found[task, lane])
        keys[count] = np.float64(size).view(np.int64)
        count += size > 0
    place = int(want / stride + 3 * math.sqrt(want / stride)) + 1
    if stride == 1 or place >= count:
        return 0.0
    _sort_leading(rank, count, place + 1)
    return 0.999 * np.int64(keys[place]).view(np.float64)  # Below any that tie with it.


@helper
def _collect(
    work: TransformBuffers, rank: SortBuffers, tasks: np.ndarray, lane: int, floor: float
) -> int:
    """Gather those of `tasks` that exceed `floor` in one lane; return their number."""
    found, keys, chosen = work.found, rank.keys, rank.tasks
    column, count, unit = np.uint64(lane), np.uint64(0), work.totals[UNIT, lane]
    for task in tasks:
        size = abs(found[task, column]) * unit
        keys[count], chosen[count] = np.float64(size).view(np.int64), task
        count += np.uint64(size > floor * unit)
    return int(np.int64(count))


@helper
def _add_zeros(
    tiling: Tiling, work: TransformBuffers, rank: SortBuffers, lane: int, count: int, want: int
) -> int:
    """Zeros all tie, and can be most of the tree: take just the first that are needed."""
    for task in tiling.task_of:
        if count >= want:
            break
        if work.found[task, lane] * work.totals[UNIT, lane] == 0:
            rank.tasks[count] = task
            count += 1
    return count


@helper
def _sort_leading(rank: SortBuffers, count: int, want: int) -> None:
    """Bring the `want` largest of `count` keys to the front, falling, with ties kept in order.

    A radix sort from the top bits down, which leaves alone the buckets that lie past `want`.
    """
    keys, tasks, spare_keys, spare_tasks, tally, pending, _ = rank
    pending[0, 0], pending[0, 1] = 0, count
    waiting, end = int(count > _SHORT_RUN), count
    while waiting:
        waiting -= 1
        low, high = pending[waiting, 0], pending[waiting, 1]
        run = range(np.uint64(low), np.uint64(high))
        least = most = keys[low]
        for item in run:
            spare_keys[item], spare_tasks[item] = keys[item], tasks[item]
            least, most = min(least, keys[item]), max(most, keys[item])
        if least == most:
            continue
        shift = max(math.frexp((most - least) / (2 * (high - low)))[1], 0)
        buckets = ((most - least) >> shift) + 1
        for bucket in range(buckets):
            tally[bucket] = 0
        for item in run:
            tally[np.uint64((most - keys[item]) >> shift)] += 1
        position = low
        for bucket in range(buckets):
            size, tally[bucket] = tally[bucket], position
            if position < want:
                if size > _SHORT_RUN:
                    pending[waiting, 0], pending[waiting, 1] = position, position + size
                    waiting += 1
                if position + size >= want:
                    end = position + size
            position += size
        for item in run:
            home = np.uint64((most - spare_keys[item]) >> shift)
            keys[tally[home]], tasks[tally[home]] = spare_keys[item], spare_tasks[item]
            tally[home] += 1
    one = np.uint64(1)
    for item in range(1, end):  # Only short runs are still out of order.
        place = np.uint64(item)
        key, task = keys[place], tasks[place]
        while place and keys[place - one] < key:
            keys[place], tasks[place] = keys[place - one], tasks[place - one]
            place -= one
        keys[place], tasks[place] = key, task


@helper
def _rank_lane(
    tiling: Tiling,
    work: TransformBuffers,
    rank: SortBuffers,
    listed: int,
    lane: int,
    floor: float,
    want: int,
) -> int:
    """Rank a lane's `want` largest coefficients; return their number, less only if it has fewer.

    The shortlist serves if enough of it, and not far too much, exceeds `floor`. Failing that
    comes a floor from a sample, and then none. So a floor affects nothing but speed.
    """
    count = _collect(work, rank, rank.shortlist[:listed], lane, floor)
    if (count < want and floor > 0) or count > 4 * want + _SAMPLE:
        floor = _sampled_floor(work.found, rank, lane, want)
        count = _collect(work, rank, tiling.task_of, lane, floor)
    if count < want and floor > 0:
        count = _collect(work, rank, tiling.task_of, lane, 0.0)
    _sort_leading(rank, count, want)
    return want if count >= want else _add_zeros(tiling, work, rank, lane, count, want)


@helper
def _square(found: np.ndarray, task: int) -> Vector:
    x = load(found, task)
    return larger(x * x, spread(0.0))


@helper
def _sum_squares(found: np.ndarray, totals: np.ndarray) -> None:
    """Each lane's sum of squares, four tasks at a time so that few additions wait for another."""
    total, whole = spread(0.0), len(found) // 4
    for four in range(whole):
        first = _square(found, 4 * four) + _square(found, 4 * four + 1)
        second = _square(found, 4 * four + 2) + _square(found, 4 * four + 3)
        total = total + (first + second)
    for task in range(4 * whole, len(found)):
        total = total + _square(found, task)
    store(totals, SQUARES, total)


@helper
def _reach(kept: np.ndarray, dropped_max: float, dropped_squares: float, depth: int) -> float:
    """Bound |value - mean| / sqrt(n) by the coefficients, which spares the transform a maximum.

    It is a sum of a term per node above the leaf, each at most that node's |coefficient|, and
    its squares add up to those of the coefficients. Squares alone could overflow or vanish.
    """
    largest, squares = abs(kept[0]) if len(kept) else dropped_max, dropped_squares + UNDERFLOW
    for value in kept:
        squares += value * value
    return min(depth * largest, math.sqrt(squares))


@entry
def largest_coefficients(
    tiling: Tiling,
    work: TransformBuffers,
    rank: SortBuffers,
    values: np.ndarray,
    baseline: np.ndarray,
    kept: np.ndarray,
    kept_values: np.ndarray,
    summary: np.ndarray,
    depth: int,
) -> None:
    """Fill `kept` and `kept_values` (ticks, k), and `summary` (4, ticks) with each tick's mean,
    largest dropped coefficient, dropped squares and magnitude."""
    found, totals, k = work.found, work.totals, kept.shape[1]
    want = min(k + 1, len(found))
    margin = min(0.96, 1 - 0.4 / math.sqrt(k + 3))  # The k-th largest varies more for a small k.
    guess = math.inf
    for first in range(0, len(values), LANES):
        floor, guess = guess if len(found) > _SMALL_TREE else 0.0, math.inf
        transform(tiling, work, values, first, baseline, floor)
        listed = _list_flagged(tiling, work.flags, rank)
        lanes = min(LANES, len(values) - first)
        for lane in range(lanes):
            count = _rank_lane(tiling, work, rank, listed, lane, floor, want)
            tick, unit = first + lane, totals[UNIT, lane]
            for place in range(min(k, count)):
                task = rank.tasks[place]
                kept[tick, place] = tiling.node_of[task]
                kept_values[tick, place], found[task, lane] = found[task, lane] * unit, 0.0
            for place in range(count, k):
                kept[tick, place], kept_values[tick, place] = -1, 0.0
            dropped = abs(found[rank.tasks[k], lane]) if count > k else 0.0
            summary[1, tick] = dropped * unit
            guess = min(guess, margin * dropped)
        _sum_squares(found, totals)
        for lane in range(lanes):
            tick, mean, present = first + lane, totals[MEAN, lane], totals[PRESENT, lane]
            summary[0, tick], summary[2, tick] = mean, totals[SQUARES, lane] / max(present, 1.0)
            reach = _reach(kept_values[tick], summary[1, tick], summary[2, tick], depth)
            summary[3, tick] = abs(mean) + math.sqrt(present) * reach if present else 0.0
