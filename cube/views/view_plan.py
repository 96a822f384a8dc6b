"""The plan of a view: its pipelines, one per listed window and accuracy, and their rows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.description import Cell, Description
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan, check_fits, plan_of, time_type
from streamcube.cube.specs import parts_of
from streamcube.cube.store.snapshot import Snapshot, Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, cut_at, hull, union
from streamcube.cube.views import planner, presence, tasks
from streamcube.cube.views.cells import Cells
from streamcube.cube.views.feeds import Changes, Feed
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.lookback import among_cells
from streamcube.cube.views.meanings import pinned
from streamcube.cube.views.neighbours import NeighbourSearch
from streamcube.cube.views.pipeline import Pipeline
from streamcube.cube.views.scans import changes_since
from streamcube.cube.views.sources import StateSource
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.stages import Rolled, Scan
from streamcube.cube.views.transforms.filters import KeepValues
from streamcube.cube.wording import counted

T = TypeVar("T")
SMALLER = "Use a longer window or a coarser level, select less, or materialize it and use sql()."
_MOST_SOURCES_SHOWN = 12
_PIECES_REMEMBERED = 4
_CELLS_LOOKED_BACK = (0, 8, 64)
"""Neighbours are sought among the series of so many cells, before they are among all."""
_CELLS_PER_BATCH = 1 << 20
_COLUMNS_PER_CELL = 16
"""A row with more, as many tags give it, counts as several cells."""


@dataclass(frozen=True)
class _CellRows:
    """Makes a result's rows of cells."""

    columns: pa.Schema
    grid: Grid
    groups: Groups
    constants: dict[str, Any]

    def rows(self, measure: str, cells: Cells) -> pa.Table:
        group, names = pa.array(cells.group), self.columns.names
        columns = {
            "time": self.grid.start(cells.index),
            "series": self.groups.names.take(group),
            "value": pa.array(cells.value, from_pandas=True),
        }
        if "error" in names:
            error = np.zeros(len(cells)) if cells.error is None else cells.error
            columns["error"] = pa.array(error, from_pandas=True)
        labels = self.groups.labels.take(group)
        columns |= zip(labels.column_names, labels.columns, strict=True)
        for name, value in (self.constants | {"measure": measure}).items():
            if name in names:
                scalar = pa.scalar(value, self.columns.field(name).type)
                columns[name] = pa.repeat(scalar, len(cells))
        return pa.Table.from_arrays([columns[name] for name in names], schema=self.columns)


