"""What one unit of DFCP's index is sent: the segments that hold its first item, in time order.

Each segment is a step of the unit's clock. The log is known, so the steps at which an entry will
expire and a candidate will be tried are worked out beforehand, and the index needs no sweeping.
"""

from typing import NamedTuple

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, STREAM, EventIndex
from streamcube.mining.cooccurrence.occurrences import as_int, gallop, order_of
from streamcube.reduction.compiling import helper

TIME, RANK, ITEM, BEGIN, HEAD, FOLLOWING, STEP, EXPIRY = range(8)
"""The columns of an event: its time, its stream's rank and its item; where the segment that it ends
begins; the first item's latest event; its own item's next; its step; and the first step that is
over a period later."""
END, AFTER, DUE, TRIAL = range(2, 6)
"""The columns of a step, after `TIME` and `RANK`: the event that ends its segment; the steps over
which the first item is next seen in `epsilon` other streams; and the step before which its new
candidates are tried."""


class Ranks(NamedTuple):
    """By code, the places of the names in dictionary order."""

    items: np.ndarray
    streams: np.ndarray


class Segments(NamedTuple):
    events: np.ndarray
    """By stream and time."""
    steps: np.ndarray
    """By time and stream. One more, which is never reached, ends the list."""
    sightings: np.ndarray
    """Of the first item, ascending: its stream times the number of steps, plus its step."""


@helper(allocates=True)
def events_near(
    index: EventIndex, ranks: Ranks, within: int, first: int, last_seen: np.ndarray
) -> np.ndarray:
    """The events of `first`, and those near them whose items come later in the dictionary."""
    own = index.postings[index.offsets[first] : index.offsets[first + 1]]
    streams, room = np.empty(len(own), np.int64), 0
    for row in range(len(own)):
        streams[row] = ranks.streams[own[row, STREAM]]
        room += own[row, LAST] - own[row, FIRST] + 1
    places, count, stream, reached = np.empty(min(room, len(index.time)), np.int32), 0, -1, -1
    for row in order_of(streams):
        low = max(own[row, FIRST], reached + 1 if streams[row] == stream else 0)
        stream, reached = streams[row], own[row, LAST]
        for place in range(low, reached + 1):
            places[count] = place
            count += ranks.items[index.item[place]] >= ranks.items[first]
    events, left, latest = np.empty((count, 8), np.int64), 0, -1
    for at in range(count):
        time, item = index.time[places[at]], index.item[places[at]]
        events[at, TIME], events[at, RANK] = time, ranks.streams[index.stream[places[at]]]
        while events[left, RANK] != events[at, RANK] or time - events[left, TIME] > within:
            left += 1
        begin, previous, last_seen[item] = left, as_int(last_seen[item]), at
        if left <= previous < at and events[previous, ITEM] == item:  # not another unit's
            # Subsets that reach back as far as that were candidates then.
            begin = gallop(events, previous, at, events[previous, TIME] + 1)
            events[previous, FOLLOWING] = at
        latest = at if item == first else latest
        events[at, ITEM], events[at, BEGIN] = item, begin
        events[at, HEAD], events[at, FOLLOWING] = latest, count
    return events


@helper(allocates=True)
def segments_of(events: np.ndarray, period: int) -> Segments:
    """Put in order the segments that hold the first item. No candidate is to be tried."""
    ends, times, never = np.empty(len(events), np.int64), np.empty(len(events), np.int64), as_int(0)
    for at in range(len(events)):
        ends[never], times[never] = at, events[at, TIME]
        never += events[at, HEAD] >= events[at, BEGIN]
    steps = np.full((never + 1, 6), never)
    for step, at in enumerate(order_of(times[:never])):
        steps[step, TIME], steps[step, RANK] = times[at], events[ends[at], RANK]
        steps[step, END], events[ends[at], STEP] = ends[at], step
    steps[never, RANK] = -1
    sightings, count, expiry = np.empty((never, 1), np.int64), 0, as_int(0)
    for at in range(len(events)):
        low = expiry if at and events[at, RANK] == events[at - 1, RANK] else 0
        events[at, EXPIRY] = expiry = gallop(steps, low, never, events[at, TIME] + period + 1)
        if events[at, HEAD] == at:
            sightings[count, 0], count = events[at, RANK] * never + events[at, STEP], count + 1
    return Segments(events, steps, sightings[:count])


@helper(allocates=True)
def schedule_trials(segments: Segments, within: int, epsilon: int) -> None:
    """Try each step's candidates once the first item has been seen in `epsilon` other streams."""
    events, steps, sightings = segments
    if not 0 < epsilon < len(sightings):
        return
    never = len(steps) - 1
    upcoming, after = np.full(epsilon + 1, never), never  # the next sighting in each next stream
    for step in range(never - 1, -1, -1):
        while steps[after - 1, TIME] > steps[step, TIME]:
            carried = after = after - 1
            if events[steps[after, END], HEAD] == steps[after, END]:
                for at in range(epsilon + 1):
                    carried, upcoming[at] = upcoming[at], carried
                    if steps[carried, RANK] == steps[after, RANK]:
                        break
        due = upcoming[epsilon - 1]
        for at in range(epsilon):
            if steps[upcoming[at], RANK] == steps[step, RANK]:
                due = upcoming[epsilon]
        trial = steps[step + 1, TRIAL]
        if due != steps[step + 1, DUE]:  # the other items get time to follow the first
            trial = gallop(steps, due, never, steps[due, TIME] + within + 1)
        steps[step, AFTER], steps[step, DUE], steps[step, TRIAL] = after, due, trial


@helper
def is_tried_in(segments: Segments, step: int, stream: int) -> bool:
    """Whether a stream is one of those in which this step's candidates are looked for."""
    _, steps, sightings = segments
    base = stream * (len(steps) - 1)
    at = gallop(sightings, as_int(0), len(sightings), base + steps[step, AFTER])
    is_seen = at < len(sightings) and sightings[at, 0] <= base + steps[step, DUE]
    return is_seen and stream != steps[step, RANK]
