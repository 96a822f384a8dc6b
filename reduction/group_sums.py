"""Sums any groups of leaves from a synopsis, without rebuilding the leaves.

A *link* joins a node of the tree to a group that has leaves under it. It carries the node's effect
on that group's sum, as defined in `synopsis`.
"""

import math
from typing import NamedTuple

import numpy as np

from streamcube.reduction.arrays import kernel_input
from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.leaf_sums import leaf_buffers, sum_leaves
from streamcube.reduction.summation import two_sum
from streamcube.reduction.synopsis import EPSILON, MISMATCH, SynopsisArrays, dropped_error

_CANCELLED = 2.0**-10  # A difference this much smaller than its terms is summed afresh.
# Columns of the table of links, and of the table of groups.
NODE, GROUP, LEFT, RIGHT, NEXT = range(5)
_READINGS, _BASE, _BASE_LOST, _BASE_SCALE, _REPEATS, _NORM1, _NORM2, _TERMS = range(8)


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
        self._links = _links_of(tree, self._groups, group_count) if (members > 1).any() else None
        if self._links is None:
            self._leaf_buffers = leaf_buffers(tree)
        else:
            self._orders = _link_orders(tree, self._groups, self._links)
            self._buffers = _group_buffers(tree, len(self._links.table), group_count)

    def sums(self, synopsis: SynopsisArrays) -> np.ndarray:
        """Each group's sum of readings, their number, and a bound on the sum's error.

        The result is (3, ticks, groups), and 0 where a group has no reading.
        """
        tree = self._tree
        if len(synopsis.baseline) != tree.leaves:
            raise ValueError(f"the synopsis is not of a tree with {tree.leaves} leaves")
        results = np.zeros((3, len(synopsis.mean), self._group_count))
        if self._links is None:
            sum_leaves(tree.children, self._leaf_buffers, synopsis, self._groups, results)
        else:
            for marks in (self._buffers.found_at, self._buffers.moved, self._buffers.kept_at):
                marks.fill(0)
            _sum_groups(self._links, *self._orders, self._buffers, synopsis, self._groups, results)
        return results


class Links(NamedTuple):
    """The links of a tree and its groups, which no reading changes."""

    table: np.ndarray
    spans: np.ndarray
    """Each slot's rows of the table."""
    runs: np.ndarray
    """The edges of the runs of neighbouring leaves that share a group."""
    start: np.ndarray
    middle: np.ndarray
    stop: np.ndarray


class LinkOrder(NamedTuple):
    """Links whose effects are to be found, children first."""

    links: np.ndarray
    beneath: np.ndarray
    """(n, 3): the links just beneath those, each with its first leaf and the one after its last."""


def _links_of(tree: Tree, groups: np.ndarray, group_count: int) -> Links:
    most_links = int(np.minimum(tree.stop - tree.start, group_count).sum())
    table = np.empty((tree.leaves + 1 + most_links, 5), np.uint32)
    spans = np.zeros((2 * tree.leaves - 1, 2), np.int64)
    table = table[: _link(tree.children, groups, table, spans)]
    runs = np.concatenate([[0], np.flatnonzero(groups[1:] != groups[:-1]) + 1, [tree.leaves]])
    return Links(table, spans, runs, tree.start, tree.middle, tree.stop)


def _link_orders(tree: Tree, groups: np.ndarray, links: Links) -> tuple[LinkOrder, LinkOrder]:
    """The links of the nodes that span several runs, and all links.

    Within a run whose series have equally many readings, every effect is 0. So gaps, which change
    from tick to tick, cost a pass over the leaves but not over the tree.
    """
    leaves = np.arange(tree.leaves)
    run_of = np.repeat(np.arange(len(links.runs) - 1), np.diff(links.runs))
    start, stop = np.append(tree.start, leaves), np.append(tree.stop, leaves + 1)
    is_mixed = run_of[start] != run_of[stop - 1]
    slots = tree.children[is_mixed[: tree.leaves - 1]].ravel()
    slots = slots[~is_mixed[slots] & (groups[start[slots]] >= 0)]
    every = np.arange(tree.leaves + 1, len(links.table))
    beneath = np.column_stack([links.spans[slots, 0], start[slots], stop[slots]])
    upper = LinkOrder(every[is_mixed[links.table[tree.leaves + 1 :, NODE]]], beneath)
    return upper, LinkOrder(every, np.column_stack([leaves + 1, leaves, leaves + 1]))


