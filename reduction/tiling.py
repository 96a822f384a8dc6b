"""The order in which the transform visits a tree, so that its means stay in the fastest cache.

Leaves are cut into tiles. The nodes that lie within a tile are computed together, children first,
and a last tile without leaves holds the nodes that span several. A node's place in this order is
its *task*. Means live in rows: a tile's leaves, then its nodes (both reused by the next tile), then
the means that tiles *export* to the last one, then the last tile's nodes. The root's row is last.
A tile's first tasks are its *pairs*, the nodes of just two leaves, which can be read in place.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from streamcube.reduction.compiling import compiled_or_plain, entry
from streamcube.reduction.hierarchy import SECONDS_PER_NODE, Tree

TILE = 512
LEAF, TASK, EXPORT, ROW, PAIRS = range(5)


class Tiling(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    """Per task: the rows of the means of its two sides."""
    share: np.ndarray
    scale: np.ndarray
    """Per task: nL / (nL + nR) and sqrt(nL nR / (nL + nR)), when there are no gaps."""
    exports: np.ndarray
    """The row that each export is copied from."""
    tiles: np.ndarray
    """Each tile's first LEAF, TASK and EXPORT, its first task's ROW, and its number of PAIRS."""
    singles: np.ndarray
    """From each tile's first leaf on: the rows of its leaves that are in no pair."""
    task_of: np.ndarray
    node_of: np.ndarray


_TILINGS: WeakKeyDictionary[Tree, Tiling] = WeakKeyDictionary()


def tiling_of(tree: Tree) -> Tiling:
    """The tree's tiling, which is kept for as long as the tree is."""
    if tree not in _TILINGS:
        _TILINGS[tree] = _build(tree)
    return _TILINGS[tree]


def _build(tree: Tree) -> Tiling:
    nodes = tree.leaves - 1
    left, right, task_of, node_of = np.empty((4, nodes), np.uint32)
    share, scale = np.empty((2, nodes))
    exports, singles = np.empty((2, tree.leaves), np.uint32)
    tiles = np.zeros((nodes // TILE + 3, 5), np.int64)
    tiling = Tiling(left, right, share, scale, exports, tiles, singles, task_of, node_of)
    tile_of = np.empty(2 * nodes + 1, np.uint32)
    seconds = nodes * SECONDS_PER_NODE
    compiled_or_plain(_count, seconds)(tree.start, tree.stop, tree.children, tile_of, tiles)
    tiles[:, [TASK, EXPORT]] = tiles[:, [TASK, EXPORT]].cumsum(axis=0)
    tiles[:, LEAF] = np.minimum(np.arange(len(tiles)) * TILE, tree.leaves)
    tiles[:, ROW] = TILE
    tiles[-2, ROW] = 2 * TILE + tiles[-1, EXPORT]
    fill = compiled_or_plain(_fill, seconds)
    fill(tiling, tree.start, tree.middle, tree.stop, tree.children, tile_of, tiles.copy())
    if tree.leaves == 1:
        singles[0] = exports[0] = 0
    elif tree.leaves <= TILE:
        exports[0] = TILE + nodes - 1
    return tiling._replace(exports=exports[: tiles[-1, EXPORT]])


@entry
def _count(
    start: np.ndarray,
    stop: np.ndarray,
    children: np.ndarray,
    tile_of: np.ndarray,
    tiles: np.ndarray,
) -> None:
    """Find each slot's tile; count a tile's pairs in its row, its tasks and exports in the next."""
    nodes, last = len(start), len(tiles) - 2
    for leaf in range(nodes + 1):
        tile_of[nodes + leaf] = leaf // TILE
    for node in range(nodes - 1, -1, -1):
        tile = start[node] // TILE
        if tile != (stop[node] - 1) // TILE:
            tile = last
            for side in range(2):
                if tile_of[children[node, side]] != last:
                    tiles[tile_of[children[node, side]] + 1, EXPORT] += 1
        elif stop[node] - start[node] == 2:
            tiles[tile, PAIRS] += 1
        tile_of[node] = tile
        tiles[tile + 1, TASK] += 1
    if last == 1:  # The only tile exports the root.
        tiles[1, EXPORT] = 1


@entry
def _fill(
    tiling: Tiling,
    start: np.ndarray,
    middle: np.ndarray,
    stop: np.ndarray,
    children: np.ndarray,
    tile_of: np.ndarray,
    free: np.ndarray,
) -> None:
    """`free`, a copy of the tiles, tracks each one's next single, task, export and pair."""
    left, right, share, scale, exports, tiles, singles, task_of, node_of = tiling
    nodes, last = len(start), len(tiles) - 2
    for tile in range(last):
        free[tile, TASK] += tiles[tile, PAIRS]
        free[tile, PAIRS] = free[tile, TASK] - 1
    for node in range(nodes - 1, -1, -1):
        size = stop[node] - start[node]
        kind = PAIRS if size == 2 and tile_of[node] != last else TASK
        task = free[tile_of[node], kind]
        free[tile_of[node], kind] += -1 if kind == PAIRS else 1  # So pairs read memory forwards.
        task_of[node], node_of[task] = task, node
        for side in range(2):
            child = children[node, side]
            tile = tile_of[child]
            if child < nodes:
                row = tiles[tile, ROW] + task_of[child] - tiles[tile, TASK]
            else:
                row = (child - nodes) % TILE
                if kind != PAIRS:
                    singles[free[tile, LEAF]] = row
                    free[tile, LEAF] += 1
            if tile != tile_of[node]:
                exports[free[tile, EXPORT]], row = row, 2 * TILE + free[tile, EXPORT]
                free[tile, EXPORT] += 1
            if side:
                right[task] = row
            else:
                left[task] = row
        # Rounded as the transform does with gaps, so that both ways agree to the last bit.
        share[task] = (middle[node] - start[node]) / size
        scale[task] = math.sqrt(share[task] * (stop[node] - middle[node]))
