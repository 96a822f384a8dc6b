"""Cuts an index down to the postings that lie in the windows of one set's occurrences.

No superset needs any other. Where a set has many candidates, one reading of its windows rules out
most of them, and leaves the rest with short postings to join.
"""

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, PLACE, STREAM, EventIndex
from streamcube.mining.cooccurrence.occurrences import as_int
from streamcube.mining.cooccurrence.spec import Limits
from streamcube.reduction.compiling import helper, inlined

_MOST_POSTINGS = 1 << 22
"""Of a projection: 64 MiB. Each is at most half of the one that it is cut from."""


@inlined
def item_of(index: EventIndex, candidate: int) -> int:
    """The item's code in the log, since a projection numbers its candidates afresh."""
    return as_int(index.item[index.postings[index.offsets[candidate], PLACE]])


@helper(allocates=True)
def projected(
    index: EventIndex,
    limits: Limits,
    seen: np.ndarray,
    size: int,
    candidates: np.ndarray,
    excluded: int,
    tallies: np.ndarray,
) -> tuple[EventIndex, np.ndarray, int]:
    """The index to go on with, its candidates in the same order, and how many are excluded.

    `seen` belongs to a frequent set of `size` items. Nothing changes if joining each candidate is
    cheaper. `tallies` is by item, and is left at 0.
    """
    time, stream, item, postings, offsets = index
    near = 0
    for row in range(len(seen)):
        near += seen[row, LAST] - seen[row, FIRST] + 1
    if near < min(len(seen) * len(candidates), len(postings) // 2, _MOST_POSTINGS):
        if _tally(item, seen, limits.min_streams, tallies) <= size:  # only the set's own items
            candidates = candidates[:0]
        starts = np.empty(len(candidates) + 1, np.int64)
        kept, excluded = _allot(index, limits.min_streams, candidates, excluded, tallies, starts)
        own, candidates = np.empty((starts[kept], 4), np.int32), np.empty(kept, np.int64)
        _deliver(index, limits, seen, tallies, own)
        for at in range(kept):
            candidates[at], tallies[item[own[starts[at], PLACE]]] = at, 0
        postings, offsets = own, starts
    return EventIndex(time, stream, item, postings, offsets), candidates, excluded


@helper
def _tally(items: np.ndarray, seen: np.ndarray, needed: int, tallies: np.ndarray) -> int:
    """Count each item's events in the windows. Returns how many items have enough."""
    reached, enough = -1, 0
    for row in range(len(seen)):
        low, reached = max(reached + 1, seen[row, FIRST]), seen[row, LAST]
        for place in range(low, reached + 1):
            item = np.uint32(items[np.uint32(place)])
            tallies[item] += 1
            enough += tallies[item] == needed
    return enough


@helper
def _allot(
    index: EventIndex,
    needed: int,
    candidates: np.ndarray,
    excluded: int,
    tallies: np.ndarray,
    starts: np.ndarray,
) -> tuple[int, int]:
    """Give rows to the candidates with enough events. Returns their number, and the excluded.

    Their first rows go in `starts`, and complemented in `tallies`, which tells them from counts.
    """
    kept = still_excluded = starts[0] = as_int(0)
    for at in range(len(candidates)):
        item = item_of(index, candidates[at])
        if tallies[item] >= needed:
            starts[kept + 1], tallies[item] = starts[kept] + tallies[item], ~starts[kept]
            kept, still_excluded = kept + 1, still_excluded + (at < excluded)
    return kept, still_excluded


@helper
def _deliver(
    index: EventIndex, limits: Limits, seen: np.ndarray, tallies: np.ndarray, postings: np.ndarray
) -> None:
    """Fill the allotted rows, and clear the counts. `FIRST` and `LAST` stay inside the windows."""
    time, reached, first, last, latest = index.time, -1, 0, 0, 0
    for row in range(len(seen)):
        low, reached = max(reached + 1, seen[row, FIRST]), seen[row, LAST]
        for place in range(low, reached + 1):
            item = np.uint32(index.item[np.uint32(place)])
            if tallies[item] >= 0:
                tallies[item] = 0
                continue
            while latest + 1 < len(seen) and seen[latest + 1, FIRST] <= place:
                latest += 1
            first, last = max(first, seen[row, FIRST]), max(last, place)
            while time[place] - time[first] > limits.within:
                first += 1
            while last < seen[latest, LAST] and time[last + 1] - time[place] <= limits.within:
                last += 1
            to = ~tallies[item]
            tallies[item] -= 1
            postings[to, PLACE], postings[to, STREAM] = place, index.stream[place]
            postings[to, FIRST], postings[to, LAST] = first, last
