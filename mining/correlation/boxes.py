"""Box pruning among series with the same gaps (SigCO, section VI, with boxes fitted to the data).

Sketches are sorted into boxes of 16 neighbours. Two boxes further apart than delta hold no pair.
Of the others, the series within delta of the other box are multiplied in SIMD registers, which only
the pairs that reach their floor leave. They are rounded to 16-bit integers where that is quicker.
"""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamcube.reduction.compiling import entry, inlined
from streamcube.reduction.simd import (
    HAS_DOT_PAIRS,
    aligned,
    bits,
    dot_pairs,
    larger,
    lowest_bit,
    vectors,
)

BOX = 16
LEADING = 8
"""The components that boxes and partitions are cut along."""
BATCH = 1 << 21
_ROWS_AT_ONCE = 4
_BOXES_AT_ONCE = 512
"""So many boxes of columns stay in cache while all rows pass by."""
_ONE = 1 << 14
_NEVER = 4.0
_WORD: Any = np.int32 if HAS_DOT_PAIRS else np.float32
_times: Any = dot_pairs if HAS_DOT_PAIRS else operator.mul
_load, _, _spread = vectors(np.float32, BOX, step=BOX)
_load_words, _, _spread_words = vectors(_WORD, BOX, step=BOX)


class Boxes(NamedTuple):
    ids: np.ndarray
    """(boxes, BOX)"""
    sketch: np.ndarray
    """A row for each of `ids`, like `floors`."""
    floors: np.ndarray
    words: np.ndarray
    """(boxes, words + 1, BOX): the sketches as they are multiplied, and last their floors."""
    points: np.ndarray
    """float32 (boxes, leading components + 1, BOX), and last the floors again."""
    low: np.ndarray
    """float32 (leading components, boxes), like `high`."""
    high: np.ndarray
    reach: np.ndarray
    """Two boxes' entries add up to the largest squared distance of a pair that passes."""

    @classmethod
    def of(cls, sketch: np.ndarray, ids: np.ndarray, floors: np.ndarray | float) -> "Boxes":
        """A pair passes if the product of its sketches is at least the sum of its floors."""
        rows, width = sketch.shape
        order: np.ndarray = np.arange(rows)
        _arrange(sketch[:, : min(LEADING, width - 1)].copy(), order, np.empty((64, 2), np.int64))
        # The last box is filled up with copies that can never pass.
        order = np.append(order, order[-1:].repeat(-rows % BOX))
        floors = np.broadcast_to(floors, rows)[order].clip(-2, _NEVER)
        floors[rows:] = _NEVER
        return cls._filled(ids[order].reshape(-1, BOX), sketch.take(order, axis=0), floors)

    def negated(self) -> "Boxes":
        sketch = -self.sketch
        sketch[:, -1] *= -1
        return self._filled(self.ids, sketch, self.floors)

    @classmethod
    def _filled(cls, ids: np.ndarray, sketch: np.ndarray, floors: np.ndarray) -> "Boxes":
        width = sketch.shape[1]
        lowered = floors - (width + 8) * 2.0**-23
        points = _by_boxes(sketch[:, : min(LEADING, width - 1)], lowered)
        if HAS_DOT_PAIRS:
            halves = np.zeros((len(sketch), width + width % 2), np.int16)
            np.rint(sketch * np.float32(_ONE), out=halves[:, :width], casting="unsafe")
            rounding = 0.51 * width**0.5 / _ONE + width / _ONE**2
            words = _by_boxes(halves.view(np.int32), np.floor((lowered - rounding) * _ONE**2))
        else:
            words = _by_boxes(sketch, lowered)
        lanes = points.T.copy()
        low, high = lanes.min(axis=0), lanes.max(axis=0)
        return cls(ids, sketch, floors, words, points, low[:-1], high[:-1], 1 + 1e-5 - 2 * low[-1])


