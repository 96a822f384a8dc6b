"""Answers from a synopsis: the sums of groups of series, each with a guaranteed error bound."""

from typing import NamedTuple

import numpy as np

from streamcube.reduction.arrays import baseline_input, kernel_input
from streamcube.reduction.error_bounds import limits_of
from streamcube.reduction.group_sums import group_buffers, link_orders, links_of, sum_groups
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.leaf_sums import empty_weights, sum_leaves
from streamcube.reduction.tree import TopK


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
        mean, nodes, values = _kept(tree, top)
        counts = _per_tick("counts", counts, np.int32, len(mean), tree.leaves)
        baseline = baseline_input(baseline, tree.leaves)
        return cls(mean, nodes, values, limits_of(tree, top), counts, baseline)


class GroupSummer:
    """Sums synopses by groups of leaves. `groups` (leaves,) holds each leaf's, or -1 for none.

    It has scratch space that one synopsis after another reuses, so it serves one thread.
    """

    def __init__(self, tree: Tree, groups: np.ndarray, group_count: int) -> None:
        self._tree, self._group_count = tree, group_count
        self._groups = kernel_input("groups", groups, np.int32, (tree.leaves,))
        members = np.bincount(self._groups + 1, minlength=group_count + 1)[1:]
        if len(members) > group_count:
            raise ValueError(f"there is no group {len(members) - 1} among {group_count}")
        self._weights = empty_weights(tree) if members.max(initial=0) <= 1 else None
        if self._weights is None:
            self._links, used = links_of(tree, self._groups, group_count)
            self._orders = link_orders(tree, self._groups, self._links, used)
            self._buffers = group_buffers(tree, used, group_count)

    def sums(self, synopsis: SynopsisArrays) -> np.ndarray:
        """Each group's sum of readings, their number, and a bound on the sum's error.

        The result is (3, ticks, groups), and 0 where a group has no reading.
        """
        tree = self._tree
        if len(synopsis.baseline) != tree.leaves:
            raise ValueError(f"the synopsis is not of a tree with {tree.leaves} leaves")
        results = np.zeros((3, len(synopsis.mean), self._group_count))
        given = (*synopsis, self._groups, results)
        if self._weights is None:
            for marks in (self._buffers.found_at, self._buffers.moved, self._buffers.kept_at):
                marks.fill(0)
            sum_groups(self._links, *self._orders, self._buffers, *given)
        else:
            self._weights.kept_at.fill(0)
            means, norms = np.zeros(2 * tree.leaves - 1), np.zeros((2 * tree.leaves - 1, 2))
            sum_leaves(tree.children, self._weights, *given, np.zeros(tree.leaves), means, norms)
        return results


def _kept(tree: Tree, top: TopK) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean = kernel_input("mean", top.mean, np.float64, (None,))
    nodes = kernel_input("nodes", top.nodes, np.int32, (len(mean), None))
    if nodes.max(initial=-1) >= tree.leaves - 1:
        raise ValueError(f"the synopsis is of a tree with more than {tree.leaves} leaves")
    return mean, nodes, kernel_input("values", top.values, np.float64, nodes.shape)


def _per_tick(name: str, rows: np.ndarray, dtype: type, ticks: int, leaves: int) -> np.ndarray:
    """A row per tick, or a single row if all are the same by broadcasting."""
    if len(rows) == 1 or (len(rows) == ticks > 0 and rows.strides[0] == 0):
        return kernel_input(name, rows[:1], dtype, (1, leaves))
    return kernel_input(name, rows, dtype, (ticks, leaves))
