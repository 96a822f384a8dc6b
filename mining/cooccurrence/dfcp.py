"""DFCP and MDFCP, from "Distributed Frequent Co-occurrence Pattern across multiple data streams".

Events are replayed in time order. Each one ends a segment of its stream, whose subsets of one size
are candidates, and an index remembers each candidate's streams for a period. The index is
partitioned by first item, and every partition makes its own candidates, so none is sent anywhere.
"""

from typing import NamedTuple

import numpy as np

from streamcube.mining.cooccurrence.index import EventIndex
from streamcube.mining.cooccurrence.occurrences import as_int
from streamcube.mining.cooccurrence.spec import FINISHED, TOO_LONG, TOO_MANY, Limits
from streamcube.reduction.compiling import entry, helper

# An entry is a candidate in one stream: these columns, and then its items.
_STATE, _STREAM, _START, _ARRIVAL, _NEXT_IN_BUCKET, _NEXT_UNTESTED, _ITEMS = range(7)
_DROPPED, _HELD, _UNTESTED, _FREQUENT = range(4)
_FIRST_CAPACITY = 1 << 10
_MOST_CELLS = 1 << 28


class DfcpResult(NamedTuple):
    status: int
    sets: np.ndarray
    """(sets, size): those that were frequent."""
    candidates: int
    peak: int
    """The most entries that the index held at once."""


def count_candidates(index: EventIndex, size: int, period: int) -> tuple[float, float]:
    """Upper bounds on the candidates in all, and on those within any one period."""
    order = np.argsort(index.time, kind="stable")
    so_far = np.cumsum(_candidates_at(index, _segment_starts(index), size)[order])
    times = index.time[order]
    expired = np.append(0, so_far)[np.searchsorted(times, times - period)]
    return float(so_far.max(initial=0)), float((so_far - expired).max(initial=0))


def replay(
    index: EventIndex, limits: Limits, epsilon: int, lam: float, part: int, parts: int
) -> DfcpResult:
    """The frequent sets of `limits.size` in one partition. An `epsilon` of 0 drops no candidate."""
    order = np.argsort(index.time, kind="stable")
    is_ours = np.arange(len(index.offsets)) % parts == part
    if epsilon > index.stream.max(initial=0):
        epsilon = 0  # there are not that many other streams
    status, entries, candidates, peak = _replay(
        index, limits, order, _segment_starts(index), is_ours, epsilon, lam
    )
    return DfcpResult(status, entries[entries[:, _STATE] == _FREQUENT, _ITEMS:], candidates, peak)


def _segment_starts(index: EventIndex) -> np.ndarray:
    starts = np.empty(len(index.time), np.int32)
    starts[index.postings[:, 0]] = index.postings[:, 2]
    return starts


@entry(allocates=True)
def _candidates_at(index: EventIndex, starts: np.ndarray, size: int) -> np.ndarray:
    counts, last_seen = np.zeros(len(starts)), np.full(len(index.offsets), -1, np.int32)
    distinct = left = 0
    for place in range(len(starts)):
        while left < starts[place]:
            distinct -= last_seen[index.item[left]] == left
            left += 1
        previous, last_seen[index.item[place]] = last_seen[index.item[place]], place
        distinct += previous < left
        others, subsets = min(distinct - 1, place - previous - 1), 1.0
        for taken in range(min(size - 1, others + 1)):
            subsets = min(subsets * (others - taken) / (taken + 1), 1e30)
        counts[place] = subsets
    return counts


@entry(allocates=True)
def _replay(
    index: EventIndex,
    limits: Limits,
    order: np.ndarray,
    starts: np.ndarray,
    is_ours: np.ndarray,
    epsilon: int,
    lam: float,
) -> tuple[int, np.ndarray, int, int]:
    time, size, items = index.time, limits.size, len(index.offsets)
    entries, used = np.empty((_FIRST_CAPACITY, _ITEMS + size), np.int32), as_int(0)
    buckets, untested = np.full(_FIRST_CAPACITY, -1, np.int32), np.full(items, -1, np.int32)
    recent = np.full(items * (epsilon + 1), -1, np.int32)
    segment, marks = np.empty((items, 2), np.int32), np.full(items, -1, np.int32)
    key, picks = np.empty(size, np.int32), np.empty(size, np.int64)
    candidates = held = peak = found = counted = 0
    for place in order:
        now, item = time[place], index.item[place]
        # An event counts against a candidate only when the other items have had time to follow.
        while epsilon and time[order[counted]] < now - limits.within:
            if is_ours[index.item[order[counted]]]:
                held -= _apply_p_condition(
                    index, entries, buckets, untested, recent, order[counted], epsilon, lam
                )
            counted += 1
        length = _read_segment(index.item, starts[place], place, is_ours, segment, marks)
        more = _first_subset(segment, length, item, is_ours, picks, as_int(0))
        while more:
            if used == len(entries):
                held = used = _expire(time, entries, now - limits.period)
                if 2 * used > len(entries) and 2 * entries.size > _MOST_CELLS:
                    return TOO_LONG, entries[:0], candidates, peak
                entries, buckets = _relinked(entries, used, untested)
            start = _fill_key(segment, picks, item, place, key)
            added, is_frequent = _insert(
                time, limits, entries, buckets, used, key, index.stream[place], start, place
            )
            if added and entries[used, _STATE] == _UNTESTED:
                entries[used, _NEXT_UNTESTED], untested[key[0]] = untested[key[0]], used
            used, held, found = used + added, held + added, found + is_frequent
            candidates, peak = candidates + 1, max(peak, held)
            if found > limits.max_patterns:
                return TOO_MANY, entries[:0], candidates, peak
            more = _next_subset(segment, length, item, is_ours, picks)
    return FINISHED, entries[:used], candidates, peak


