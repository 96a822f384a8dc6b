"""Carries a cuboid's expired states along with a move.

A state is filed under a series of its group. Where a whole group moves or goes, its states get
another key or are dropped. Where a group splits, the groups concerned are computed again.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcube.cube.editing.moves import Move, Stays
from streamcube.cube.editing.rebuilding import Rebuilder
from streamcube.cube.series import first_rows
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DamagedFile, DataFile, Workspace, overlapping
from streamcube.cube.store.parts import read_part, write_part
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.store.synopses import NOBODY
from streamcube.cube.timeline.spans import FOREVER, NEVER, Span, clip, cut_at, hull, union
from streamcube.cube.views import cuboids
from streamcube.cube.views.cuboids import Breakdown, Cuboid
from streamcube.cube.views.groups import Grouping, Groups
from streamcube.cube.views.selection import Selection


@dataclass(frozen=True, eq=False)
class Regrouping:
    """A query's groups before a move and after it."""

    move: Move
    after: Snapshot
    selections: tuple[Selection, Selection]
    by: Grouping

    @cached_property
    def old(self) -> Groups:
        """Not just of series in use: the one that stands for a group may have been deleted."""
        before = self.move.before
        return Groups.of(before.series, self.selections[0].labelled_in(before), self.by)

    @cached_property
    def new(self) -> Groups:
        return Groups.of(self.after.series, self.selections[1].series_in(self.after), self.by)

    @cached_property
    def is_reshaped(self) -> bool:
        """Whether series that stay as they are may stand for other groups, in any measure."""
        old, new = ((own.include, own.exclude) for own in self.selections)
        attributes = self.after.schema.attributes
        by = self.by if isinstance(self.by, tuple) else () if self.by is None else attributes
        used = {*by, *(label for own in old for label, _ in own)}
        # One that goes out of use may come back with other attributes, so it must stand for none.
        was_in_use = self.move.before.in_use
        has_left = was_in_use > self.after.in_use[: len(was_in_use)]
        may_differ = bool(len(self.move.recast) or has_left.any())
        return old != new or (may_differ and not used.isdisjoint(attributes))

    @property
    def changes_all(self) -> bool:
        """Whether it also bears on the series that the move leaves as they are."""
        return self.is_reshaped or bool(self.move.renamed)

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """The query's measures that the move bears on, each with those that it is made of."""
        before, renamed = self.move.before, self.move.renamed
        names = {*self.move.measures, *(before.measures.keys() & renamed.values())}
        names |= set(self.selections[0].measures_in(before) if self.is_reshaped else ())
        found = defaultdict(list)
        for name in sorted(names):
            if self.selections[0].takes(name) or self.selections[1].takes(renamed.get(name, name)):
                found[renamed.get(name, name)].append(name)
        return dict(found)

    def is_only_renamed(self, measure: str) -> bool:
        source, *others = self.sources[measure]
        return source != measure and not others and self.selections[0].takes(source)

    def groups_of(self, source: str, stays: Stays) -> tuple[np.ndarray, np.ndarray]:
        """The group of each before and after, or -1."""
        old = self.old.of_series[stays.series]
        new = np.where(stays.to == NOBODY, -1, self.new.of_series[stays.to])
        return old if self.selections[0].takes(source) else np.full_like(old, -1), new

    def expired_changes(self, measure: str) -> Span:
        """Holds the expired readings that the query now sees otherwise."""
        move, spans = self.move, []
        if move.before.expired_before == -FOREVER or self.is_only_renamed(measure):
            return NEVER
        for source in self.sources[measure]:
            if self.changes_all or not move.expired_changes(source).empty:
                stays = move.expired(source).within(self.selections[0].span)
                old, new = self.groups_of(source, stays)
                is_changed = move.changes(stays) | self.changes_all
                spans.append(stays.where(is_changed & ((old >= 0) | (new >= 0))).span)
        return hull(spans)


class _PaneRange(NamedTuple):
    """Whole panes, in which each old group's states go one way."""

    span: Span
    keys: dict[str, tuple[np.ndarray, np.ndarray]]
    """For each source: its old groups, ascending, and the new group of each."""
    redone: list[Span]
    groups: np.ndarray
    """The new groups that are computed again there."""


