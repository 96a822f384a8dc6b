"""Cuboids: the states of a materialized view's scans, and when they serve another view."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from streamcube.cube.series import SeriesTable
from streamcube.cube.specs import from_json
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.snapshot import Snapshot, Table
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import FOREVER, Span, clip, subtract, union
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views.aggregates import Accumulator
from streamcube.cube.views.aggregates.basic import BASIC, Sum
from streamcube.cube.views.groups import Grouping, Groups
from streamcube.cube.views.lowering import scans_of
from streamcube.cube.views.spec import ALL, ViewSpec
from streamcube.cube.views.states import States

KEPT_AS_CUBOIDS = ("view", "profile")
_SERIES_COLUMNS = ("first_series", "last_series")


def to_table(states: States, groups: Groups, order: np.ndarray, *, approximate: bool) -> pa.Table:
    """States as they are stored. Groups and positions shift as series join, so ids stand in."""
    columns = {
        "time": pa.array(states.time, pa.timestamp("us", "UTC")),
        "series": pa.array(groups.member[states.group]),
    }
    for accumulator, data in states.data.items():
        is_lost = np.isnan(data[:, 0])
        for field, name in enumerate(accumulator.columns(approximate=approximate)):
            if name not in columns:
                values = data[:, field]
                values = order[values.astype(np.int64)] if name in _SERIES_COLUMNS else values
                columns[name] = pa.array(values, mask=is_lost if is_lost.any() else None)
    return pa.table(columns)


def from_table(
    table: pa.Table, accumulator: Accumulator, position: np.ndarray, *, approximate: bool
) -> np.ndarray:
    columns = accumulator.columns(approximate=approximate)
    data = np.zeros((len(table), accumulator.width))
    for field, name in enumerate(columns):
        values = (table[name].fill_null(0) if table[name].null_count else table[name]).to_numpy()
        data[:, field] = position[values] if name in _SERIES_COLUMNS else values
    if table[columns[-1]].null_count:
        data[table[columns[-1]].is_null().to_numpy(), 0] = np.nan
    return data


@dataclass(frozen=True)
class Cuboid:
    """The stored states of one scan of a table."""

    table: Table
    variant: int
    view: ViewSpec
    windows: Windows
    """Those whose panes hold the states."""

    @property
    def accumulators(self) -> tuple[Accumulator, ...]:
        """The basic ones, and the view's own if its panes can be kept."""
        if self.view.accuracy is not None:
            return (Sum(),)
        own = self.view.base.aggregate.accumulator
        is_added = own not in BASIC and (
            own.is_mergeable or _has_whole_cells(self.view, self.windows)
        )
        return (*BASIC, own) if is_added else BASIC

    @property
    def holds_own_cells(self) -> bool:
        return self.view.base.aggregate.accumulator in self.accumulators

    @property
    def first_rollup(self) -> ViewSpec:
        """The view whose states it holds."""
        base = self.view.base
        agg = base.agg if self.holds_own_cells else "mean"
        base = replace(base, by=base.first_by, agg=agg, across=None, min_count=None)
        if self.view.during or base.window == ALL:
            base = replace(base, window=str(self.windows.grid.step), step=None)
        return replace(self.view, steps=(base,), during=())

    @property
    def merges_series(self) -> bool:
        """Whether the states of two series in one pane can be merged."""
        base = self.view.base
        return not self.holds_own_cells or (base.is_mergeable and not base.aggregate.across)

    def states_of(self, snapshot: Snapshot, measure: str) -> list[DataFile]:
        """Its files for one measure, in time order."""
        files = snapshot.files.states.get((self.table.name, measure), [])
        return [file for file in files if file.variant == self.variant]

    def stale(self, snapshot: Snapshot, measure: str) -> list[Span]:
        """Where its readings, or the trees over them, have changed since it was computed."""
        approximate = self.view.accuracy is not None
        spans = snapshot.dirtied(measure, self.table.version, shapes=approximate)
        spans = [snapshot.schema.blocks_over(span) for span in spans] if approximate else spans
        return clip(spans, Span(snapshot.seam, FOREVER))

    def panes_to_redo(self, snapshot: Snapshot, measure: str) -> list[Span]:
        panes = union(map(self.windows.panes_over, self.stale(snapshot, measure)))
        return clip(panes, Span(snapshot.seam, FOREVER))

    def valid_within(
        self, snapshot: Snapshot, view: ViewSpec, measure: str, spans: list[Span]
    ) -> list[Span]:
        """The parts of `spans` that its valid panes make up exactly."""
        own = self.view.selection.span_in(snapshot, measure)
        # A pane that its own selection cuts can be completed from elsewhere; a percentile cannot.
        cut = own
        if not view.base.is_mergeable:
            asked = view.selection.span_in(snapshot, measure)
            cut = Span(*(a if a == b else FOREVER for a, b in zip(own, asked, strict=True)))
        found = []
        asked_spans, seam = clip(spans, own), snapshot.seam
        stops = {span.stop for span in asked_spans}
        for start, stop in subtract(asked_spans, self.stale(snapshot, measure)):
            least = seam if seam <= stop and stop not in stops else -FOREVER
            start = start if start == cut.start else self.windows.pane_ceil(start)
            stop = stop if stop == cut.stop else max(least, self.windows.pane_floor(stop))
            found.append(Span(start, stop))
        return [span for span in found if not span.empty]

    def serving(
        self, snapshot: Snapshot, view: ViewSpec, groups: Groups, measures: Iterable[str]
    ) -> dict[str, np.ndarray]:
        """The measures for which the first states of `view` can be merged from these.

        Each has the view's group for every stored id. As a rule they all share one array.
        """
        own = self.view.selection
        held = set(own.measures_in(snapshot))
        measures = [m for m in measures if m in held and self._holds_cells(snapshot, view, m)]
        by, present = self.view.base.first_by, snapshot.present
        if not measures:
            return {}
        # A series is also looked up at earlier times, when its group may have had others.
        if present and view.base.first_by is None and not _keeps_apart(present.table, by):
            return {}
        # Not just the series in use: the one that stands for a group may have been deleted.
        own_groups = Groups.of(snapshot.series, own.labelled_in(snapshot), by, present)
        # Percentiles cannot be merged across groups, and error bounds would come out looser.
        needs_same_groups = not view.base.is_mergeable or view.accuracy is not None

        def group_of(names: list[str]) -> np.ndarray | None:
            members = (snapshot.measures[name].members for name in names)
            series = np.concatenate(
                [each.among(present.ids)[0] if present else each.series for each in members]
            )
            if not groups.are_unions_of(own_groups, series, one_each=needs_same_groups):
                return None
            mapping = groups.from_finer(own_groups, series)
            return np.append(mapping, np.int32(-1))[own_groups.of_series]

        if (shared := group_of(measures)) is not None:
            return dict.fromkeys(measures, shared)
        each = ((name, group_of([name])) for name in (measures if measures[1:] else ()))
        return {name: mapping for name, mapping in each if mapping is not None}

    def _holds_cells(self, snapshot: Snapshot, view: ViewSpec, measure: str) -> bool:
        if (
            self.view.selection.bounds != view.selection.bounds
            or self.view.accuracy != view.accuracy
            or self.view.formula != view.formula
            or view.base.aggregate.accumulator not in self.accumulators
        ):
            return False
        panes = view.base.panes(snapshot.schema.ticks, view.during)
        if not view.base.is_mergeable:
            return panes == self.windows and _has_whole_cells(view, panes)
        if panes == self.windows or (view.base.window == ALL and not view.during):
            return True
        extent = snapshot.extent(measure) & view.selection.span
        is_alike = panes.offset == self.windows.offset
        return is_alike and panes.plain.is_made_of(self.windows.grid, extent)


