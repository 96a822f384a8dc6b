"""Loads a Prometheus's history into a cube, and remembers which times are done."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from streamcube.cube.batch import IngestReport
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.spans import Span, subtract
from streamcube.service.live import families
from streamcube.service.live.matchers import Matcher
from streamcube.service.live.pieces import FetchedPiece, Pieces
from streamcube.service.live.receivers import AtService, InProcess
from streamcube.service.live.remote_read import Prometheus

OnProgress = Callable[[str, float], None]

_UNSETTLED = 10 * 60_000
"""Prometheus may still get samples of the last ten minutes, so these never count as done."""


class Backfill:
    def __init__(
        self, source: Prometheus, receiver: InProcess | AtService, on_progress: OnProgress
    ) -> None:
        self._source, self._receiver, self._on_progress = source, receiver, on_progress
        self._settled = Span(0, time.time_ns() // 10**6 - _UNSETTLED)
        self._names = source.names()
        self._undeclared = families.of_families(source.families(), set(self._names))
        self._accepted = self._skipped = 0
        self._reasons: Counter[str] = Counter()
        self._notes: list[str] = []

    def run(
        self, selectors: Mapping[str, Sequence[Matcher]], span: Span, *, again: bool
    ) -> IngestReport:
        """`span` is in milliseconds. With `again`, the times that are done are fetched too."""
        notes, reasons = self._notes, self._reasons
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
        return IngestReport(self._accepted, reasons.total(), dict(reasons), tuple(notes))

    def _load(self, selector: str, matchers: Sequence[Matcher], span: Span, again: bool) -> bool:
        """Whether the selector has samples, now or from an earlier run."""
        key = hashlib.sha256(json.dumps([self._source.url, sorted(matchers)]).encode()).hexdigest()
        loaded = self._receiver.loaded(key, [])
        wanted = [span] if again else subtract([span], loaded)
        if has_samples := wanted != [span]:
            self._notes.append(
                f"Skipped the times at which {selector!r} was loaded before. "
                "--again fetches them too."
            )
        pieces = Pieces(self._source, matchers, self._names, self._receiver.most_bytes)
        done: list[Span] = []
        for window in (window for each in wanted for window in pieces.windows(each)):
            self._on_progress(selector, (window.start - span.start) / (span.stop - span.start))
            stored = list(map(self._store, pieces.of(window)))
            has_samples |= bool(stored)
            if all(stored):
                done.append(window & self._settled)
            if has_samples:  # else the selector may be mistaken, which the next run should say too
                self._receiver.loaded(key, done)
                done = []
        return has_samples

    def _store(self, piece: FetchedPiece) -> bool:
        """Whether it is done. What has expired, for one, may be wanted with another `keep_raw`."""
        stored = self._receiver.store(piece.body)
        self._accepted += stored["accepted"]
        self._reasons.update(stored["reasons"])
        self._skipped += piece.samples.skipped
        names = {piece.samples.read_key(key).name for key in piece.samples.keys}
        if new := {name: self._undeclared.pop(name) for name in names & self._undeclared.keys()}:
            self._receiver.declare({name: (each.kind, each.unit) for name, each in new.items()})
        return stored["is_done"]
