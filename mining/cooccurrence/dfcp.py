"""DFCP and MDFCP, from "Distributed Frequent Co-occurrence Pattern across multiple data streams".

Each event ends a segment of its stream, whose subsets of one size are candidates, and an index
remembers each candidate's streams for a period. The index has a unit for each first item. No unit
depends on another, so they are replayed one by one, and only one is in memory, mostly in the cache.
"""

from typing import NamedTuple

import numpy as np

from streamcube.mining.cooccurrence import segments as seg
from streamcube.mining.cooccurrence.index import EventIndex
from streamcube.mining.cooccurrence.occurrences import as_int
from streamcube.mining.cooccurrence.segments import Ranks, Segments
from streamcube.mining.cooccurrence.spec import FINISHED, TOO_LONG, TOO_MANY, Limits
from streamcube.reduction.compiling import entry, helper, inlined

_NEXT, _HASH, _START, _ARRIVAL, _UNTIL, _ITEMS = range(6)
"""The columns of an entry, which is a candidate in one stream: the next in its bucket; its hash;
the event at which it last started there; the step whose trial it awaits; the step at which it
leaves the index; and its items after the first, in no order."""
_FREQUENT = -1
"""The `_ARRIVAL` of one entry of each frequent candidate."""
_MOST_AT_FIRST = 1 << 14
"""The entries that a unit starts with room for."""
_MOST_CELLS = 1 << 27
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class PCondition(NamedTuple):
    """MDFCP's rule for dropping a candidate. An `epsilon` of 0 drops none, which is DFCP."""

    epsilon: int
    lam: float


class _Unit(NamedTuple):
    entries: np.ndarray
    buckets: np.ndarray
    leaving: np.ndarray
    """By step, the number of entries that leave the index."""
    same: np.ndarray
    """Room for one candidate's entries."""


@entry(allocates=True)
def count_candidates(index: EventIndex, limits: Limits) -> float:
    """An upper bound on the candidates that `replay` lists."""
    time, stream, item = index.time, index.stream, index.item
    last_seen, total = np.full(len(index.offsets), -1), 0.0
    distinct = left = 0
    for place in range(len(time)):
        while stream[left] != stream[place] or time[place] - time[left] > limits.within:
            distinct -= last_seen[item[left]] == left
            left += 1
        previous, last_seen[item[place]] = last_seen[item[place]], place
        distinct += previous < left
        total += _subsets(min(distinct - 1, place - previous - 1), limits.size - 1)
    return total


