"""Products of short vectors in 16-bit integers, compared with their bound while still in registers.

A processor multiplies twice as many of these at once as float32 values.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamcube.mining.lag.compiled import repeated
from streamcube.reduction.compiling import entry

LANES = 16
ONE = 1 << 14
_ROWS_AT_ONCE = 4


class Packed(NamedTuple):
    """Vectors of norm at most 1, in boxes of `LANES`."""

    parts: np.ndarray
    """int32 (boxes, half the components, LANES): two components, times `ONE`, in each."""
    norms: np.ndarray
    """float32, on the same scale. A vector whose norm is NaN never passes."""

    @classmethod
    def of(cls, words: np.ndarray, norms: np.ndarray) -> "Packed":
        """`words` is (half the components, a multiple of LANES)."""
        boxes = words.view(f"V{LANES * words.itemsize}").T.copy()
        return cls(boxes[..., None].view(np.int32), norms)


def mark_close(
    u: Packed, v: Packed, sides: tuple[float, float], room: float, bit: int, marks: np.ndarray
) -> None:
    """Set `bit` in marks[i, j] wherever |u_i| |v_j| - side * u_i . v_j can be at most `room`."""
    rounding = 1e-4 + 1.1 * math.sqrt(2 * u.parts.shape[1]) / ONE
    limits = np.array([*sides, (room + rounding) * ONE**2], np.float32)
    _mark(*u, *v, limits, np.uint32(bit), marks)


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


@entry
def _mark(
    rows: np.ndarray,
    row_norms: np.ndarray,
    columns: np.ndarray,
    column_norms: np.ndarray,
    limits: np.ndarray,
    bit: int,
    marks: np.ndarray,
) -> None:
    for row in range(0, len(row_norms), _ROWS_AT_ONCE):
        own, norms, its_marks = rows[row // LANES], row_norms[row:], marks[row]
        at = row % LANES, marks.shape[1], np.int64(bit)
        for box in range(len(columns)):
            first = box * LANES
            _mark_block(
                own, norms, columns[box], column_norms[first:], limits, its_marks[first:], at
            )
