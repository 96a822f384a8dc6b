"""An item's neighbours: every item that is frequent together with it, and few others."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, PLACE, STREAM, Index
from streamcube.mining.cooccurrence.occurrences import as_int, order_of
from streamcube.mining.cooccurrence.rules import NEVER, Rules
from streamcube.reduction.compiling import entry, helper

_LOPSIDED = 16
_NEIGHBOURS_PER_BATCH = 1 << 14


class Neighbours(NamedTuple):
    firsts: np.ndarray
    items: np.ndarray
    """The neighbours of each of `firsts` in turn."""
    offsets: np.ndarray
    """Where each one's begin, and where the last one's end."""


class _Scratch(NamedTuple):
    tallies: np.ndarray
    """By item, like `is_listed`. Both stay 0 between uses."""
    is_listed: np.ndarray
    found: np.ndarray


def neighbours_of(
    index: Index, rules: Rules, firsts: np.ndarray, compiled: bool = True
) -> Iterator[Neighbours]:
    """In batches, each good until the next."""
    items = len(index.offsets)
    found, offsets = (
        np.empty(items + _NEIGHBOURS_PER_BATCH, np.int64),
        np.zeros(len(firsts) + 1, np.int64),
    )
    scratch = _Scratch(np.zeros(items, np.int32), np.zeros(items, bool), found)
    while len(firsts):
        done = (_list if compiled else _list.py_func)(index, rules, firsts, scratch, offsets)
        yield Neighbours(firsts[:done], found, offsets)
        firsts = firsts[done:]


@entry(allocates=True)
def _list(
    index: Index, rules: Rules, firsts: np.ndarray, scratch: _Scratch, offsets: np.ndarray
) -> int:
    """Returns how many of `firsts` there was room for."""
    end = as_int(0)
    for done in range(len(firsts)):
        if end > _NEIGHBOURS_PER_BATCH:
            return done
        item = firsts[done]
        own = index.sightings[index.offsets[item] : index.offsets[item + 1]]
        times, earliest, latest = np.empty(len(own), np.int64), -NEVER, NEVER
        for row in range(len(own)):
            times[row] = time = index.time[own[row, PLACE]]
            earliest, latest = min(earliest, time), max(latest, time)
        scratch.is_listed[item] = True
        if latest - earliest <= 2 * rules.period:
            end = _tally(index.item, own, rules.min_streams, scratch, end)
        else:
            # Any span of one period lies in one of these stretches, which last two.
            by_time, start, stop = order_of(times), 0, 0
            while stop < len(own):
                opening = times[by_time[start]]
                while stop < len(own) and times[by_time[stop]] - opening <= 2 * rules.period:
                    stop += 1
                if stop - start >= rules.min_streams:
                    rows, stretch = by_time[start:stop], np.empty((stop - start, 4), np.int32)
                    by_place = order_of(rows)
                    for row in range(len(rows)):
                        for column in range(4):
                            stretch[row, column] = own[rows[by_place[row]], column]
                    end = _tally(index.item, stretch, rules.min_streams, scratch, end)
                while start < stop and times[by_time[start]] - opening <= rules.period:
                    start += 1
        scratch.is_listed[item], offsets[done + 1] = False, end
        for at in range(offsets[done], end):
            scratch.is_listed[scratch.found[at]] = False
    return len(firsts)


@helper
def _tally(items: np.ndarray, own: np.ndarray, needed: int, scratch: _Scratch, end: int) -> int:
    """List from `end` the items that lie near these sightings in `needed` streams, each once."""
    tallies, is_listed, found = scratch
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
