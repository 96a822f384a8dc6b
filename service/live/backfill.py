"""Loads a Prometheus's history into a cube, and remembers which times are done."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from streamcube.cube.batch import IngestReport, Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.spans import Span, subtract
from streamcube.service.live import families, remote_write
from streamcube.service.live.receivers import AtService, InProcess
from streamcube.service.live.remote_read import Matcher, Prometheus
from streamcube.service.live.samples import MOST_SAMPLES, Samples, TooLarge

_UNSETTLED = 10 * 60_000
"""Prometheus may still get samples of the last ten minutes, so these never count as done."""
_MOST_BYTES = 32 << 20
_SHORT_WINDOW = 10 * 60_000
"""If so few milliseconds are too much, it is for the number of series."""
_LONGEST_WINDOW = 24 * 3_600_000
_LONGEST_BLIND_WINDOW = 2 * 3_600_000
"""After an empty one. Prometheus builds its whole answer in memory, however large that is."""
_ROOM_TO_GROW = 1 / 8
"""Of the limits. Pieces so settle at under a quarter, and leave live senders room in the queue."""

_Names = tuple[str, ...]
_Piece = tuple[bytes, Samples]
"""A request of remote write 1.0, and what it holds."""
OnProgress = Callable[[str, float], None]


class Backfill:
    def __init__(
        self, source: Prometheus, receiver: InProcess | AtService, on_progress: OnProgress
    ) -> None:
        self._source, self._receiver, self._on_progress = source, receiver, on_progress
        self._settled = Span(0, time.time_ns() // 10**6 - _UNSETTLED)
        self._names = source.names()
        self._undeclared = families.of_families(source.families(), set(self._names))
        self._accepted = self._skipped = 0
        self._tally = Tally()

    def run(
        self, selectors: Mapping[str, Sequence[Matcher]], span: Span, *, again: bool
    ) -> IngestReport:
        """`span` is in milliseconds. With `again`, the times that are done are fetched too."""
        notes = self._tally.notes
        if self._source.withholds_histograms():
            notes.append("Prometheus before 2.44 gives out no native histograms.")
        unmatched = [
            text for text, own in selectors.items() if not self._load(text, own, span, again)
        ]
        if unmatched:
            listed = " or ".join(map(repr, unmatched))
            notes.append(f"{self._source.url} has no samples that match {listed} in that time.")
            if len(unmatched) == len(selectors):
                raise StreamCubeError(" ".join(reversed(notes)))
        if self._skipped:
            notes.append(f"Skipped {self._skipped:,} histograms that cannot be stored exactly.")
        return IngestReport.of(self._accepted, self._tally)

    def _load(self, selector: str, matchers: Sequence[Matcher], span: Span, again: bool) -> bool:
        """Whether the selector has samples, now or from an earlier run."""
        key = hashlib.sha256(json.dumps([self._source.url, sorted(matchers)]).encode()).hexdigest()
        loaded = self._receiver.loaded(key, [])
        wanted = [span] if again else subtract([span], loaded)
        if has_samples := wanted != [span]:
            self._tally.note(
                f"Skipped the times at which {selector!r} was loaded before. "
                "--again fetches them too."
            )
        pieces = _Pieces(self._source, matchers, self._names, self._receiver.most_bytes)
        done: list[Span] = []
        for window in (window for each in wanted for window in pieces.windows(each)):
            self._on_progress(selector, (window.start - span.start) / (span.stop - span.start))
            stored = [self._store(body, samples) for body, samples in pieces.of(window)]
            has_samples |= bool(stored)
            if all(stored):
                done.append(window & self._settled)
            if has_samples:  # else the selector may be mistaken, which the next run should say too
                self._receiver.loaded(key, done)
                done = []
        return has_samples

    def _store(self, body: bytes, samples: Samples) -> bool:
        """Whether it is done. What has expired, for one, may be wanted with another `keep_raw`."""
        stored = self._receiver.store(body)
        self._accepted += stored["accepted"]
        self._tally.reasons.update(stored["reasons"])
        self._skipped += samples.skipped
        names = {samples.read_key(key).name for key in samples.keys}
        if new := {name: self._undeclared.pop(name) for name in names & self._undeclared.keys()}:
            self._receiver.declare({name: (each.kind, each.unit) for name, each in new.items()})
        return stored["is_done"]


class _Pieces:
    """Cuts a selector's history into pieces that fit in memory: by time, and else by metric."""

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

    def of(self, window: Span) -> Iterator[_Piece]:
        for names in list(self._groups):
            yield from self._parts(window, names)

    def _parts(self, span: Span, names: _Names) -> Iterator[_Piece]:
        length = span.stop - span.start
        if piece := self._fetch(span, names):
            _, samples = piece
            if len(samples) or samples.skipped:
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

    def _fetch(self, span: Span, names: _Names) -> _Piece | None:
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
        return body, samples
