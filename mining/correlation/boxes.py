"""Box pruning among series with the same gaps (SigCO, section VI, with boxes fitted to the data).

Sketches are sorted into boxes of 16 neighbours. Two boxes further apart than delta hold no pair.
Of the others, the series within delta of the other box are multiplied in SIMD registers, which only
the pairs that reach their floor leave.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamcube.reduction.compiling import entry

BOX = 16
LEADING = 8
"""The components that boxes and partitions are cut along."""
BATCH = 1 << 21
_ROWS_AT_ONCE = 4
_INTEGER = ir.IntType(64)


class Boxes(NamedTuple):
    panels: np.ndarray
    """float32 (boxes, components + 1, BOX): the sketches, and last each series' floor."""
    ids: np.ndarray
    """(boxes, BOX)"""
    low: np.ndarray
    """float32 (leading components, boxes), like `high`."""
    high: np.ndarray
    reach: np.ndarray
    """Two boxes' entries add up to the largest squared distance of a pair that passes."""

    @classmethod
    def of(cls, sketch: np.ndarray, ids: np.ndarray, floors: np.ndarray | float) -> "Boxes":
        """A pair passes if the product of its sketches is at least the sum of its floors."""
        rows, width = sketch.shape
        leading = min(LEADING, width - 1)
        order: np.ndarray = np.arange(rows)
        _arrange(sketch[:, :leading].copy(), order, np.empty((64, 2), np.int64))
        # The last box is filled up with copies that can never pass.
        order = np.pad(order, (0, -rows % BOX), "edge").reshape(-1, BOX)
        floors = np.broadcast_to(floors - (width + 8) * 2.0**-23, rows)  # float32's rounding
        panels = np.empty((len(order), width + 1, BOX), np.float32)
        panels[:, :-1], panels[:, -1] = sketch.take(order, axis=0).swapaxes(1, 2), floors[order]
        panels[-1, -1, rows % BOX or BOX :] = 1e9
        lanes = panels[:, :leading].T.copy()
        reach = 1 + 1e-5 - 2 * panels[:, -1].min(axis=1)
        return cls(panels, ids[order], lanes.min(axis=0), lanes.max(axis=0), reach)

    def negated(self) -> "Boxes":
        panels = self.panels.copy()
        panels[:, :-2] *= -1
        return self._replace(panels=panels, low=-self.high, high=-self.low)


def passing_keys(
    rows: Boxes, columns: Boxes, *, mirrored: bool, oriented: bool
) -> Iterator[np.ndarray]:
    """The pairs that may pass, in sorted batches.

    If `mirrored`, both sides hold the same series. Unless `oriented`, the lower one comes first.
    """
    distances = np.empty(len(columns.ids), np.float32)
    chosen, box = np.empty(_ROWS_AT_ONCE, np.int64), 0
    while box < len(rows.ids):
        keys = np.empty(min(BATCH, rows.ids.size * columns.ids.size) + BOX * columns.ids.size, int)
        box, count = _scan(rows, columns, box, mirrored, oriented, distances, chosen, keys)
        keys[:count].sort()
        yield keys[:count]


@entry
def _arrange(points: np.ndarray, order: np.ndarray, stack: np.ndarray) -> None:
    """Reorder both as the leaves of a k-d tree, split at whole boxes."""
    stack[0, 0], stack[0, 1], depth = 0, len(order), 1
    while depth:
        depth -= 1
        start, stop = stack[depth, 0], stack[depth, 1]
        if stop - start <= BOX:
            continue
        axis, widest, stride = 0, -1.0, 1 + (stop - start) // 48
        for component in range(points.shape[1]):
            total = squares = count = 0.0
            for row in range(start, stop, stride):
                total += points[row, component]
                squares += points[row, component] * points[row, component]
                count += 1
            if squares - total * total / count > widest:
                axis, widest = component, squares - total * total / count
        middle = start + (stop - start + 2 * BOX - 1) // (2 * BOX) * BOX
        low, high = start, stop - 1
        while low < high:  # Hoare's selection
            pivot, left, right = points[middle, axis], low, high
            while left <= right:
                while points[left, axis] < pivot:
                    left += 1
                while points[right, axis] > pivot:
                    right -= 1
                if left <= right:
                    order[left], order[right] = order[right], order[left]
                    for component in range(points.shape[1]):
                        held = points[left, component]
                        points[left, component] = points[right, component]
                        points[right, component] = held
                    left, right = left + 1, right - 1
            if right < middle:
                low = left
            if middle < left:
                high = right
        stack[depth, 1] = middle
        stack[depth + 1, 0], stack[depth + 1, 1] = middle, stop
        depth += 2


