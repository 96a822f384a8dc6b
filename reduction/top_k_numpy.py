"""The top k in NumPy, a level of the tree at a time, so that a small cube needs no compiler.

It rounds as the kernels do, step for step, so no result depends on which of the two made it.
"""

import numpy as np

from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.tiling import tiling_of
from streamcube.reduction.top_k import UNDERFLOW

LARGEST_VALUE = 1e100
"""Squares of larger values may overflow, which is left to the kernels."""


def largest_coefficients(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kept nodes, their coefficients and the summary, as the kernel of this name fills them."""
    mean, present, found = _transform(tree, values - baseline if len(baseline) else values)
    unit = 1 / np.sqrt(np.maximum(present, 1))[:, None]
    coefficients = found * unit
    order = np.argsort(-np.abs(coefficients), axis=1, kind="stable")[:, : k + 1]
    ranked = np.take_along_axis(coefficients, order, axis=1)
    nodes = np.where(np.isnan(ranked), -1, order)[:, :k].astype(np.int32)
    ranked = np.nan_to_num(np.column_stack([ranked, np.zeros(len(values))]))
    kept, dropped_max = np.ascontiguousarray(ranked[:, :k]), np.abs(ranked[:, k])

    np.put_along_axis(found, order[:, :k], 0.0, axis=1)
    squares = np.nan_to_num(found[:, tiling_of(tree).node_of] ** 2)  # in the kernel's order
    whole = squares.shape[1] // 4 * 4
    a, b, c, d = (squares[:, first:whole:4] for first in range(4))
    terms = (np.zeros(len(values)), (a + b) + (c + d), squares[:, whole:])
    dropped_squares = _sum_in_order(*terms) / np.maximum(present, 1)

    all_squares = _sum_in_order(dropped_squares + UNDERFLOW, kept**2)
    reach = np.minimum(tree.depth * np.abs(ranked[:, 0]), np.sqrt(all_squares))
    magnitude = np.where(present > 0, np.abs(mean) + np.sqrt(present) * reach, 0.0)
    return nodes, kept, np.array([mean, dropped_max, dropped_squares, magnitude])


def _transform(tree: Tree, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each tick's mean, its series present, and its coefficients times the root of that number."""
    nodes = tree.leaves - 1
    means, sizes = np.zeros((2, nodes + tree.leaves, len(values)))
    means[nodes:], sizes[nodes:] = np.nan_to_num(values.T), ~np.isnan(values.T)
    found = np.empty((nodes, len(values)))
    for level in reversed(_levels(tree)):
        left, right = tree.children[level].T
        sizes[level] = sizes[left] + sizes[right]
        share = sizes[left] / np.maximum(sizes[level], 1)
        weight, difference = share * sizes[right], means[left] - means[right]
        found[level] = np.where(weight > 0, np.sqrt(weight) * difference, np.nan)
        means[level] = means[right] + share * difference
    return np.where(sizes[0] > 0, means[0], np.nan), sizes[0], found.T.copy()


def _levels(tree: Tree) -> list[slice]:
    """Nodes are numbered breadth first, so each level is a run of them."""
    nodes, levels = tree.leaves - 1, []
    level = slice(0, min(1, nodes))
    while level.start < level.stop:
        levels.append(level)
        level = slice(level.stop, level.stop + int((tree.children[level] < nodes).sum()))
    return levels


def _sum_in_order(*columns: np.ndarray) -> np.ndarray:
    return np.cumsum(np.column_stack(columns), axis=1)[:, -1]
