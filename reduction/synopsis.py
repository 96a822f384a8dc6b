"""Answers from a synopsis: rebuilt values, and group sums with a guaranteed error bound.

A coefficient c at a node moves a group's sum by c * a, where the node's *effect* on the group is

    a = sqrt(n nL nR / (nL + nR)) * (WL / nL - WR / nR)

for nL and nR series present, and WL and WR readings of the group, under its two sides. So the
dropped nodes move it by at most min(max |c| * |a|_1, |c|_2 * |a|_2).
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from streamcube.reduction.arrays import baseline_input, kernel_input
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.links import (
    GROUP,
    LEFT,
    NEXT,
    NODE,
    RIGHT,
    Links,
    Visit,
    links_of,
    visits,
)
from streamcube.reduction.sweep import UNDERFLOW
from streamcube.reduction.tree import TopK

_EPSILON = float(np.finfo(np.float64).eps)
_ROUNDINGS_PER_LEVEL = 16  # A level of the tree, up and back down, costs about 11 epsilons.
_CANCELLED = 2.0**-10  # A difference this much smaller than its terms is summed afresh.
_MISMATCH = "the synopsis keeps a node that has no coefficient with these series present"

# Columns of the table of groups.
_READINGS, _BASE, _BASE_LOST, _BASE_SCALE, _REPEATS, _NORM1, _NORM2, _TERMS = range(8)

# Nothing here allocates, and counting references would cost time to run and to compile.
_kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
_helper = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def rebuild(
    tree: Tree, top: TopK, present: np.ndarray, baseline: np.ndarray | None = None
) -> np.ndarray:
    """The values (ticks, leaves) that `top` stands for; NaN where not `present`."""
    mean, nodes, values = _kept(tree, top)
    present = _per_tick("present", present, np.bool_, len(mean), tree.leaves)
    rebuilt = np.empty((len(mean), tree.leaves))
    baseline = baseline_input(baseline, tree.leaves)
    work = np.zeros(tree.leaves), np.zeros(2 * tree.leaves - 1)
    _rebuild(
        tree.children, _unweighed(tree), mean, nodes, values, present, baseline, rebuilt, *work
    )
    return rebuilt


def group_sums(
    tree: Tree,
    top: TopK,
    counts: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    baseline: np.ndarray | None = None,
) -> np.ndarray:
    """`Grouping.sums`, for a single synopsis."""
    return Grouping(tree, groups, group_count).sums(Summable.of(tree, top, counts, baseline))


class Summable(NamedTuple):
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
    ) -> "Summable":
        """`counts` (ticks, leaves) holds the readings behind each value, 0 for a gap; a single row
        stands for every tick.

        Readings that cancel within a tick (1e13 and -1e13) hide their size from the tree. To cover
        the rounding of their mean, raise `top.magnitude` to the largest |reading - baseline|.
        """
        mean, nodes, values = _kept(tree, top)
        counts = _per_tick("counts", counts, np.int32, len(mean), tree.leaves)
        baseline = baseline_input(baseline, tree.leaves)
        return cls(mean, nodes, values, _limits(tree, top), counts, baseline)


class _Weights(NamedTuple):
    """What follows from the series present. It is kept from tick to tick, and block to block."""

    counts: np.ndarray
    """The readings of each leaf that the rest was found for."""
    sizes: np.ndarray
    steps: np.ndarray
    kept_at: np.ndarray
    """For each node, 1 + the last tick that kept it."""


class _Scratch(NamedTuple):
    before: np.ndarray
    """(leaves + 1, 2): the series present, and the readings, before each leaf."""
    readings: np.ndarray
    effects: np.ndarray
    found_at: np.ndarray
    """For each link, 1 + the tick whose counts its effect was found for."""
    chains: np.ndarray
    totals: np.ndarray
    moved: np.ndarray
    kept_at: np.ndarray


class Grouping:
    """Groups of a tree's leaves: `groups` (leaves,) holds each leaf's, or -1 for none.

    It has scratch space that one synopsis after another reuses, so it serves one thread.
    """

    def __init__(self, tree: Tree, groups: np.ndarray, group_count: int) -> None:
        self._tree, self._group_count = tree, group_count
        self._groups = kernel_input("groups", groups, np.int32, (tree.leaves,))
        members = np.bincount(self._groups + 1, minlength=group_count + 1)[1:]
        if len(members) > group_count:
            raise ValueError(f"there is no group {len(members) - 1} among {group_count}")
        self._weights = _unweighed(tree) if members.max(initial=0) <= 1 else None
        if self._weights is None:
            self._links, used = links_of(tree, self._groups, group_count)
            self._visits = visits(tree, self._groups, self._links, used)
            readings, effects, found_at = np.zeros((3, used))
            self._scratch = _Scratch(
                np.zeros((tree.leaves + 1, 2), np.int64),
                readings,
                effects,
                found_at,
                np.zeros(group_count, np.int64),
                np.zeros((group_count, 8)),
                np.zeros((group_count, 4)),
                np.zeros(tree.leaves - 1),
            )

    def sums(self, synopsis: Summable) -> np.ndarray:
        """Each group's sum of readings, their number, and a bound on the sum's error.

        The result is (3, ticks, groups), and 0 where a group has no reading.
        """
        tree = self._tree
        if len(synopsis.baseline) != tree.leaves:
            raise ValueError(f"the synopsis is not of a tree with {tree.leaves} leaves")
        results = np.zeros((3, len(synopsis.mean), self._group_count))
        given = (*synopsis, self._groups, results)
        if self._weights is None:
            for marks in (self._scratch.found_at, self._scratch.moved, self._scratch.kept_at):
                marks.fill(0)
            _sum_groups(self._links, *self._visits, self._scratch, *given)
        else:
            self._weights.kept_at.fill(0)
            means, norms = np.zeros(2 * tree.leaves - 1), np.zeros((2 * tree.leaves - 1, 2))
            _sum_leaves(tree.children, self._weights, *given, np.zeros(tree.leaves), means, norms)
        return results


def _unweighed(tree: Tree) -> _Weights:
    nodes = tree.leaves - 1
    counts = np.full(tree.leaves, -1, np.int32)
    return _Weights(counts, np.zeros(2 * nodes + 1), np.zeros((nodes, 2)), np.zeros(nodes))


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


def _limits(tree: Tree, top: TopK) -> np.ndarray:
    """Per tick: the dropped coefficients' two norms, and the two scales of rounding."""
    limits = np.empty((4, len(top.mean)))
    # Summing n terms, here and in the effects' norms, may come out this much too low.
    margin = 1 + 2 * (tree.leaves + 8) * _EPSILON
    limits[0] = top.dropped_max * margin
    limits[1] = np.sqrt(top.dropped_squares + UNDERFLOW) * margin
    limits[2] = _EPSILON * (top.magnitude + UNDERFLOW * (top.magnitude > 0))
    limits[3] = limits[2] * (_ROUNDINGS_PER_LEVEL * (tree.depth + 1))
    return limits


