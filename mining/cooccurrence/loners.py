"""A quick test that rules out most items: a loner has no item near it often enough."""

import numpy as np

from streamcube.mining.cooccurrence.index import FIRST, LAST, Index
from streamcube.mining.cooccurrence.occurrences import as_int
from streamcube.reduction.compiling import entry, worth_compiling

_SIEVE = 1 << 16
_SLOTS_PER_NEIGHBOUR = 12
_SECONDS_PER_SIGHTING = 5e-6
"""What the search takes to rule out a loner by itself, at worst."""


def sociable(index: Index, needed: int, among: slice, first: int = 0) -> np.ndarray:
    """Those of some items that may be in a pattern. The index's offsets begin at item `first`."""
    is_kept = np.zeros(len(index.offsets) - 1, bool)
    is_kept[among] = np.diff(index.offsets)[among] >= needed
    if worth_compiling(_drop_loners, len(index.sightings) * _SECONDS_PER_SIGHTING):
        _drop_loners(index, needed, first, np.zeros(_SIEVE, np.uint8), is_kept)
    return first + np.flatnonzero(is_kept)


@entry
def _drop_loners(
    index: Index, needed: int, first: int, sieve: np.ndarray, is_kept: np.ndarray
) -> None:
    """Neighbours are counted by hash, in a table that fits the cache."""
    items, sightings, offsets = index.item, index.sightings, index.offsets
    for own in range(len(is_kept)):
        if not is_kept[own]:
            continue
        near = 0
        for row in range(offsets[own], offsets[own + 1]):
            low, high = sightings[row, FIRST], sightings[row, LAST]
            near += high - low
            if near * _SLOTS_PER_NEIGHBOUR > _SIEVE:
                break
        if near * _SLOTS_PER_NEIGHBOUR > _SIEVE:
            continue
        most, slots = 0, 256
        while slots < near * _SLOTS_PER_NEIGHBOUR:
            slots *= 2
        for row in range(offsets[own], offsets[own + 1]):
            low, high = sightings[row, FIRST], sightings[row, LAST]
            for place in range(np.uint32(low), np.uint32(high + 1)):
                other = items[np.uint32(place)]
                slot = np.uint32(other & (slots - 1))
                count = sieve[slot] + (other != first + own)
                sieve[slot], most = count, max(most, as_int(count))
        for at in range(slots):
            sieve[at] = 0
        is_kept[own] = most >= min(needed, 255)
