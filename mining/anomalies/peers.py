"""The test of the CHAOS paper (3.3.1): a coefficient above 3.04 robust deviations of its tick."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamcube.cube.store.scratch import SharedArray
from streamcube.mining.anomalies import episodes
from streamcube.mining.anomalies.episodes import HIGH, LOW, FlagJoiner, episodes_of
from streamcube.mining.anomalies.measures import Hierarchy
from streamcube.mining.anomalies.statistics import MAD_PER_SIGMA, ROUNDING, median, ratio
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.steps import StepRunner, strips
from streamcube.reduction.hierarchy import Tree, keep_leaves
from streamcube.reduction.tree import coefficients

THRESHOLD = 3.04
BLOCK = 256
"""Each block has a tree of the series heard in it, so later ones leave it as it was."""
_STRIPS_AT_ONCE = 4


def find(
    hierarchy: Hierarchy, joiner: FlagJoiner, stretch: ViewStretch, steps: StepRunner
) -> np.ndarray:
    """Flag one measure's cells in a stretch. Each is judged alone, so tasks are cut by time."""
    if stretch.shape[0] < 2:
        return episodes.concat([])
    (matrix,) = steps.load([stretch])
    cells = [range(matrix.first + own.start, matrix.first + own.stop) for own in matrix.columns]
    heard = steps.map_to_parts(_heard_in_blocks, matrix.parts, cells)
    flag = partial(_flag, hierarchy, joiner, list(zip(heard, map(_blocks, cells), strict=True)))
    return episodes.concat(steps.map(flag, matrix.parts, cells))


def _blocks(cells: range) -> range:
    return range(cells.start // BLOCK, (cells.stop - 1) // BLOCK + 1)


def _starts(cells: range) -> np.ndarray:
    """The place among these cells at which each of their blocks begins."""
    return np.maximum(np.array(_blocks(cells)) * BLOCK - cells.start, 0)


def _heard_in_blocks(part: SharedArray, cells: range) -> np.ndarray:
    """Which series have a value in each block, as far as these cells tell: (blocks, series)."""
    return np.logical_or.reduceat(np.isfinite(part.read()), _starts(cells), axis=1).T


def _flag(
    hierarchy: Hierarchy,
    joiner: FlagJoiner,
    heard_in: list[tuple[SharedArray, range]],
    part: SharedArray,
    cells: range,
) -> np.ndarray:
    """Flag one part's cells. `heard_in` has each part's `_heard_in_blocks`, and its blocks."""
    heard = np.zeros((len(_blocks(cells)), part.shape[0]), bool)
    for known, blocks in heard_in:
        if len(shared := np.intersect1d(blocks, _blocks(cells))):
            heard[shared - _blocks(cells).start] |= known.read()[shared - blocks.start]
    changes = np.flatnonzero(np.append(True, (heard[1:] != heard[:-1]).any(axis=1)))
    edges, values, found = [*_starts(cells)[changes].tolist(), len(cells)], part.read(), []
    for is_leaf, start, stop in zip(heard[changes], edges, edges[1:], strict=False):
        if len(series := np.flatnonzero(is_leaf)) < 2:
            continue
        tree = Tree.from_forks(keep_leaves(hierarchy.forks, is_leaf))
        for rows in strips(stop - start, len(series) // _STRIPS_AT_ONCE):
            own = np.ascontiguousarray(values[series, start + rows.start : start + rows.stop].T)
            first = cells.start + start + rows.start
            found.append(joiner.pieces(_flags(hierarchy, tree, series, first, own)))
    return episodes.concat(found)


def _flags(
    hierarchy: Hierarchy, tree: Tree, series: np.ndarray, first: int, values: np.ndarray
) -> Iterator[np.ndarray]:
    """Flag large coefficients of (cells, leaves), where the leaves are these `series`."""
    centre = median(values)[:, None]
    departures = values - centre
    distances = np.abs(departures)
    is_rounding = distances <= ROUNDING * np.abs(centre)
    departures[is_rounding] = distances[is_rounding] = 0
    sizes, spread = np.abs(coefficients(tree, departures)[1]), median(distances) / MAD_PER_SIGMA
    least = np.maximum(ROUNDING * np.fmax.reduce(distances, axis=1), 0.99 * THRESHOLD * spread)
    for node in np.flatnonzero((is_large := sizes > least[:, None]).any(axis=0)):
        scores = ratio(sizes[:, node], spread)
        cells = np.flatnonzero(is_large[:, node] & (scores > THRESHOLD))
        start, stop, depth = tree.start[node], tree.stop[node], tree.level[node] + 1
        children, heads = np.unique(hierarchy.owners(series[start:stop], depth), return_index=True)
        is_left = heads < tree.middle[node] - start
        cell, child, own, other = _blamed(departures[cells, start:stop], heads, is_left)
        yield episodes_of(
            hierarchy.offsets[depth] + children[child],
            kind=np.where(own > other, HIGH, LOW),
            first=first + cells[cell],
            score=scores[cells[cell]],
            value=own + centre[cells[cell], 0],
            expected=other + centre[cells[cell], 0],
        )


def _blamed(
    departures: np.ndarray, heads: np.ndarray, is_left: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Pick the children furthest out, on the side of a node that is further from the median.

    Gives the cell, the child, its mean and the mean of the other side.
    """
    sums = np.add.reduceat(np.nan_to_num(departures), heads, axis=1)
    counts = np.add.reduceat(np.isfinite(departures), heads, axis=1, dtype=int)
    left, right = (
        np.cumsum(sums[:, side], axis=1)[:, -1:] / counts[:, side].sum(axis=1, keepdims=True)
        for side in (is_left, ~is_left)
    )
    blames_left = np.abs(left) > np.abs(right)
    other, direction = np.where(blames_left, right, left), np.where(blames_left, 1, -1)
    means = sums / counts
    excess = (means - other) * direction * np.sign(left - right)
    excess[blames_left != is_left] = np.nan
    cell, child = np.nonzero(2 * excess > np.fmax.reduce(excess, axis=1)[:, None])
    return cell, child, means[cell, child], other[cell, 0]
