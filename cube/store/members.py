"""The series of a measure, as runs of ids: a query about a few need not go through them all."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from streamcube.cube.timeline.spans import FOREVER
from streamcube.reduction.arrays import read_only, run_starts


@dataclass(frozen=True, eq=False)
class Members:
    runs: np.ndarray
    """(runs, 2) int32, ascending: the first id of each, and the one after its last."""
    since: np.ndarray
    """int64: for each run, the start of the first tick whose tree holds it."""

    @classmethod
    def of(cls, series: np.ndarray, joined: np.ndarray) -> "Members":
        """`series` must ascend."""
        series, is_edge = series.astype(np.int32, copy=False), np.ones(len(series) + 1, bool)
        is_edge[1:-1] = (series[1:] != series[:-1] + 1) | (joined[1:] != joined[:-1])
        runs = np.column_stack([series[is_edge[:-1]], series[is_edge[1:]] + 1])
        members = cls(runs, joined[is_edge[:-1]])
        vars(members).update(series=series, joined=joined)
        return members

    def __len__(self) -> int:
        return int(self._lengths.sum())

    @cached_property
    def series(self) -> np.ndarray:
        before = self._lengths.cumsum(dtype=np.int32) - self._lengths
        skipped = (self.runs[:, 0] - before).repeat(self._lengths)
        return np.asarray(skipped + np.arange(len(skipped), dtype=np.int32))

    @cached_property
    def joined(self) -> np.ndarray:
        return self.since.repeat(self._lengths)

    def among(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of these ascending int32 ids that it has, and when each joined."""
        first, stop = ids.searchsorted(self.runs.T)
        if len(first) == 1:  # as is usual
            return ids[first[0] : stop[0]], self.since.repeat(stop - first)
        places = Members(np.array([first, stop], np.int32).T, self.since)
        return ids[places.series], places.joined

    def joined_at(self, ids: np.ndarray) -> np.ndarray:
        """When each of these joined, or `FOREVER`."""
        starts, stops, since = self._bounded
        places = stops.searchsorted(ids, "right")
        return np.where(starts[places] <= ids, since[places], FOREVER)

    def including(self, series: np.ndarray, joined: np.ndarray) -> "Members":
        """With these series too, each from its earliest time on at the latest."""
        if not len(series):
            return self
        kept = int(self.runs[:, 1].searchsorted(series.min()))  # new series mostly come last
        old = Members(self.runs[kept:], self.since[kept:]) if kept else self
        every = np.sort(np.append(old.series, series)).astype(np.int32)
        every = every[run_starts(every)]  # far quicker than `union1d`, which hashes
        since = np.full(len(every), FOREVER)
        since[every.searchsorted(old.series)] = old.joined
        np.minimum.at(since, every.searchsorted(series), joined)
        new = Members.of(every, since)
        return Members(
            np.concatenate([self.runs[:kept], new.runs]), np.append(self.since[:kept], new.since)
        )

    @cached_property
    def _bounded(self) -> list[np.ndarray]:
        """The runs' starts, stops and times, and one more of each that stands for no run."""
        return [np.append(own.astype(np.int64), FOREVER) for own in (*self.runs.T, self.since)]

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.asarray(self.runs[:, 1] - self.runs[:, 0])


NO_MEMBERS = Members(np.empty((0, 2), np.int32), np.empty(0, np.int64))


def in_any(members: Iterable[Members], series: int) -> np.ndarray:
    """For each of so many series, whether it is among any of these. It is read-only."""
    return _in_any(tuple(members), series)


@lru_cache(maxsize=4)  # most commits change no measure
def _in_any(members: tuple[Members, ...], series: int) -> np.ndarray:
    starts, stops = np.sort(np.concatenate([NO_MEMBERS.runs, *(m.runs for m in members)]).T)
    # Sorted apart, they cover the same ids. Each then begins no sooner than the last one stops.
    edges = np.maximum.accumulate(np.column_stack([starts, stops]).ravel())
    lengths = np.diff(edges, prepend=0, append=series)
    return read_only(np.repeat(np.arange(len(lengths)) % 2 == 1, lengths))
