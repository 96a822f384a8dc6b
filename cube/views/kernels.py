"""Compiled loops of the basic accumulators, whose states are a count and up to three fields.

Sums carry twice the digits of a float, so they hardly depend on the order of merging, and
variances stay right beside a large offset (the update is that of Chan, Golub and LeVeque).
"""

import math

import numpy as np

from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.summation import two_sum

SUM, SPREAD, MIN, MAX, FIRST, LAST = range(6)
WIDTH = 4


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
    kernel: int, into: np.ndarray, row: int, count: float, a: float, b: float, c: float
) -> None:
    """Merge a later state into `into[row]`."""
    held = into[row, 0]
    if kernel <= SPREAD:
        if kernel == SPREAD and held > 0 and count > 0:
            mean = into[row, 1] / held
            gap = _excess(count, a, b, mean) / count
            gap -= _excess(held, into[row, 1], into[row, 2], mean) / held
            c += gap * gap * (held * count / (held + count))
        _add_sum(into, row, count, a, b)
        into[row, 3] += c
        return
    if kernel == MIN:
        wins = a < into[row, 1]
    elif kernel == MAX:
        wins = a > into[row, 1]
    else:
        is_earlier = b < into[row, 2] or (b == into[row, 2] and c < into[row, 3])
        wins = is_earlier == (kernel == FIRST)
    if count > 0 and (wins or held == 0):
        into[row, 1], into[row, 2], into[row, 3] = a, b, c
    into[row, 0] = held + count


@entry
def absorb(
    kernel: int,
    slots: np.ndarray,
    values: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    states: np.ndarray,
) -> None:
    if kernel == SUM and len(third) == 0:  # by far the most common, so spared the branches
        for row in range(len(slots)):
            _add_sum(states, slots[row], 1.0, values[row], 0.0)
        return
    for row in range(len(slots)):
        b = second[row] if len(second) else 0.0
        c = third[row] if len(third) else 0.0
        merge_state(kernel, states, slots[row], 1.0, values[row], b, c)


@entry
def absorb_ticks(panes: np.ndarray, sums: np.ndarray, states: np.ndarray) -> None:
    """Add each tick's sums, counts and errors (3, ticks, groups) to the states of its pane."""
    width = sums.shape[2]
    for tick in range(len(panes)):
        for group in range(width):
            row = panes[tick] * width + group
            _add_sum(states, row, sums[1, tick, group], sums[0, tick, group], 0.0)
            states[row, 3] += sums[2, tick, group]


@entry
def merge_slots(kernel: int, slots: np.ndarray, states: np.ndarray, into: np.ndarray) -> None:
    for row in range(len(slots)):
        merge_state(
            kernel, into, slots[row], states[row, 0], states[row, 1], states[row, 2], states[row, 3]
        )


@helper
def _merge_row(kernel: int, into: np.ndarray, row: int, source: np.ndarray, at: int) -> None:
    merge_state(kernel, into, row, source[at, 0], source[at, 1], source[at, 2], source[at, 3])


@entry
def merge_ranges(
    kernel: int,
    states: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    partial: np.ndarray,
    merged: np.ndarray,
) -> None:
    """Merge ranges by a two-stacks queue. Nothing is subtracted, so a spike leaves no trace.

    `partial[i]` merges rows i to `pivot`, and its last row those from `pivot` to `reached`.
    """
    tail = len(states)
    pivot = reached = 0
    for cell in range(len(starts)):
        start, stop = starts[cell], stops[cell]
        if start >= pivot:
            pivot = reached = stop
            for field in range(WIDTH):
                partial[tail, field] = 0.0
            for row in range(stop - 1, start - 1, -1):
                _merge_row(kernel, partial, row, states, row)
                if row + 1 < stop:
                    _merge_row(kernel, partial, row, partial, row + 1)
        for row in range(reached, stop):
            _merge_row(kernel, partial, tail, states, row)
        reached = stop
        _merge_row(kernel, merged, cell, partial, start)
        _merge_row(kernel, merged, cell, partial, tail)


@entry
def means(states: np.ndarray, into: np.ndarray) -> None:
    """The rounded sum over the count, as in pandas; but the mean of equal values is that value."""
    for row in range(len(states)):
        count, total, lost = states[row, 0], states[row, 1], states[row, 2]
        if count == 1 or not math.isfinite(total):
            into[row] = total
            continue
        mean = (total + lost) / count
        nearer = mean + _excess(count, total, lost, mean) / count
        into[row] = nearer if _excess(count, total, lost, nearer) == 0 else mean
