"""Finds the items that lie near one another often enough to be in a pattern.

`candidate_items` quickly rules out most items. For each of the others, `neighbours_of` lists every
item that is frequent together with it, and few more.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, PLACE, STREAM, EventIndex
from streamcube.mining.cooccurrence.occurrences import as_int, order_of
from streamcube.mining.cooccurrence.spec import NEVER, Limits
from streamcube.reduction.compiling import entry, helper, worth_compiling
from streamcube.reduction.simd import prefetch

_MOST_SLOTS, _SLOTS_PER_NEIGHBOUR = 1 << 16, 12
_SECONDS_PER_POSTING = 5e-6
"""What the search takes to rule out an item by itself, at worst."""
_ITEMS_PER_CACHE_LINE = 16
_LOPSIDED = 16
_NEIGHBOURS_PER_BATCH = 1 << 14


class NeighbourLists(NamedTuple):
    firsts: np.ndarray
    items: np.ndarray
    """The neighbours of each of `firsts` in turn."""
    offsets: np.ndarray
    """Where each one's begin, and where the last one's end."""


class _Counters(NamedTuple):
    tallies: np.ndarray
    """By item, like `is_listed`. Both stay 0 between uses."""
    is_listed: np.ndarray
    found: np.ndarray


def candidate_items(index: EventIndex, needed: int, among: slice, first: int = 0) -> np.ndarray:
    """The items `among` that may be in a pattern. The index's offsets begin at item `first`."""
    is_kept = np.zeros(len(index.offsets) - 1, bool)
    is_kept[among] = np.diff(index.offsets)[among] >= needed
    if worth_compiling(_drop_isolated, len(index.postings) * _SECONDS_PER_POSTING):
        _drop_isolated(index, needed, first, np.zeros(_MOST_SLOTS, np.uint8), is_kept)
    return first + np.flatnonzero(is_kept)


@entry
def _drop_isolated(
    index: EventIndex, needed: int, first: int, counts: np.ndarray, is_kept: np.ndarray
) -> None:
    """Unmark the items that no other is near `needed` times, counting by hash within the cache."""
    items, postings, offsets = index.item, index.postings, index.offsets
    for own in range(len(is_kept)):
        if not is_kept[own]:
            continue
        near = 0
        for row in range(offsets[own], offsets[own + 1]):
            low, high = postings[row, FIRST], postings[row, LAST]
            near += high - low
            if near * _SLOTS_PER_NEIGHBOUR > _MOST_SLOTS:
                break
            for place in range(low, high + _ITEMS_PER_CACHE_LINE, _ITEMS_PER_CACHE_LINE):
                prefetch(items, place)
        if near * _SLOTS_PER_NEIGHBOUR > _MOST_SLOTS:
            continue
        most, slots = 0, 256
        while slots < near * _SLOTS_PER_NEIGHBOUR:
            slots *= 2
        for row in range(offsets[own], offsets[own + 1]):
            low, high = postings[row, FIRST], postings[row, LAST]
            for place in range(np.uint32(low), np.uint32(high + 1)):
                other = items[np.uint32(place)]
                slot = np.uint32(other & (slots - 1))
                count = counts[slot] + (other != first + own)
                counts[slot], most = count, max(most, as_int(count))
        for at in range(slots):
            counts[at] = 0
        is_kept[own] = most >= min(needed, 255)


def neighbours_of(
    index: EventIndex, limits: Limits, firsts: np.ndarray, compiled: bool = True
) -> Iterator[NeighbourLists]:
    """List the neighbours of `firsts`, in batches. Each batch overwrites the one before."""
    items = len(index.offsets)
    found = np.empty(items + _NEIGHBOURS_PER_BATCH, np.int64)
    offsets = np.zeros(len(firsts) + 1, np.int64)
    counters = _Counters(np.zeros(items, np.int32), np.zeros(items, bool), found)
    while len(firsts):
        done = (_list if compiled else _list.py_func)(index, limits, firsts, counters, offsets)
        yield NeighbourLists(firsts[:done], found, offsets)
        firsts = firsts[done:]


