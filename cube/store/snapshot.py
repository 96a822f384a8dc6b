"""The cube as of one commit."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streamcube.cube.kinds import Authority, Declaration
from streamcube.cube.lookups import LookUp
from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable, Subset
from streamcube.cube.store.files import DataFile, Kind
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.members import NO_MEMBERS, Members, in_any
from streamcube.cube.store.tail import Tail, measures_in, streams_of
from streamcube.cube.timeline.grid import dirty_spans
from streamcube.cube.timeline.spans import FOREVER, Span, hull, is_finite, union


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    members: Members
    latest_offset: int
    """No reading lies further than this into its tick."""
    id: int
    """What the tail knows it by."""
    last_dropped: bytes | None = b""
    """See `last_readings`. None if an earlier format, which kept none, may have dropped some."""

    @property
    def series(self) -> np.ndarray:
        """int32, ascending: the series that have this measure."""
        return self.members.series

    @property
    def joined(self) -> np.ndarray:
        """int64: the start of the first tick whose tree holds each of them."""
        return self.members.joined

    def with_members(self, series: np.ndarray, joined: np.ndarray) -> "Measure":
        return replace(self, members=self.members.including(series, joined))

    def keeping(self, keep: np.ndarray) -> "Measure":
        return replace(self, members=Members.of(self.series[keep], self.joined[keep]))


class Measures(dict[str, Measure]):
    """By name. Commits that change none share one object, and so its indexes."""

    @cached_property
    def names(self) -> dict[int, str]:
        return {measure.id: name for name, measure in self.items()}

    @cached_property
    def members(self) -> Members:
        """Of all measures, with streams in place of ids."""
        ids = sorted(self.names)
        own = [NO_MEMBERS, *(self[self.names[number]].members for number in ids)]
        measures = np.repeat([0, *ids], [len(each.runs) for each in own])
        runs = streams_of(measures[:, None], np.concatenate([each.runs for each in own]))
        return Members(runs, np.concatenate([each.since for each in own]))

    def ids_for(self, names: list[str]) -> dict[str, int]:
        """The cube's own, and unused ones for measures that are new."""
        ids = {name: self[name].id for name in names if name in self}
        if new := [name for name in dict.fromkeys(names) if name not in ids]:
            first = max(self.names, default=-1) + 1
            ids |= {name: first + place for place, name in enumerate(new)}
        return ids


class Files(tuple[DataFile, ...]):
    """Like `Measures`, shared by the commits that only append to the tail."""

    @cached_property
    def by_owner(self) -> dict[tuple[Kind, str], list[DataFile]]:
        """By kind and owner, in time order. Patches are listed with their chunks."""
        file_lists, patches = defaultdict(list), defaultdict(list)
        for file in sorted((file for file in self if file.is_patch), key=attrgetter("variant")):
            patches[file.owner, file.span].append(file)
        for file in (file for file in self if not file.is_patch):
            if file.kind == "readings" and (own := patches.get((file.owner, file.span))):
                file = replace(file, patches=tuple(own))
            file_lists[file.kind, file.owner].append(file)
        for listed in file_lists.values():
            listed.sort(key=attrgetter("span"))
        return dict(file_lists)

    @cached_property
    def chunks(self) -> list[DataFile]:
        """Of all measures, with their patches."""
        return [f for (kind, _), own in self.by_owner.items() if kind == "readings" for f in own]

    @cached_property
    def states(self) -> dict[tuple[str, str], list[DataFile]]:
        """By table and measure, in time order."""
        states = defaultdict(list)
        for (kind, table), listed in self.by_owner.items():
            for file in listed if kind == "states" else ():
                states[table, file.measure].append(file)
        return dict(states)


class Dirty(NamedTuple):
    """Readings changed in `span`; or, if `shape_only`, just the shape of the tree did."""

    version: int
    measure: str
    span: Span
    shape_only: bool
    of_log: bool = False
    """If so, `measure` names an event log, which gained events; or, if `shape_only`, a rule whose
    episodes changed."""


@dataclass(frozen=True)
class Log:
    """An event log."""

    name: str
    newest: int
    """The time of the newest event that was not far ahead of the clock."""


@dataclass(frozen=True)
class Schedule:
    every: str
    fallback_accuracy: int | None = None
    """The accuracy that its owner allows for a run that has fallen behind."""
    watermark: int = -FOREVER
    """As of its last run."""
    log_stops: dict[str, int] = field(default_factory=dict)
    """For each event log, where the events ended that its last run could see."""


