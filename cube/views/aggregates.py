"""Aggregates as mergeable states: one merge serves time, the hierarchy, chunks and cuboids.

A state is four floats. The first counts readings; the others depend on its family:

    SUM          sum, what rounding took from it, error bound
    SPREAD       sum, what rounding took from it, squared deviations from the mean
    MIN, MAX     the value
    FIRST, LAST  the value, its time, its series' place in natural order
    PERCENTILE   the finished value, which cannot be merged

A count of NaN marks a state that was rebuilt from synopses, which could not tell this family.

Sums carry twice the digits of a float, so they hardly depend on the order of merging, and
variances stay right beside a large offset (the update is that of Chan, Golub and LeVeque).
"""

import math
import re
from typing import Any

import numpy as np

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.views.cells import padded
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.group_sums import two_sum

SUM, SPREAD, MIN, MAX, FIRST, LAST, PERCENTILE = range(7)
_FAMILIES = {
    "mean": SUM,
    "sum": SUM,
    "count": SUM,
    "min": MIN,
    "max": MAX,
    "std": SPREAD,
    "var": SPREAD,
    "first": FIRST,
    "last": LAST,
}
APPROXIMABLE = ("mean", "sum", "count")


def check_aggregate(name: str, given: Any) -> str:
    if not isinstance(given, str) or not (given in _FAMILIES or quantile_of(given) is not None):
        raise unknown(name, given, [*_FAMILIES, "median", "p95"])
    return given


def quantile_of(agg: str) -> float | None:
    match = re.fullmatch(r"p(\d+(?:\.\d+)?)", "p50" if agg == "median" else agg)
    return float(match[1]) / 100 if match and float(match[1]) <= 100 else None


def family_of(agg: str) -> int:
    return _FAMILIES.get(agg, PERCENTILE)


def absorb(
    family: int,
    slots: np.ndarray,
    size: int,
    values: np.ndarray,
    second: np.ndarray | None = None,
    third: np.ndarray | None = None,
) -> np.ndarray:
    """States (size, 4) of single values, each with the last two fields of its own state."""
    states = np.zeros((size, 4))
    extras = (np.empty(0) if extra is None else extra for extra in (second, third))
    _absorb(family, slots, *(read_only(column, float) for column in (values, *extras)), states)
    return states


