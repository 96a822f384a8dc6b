"""The screen's products for series without gaps of their own, in 16-bit integers.

A processor multiplies twice as many of these at once as float32 values, and each product is
compared with its bound while still in registers.
"""

import numpy as np

from streamcube.mining.lag.search import LagSearch
from streamcube.reduction.compiling import entry, helper, inlined
from streamcube.reduction.simd import Vector, dot_pairs, larger, to_float32, vectors, where

LANES = 16
_ROWS_AT_ONCE = 4
_ONE = 1 << 14
_load, _, _spread = vectors(np.float32, LANES)
_load_words, _store_words, _spread_words = vectors(np.int32, LANES)


def cumulative(values: np.ndarray) -> np.ndarray:
    """(3, cells + 1, series): running totals of the values, their squares and their changes."""
    sums = np.empty((3, values.shape[1] + 1, len(values)))
    sums[:, 0] = 0
    _accumulate(np.ascontiguousarray(values.T), sums)
    return sums


def mark_close(
    sums: list[np.ndarray], cuts: np.ndarray, panes: int, search: LagSearch, marks: np.ndarray
) -> None:
    """Set a lag's band in marks[i, j] wherever leader i and follower j may pass at it.

    `sums` are the two sides' `cumulative` ones, and each side of `marks` is a multiple of LANES.
    A row of `cuts` has the lag, how far the follower's cells lie after the leader's, the cells in
    the overlap, the first cell of the first pane, and the cells in all panes.
    """
    panes = max(1, min(panes, int(cuts[:, 4].max())))
    halves = -(-panes // 2)
    sides = tuple(
        (own, np.empty((size // LANES, halves, LANES), np.int32), np.zeros(size, np.float32))
        for own, size in zip(sums, marks.shape, strict=True)
    )
    scratch = np.empty((3, max(marks.shape))), np.zeros(max(marks.shape), np.int32)
    room = 1 - search.threshold + 1e-4 + 1.1 * (2 * halves) ** 0.5 / _ONE  # with the rounding
    limits = np.array([search.side, search.other_side, room * _ONE**2], np.float32)
    _mark(sides, cuts, panes, search.band_shift, limits, scratch, marks)


@entry
def _accumulate(cells: np.ndarray, sums: np.ndarray) -> None:
    for cell in range(len(cells)):
        now, before, middle = cells[cell], cells[cell - (cell > 0)], cells[len(cells) // 2]
        for row in range(len(now)):
            value = now[row] - middle[row]
            sums[0, cell + 1, row] = sums[0, cell, row] + value
            sums[1, cell + 1, row] = sums[1, cell, row] + value * value
            sums[2, cell + 1, row] = sums[2, cell, row] + (now[row] != before[row])


@entry
def _mark(
    sides: tuple[tuple[np.ndarray, ...], ...],
    cuts: np.ndarray,
    panes: int,
    band_shift: int,
    limits: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    marks: np.ndarray,
) -> None:
    (_, rows, row_norms), (_, columns, column_norms) = sides
    side, other_side, room = _spread(limits[0]), _spread(limits[1]), _spread(limits[2])
    for cut in range(len(cuts)):
        for follows in range(2):
            _project(sides[follows], cuts[cut], follows * cuts[cut, 1], panes, scratch)
        band = _spread_words(1 << (cuts[cut, 0] >> band_shift))
        for first in range(0, len(row_norms), _ROWS_AT_ONCE):
            own, norms = rows[first // LANES], row_norms[first:]
            for box in range(len(columns)):
                products = _products(own, first % LANES, columns[box])
                its_norms = _load(column_norms, box * LANES)
                for row in range(_ROWS_AT_ONCE):
                    strength = larger(side * products[row], other_side * products[row])
                    passes = strength >= _spread(norms[row]) * its_norms - room
                    at = (first + row) * marks.shape[1] + box * LANES
                    marked = _load_words(marks, at)
                    _store_words(marks, at, where(passes, marked | band, marked))


@helper
def _project(
    side: tuple[np.ndarray, ...],
    cut: np.ndarray,
    start: int,
    panes: int,
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    """Fill in Pu, as (boxes, half the panes, LANES) with two panes to a word, and its norm.

    A flat series gets NaN, and never survives. One lost in rounding gets 0, and always does.
    """
    (sums, boxes, norms), (spare, words) = side, scratch
    totals, squares, changes = sums[0], sums[1], sums[2]
    means, scales, energies = spare[0], spare[1], spare[2]
    stop, first, reach = start + cut[2], start + cut[3], cut[4]
    series = sums.shape[2]
    for row in range(series):
        total = totals[stop, row] - totals[start, row]
        spread = squares[stop, row] - squares[start, row] - total * total / (stop - start)
        is_sure = (spread > 1e-200) & (spread < 1e200) & (reach > 0)
        is_sure &= spread > 1e-10 * len(totals) * squares[-1, row]
        scales[row] = _ONE / np.sqrt(spread) if is_sure else 0.0
        means[row] = (totals[first + reach, row] - totals[first, row]) / reach
        energies[row] = np.nan if changes[stop, row] == changes[start + 1, row] else 0.0
    for pane in range(2 * boxes.shape[1]):
        low = first + pane * reach // panes if pane < panes else first
        high = first + (pane + 1) * reach // panes if pane < panes else first
        left, right, weight = totals[low], totals[high], 1 / np.sqrt(high - low)
        for row in range(series):
            value = (right[row] - left[row] - means[row] * (high - low)) * weight * scales[row]
            value = value if (scales[row] > 0) & (high > low) else 0.0
            energies[row] += value * value
            words[row] = words[row] << 16 | np.int32(np.rint(value)) & 0xFFFF
        for box in range(len(boxes) if pane % 2 else 0):
            packed = boxes[box, pane // 2]
            for lane in range(LANES):
                packed[lane] = words[box * LANES + lane]
    for row in range(series):
        norms[row] = np.sqrt(energies[row])


@inlined
def _products(rows: np.ndarray, lane: int, columns: np.ndarray) -> tuple[Vector, ...]:
    """Of four series of one box, from `lane` on, with each series of another."""
    a = b = c = d = _spread_words(0)
    for half in range(len(rows)):
        own, other = rows[half, lane:], _load_words(columns, half * LANES)
        a = a + dot_pairs(_spread_words(own[0]), other)
        b = b + dot_pairs(_spread_words(own[1]), other)
        c = c + dot_pairs(_spread_words(own[2]), other)
        d = d + dot_pairs(_spread_words(own[3]), other)
    return to_float32(a), to_float32(b), to_float32(c), to_float32(d)
