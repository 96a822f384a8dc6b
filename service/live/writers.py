"""Applies the rule of turns to whole requests, and keeps the turns across restarts."""

import json
import logging

import numpy as np

from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import FOREVER
from streamcube.service.live.ledger import Ledger
from streamcube.service.live.reach import Target, reach_of
from streamcube.service.live.turns import SILENCE, Turn, Turns, Writer, differing

_log = logging.getLogger("streamcube")
_STATE = np.dtype([("feed", "i8"), ("first", "i8"), ("last", "i8"), ("end", "i8")])
_UNHEARD = -1


class Writers:
    """A *feed* is one writer of one target. Both are numbered.

    The latest turn of each target is mirrored in an array, so that the usual sample, which just
    continues it, takes no step in Python.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._feeds: dict[tuple[int, Writer], int] = {}
        self._writers: list[Writer] = []
        self._target_of = np.empty(0, np.int64)
        self._numbers: dict[Target, int] = {}
        self._targets: list[Target] = []
        self._turns: list[Turns] = []
        self._latest = np.empty(0, _STATE)
        self._logged: set[tuple[str, ...]] = set()

    def feed(self, target: Target, writer: Writer, snapshot: Snapshot) -> int:
        if target not in self._numbers:
            self._load(target, snapshot)
        number = self._numbers[target]
        feed = self._feeds.setdefault((number, writer), len(self._writers))
        if feed == len(self._writers):
            self._writers.append(writer)
            self._target_of = with_room(self._target_of, feed)
            self._target_of[feed] = number
        return feed

    def describe(self, feed: int) -> tuple[Target, Writer]:
        return self._targets[self._target_of[feed]], self._writers[feed]

    def claim(self, feeds: np.ndarray, times: np.ndarray, snapshot: Snapshot) -> dict[int, Writer]:
        """The feeds that may not write at these times, each with the writer that is in its way."""
        targets, latest = self._target_of[feeds], self._latest
        usual = (latest["feed"][targets] == feeds) & (latest["first"][targets] <= times)
        np.maximum.at(latest["last"], targets[usual], times[usual])
        periods: dict[int, list[int]] = {}
        if not usual.all():
            order = np.flatnonzero(~usual)[np.argsort(times[~usual], kind="stable")]
            for feed, time in zip(feeds[order].tolist(), times[order].tolist(), strict=True):
                periods.setdefault(feed, [time, time])[1] = time
        self._look_up_unheard({feed: first for feed, (first, _) in periods.items()}, snapshot)
        verdicts = {feed: self._claim(feed, *period) for feed, period in periods.items()}
        return {feed: other for feed, other in verdicts.items() if other is not None}

    def end(self, feeds: np.ndarray, times: np.ndarray) -> None:
        """These feeds have said that they ended at these times."""
        targets = self._target_of[feeds]
        own = self._latest["feed"][targets] == feeds
        np.maximum.at(self._latest["end"], targets[own], times[own])

    def _load(self, target: Target, snapshot: Snapshot) -> None:
        saved = self._ledger.get(json.dumps(target)) if target[0] in snapshot.measures else None
        taken = [Turn(tuple(map(tuple, writer)), *times) for writer, *times in saved or []]
        number = self._numbers[target] = len(self._targets)
        self._targets.append(target)
        self._turns.append(Turns(taken))
        self._latest = with_room(self._latest, number)
        # How far the latest turn got is not saved. It is no further than the measure has.
        reached = min(snapshot.extent(target[0]).stop - 1, snapshot.newest) if taken else -FOREVER
        self._latest[number] = (_UNHEARD, FOREVER, reached, -FOREVER)

    def _look_up_unheard(self, firsts: dict[int, int], snapshot: Snapshot) -> None:
        """Before a turn from before the restart stands in another's way, see where it ended."""
        since: dict[Target, int] = {}
        for feed, first in firsts.items():  # the earliest comes first
            number = self._target_of[feed]
            taken = self._turns[number].taken
            is_contested = taken and taken[-1].writer != self._writers[feed]
            if is_contested and self._latest["feed"][number] == _UNHEARD:
                since.setdefault(self._targets[number], first - SILENCE)
        reach = reach_of(since, snapshot) if since else {}
        for target in since:
            number = self._numbers[target]
            if target in reach:
                self._latest["last"][number] = min(self._latest["last"][number], reach[target])
            else:  # it has been deleted
                self._turns[number] = Turns([])

    def _claim(self, feed: int, first: int, last: int) -> Writer | None:
        number, writer = self._target_of[feed], self._writers[feed]
        turns = self._turns[number]
        holder, _, reached, end = self._latest[number].item()
        previous = turns.taken[-1] if turns.taken else None
        is_guess = holder == _UNHEARD
        if previous and not (is_guess and previous.writer == writer):
            previous.last = max(previous.last, reached)
            previous.ended = end >= previous.last
        if (other := turns.claim(writer, first, last)) is not None:
            if is_guess:
                turns.forgive(writer)
            return other
        turn = turns.taken[-1]
        if turn.writer == writer:
            self._latest[number] = (feed, turn.first, turn.last, -FOREVER)
        if previous and turn is not previous:
            self._log_handover(self._targets[number], previous.writer, writer)
        saved = [(turn.writer, turn.first, turn.last) for turn in turns.taken]
        self._ledger.set(json.dumps(self._targets[number]), saved)
        return None

    def _log_handover(self, target: Target, old: Writer, new: Writer) -> None:
        if (kind := (target[0], *differing(old, new))) not in self._logged:
            self._logged.add(kind)
            message = "%r of %r now comes with the labels %s, not %s. Like changes are not logged."
            _log.warning(message, target[0], "/".join(target[1:]), dict(new), dict(old))


def with_room(array: np.ndarray, place: int) -> np.ndarray:
    """The array, or a longer copy if it does not reach `place`."""
    if place < len(array):
        return array
    return np.concatenate([array, np.zeros(place + 1, array.dtype)])
