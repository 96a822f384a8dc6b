"""A log laid out for mining: by stream and time, and again by item."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from streamcube.cube.events.chunks import Events
from streamcube.cube.store.scratch import SharedArray

BYTES_PER_EVENT = 80
"""At the peak, while an index is built."""


class Index(NamedTuple):
    """An event's place is its position in the order of stream and time."""

    time: np.ndarray
    """int64, by place; likewise `stream` and `item`, in int32."""
    stream: np.ndarray
    item: np.ndarray
    sightings: np.ndarray
    """int32 (events, 4), by item and then place: the event's place, its stream, and the first
    and last place that are at most `within` from it in that stream."""
    offsets: np.ndarray
    """int64: where each item's sightings begin, and where the last one's end."""


def build_index(events: Events, within: int) -> Index:
    """Each stream's events must be in time order."""
    columns = (
        np.require(c, requirements=("C", "W")) for c in (events.time, events.stream, events.item)
    )
    time, stream, item = columns
    stream_offsets = _offsets(stream, len(events.streams))
    index = Index(
        np.empty_like(time),
        np.empty_like(stream),
        np.empty_like(item),
        np.empty((len(time), 4), np.int32),
        _offsets(item, len(events.items)),
    )
    _fill(time, stream, item, stream_offsets, index.offsets.copy(), within, *index[:4])
    return index


def save_index(index: Index, paths: list[Path]) -> list[SharedArray]:
    return [SharedArray.write(path, array) for array, path in zip(index, paths, strict=True)]


def open_index(source: Index | list[SharedArray]) -> Index:
    """Workers share a saved index's pages. It is writable so that kernels compile only once."""
    if isinstance(source, Index):
        return Index(*(np.require(array, requirements=("C", "W")) for array in source))
    return Index(*(array.read() for array in source))


def _offsets(codes: np.ndarray, count: int) -> np.ndarray:
    return np.append(0, np.cumsum(np.bincount(codes, minlength=count)))


@njit(nogil=True, cache=True)
def _fill(
    given_time: np.ndarray,
    given_stream: np.ndarray,
    given_item: np.ndarray,
    next_of_stream: np.ndarray,
    next_of_item: np.ndarray,
    within: int,
    time: np.ndarray,
    stream: np.ndarray,
    item: np.ndarray,
    sightings: np.ndarray,
) -> None:
    """Two counting sorts."""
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
        row = next_of_item[item[place]]
        next_of_item[item[place]] += 1
        sightings[row, 0], sightings[row, 1] = place, own
        sightings[row, 2], sightings[row, 3] = first, last