def _by_boxes(rows: np.ndarray, floors: np.ndarray) -> np.ndarray:
    panels = aligned((len(rows) // BOX, rows.shape[1] + 1, BOX), rows.dtype.type)
    panels[:, :-1] = rows.reshape(len(panels), BOX, -1).swapaxes(1, 2)
    panels[:, -1] = floors.reshape(-1, BOX)
    return panels


def passing_keys(rows: Boxes, columns: Boxes, side: int, *, oriented: bool) -> Iterator[np.ndarray]:
    """The pairs that may pass with the sign of `side`, in sorted batches.

    `rows` may be `columns` itself. Unless `oriented`, a pair's lower series comes first.
    """
    order, rows = (rows is columns, oriented), rows.negated() if side < 0 else rows
    some = min(_BOXES_AT_ONCE, len(columns.ids))
    scratch = np.empty(some, np.float32), np.empty((3, some * BOX // _ROWS_AT_ONCE + 1), np.int64)
    tiles = 0, len(rows.ids) * -(-len(columns.ids) // some)
    while tiles[0] < tiles[1]:
        keys = np.empty(min(BATCH, rows.ids.size * columns.ids.size) + BOX * BOX * some, int)
        done, count = _scan(rows, columns, tiles, order, scratch, keys)
        keys[:count].sort()
        yield keys[:count]
        tiles = done, tiles[1]


@entry
def _arrange(points: np.ndarray, order: np.ndarray, stack: np.ndarray) -> None:
    """Reorder the rows of `points` in `order` as the leaves of a k-d tree, split at whole boxes."""
    stack[0, 0], stack[0, 1], depth = 0, len(order), 1
    while depth:
        depth -= 1
        start, stop = stack[depth, 0], stack[depth, 1]
        if stop - start <= BOX:
            continue
        own, axis, widest = order[start:stop], 0, -1.0
        sample = own[:: 1 + len(own) // 48]
        for component in range(points.shape[1]):
            total = squares = 0.0
            for row in sample:
                value = points[np.uint64(row), component]
                total, squares = total + value, squares + value * value
            if squares - total * total / len(sample) > widest:
                axis, widest = component, squares - total * total / len(sample)
        for at in range(len(own)):  # coordinate and row in one number, so that none are equal
            own[at] |= np.int64(points[np.uint64(own[at]), axis] * 2.0**30) << 32
        middle = (len(own) + 2 * BOX - 1) // (2 * BOX) * BOX
        _select(own, middle)
        for at in range(len(own)):
            own[at] &= 0xFFFFFFFF
        stack[depth, 1] = stack[depth + 1, 0] = start + middle
        stack[depth + 1, 1] = stop
        depth += 2


@inlined
def _select(keys: np.ndarray, count: int) -> None:
    """Move the lowest so many of distinct keys to the front, by Lomuto's rule without branches."""
    low, high = 0, len(keys) - 1
    while low < count <= high:
        chosen = low + (keys[low] & 0xFFFFFF) * 40503 % (high - low + 1)  # as if at random
        pivot, keys[chosen], below = keys[chosen], keys[high], np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            key = keys[at]
            keys[at], keys[below] = keys[below], key
            below += np.uint64(key < pivot)
        keys[high], keys[below] = keys[below], pivot
        place = int(np.int64(below))
        low, high = (place + 1, high) if place < count else (low, place - 1)


@entry
def _scan(
    rows: Boxes,
    columns: Boxes,
    tiles: tuple[int, int],
    order: tuple[bool, bool],
    scratch: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
) -> tuple[int, int]:
    """Returns the tile at which `keys` might have overflowed, and the number of keys.

    A tile is a box of rows with some boxes of columns. Each stage lists its work for the next
    without branching, as the processor could not foresee which way that goes.
    """
    (mirrored, oriented), (distances, lists), count = order, scratch, 0
    near, groups, passes, some = lists[0], lists[1], lists[2], len(distances)
    for tile in range(tiles[0], tiles[1]):
        if count + BOX * BOX * some > len(keys):
            return tile, count
        box, start = tile % len(rows.ids), tile // len(rows.ids) * some
        first, stop = max(start, box if mirrored else 0), min(start + some, len(columns.ids))
        apart, listed, hits = distances[: max(0, stop - first)], np.uint64(0), np.uint64(0)
        for other in near[: _near_boxes(rows, box, columns, first, apart, near)]:
            lanes = _near_lanes(rows.points[box], columns, np.uint64(other))
            for _ in range(BOX // _ROWS_AT_ONCE):
                groups[listed] = other << BOX | lanes
                listed += np.uint64(lanes != 0)
                for _ in range(_ROWS_AT_ONCE):
                    lanes &= lanes - 1
        for group in groups[:listed]:
            its = columns.words[np.uint64(group >> BOX)]
            groups[hits], passes[hits] = group, _passing_bits(rows.words[box], group, its)
            hits += np.uint64(passes[hits] != 0)
        for hit in range(hits):
            other, passing, lanes = groups[hit] >> BOX, np.uint64(passes[hit]), groups[hit]
            for place in range(_ROWS_AT_ONCE):
                near[place], lanes = rows.ids[box, _lowest_lane(lanes)], lanes & lanes - 1
            while passing:
                bit, passing = np.uint64(lowest_bit(passing)), passing & passing - np.uint64(1)
                a, b = near[bit // np.uint64(BOX)], columns.ids[other, bit % np.uint64(BOX)]
                keys[np.uint64(count)] = a << 32 | b if oriented else min(a, b) << 32 | max(a, b)
                count += (a < b) if mirrored and box == other else (a != b)
    return tiles[1], count


@inlined
def _near_boxes(
    rows: Boxes, box: int, columns: Boxes, first: int, apart: np.ndarray, near: np.ndarray
) -> int:
    """List the boxes within delta of a box of rows, of as many from `first` as `apart` holds."""
    reach, count, zero = columns.reach[first:], 0, np.float32(0)
    for other in range(len(apart)):
        apart[other] = -reach[other]
    for component in range(len(rows.low)):
        least, most = rows.low[component, box], rows.high[component, box]
        low, high = columns.low[component][first:], columns.high[component][first:]
        for other in range(len(apart)):
            gap = max(max(low[other] - most, least - high[other]), zero)
            apart[other] += gap * gap
    within = rows.reach[box]
    for other in range(len(apart)):
        near[np.uint64(count)] = first + other
        count += apart[other] <= within
    return count


@inlined
def _near_lanes(points: np.ndarray, others: Boxes, box: np.uint64) -> int:
    """A bit for each of a box's points that lies within delta of another side's box."""
    floors, zero = _load(points, len(points) - 1), _spread(0)
    total = floors + floors
    for component in range(len(others.low)):
        own = _load(points, component)
        below = _spread(others.low[component, box]) - own
        gap = larger(larger(below, own - _spread(others.high[component, box])), zero)
        total = total + gap * gap
    return bits(_spread(others.reach[box] + np.float32(1)) >= total)


@inlined
def _lowest_lane(lanes: int) -> np.uint64:
    """With none left, lane 0 fills in."""
    return np.uint64(lowest_bit(lanes | 1 << BOX) % BOX)


@inlined
def _passing_bits(rows: np.ndarray, group: int, columns: np.ndarray) -> int:
    """A bit for each pair that passes, of a group's first four lanes and all lanes of a box."""
    first = group & (1 << BOX) - 1
    second = first & first - 1
    third = second & second - 1
    fourth = third & third - 1
    i, j, k = _lowest_lane(first), _lowest_lane(second), _lowest_lane(third)
    m, last = _lowest_lane(fourth), len(rows) - 1
    a = b = c = d = _spread_words(0) - _load_words(columns, last)
    for word in range(last):
        row, values = rows[word], _load_words(columns, word)
        a, b = a + _times(_spread_words(row[i]), values), b + _times(_spread_words(row[j]), values)
        c, d = c + _times(_spread_words(row[k]), values), d + _times(_spread_words(row[m]), values)
    floors = rows[last]
    passing = bits(a >= _spread_words(floors[i]))
    passing |= bits(b >= _spread_words(floors[j])) * (second > 0) << BOX
    passing |= bits(c >= _spread_words(floors[k])) * (third > 0) << 2 * BOX
    return passing | bits(d >= _spread_words(floors[m])) * (fourth > 0) << 3 * BOX
