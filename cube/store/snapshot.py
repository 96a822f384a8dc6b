"""The cube as of one commit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable
from streamcube.cube.store.files import DataFile, Kind
from streamcube.cube.timeline.spans import FOREVER, Span, hull, is_finite, union


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    series: np.ndarray
    """int32, ascending: the series that have this measure."""
    joined: np.ndarray
    """int64: the start of the first tick whose tree holds each of them."""
    latest_offset: int
    """No reading lies further than this into its tick."""


class Dirty(NamedTuple):
    """Readings changed in `span`; or, if `shape_only`, just the shape of the tree did."""

    version: int
    measure: str
    span: Span
    shape_only: bool
    of_log: bool = False
    """If so, `measure` names an event log, which gained events."""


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


@dataclass(frozen=True)
class Rule:
    """It also owns the event log of its name."""

    name: str
    spec: dict[str, Any]
    reads: list[str]
    """The tables, logs and rules that it names, in lower case."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    folder: Path
    schema: Schema
    format_version: int
    version: int
    series: SeriesTable
    measures: dict[str, Measure]
    files: tuple[DataFile, ...]
    dirty: tuple[Dirty, ...]
    tables: dict[str, Table]
    logs: dict[str, Log]
    dirty_logs: tuple[Dirty, ...]
    newest: int
    """The time of the newest reading that was not far ahead of the clock."""
    expired_before: int
    """Earlier readings have expired: they cannot be read, added or changed."""
    dropped_before: int
    """Expired readings from here on are held back, for tables that may still need them."""
    is_settled: bool = False
    rules: dict[str, Rule] = field(default_factory=dict)
    is_trusting: bool = False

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

    def watermark_behind(self, newest: int) -> int:
        """Readings have one watermark, and each event log has its own."""
        return newest - self.schema.lateness.nominal if is_finite(newest) else -FOREVER

    def find_log(self, name: str) -> Log | None:
        """SQL ignores case, so names do too."""
        return next((g for g in self.logs.values() if g.name.casefold() == name.casefold()), None)

    def log_dirtied(self, log: str, since: int) -> list[Span]:
        return union(d.span for d in self.dirty_logs if d.version > since and d.measure == log)

    @cached_property
    def in_use(self) -> np.ndarray:
        """Which series have any measure. One that was deleted keeps its id."""
        in_use = np.zeros(len(self.series), dtype=bool)
        for measure in self.measures.values():
            in_use[measure.series] = True
        return in_use

    def files_of(self, kind: Kind, owner: str) -> list[DataFile]:
        """In time order. The readings of one measure never overlap, nor do its synopses."""
        return self._shelves.get((kind, owner), [])

    def extent(self, measure: str) -> Span:
        """A span that holds every reading of the measure, expired or not."""
        if measure not in self._extents:
            expired = Span(-FOREVER, self.dropped_before)
            spans = [file.span & expired for file in self.files_of("synopses", measure)]
            spans += [file.span for file in self.files_of("readings", measure)]
            self._extents[measure] = hull(spans)
        return self._extents[measure]

    @cached_property
    def _extents(self) -> dict[str, Span]:
        return {}

    def dirtied(self, measure: str, since: int, *, shapes: bool) -> list[Span]:
        return union(
            dirty.span
            for dirty in self.dirty
            if dirty.version > since
            and dirty.measure == measure
            and (shapes or not dirty.shape_only)
        )

    @cached_property
    def _shelves(self) -> dict[tuple[Kind, str], list[DataFile]]:
        shelves = defaultdict(list)
        for file in self.files:
            shelves[file.kind, file.owner].append(file)
        for shelf in shelves.values():
            shelf.sort(key=attrgetter("span"))
        return shelves