@dataclass(frozen=True)
class Table:
    """A materialized view or query."""

    name: str
    spec: dict[str, Any]
    version: int
    """The commit that it read. It is valid outside what later commits dirtied."""
    extent: Span
    """Where its rows could lie at that commit."""
    schedule: Schedule | None = None
    naming: str = ""
    """How its series were named at that commit."""


@dataclass(frozen=True)
class Rule:
    """It also owns the event log of its name."""

    name: str
    spec: dict[str, Any]
    reads: list[str]
    """The tables, logs and rules that it names, in lower case."""
    version: int = field(default=0, compare=False)
    """The commit that it last read."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    folder: Folder
    schema: Schema
    format_version: int
    version: int
    series: SeriesTable
    measures: Measures
    files: Files
    """As stored. `files_of` adds the tail."""
    dirty: tuple[Dirty, ...]
    tables: dict[str, Table]
    logs: dict[str, Log]
    dirty_logs: tuple[Dirty, ...]
    newest: int
    """The time of the newest reading, as far as the clock has come."""
    expired_before: int
    """Earlier readings have expired: they cannot be read, added or changed."""
    dropped_before: int
    """Expired readings from here on are held back, for tables that may still need them."""
    forgotten_before: int = -FOREVER
    """Earlier synopses have expired too."""
    tail: Tail = field(default_factory=Tail)
    fields: dict[str, tuple[str, str] | None] = field(default_factory=dict)
    """Measures that an earlier format named after a bare field of InfluxDB's, or may have."""
    is_settled: bool = False
    rules: dict[str, Rule] = field(default_factory=dict)
    declared: dict[tuple[str, Authority], Declaration] = field(default_factory=dict)
    """What each authority has declared of each measure."""
    is_trusting: bool = False
    lookup: LookUp = field(default_factory=LookUp)
    edited_version: int = 0
    """The last commit that deleted or moved readings."""
    awaits_counters: bool = False
    """Whether a counter's newest reading is left out if it is a fall: it may be a lone low one."""
    horizon: int = -FOREVER
    """Where `expired_before` really lies, if `on_disk` has moved it."""
    present: Subset | None = None
    """If given, views are planned for just these series: see `views.presence`."""
    _extents: dict[str, Span] = field(default_factory=dict, init=False)
    _with_tail: dict[str, list[DataFile]] = field(default_factory=dict, init=False)

    @property
    def versions_read(self) -> set[int]:
        """The commits since which a table or rule must be told what has changed."""
        return {t.version for t in self.tables.values()} | {r.version for r in self.rules.values()}

    def settled(self) -> "Snapshot":
        """As schedules and rules see it: cells that ended by the watermark, and events up to it."""
        return self if self.is_settled else self._settled

    @cached_property
    def _settled(self) -> "Snapshot":
        return replace(self, is_settled=True)

    @cached_property
    def trusting(self) -> "Snapshot":
        """Plans on this do not look for damage first. It is for callers that can plan again."""
        return replace(self, is_trusting=True)

    def on_disk(self) -> "Snapshot":
        """With the expired readings that are held back for tables and rules."""
        if self.expired_before == self.dropped_before:
            return self
        return replace(self, expired_before=self.dropped_before, horizon=self.expired_before)

    def damaged(self, files: Iterable[DataFile]) -> list[DataFile]:
        """Those of these files that a plan must do without."""
        return [] if self.is_trusting else [f for f in files if not f.seems_intact(self.folder)]

    @property
    def until(self) -> int:
        """Only cells that have ended by this time can be seen."""
        return self.watermark if self.is_settled else FOREVER

    def log_span(self, log: Log) -> Span:
        """The events that can be seen."""
        stop = self.watermark_behind(log.newest) if self.is_settled else FOREVER
        return Span(-FOREVER, stop + is_finite(stop))

    @property
    def watermark(self) -> int:
        return self.watermark_behind(self.newest)

    @property
    def seam(self) -> int:
        """Where a horizon that was pulled back cuts a block, and perhaps a cuboid's pane.

        The pane's state from before it is kept, and what follows gets a state of its own.
        """
        time = self.dropped_before
        return -FOREVER if time == self.schema.block_floor(time) else time

    def from_seam(self) -> "Snapshot":
        """As if the readings began there, for work that could otherwise never get past it."""
        if not is_finite(seam := self.seam):
            return self
        kept = (file for file in self.files if file.kind != "synopses" or file.span.start >= seam)
        return replace(self, files=Files(kept))

    def watermark_behind(self, newest: int) -> int:
        """Readings have one watermark, and each event log has its own."""
        return newest - self.schema.lateness.nominal if is_finite(newest) else -FOREVER

    def find_log(self, name: str) -> Log | None:
        """SQL ignores case, so names do too."""
        return next((g for g in self.logs.values() if g.name.casefold() == name.casefold()), None)

    def log_dirtied(self, log: str, since: int, *, episodes: bool = False) -> list[Span]:
        """With `episodes`, also where those of the rule of that name have changed."""
        own = (d for d in self.dirty_logs if d.version > since and d.measure == log)
        return union(d.span for d in own if episodes or not d.shape_only)

    @cached_property
    def in_use(self) -> np.ndarray:
        """Which series have any measure. One that was deleted keeps its id."""
        return in_any((own.members for own in self.measures.values()), len(self.series))

    def is_tagged(self, measure: str) -> bool:
        """Whether its series lie below the last level."""
        series = self.measures[measure].series
        return not self.schema.levels or bool(self.series.has_tags[series].any())

    @cached_property
    def declarations(self) -> dict[str, Declaration]:
        found: dict[str, Declaration] = {}
        for (measure, _), declaration in sorted(self.declared.items()):
            found[measure] = declaration.over(found.get(measure, declaration))
        return found

    @cached_property
    def defined(self) -> list[str]:
        """The measures that are worked out from others."""
        return [name for name, own in self.declarations.items() if own.definition]

    @cached_property
    def measure_names(self) -> Collection[str]:
        """Both stored and defined ones, in order."""
        return (
            dict.fromkeys(sorted([*self.measures, *self.defined]))
            if self.defined
            else self.measures
        )

    def files_of(self, kind: Kind, owner: str) -> list[DataFile]:
        """In time order. The readings of one measure never overlap, nor do its synopses."""
        stored = self.stored(kind, owner)
        if kind != "readings" or not self.tail.parts or owner not in self.measures:
            return stored
        if owner not in self._with_tail:
            self._with_tail[owner] = self.tail.laid_over(owner, self.measures[owner].id, stored)
        return self._with_tail[owner]

    def stored(self, kind: Kind, owner: str) -> list[DataFile]:
        """Like `files_of`, without the tail."""
        return self.files.by_owner.get((kind, owner), [])

    @property
    def readings(self) -> int:
        stored = sum(file.rows for file in self.files.chunks)
        return stored + self.tail.added

    def extent(self, measure: str) -> Span:
        """A span that holds every reading of the measure of which anything is left."""
        if measure not in self._extents:
            expired = Span(-FOREVER, self.dropped_before)
            spans = [file.span & expired for file in self.files_of("synopses", measure)]
            spans += [file.span for file in self.files_of("readings", measure)]
            if is_finite(self.forgotten_before):
                forgotten = expired & Span(-FOREVER, self.forgotten_before)
                file_lists = (self.files.states.get((name, measure), ()) for name in self.tables)
                spans += [file.span & forgotten for listed in file_lists for file in listed]
            self._extents[measure] = hull(spans)
        return self._extents[measure]

    def touched(self, since: int) -> set[str]:
        """The measures that later commits have changed."""
        streams = [part.readings.series for part in self.tail.since(since)]
        ids = np.unique(measures_in(np.concatenate(streams))).tolist() if streams else []
        names = {dirty.measure for dirty in self.dirty if dirty.version > since}
        return names | {self.measures.names[number] for number in ids}

    def dirtied(self, measure: str, since: int, *, shapes: bool) -> list[Span]:
        entries = self._dirty_by_measure.get(measure, ())
        spans = [d.span for d in entries if d.version > since and (shapes or not d.shape_only)]
        if self.tail.parts and self.tail.parts[-1].version > since and measure in self.measures:
            readings, versions = self.tail.of(self.measures[measure].id)
            if len(times := readings.time[versions.searchsorted(since, "right") :]):
                spans += dirty_spans(self.schema.ticks, self.schema.ticks.index(times))
        return union(spans)

    def first_change(self, since: int, *, shapes: bool) -> int:
        """The earliest time that a later commit has changed, in any measure."""
        entries = (d for d in self.dirty if d.version > since and (shapes or not d.shape_only))
        appended = min((part.span.start for part in self.tail.since(since)), default=FOREVER)
        return min([self.schema.ticks.floor(appended), *(dirty.span.start for dirty in entries)])

    @cached_property
    def _dirty_by_measure(self) -> dict[str, list[Dirty]]:
        entries = defaultdict(list)
        for dirty in self.dirty:
            entries[dirty.measure].append(dirty)
        return entries