@entry
def _link(children: np.ndarray, groups: np.ndarray, links: np.ndarray, spans: np.ndarray) -> int:
    """Fill `links`, children first, and each slot's span of rows in it; return the rows used.

    Row 0 stands for a side without the group, and row 1 + j for leaf j.
    """
    nodes = len(children)
    for leaf in range(nodes + 1):
        links[1 + leaf, GROUP] = groups[leaf]
        spans[nodes + leaf, 0], spans[nodes + leaf, 1] = 1 + leaf, 1 + leaf + (groups[leaf] >= 0)
    used = nodes + 2
    for node in range(nodes - 1, -1, -1):
        left, left_end = spans[children[node, 0], 0], spans[children[node, 0], 1]
        right, right_end = spans[children[node, 1], 0], spans[children[node, 1], 1]
        spans[node, 0] = used
        while left < left_end or right < right_end:  # Merge two lists sorted by group.
            left_group = links[left, GROUP] if left < left_end else 1 << 32
            right_group = links[right, GROUP] if right < right_end else 1 << 32
            on_left, on_right = left_group <= right_group, right_group <= left_group
            links[used, NODE] = node
            links[used, GROUP] = left_group if on_left else right_group
            links[used, LEFT], links[used, RIGHT] = left * on_left, right * on_right
            left, right, used = left + on_left, right + on_right, used + 1
        spans[node, 1] = used
    return used


class GroupBuffers(NamedTuple):
    """Scratch space of `_sum_groups`."""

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


def _group_buffers(tree: Tree, links: int, group_count: int) -> GroupBuffers:
    readings, effects, found_at = np.zeros((3, links))
    return GroupBuffers(
        np.zeros((tree.leaves + 1, 2), np.int64),
        readings,
        effects,
        found_at,
        np.zeros(group_count, np.int64),
        np.zeros((group_count, 8)),
        np.zeros((group_count, 4)),
        np.zeros(tree.leaves - 1),
    )


@helper
def _total_leaves(
    runs: np.ndarray, row: np.ndarray, groups: np.ndarray, baseline: np.ndarray, work: GroupBuffers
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
            base, lost = two_sum(base, lost, count * baseline[leaf])
            # The mean of c readings may be off by c epsilons, and counts c times.
            repeated = count * (count + 4.0)
            repeats, scale = repeats + repeated, scale + repeated * EPSILON * abs(baseline[leaf])
        if group >= 0:
            own[_BASE], own[_BASE_LOST] = base, lost
            own[_REPEATS], own[_BASE_SCALE] = repeats, scale
            own[_READINGS] += readings - before[first, 1]
            is_even &= readings - before[first, 1] == most * (present - before[first, 0])
    return is_even


@helper
def _sides(links: Links, before: np.ndarray, node: int) -> tuple[float, float]:
    """The series present under each side of a node."""
    middle = before[links.middle[node], 0]
    left, right = middle - before[links.start[node], 0], before[links.stop[node], 0] - middle
    return float(left), float(right)


@helper
def _find_effects(links: Links, visit: LinkOrder, work: GroupBuffers, mark: float) -> None:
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


@helper
def _has_changed(rows: np.ndarray, tick: int) -> bool:
    differs = False
    for leaf in range(rows.shape[1]):
        differs |= rows[tick, leaf] != rows[tick - 1, leaf]
    return differs


@entry
def _sum_groups(
    linked: Links,
    upper: LinkOrder,
    whole: LinkOrder,
    work: GroupBuffers,
    synopsis: SynopsisArrays,
    groups: np.ndarray,
    results: np.ndarray,
) -> None:
    """Fill `results`. While the counts stay the same, a tick visits only its kept nodes."""
    mean, kept, values, limits, counts, baseline = synopsis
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
                raise ValueError(MISMATCH)
            kept_at[node] = tick + 1
            for link in range(spans[node, 0], spans[node, 1]):
                if found_at[link] != mark:
                    continue
                group, effect = links[link, GROUP], effects[link]
                moved[group, 0], moved[group, 1] = two_sum(
                    moved[group, 0], moved[group, 1], values[tick, rank] * effect
                )
                moved[group, 2] += abs(effect)
                moved[group, 3] += effect * effect
        for group in range(len(totals)):
            count = totals[group, _READINGS]
            if count == 0:
                continue
            slack = 1 + 2 * totals[group, _TERMS] * EPSILON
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
            results[2, tick, group] = dropped_error(limits, tick, norm1, norm2) + rounding
            for column in range(4):
                moved[group, column] = 0.0