class _Vectors:
    """Emits LLVM code on vectors with a lane per series of a box, which Numba would not find."""

    kind = ir.VectorType(ir.FloatType(), BOX)

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def row(self, panel: Any, row: Any) -> Any:
        rows = self.builder.bitcast(panel.data, self.kind.as_pointer())
        return self.builder.load(self.builder.gep(rows, [row]), align=4)

    def last_row(self, array: Any) -> Any:
        return self.builder.sub(self.builder.extract_value(array.shape, 0), _INTEGER(1))

    def entry(self, array: Any, row: Any, column: Any, width: Any = None) -> Any:
        width = width or self.builder.extract_value(array.shape, 1)
        place = self.builder.add(self.builder.mul(row, width), column)
        return self.spread(self.builder.load(self.builder.gep(array.data, [place])))

    def spread(self, scalar: Any) -> Any:
        single = self.builder.insert_element(self.kind(ir.Undefined), scalar, cgutils.int32_t(0))
        return self.builder.shuffle_vector(
            single, single, ir.VectorType(cgutils.int32_t, BOX)(None)
        )

    def add_product(self, total: Any, x: Any, y: Any) -> None:
        kind, name = ir.FunctionType(self.kind, [self.kind] * 3), f"llvm.fmuladd.v{BOX}f32"
        fused = cgutils.get_or_insert_function(self.builder.module, kind, name)
        self.builder.store(self.builder.call(fused, [x, y, self.builder.load(total)]), total)

    def pick(self, comparison: str, x: Any, y: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(comparison, x, y), x, y)

    def bits(self, comparison: str, x: Any, y: Any) -> Any:
        flags = self.builder.fcmp_ordered(comparison, x, y)
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(BOX)), _INTEGER)


@intrinsic
def _near_lanes(_context: Any, panel: Any, low: Any, high: Any, box: Any, reach: Any) -> Any:
    """A bit for each series of a panel that lies within delta of another side's box."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Vectors(context, builder, signature, arguments)
        panel, low, high, box, reach = emit.arguments
        floors = emit.row(panel, emit.last_row(panel))
        total = cgutils.alloca_once_value(builder, builder.fadd(floors, floors))
        with cgutils.for_range(builder, builder.extract_value(low.shape, 0)) as loop:
            points = emit.row(panel, loop.index)
            nearest = emit.pick(">", points, emit.entry(low, loop.index, box))
            gap = builder.fsub(points, emit.pick("<", nearest, emit.entry(high, loop.index, box)))
            emit.add_product(total, gap, gap)
        return emit.bits("<=", builder.load(total), emit.spread(reach))

    return types.int64(panel, low, high, types.int64, types.float32), lower


@intrinsic
def _passing_bits(_context: Any, rows: Any, lanes: Any, columns: Any) -> Any:
    """A bit for each pair that passes, of four lanes of one panel and all lanes of another."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Vectors(context, builder, signature, arguments)
        rows, lanes, columns = emit.arguments
        lanes, floor, width = (
            cgutils.unpack_tuple(builder, lanes),
            emit.last_row(rows),
            _INTEGER(BOX),
        )
        initial = builder.fneg(emit.row(columns, floor))
        totals = [cgutils.alloca_once_value(builder, initial) for _ in lanes]
        with cgutils.for_range(builder, floor) as loop:
            values = emit.row(columns, loop.index)
            for lane, total in zip(lanes, totals, strict=True):
                emit.add_product(total, emit.entry(rows, loop.index, lane, width), values)
        bits = _INTEGER(0)
        for place, (lane, total) in enumerate(zip(lanes, totals, strict=True)):
            word = emit.bits(">=", builder.load(total), emit.entry(rows, floor, lane, width))
            bits = builder.or_(bits, builder.shl(word, _INTEGER(place * BOX)))
        return bits

    return types.uint64(rows, lanes, columns), lower


@intrinsic
def _lowest_bit(_context: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(word), lower


@entry
def _scan(
    rows: Boxes,
    columns: Boxes,
    first_box: int,
    mirrored: bool,
    oriented: bool,
    distances: np.ndarray,
    chosen: np.ndarray,
    keys: np.ndarray,
) -> tuple[int, int]:
    """Returns the box of rows at which `keys` might have overflowed, and the number of keys."""
    count, zero = 0, np.float32(0)
    for box in range(first_box, len(rows.ids)):
        if count + BOX * columns.ids.size > len(keys):
            return box, count
        first = box if mirrored else 0
        apart, reach = distances[first:], columns.reach[first:]
        for other in range(len(apart)):
            apart[other] = -reach[other]
        for component in range(len(rows.low)):
            least, most = rows.low[component, box], rows.high[component, box]
            low, high = columns.low[component][first:], columns.high[component][first:]
            for other in range(len(apart)):
                gap = max(max(low[other] - most, least - high[other]), zero)
                apart[other] += gap * gap
        panel, within = rows.panels[box], rows.reach[box]
        for other in range(first, len(distances)):
            if distances[other] > within:
                continue
            limit = columns.reach[other] + np.float32(1)
            near = _near_lanes(panel, columns.low, columns.high, other, limit)
            while near:
                taken = 0
                for place in range(_ROWS_AT_ONCE):  # with too few left, lane 0 fills in
                    chosen[place] = _lowest_bit(near | 1 << BOX) % BOX
                    taken |= (0xFFFF if near else 0) << place * BOX
                    near &= near - 1
                lanes = (chosen[0], chosen[1], chosen[2], chosen[3])
                bits = _passing_bits(panel, lanes, columns.panels[other]) & np.uint64(taken)
                while bits:
                    bit = _lowest_bit(bits)
                    bits &= bits - np.uint64(1)
                    a, b = rows.ids[box, chosen[bit // BOX]], columns.ids[other, bit % BOX]
                    if a == b or (mirrored and box == other and a > b):
                        continue
                    keys[count] = a << 32 | b if oriented else min(a, b) << 32 | max(a, b)
                    count += 1
    return len(rows.ids), count
