"""The screen's products for series without gaps of their own, in 16-bit integers.

A processor multiplies twice as many of these at once as float32 values, and each product is
compared with its bound while still in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamcube.mining.lag.compiled import repeated
from streamcube.mining.lag.search import LagSearch
from streamcube.reduction.compiling import entry, helper

LANES = 16
_ROWS_AT_ONCE = 4
_ONE = 1 << 14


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
    for cut in range(len(cuts)):
        for follows in range(2):
            _project(sides[follows], cuts[cut], follows * cuts[cut, 1], panes, scratch)
        for row in range(0, len(row_norms), _ROWS_AT_ONCE):
            own, norms, its_marks = rows[row // LANES], row_norms[row:], marks[row]
            at = row % LANES, marks.shape[1], 1 << (cuts[cut, 0] >> band_shift)
            for box in range(len(columns)):
                first = box * LANES
                _mark_block(
                    own, norms, columns[box], column_norms[first:], limits, its_marks[first:], at
                )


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
    series = min(len(norms), sums.shape[2])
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


@intrinsic
def _mark_block(
    _context: Any,
    own: Any,
    norms: Any,
    other: Any,
    its_norms: Any,
    limits: Any,
    marks: Any,
    at: Any,
) -> Any:
    """Four rows against one box. `at` is the first row's lane, the marks' stride, and the bit."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:-1], arguments[:-1], strict=True)
        ]
        own, norms, other, its_norms, limits, marks = (array.data for array in arrays)
        lane, stride, bit = cgutils.unpack_tuple(builder, arguments[-1])
        index, word = ir.IntType(64), ir.IntType(32)
        words, floats = ir.VectorType(word, LANES), ir.VectorType(ir.FloatType(), LANES)

        def place(pointer: Any, kind: Any, offset: Any) -> Any:
            """`offset` counts 32-bit words."""
            moved = builder.gep(builder.bitcast(pointer, word.as_pointer()), [offset])
            return builder.bitcast(moved, kind.as_pointer())

        def load(pointer: Any, kind: Any, offset: Any) -> Any:
            return builder.load(place(pointer, kind, offset), align=4)

        def spread(scalar: Any) -> Any:
            return repeated(builder, scalar, LANES)

        def widened(pairs: Any) -> Any:
            halves = builder.bitcast(pairs, ir.VectorType(ir.IntType(16), 2 * LANES))
            return builder.sext(halves, ir.VectorType(word, 2 * LANES))

        sums = [cgutils.alloca_once_value(builder, words(None)) for _ in range(_ROWS_AT_ONCE)]
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 0)) as loop:
            half = builder.mul(loop.index, index(LANES))
            column = widened(load(other, words, half))
            for row, total in enumerate(sums):
                pair = load(own, word, builder.add(builder.add(half, lane), index(row)))
                terms = builder.mul(widened(spread(pair)), column)
                even, odd = (
                    builder.shuffle_vector(terms, terms, words(list(range(first, 2 * LANES, 2))))
                    for first in (0, 1)
                )
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        *sides, room = (spread(load(limits, ir.FloatType(), index(i))) for i in range(3))
        for row, total in enumerate(sums):
            norm = spread(load(norms, ir.FloatType(), index(row)))
            needed = builder.fsub(builder.fmul(norm, load(its_norms, floats, index(0))), room)
            product = builder.sitofp(builder.load(total), floats)
            reached = (builder.fcmp_ordered(">=", builder.fmul(s, product), needed) for s in sides)
            bits = builder.and_(
                builder.sext(builder.or_(*reached), words), spread(builder.trunc(bit, word))
            )
            offset = builder.mul(stride, index(row))
            builder.store(
                builder.or_(load(marks, words, offset), bits), place(marks, words, offset), align=4
            )
        return context.get_dummy_value()

    return types.none(own, norms, other, its_norms, limits, marks, at), lower
