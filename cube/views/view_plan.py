"""The plan of a view: its pipelines, one per listed window and accuracy, and their rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.description import RECENT_CELLS, Cell, Description
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan, check_fits, plan_of, time_type
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip, cut_at, hull, union
from streamcube.cube.views import planner, tasks
from streamcube.cube.views.cells import Cells
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.pipeline import Feed, Pipeline
from streamcube.cube.views.sources import StateSource
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.wording import counted

T = TypeVar("T")
SMALLER = "Use a longer window or a coarser level, select less, or materialize it and use sql()."
_MOST_SOURCES_SHOWN = 12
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
        group = pa.array(cells.group)
        columns = {
            "time": self.grid.start(cells.index),
            "series": self.groups.names.take(group),
            "value": pa.array(cells.value, from_pandas=True),
        }
        if "error" in self.columns.names:
            error = np.zeros(len(cells)) if cells.error is None else cells.error
            columns["error"] = pa.array(error, from_pandas=True)
        for name in self.groups.labels.column_names:
            columns[name] = self.groups.labels[name].take(group)
        for name, value in (self.constants | {"measure": measure}).items():
            if name in self.columns.names:
                scalar = pa.scalar(value, self.columns.field(name).type)
                columns[name] = pa.repeat(scalar, len(cells))
        return pa.table([columns[name] for name in self.columns.names], schema=self.columns)


class ViewPlan(Plan):
    def __init__(self, session: Session, view: ViewSpec) -> None:
        super().__init__(session)
        self.view = view

    @cached_property
    def outlines(self) -> list[Pipeline]:
        return [planner.outline(self.session.snapshot, view) for view in self.view.variants()]

    @cached_property
    def pipelines(self) -> list[Pipeline]:
        """One for each of the view's variants."""
        return self._bound([ALWAYS])

    @cached_property
    def columns(self) -> pa.Schema:
        text = ["series", "measure", *self.outlines[0].groups.labels.column_names]
        fields = [("time", time_type(self.session)), *((name, pa.string()) for name in text)]
        marked = self.view.shows_accuracy
        fields += [("value", pa.float64())]
        fields += [("error", pa.float64())] * (self.view.has_error or marked)
        fields += [("window", pa.string())] * bool(self.view.listed_windows)
        fields += [("accuracy", pa.float64())] * bool(self.view.listed_accuracies or marked)
        return pa.schema(fields)

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        pipelines = self._bound(spans)
        results = []
        for place, pipeline in enumerate(pipelines):
            use = partial(_sink_rows, sink, self._row_maker(place, pipeline))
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
            maker = self._row_maker(place, pipeline)
            tables += [maker.rows(measure, cells) for measure, cells in found]
        return pa.concat_tables(tables) if tables else self.columns.empty_table()

    def cells(self, place: int) -> list[tuple[str, Cells]]:
        """All cells of one variant, in pieces, each with its measure."""
        share = 1 / (len(self.pipelines) - place)
        return tasks.map_cuts(self.session, self._cuts[place], _keep, share)

    def explain(self) -> str:
        lines = [str(self.view)]
        for pipeline in self.pipelines:
            stages = (windows for feed in pipeline.feeds.values() for windows in feed.all_windows)
            windows = " then ".join(dict.fromkeys(map(str, stages)))
            accuracy = "exact" if pipeline.accuracy is None else f"accuracy {pipeline.accuracy}"
            lines.append(f"{len(pipeline.groups):,} series, {windows}, {accuracy}")
            for cut in tasks.cut(pipeline, [ALWAYS]):
                size = counted(len(cut.gathered or cut.spans), "task")
                lines.append(f"  {cut.measure}: {size}, up to {counted(cut.cells, 'cell')}")
                lines += describe_sources(self.session, cut.feed.sources, cut.feed.extent)
        return "\n".join(lines)

    def stale(self, table: Table, *, shapes: bool = False) -> list[Span]:
        snapshot, approximate = self.session.snapshot, self.view.has_error
        changed = [
            span
            for measure in filter(self.view.selection.takes, snapshot.touched(table.version))
            for span in snapshot.dirtied(measure, table.version, shapes=shapes or approximate)
        ]
        if changed and not self.outlines[0].feeds:
            return [ALWAYS]  # all its measures were deleted
        if approximate:
            changed = [snapshot.schema.blocks_over(span) for span in changed]
        return union(cells for span in union(changed) for cells in self.affected(span))

    @cached_property
    def description(self) -> Description:
        selection, groups = self.view.selection, self.outlines[0].groups
        is_revised = any(feed.spans_gaps for feed in self.outlines[0].feeds.values())
        return replace(
            self.describe(keys=("series",), time="time", reach=RECENT_CELLS * is_revised),
            labels=tuple(groups.labels.column_names),
            measures=selection.measures or tuple(selection.measures_in(self.session.snapshot)),
        )

    def describe(self, *, keys: tuple[str, ...], time: str | None, **rest: Any) -> Description:
        """Describe a result that is made of this view, with its names of series and its cells."""
        snapshot, axis = self.session.snapshot, self.pipelines[0].axis
        feeds = (feed for pipeline in self.pipelines for feed in pipeline.feeds.values())
        cell = Cell(axis.grid, kept=axis.kept)
        settled = min((feed.settled_before for feed in feeds), default=snapshot.until)
        if time is None:  # it counts for the last settled tick
            cell, settled = Cell(snapshot.schema.ticks), snapshot.schema.ticks.floor(snapshot.until)
        by = self.outlines[0].groups.by
        return Description(
            keys=keys, grouping=by, time=time, cell=cell, settled_before=settled, **rest
        )

    def for_rule(self, named: frozenset[str]) -> Plan:
        if self.view.listed_windows or self.view.listed_accuracies:
            raise StreamCubeError("A rule watches one window and accuracy, not a list of them.")
        return self

    def reads_from(self, time: int) -> int:
        return self.earliest_needed([Span(time, FOREVER)])

    def batches(self, span: Span) -> list[Span]:
        pipeline, width = self.pipelines[0], -(-len(self.columns) // _COLUMNS_PER_CELL)
        cells = width * sum(cut.cells for cut in tasks.cut(pipeline, [span]))
        count = -(-cells // _CELLS_PER_BATCH)
        held = span & hull(feed.extent for feed in pipeline.feeds.values())
        inner = [held.start + (held.stop - held.start) * n // count for n in range(1, count)]
        return cut_at([span], set() if held.empty else set(inner))

    def affected(self, readings: Span) -> list[Span]:
        """The cells that a change to these readings can touch."""
        return union(feed.affected(readings) for feed in self._feeds)

    def earliest_needed(self, spans: list[Span]) -> int:
        """The first reading behind the cells in these spans."""
        needs = (feed.needs(span) for feed in self._feeds for span in spans)
        needed = union(clip(needs, self.view.selection.span))
        return needed[0].start if needed else FOREVER

    def holds_from(self, time: int) -> int:
        changed, feeds = Span(time, FOREVER) & self.view.selection.span, self._feeds
        if self.view.keeps_states and all(feed.request.aggregation.has_states for feed in feeds):
            # The table's own cuboid supplies every pane that does not change.
            panes = (feed.windows.pane_floor(changed.start) for feed in feeds if not changed.empty)
            return min(panes, default=FOREVER)
        return self.earliest_needed(self.affected(changed))

    @property
    def _feeds(self) -> list[Feed]:
        return [feed for pipeline in self.outlines for feed in pipeline.feeds.values()]

    @cached_property
    def _cuts(self) -> list[list[tasks.MeasureTasks]]:
        return [tasks.cut(pipeline, [ALWAYS]) for pipeline in self.pipelines]

    def _bound(self, spans: list[Span]) -> list[Pipeline]:
        return [
            planner.bind(self.session, view, spans) if view.needs_probing else outline
            for view, outline in zip(self.view.variants(), self.outlines, strict=True)
        ]

    def _row_maker(self, place: int, pipeline: Pipeline) -> _CellRows:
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


def _keep(measure: str, cells: Cells, span: Span) -> tuple[str, Cells]:
    return measure, cells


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
