"""Appends senders' samples to a cube, and says which of them it can never take."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamcube.cube import limits
from streamcube.cube.batch import MEASUREMENT, Tally, field_measure
from streamcube.cube.enrolment import enrol_series
from streamcube.cube.ingest import EXPIRED, measure_names
from streamcube.cube.kinds import kind_by_suffix
from streamcube.cube.series import label_table
from streamcube.cube.store.appending import append
from streamcube.cube.store.change import Change
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.repeats import Replaced
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.staging import SentMeasure, Staging
from streamcube.cube.store.store import TAIL_LOCK, Session, Store
from streamcube.cube.store.tail import streams_of
from streamcube.cube.timeline.zones import EARLIEST, LATEST
from streamcube.readers.times.local_times import REASONS, TimeFault
from streamcube.service.live.samples import Reason, Receipt, Samples
from streamcube.service.live.sources import UNKNOWN, Sources, basis_of

_MALFORMED, _UNNAMED, _TOO_LONG, _DEFINED, _FIRST_NEW = range(UNKNOWN - 1, UNKNOWN - 6, -1)
"""In place of a stream: why a source is refused; or, counting down, which new one it is."""
_REFUSALS = {
    _MALFORMED: Reason("a label is malformed, repeated or not UTF-8"),
    _UNNAMED: Reason("no measure name, or one that is not printable"),
    _TOO_LONG: Reason(f"a name or label has more than {limits.LONGEST_LABEL:,} characters"),
    _DEFINED: Reason("the measure is defined by a formula"),
}
_INFINITE = Reason("infinite value", routine=True)


class Outcome(NamedTuple):
    receipts: list[Receipt]
    replaced: int
    has_changed: bool


def commit(store: Store, session: Session, sources: Sources, group: Sequence[Samples]) -> Outcome:
    """Append these requests to the tail. Only the keys that `sources` lacks are read."""
    admission = _Admission(sources, group, session.snapshot)
    with store.locked(session, TAIL_LOCK):
        if _terms(base := store.snapshot()) != _terms(session.snapshot):
            admission = _Admission(sources, group, base)
        sent = admission.identify(change := Change(base), session)
        if base.schema.attributes and len(sent.last_of_each()) < len(sent):
            # Two sources may be one series, and only their labels can tell them apart.
            sources.forget(key for samples in group for key in samples.keys)
            admission = _Admission(sources, group, base)
            sent = admission.identify(change := Change(base), session)
        replaced = append(change, admission.ids, sent, "last") if len(sent) else Replaced()
        store.commit(change)
    sources.learn(admission.found, admission.found.values())
    return Outcome(admission.receipts, replaced.sent + replaced.stored, not change.empty)


def _terms(snapshot: Snapshot) -> object:
    return basis_of(snapshot), snapshot.expired_before, snapshot.defined


class _NewSource(NamedTuple):
    key: Hashable
    measure: SentMeasure
    labels: dict[str, str]


class _Admission:
    """The readings that a cube can take of some requests."""

    def __init__(self, sources: Sources, group: Sequence[Samples], snapshot: Snapshot) -> None:
        sources.keep_up_with(snapshot)
        self._sources, self._snapshot = sources, snapshot
        self._new: list[_NewSource] = []
        self._numbers: dict[Hashable, int] = {}
        self._declared = [pair for samples in group for pair in samples.declared.items()]
        readings, receipts = zip(*map(self._admit, group), strict=True)
        self._readings, self.receipts = Readings.concat(readings), list(receipts)
        self.ids: dict[str, int] = {}
        """Of the measures that new sources write to."""
        self.found: dict[Hashable, int] = {}
        """The streams of the new sources."""

    def identify(self, change: Change, session: Session) -> Readings:
        """The readings by stream. The change gets the series and declarations that are new."""
        base, readings = change.base, self._readings
        if not len(rows := np.flatnonzero(readings.series < 0)) and not self._declared:
            return readings
        staging = Staging(base.schema, session.workspace)
        source_of, numbers = pd.factorize(_FIRST_NEW - readings.series[rows])
        if new := [self._new[number] for number in numbers.tolist()]:
            labels = label_table(base.schema, (source.labels for source in new))
            own = replace(readings[rows], series=source_of)
            staging.add_mixed([source.measure for source in new], source_of, labels, own)
        self._declare(staging, base)
        names = measure_names(change, staging, Tally())
        if not new:
            return readings
        measures, staged = staging.mixed()
        staging.keep_apart()
        self.ids = base.measures.ids_for(names)
        series = enrol_series(change, staging.labels, staging.from_sender)
        streams, of_source = readings.series.copy(), np.empty(len(new), np.int64)
        measure_ids = np.array([self.ids[name] for name in names])[measures]
        streams[rows] = of_source[source_of] = streams_of(measure_ids, series[staged.series])
        self.found = dict(zip((source.key for source in new), of_source.tolist(), strict=True))
        return replace(readings, series=streams)

    def _admit(self, samples: Samples) -> tuple[Readings, Receipt]:
        keep, rejected = ~np.isnan(samples.value), Counter(samples.malformed)
        streams, time = self._streams_of(samples, keep), samples.time
        left_out: dict[Reason, np.ndarray] = {}

        def reject(bad: np.ndarray, reason: Reason) -> None:
            if count := int(np.count_nonzero(keep & bad)):
                rejected[reason] += count
                left_out[reason] = np.flatnonzero(keep & bad)
                keep[bad] = False

        for number, reason in _REFUSALS.items() if streams.min(initial=0) < 0 else ():
            reject(streams == number, reason)
        reject(np.isinf(samples.value), _INFINITE)
        reject((time < EARLIEST) | (time > LATEST), Reason(REASONS[TimeFault.OUT_OF_RANGE]))
        reject(time < self._snapshot.expired_before, Reason(EXPIRED))
        if samples.whole and rejected:
            keep[:] = False
        readings = Readings(streams, time, samples.value, samples.nanos).keeping(keep)
        return readings, Receipt(len(readings), rejected, left_out)

    def _streams_of(self, samples: Samples, wanted: np.ndarray) -> np.ndarray:
        streams = self._sources.streams(samples.keys)
        if (is_unknown := streams == UNKNOWN).any():
            places = pd.unique(samples.series[wanted & is_unknown[samples.series]])
            keys = [samples.keys[place] for place in places.tolist()]
            for key in keys:
                if key not in self._numbers:
                    self._numbers[key] = self._read(samples, key)
            streams[places] = list(map(self._numbers.get, keys))
        return np.asarray(streams[samples.series])

    def _read(self, samples: Samples, key: Hashable) -> int:
        schema = self._snapshot.schema
        try:
            name, labels, measurement = samples.read_key(key)
        except ValueError:
            return _MALFORMED
        named = SentMeasure(name)
        if measurement is not None:
            named = SentMeasure(field_measure(schema, measurement, name), (measurement, name))
            if MEASUREMENT in schema.labels:
                labels = {MEASUREMENT: measurement} | labels
        if max(map(len, (named.measure, *labels, *labels.values()))) > limits.LONGEST_LABEL:
            return _TOO_LONG
        if not name.strip() or not _is_name(named.measure):
            return _UNNAMED
        if named.measure in self._snapshot.defined:
            return _DEFINED
        self._new.append(_NewSource(key, named, labels))
        return _FIRST_NEW + 1 - len(self._new)

    def _declare(self, staging: Staging, snapshot: Snapshot) -> None:
        declared = self._declared.copy()
        for name in (named.measure for named in staging.measures if named.origin is None):
            if name not in snapshot.declarations and (implied := kind_by_suffix(name)):
                declared.append((name, implied))
        room = 4 * limits.MOST_MEASURES - len(snapshot.declared)  # metadata needs no readings
        for name, new in declared:
            old = snapshot.declared.get((name, new.authority))
            is_wanted = old is not None or name in snapshot.measures or (room := room - 1) >= 0
            if is_wanted and _is_name(name) and (old is None or new.over(old) != old):
                staging.declared.append((SentMeasure(name), new))


def _is_name(text: str) -> bool:
    return bool(text.strip()) and text.isprintable() and len(text) <= limits.LONGEST_LABEL
