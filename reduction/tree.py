"""The difference tree's coefficients, and the top k of them at each tick."""

from dataclasses import dataclass, replace

import numpy as np

from streamcube.reduction import top_k, top_k_numpy
from streamcube.reduction.arrays import baseline_input, kernel_input
from streamcube.reduction.compiling import worth_compiling
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.tiling import tiling_of
from streamcube.reduction.transform import all_coefficients, transform_buffers

_NO_BASELINE = kernel_input("baseline", [], np.float64, (0,))
_SECONDS_PER_CALL, _SECONDS_PER_VALUE = 3e-4, 1e-7  # In NumPy.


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
    """(ticks,) a bound, up to rounding, on |value - baseline|: the scale of rounding errors."""

    def truncated(self, k: int) -> "TopK":
        """The synopsis of a smaller k."""
        if _checked(k) >= self.nodes.shape[1]:
            return self
        cut = self.values[:, k:]
        with np.errstate(over="ignore"):
            squares = self.dropped_squares + np.einsum("tk,tk->t", cut, cut)
        return replace(
            self,
            nodes=np.ascontiguousarray(self.nodes[:, :k]),
            values=np.ascontiguousarray(self.values[:, :k]),
            dropped_max=np.abs(cut[:, 0]),
            dropped_squares=squares,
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
    tiling = tiling_of(tree)
    all_coefficients(tiling, transform_buffers(tiling), values, _NO_BASELINE, mean, found)
    return mean, found


def top_coefficients(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray | None = None
) -> TopK:
    """The top k coefficients of each tick of `values`, less the per-leaf `baseline`."""
    values = kernel_input("values", values, np.float64, (None, tree.leaves))
    baseline = _NO_BASELINE if baseline is None else baseline_input(baseline, tree.leaves)
    k = min(_checked(k), tree.leaves - 1)
    seconds = _SECONDS_PER_CALL + values.size * _SECONDS_PER_VALUE
    is_compiled = worth_compiling(top_k.largest_coefficients, seconds) or any(
        (np.abs(given) > top_k_numpy.LARGEST_VALUE).any() for given in (values, baseline)
    )
    find = _compiled_top if is_compiled else top_k_numpy.largest_coefficients
    nodes, kept, (mean, *bounds) = find(tree, values, k, baseline)
    return TopK(mean, nodes, kept, *bounds)


def _compiled_top(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape, tiling = (len(values), k), tiling_of(tree)
    nodes, kept, summary = np.empty(shape, np.int32), np.empty(shape), np.empty((4, len(values)))
    buffers = transform_buffers(tiling), top_k.sort_buffers(tree.leaves)
    top_k.largest_coefficients(tiling, *buffers, values, baseline, nodes, kept, summary, tree.depth)
    return nodes, kept, summary
