"""The difference tree's coefficients, and the top k of them at each tick."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from streamcube.reduction.arrays import baseline_input, kernel_input
from streamcube.reduction.hierarchy import Tree


@dataclass(frozen=True, eq=False)
class TopK:
    """The largest coefficients of each tick, and what bounds the effect of the others."""

    mean: np.ndarray
    """(ticks,) mean of the series present; NaN if there is none."""
    nodes: np.ndarray
    """(ticks, k) int32, by falling |value|, ties to the lower node; padded with -1."""
    values: np.ndarray
    """(ticks, k) coefficients of those nodes; padded with 0."""
    dropped_max: np.ndarray
    """(ticks,) largest |coefficient| not kept."""
    dropped_squares: np.ndarray
    """(ticks,) sum of the squares not kept, which is the mean squared error."""
    magnitude: np.ndarray
    """(ticks,) at least the largest |value - baseline|: the scale of rounding errors."""

    def truncated(self, k: int) -> "TopK":
        """The synopsis of a smaller k."""
        if _checked(k) >= self.nodes.shape[1]:
            return self
        cut = self.values[:, k:]
        with np.errstate(over="ignore"):
            squares = self.dropped_squares + np.einsum("tk,tk->t", cut, cut)
        return TopK(
            mean=self.mean,
            nodes=np.ascontiguousarray(self.nodes[:, :k]),
            values=np.ascontiguousarray(self.values[:, :k]),
            dropped_max=np.abs(cut[:, 0]),
            dropped_squares=squares,
            magnitude=self.magnitude,
        )


def _checked(k: int) -> int:
    if k < 0:
        raise ValueError(f"k must not be negative, but is {k}")
    return k


def coefficients(tree: Tree, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean (ticks,) and coefficients (ticks, nodes) of `values` (ticks, leaves).

    NaN marks a gap in `values`, and a node with an empty side in the result.
    """
    values = kernel_input("values", values, np.float64, (None, tree.leaves))
    mean, found = np.empty(len(values)), np.empty((len(values), tree.leaves - 1))
    _transform(tree.children, values, mean, found)
    return mean, found


def top_coefficients(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray | None = None
) -> TopK:
    """The top k coefficients of each tick of `values`, less the per-leaf `baseline`."""
    values = values - baseline_input(baseline, tree.leaves)
    mean, found = coefficients(tree, values)
    order = np.argsort(-np.abs(found), axis=1, kind="stable")
    found = np.take_along_axis(found, order, axis=1)
    return TopK(
        mean=mean,
        nodes=np.where(np.isnan(found), -1, order).astype(np.int32),
        values=np.where(np.isnan(found), 0.0, found),
        dropped_max=np.zeros(len(mean)),
        dropped_squares=np.zeros(len(mean)),
        magnitude=np.fmax.reduce(np.abs(values), axis=1, initial=0.0),
    ).truncated(k)


@njit(nogil=True, cache=True, error_model="numpy")
def _transform(
    children: np.ndarray, values: np.ndarray, mean: np.ndarray, found: np.ndarray
) -> None:
    nodes = len(children)
    means, sizes = np.empty(2 * nodes + 1), np.empty(2 * nodes + 1)
    for tick in range(len(values)):
        n = 0
        for leaf in range(nodes + 1):
            present = not np.isnan(values[tick, leaf])
            means[nodes + leaf] = values[tick, leaf] if present else 0.0
            sizes[nodes + leaf] = present
            n += present
        for node in range(nodes - 1, -1, -1):
            left, right = children[node, 0], children[node, 1]
            sizes[node] = sizes[left] + sizes[right]
            share = sizes[left] / max(sizes[node], 1.0)
            difference = means[left] - means[right]
            means[node] = means[right] + share * difference
            weight = share * sizes[right] / n
            found[tick, node] = np.sqrt(weight) * difference if weight > 0 else np.nan
        mean[tick] = means[0] if n else np.nan
