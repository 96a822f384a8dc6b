"""Decides which samples a cube can take, so that nothing in a request can fail a commit."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.readers.batch import Batch
from streamcube.cube.readers.times.local_times import Fault
from streamcube.cube.store.chunks import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Store
from streamcube.cube.timeline.zones import EARLIEST, LATEST
from streamcube.service.live.ledger import Ledger
from streamcube.service.live.naming import Named, Naming
from streamcube.service.live.newcomers import Newcomers, label_table
from streamcube.service.live.samples import Reason, Receipt, Samples
from streamcube.service.live.turns import Writer, differing
from streamcube.service.live.writers import Writers, with_room

T = TypeVar("T")

_SOURCE = np.dtype([("refusal", "i8"), ("measure", "i8"), ("row", "i8"), ("feed", "i8")])
_NONE = -1
_INFINITE = Reason("infinite value", routine=True, expected=True)
_EXPIRED = Reason("expired: older than keep_raw allows")


@dataclass(frozen=True)
class Admitted:
    readings: Readings
    """Their series are sources."""
    receipt: Receipt


class Admission:
    """For one thread. A *source* is a sender's series, numbered when its key is first seen."""

    def __init__(self, store: Store) -> None:
        self._schema = store.schema
        self._ledgers = Ledger(store, "fields"), Ledger(store, "turns")
        self._naming = Naming(store.schema, self._ledgers[0])
        self._writers = Writers(self._ledgers[1])
        self._known: dict[Hashable, int] = {}
        self._numbers: dict[tuple[int, ...], int] = {}
        self._sources = np.empty(0, _SOURCE)
        self._heard = np.empty(0, bool)
        self._refusals = _Numbered[Reason]()
        self._measures = _Numbered[str]()
        self._rows = _Numbered[tuple[str | None, ...]]()
        self._labels = label_table([], store.schema.labels)
        self._newcomers = Newcomers()

    def admit(self, samples: Samples, snapshot: Snapshot) -> Admitted:
        source = self._sources_of(samples, snapshot)[samples.series]
        refusal, feed = self._sources["refusal"][source], self._sources["feed"][source]
        time, rejected = samples.time, Counter(samples.malformed)
        keep = ~np.isnan(samples.value)

        def reject(bad: np.ndarray, reason: Reason) -> None:
            if count := int(np.count_nonzero(keep & bad)):
                rejected[reason] += count
                keep[bad] = False

        for number, count in Counter(refusal[keep & (refusal != _NONE)].tolist()).items():
            rejected[self._refusals.items[number]] += count
        keep &= refusal == _NONE
        reject(np.isinf(samples.value), _INFINITE)
        reject((time < EARLIEST) | (time > LATEST), Reason(Fault.OUT_OF_RANGE.reason))
        reject(time < snapshot.expired_before, _EXPIRED)
        if samples.ends is not None and (ends := samples.ends & (refusal == _NONE)).any():
            self._writers.end(feed[ends], time[ends])
        if in_the_way := self._writers.claim(feed[keep], time[keep], snapshot):
            clashes = keep & np.isin(feed, list(in_the_way))
            for number, count in Counter(feed[clashes].tolist()).items():
                rejected[self._clash(number, in_the_way[number])] += count
            keep &= ~clashes
        readings = Readings(source, time, samples.value, samples.nanos).keeping(keep)
        return Admitted(readings, Receipt(len(readings), rejected))

    def batches(self, admitted: Sequence[Admitted]) -> Iterator[Batch]:
        """Their readings by measure, in the order sent."""
        readings = Readings.concat([each.readings for each in admitted])
        if new_rows := self._rows.items[len(self._labels) :]:
            added = label_table(new_rows, self._schema.labels)
            self._labels = pa.concat_tables([self._labels, added]).combine_chunks()
        rows = pa.array(self._sources["row"][readings.series]).dictionary_encode()
        labels = self._labels.take(rows.dictionary)
        measures = self._sources["measure"][readings.series]
        readings = replace(readings, series=rows.indices.to_numpy())
        order = np.argsort(measures, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(measures[order])) + 1):
            part, measure = readings[own], self._measures.items[measures[own[0]]]
            yield Batch(measure, labels, part.series, part.time, part.value, part.nanos)

    def save(self) -> None:
        """Call it before committing what was admitted."""
        self._newcomers = Newcomers()
        for ledger in self._ledgers:
            ledger.save()

    def doubt(self) -> None:
        """Check every key against the cube afresh: another writer may have changed it."""
        self._known.clear()
        self._newcomers = Newcomers()

    def count_idle(self) -> tuple[int, int]:
        """How many sources have not been heard since the last call, and how many have."""
        heard = int(self._heard.sum())
        self._heard[:] = False
        return max(len(self._known), len(self._numbers)) - heard, heard

    def _sources_of(self, samples: Samples, snapshot: Snapshot) -> np.ndarray:
        found = list(map(self._known.get, samples.keys))
        if None in found:
            pairs = list(zip(samples.keys, found, strict=True))
            new = self._learn({key: None for key, at in pairs if at is None}, samples, snapshot)
            found = [new[key] if source is None else source for key, source in pairs]
        sources = np.array(found, np.int64)
        self._heard[sources] = True
        return sources

    def _learn(
        self, keys: dict[Hashable, None], samples: Samples, snapshot: Snapshot
    ) -> dict[Hashable, int]:
        sources: dict[Hashable, int] = {}
        named: dict[Hashable, Named] = {}
        for key in keys:
            try:
                sent = samples.read_key(key)
            except ValueError:
                verdict: Named | Reason = Reason("a label is malformed, repeated or not UTF-8")
            else:
                verdict = self._naming.name(sent)
            if isinstance(verdict, Named):
                named[key] = verdict
            else:
                sources[key] = self._known[key] = self._source(verdict, snapshot)
        verdicts = self._newcomers.checked(list(named.values()), snapshot)
        for key, verdict in zip(named, verdicts, strict=True):
            sources[key] = self._source(verdict, snapshot)
            if isinstance(verdict, Named):  # these refusals lapse if something is deleted
                self._known[key] = sources[key]
        return sources

    def _source(self, verdict: Named | Reason, snapshot: Snapshot) -> int:
        if isinstance(verdict, Reason):
            fields = (self._refusals.number(verdict), _NONE, _NONE, _NONE)
        else:
            fields = (
                _NONE,
                self._measures.number(verdict.measure),
                self._rows.number(verdict.levels + verdict.attributes),
                self._writers.feed((verdict.measure, *verdict.levels), verdict.writer, snapshot),
            )
        source = self._numbers.setdefault(fields, len(self._numbers))
        self._sources, self._heard = (with_room(a, source) for a in (self._sources, self._heard))
        self._sources[source] = fields
        return source

    def _clash(self, feed: int, other: Writer) -> Reason:
        (measure, *_), writer = self._writers.describe(feed)
        labels = ", ".join(differing(writer, other))
        return Reason(
            f"{measure!r} comes in several series that differ only in {labels}, which the cube "
            "has no level for, so only one is stored. Add the level, or relabel at the sender"
        )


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
