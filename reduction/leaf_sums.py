"""Rebuilds single leaves from a synopsis, by a walk down the whole tree at every tick."""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.error_bounds import EPSILON, MISMATCH, dropped_error
from streamcube.reduction.hierarchy import Tree


class NodeWeights(NamedTuple):
    """Each node's sizes and steps, kept for as long as the same series are present."""

    counts: np.ndarray
    """The readings of each leaf that the rest was found for."""
    sizes: np.ndarray
    steps: np.ndarray
    kept_at: np.ndarray
    """For each node, 1 + the last tick that kept it."""


def empty_weights(tree: Tree) -> NodeWeights:
    nodes = tree.leaves - 1
    counts = np.full(tree.leaves, -1, np.int32)
    return NodeWeights(counts, np.zeros(2 * nodes + 1), np.zeros((nodes, 2)), np.zeros(nodes))


@helper
def _weigh(children: np.ndarray, row: np.ndarray, weights: NodeWeights) -> None:
    """Count the series present under each slot, and find how far a coefficient of 1 moves
    those on each side of its node: `steps` (nodes, 2), 0 for a node with an empty side."""
    counts, sizes, steps, _ = weights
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
    children: np.ndarray,
    steps: np.ndarray,
    mean: float,
    kept: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    means: np.ndarray,
) -> None:
    """Rebuild the mean of every slot. `own` is all 0, before and after."""
    for rank in range(len(kept)):
        if kept[rank] >= 0:
            if steps[kept[rank], 0] == 0:
                raise ValueError(MISMATCH)
            own[kept[rank]] = values[rank]
    means[0] = mean
    for node in range(len(children)):
        above = means[node]
        means[children[node, 0]] = above + own[node] * steps[node, 0]
        means[children[node, 1]] = above - own[node] * steps[node, 1]
        own[node] = 0.0


@entry
def sum_leaves(
    children: np.ndarray,
    weights: NodeWeights,
    mean: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
    baseline: np.ndarray,
    groups: np.ndarray,
    results: np.ndarray,
    own: np.ndarray,
    means: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Groups of one leaf: a leaf's effects are the steps on its path, summed on the way down."""
    nodes, steps, kept_at = len(children), weights.steps, weights.kept_at
    for tick in range(len(mean)):
        row = counts[tick % len(counts)]
        if tick < len(counts):
            _weigh(children, row, weights)
        _descend(children, steps, mean[tick], kept[tick], values[tick], own, means)
        for rank in range(kept.shape[1]):
            if kept[tick, rank] >= 0:
                kept_at[kept[tick, rank]] = tick + 1
        for node in range(nodes):
            dropped = kept_at[node] != tick + 1
            norm1, norm2 = norms[node, 0], norms[node, 1]
            for side in range(2):
                step, child = steps[node, side] * dropped, children[node, side]
                norms[child, 0], norms[child, 1] = norm1 + step, norm2 + step * step
        for leaf in range(nodes + 1):
            group, count, slot = groups[leaf], row[leaf], nodes + leaf
            if group >= 0 and count > 0:
                scale = limits[2, tick] + EPSILON * abs(baseline[leaf])
                rounding = limits[3, tick] + (count + 4.0) * scale
                error = dropped_error(limits, tick, norms[slot, 0], norms[slot, 1])
                results[0, tick, group] = count * (means[slot] + baseline[leaf])
                results[1, tick, group] = count
                results[2, tick, group] = count * (error + rounding)
