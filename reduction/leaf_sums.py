"""Rebuilds single leaves from a synopsis, by a walk down the whole tree at every tick."""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.synopsis import EPSILON, MISMATCH, SynopsisArrays, dropped_error


class LeafBuffers(NamedTuple):
    """Scratch space of `sum_leaves`."""

    counts: np.ndarray
    """The readings of each leaf that `sizes` and `steps` were found for."""
    sizes: np.ndarray
    steps: np.ndarray
    kept: np.ndarray
    """Per node: its coefficient, and 1 if it is kept. All 0 between ticks."""
    paths: np.ndarray
    """Per slot: its mean, and the sums of the dropped steps above it and of their squares."""


def leaf_buffers(tree: Tree) -> LeafBuffers:
    slots, counts = 2 * tree.leaves - 1, np.full(tree.leaves, -1, np.int32)
    steps, kept = np.zeros((2, tree.leaves - 1, 2))
    return LeafBuffers(counts, np.zeros(slots), steps, kept, np.zeros((slots, 3)))


@helper
def _weigh(children: np.ndarray, row: np.ndarray, work: LeafBuffers) -> None:
    """Count the series present under each slot, and find how far a coefficient of 1 moves
    those on each side of its node: `steps` (nodes, 2), 0 for a node with an empty side."""
    counts, sizes, steps, _, _ = work
    nodes, differs = len(children), False
    for leaf in range(nodes + 1):
        differs |= row[leaf] != counts[leaf]
    if not differs:
        return
    for leaf in range(nodes + 1):
        counts[leaf], sizes[nodes + leaf] = row[leaf], row[leaf] > 0
    for node in range(nodes - 1, -1, -1):
        sizes[node] = sizes[children[node, 0]] + sizes[children[node, 1]]
    for node in range(nodes):
        left, right = sizes[children[node, 0]], sizes[children[node, 1]]
        unit = math.sqrt(sizes[0] / (left * right * sizes[node])) if left * right else 0.0
        steps[node, 0], steps[node, 1] = unit * right, unit * left


@helper
def _descend(
    children: np.ndarray, chosen: np.ndarray, values: np.ndarray, work: LeafBuffers
) -> None:
    """Fill in `paths` from the root down, given one tick's kept nodes and their coefficients."""
    _, _, steps, kept, paths = work
    for rank, node in enumerate(chosen):
        if node >= 0:
            if steps[node, 0] == 0:
                kept.fill(0.0)
                raise ValueError(MISMATCH)
            kept[node, 0], kept[node, 1] = values[rank], 1.0
    for node in range(len(children)):
        mean, norm1, norm2 = paths[node, 0], paths[node, 1], paths[node, 2]
        coefficient, is_dropped = kept[node, 0], kept[node, 1] == 0
        kept[node, 0] = kept[node, 1] = 0.0
        for side in range(2):
            child, step = children[node, side], steps[node, side]
            paths[child, 0] = mean - coefficient * step if side else mean + coefficient * step
            step *= is_dropped
            paths[child, 1], paths[child, 2] = norm1 + step, norm2 + step * step


@entry
def sum_leaves(
    children: np.ndarray,
    work: LeafBuffers,
    synopsis: SynopsisArrays,
    groups: np.ndarray,
    results: np.ndarray,
) -> None:
    """Groups of one leaf: a leaf's effects are the steps on its path, summed on the way down."""
    mean, kept, values, limits, counts, baseline = synopsis
    nodes, paths = len(children), work.paths
    for tick in range(len(mean)):
        row = counts[tick % len(counts)]
        if tick < len(counts):
            _weigh(children, row, work)
        paths[0, 0] = mean[tick]
        _descend(children, kept[tick], values[tick], work)
        for leaf in range(nodes + 1):
            group, count, slot = groups[leaf], row[leaf], nodes + leaf
            if group >= 0 and count > 0:
                scale = limits[2, tick] + EPSILON * abs(baseline[leaf])
                rounding = limits[3, tick] + (count + 4.0) * scale
                error = dropped_error(limits, tick, paths[slot, 1], paths[slot, 2])
                results[0, tick, group] = count * (paths[slot, 0] + baseline[leaf])
                results[1, tick, group] = count
                results[2, tick, group] = count * (error + rounding)
