"""Kernels that choose each tick's k largest coefficients, among those the transform flags."""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.simd import Vector, bits, larger, lowest_bit, vectors, where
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
_SHORT_RUN = 128  # Comparing all with all is the quickest up to here, as it never branches.
_KEYS_AT_ONCE = 16
_load_keys, _store_keys, _spread_key = vectors(np.int64, _KEYS_AT_ONCE)
_load_flags, _, _spread_flags = vectors(np.int8, 64, step=64)


class SortBuffers(NamedTuple):
    """Scratch space for ranking one tick's candidates."""

    keys: np.ndarray
    """The bits of each |coefficient|, which sort as the numbers do."""
    tasks: np.ndarray
    spare_keys: np.ndarray
    spare_tasks: np.ndarray
    homes: np.ndarray
    tally: np.ndarray
    pending: np.ndarray
    shortlists: np.ndarray
    """The tasks of each lane's candidates, in node order, which settles ties."""
    listed: np.ndarray
    """How many each lane has."""
    sample: np.ndarray


def sort_buffers(leaves: int) -> SortBuffers:
    keys, spare_keys, homes = np.empty((3, leaves + _KEYS_AT_ONCE), np.int64)
    tasks, spare_tasks, tally = np.empty((3, leaves), np.uint32)
    pending = np.empty((leaves // 2 + 1, 2), np.int64)
    shortlists = np.empty((LANES, leaves), np.uint32), np.empty(LANES, np.uint32)
    stride = ((leaves - 1) // _SAMPLE) | 1
    sample = np.arange(stride // 2, leaves - 1, stride, dtype=np.uint32)
    return SortBuffers(
        keys, tasks, spare_keys, spare_tasks, homes, tally, pending, *shortlists, sample
    )


@helper
def _list_flagged(
    flags: np.ndarray, task_of: np.ndarray, shortlists: np.ndarray, listed: np.ndarray
) -> None:
    for lane in range(LANES):
        listed[lane] = 0
    for index in range(len(flags) // 64):
        own = _load_flags(flags, index)
        word = bits(own > _spread_flags(0)) | bits(_spread_flags(0) > own)  # Bytes have a sign.
        while word:
            node = np.uint64(64 * index + lowest_bit(word))
            word &= word - 1
            lanes = np.int64(flags[node])
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                shortlists[lane, listed[lane]] = task_of[node]
                listed[lane] += 1


@helper
def _collect(
    sizes: np.ndarray, tasks: np.ndarray, unit: float, floor: float, rank: SortBuffers
) -> int:
    """Gather those of `tasks` whose |size| exceeds `floor`; return their number."""
    keys, chosen, count = rank.keys, rank.tasks, np.uint64(0)
    for task in tasks:
        size = abs(sizes[task]) * unit
        keys[count], chosen[count] = np.float64(size).view(np.int64), task
        count += np.uint64(size > floor * unit)
    return int(np.int64(count))


@helper
def _sort_leading(rank: SortBuffers, count: int, want: int) -> None:
    """Bring the `want` largest of `count` keys to the front, falling, with ties kept in order.

    A radix sort from the top bits down, which leaves alone the buckets that lie past `want`.
    In a short run, a key's bucket is the number of larger keys, which settles its place.
    """
    keys, tasks, spare_keys, spare_tasks, homes, tally, pending = rank[:7]
    pending[0, 0], pending[0, 1] = 0, count
    waiting = int(count > 1)
    while waiting:
        waiting -= 1
        low, high = pending[waiting, 0], pending[waiting, 1]
        run = range(np.uint64(low), np.uint64(high))
        least = most = keys[low]
        for item in run:
            spare_keys[item], spare_tasks[item] = keys[item], tasks[item]
            least, most = min(least, keys[item]), max(most, keys[item])
            tally[item] = 0
        if least == most:
            continue
        if high - low <= _SHORT_RUN:
            for first in range(low, high, _KEYS_AT_ONCE):
                own, home = _load_keys(keys, first), _spread_key(low)
                for item in run:
                    home = where(_spread_key(keys[item]) > own, home + _spread_key(1), home)
                _store_keys(homes, first, home)
            for item in run:
                tally[item] = item
        else:
            shift = max(math.frexp((most - least) / ((high - low) // _KEYS_AT_ONCE))[1], 0)
            for item in run:
                homes[item] = low + ((most - keys[item]) >> shift)
                tally[np.uint64(homes[item])] += 1
            position = low
            for bucket in range(low, low + ((most - least) >> shift) + 1):
                size, tally[bucket] = tally[bucket], position
                if position < want and size > 1:
                    pending[waiting, 0], pending[waiting, 1] = position, position + size
                    waiting += 1
                position += size
        for item in run:
            at = np.uint64(homes[item])
            place = tally[at]
            keys[place], tasks[place] = spare_keys[item], spare_tasks[item]
            tally[at] = place + 1


@helper
def _rank_lane(
    sizes: np.ndarray,
    unit: float,
    task_of: np.ndarray,
    rank: SortBuffers,
    lane: int,
    floor: float,
    want: int,
) -> int:
    """Rank a lane's `want` largest coefficients; return their number, less only if it has fewer.

    The shortlist serves if enough of it, and not far too much, exceeds `floor`. Failing that
    comes a floor from a sample, and then none. So a floor affects nothing but speed.
    """
    count = _collect(sizes, rank.shortlists[lane, : rank.listed[lane]], unit, floor, rank)
    if (count < want and floor > 0) or count > 4 * want + _SAMPLE:
        count = _collect(sizes, rank.sample, unit, 0.0, rank)
        # A few more than `want` very probably exceed the coefficient in this place of the sample.
        expected = want * len(rank.sample) / len(sizes)
        place, floor = int(expected + 3 * math.sqrt(expected)) + 1, 0.0
        if len(rank.sample) < len(sizes) and place < count:
            _sort_leading(rank, count, place + 1)
            floor = 0.999 * abs(sizes[rank.tasks[place]])  # Below any that tie with it.
        count = _collect(sizes, task_of, unit, floor, rank)
    if count < want and floor > 0:
        count = _collect(sizes, task_of, unit, 0.0, rank)
    _sort_leading(rank, count, want)
    for task in task_of:  # Zeros all tie, and can be most of the tree: take just the first needed.
        if count >= want:
            break
        if sizes[task] * unit == 0:
            rank.tasks[count] = task
            count += 1
    return min(count, want)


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
        _list_flagged(work.flags, tiling.task_of, rank.shortlists, rank.listed)
        lanes = min(LANES, len(values) - first)
        for lane in range(lanes):
            tick, unit = first + lane, totals[UNIT, lane]
            count = _rank_lane(found[:, lane], unit, tiling.task_of, rank, lane, floor, want)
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
