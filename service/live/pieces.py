"""Cuts the history of a selector into pieces that fit in memory: by time, and else by metric."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.spans import Span
from streamcube.service.live import remote_write
from streamcube.service.live.gathering import MOST_SAMPLES, TooLarge
from streamcube.service.live.matchers import Matcher
from streamcube.service.live.remote_read import Prometheus
from streamcube.service.live.samples import Samples

_MOST_BYTES = 32 << 20
_SHORT_WINDOW = 10 * 60_000
"""If so few milliseconds are too much, it is for the number of series."""
_LONGEST_WINDOW = 24 * 3_600_000
_LONGEST_BLIND_WINDOW = 2 * 3_600_000
"""After an empty one. Prometheus builds its whole answer in memory, however large that is."""
_ROOM_TO_GROW = 1 / 8
"""Of the limits. Pieces so settle at under a quarter, and leave live senders room in the queue."""

_Names = tuple[str, ...]


class FetchedPiece(NamedTuple):
    body: bytes
    """A request of remote write 1.0."""
    samples: Samples


class Pieces:
    def __init__(
        self, source: Prometheus, matchers: Sequence[Matcher], names: Sequence[str], most_bytes: int
    ) -> None:
        """`names` are those of all the source's metrics."""
        self._source, self._matchers = source, matchers
        self._most_bytes = min(most_bytes, _MOST_BYTES)
        named = [each.value for each in matchers if each[:2] == ("__name__", "=")]
        self._all = tuple(named[:1] or names)
        self._groups = [self._all]
        self._length = _SHORT_WINDOW
        self._fullest = 0.0

    def windows(self, span: Span) -> Iterator[Span]:
        """Each is sized by the pieces of the one before."""
        start = span.start
        while start < span.stop:
            self._fullest = 0.0
            yield (window := Span(start, start + self._length) & span)
            start = window.stop
            if self._fullest < _ROOM_TO_GROW:
                longest = _LONGEST_WINDOW if self._fullest else _LONGEST_BLIND_WINDOW
                self._length = min(2 * self._length, longest)

    def of(self, window: Span) -> Iterator[FetchedPiece]:
        for names in list(self._groups):
            yield from self._parts(window, names)

    def _parts(self, span: Span, names: _Names) -> Iterator[FetchedPiece]:
        length = span.stop - span.start
        if piece := self._fetch(span, names):
            if len(piece.samples) or piece.samples.skipped:
                yield piece
        elif length <= _SHORT_WINDOW and len(names) > 1:
            halves = names[: len(names) // 2], names[len(names) // 2 :]
            if names in self._groups:
                self._groups.remove(names)
                self._groups += halves
            for half in halves:
                yield from self._parts(span, half)
        elif length > 1:
            self._length = min(self._length, (length + 1) // 2)
            middle = span.start + (length + 1) // 2
            yield from self._parts(Span(span.start, middle), names)
            yield from self._parts(Span(middle, span.stop), names)
        else:
            raise StreamCubeError(
                f"The metric {''.join(names)!r} has too many series to fetch at once. "
                "Load it in parts, with a --match for each job or instance."
            )

    def _fetch(self, span: Span, names: _Names) -> FetchedPiece | None:
        """None if it is too large."""
        matchers = list(self._matchers)
        if names is not self._all:
            matchers.append(Matcher("__name__", "=~", "|".join(map(re.escape, names))))
        try:
            body = self._source.series(matchers, span, self._most_bytes)
            samples = remote_write.decode(body)
        except TooLarge:
            self._fullest = 1
            return None
        self._fullest = max(
            self._fullest, len(body) / self._most_bytes, len(samples) / MOST_SAMPLES
        )
        return FetchedPiece(body, samples)