@entry(allocates=True)
def _list(
    index: EventIndex, limits: Limits, firsts: np.ndarray, counters: _Counters, offsets: np.ndarray
) -> int:
    """List neighbours until a batch is full. Returns how many of `firsts` there was room for."""
    end = as_int(0)
    for done in range(len(firsts)):
        if end > _NEIGHBOURS_PER_BATCH:
            return done
        item = firsts[done]
        own = index.postings[index.offsets[item] : index.offsets[item + 1]]
        times, earliest, latest = np.empty(len(own), np.int64), -NEVER, NEVER
        for row in range(len(own)):
            times[row] = time = index.time[own[row, PLACE]]
            earliest, latest = min(earliest, time), max(latest, time)
        counters.is_listed[item] = True
        if latest - earliest <= 2 * limits.period:
            end = _tally(index.item, own, limits.min_streams, counters, end)
        else:
            # Any span of one period lies in one of these stretches, which last two.
            by_time, start, stop = order_of(times), 0, 0
            while stop < len(own):
                opening = times[by_time[start]]
                while stop < len(own) and times[by_time[stop]] - opening <= 2 * limits.period:
                    stop += 1
                if stop - start >= limits.min_streams:
                    rows, stretch = by_time[start:stop], np.empty((stop - start, 4), np.int32)
                    by_place = order_of(rows)
                    for row in range(len(rows)):
                        for column in range(4):
                            stretch[row, column] = own[rows[by_place[row]], column]
                    end = _tally(index.item, stretch, limits.min_streams, counters, end)
                while start < stop and times[by_time[start]] - opening <= limits.period:
                    start += 1
        counters.is_listed[item], offsets[done + 1] = False, end
        for at in range(offsets[done], end):
            counters.is_listed[counters.found[at]] = False
    return len(firsts)


@helper
def _tally(items: np.ndarray, own: np.ndarray, needed: int, counters: _Counters, end: int) -> int:
    """List from `end` the items that lie near these postings in `needed` streams, each once."""
    tallies, is_listed, found = counters
    heaviest, most, total, load, streams, reached = -1, 0, 0, 0, 0, -1
    for row in range(len(own)):
        if row == 0 or own[row, STREAM] != own[row - 1, STREAM]:
            load, streams = 0, streams + 1
        near = own[row, LAST] - max(reached, own[row, FIRST] - 1)
        load, total, reached = load + near, total + near, own[row, LAST]
        if load > most:
            heaviest, most = own[row, STREAM], load
    if streams < needed:
        return end
    if needed > 1 and most > _LOPSIDED * (total - most):
        needed -= 1  # cheaper than reading a very busy stream: suppose that everything is in it
    else:
        heaviest = -1
    # A tally holds the number of the last stream that counted, and below that the count.
    needed, bits = max(1, min(needed, (1 << 29) // streams)), 1
    while (1 << bits) <= needed:
        bits += 1
    count_mask, visit = (1 << bits) - 1, 0
    for clearing in range(2):
        reached = -1
        for row in range(len(own)):
            if own[row, STREAM] == heaviest:
                continue
            if row == 0 or own[row, STREAM] != own[row - 1, STREAM]:
                visit += 1 << bits
            low, reached = max(reached + 1, own[row, FIRST]), own[row, LAST]
            if clearing:
                for at in range(low, reached + 1):
                    tallies[np.uint32(items[np.uint32(at)])] = 0
                continue
            for at in range(low, reached + 1):
                other = np.uint32(items[np.uint32(at)])
                count = tallies[other] & count_mask
                if tallies[other] < visit and count < needed:
                    tallies[other] = visit + count + 1
                    if count + 1 == needed and not is_listed[other]:
                        is_listed[other], found[end], end = True, other, end + 1
    return end
