"""The order in which the transform visits a tree, so that its means stay in the fastest cache.

Leaves are cut into tiles. The nodes that lie within a tile are computed together, children first,
and a last tile without leaves holds the nodes that span several. A node's place in this order is
its *task*. Means live in rows: a tile's leaves, then its nodes (both reused by the next tile), then
the means that tiles *export* to the last one, then the last tile's nodes. The root's row is last.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from streamcube.reduction.hierarchy import Tree

TILE = 128
TASK, EXPORT, ROW = range(3)


class Tiling(NamedTuple):
    tiles: np.ndarray
    """Each tile's first TASK and EXPORT, and its first task's ROW."""
    share: np.ndarray
    scale: np.ndarray
    """Per task: nL / (nL + nR) and sqrt(nL nR / (nL + nR)), when there are no gaps."""
    left: np.ndarray
    right: np.ndarray
    """Per task: the rows of the means of its two sides."""
    exports: np.ndarray
    """The row that each export is copied from."""
    task_of: np.ndarray
    node_of: np.ndarray


_TILINGS: WeakKeyDictionary[Tree, Tiling] = WeakKeyDictionary()


def tiling_of(tree: Tree) -> Tiling:
    """The tree's tiling, which is kept for as long as the tree is."""
    if tree not in _TILINGS:
        _TILINGS[tree] = _build(tree)
    return _TILINGS[tree]


def _build(tree: Tree) -> Tiling:
    nodes, leaves, last = tree.leaves - 1, np.arange(tree.leaves), -(-tree.leaves // TILE)
    is_spanning = tree.start // TILE != (tree.stop - 1) // TILE
    tile_of = np.append(np.where(is_spanning, last, tree.start // TILE), leaves // TILE)  # by slot

    order = np.arange(nodes)[::-1]  # so that children come first
    node_of = order[np.argsort(tile_of[order], kind="stable")]
    task_of = np.empty_like(node_of)
    task_of[node_of] = np.arange(nodes)
    exported = np.append(tree.children[is_spanning], 0)  # The root too, if one tile holds it.
    exported = exported[tile_of[exported] != last]
    exported = exported[np.argsort(tile_of[exported])]

    tiles = np.full((last + 2, 3), TILE)
    for column, slots in ((TASK, node_of), (EXPORT, exported)):
        tiles[:, column] = np.searchsorted(tile_of[slots], np.arange(len(tiles)))
    tiles[last, ROW] = 2 * TILE + len(exported)

    rows = np.append(task_of + (tiles[:, ROW] - tiles[:, TASK])[tile_of[:nodes]], leaves % TILE)
    exports = rows[exported]
    rows[exported] = 2 * TILE + np.arange(len(exported))
    left, right = (rows[side[node_of]] for side in tree.children.T)
    # Rounded as the transform does with gaps, so that both ways agree to the last bit.
    share = (tree.middle - tree.start) / (tree.stop - tree.start)
    scale = np.sqrt(share * (tree.stop - tree.middle))
    indices = (left, right, exports, task_of, node_of)
    return Tiling(tiles, share[node_of], scale[node_of], *(i.astype(np.uint32) for i in indices))
