"""Links: a row for each node of a tree and each group with leaves under that node."""

from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry
from streamcube.reduction.hierarchy import Tree

NODE, GROUP, LEFT, RIGHT, NEXT = range(5)


class Links(NamedTuple):
    """What follows from the groups alone."""

    table: np.ndarray
    spans: np.ndarray
    """Each slot's rows of the table."""
    runs: np.ndarray
    """The edges of the runs of neighbouring leaves that share a group."""
    start: np.ndarray
    middle: np.ndarray
    stop: np.ndarray


class Visit(NamedTuple):
    """Links whose effects are to be found, children first."""

    links: np.ndarray
    beneath: np.ndarray
    """(n, 3): the links just beneath those, each with its first leaf and the one after its last."""


def links_of(tree: Tree, groups: np.ndarray, group_count: int) -> tuple[Links, int]:
    """The links, and the number of their rows."""
    most_links = int(np.minimum(tree.stop - tree.start, group_count).sum())
    table = np.empty((tree.leaves + 1 + most_links, 5), np.uint32)
    spans = np.zeros((2 * tree.leaves - 1, 2), np.int64)
    used = _link(tree.children, groups, table, spans)
    runs = np.concatenate([[0], np.flatnonzero(groups[1:] != groups[:-1]) + 1, [tree.leaves]])
    return Links(table, spans, runs, tree.start, tree.middle, tree.stop), used


def visits(tree: Tree, groups: np.ndarray, links: Links, used: int) -> tuple[Visit, Visit]:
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
    every = np.arange(tree.leaves + 1, used)
    beneath = np.column_stack([links.spans[slots, 0], start[slots], stop[slots]])
    upper = Visit(every[is_mixed[links.table[tree.leaves + 1 : used, NODE]]], beneath)
    return upper, Visit(every, np.column_stack([leaves + 1, leaves, leaves + 1]))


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
