"""Exact percentiles, interpolated linearly. They need every value, as no state can be merged."""

import re
from dataclasses import dataclass

import numpy as np

from streamcube.cube.views import kernels
from streamcube.cube.views.aggregates import Aggregate, SlottedValues, State, aggregate
from streamcube.cube.views.aggregates.basic import Compiled
from streamcube.cube.views.cells import CellContext
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry, helper


@dataclass(frozen=True)
class Percentile(Compiled):
    """Its state is the finished value. Of two states for one cell, the later counts."""

    quantile: float

    kernel, fields = kernels.LAST, ("percentile",)
    is_mergeable = False

    def from_values(self, values: SlottedValues) -> np.ndarray:
        states = np.zeros((values.size, self.width))
        states[:, 0] = counts = np.bincount(values.slots, minlength=values.size)
        states[counts > 0, 1] = of_slots(self.quantile, values.slots, counts, values.readings.value)
        return states

    def from_ranges(self, values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return np.column_stack([stops - starts, of_ranges(self.quantile, values, starts, stops)])


def _any_percentile(name: str) -> Aggregate | None:
    if (match := re.fullmatch(r"p(\d+(?:\.\d+)?)", name)) and float(match[1]) <= 100:
        return Aggregate(name, Percentile(float(match[1]) / 100), percentile)
    return None


@aggregate("median", Percentile(0.5))
def median(state: State, cell: CellContext) -> np.ndarray:
    """The middle value."""
    return percentile(state, cell)


@aggregate("p95", Percentile(0.95), variant=_any_percentile)
def percentile(state: State, cell: CellContext) -> np.ndarray:
    """The 95th percentile. Any other is named likewise, such as p99.9."""
    return np.asarray(state.percentile)


def of_slots(
    quantile: float, slots: np.ndarray, counts: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The quantile of each slot that has values; `counts` says how many every slot has."""
    stops, dealt = np.cumsum(counts), np.empty(len(values))
    _deal(slots, read_only(values, float), stops - counts, dealt)
    counts, stops = counts[counts > 0], stops[counts > 0]
    below, above, weight = _neighbours(quantile, counts)
    starts = stops - counts
    _partition_each(dealt, starts, stops, below)
    return _between(dealt[starts + below], dealt[starts + above], weight)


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


@entry
def _deal(slots: np.ndarray, values: np.ndarray, places: np.ndarray, dealt: np.ndarray) -> None:
    for row in range(len(slots)):
        dealt[places[slots[row]]] = values[row]
        places[slots[row]] += 1


@helper
def _move_ahead(values: np.ndarray, start: int, stop: int, pivot: float, or_equal: bool) -> int:
    """Put the values below `pivot` first, and return where they end. It has no branch to miss."""
    end = np.uint64(start)
    for place in range(np.uint64(start), np.uint64(stop)):
        value = values[place]
        values[place], values[end] = values[end], value
        end += np.uint64((value < pivot) | (or_equal & (value == pivot)))
    return int(np.int64(end))


@entry
def _partition_each(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, ranks: np.ndarray
) -> None:
    """Quickselect: put each range's values of that rank, and of the next, in their places."""
    random = 1
    for cell in range(len(starts)):
        low, high, target = starts[cell], stops[cell], starts[cell] + ranks[cell]
        while high - low > 1:
            random = random * 48271 % 2147483647
            pivot = values[low + random % (high - low)]
            end = _move_ahead(values, low, high, pivot, np.bool_(False))
            if end == low:  # The pivot is the least, so set aside all that equal it.
                end = _move_ahead(values, low, high, pivot, np.bool_(True))
                if target < end or end == low:
                    break
            low, high = (low, end) if target < end else (end, high)
        for place in range(target + 2, stops[cell]):
            if values[place] < values[target + 1]:
                values[place], values[target + 1] = values[target + 1], values[place]


@helper
def _count(tree: np.ndarray, rank: int, change: int) -> None:
    node = rank + 1
    while node < len(tree):
        tree[node] += change
        node += node & -node


@entry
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
