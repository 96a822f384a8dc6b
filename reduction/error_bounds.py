"""A guaranteed bound on the error of a group's sum, when coefficients are dropped.

A coefficient c at a node moves a group's sum by c * a, where the node's *effect* on the group is

    a = sqrt(n nL nR / (nL + nR)) * (WL / nL - WR / nR)

for nL and nR series present, and WL and WR readings of the group, under its two sides. So the
dropped nodes move it by at most min(max |c| * |a|_1, |c|_2 * |a|_2).
"""

import math

import numpy as np

from streamcube.reduction.compiling import helper
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.top_k import UNDERFLOW
from streamcube.reduction.tree import TopK

EPSILON = float(np.finfo(np.float64).eps)
_ROUNDINGS_PER_LEVEL = 16  # A level of the tree, up and back down, costs about 11 epsilons.
MISMATCH = "the synopsis keeps a node that has no coefficient with these series present"


def limits_of(tree: Tree, top: TopK) -> np.ndarray:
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
