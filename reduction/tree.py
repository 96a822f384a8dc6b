"""The difference tree's coefficients, and the top k of them at each tick."""

from dataclasses import dataclass

import numpy as np

from streamcube.reduction import levels, ranking, sweep
from streamcube.reduction.arrays import baseline_input, kernel_input
from streamcube.reduction.compiling import worth_compiling
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.schedule import schedule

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
    plan = schedule(tree)
    sweep.all_coefficients(plan, sweep.workspace(plan), values, _NO_BASELINE, mean, found)
    return mean, found


def top_coefficients(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray | None = None
) -> TopK:
    """The top k coefficients of each tick of `values`, less the per-leaf `baseline`."""
    values = kernel_input("values", values, np.float64, (None, tree.leaves))
    baseline = _NO_BASELINE if baseline is None else baseline_input(baseline, tree.leaves)
    k = min(_checked(k), tree.leaves - 1)
    seconds = _SECONDS_PER_CALL + values.size * _SECONDS_PER_VALUE
    is_small = not worth_compiling(ranking.largest_coefficients, seconds) and not any(
        (np.abs(given) > levels.LARGEST_VALUE).any() for given in (values, baseline)
    )
    nodes, kept, summary = (_by_levels if is_small else _by_sweep)(tree, values, k, baseline)
    mean, dropped_max, dropped_squares, magnitude = summary
    return TopK(mean, nodes, kept, dropped_max, dropped_squares, magnitude)


def _by_levels(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = values - baseline if len(baseline) else values
    return levels.largest_coefficients(tree, schedule(tree).node_of, values, k)


def _by_sweep(
    tree: Tree, values: np.ndarray, k: int, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = (len(values), k)
    nodes, kept, summary = np.empty(shape, np.int32), np.empty(shape), np.empty((4, len(values)))
    plan = schedule(tree)
    work, rank = sweep.workspace(plan), ranking.scratch(tree.leaves)
    ranking.largest_coefficients(
        plan, work, rank, values, baseline, nodes, kept, summary, tree.depth
    )
    return nodes, kept, summary