class Regrouper:
    def __init__(self, regrouping: Regrouping, cuboid: Cuboid, since: int = -FOREVER) -> None:
        """`cuboid` is as it will be, and has states from `since` on."""
        self._since = since
        self._regrouping, self._cuboid, self._move = regrouping, cuboid, regrouping.move
        self._stretches = {measure: self._plan(measure) for measure in regrouping.sources}

    @property
    def rebuilds(self) -> bool:
        return any(stretch.redone for own in self._stretches.values() for stretch in own)

    def apply(self, change: Change, session: Session) -> None:
        """The session must see only tables that are true already."""
        self._rewrite(change, session, self._carry_breakdown(change, session))

    def _carry_breakdown(self, change: Change, session: Session) -> list[DataFile]:
        """Gives its new files. A move that it cannot follow is refused, as later ones need it."""
        breakdown = Breakdown.of(self._cuboid)
        if files := breakdown.files(self._move.before):
            by_series = replace(self._regrouping, by=None)
            try:
                Regrouper(by_series, breakdown, files[0].span.start)._rewrite(change, session, [])
            except DamagedFile:
                change.swap(breakdown.files(change.preview()))
        return breakdown.files(change.preview()) if files else []

    def _rewrite(self, change: Change, session: Session, breakdown: list[DataFile]) -> None:
        tasks, work, states_of = [], 0, partial(self._cuboid.states_of, self._move.before)
        for measure, stretches in self._stretches.items():
            file_lists = {name: states_of(name) for name in self._regrouping.sources[measure]}
            files = [file for listed in file_lists.values() for file in listed]
            if measure not in file_lists:  # left by a namesake that was deleted
                change.swap(states_of(measure))
            if self._regrouping.is_only_renamed(measure):
                change.swap(files, [replace(file, measure=measure) for file in files])
                continue
            is_gone = measure not in self._regrouping.after.measures
            change.swap(file for file in files if is_gone or file.measure != measure)
            if is_gone:
                continue
            change.cut_out(file_lists.get(measure, []), [stretch.span for stretch in stretches])
            for stretch in stretches:
                own = overlapping(files, stretch.span)
                tasks += self._tasks(session, measure, stretch, own, breakdown)
                work += sum(file.rows_in(stretch.span) for file in own)
        written = session.executor.run(tasks, "Regrouping cuboids", work=work, share=0.3)
        change.swap([], [file for file in written if file is not None])

    def _plan(self, measure: str) -> list[_PaneRange]:
        regrouping, move, windows = self._regrouping, self._move, self._cuboid.windows
        changed = regrouping.expired_changes(measure)
        if changed.empty or measure not in regrouping.after.measures:
            return []
        if not (regrouping.changes_all or move.is_moving(measure).any()):
            return []
        region = windows.panes_over(changed) & Span(self._since, FOREVER)
        ends, stays = list[int](), {}
        for name in regrouping.sources[measure]:
            ends += move.span_in(name)
            every = Stays.concat([move.expired(name), move.unexpired(name)])
            stays[name] = every.within(self._cuboid.view.selection.span)
        edges = {*map(windows.pane_floor, ends), *map(windows.pane_ceil, ends)}
        return [self._stretch(span, stays) for span in cut_at([region], edges)]

    def _stretch(self, span: Span, stays: dict[str, Stays]) -> _PaneRange:
        keys, redone, groups, ways = {}, list[Span](), set[int](), []
        for source, own in stays.items():
            own = own.within(span)
            way = _Ways.of(*self._regrouping.groups_of(source, own), own)
            # The longest way out of each group is taken for all of it. Any other is a split.
            is_main = way.is_longest() & (way.old >= 0)
            keys[source] = way.old[is_main], way.new[is_main]
            is_split = ~is_main & ((way.old >= 0) | (way.new >= 0))
            redone += way.spans(is_split)
            is_redone = is_split | (is_main & np.isin(way.old, way.old[is_split]))
            groups.update(way.new[is_redone].tolist())
            ways.append(way)
        if not self._cuboid.merges_series:
            way = _Ways(*map(np.concatenate, zip(*ways, strict=True)))
            for group in np.flatnonzero(np.bincount(way.new + 1)[1:] > 1).tolist():
                panes = sorted(map(self._cuboid.windows.panes_over, way.spans(way.new == group)))
                shared = [one & hull(panes[:place]) for place, one in enumerate(panes) if place]
                if shared := union(shared):
                    redone += shared
                    groups.add(group)
        redone = clip(union(map(self._cuboid.windows.panes_over, union(redone))), span)
        groups.discard(-1)
        return _PaneRange(span, keys, redone if groups else [], np.array(sorted(groups), np.int64))

    def _tasks(
        self,
        session: Session,
        measure: str,
        stretch: _PaneRange,
        files: list[DataFile],
        breakdown: list[DataFile],
    ) -> list[partial[DataFile | None]]:
        snapshot, new, rebuilder = session.snapshot, self._regrouping.new, None
        if stretch.redone:
            is_redone = np.isin(new.of_series, stretch.groups)
            groups = replace(new, of_series=np.where(is_redone, new.of_series, np.int32(-1)))
            rebuilder = Rebuilder.of(
                snapshot, self._cuboid, groups, measure, stretch.redone, breakdown
            )
        spans = clip(union([*(file.span for file in files), *stretch.redone]), stretch.span)
        edges = {snapshot.seam, *(file.span.start for file in files)}
        rekeyer = _Rekeyer(
            self._cuboid,
            measure,
            stretch,
            self._regrouping.old.of_series,
            new,
            self._move.to,
            self._move.span_in(next(iter(stretch.keys))),
            snapshot.series.hierarchy[0],
        )
        write = partial(rekeyer.write, session.workspace)
        return [
            partial(write, overlapping(files, span), rebuilder and rebuilder.within(span), span)
            for span in cut_at(spans, edges)
        ]


