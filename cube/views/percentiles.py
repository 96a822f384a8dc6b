"""Exact percentiles, interpolated linearly. They need every value, as no state can be merged."""

import numpy as np
from numba import njit


def of_slots(
    quantile: float, slots: np.ndarray, counts: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The quantile of each slot that has values; `counts` says how many those have."""
    order = np.argsort(values)
    narrow_slots = slots[order].astype(np.min_scalar_type(slots.max(initial=0)))
    ordered = values[order[np.argsort(narrow_slots, kind="stable")]]
    below, above, weight = _neighbours(quantile, counts)
    starts = np.cumsum(counts) - counts
    return _between(ordered[starts + below], ordered[starts + above], weight)


def of_ranges(
    quantile: float, values: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """The quantile of each range of values. Both ends must only move forward."""
    order = np.argsort(values)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    below, above, weight = _neighbours(quantile, stops - starts)
    picks = np.column_stack([below, above])
    _select(ranks, starts, stops, picks, np.zeros(len(ranks) + 1, np.int32))
    return _between(values[order[picks[:, 0]]], values[order[picks[:, 1]]], weight)


def _neighbours(quantile: float, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    place = quantile * (counts - 1)
    below = np.floor(place)
    return below.astype(np.int64), np.ceil(place).astype(np.int64), place - below


def _between(low: np.ndarray, high: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.where(weight == 0.5, low / 2 + high / 2, low + (high - low) * weight)


@njit(nogil=True, cache=True)
def _count(tree: np.ndarray, rank: int, change: int) -> None:
    node = rank + 1
    while node < len(tree):
        tree[node] += change
        node += node & -node


@njit(nogil=True, cache=True)
def _select(
    ranks: np.ndarray, starts: np.ndarray, stops: np.ndarray, picks: np.ndarray, tree: np.ndarray
) -> None:
    """Turn places within each range into ranks overall, by a Fenwick tree of the ranks inside."""
    longest_stride = 1
    while longest_stride * 2 < len(tree):
        longest_stride *= 2
    left = right = 0
    for cell in range(len(starts)):
        for row in range(right, stops[cell]):
            _count(tree, ranks[row], 1)
        for row in range(left, starts[cell]):
            _count(tree, ranks[row], -1)
        left, right = starts[cell], stops[cell]
        for side in range(2):
            node, remaining, stride = 0, picks[cell, side], longest_stride
            while stride:
                if node + stride < len(tree) and tree[node + stride] <= remaining:
                    node += stride
                    remaining -= tree[node]
                stride >>= 1
            picks[cell, side] = node
