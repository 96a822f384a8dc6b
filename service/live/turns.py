"""Keeps different senders' series from merging when the labels that tell them apart are dropped.

A measure of a cube's series has one *writer* at a time: one set of the labels that are no levels.
A writer's *turn* runs from its first sample to its last, and turns never overlap.
"""

from dataclasses import dataclass, field

from streamcube.cube.timeline.spans import FOREVER

Writer = tuple[tuple[str, str], ...]
"""The labels that are no levels or attributes, sorted."""

ADDRESS_LABELS = frozenset({"instance", "job", "host", "pod"})
"""They say where a sender runs, so they may change when it restarts."""
SILENCE = 300_000_000
"""Microseconds without a sample after which a writer has gone, as in Prometheus."""
_MOST_TURNS = 8


@dataclass(slots=True)
class Turn:
    writer: Writer
    first: int
    last: int
    ended: bool = False
    """The writer said that nothing follows."""


@dataclass(slots=True)
class _Rival:
    refused_at: int = FOREVER
    """The first sample that was refused since the writer before it was last heard."""
    is_concurrent: bool = False


@dataclass(slots=True)
class Turns:
    """The writers of one measure of one series, in order of time."""

    taken: list[Turn]
    _rivals: dict[Writer, _Rival] = field(default_factory=dict)

    def claim(self, writer: Writer, first: int, last: int) -> Writer | None:
        """Give `writer` the time from `first` to `last`, or return the writer in its way."""
        others = [turn for turn in self.taken if turn.writer != writer]
        for turn in others:
            if turn.first <= last and first <= turn.last:
                self._rival(writer).is_concurrent = True
                return turn.writer
        before = next((turn for turn in reversed(others) if turn.last < first), None)
        after = next((turn for turn in others if turn.first > last), None)
        start, stop = before.last if before else -FOREVER, after.first if after else FOREVER
        own = next((turn for turn in self.taken if start < turn.first < stop), None)
        if own is not None:
            own.ended &= last <= own.last
            own.first, own.last = min(own.first, first), max(own.last, last)
            return None
        turn = Turn(writer, first, last)
        if before and not self._may_follow(before, turn):
            return before.writer
        if after and not (self._is_newcomer(writer) and _is_handover(turn, after)):
            return after.writer
        self._begin(turn)
        return None

    def forgive(self, writer: Writer) -> None:
        """Take back that `writer` was seen beside another."""
        self._rival(writer).is_concurrent = False

    def _may_follow(self, before: Turn, turn: Turn) -> bool:
        rival = self._rival(turn.writer)
        if rival.refused_at <= before.last:
            rival.refused_at, rival.is_concurrent = FOREVER, True
        if self._is_newcomer(turn.writer):
            may_follow = _is_handover(before, turn)
        else:
            has_waited = turn.first - rival.refused_at >= SILENCE
            may_follow = has_waited or (before.ended and _has_moved(before, turn))
        if not may_follow:
            rival.refused_at = min(rival.refused_at, turn.first)
        return may_follow

    def _is_newcomer(self, writer: Writer) -> bool:
        """One that comes back, or was heard beside another, is evidently a different series."""
        is_concurrent = writer in self._rivals and self._rivals[writer].is_concurrent
        return not is_concurrent and all(turn.writer != writer for turn in self.taken)

    def _rival(self, writer: Writer) -> _Rival:
        return self._rivals.setdefault(writer, _Rival())

    def _begin(self, turn: Turn) -> None:
        self._rivals.pop(turn.writer, None)
        self.taken = sorted([*self.taken, turn], key=lambda each: each.first)
        if len(self.taken) > _MOST_TURNS:
            self.taken[1].first = self.taken[0].first
            del self.taken[0]


def differing(one: Writer, other: Writer) -> list[str]:
    """The names of the labels that tell two writers apart."""
    return sorted({name for name, _ in set(one) ^ set(other)})


def _has_moved(earlier: Turn, later: Turn) -> bool:
    return ADDRESS_LABELS.issuperset(differing(earlier.writer, later.writer))


def _is_handover(earlier: Turn, later: Turn) -> bool:
    return _has_moved(earlier, later) or earlier.ended or later.first - earlier.last >= SILENCE