@_helper
def _error(limits: np.ndarray, tick: int, norm1: float, norm2: float) -> float:
    """The most that the dropped nodes add, given the sums of their |effects| and effects^2."""
    if norm1 == 0:
        return 0.0
    by_largest = limits[0, tick] * norm1
    by_squares = limits[1, tick] * math.sqrt(norm2)  # Infinite if the squares overflowed.
    return by_squares if by_squares < by_largest else by_largest


@_helper
def _weigh(children: np.ndarray, row: np.ndarray, weights: _Weights) -> None:
    """Count the series present under each slot, and find how far a coefficient of 1 moves
    those on each side of its node: `steps` (nodes, 2), 0 for a node with an empty side."""
    counts, sizes, steps, _ = weights
    nodes, differs = len(children), False
    for leaf in range(nodes + 1):
        differs |= row[leaf] != counts[leaf]
    if not differs:
        return
    for leaf in range(nodes + 1):
        counts[leaf], sizes[nodes + leaf] = row[leaf], row[leaf] > 0
    for node in range(nodes - 1, -1, -1):
        sizes[node] = sizes[children[node, 0]] + sizes[children[node, 1]]
    for node in range(nodes):
        left, right = sizes[children[node, 0]], sizes[children[node, 1]]
        unit = math.sqrt(sizes[0] / (left * right * sizes[node])) if left * right else 0.0
        steps[node, 0], steps[node, 1] = unit * right, unit * left


@_helper
def _descend(
    children: np.ndarray,
    steps: np.ndarray,
    mean: float,
    kept: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    means: np.ndarray,
) -> None:
    """Rebuild the mean of every slot. `own` is all 0, before and after."""
    for rank in range(len(kept)):
        if kept[rank] >= 0:
            if steps[kept[rank], 0] == 0:
                raise ValueError(_MISMATCH)
            own[kept[rank]] = values[rank]
    means[0] = mean
    for node in range(len(children)):
        above = means[node]
        means[children[node, 0]] = above + own[node] * steps[node, 0]
        means[children[node, 1]] = above - own[node] * steps[node, 1]
        own[node] = 0.0