def absorb_ticks(panes: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """SUM states (panes, groups, 4) of each tick's sums, counts and errors (3, ticks, groups)."""
    width = sums.shape[2]
    states = np.zeros(((int(panes.max(initial=-1)) + 1) * width, 4))
    _absorb_ticks(panes, read_only(sums), states)
    return states.reshape(-1, width, 4)


def merge(family: int, slots: np.ndarray, size: int, states: np.ndarray) -> np.ndarray:
    merged = np.zeros((size, 4))
    _merge_rows(family, slots, read_only(states), merged)
    return merged


def merge_ranges(
    family: int, states: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Merge each range of rows. Both ends must only move forward."""
    merged = np.zeros((len(starts), 4))
    _merge_ranges(family, states, starts, stops, np.zeros((len(states) + 1, 4)), merged)
    return merged


def finish(agg: str, states: np.ndarray) -> np.ndarray:
    count = states[:, 0]
    if agg not in APPROXIMABLE and np.isnan(count).any():
        raise StreamCubeError(
            f"The {agg} needs readings that have expired. Since series were deleted or relabelled, "
            "only mean, sum and count are left for that time. Use those, or select later time."
        )
    if agg == "count":
        return count.copy()
    if agg == "sum":
        return np.where(np.isfinite(states[:, 1]), states[:, 1] + states[:, 2], states[:, 1])
    if agg == "mean":
        means = np.empty(len(states))
        _means(states, means)
        return means
    if agg in ("var", "std"):
        variance = states[:, 3] / np.where(count > 1, count - 1, np.nan)
        return variance if agg == "var" else np.sqrt(variance)
    return states[:, 1].copy()


def error_of(agg: str, states: np.ndarray, values: np.ndarray) -> np.ndarray:
    if agg == "count":
        return np.zeros(len(states))
    bound = states[:, 3] / states[:, 0] if agg == "mean" else states[:, 3]
    return padded(bound, values)


@helper
def _halves(x: float) -> tuple[float, float]:
    scaled = 134217729.0 * x
    high = scaled - (scaled - x)
    return high, x - high


@helper
def _excess(count: float, total: float, lost: float, mean: float) -> float:
    """The sum less count * mean, with the product taken exactly (Dekker)."""
    product = count * mean
    count_high, count_low = _halves(count)
    high, low = _halves(mean)
    rest = ((count_high * high - product) + count_high * low + count_low * high) + count_low * low
    return (total - product) + (lost - rest)


@helper
def _add_sum(into: np.ndarray, row: int, count: float, total: float, lost: float) -> None:
    into[row, 1], missed = two_sum(into[row, 1], lost, total)
    into[row, 0] += count
    into[row, 2] += missed


@helper
def merge_state(
    family: int, into: np.ndarray, row: int, count: float, a: float, b: float, c: float
) -> None:
    """Merge a later state into `into[row]`."""
    held = into[row, 0]
    if family <= SPREAD:
        if family == SPREAD and held > 0 and count > 0:
            mean = into[row, 1] / held
            gap = _excess(count, a, b, mean) / count
            gap -= _excess(held, into[row, 1], into[row, 2], mean) / held
            c += gap * gap * (held * count / (held + count))
        _add_sum(into, row, count, a, b)
        into[row, 3] += c
        return
    if family == MIN:
        wins = a < into[row, 1]
    elif family == MAX:
        wins = a > into[row, 1]
    else:
        is_earlier = b < into[row, 2] or (b == into[row, 2] and c < into[row, 3])
        wins = is_earlier == (family == FIRST)
    if count > 0 and (wins or held == 0):
        into[row, 1], into[row, 2], into[row, 3] = a, b, c
    into[row, 0] = held + count


@entry
def _absorb(
    family: int,
    slots: np.ndarray,
    values: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    states: np.ndarray,
) -> None:
    if family == SUM and len(third) == 0:  # by far the most common, so spared the branches
        for row in range(len(slots)):
            _add_sum(states, slots[row], 1.0, values[row], 0.0)
        return
    for row in range(len(slots)):
        b = second[row] if len(second) else 0.0
        c = third[row] if len(third) else 0.0
        merge_state(family, states, slots[row], 1.0, values[row], b, c)


@entry
def _absorb_ticks(panes: np.ndarray, sums: np.ndarray, states: np.ndarray) -> None:
    width = sums.shape[2]
    for tick in range(len(panes)):
        for group in range(width):
            row = panes[tick] * width + group
            _add_sum(states, row, sums[1, tick, group], sums[0, tick, group], 0.0)
            states[row, 3] += sums[2, tick, group]


@entry
def _merge_rows(family: int, slots: np.ndarray, states: np.ndarray, into: np.ndarray) -> None:
    for row in range(len(slots)):
        merge_state(
            family, into, slots[row], states[row, 0], states[row, 1], states[row, 2], states[row, 3]
        )


@helper
def _merge_row(family: int, into: np.ndarray, row: int, source: np.ndarray, at: int) -> None:
    merge_state(family, into, row, source[at, 0], source[at, 1], source[at, 2], source[at, 3])


@entry
def _merge_ranges(
    family: int,
    states: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    partial: np.ndarray,
    merged: np.ndarray,
) -> None:
    """The two-stacks queue. Nothing is ever subtracted, so a spike leaves no trace behind it.

    `partial[i]` merges rows i to `pivot`, and its last row those from `pivot` to `reached`.
    """
    tail = len(states)
    pivot = reached = 0
    for cell in range(len(starts)):
        start, stop = starts[cell], stops[cell]
        if start >= pivot:
            pivot = reached = stop
            for field in range(4):
                partial[tail, field] = 0.0
            for row in range(stop - 1, start - 1, -1):
                _merge_row(family, partial, row, states, row)
                if row + 1 < stop:
                    _merge_row(family, partial, row, partial, row + 1)
        for row in range(reached, stop):
            _merge_row(family, partial, tail, states, row)
        reached = stop
        _merge_row(family, merged, cell, partial, start)
        _merge_row(family, merged, cell, partial, tail)


@entry
def _means(states: np.ndarray, means: np.ndarray) -> None:
    """The rounded sum over the count, as in pandas; but the mean of equal values is that value."""
    for row in range(len(states)):
        count, total, lost = states[row, 0], states[row, 1], states[row, 2]
        if count == 1 or not math.isfinite(total):
            means[row] = total
            continue
        mean = (total + lost) / count
        nearer = mean + _excess(count, total, lost, mean) / count
        means[row] = nearer if _excess(count, total, lost, nearer) == 0 else mean
