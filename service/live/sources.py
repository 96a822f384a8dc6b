"""Remembers which of the cube's streams each *source*, a sender's series, writes to."""

import time
from collections.abc import Hashable, Iterable, Sequence
from itertools import repeat

import numpy as np

from streamcube.cube.store.snapshot import Snapshot

UNKNOWN = -1
_IDLE_SECONDS = 120
"""Senders come and go. A source is forgotten after once to twice this long without a sample."""


class Sources:
    """By their keys, for one thread. Negative numbers other than `UNKNOWN` are the caller's."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, int] = {}
        self._earlier: dict[Hashable, int] = {}
        self._since = time.monotonic()
        self._basis: object = None

    def __len__(self) -> int:
        return len(self._recent) + len(self._earlier)

    def keep_up_with(self, snapshot: Snapshot) -> None:
        if (basis := basis_of(snapshot)) != self._basis:
            self._basis, self._recent, self._earlier = basis, {}, {}
        if time.monotonic() - self._since >= _IDLE_SECONDS:
            self._since, self._recent, self._earlier = time.monotonic(), {}, self._recent

    def streams(self, keys: Sequence[Hashable]) -> np.ndarray:
        found = np.fromiter(map(self._recent.get, keys, repeat(UNKNOWN)), np.int64, len(keys))
        if self._earlier and len(places := np.flatnonzero(found == UNKNOWN)):
            missed = [keys[place] for place in places.tolist()]
            self._recent |= {key: self._earlier.pop(key) for key in missed if key in self._earlier}
            found[places] = list(map(self._recent.get, missed, repeat(UNKNOWN)))
        return found

    def learn(self, keys: Iterable[Hashable], streams: Iterable[int]) -> None:
        self._recent.update(zip(keys, streams, strict=True))

    def forget(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._recent.pop(key, None)


def basis_of(snapshot: Snapshot) -> object:
    """Nothing but a change of this gives a source another stream."""
    return snapshot.schema.labels, snapshot.edited_version