class ViewPlan(Plan):
    def __init__(self, session: Session, view: ViewSpec) -> None:
        super().__init__(session)
        self.view = pinned(session.snapshot, view)
        self._recent: tuple[int, ViewPlan] | None = None

    @cached_property
    def outlines(self) -> list[Pipeline]:
        return [planner.outline(self.session.snapshot, view) for view in self.view.variants()]

    @cached_property
    def pipelines(self) -> list[Pipeline]:
        """One for each of the view's variants."""
        return self._bound([ALWAYS])

    @cached_property
    def columns(self) -> pa.Schema:
        text = ["series", "measure", *self._shape.outlines[0].groups.labels.column_names]
        fields = [("time", time_type(self.session)), *((name, pa.string()) for name in text)]
        marked = self.view.shows_accuracy
        fields += [("value", pa.float64())]
        fields += [("error", pa.float64())] * (self.view.has_error or marked)
        fields += [("window", pa.string())] * bool(self.view.listed_windows)
        fields += [("accuracy", pa.float64())] * bool(self.view.listed_accuracies or marked)
        return pa.schema(fields)

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        pipelines = self._since(_first(spans))._bound(spans)
        results = []
        for place, pipeline in enumerate(pipelines):
            use = partial(_sink_rows, sink, self.row_maker(place, pipeline))
            share = 1 / (len(pipelines) - place)
            results += tasks.map_cells(self.session, pipeline, spans, use, share=share)
        return results

    def collect(self, *, empty: bool = False) -> pa.Table:
        """Compute all rows. Labels are added here, so that workers send only numbers."""
        if empty:
            extents = [pipeline.positions() for pipeline in self.pipelines]
            widths = [sum(map(len, pipeline.members.values())) for pipeline in self.pipelines]
            sizes = [len(extent) * width for extent, width in zip(extents, widths, strict=True)]
            for pipeline, size in zip(self.pipelines, sizes, strict=True):
                pipeline.check_dense(size, 80)
            rows = sum(sizes)
        else:
            rows = sum(cut.cells for cuts in self._cuts for cut in cuts)
        check_fits(rows, 48 + 24 * len(self.columns), SMALLER)
        tables = []
        for place, pipeline in enumerate(self.pipelines):
            found = self.cells(place)
            if empty:
                found = [
                    _with_empty_cells(pipeline, extents[place], m, found) for m in pipeline.feeds
                ]
            maker = self.row_maker(place, pipeline)
            tables += [maker.rows(measure, cells) for measure, cells in found]
        return pa.concat_tables(tables) if tables else self.columns.empty_table()

    def cells(self, place: int) -> list[tuple[str, Cells]]:
        """All cells of one variant, in pieces, each with its measure."""
        share = 1 / (len(self.pipelines) - place)
        return tasks.map_cuts(self.session, self._cuts[place], planner.with_measure, share)

    def explain(self) -> str:
        lines = [str(self.view)]
        for pipeline in self.pipelines:
            nodes = (node for feed in pipeline.feeds.values() for node in feed.nodes())
            stages = (node.windows for node in nodes if isinstance(node, Rolled))
            windows = " then ".join(dict.fromkeys(map(str, stages)))
            accuracy = "exact" if pipeline.accuracy is None else f"accuracy {pipeline.accuracy}"
            lines.append(f"{len(pipeline.groups):,} series, {windows}, {accuracy}")
            for cut in tasks.cut(pipeline, [ALWAYS]):
                size = counted(cut.count, "task")
                lines.append(f"  {cut.measure}: {size}, up to {counted(cut.cells, 'cell')}")
                lines += describe_sources(self.session, cut.feed.sources, cut.feed.extent)
        return "\n".join(lines)

    def stale(self, table: Table, *, shapes: bool = False) -> list[Span]:
        snapshot = self.session.snapshot
        changes = changes_since(
            snapshot, table.version, shapes=shapes, of_blocks=self.view.has_error
        )
        views = [part for part in parts_of(self.view) if isinstance(part, ViewSpec)]
        gone = snapshot.touched(table.version) - snapshot.measures.keys()
        if any(view.selection.takes(name) and changes.of(name) for view in views for name in gone):
            return [ALWAYS] if not self._feeds else self.changed(changes, gone)
        return self.changed(changes)

    def changed(self, changes: Changes, gone: Iterable[str] = ()) -> list[Span]:
        """The cells that may now differ, also since some measures are `gone`."""
        plan = self._shape
        if plan is not self and presence.seeks_neighbours(plan.outlines[0]):
            first = _first(span for name in plan.outlines[0].feeds for span in changes.of(name))
            # A series may have ended only since its last readings were deleted.
            plan = self if changes.may_have_lost else self._since(first, readings=first)
        feeds = (feed for pipeline in plan.outlines for feed in pipeline.feeds.values())
        spans = [span for feed in feeds for span in feed.changed(changes)]
        spans += (own for name in gone for span in changes.of(name) for own in self.affected(span))
        if self.view.is_indivisible:  # which times or series it has may differ everywhere
            rankings = (
                ViewPlan(self.session, each.view)
                for own in self.view.with_operands()
                for each in own.all_rankings
            )
            return [ALWAYS] if spans or any(plan.changed(changes) for plan in rankings) else []
        return union(spans)

    @cached_property
    def description(self) -> Description:
        pipeline = self._shape.outlines[0]
        is_filtered = self.view.selection.filters_values or any(
            isinstance(step, KeepValues) for step in self.view.steps
        )
        time = "time" if pipeline.axis.grid.origin is None else None
        named = () if self.view.operands else self.view.selection.measures
        return replace(
            self.describe(keys=("series",), time=time, has_gaps=True, is_filtered=is_filtered),
            labels=tuple(pipeline.groups.labels.column_names),
            measures=named or tuple(pipeline.feeds),
        )

    def describe(self, *, keys: tuple[str, ...], time: str | None, **rest: Any) -> Description:
        """Describe a result that is made of this view, with its names of series and its cells."""
        snapshot, pipelines = self.session.snapshot, self._shape.pipelines
        axis = pipelines[0].axis
        feeds = (feed for pipeline in pipelines for feed in pipeline.feeds.values())
        cell = Cell(axis.grid, kept=axis.kept)
        settled = min((feed.ended(settled=True).stop for feed in feeds), default=snapshot.until)
        if time is None:  # it counts for the last settled tick
            cell, settled = Cell(snapshot.schema.ticks), snapshot.schema.ticks.floor(snapshot.until)
        by = self._shape.outlines[0].groups.by
        return Description(
            keys=keys, grouping=by, time=time, cell=cell, settled_before=settled, **rest
        )

    def for_rule(self, named: frozenset[str]) -> Plan:
        if self.view.listed_windows or self.view.listed_accuracies:
            raise StreamCubeError("A rule watches one window and accuracy, not a list of them.")
        return self

    def reads_from(self, time: int) -> int:
        return self.earliest_needed([Span(time, FOREVER)])

    def rows_near(self, time: int, series: pa.Array, count: int, *, later: bool) -> pa.Table:
        tables, is_apart = [], presence.keeps_series_apart(self.view)
        for cells in _CELLS_LOOKED_BACK:
            back = 0 if later else cells + (0 if is_apart else count)
            start = self._shape.pipelines[0].axis.widen(Span(time, FOREVER), back, 0).start
            if (plan := self._since(start)) is self:
                break
            rows = plan._rows_near(time, series, count, later=later)
            if later:
                return rows
            known = presence.found_in(self.view, plan.pipelines[0], series, rows, start, count)
            tables.append(rows.filter(pc.is_in(rows["series"], known)))
            series = series.filter(pc.invert(pc.is_in(series, known)))
            if not len(series):
                return pa.concat_tables(tables)
        return pa.concat_tables([*tables, self._rows_near(time, series, count, later=later)])

    def _rows_near(self, time: int, series: pa.Array, count: int, *, later: bool) -> pa.Table:
        (pipeline,), tables = self.pipelines, [self.columns.empty_table()]
        groups = pc.index_in(series, pipeline.groups.names).drop_null().to_numpy()
        for measure, search in self._searches.items():
            own = np.intersect1d(groups, pipeline.members[measure], assume_unique=True)
            found = replace(search, count=count).beyond(time, own, later=later)
            cells = Cells(
                pipeline.axis.grid.index(found.time), found.group, found.value, found.error
            )
            tables.append(self.row_maker(0, pipeline).rows(measure, cells.without_gaps()))
        return pa.concat_tables(tables)

    def may_have_lost(self, version: int) -> bool:
        """Whether a cell that it had at a commit may be gone."""
        is_edited = self.session.snapshot.edited_version > version
        return (
            is_edited
            or self.view.is_indivisible
            or any(feed.may_lose_cells for feed in self._feeds)
        )

    @cached_property
    def _searches(self) -> dict[str, NeighbourSearch]:
        """Each remembers what it has read, since every rule on the view asks for the same."""
        (pipeline,), searches = self.pipelines, {}
        for measure in pipeline.feeds:
            search = among_cells(self.session.snapshot, pipeline, measure, 1)
            remembered = lru_cache(_PIECES_REMEMBERED)(lambda read, span, later: read(span, later))
            pieces = [
                piece._replace(read=partial(remembered, piece.read)) for piece in search.pieces
            ]
            searches[measure] = replace(search, pieces=pieces)
        return searches

    def batches(self, span: Span) -> list[Span]:
        pipeline = self._since(span.start).pipelines[0]
        width = -(-len(self.columns) // _COLUMNS_PER_CELL)
        cells = width * sum(cut.cells for cut in tasks.cut(pipeline, [span]))
        count = -(-cells // _CELLS_PER_BATCH)
        held = span & hull(feed.extent for feed in pipeline.feeds.values())
        inner = [held.start + (held.stop - held.start) * n // count for n in range(1, count)]
        return cut_at([span], set() if held.empty else set(inner))

    def affected(self, readings: Span) -> list[Span]:
        """The cells that a change to these readings, which is yet to come, could touch."""
        spans = union(feed.affected(readings) for feed in self._feeds)
        return [ALWAYS] if spans and self.view.is_indivisible else spans

    def cells_over(self, readings: Span) -> list[Span]:
        """The cells that are computed from these readings, other than as neighbours."""
        spans = union(feed.cells_over(readings) for feed in self._feeds)
        return [ALWAYS] if spans and self.view.is_indivisible else spans

    def earliest_needed(self, spans: list[Span]) -> int:
        """The first reading behind the cells in these spans."""
        spans = [ALWAYS] if spans and self.view.all_rankings else spans
        needed = union(f.needs(span, with_usual_lead=True) for f in self._feeds for span in spans)
        return needed[0].start if needed else FOREVER

    @property
    def stands_alone(self) -> bool:
        """Whether its table's own cuboids can give all its cells, with no reading."""
        return self.view.keeps_states and all(scan.windowing.has_states for scan in self._scans)

    def holds_from(self, time: int) -> int:
        if not self.stands_alone:
            return self.earliest_needed(self.affected(Span(time, FOREVER)))
        changed = ((s, Span(time, FOREVER) & s.request.selection.span) for s in self._scans)
        return min(
            (s.panes.pane_floor(own.start) for s, own in changed if not own.empty), default=FOREVER
        )

    @property
    def _scans(self) -> list[Scan]:
        """With those that rank its series."""
        rankings = (each for own in self.view.with_operands() for each in own.all_rankings)
        ranked = [scan for each in rankings for scan in ViewPlan(self.session, each.view)._scans]
        return [
            node for feed in self._feeds for node in feed.nodes() if isinstance(node, Scan)
        ] + ranked

    @property
    def _feeds(self) -> list[Feed]:
        return [feed for pipeline in self._shape.outlines for feed in pipeline.feeds.values()]

    @property
    def _shape(self) -> "ViewPlan":
        """A plan with the same columns and times, though perhaps with hardly any series."""
        return self._sampled or self

    @cached_property
    def _sampled(self) -> "ViewPlan | None":
        if (snapshot := presence.with_samples(self.session.snapshot, self.view)) is None:
            return None
        plan = self._seeing(snapshot)
        return plan if presence.suffices(self.view, plan.outlines[0]) else None

    def _since(self, time: int, *, readings: int = FOREVER) -> "ViewPlan":
        """A plan that is right for the cells from `time` on, and those of later `readings`."""
        if self._sampled is None:
            return self
        first = min(readings, self.earliest_needed([Span(time, FOREVER)]))
        if self._recent is None or first < self._recent[0]:
            snapshot = presence.since(self._sampled.session.snapshot, self.view, first)
            if snapshot.present is None:
                return self
            self._recent = first, self._seeing(snapshot)
        return self._recent[1]

    def _seeing(self, snapshot: Snapshot) -> "ViewPlan":
        plan = ViewPlan(self.session.seeing(snapshot), self.view)
        plan.view = self.view  # "now" has moved on
        return plan

    @cached_property
    def _cuts(self) -> list[list[tasks.MeasureTasks]]:
        return [tasks.cut(pipeline, [ALWAYS]) for pipeline in self.pipelines]

    def _bound(self, spans: list[Span]) -> list[Pipeline]:
        return [
            planner.bind(self.session, view, spans) if view.needs_probing else outline
            for view, outline in zip(self.view.variants(), self.outlines, strict=True)
        ]

    def row_maker(self, place: int, pipeline: Pipeline) -> _CellRows:
        windows, accuracies = self.view.listed_windows, self.view.listed_accuracies
        constants: dict[str, Any] = {"accuracy": float(pipeline.accuracy or math.inf)}
        if windows:
            constants["window"] = windows[place // len(accuracies or [None])]
        return _CellRows(self.columns, pipeline.axis.grid, pipeline.groups, constants)


@plan_of.register
def _plan(view: ViewSpec, session: Session) -> Plan:
    return ViewPlan(session, view)


def describe_sources(session: Session, sources: list[StateSource], extent: Span) -> list[str]:
    zone = session.snapshot.schema.zone
    extent = session.snapshot.schema.ticks.widen(extent)
    lines = [f"    {(s.span & extent).describe(zone)} from {s.describe()}" for s in sources]
    if len(lines) > _MOST_SOURCES_SHOWN:
        half = _MOST_SOURCES_SHOWN // 2
        lines[half:-half] = [f"    ... and {len(lines) - 2 * half:,} more"]
    return lines


def _first(spans: Iterable[Span]) -> int:
    return min((span.start for span in spans), default=FOREVER)


def _sink_rows(
    sink: Callable[[pa.Table, Span], T], maker: _CellRows, measure: str, cells: Cells, span: Span
) -> T:
    return sink(maker.rows(measure, cells), span)


def _with_empty_cells(
    pipeline: Pipeline, positions: range, measure: str, found: list[tuple[str, Cells]]
) -> tuple[str, Cells]:
    groups = pipeline.members[measure]
    index = pipeline.axis.index(np.arange(positions.start, positions.stop))
    dense = np.full((2, len(index), len(groups)), np.nan)
    for cells in (cells for owner, cells in found if owner == measure):
        rows, columns = np.searchsorted(index, cells.index), np.searchsorted(groups, cells.group)
        cells.scatter(dense, rows, columns)
    value, error = dense.reshape(2, -1)
    return measure, Cells(np.repeat(index, len(groups)), np.tile(groups, len(index)), value, error)
