"""A set of items as its minimal occurrences: int32 rows of a first and a last place, ascending.

A row ends as a posting does, with the `FIRST` and `LAST` place of its window: the events that are
near enough to all of it. Adding an item joins the rows with the item's postings.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, PLACE, EventIndex
from streamcube.mining.cooccurrence.spec import NEVER, Limits
from streamcube.reduction.compiling import helper

as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Numba compiles a callee again for each width of integer that it is given."""


@helper(allocates=True)
def single(index: EventIndex, item: int) -> np.ndarray:
    """The occurrences of a set of one item."""
    begin = index.offsets[item]
    seen = np.empty((index.offsets[item + 1] - begin, 4), np.int32)
    for row in range(len(seen)):
        own = index.postings[begin + row]
        seen[row, 0] = seen[row, 1] = own[PLACE]
        seen[row, FIRST], seen[row, LAST] = own[FIRST], own[LAST]
    return seen


@helper(allocates=True)
def join(index: EventIndex, seen: np.ndarray, item: int) -> np.ndarray:
    """The minimal occurrences of a set once `item` is added."""
    postings, begin, end = index.postings, index.offsets[item], index.offsets[item + 1]
    joined, count = np.empty((2 * len(seen), 4), np.int32), 0
    row, at = as_int(0), begin
    while row < len(seen):
        first, last, low, high = seen[row, 0], seen[row, 1], seen[row, FIRST], seen[row, LAST]
        row += 1
        at = gallop(postings, at, end, first)
        is_inside = at < end and postings[at, PLACE] <= last
        fits_before = not is_inside and at > begin and postings[at - 1, LAST] >= last
        if fits_before and (count == 0 or joined[count - 1, 0] < postings[at - 1, PLACE]):
            joined[count, 0], joined[count, 1] = postings[at - 1, PLACE], last
            joined[count, FIRST], joined[count, LAST] = low, postings[at - 1, LAST]
            count += 1
        if at == end:
            break
        if postings[at, FIRST] > first:
            row = gallop(seen, row, len(seen), postings[at, FIRST])
            continue
        last = max(last, postings[at, PLACE])
        while count and joined[count - 1, 1] >= last:
            count -= 1
        joined[count, 0], joined[count, 1] = first, last
        joined[count, FIRST], joined[count, LAST] = max(low, postings[at, FIRST]), high
        count += 1
    return joined[:count]


@helper
def gallop(rows: np.ndarray, low: int, high: int, place: int) -> int:
    """The first of these rows that begins with `place` or more. It is quickest near `low`."""
    step = 1
    while low + step <= high and rows[low + step - 1, 0] < place:
        low, step = low + step, step * 2
    high = min(high, low + step - 1)
    while low < high:
        middle = (low + high) >> 1
        if rows[middle, 0] < place:
            low = middle + 1
        else:
            high = middle
    return low


@helper(allocates=True)
def support_of(index: EventIndex, limits: Limits, seen: np.ndarray) -> int:
    """The support of a set, which is exact if it reaches `min_streams`.

    With `since`, spans count from the first occurrence that begins at most `within` before it.
    Going by its end would let a set be stronger than its subsets.
    """
    time, stream, floor = index.time, index.stream, NEVER
    if len(seen) < limits.min_streams:
        return 0
    if limits.since != NEVER:
        floor = -NEVER
        for row in range(len(seen)):
            if time[seen[row, 0]] >= limits.since - limits.within:
                floor = min(floor, time[seen[row, 1]] - limits.period)
    streams, previous, earliest, latest = 0, -1, -NEVER, NEVER
    for row in range(len(seen)):
        if time[seen[row, 0]] >= floor:
            streams, previous = streams + (stream[seen[row, 0]] != previous), stream[seen[row, 0]]
            earliest, latest = min(earliest, time[seen[row, 0]]), max(latest, time[seen[row, 1]])
    if streams < limits.min_streams or latest - earliest <= limits.period:
        return streams
    # For each stream, the stretches of time in which a period that ends there holds the set.
    opens, closes = np.empty(len(seen), np.int64), np.empty(len(seen), np.int64)
    count, previous = 0, -1
    for row in range(len(seen)):
        if time[seen[row, 0]] >= floor:
            if stream[seen[row, 0]] != previous or time[seen[row, 1]] > closes[count - 1]:
                opens[count], previous = time[seen[row, 1]], stream[seen[row, 0]]
                count += 1
            closes[count - 1] = time[seen[row, 0]] + limits.period
    by_close, closed, most = order_of(closes[:count]), 0, 0
    for opened, at in enumerate(order_of(opens[:count])):
        while closes[by_close[closed]] < opens[at]:
            closed += 1
        most = max(most, opened + 1 - closed)
    return most


@helper(allocates=True)
def order_of(keys: np.ndarray) -> np.ndarray:
    """A stable argsort by merging, which compiles in a fraction of the time of NumPy's."""
    order, spare, width = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 1
    for at in range(len(keys)):
        order[at] = at
    while width < len(keys):
        for begin in range(0, len(keys), 2 * width):
            middle, end = min(begin + width, len(keys)), min(begin + 2 * width, len(keys))
            left, right = begin, middle
            for at in range(begin, end):
                if right == end or (left < middle and keys[order[left]] <= keys[order[right]]):
                    spare[at], left = order[left], left + 1
                else:
                    spare[at], right = order[right], right + 1
        order, spare, width = spare, order, 2 * width
    return order