@helper
def _read_segment(
    items: np.ndarray,
    start: int,
    place: int,
    is_ours: np.ndarray,
    segment: np.ndarray,
    marks: np.ndarray,
) -> int:
    """List the distinct items before an event, in order, each with its latest place.

    Subsets that reach past the same item's previous event were candidates then. Items below the
    partition's first are left out, since no subset that holds one is ours.
    """
    item, length = items[place], 0
    least = item if is_ours[item] else len(is_ours)
    for at in range(place - 1, start - 1, -1):
        if items[at] == item:
            start = at + 1
            break
        if is_ours[items[at]]:
            least = min(least, items[at])
    if least > item:
        return 0
    for at in range(place - 1, start - 1, -1):
        other = items[at]
        if other >= least and marks[other] != place:
            marks[other], to = place, length
            while to and segment[to - 1, 0] > other:
                segment[to, 0], segment[to, 1] = segment[to - 1, 0], segment[to - 1, 1]
                to -= 1
            segment[to, 0], segment[to, 1], length = other, at, length + 1
    return length


@helper
def _first_subset(
    segment: np.ndarray, length: int, item: int, is_ours: np.ndarray, picks: np.ndarray, at: int
) -> bool:
    """Pick the first of our subsets that begins at `at` or later. `item` is its last member."""
    others = len(picks) - 1
    while at + others <= length and not is_ours[min(item, segment[at, 0])]:
        at += 1
    for pick in range(others):
        picks[pick] = at + pick
    return at + others <= length


@helper
def _next_subset(
    segment: np.ndarray, length: int, item: int, is_ours: np.ndarray, picks: np.ndarray
) -> bool:
    others = len(picks) - 1
    pick = others - 1
    while pick and picks[pick] == length - others + pick:
        pick -= 1
    if not pick:
        return _first_subset(segment, length, item, is_ours, picks, picks[0] + 1)
    picks[pick] += 1
    for later in range(pick + 1, others):
        picks[later] = picks[later - 1] + 1
    return True


@helper
def _fill_key(
    segment: np.ndarray, picks: np.ndarray, item: int, place: int, key: np.ndarray
) -> int:
    """Put the candidate's items in order into `key`, and return the place at which it starts."""
    start, smaller = place, 0
    for pick in range(len(key) - 1):
        other = segment[picks[pick], 0]
        key[pick + (other > item)] = other
        start, smaller = min(start, segment[picks[pick], 1]), smaller + (other < item)
    key[smaller] = item
    return start


