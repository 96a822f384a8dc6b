"""Box pruning among series with the same gaps (SigCO, section VI, with boxes fitted to the data).

Sketches are sorted into boxes of 16 neighbours. Two boxes further apart than delta hold no pair.
Of the others, the series within delta of the other box are multiplied in SIMD registers, which only
the pairs that reach their floor leave.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, inlined
from streamcube.reduction.simd import bits, larger, lowest_bit, vectors

BOX = 16
LEADING = 8
"""The components that boxes and partitions are cut along."""
BATCH = 1 << 21
_ROWS_AT_ONCE = 4
_load, _, _spread = vectors(np.float32, BOX, step=BOX)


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


def passing_keys(rows: Boxes, columns: Boxes, side: int, *, oriented: bool) -> Iterator[np.ndarray]:
    """The pairs that may pass with the sign of `side`, in sorted batches.

    `rows` may be `columns` itself. Unless `oriented`, a pair's lower series comes first.
    """
    mirrored = rows is columns
    if side < 0:
        rows = rows._replace(panels=rows.panels.copy(), low=-rows.high, high=-rows.low)
        rows.panels[:, :-2] *= -1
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


@inlined
def _near_lanes(panel: np.ndarray, others: Boxes, box: int) -> int:
    """A bit for each series of a panel that lies within delta of another side's box."""
    floors, zero = _load(panel, len(panel) - 1), _spread(0)
    total = floors + floors
    for component in range(len(others.low)):
        points = _load(panel, component)
        below = _spread(others.low[component, box]) - points
        gap = larger(larger(below, points - _spread(others.high[component, box])), zero)
        total = total + gap * gap
    return bits(_spread(others.reach[box] + np.float32(1)) >= total)


@inlined
def _passing_bits(rows: np.ndarray, lanes: np.ndarray, columns: np.ndarray) -> int:
    """A bit for each pair that passes, of four lanes of one panel and all lanes of another."""
    i, j, k, m = np.uint64(lanes[0]), np.uint64(lanes[1]), np.uint64(lanes[2]), np.uint64(lanes[3])
    floor = len(rows) - 1
    a = b = c = d = _spread(0) - _load(columns, floor)
    for component in range(floor):
        row, values = rows[component], _load(columns, component)
        a, b = a + _spread(row[i]) * values, b + _spread(row[j]) * values
        c, d = c + _spread(row[k]) * values, d + _spread(row[m]) * values
    floors = rows[floor]
    low = bits(a >= _spread(floors[i])) | bits(b >= _spread(floors[j])) << BOX
    return low | (bits(c >= _spread(floors[k])) | bits(d >= _spread(floors[m])) << BOX) << 2 * BOX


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
            near = _near_lanes(panel, columns, other)
            while near:
                taken = 0
                for place in range(_ROWS_AT_ONCE):  # with too few left, lane 0 fills in
                    chosen[place] = lowest_bit(near | 1 << BOX) % BOX
                    taken |= (0xFFFF if near else 0) << place * BOX
                    near &= near - 1
                passing = _passing_bits(panel, chosen, columns.panels[other]) & taken
                while passing:
                    bit = lowest_bit(passing)
                    passing &= passing - 1
                    a, b = rows.ids[box, chosen[bit // BOX]], columns.ids[other, bit % BOX]
                    if a == b or (mirrored and box == other and a > b):
                        continue
                    keys[count] = a << 32 | b if oriented else min(a, b) << 32 | max(a, b)
                    count += 1
    return len(rows.ids), count