class _Ways(NamedTuple):
    """Each distinct pair of an old group and a new one, and when readings go that way."""

    old: np.ndarray
    new: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def of(cls, old: np.ndarray, new: np.ndarray, stays: Stays) -> "_Ways":
        pairs, way = np.unique(np.array([old, new], np.int64), axis=1, return_inverse=True)
        start, stop = (np.full(pairs.shape[1], end) for end in (FOREVER, -FOREVER))
        np.minimum.at(start, way.ravel(), stays.start)
        np.maximum.at(stop, way.ravel(), stays.stop)
        return cls(pairs[0], pairs[1], start, stop)

    def is_longest(self) -> np.ndarray:
        """Of the ways out of its old group."""
        order = np.lexsort((self.start - self.stop, self.old))
        return np.isin(np.arange(len(order)), order[first_rows(self.old[order])])

    def spans(self, chosen: np.ndarray) -> list[Span]:
        return list(map(Span, self.start[chosen].tolist(), self.stop[chosen].tolist()))


@dataclass(frozen=True, eq=False)
class _Rekeyer:
    cuboid: Cuboid
    measure: str
    stretch: _PaneRange
    old_group_of: np.ndarray
    groups: Groups
    to: np.ndarray
    moving: Span
    order: np.ndarray

    def write(
        self, workspace: Workspace, files: list[DataFile], rebuilder: Rebuilder | None, span: Span
    ) -> DataFile | None:
        parts = [
            self._kept(read_part(workspace.folder, file, span), file.measure) for file in files
        ]
        if rebuilder is not None:
            states = rebuilder.states()
            states = replace(states, time=np.maximum(states.time, span.start))  # after a seam
            order, approximate = self.order.astype(np.int32), self.cuboid.view.accuracy is not None
            parts.append(cuboids.to_table(states, self.groups, order, approximate=approximate))
        columns = parts[0].schema
        table = pa.concat_tables(part.select(columns.names).cast(columns) for part in parts)
        if not len(table):
            return None
        file = write_part(workspace, "states", self.cuboid.table.name, span, table.sort_by("time"))
        return replace(file, measure=self.measure, variant=self.cuboid.variant)

    def _kept(self, states: pa.Table, source: str) -> pa.Table:
        (old, new), time = self.stretch.keys[source], states["time"].to_numpy().view(np.int64)
        stored = self.old_group_of[states["series"].to_numpy()]
        places = old.searchsorted(stored)
        # A group with no readings left has states only if they were out of date already.
        group = np.where(np.append(old, -1)[places] == stored, np.append(new, -1)[places], -1)
        is_redone = np.searchsorted(np.ravel(self.stretch.redone), time, side="right") % 2 == 1
        stays = (group >= 0) & ~(is_redone & np.isin(group, self.stretch.groups))
        states = states.filter(stays)
        columns = {"series": pa.array(self.groups.member[group[stays]])}
        for end in ("first", "last") if "first" in states.column_names else ():
            series = states[f"{end}_series"].fill_null(0).to_numpy()
            has_moved = self.moving.holds(states[f"{end}_time"].fill_null(0).to_numpy())
            moved = np.where(has_moved & (self.to[series] != NOBODY), self.to[series], series)
            columns[f"{end}_series"] = pa.array(moved, mask=states[end].is_null().to_numpy())
        for name, column in columns.items():
            states = states.set_column(states.column_names.index(name), name, column)
        return states