@_kernel
def _rebuild(
    children: np.ndarray,
    weights: _Weights,
    mean: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    present: np.ndarray,
    baseline: np.ndarray,
    rebuilt: np.ndarray,
    own: np.ndarray,
    means: np.ndarray,
) -> None:
    nodes = len(children)
    for tick in range(len(mean)):
        row = present[tick % len(present)]
        if tick < len(present):
            _weigh(children, row, weights)
        _descend(children, weights.steps, mean[tick], kept[tick], values[tick], own, means)
        for leaf in range(nodes + 1):
            value = means[nodes + leaf] + baseline[leaf]
            rebuilt[tick, leaf] = value if row[leaf] else np.nan


@_kernel
def _sum_leaves(
    children: np.ndarray,
    weights: _Weights,
    mean: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
    baseline: np.ndarray,
    groups: np.ndarray,
    results: np.ndarray,
    own: np.ndarray,
    means: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Groups of one leaf: a leaf's effects are the steps on its path, summed on the way down."""
    nodes, steps, kept_at = len(children), weights.steps, weights.kept_at
    for tick in range(len(mean)):
        row = counts[tick % len(counts)]
        if tick < len(counts):
            _weigh(children, row, weights)
        _descend(children, steps, mean[tick], kept[tick], values[tick], own, means)
        for rank in range(kept.shape[1]):
            if kept[tick, rank] >= 0:
                kept_at[kept[tick, rank]] = tick + 1
        for node in range(nodes):
            dropped = kept_at[node] != tick + 1
            norm1, norm2 = norms[node, 0], norms[node, 1]
            for side in range(2):
                step, child = steps[node, side] * dropped, children[node, side]
                norms[child, 0], norms[child, 1] = norm1 + step, norm2 + step * step
        for leaf in range(nodes + 1):
            group, count, slot = groups[leaf], row[leaf], nodes + leaf
            if group >= 0 and count > 0:
                scale = limits[2, tick] + _EPSILON * abs(baseline[leaf])
                rounding = limits[3, tick] + (count + 4.0) * scale
                error = _error(limits, tick, norms[slot, 0], norms[slot, 1])
                results[0, tick, group] = count * (means[slot] + baseline[leaf])
                results[1, tick, group] = count
                results[2, tick, group] = count * (error + rounding)


@_helper
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: `lost` gathers the rounding errors, however many terms there are."""
    new = total + term
    added = new - total
    return new, lost + ((total - (new - added)) + (term - added))


@_helper
def _total_leaves(
    runs: np.ndarray, row: np.ndarray, groups: np.ndarray, baseline: np.ndarray, work: _Scratch
) -> bool:
    """Start the table of groups afresh, with what depends on the leaves alone.

    Returns whether, within each group's runs, the series present have equally many readings.
    """
    before, totals = work.before, work.totals
    for group in range(len(totals)):
        work.chains[group] = 0
        for column in range(totals.shape[1]):
            totals[group, column] = 0.0
    present, readings, is_even = 0, 0, True
    for run in range(len(runs) - 1):
        first, group = runs[run], groups[runs[run]]
        own = totals[max(group, 0)]
        base, lost, repeats, scale = own[_BASE], own[_BASE_LOST], own[_REPEATS], own[_BASE_SCALE]
        most = 0
        for leaf in range(np.uint64(first), np.uint64(runs[run + 1])):
            count, after = row[leaf], leaf + np.uint64(1)
            present, readings, most = present + (count > 0), readings + count, max(most, count)
            before[after, 0], before[after, 1] = present, readings
            base, lost = _add(base, lost, count * baseline[leaf])
            # The mean of c readings may be off by c epsilons, and counts c times.
            repeated = count * (count + 4.0)
            repeats, scale = repeats + repeated, scale + repeated * _EPSILON * abs(baseline[leaf])
        if group >= 0:
            own[_BASE], own[_BASE_LOST], own[_REPEATS], own[_BASE_SCALE] = (
                base,
                lost,
                repeats,
                scale,
            )
            own[_READINGS] += readings - before[first, 1]
            is_even &= readings - before[first, 1] == most * (present - before[first, 0])
    return is_even


@_helper
def _sides(links: Links, before: np.ndarray, node: int) -> tuple[float, float]:
    """The series present under each side of a node."""
    middle = before[links.middle[node], 0]
    left, right = middle - before[links.start[node], 0], before[links.stop[node], 0] - middle
    return float(left), float(right)


@_helper
def _find_effects(links: Links, visit: Visit, work: _Scratch, mark: float) -> None:
    """Find each link's effect, and per group their norms and a chain of those that are not 0."""
    table, beneath = links.table, visit.beneath
    before, readings, effects, found_at, chains, totals, _, _ = work
    for at in range(len(beneath)):
        readings[beneath[at, 0]] = before[beneath[at, 2], 1] - before[beneath[at, 1], 1]
    for link in visit.links:
        left, right = readings[table[link, LEFT]], readings[table[link, RIGHT]]
        readings[link] = left + right
        left_size, right_size = _sides(links, before, np.int64(table[link, NODE]))
        # Products of whole numbers, so that a node which weighs its sides evenly gives exactly 0.
        if left * right_size != right * left_size:
            size, group = left_size + right_size, table[link, GROUP]
            unit = math.sqrt(before[len(before) - 1, 0] / (left_size * right_size * size))
            effect = left * (unit * right_size) - right * (unit * left_size)
            effects[link], found_at[link] = effect, mark
            totals[group, _NORM1] += abs(effect)
            totals[group, _NORM2] += effect * effect
            totals[group, _TERMS] += 1
            table[link, NEXT], chains[group] = chains[group], link


@_helper
def _has_changed(rows: np.ndarray, tick: int) -> bool:
    differs = False
    for leaf in range(rows.shape[1]):
        differs |= rows[tick, leaf] != rows[tick - 1, leaf]
    return differs


@_kernel
def _sum_groups(
    linked: Links,
    upper: Visit,
    whole: Visit,
    work: _Scratch,
    mean: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
    baseline: np.ndarray,
    groups: np.ndarray,
    results: np.ndarray,
) -> None:
    """Any groups. While the counts stay the same, a tick visits only its kept nodes."""
    links, spans, mark = linked.table, linked.spans, 0.0
    before, _, effects, found_at, chains, totals, moved, kept_at = work
    for tick in range(len(mean)):
        if tick == 0 or (tick < len(counts) and _has_changed(counts, tick)):
            is_even = _total_leaves(linked.runs, counts[tick], groups, baseline, work)
            mark = tick + 1.0
            _find_effects(linked, upper if is_even else whole, work, mark)
        for rank in range(kept.shape[1]):
            node = np.int64(kept[tick, rank])
            if node < 0:
                continue
            left_size, right_size = _sides(linked, before, node)
            if left_size * right_size == 0:
                raise ValueError(_MISMATCH)
            kept_at[node] = tick + 1
            for link in range(spans[node, 0], spans[node, 1]):
                if found_at[link] != mark:
                    continue
                group, effect = links[link, GROUP], effects[link]
                moved[group, 0], moved[group, 1] = _add(
                    moved[group, 0], moved[group, 1], values[tick, rank] * effect
                )
                moved[group, 2] += abs(effect)
                moved[group, 3] += effect * effect
        for group in range(len(totals)):
            count = totals[group, _READINGS]
            if count == 0:
                continue
            slack = 1 + 2 * totals[group, _TERMS] * _EPSILON
            norm1 = totals[group, _NORM1] * slack - moved[group, 2]
            norm2 = totals[group, _NORM2] * slack - moved[group, 3]
            if norm2 < _CANCELLED * totals[group, _NORM2]:
                norm1, norm2, link = 0.0, 0.0, chains[group]
                while link:
                    if kept_at[links[link, NODE]] != tick + 1:
                        norm1 += abs(effects[link])
                        norm2 += effects[link] * effects[link]
                    link = links[link, NEXT]
            rounding = count * limits[3, tick] + totals[group, _REPEATS] * limits[2, tick]
            rounding += totals[group, _BASE_SCALE]
            residual = count * mean[tick] + (moved[group, 0] + moved[group, 1])
            results[0, tick, group] = totals[group, _BASE] + (totals[group, _BASE_LOST] + residual)
            results[1, tick, group] = count
            results[2, tick, group] = _error(limits, tick, norm1, norm2) + rounding
            for column in range(4):
                moved[group, column] = 0.0
