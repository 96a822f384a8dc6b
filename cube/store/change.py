"""Everything that one commit does, gathered first so that it can be applied whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from streamcube.cube.kinds import Authority, Declaration
from streamcube.cube.lookups import LookUp
from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable
from streamcube.cube.store.alerts import RuleUpdate
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.members import NO_MEMBERS
from streamcube.cube.store.snapshot import Dirty, Files, Log, Measure, Measures, Snapshot, Table
from streamcube.cube.store.tail import Part, Tail
from streamcube.cube.timeline.spans import FOREVER, Span, clip, hull, union


@dataclass
class Change:
    base: Snapshot
    added: list[DataFile] = field(default_factory=list)
    removed: set[DataFile] = field(default_factory=set)
    discarded: set[str] = field(default_factory=set)
    """The paths of added files that a later step replaced."""
    dirty: list[Dirty] = field(default_factory=list)
    series: SeriesTable | None = None
    relabelled: list[int] = field(default_factory=list)
    """Ids of old series whose attributes differ in `series`."""
    measures: dict[str, Measure | None] = field(default_factory=dict)
    """None removes the measure; likewise for `tables` and `logs`."""
    tables: dict[str, Table | None] = field(default_factory=dict)
    logs: dict[str, Log | None] = field(default_factory=dict)
    rules: dict[str, RuleUpdate | None] = field(default_factory=dict)
    dirty_logs: list[Dirty] = field(default_factory=list)
    marks: dict[str, int] = field(default_factory=dict)
    """New values of the snapshot's `newest`, `edited_version` and `..._before` times."""
    schema: Schema | None = None
    declared: dict[tuple[str, Authority], Declaration | None] = field(default_factory=dict)
    fields: dict[str, tuple[str, str] | None] | None = None
    """All of the snapshot's `fields`, if any differs."""
    lookup: LookUp | None = None
    cleared_parts: int = 0
    """So many of the tail's parts go, from its start."""
    appended: Part | None = None
    is_overtaken: bool = False
    """See `catch_up`."""

    @property
    def empty(self) -> bool:
        return self == Change(self.base)

    def swap(self, old: Iterable[DataFile], new: Iterable[DataFile] = ()) -> None:
        new = [layer for file in new for layer in file.layers]
        if not (old := {layer for file in old for layer in file.layers}):
            self.added += new
            return
        self.removed |= old.difference(self.added)
        self.discarded |= {file.path for file in old.intersection(self.added)}
        self.added = [file for file in self.added if file not in old] + new

    def cut_out(self, files: Iterable[DataFile], spans: list[Span]) -> None:
        """Make these files current only outside `spans`."""
        cut = [file for file in files if any(file.span.overlaps(span) for span in spans)]
        self.swap(cut, [left for file in cut for left in file.outside(spans)])

    def mark_dirty(self, measure: str, spans: Iterable[Span], *, shape_only: bool = False) -> None:
        version = self.base.version + 1
        self.dirty += [Dirty(version, measure, span, shape_only) for span in spans]

    def mark_log_dirty(self, log: str, spans: Iterable[Span], *, shape_only: bool = False) -> None:
        version = self.base.version + 1
        self.dirty_logs += [Dirty(version, log, span, shape_only, of_log=True) for span in spans]

    def invalidate(self, measure: str, spans: list[Span], *, shape_only: bool = False) -> None:
        """Record that readings, or just the tree's shape, changed, and withdraw synopses there."""
        unexpired = Span(self.base.expired_before, FOREVER)  # all that a table can redo
        self.mark_dirty(measure, clip(union(spans), unexpired), shape_only=shape_only)
        self.withdraw_blocks(measure, spans)

    def withdraw_blocks(self, measure: str, spans: list[Span]) -> None:
        """Leave the synopses over these spans to be built again, where the readings are there."""
        blocks = self._blocks_over(spans)
        added = [file for file in self.added if (file.kind, file.owner) == ("synopses", measure)]
        self.cut_out([*self.kept(self.base.files_of("synopses", measure)), *added], blocks)

    def _blocks_over(self, spans: list[Span]) -> list[Span]:
        blocks = union(self.base.schema.blocks_over(span) for span in spans)
        return clip(blocks, Span(self.base.dropped_before, FOREVER))

    def withdraw_synopses(self, files: Iterable[DataFile], since: int) -> None:
        """Leave what these files hold from `since` on to be built again."""
        paths = {file.path for file in files} - {""}
        current = [file for file in self.preview().files if file.path in paths]
        self.cut_out(current, [Span(since, FOREVER)])

    def kept(self, files: Iterable[DataFile]) -> list[DataFile]:
        """Those that are not removed."""
        paths = {file.path for file in self.removed}  # far quicker to look up than whole files
        return [
            file for file in files if file.path not in paths or file.layers[0] not in self.removed
        ]

    def admit(
        self, name: str, id: int, series: np.ndarray, first_ticks: np.ndarray, latest_offset: int
    ) -> None:
        """Add these series to a measure, from the ticks that start at these times.

        A new series joins the tree after the ticks already stored, or at its own first reading.
        """
        if (old := self.measures.get(name) or self.base.measures.get(name)) is None:
            empty = Measure(name, NO_MEMBERS, latest_offset, id)
            self.measures[name] = empty.with_members(series, np.full(len(series), -FOREVER))
            return
        before = old.members.joined_at(series)
        new = replace(old, latest_offset=max(latest_offset, old.latest_offset))
        if (moved := first_ticks < before).any():
            joined, before, stored_until = first_ticks[moved], before[moved], self._stop_of(old)
            joined[(before == FOREVER) & (joined > stored_until)] = stored_until
            reshaped = Span(int(joined.min()), min(int(before.max()), stored_until))
            self.invalidate(name, [reshaped], shape_only=True)
            self.measures[name] = new.with_members(series[moved], joined)
        elif latest_offset > old.latest_offset:
            self.measures[name] = new

    def _stop_of(self, measure: Measure) -> int:
        """Where its stored ticks end. Its `extent` would go through all of the tail."""
        stored = replace(self.base, tail=Tail()).extent(measure.name)
        return self.base.schema.ticks.ceil(hull([stored, self.base.tail.last_of(measure.id)]).stop)

    def measures_after(self) -> Measures:
        if not self.measures:
            return self.base.measures
        measures = {**self.base.measures, **self.measures}
        return Measures({name: measure for name in sorted(measures) if (measure := measures[name])})

    def declare(self, measure: str, declaration: Declaration) -> None:
        """What it leaves open stays as the same authority last had it."""
        key = measure, declaration.authority
        old = self.declared.get(key) or self.base.declared.get(key)
        if old is None or declaration.over(old) != old:
            self.declared[key] = declaration.over(old or declaration)

    def catch_up(self, latest: Snapshot) -> None:
        """Move a change that alters no reading on to a commit that has only appended some.

        It is overtaken if they have withdrawn a synopsis that it replaces, or lie in time that it
        lets expire.
        """
        since, self.base = self.base.version, latest
        later, horizon = latest.tail.since(since), self.marks.get("expired_before", -FOREVER)
        replaced = {file for file in self.removed if file.kind == "synopses"}
        self.is_overtaken = any(part.span.start < horizon for part in later) or bool(
            replaced and replaced.difference(latest.files)
        )
        if not later:
            return
        built = Files(file for file in self.added if file.kind == "synopses")
        for (_, name), files in built.by_owner.items():
            if name in latest.measures:
                # Old spans may be listed as new, and what expires cannot be built again.
                spans = clip(latest.dirtied(name, since, shapes=True), Span(horizon, FOREVER))
                self.cut_out(files, self._blocks_over(spans))
        for name, measure in self.measures.items():
            assert measure is not None
            self.measures[name] = replace(latest.measures[name], last_dropped=measure.last_dropped)
        if self.appended is not None:  # what a flush left must stay under the later readings
            left = Tail((self.appended, *later))
            self.appended = Part(latest.version + 1, left.distinct(), left.added)
            self.cleared_parts = len(latest.tail.parts)

    def preview(self) -> Snapshot:
        """The base as it would be with this change, for the steps that build on it."""
        base = self.base
        tables = base.tables | self.tables
        return replace(
            base,
            schema=self.schema or base.schema,
            tail=base.tail.changed(self.cleared_parts, self.appended),
            series=self.series or base.series,
            measures=self.measures_after(),
            tables={name: table for name, table in tables.items() if table},
            files=Files((*self.kept(base.files), *self.added)),
            dirty=(*base.dirty, *self.dirty),
            logs={name: log for name, log in (base.logs | self.logs).items() if log},
            declared={key: own for key, own in (base.declared | self.declared).items() if own},
            dirty_logs=(*base.dirty_logs, *self.dirty_logs),
            **self.marks,  # type: ignore[arg-type]
        )
