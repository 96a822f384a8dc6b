"""The test of the CHAOS paper (3.3.1): a coefficient above 3.04 robust deviations of its tick."""

from collections.abc import Iterator

import numpy as np

from streamcube.mining.anomalies.arrays import MAD_PER_SIGMA, ROUNDING, median, ratio
from streamcube.mining.anomalies.episodes import HIGH, LOW, episodes_of
from streamcube.mining.anomalies.regions import Regions
from streamcube.reduction.hierarchy import Tree, keep_leaves
from streamcube.reduction.tree import coefficients

THRESHOLD = 3.04
BLOCK = 256
"""Each block has a tree of the series heard in it, so later ones leave it as it was."""


class Peers:
    def __init__(self, regions: Regions) -> None:
        self._regions = regions

    def flags(self, first: int, values: np.ndarray) -> Iterator[np.ndarray]:
        heard = np.isfinite(values).reshape(-1, BLOCK, values.shape[1]).any(axis=1)
        edges = np.flatnonzero(np.append(True, (heard[1:] != heard[:-1]).any(axis=1)))
        for start, stop in zip(edges, [*edges[1:], len(heard)], strict=True):
            if heard[start].sum() > 1:
                own = values[start * BLOCK : stop * BLOCK, heard[start]]
                yield from self._of_tree(first + int(start) * BLOCK, own, heard[start])

    def _of_tree(self, first: int, values: np.ndarray, heard: np.ndarray) -> Iterator[np.ndarray]:
        regions, series = self._regions, np.flatnonzero(heard)
        tree = Tree.from_forks(keep_leaves(regions.forks, heard))
        centre = median(values)[:, None]
        departures = values - centre
        departures[np.abs(departures) <= ROUNDING * np.abs(centre)] = 0
        sizes = np.abs(coefficients(tree, departures)[1])
        sizes[sizes <= ROUNDING * np.fmax.reduce(np.abs(departures), axis=1)[:, None]] = 0
        scores = ratio(sizes, median(np.abs(departures))[:, None] / MAD_PER_SIGMA)
        for node in np.flatnonzero((scores > THRESHOLD).any(axis=0)):
            cells = np.flatnonzero(scores[:, node] > THRESHOLD)
            start, stop, depth = tree.start[node], tree.stop[node], tree.level[node] + 1
            owners = np.searchsorted(regions.heads[depth], series[start:stop], side="right") - 1
            children, heads = np.unique(owners, return_index=True)
            is_left = heads < tree.middle[node] - start
            cell, child, own, other = _blamed(departures[cells, start:stop], heads, is_left)
            yield episodes_of(
                regions.offsets[depth] + children[child],
                kind=np.where(own > other, HIGH, LOW),
                first=first + cells[cell],
                score=scores[cells[cell], node],
                value=own + centre[cells[cell], 0],
                expected=other + centre[cells[cell], 0],
            )


def _blamed(
    departures: np.ndarray, heads: np.ndarray, is_left: np.ndarray
) -> tuple[np.ndarray, ...]:
    """On a node's side that is further from the median, the children that are furthest out.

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
