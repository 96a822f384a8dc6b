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
from streamcube.service.live.pieces import Piece, Pieces
from streamcube.service.live.receivers import Receiver
from streamcube.service.live.remote_read import Prometheus

_UNSETTLED = 10 * 60_000
"""Prometheus may still get samples of the last ten minutes, so these never count as done."""


def backfill(
    source: Prometheus,
    receiver: Receiver,
    selectors: Mapping[str, Sequence[Matcher]],
    span: Span,
    *,
    again: bool,
    report_progress: Callable[[str, float], None],
) -> IngestReport:
    """`span` is in milliseconds. With `again`, the times that are done are fetched too."""
    run = _Run(source, receiver, span, again, report_progress)
    if source.withholds_histograms():
        run.notes.append("Prometheus before 2.44 gives out no native histograms.")
    unmatched = [text for text, matchers in selectors.items() if not run.load(text, matchers)]
    if unmatched:
        listed = " or ".join(map(repr, unmatched))
        run.notes.append(f"{source.url} has no samples that match {listed} in that time.")
        if len(unmatched) == len(selectors):
            raise StreamCubeError(" ".join(reversed(run.notes)))
    if run.skipped:
        run.notes.append(f"Skipped {run.skipped:,} histograms that cannot be stored exactly.")
    return IngestReport(run.accepted, run.reasons.total(), dict(run.reasons), tuple(run.notes))


class _Run:
    def __init__(
        self,
        source: Prometheus,
        receiver: Receiver,
        span: Span,
        again: bool,
        report_progress: Callable[[str, float], None],
    ) -> None:
        self._source, self._receiver, self._span = source, receiver, span
        self._again, self._report_progress = again, report_progress
        self._settled = Span(span.start, time.time_ns() // 10**6 - _UNSETTLED)
        self._names = source.names()
        self._undeclared = families.of_families(source.families(), set(self._names))
        self.accepted = self.skipped = 0
        self.reasons: Counter[str] = Counter()
        self.notes: list[str] = []

    def load(self, selector: str, matchers: Sequence[Matcher]) -> bool:
        """Whether the selector has samples, now or from an earlier run."""
        span = self._span
        key = hashlib.sha256(json.dumps([self._source.url, sorted(matchers)]).encode()).hexdigest()
        loaded = self._receiver.loaded(key, [])
        wanted = [span] if self._again else subtract([span], loaded)
        if has_samples := wanted != [span]:
            self.notes.append(
                f"Passed over the times at which {selector!r} was loaded before. "
                "--again fetches them too."
            )
        pieces = Pieces(self._source, matchers, self._names, self._receiver.most_bytes)
        done: list[Span] = []
        for window in (window for each in wanted for window in pieces.windows(each)):
            self._report_progress(selector, (window.start - span.start) / (span.stop - span.start))
            stored = list(map(self._store, pieces.of(window)))
            has_samples |= bool(stored)
            if all(stored):
                done.append(window & self._settled)
            if has_samples:  # else the selector may be mistaken, which the next run should say too
                self._receiver.loaded(key, done)
                done = []
        return has_samples

    def _store(self, piece: Piece) -> bool:
        """Whether it is done. What has expired, for one, may be wanted with another `keep_raw`."""
        stored = self._receiver.store(piece.body)
        self.accepted += stored["accepted"]
        self.reasons.update(stored["reasons"])
        self.skipped += piece.samples.skipped
        names = {piece.samples.read_key(key).name for key in piece.samples.keys}
        if new := {name: self._undeclared.pop(name) for name in names & self._undeclared.keys()}:
            self._receiver.declare({name: (each.kind, each.unit) for name, each in new.items()})
        return stored["is_done"]
