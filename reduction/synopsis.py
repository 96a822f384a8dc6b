"""A synopsis as kernels take it, and the guaranteed bound on the error of a sum from it.

A coefficient c at a node moves a group's sum by c * a, where the node's *effect* on the group is

    a = sqrt(n nL nR / (nL + nR)) * (WL / nL - WR / nR)

for nL and nR series present, and WL and WR readings of the group, under its two sides. So the
dropped nodes move it by at most min(max |c| * |a|_1, |c|_2 * |a|_2).
"""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.arrays import baseline_input, kernel_input
from streamcube.reduction.compiling import helper
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.top_k import UNDERFLOW
from streamcube.reduction.tree import TopK

EPSILON = float(np.finfo(np.float64).eps)
_ROUNDINGS_PER_LEVEL = 16  # A level of the tree, up and back down, costs about 11 epsilons.
MISMATCH = "the synopsis keeps a node that has no coefficient with these series present"


class SynopsisArrays(NamedTuple):
    """A synopsis, checked against its tree and in the form that the kernels take."""

    mean: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    limits: np.ndarray
    counts: np.ndarray
    baseline: np.ndarray

    @classmethod
    def of(
        cls, tree: Tree, top: TopK, counts: np.ndarray, baseline: np.ndarray | None = None
    ) -> "SynopsisArrays":
        """`counts` (ticks, leaves) holds the readings behind each value, 0 for a gap; a single row
        stands for every tick.

        Readings that cancel within a tick (1e13 and -1e13) hide their size from the tree. To cover
        the rounding of their mean, raise `top.magnitude` to the largest |reading - baseline|.
        """
        mean = kernel_input("mean", top.mean, np.float64, (None,))
        nodes = kernel_input("nodes", top.nodes, np.int32, (len(mean), None))
        if nodes.max(initial=-1) >= tree.leaves - 1:
            raise ValueError(f"the synopsis is of a tree with more than {tree.leaves} leaves")
        values = kernel_input("values", top.values, np.float64, nodes.shape)
        is_one_row = len(counts) == 1 or (len(counts) == len(mean) > 0 and counts.strides[0] == 0)
        counts, rows = (counts[:1], 1) if is_one_row else (counts, len(mean))
        counts = kernel_input("counts", counts, np.int32, (rows, tree.leaves))
        baseline = baseline_input(baseline, tree.leaves)
        return cls(mean, nodes, values, _limits_of(tree, top), counts, baseline)


def _limits_of(tree: Tree, top: TopK) -> np.ndarray:
    """Per tick: the dropped coefficients' two norms, and the two scales of rounding."""
    limits = np.empty((4, len(top.mean)))
    # Summing n terms, here and in the effects' norms, may come out this much too low.
    margin = 1 + 2 * (tree.leaves + 8) * EPSILON
    limits[0] = top.dropped_max * margin
    limits[1] = np.sqrt(top.dropped_squares + UNDERFLOW) * margin
    limits[2] = EPSILON * (top.magnitude + UNDERFLOW * (top.magnitude > 0))
    limits[3] = limits[2] * (_ROUNDINGS_PER_LEVEL * (tree.depth + 1))
    return limits


@helper
def dropped_error(limits: np.ndarray, tick: int, norm1: float, norm2: float) -> float:
    """The most that the dropped nodes add, given the sums of their |effects| and effects^2."""
    if norm1 == 0:
        return 0.0
    by_largest = limits[0, tick] * norm1
    by_squares = limits[1, tick] * math.sqrt(norm2)  # Infinite if the squares overflowed.
    return by_squares if by_squares < by_largest else by_largest