@entry(allocates=True)
def replay(
    index: EventIndex, ranks: Ranks, limits: Limits, rule: PCondition, firsts: np.ndarray
) -> tuple[int, list[int], int, int]:
    """Replay the units of `firsts`.

    Returns a status, the items of the frequent sets end to end, the number of candidates, and the
    sum of the most entries that each unit held.
    """
    found, candidates, peaks = [as_int(0) for _ in range(0)], 0, 0
    last_seen, picks = np.full(len(index.offsets), -1), np.empty(limits.size - 1, np.int64)
    most = _MOST_CELLS // (_ITEMS + limits.size - 1)
    for first in firsts:
        events = seg.events_near(index, ranks, limits.within, first, last_seen)
        segments = seg.segments_of(events, limits.period)
        seg.schedule_trials(segments, limits.within, rule.epsilon)
        unit, members = _new_unit(segments, limits), np.empty(len(events), np.int64)
        used = held = peak = frequent = as_int(0)
        for step in range(len(segments.steps) - 1):
            held -= unit.leaving[step]
            end = segments.steps[step, seg.END]
            chosen = _to_choose(events, end, limits)
            length = _read_segment(events, end, chosen, members)
            subsets = _subsets(length, chosen)
            if not subsets:
                continue
            if held + subsets > most:
                return TOO_LONG, found, candidates, peaks
            if used + subsets > len(unit.entries):
                room = held + int(subsets) + min(held, most // 4)
                unit, used = _compacted(unit, used, step, room), held
            added, more = _add_subsets(
                unit, used, segments, step, members, length, picks, chosen, limits, rule
            )
            used, held, frequent = used + added, held + added, frequent + more
            candidates, peak = candidates + int(subsets), max(peak, held)
            if len(found) // limits.size + frequent > limits.max_patterns:
                return TOO_MANY, found, candidates, peaks
        peaks += peak
        for row in range(used if frequent else 0):
            if unit.entries[row, _ARRIVAL] == _FREQUENT:
                found.append(first)
                for column in range(_ITEMS, unit.entries.shape[1]):
                    found.append(unit.entries[row, column])
    return FINISHED, found, candidates, peaks


@helper
def _subsets(items: int, size: int) -> float:
    count = 1.0 if size <= items else 0.0
    for taken in range(min(size, items - size)):
        count = min(count * (items - taken) / (taken + 1), 1e30)
    return count


@helper(allocates=True)
def _new_unit(segments: Segments, limits: Limits) -> _Unit:
    """With room for all its candidates, unless they are many."""
    events, steps, sightings = segments
    room = 0.0
    for end in steps[:-1, seg.END]:
        room += _subsets(end - events[end, seg.BEGIN], _to_choose(events, end, limits))
    entries = np.empty((0, _ITEMS + limits.size - 1), np.int32)
    leaving, same = np.full(len(steps), 0), np.empty(len(sightings), np.int64)
    unit = _Unit(entries, np.empty(0, np.int32), leaving, same)
    return _compacted(unit, as_int(0), as_int(0), int(min(room, _MOST_AT_FIRST)))


@helper(allocates=True)
def _compacted(unit: _Unit, used: int, step: int, room: int) -> _Unit:
    """The unit with `room` entries, of which the first are those that it still holds."""
    room, width = max(room, len(unit.entries)), 1
    while width < max(room, 4 * min(room, _MOST_AT_FIRST)):  # spare buckets, while they are cached
        width *= 2
    entries = np.empty((room, unit.entries.shape[1]), np.int32)
    buckets, kept = np.full(width, np.int32(-1)), 0
    for row in range(used):
        if unit.entries[row, _UNTIL] > step:
            for column in range(entries.shape[1]):
                entries[kept, column] = unit.entries[row, column]
            bucket = entries[kept, _HASH] & (width - 1)
            entries[kept, _NEXT], buckets[bucket], kept = buckets[bucket], kept, kept + 1
    return _Unit(entries, buckets, unit.leaving, unit.same)


@helper
def _to_choose(events: np.ndarray, end: int, limits: Limits) -> int:
    """How many items a candidate has besides its first and the one that ends the segment."""
    return limits.size - 1 - int(events[end, seg.HEAD] != end)


@helper
def _read_segment(events: np.ndarray, end: int, chosen: int, members: np.ndarray) -> int:
    """List and count the latest event of each item to choose from. `end` is put after them."""
    length = as_int(0)
    for at in range(events[end, seg.BEGIN] if chosen else end, end):
        members[length] = at
        length += (at != events[end, seg.HEAD]) & (events[at, seg.FOLLOWING] > end)
    members[length] = end
    return length


@helper
def _add_subsets(
    unit: _Unit,
    used: int,
    segments: Segments,
    step: int,
    members: np.ndarray,
    length: int,
    picks: np.ndarray,
    chosen: int,
    limits: Limits,
    rule: PCondition,
) -> tuple[int, int]:
    """Index a segment's candidates. Returns the new entries and frequent sets, as counts."""
    entries, events = unit.entries, segments.events
    first, new, frequent = events[segments.steps[step, seg.END], seg.HEAD], used, 0
    for pick in range(len(picks)):
        picks[pick] = pick if pick < chosen else length
    while True:
        total = np.uint64(0)
        for pick in range(len(picks)):
            item = entries[new, _ITEMS + pick] = events[members[picks[pick]], seg.ITEM]
            mixed = np.uint64(item) * _MIXER
            total += mixed ^ mixed >> np.uint64(29)
        entries[new, _HASH] = total * _MIXER >> np.uint64(33)
        entries[new, _START] = min(first, members[picks[0]])
        is_new, is_frequent = _add(unit, new, segments, step, limits, rule)
        new, frequent = new + is_new, frequent + is_frequent
        pick = chosen - 1
        while pick >= 0 and picks[pick] == length - chosen + pick:
            pick -= 1
        if pick < 0:
            return new - used, frequent
        picks[pick] += 1
        for later in range(pick + 1, chosen):
            picks[later] = picks[later - 1] + 1


@inlined
def _add(
    unit: _Unit, new: int, segments: Segments, step: int, limits: Limits, rule: PCondition
) -> tuple[bool, bool]:
    """Index the candidate in the row `new`. Returns whether it keeps it, and became frequent."""
    (entries, buckets, leaving, same), (events, steps, _) = unit, segments
    bucket, never = entries[new, _HASH] & (len(buckets) - 1), len(steps) - 1
    count = _find(unit, new, bucket, step)
    if count >= limits.min_streams:
        return False, False
    own, arrival = new, step
    for at in range(count):
        row = same[at]
        leaving[entries[row, _UNTIL]] -= 1
        arrival = entries[row, _ARRIVAL]
        if events[entries[row, _START], seg.RANK] == steps[step, seg.RANK]:
            own, entries[row, _START] = row, entries[new, _START]
    if own == new:
        entries[new, _NEXT], buckets[bucket] = buckets[bucket], new
        same[count], count = new, count + 1
    if count > 1 and steps[arrival, seg.TRIAL] < never:
        hits, tried = 0, steps[steps[arrival, seg.DUE], seg.TIME] + limits.within
        for at in range(count):
            start = entries[same[at], _START]
            if tried - events[start, seg.TIME] <= limits.period:
                hits += seg.is_tried_in(segments, arrival, events[start, seg.RANK])
        if hits / rule.epsilon >= rule.lam:
            arrival = never  # it is sure to pass
    is_frequent = count >= limits.min_streams
    for at in range(count):
        row = same[at]
        until = min(events[entries[row, _START], seg.EXPIRY], steps[arrival, seg.TRIAL])
        entries[row, _ARRIVAL], entries[row, _UNTIL] = arrival, never if is_frequent else until
        leaving[entries[row, _UNTIL]] += 1
    if is_frequent:
        entries[own, _ARRIVAL] = _FREQUENT
    return own == new, is_frequent


@inlined
def _find(unit: _Unit, new: int, bucket: int, step: int) -> int:
    """Put the entries with the same items as `new` into `same`, and count them."""
    entries, buckets, _, same = unit
    row, previous, count = as_int(buckets[bucket]), -1, 0
    while row >= 0:
        following = as_int(entries[row, _NEXT])
        if entries[row, _UNTIL] > step:
            previous, shared = row, 0
            if entries[row, _HASH] == entries[new, _HASH]:
                for column in range(_ITEMS, entries.shape[1]):
                    for other in range(_ITEMS, entries.shape[1]):
                        shared += entries[row, column] == entries[new, other]
                if shared == entries.shape[1] - _ITEMS:
                    same[count], count = row, count + 1
        elif previous < 0:
            buckets[bucket] = following
        else:
            entries[previous, _NEXT] = following
        row = following
    return count
