"""Sorts a log by stream and time, and indexes it by item."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcube.cube.store.events import Events
from streamcube.reduction.compiling import compiled_or_plain, entry

PLACE, STREAM, FIRST, LAST = range(4)
"""The columns of a posting."""
BYTES_PER_EVENT = 80
"""At the peak, while an index is built."""
_SECONDS_PER_EVENT = 4e-6
"""Uncompiled."""


class EventIndex(NamedTuple):
    """A sorted log and its inverted index. An event's place is its position in the log."""

    time: np.ndarray
    """int64, by place; likewise `stream` and `item`, in int32."""
    stream: np.ndarray
    item: np.ndarray
    postings: np.ndarray
    """int32 (events, 4), by item and then place: the event's place, its stream, and the first
    and last place that are at most `within` from it in that stream."""
    offsets: np.ndarray
    """int64: where each item's postings begin, and where the last one's end."""


def build_index(events: Events, within: int) -> EventIndex:
    """Index a log in which each stream's events are in time order."""
    offsets = offsets_of(events.item, len(events.items))
    return lay_out((events.time, events.stream, events.item), within, offsets, 1)


def lay_out(
    columns: Sequence[np.ndarray], within: int, offsets: np.ndarray, width: int
) -> EventIndex:
    """Index times, streams and items. Postings and `offsets` go by runs of `width` items."""
    time, stream, item = (np.require(column, requirements=("C", "W")) for column in columns)
    placed = np.empty_like(time), np.empty_like(stream), np.empty_like(item)
    index = EventIndex(*placed, np.empty((len(time), 4), np.int32), offsets.copy())
    fill = compiled_or_plain(_fill, len(time) * _SECONDS_PER_EVENT)
    fill((time, stream, item), offsets_of(stream, 0), within, width, index)
    return index._replace(offsets=offsets)


def offsets_of(codes: np.ndarray, count: int) -> np.ndarray:
    """Where each code would begin if they were sorted, and where the last would end."""
    return np.append(0, np.cumsum(np.bincount(codes, minlength=count)))


@entry
def _fill(
    given: tuple[np.ndarray, ...],
    next_of_stream: np.ndarray,
    within: int,
    width: int,
    index: EventIndex,
) -> None:
    """Fill the index by two counting sorts: by stream, and then by item."""
    given_time, given_stream, given_item = given
    time, stream, item, postings, next_of_run = index
    for row in range(len(time)):
        own = given_stream[row]
        place = next_of_stream[own]
        next_of_stream[own] += 1
        time[place], stream[place], item[place] = given_time[row], own, given_item[row]
    first = last = 0
    for place in range(len(time)):
        own, stop = stream[place], next_of_stream[stream[place]]
        if stream[first] != own:
            first = last = place
        while time[place] - time[first] > within:
            first += 1
        while last + 1 < stop and time[last + 1] - time[place] <= within:
            last += 1
        run = np.uint32(item[place]) // np.uint32(width)
        row = next_of_run[run]
        next_of_run[run] += 1
        postings[row, PLACE], postings[row, STREAM] = place, own
        postings[row, FIRST], postings[row, LAST] = first, last