def _keeps_apart(series: SeriesTable, by: Grouping) -> bool:
    return by is None or by == tuple(series.path.column_names)


def _has_whole_cells(scan: ViewSpec, panes: Windows) -> bool:
    return panes.is_tumbling and not scan.during and scan.base.window != ALL


@dataclass(frozen=True)
class Breakdown(Cuboid):
    """Each series' part of a grouped cuboid's cells, kept where readings expire.

    With it, a series can still be taken out of those cells, or moved between them, exactly. It
    holds only sums and the table's own aggregate, lasts as long as synopses do, and serves no
    query. Its files are its table's states too, under a negative variant.
    """

    @classmethod
    def of(cls, cuboid: Cuboid) -> "Breakdown":
        view = cuboid.first_rollup
        view = replace(view, steps=(replace(view.base, by=None),))
        return cls(cuboid.table, ~cuboid.variant, view, cuboid.windows)

    @property
    def accumulators(self) -> tuple[Accumulator, ...]:
        return tuple(dict.fromkeys((Sum(), self.view.base.aggregate.accumulator)))

    def files(self, snapshot: Snapshot) -> list[DataFile]:
        """In time order. They cover all time from the start of the first."""
        states = snapshot.files_of("states", self.table.name)
        return [file for file in states if file.variant == self.variant]


def of(snapshot: Snapshot, table: Table) -> list[Cuboid]:
    """A table's cuboids: one for each scan of each window and accuracy, if it is a view's."""
    if table.spec["type"] not in KEPT_AS_CUBOIDS:
        return []
    query = from_json(table.spec)
    scans = _scans(query if isinstance(query, ViewSpec) else query.view, snapshot.schema.ticks)
    return [Cuboid(table, place, *scan) for place, scan in enumerate(scans)]


@lru_cache(maxsize=1024)
def _scans(view: ViewSpec, ticks: Grid) -> list[tuple[ViewSpec, Windows]]:
    scans = (scan for each in view.variants() for scan in scans_of(each, ticks))
    return [(scan, scan.base.panes(ticks, scan.during)) for scan in scans if view.keeps_states]
