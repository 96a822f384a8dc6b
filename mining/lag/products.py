"""The screen's products for series without gaps of their own, in 16-bit integers.

A processor multiplies twice as many of these at once as float32 values, and each product is
compared with its bound while still in registers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcube.mining.lag.search import ANY_LAG, Candidates, LagSearch
from streamcube.reduction.compiling import entry, inlined
from streamcube.reduction.simd import (
    HAS_WIDE_REGISTERS,
    Vector,
    aligned,
    bits,
    dot_pairs,
    larger,
    lowest_bit,
    to_float32,
    vectors,
    where,
)

LANES = 32 if HAS_WIDE_REGISTERS else 16
_ROWS_AT_ONCE = 4
_ONE = 1 << 14
_load, _, _spread = vectors(np.float32, LANES, step=LANES)
_load_words, _store_words, _spread_words = vectors(np.int32, LANES, step=LANES)


def cumulative(values: np.ndarray) -> np.ndarray:
    """(3, cells + 1, series): running totals of the values, their squares and their changes."""
    sums = np.empty((3, values.shape[1] + 1, len(values)))
    sums[:, 0] = 0
    _accumulate(np.ascontiguousarray(values.T), sums)
    return sums


class Projections(NamedTuple):
    """Pu of some series at some lags: of each lag's overlap as the leader, then as the follower."""

    words: np.ndarray
    """int32 (boxes, overlaps, half the panes, LANES), with two panes to a word."""
    norms: np.ndarray
    """float32 (boxes, overlaps, LANES). NaN never survives, and 0 always does."""

    @classmethod
    def empty(cls, series: int, lags: int, panes: int) -> "Projections":
        shape = -(-series // LANES), 2 * lags
        words = aligned((*shape, -(-panes // 2), LANES), np.int32)
        return cls(words, aligned((*shape, LANES), np.float32))

    def fill(self, sums: np.ndarray, cuts: Sequence[tuple[int, ...]], panes: int) -> None:
        """Project overlaps, from their `cumulative` sums.

        A cut has the overlap's number, its first cell and its length; and then how far into it the
        first pane begins, and the cells in all panes.
        """
        series = len(self.words) * LANES
        scratch = np.full((3, series), np.nan), np.zeros(series, np.int32)
        _project(sums, np.array(cuts), panes, scratch, self)


def close_pairs(
    rows: Projections, columns: Projections, lags: list[int], search: LagSearch
) -> Candidates:
    """The rows and columns that may pass at these lags; each pair once, if both are the same."""
    room = 1 - search.threshold + 1e-4 + 1.1 * (2 * rows.words.shape[2]) ** 0.5 / _ONE  # rounding
    limits = np.array([search.side, search.other_side, room * _ONE**2], np.float32)
    most = len(rows.words) * len(columns.words) * LANES**2
    found = Candidates(np.empty(most, int), np.empty(most, int), np.empty((most, 2), np.uint32))
    bands, marks = np.array(lags) >> search.band_shift, aligned((2, LANES, LANES), np.int32)
    return found[: _list_close(rows, columns, rows is columns, bands, limits, marks, found.arrays)]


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
def _project(
    sums: np.ndarray,
    cuts: np.ndarray,
    panes: int,
    scratch: tuple[np.ndarray, np.ndarray],
    out: Projections,
) -> None:
    """A flat series gets a norm of NaN, and one that is lost in rounding gets 0."""
    (spare, words), series = scratch, sums.shape[2]
    totals, squares, changes = sums[0], sums[1], sums[2]
    means, scales, energies = spare[0], spare[1], spare[2]
    for cut in range(len(cuts)):
        overlap, start, reach = cuts[cut, 0], cuts[cut, 1], cuts[cut, 4]
        stop, first = start + cuts[cut, 2], start + cuts[cut, 3]
        for row in range(series):
            total = totals[stop, row] - totals[start, row]
            spread = squares[stop, row] - squares[start, row] - total * total / (stop - start)
            is_sure = (spread > 1e-200) & (spread < 1e200) & (reach > 0)
            is_sure &= spread > 1e-10 * len(totals) * squares[-1, row]
            scales[row] = _ONE / np.sqrt(spread) if is_sure else 0.0
            means[row] = (totals[first + reach, row] - totals[first, row]) / reach
            energies[row] = np.nan if changes[stop, row] == changes[start + 1, row] else 0.0
        for pane in range(2 * out.words.shape[2]):
            low = first + pane * reach // panes if pane < panes else first
            high = first + (pane + 1) * reach // panes if pane < panes else first
            left, right, weight = totals[low], totals[high], 1 / np.sqrt(high - low)
            for row in range(series):
                value = (right[row] - left[row] - means[row] * (high - low)) * weight * scales[row]
                value = value if (scales[row] > 0) & (high > low) else 0.0
                energies[row] += value * value
                words[row] = words[row] << 16 | np.int32(np.rint(value)) & 0xFFFF
            for box in range(len(out.words) if pane % 2 else 0):
                _store_words(out.words[box, overlap], pane // 2, _load_words(words, box))
        for box in range(len(out.norms)):
            for lane in range(LANES):
                out.norms[box, overlap, lane] = np.sqrt(energies[box * LANES + lane])


@entry
def _list_close(
    rows: Projections,
    columns: Projections,
    mirrored: bool,
    bands: np.ndarray,
    limits: np.ndarray,
    marks: np.ndarray,
    found: tuple[np.ndarray, ...],
) -> int:
    """Two boxes meet at every lag in turn, so that their marks stay in the nearest cache."""
    side, other_side, room = _spread(limits[0]), _spread(limits[1]), _spread(limits[2])
    (firsts, seconds, found_bands), count, zero = found, 0, _spread_words(0)
    for box in range(len(rows.words)):
        for other in range(box if mirrored else 0, len(columns.words)):
            for row in range(2 * LANES):
                _store_words(marks, row, zero)
            for overlap in range(2 * len(bands)):
                own, norms = rows.words[box, overlap], rows.norms[box, overlap]
                its, its_norms = columns.words[other, overlap ^ 1], columns.norms[other]
                band, sizes = _spread_words(1 << bands[overlap >> 1]), _load(its_norms, overlap ^ 1)
                for first in range(0, LANES, _ROWS_AT_ONCE):
                    products = _products(own, first, its)
                    for row in range(_ROWS_AT_ONCE):
                        strength = larger(side * products[row], other_side * products[row])
                        passes = strength >= _spread(norms[np.uint64(first + row)]) * sizes - room
                        at = (overlap & 1) * LANES + first + row
                        marked = _load_words(marks, at)
                        _store_words(marks, at, where(passes, marked | band, marked))
            for row in range(LANES):
                either = _load_words(marks, row) | _load_words(marks, LANES + row)
                lanes = bits(either > zero) | bits(zero > either)
                lanes &= -2 << row if mirrored and other == box else -1
                while lanes:
                    lane = lowest_bit(lanes)
                    firsts[count], seconds[count] = box * LANES + row, other * LANES + lane
                    for leader in range(2):
                        found_bands[count, leader] = np.int64(marks[leader, row, lane]) & ANY_LAG
                    count, lanes = count + 1, lanes & lanes - 1
    return count


@inlined
def _products(rows: np.ndarray, lane: int, columns: np.ndarray) -> tuple[Vector, ...]:
    """Of four series of one box, from `lane` on, with each series of another."""
    a = b = c = d = _spread_words(0)
    for half in range(len(rows)):
        own, other = rows[half, lane:], _load_words(columns, half)
        a = a + dot_pairs(_spread_words(own[0]), other)
        b = b + dot_pairs(_spread_words(own[1]), other)
        c = c + dot_pairs(_spread_words(own[2]), other)
        d = d + dot_pairs(_spread_words(own[3]), other)
    return to_float32(a), to_float32(b), to_float32(c), to_float32(d)