@helper
def _bucket_of(key: np.ndarray, buckets: int) -> int:
    mixed = np.uint64(0)
    for item in key:
        mixed = (mixed + np.uint64(item)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return int(mixed >> np.uint64(32)) & (buckets - 1)


@helper
def _holds(entries: np.ndarray, row: int, key: np.ndarray) -> bool:
    is_same = entries[row, _STATE] != _DROPPED
    for at in range(len(key)):
        is_same &= entries[row, _ITEMS + at] == key[at]
    return is_same


@helper
def _insert(
    time: np.ndarray,
    limits: Limits,
    entries: np.ndarray,
    buckets: np.ndarray,
    free: int,
    key: np.ndarray,
    stream: int,
    start: int,
    place: int,
) -> tuple[bool, bool]:
    """Index a candidate. Returns whether it took the `free` entry, and became frequent."""
    bucket = _bucket_of(key, len(buckets))
    row, own, streams, is_known = as_int(buckets[bucket]), free, 1, False
    was_frequent = False
    while row >= 0 and not was_frequent:
        if _holds(entries, row, key):
            was_frequent, is_known = entries[row, _STATE] == _FREQUENT, True
            if entries[row, _STREAM] == stream:
                own = row
            elif time[place] - time[entries[row, _START]] <= limits.period:
                streams += 1
        row = as_int(entries[row, _NEXT_IN_BUCKET])
    is_new = own == free and not was_frequent
    if is_new:
        entries[own, _STATE] = _HELD if is_known else _UNTESTED
        entries[own, _STREAM], entries[own, _ARRIVAL] = stream, place
        entries[own, _NEXT_IN_BUCKET], buckets[bucket] = buckets[bucket], own
        for at in range(len(key)):
            entries[own, _ITEMS + at] = key[at]
    is_frequent = streams >= limits.min_streams and not was_frequent
    entries[own, _START] = start
    if is_frequent:
        entries[own, _STATE] = _FREQUENT
    return is_new, is_frequent


@helper(allocates=True)
def _apply_p_condition(
    index: EventIndex,
    entries: np.ndarray,
    buckets: np.ndarray,
    untested: np.ndarray,
    recent: np.ndarray,
    place: int,
    epsilon: int,
    lam: float,
) -> int:
    """Test the candidates whose first item has now been in `epsilon` other streams since they came.

    `untested` is the index's first level: it leads from an item to its candidates. `recent` has
    the item's latest event in each of its last streams. Returns the entries that were dropped.
    """
    time, stream, item = index.time, index.stream, index.item[place]
    latest = recent[item * (epsilon + 1) : (item + 1) * (epsilon + 1)]
    carried = place
    for at in range(len(latest)):
        carried, latest[at] = latest[at], carried
        if carried < 0 or stream[carried] == stream[place]:
            break
    if latest[epsilon - 1] < 0:
        return 0
    row, previous, dropped = as_int(untested[item]), -1, 0
    others = np.empty(epsilon + 1, np.int32)
    while row >= 0:
        count, arrived = 0, time[entries[row, _ARRIVAL]]
        for seen in latest:
            is_later = seen >= 0 and time[seen] > arrived
            if is_later and stream[seen] != entries[row, _STREAM]:
                others[count], count = stream[seen], count + 1
        following = as_int(entries[row, _NEXT_UNTESTED])
        if count < epsilon:
            previous = row
        else:
            dropped += _test_candidate(entries, buckets, row, others, count, lam)
            if previous < 0:
                untested[item] = following
            else:
                entries[previous, _NEXT_UNTESTED] = following
        row = following
    return dropped


@helper
def _test_candidate(
    entries: np.ndarray,
    buckets: np.ndarray,
    tested: int,
    others: np.ndarray,
    count: int,
    lam: float,
) -> int:
    """Drop a candidate's entries if it was in less than a share `lam` of the `others` streams."""
    if entries[tested, _STATE] != _UNTESTED:
        return 0
    entries[tested, _STATE], key = _HELD, entries[tested, _ITEMS:]
    head = as_int(buckets[_bucket_of(key, len(buckets))])
    row, hits, dropped = head, 0, 0
    while row >= 0:
        if _holds(entries, row, key):
            if entries[row, _STATE] == _FREQUENT:
                return 0
            for at in range(count):
                hits += others[at] == entries[row, _STREAM]
        row = as_int(entries[row, _NEXT_IN_BUCKET])
    row = head if hits / count < lam else -1
    while row >= 0:
        if _holds(entries, row, key):
            entries[row, _STATE], dropped = _DROPPED, dropped + 1
        row = as_int(entries[row, _NEXT_IN_BUCKET])
    return dropped


@helper
def _expire(time: np.ndarray, entries: np.ndarray, before: int) -> int:
    """Move the entries that still matter to the front, and count them."""
    kept = 0
    for row in range(len(entries)):
        state = entries[row, _STATE]
        if state == _FREQUENT or (state != _DROPPED and time[entries[row, _START]] >= before):
            for column in range(entries.shape[1]):
                entries[kept, column] = entries[row, column]
            kept += 1
    return kept


@helper(allocates=True)
def _relinked(
    entries: np.ndarray, used: int, untested: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The entries, with twice the room if they fill half of it, and their buckets."""
    if 2 * used > len(entries):
        old, entries = entries, np.empty((2 * len(entries), entries.shape[1]), np.int32)
        for row in range(used):
            for column in range(entries.shape[1]):
                entries[row, column] = old[row, column]
    buckets = np.full(len(entries), -1, np.int32)
    for item in range(len(untested)):
        untested[item] = -1
    for row in range(used):
        bucket, first = _bucket_of(entries[row, _ITEMS:], len(buckets)), entries[row, _ITEMS]
        entries[row, _NEXT_IN_BUCKET], buckets[bucket] = buckets[bucket], row
        if entries[row, _STATE] == _UNTESTED:
            entries[row, _NEXT_UNTESTED], untested[first] = untested[first], row
    return entries, buckets
