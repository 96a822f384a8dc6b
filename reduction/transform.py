"""The compiled transform that gives a difference tree's coefficients.

It takes four ticks at a time, one in each lane of a SIMD register, since a tree of any shape is the
same at every tick. Indices in hot loops are unsigned, which spares Numba's test for a negative one.
"""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.simd import Vector, bits, larger, pack, sqrt, vectors, where
from streamcube.reduction.tiling import EXPORT, PAIRS, ROW, SINGLE, TASK, TILE, Tiling

LANES = 4
load, store, spread = vectors(np.float64, LANES, step=LANES)
MEAN, PRESENT, UNIT, SQUARES = range(4)  # The rows of `TransformBuffers.totals`.
_Rows = tuple[np.ndarray, ...]  # A tile of each lane's values, and of the baseline if any.


class TransformBuffers(NamedTuple):
    """Scratch space for the transform. All but `flags` have a column per lane."""

    found: np.ndarray
    """Each task's coefficient times the square root of the number of series present."""
    means: np.ndarray
    sizes: np.ndarray
    """With gaps: the series present behind each mean."""
    totals: np.ndarray
    flags: np.ndarray
    """A byte per node, padded to whole runs of 64."""


def transform_buffers(tiling: Tiling) -> TransformBuffers:
    nodes, rows = len(tiling.left), 2 * TILE + 2 * len(tiling.exports) - 1
    memory = np.empty((nodes + 2 * rows + 5) * LANES)
    aligned = memory[-memory.ctypes.data // 8 % LANES :][: len(memory) - LANES].reshape(-1, LANES)
    means, sizes, totals = aligned[:rows], aligned[rows : 2 * rows], aligned[-4:]
    found = aligned[2 * rows : -4]
    return TransformBuffers(found, means, sizes, totals, np.zeros(nodes // 64 * 64 + 64, np.uint8))


@helper
def _read(rows: _Rows, leaf: int) -> Vector:
    a, b, c, d, baseline = rows
    x = pack(a[leaf], b[leaf], c[leaf], d[leaf])
    return x - spread(baseline[leaf]) if len(baseline) else x


@helper
def _read_with_gaps(work: TransformBuffers, rows: _Rows) -> None:
    """Read a tile's leaves. A gap is a leaf of size 0 and value 0."""
    zero, one = spread(0.0), spread(1.0)
    for leaf in range(len(rows[0])):
        x = _read(rows, leaf)
        is_present = x >= x
        store(work.sizes, leaf, where(is_present, one, zero))
        store(work.means, leaf, where(is_present, x, zero))


@helper
def _read_and_merge_pairs(
    tiling: Tiling, work: TransformBuffers, rows: _Rows, tile: int, floor: float
) -> None:
    """Read a tile's leaves, and do the tasks of its pairs without storing their leaves."""
    first, pairs = tiling.tiles[tile, TASK], tiling.tiles[tile, PAIRS]
    means = work.means
    for leaf in tiling.singles[tiling.tiles[tile, SINGLE] : tiling.tiles[tile + 1, SINGLE]]:
        store(means, leaf, _read(rows, leaf))
    left, node_of, found = tiling.left[first:], tiling.node_of[first:], work.found[first:]
    half, scale, floors = spread(0.5), spread(math.sqrt(0.5)), spread(floor)
    for task in range(pairs):
        leaf = np.uint64(left[task])
        x, y = _read(rows, leaf), _read(rows, leaf + np.uint64(1))
        coefficient = scale * (x - y)
        store(means, TILE + task, y + half * (x - y))
        store(found, task, coefficient)
        work.flags[node_of[task]] = bits(abs(coefficient) > floors) != 0


@helper
def _merge(
    tiling: Tiling, work: TransformBuffers, first: int, stop: int, row: int, floor: float
) -> None:
    """Do a tile's tasks, and flag those whose |coefficient| exceeds `floor` in some lane."""
    left, right, node_of = tiling.left[first:stop], tiling.right[first:], tiling.node_of[first:]
    share, scale = tiling.share[first:stop], tiling.scale[first:stop]
    means, floors = work.means, spread(floor)
    for task in range(len(left)):
        # Merging means through their difference keeps equal values exactly equal.
        right_mean = load(means, right[task])
        difference = load(means, left[task]) - right_mean
        coefficient = spread(scale[task]) * difference
        store(means, row + task, right_mean + spread(share[task]) * difference)
        store(work.found, first + task, coefficient)
        work.flags[node_of[task]] = bits(abs(coefficient) > floors) != 0


@helper
def _merge_with_gaps(
    tiling: Tiling, work: TransformBuffers, first: int, stop: int, row: int, floor: float
) -> None:
    """The same, with each lane weighed by the series that it has."""
    left, right, node_of = tiling.left[first:stop], tiling.right[first:], tiling.node_of[first:]
    means, sizes = work.means, work.sizes
    zero, one, nan, floors = spread(0.0), spread(1.0), spread(math.nan), spread(floor)
    for task in range(len(left)):
        left_size, right_size = load(sizes, left[task]), load(sizes, right[task])
        share = left_size / larger(left_size + right_size, one)
        weight, right_mean = share * right_size, load(means, right[task])
        difference = load(means, left[task]) - right_mean
        coefficient = where(weight > zero, sqrt(weight) * difference, nan)
        store(sizes, row + task, left_size + right_size)
        store(means, row + task, right_mean + share * difference)
        store(work.found, first + task, coefficient)
        work.flags[node_of[task]] = bits(abs(coefficient) > floors) != 0


@helper
def transform(
    tiling: Tiling,
    work: TransformBuffers,
    values: np.ndarray,
    tick: int,
    baseline: np.ndarray,
    floor: float,
) -> None:
    """Transform four ticks from `tick` on; past the end, the last is repeated.

    Unless the ticks before had gaps, try first the quick way, where a gap makes the mean NaN.
    """
    last = len(values) - 1
    a, b = values[tick], values[min(tick + 1, last)]
    c, d = values[min(tick + 2, last)], values[min(tick + 3, last)]
    tiles, means, sizes, totals = tiling.tiles, work.means, work.sizes, work.totals
    zero, one, leaves = spread(0.0), spread(1.0), spread(float(len(a)))
    gaps, root = tick > 0 and bits(leaves > load(totals, PRESENT)) != 0, len(means) - 1
    while True:
        for tile in range(len(tiles) - 1):
            span = slice(tile * TILE, (tile + 1) * TILE)
            rows = (a[span], b[span], c[span], d[span], baseline[span])
            first, stop, row = tiles[tile, TASK], tiles[tile + 1, TASK], tiles[tile, ROW]
            if gaps:
                _read_with_gaps(work, rows)
                _merge_with_gaps(tiling, work, first, stop, row, floor)
            else:
                _read_and_merge_pairs(tiling, work, rows, tile, floor)
                pairs = tiles[tile, PAIRS]
                _merge(tiling, work, first + pairs, stop, row + pairs, floor)
            for export in range(tiles[tile, EXPORT], tiles[tile + 1, EXPORT]):
                store(means, 2 * TILE + export, load(means, tiling.exports[export]))
                store(sizes, 2 * TILE + export, load(sizes, tiling.exports[export]))
        mean = load(means, root)
        if gaps or bits(mean >= mean) == (1 << LANES) - 1:
            break
        gaps = True
    present = load(sizes, root) if gaps else leaves
    store(totals, MEAN, where(present > zero, mean, spread(math.nan)))
    store(totals, PRESENT, present)
    store(totals, UNIT, one / sqrt(larger(present, one)))


@entry
def all_coefficients(
    tiling: Tiling,
    work: TransformBuffers,
    values: np.ndarray,
    baseline: np.ndarray,
    mean: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill `mean` (ticks,) and `result` (ticks, nodes)."""
    task_of, totals = tiling.task_of, work.totals
    for tick in range(0, len(values), LANES):
        transform(tiling, work, values, tick, baseline, np.float64(math.inf))
        for lane in range(min(LANES, len(values) - tick)):
            mean[tick + lane], unit = totals[MEAN, lane], totals[UNIT, lane]
            for node in range(len(task_of)):
                result[tick + lane, node] = work.found[task_of[node], lane] * unit
