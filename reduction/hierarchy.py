"""Sorts labelled series in natural order, and builds the binary tree over them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamcube.reduction.arrays import kernel_input
from streamcube.reduction.compiling import compiled_or_plain, entry

_DIGIT_RUN = re.compile("([0-9]+)")
_ZERO = ord("0")
_MAX_LEVELS = 256  # A fork is one byte.
_SECONDS_PER_NODE = 1e-4  # To split a tree, uncompiled, with room to spare.


def natural_key(label: str) -> tuple[str, str]:
    """A sort key that puts rack2 before rack10. Only equal labels have equal keys."""
    return _sortable_text(label), label


def natural_ranks(labels: Sequence[str]) -> np.ndarray:
    """The dense rank of each label in natural order, as int32."""
    rank_of = {label: rank for rank, label in enumerate(sorted(set(labels), key=natural_key))}
    return np.fromiter(map(rank_of.__getitem__, labels), np.int32, len(labels))


def sortable_bytes(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For many labels at once: bytes that sort as the first part of `natural_key` does.

    Both ways, each label lies between two offsets of the UTF-8 in `data`, from 0 to its end.
    """
    starts, stops = _runs_of(data - np.uint8(_ZERO) < 10, offsets)
    zero_starts, zero_stops = _runs_of(data == _ZERO, offsets)
    zeros, is_padded = np.zeros(len(starts), np.int64), data[starts] == _ZERO
    zeros[is_padded] = (zero_stops - zero_starts)[zero_starts.searchsorted(starts[is_padded])]
    is_kept = np.ones(len(data), bool)
    is_kept[(starts - zeros.cumsum() + zeros).repeat(zeros) + np.arange(zeros.sum())] = False
    counts, dropped = stops - starts - zeros, np.append(0, zeros.cumsum())
    heads = np.column_stack([np.full(len(starts), _ZERO), counts >> 8, counts]).astype(np.uint8)
    sortable = np.insert(data[is_kept], (starts - dropped[:-1]).repeat(3), heads.ravel())
    earlier = starts.searchsorted(offsets)
    return sortable, offsets + 3 * earlier - dropped[earlier]


def _runs_of(is_in: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the runs of true, which also end with each label."""
    is_joined = np.zeros(len(is_in) + 1, bool)
    is_joined[1:-1] = is_in[1:] & is_in[:-1]
    is_joined[offsets] = False
    return np.flatnonzero(is_in & ~is_joined[:-1]), np.flatnonzero(is_in & ~is_joined[1:]) + 1


def _sortable_text(label: str) -> str:
    return _DIGIT_RUN.sub(_sortable_number, label)


def _sortable_number(run: re.Match[str]) -> str:
    """Lead the digits by their count, so that they sort as text: int() refuses long runs."""
    digits = run[0].lstrip("0")
    count = str(len(digits))
    return f"0{chr(len(count))}{count}{digits}"


def arrange(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leaf order of the distinct rows of `ranks` (series, levels), and the leaves' forks.

    A leaf's fork is the first level at which it differs from the leaf before it.
    """
    series, levels = ranks.shape
    if levels > _MAX_LEVELS:
        raise ValueError(f"a hierarchy has at most {_MAX_LEVELS} levels, not {levels}")
    forks = np.zeros(series, np.uint8)
    if series < 2:
        return np.arange(series), forks
    order = np.lexsort(ranks.T[::-1])
    rows = ranks[order]
    differs = rows[1:] != rows[:-1]
    if not differs.any(axis=1).all():
        raise ValueError("two series have the same labels")
    forks[1:] = differs.argmax(axis=1)
    return order, forks


def keep_leaves(forks: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The forks of the leaves that the mask `keep` selects."""
    kept = np.flatnonzero(kernel_input("keep", keep, np.bool_, forks.shape))
    subset = np.zeros(len(kept), np.uint8)
    if len(kept) > 1:
        # Two leaves part at the coarsest fork between them.
        subset[1:] = np.minimum.reduceat(forks[: kept[-1] + 1], kept[:-1] + 1)
    return subset


@dataclass(frozen=True, eq=False)
class Tree:
    """A hierarchy made binary: the first ceil(m/2) of m children go to the left.

    The arrays have an entry per node. Nodes are numbered breadth first; stored synopses
    rely on that.
    """

    leaves: int
    depth: int
    """The most nodes above any leaf."""
    start: np.ndarray
    middle: np.ndarray
    stop: np.ndarray
    """The left side is leaves [start, middle), and the right side [middle, stop)."""
    level: np.ndarray
    """The level at which the labels of the two sides first differ."""
    children: np.ndarray
    """(nodes, 2) slots of the two sides. Node i has slot i; leaf j has slot nodes + j."""

    @classmethod
    def from_forks(cls, forks: np.ndarray) -> "Tree":
        forks = kernel_input("forks", forks, np.uint8, (None,))
        if len(forks) == 0:
            raise ValueError("a tree needs at least one leaf")
        nodes = len(forks) - 1
        spans = np.empty((4, nodes), np.int32)
        children = np.empty((nodes, 2), np.uint32)
        split = compiled_or_plain(_split, nodes * _SECONDS_PER_NODE)
        depth = int(split(forks, spans, children, np.empty((4, nodes), np.int32)))
        spans.flags.writeable = children.flags.writeable = False
        return cls(len(forks), depth, spans[0], spans[1], spans[2], spans[3], children)


@entry
def _split(forks: np.ndarray, spans: np.ndarray, children: np.ndarray, work: np.ndarray) -> int:
    """Fill `spans` and `children`, which double as the breadth-first queue; return the depth."""
    nodes = len(forks) - 1
    if nodes == 0:
        return 0
    start, middle, stop, level = spans[0], spans[1], spans[2], spans[3]
    # cuts[first[node]:last[node]] are the leaves at which the node's later children begin.
    cuts, first, last, depth = work[0], work[1], work[2], work[3]
    start[0], stop[0], first[0], last[0], depth[0] = 0, nodes + 1, 0, 0, 1
    queued, listed = 1, 0
    for node in range(nodes):
        if first[node] == last[node]:  # One whole region: list its children.
            coarsest = forks[start[node] + 1]
            for leaf in range(start[node] + 2, stop[node]):
                if forks[leaf] < coarsest:
                    coarsest = forks[leaf]
            first[node] = listed
            for leaf in range(start[node] + 1, stop[node]):
                if forks[leaf] == coarsest:
                    cuts[listed] = leaf
                    listed += 1
            last[node] = listed
        cut = (first[node] + last[node]) // 2
        middle[node] = cuts[cut]
        level[node] = forks[middle[node]]
        for side in range(2):
            low, high = (middle[node], stop[node]) if side else (start[node], middle[node])
            if high - low == 1:
                children[node, side] = nodes + low
                continue
            children[node, side] = queued
            start[queued], stop[queued], depth[queued] = low, high, depth[node] + 1
            first[queued] = cut + 1 if side else first[node]
            last[queued] = last[node] if side else cut
            queued += 1
    return depth[nodes - 1]
