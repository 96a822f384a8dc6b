"""Turns senders' samples into readings of a cube, and says which of them it can never take."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube import limits
from streamcube.cube.batch import MEASUREMENT, field_measure
from streamcube.cube.ingest import EXPIRED
from streamcube.cube.kinds import Declaration, kind_by_suffix
from streamcube.cube.schema import Schema
from streamcube.cube.series import label_table
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.staging import Named, Staging
from streamcube.cube.timeline.zones import EARLIEST, LATEST
from streamcube.readers.times.local_times import TimeFault
from streamcube.service.live.samples import Labelled, Reason, Receipt, Samples

T = TypeVar("T")

_NONE = -1
_REFUSALS = (
    Reason("a label is malformed, repeated or not UTF-8"),
    Reason("no measure name, or one that is not printable"),
    Reason(f"a name or label has more than {limits.LONGEST_LABEL:,} characters"),
)
_MALFORMED, _UNNAMED, _TOO_LONG = range(len(_REFUSALS))
_INFINITE = Reason("infinite value", routine=True)


@dataclass(frozen=True)
class Admitted:
    readings: Readings
    """Their series are sources."""
    receipt: Receipt
    declared: list[tuple[str, Declaration]]


class Admission:
    """For one thread. A *source* is a sender's series, numbered when its key is first seen.

    What a key stands for depends only on the schema's labels, so it is worked out once.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._known: dict[Hashable, int] = {}
        self._sources = np.empty((0, 3), np.int32)
        """Each one's refusal, measure and row of labels."""
        self._heard = np.empty(0, bool)
        self._measures = _Numbered[Named]()
        self._rows = _Numbered[tuple[tuple[str, str], ...]]()
        self._labels = label_table(schema, [])

    def admit(self, samples: Samples, snapshot: Snapshot) -> Admitted:
        source = self._sources_of(samples)[samples.series]
        refusal, time = self._sources[source, 0], samples.time
        keep, rejected = ~np.isnan(samples.value), Counter(samples.malformed)
        left_out: dict[Reason, np.ndarray] = {}

        def reject(bad: np.ndarray, reason: Reason) -> None:
            if count := int(np.count_nonzero(keep & bad)):
                rejected[reason] += count
                left_out[reason] = np.flatnonzero(keep & bad)
                keep[bad] = False

        for number, reason in enumerate(_REFUSALS if refusal.max(initial=_NONE) > _NONE else ()):
            reject(refusal == number, reason)
        reject(np.isinf(samples.value), _INFINITE)
        reject((time < EARLIEST) | (time > LATEST), Reason(TimeFault.OUT_OF_RANGE.reason))
        reject(time < snapshot.expired_before, Reason(EXPIRED))
        if samples.whole and rejected:
            keep[:] = False
        readings = Readings(source, time, samples.value, samples.nanos).keeping(keep)
        receipt = Receipt(len(readings), rejected, left_out)
        return Admitted(readings, receipt, list(samples.declared.items()))

    def stage(self, admitted: Sequence[Admitted], staging: Staging, snapshot: Snapshot) -> None:
        readings = Readings.concat([each.readings for each in admitted])
        declared = [(name, said) for each in admitted for name, said in each.declared]
        if len(readings):
            measures, rows = (_coded(self._sources[readings.series, field]) for field in (1, 2))
            names = [self._measures.items[number] for number in measures[0].tolist()]
            labels = self._label_table().take(rows[0])
            staging.add_mixed(names, measures[1], labels, replace(readings, series=rows[1]))
            for name in (named.measure for named in names if named.origin is None):
                if name not in snapshot.declarations and (said := kind_by_suffix(name)):
                    declared.append((name, said))
        room = 4 * limits.MOST_MEASURES - len(snapshot.declared)  # metadata needs no readings
        for name, said in declared:
            old = snapshot.declared.get((name, said.authority))
            is_wanted = old is not None or name in snapshot.measures or (room := room - 1) >= 0
            if is_wanted and _is_name(name) and (old is None or said.over(old) != old):
                staging.declared.append((Named(name), said))

    def count_idle(self) -> tuple[int, int]:
        """How many sources have not been heard since the last call, and how many have."""
        heard = int(self._heard.sum())
        self._heard[:] = False
        return len(self._known) - heard, heard

    def _label_table(self) -> pa.Table:
        if new := self._rows.items[len(self._labels) :]:
            added = label_table(self.schema, map(dict, new))
            self._labels = pa.concat_tables([self._labels, added]).combine_chunks()
        return self._labels

    def _sources_of(self, samples: Samples) -> np.ndarray:
        found = list(map(self._known.get, samples.keys))
        if None in found:
            new = [key for key in dict.fromkeys(samples.keys) if key not in self._known]
            fields = np.array([self._fields(samples, key) for key in new], np.int32)
            self._known.update(zip(new, range(len(self._known), 2**31), strict=False))
            self._sources = np.concatenate([self._sources, fields])
            self._heard = np.concatenate([self._heard, np.zeros(len(new), bool)])
            found = list(map(self._known.get, samples.keys))
        sources = np.array(found, np.int64)
        self._heard[sources] = True
        return sources

    def _fields(self, samples: Samples, key: Hashable) -> tuple[int, int, int]:
        try:
            named, labels = self._named(sent := samples.read_key(key))
        except ValueError:
            return _MALFORMED, _NONE, _NONE
        if max(map(len, (named.measure, *labels, *labels.values()))) > limits.LONGEST_LABEL:
            return _TOO_LONG, _NONE, _NONE
        if not sent.name.strip() or not _is_name(named.measure):
            return _UNNAMED, _NONE, _NONE
        return _NONE, self._measures.number(named), self._rows.number(tuple(sorted(labels.items())))

    def _named(self, sent: Labelled) -> tuple[Named, dict[str, str]]:
        if sent.measurement is None:
            return Named(sent.name), sent.labels
        origin = sent.measurement, sent.name
        own = {MEASUREMENT: sent.measurement} if MEASUREMENT in self.schema.labels else {}
        return Named(field_measure(self.schema, *origin), origin), own | sent.labels


def _is_name(text: str) -> bool:
    return bool(text.strip()) and text.isprintable() and len(text) <= limits.LONGEST_LABEL


def _coded(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers in the order sent, and each one's place among them."""
    coded = pa.array(numbers).dictionary_encode()
    return coded.dictionary.to_numpy(), coded.indices.to_numpy()


class _Numbered(Generic[T]):
    """Numbers things in the order in which they come."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._numbers: dict[T, int] = {}

    def number(self, item: T) -> int:
        number = self._numbers.setdefault(item, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number
