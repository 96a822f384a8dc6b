"""The compiled transform that gives a difference tree's coefficients.

It takes eight ticks at a time, one in each lane of a vector, since a tree of any shape is the same
at every tick. Indices in hot loops are unsigned, which spares Numba's test for a negative one.
"""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.simd import (
    aligned,
    bits,
    larger,
    prefetch,
    sqrt,
    transpose,
    vectors,
    where,
)
from streamcube.reduction.tiling import EXPORT, ROW, TASK, TILE, Tiling

LANES = 8
load, store, spread = vectors(np.float64, LANES, step=LANES)
MEAN, PRESENT, UNIT, SQUARES = range(4)  # The rows of `TransformBuffers.totals`.


class TransformBuffers(NamedTuple):
    """Scratch space for the transform. All but `flags` have a column per lane."""

    found: np.ndarray
    """Each task's coefficient times the square root of the number of series present."""
    means: np.ndarray
    sizes: np.ndarray
    """With gaps: the series present behind each mean."""
    totals: np.ndarray
    starts: np.ndarray
    """Where each lane's tick starts among all values."""
    flags: np.ndarray
    """A byte per node with a bit per lane, padded to whole runs of 64."""


def transform_buffers(tiling: Tiling) -> TransformBuffers:
    nodes, rows = len(tiling.left), 2 * TILE + 2 * len(tiling.exports) - 1
    found, means, sizes, totals = (aligned((n, LANES), np.float64) for n in (nodes, rows, rows, 4))
    flags = np.zeros(nodes // 64 * 64 + 64, np.uint8)
    return TransformBuffers(found, means, sizes, totals, np.empty(LANES, np.int64), flags)


@helper
def _read(
    values: np.ndarray, starts: np.ndarray, first: int, baseline: np.ndarray, means: np.ndarray
) -> int:
    """Read the leaves of the tile that begins with `first`, and return their number."""
    leaves = min(TILE, values.shape[1] - first)
    for block in range(leaves // LANES):
        transpose(values, starts, first + LANES * block, means[np.uint64(LANES * block) :])
    for leaf in range(leaves - leaves % LANES, leaves):
        for lane in range(LANES):
            means[leaf, lane] = values.flat[starts[lane] + first + leaf]
    if len(baseline):
        for leaf in range(leaves):
            store(means, leaf, load(means, leaf) - spread(baseline[np.uint64(first + leaf)]))
    return leaves


@helper
def transform(
    tiling: Tiling,
    work: TransformBuffers,
    values: np.ndarray,
    tick: int,
    baseline: np.ndarray,
    floor: float,
) -> None:
    """Transform `LANES` ticks from `tick` on; past the end, the last is repeated.

    Flag the nodes whose |coefficient| exceeds `floor`, lane by lane. Unless the ticks before had
    gaps, try first the quick way, where a gap makes the mean NaN.
    """
    tiles, shares, scales, lefts, rights, exports, _, node_of = tiling
    found, means, sizes, totals, starts, flags = work
    for lane in range(LANES):
        starts[lane] = min(tick + lane, len(values) - 1) * values.shape[1]
    zero, one, nan, floors = spread(0.0), spread(1.0), spread(math.nan), spread(floor)
    leaves, root = spread(float(values.shape[1])), len(means) - 1
    gaps = tick > 0 and bits(leaves > load(totals, PRESENT)) != 0
    while True:
        for tile in range(len(tiles) - 1):
            read = _read(values, starts, min(tile * TILE, values.shape[1]), baseline, means)
            first, row = tiles[tile, TASK], tiles[tile, ROW]
            for leaf in range(read if gaps else 0):  # A gap is a leaf of size 0 and value 0.
                x = load(means, leaf)
                store(sizes, leaf, where(x >= x, one, zero))
                store(means, leaf, where(x >= x, x, zero))
            for step in range(tiles[tile + 1, TASK] - first):
                # A line of the next tile with each task, so that memory works while we do.
                lane = step & (LANES - 1)
                prefetch(values, starts[lane] + (tile + 1) * TILE + step - lane)
                task = np.uint64(first + step)
                left, right = lefts[task], rights[task]
                if gaps:
                    left_size, right_size = load(sizes, left), load(sizes, right)
                    store(sizes, row + step, left_size + right_size)
                    share = left_size / larger(left_size + right_size, one)
                    weight = share * right_size
                    scale = where(weight > zero, sqrt(weight), nan)
                else:
                    share, scale = spread(shares[task]), spread(scales[task])
                # Merging means through their difference keeps equal values exactly equal.
                right_mean = load(means, right)
                difference = load(means, left) - right_mean
                store(means, row + step, right_mean + share * difference)
                store(found, task, scale * difference)
                flags[node_of[task]] = bits(abs(scale * difference) > floors)
            for export in range(tiles[tile, EXPORT], tiles[tile + 1, EXPORT]):
                store(means, 2 * TILE + export, load(means, exports[export]))
                store(sizes, 2 * TILE + export, load(sizes, exports[export]))
        mean = load(means, root)
        if gaps or bits(mean >= mean) == (1 << LANES) - 1:
            break
        gaps = True
    present = load(sizes, root) if gaps else leaves
    store(totals, MEAN, where(present > zero, mean, nan))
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
