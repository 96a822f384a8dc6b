"""The part of a cube that a request is about, and its cells as a matrix."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from streamcube.cluster.history import Entry
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.regions import SERIES
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.zones import EARLIEST, LATEST
from streamcube.cube.views.view_plan import ViewPlan
from streamcube.cubes import Cube
from streamcube.service.dashboard.catalog import snapshot_of
from streamcube.service.dashboard.latest import Latest, latest_readings
from streamcube.service.dashboard.members import Members, Path, paths_in
from streamcube.service.dashboard.wire import time_slice
from streamcube.service.resolution import window_for
from streamcube.views import View

_READABLE_ROWS = (12, 160)
_FILLED_SHARE = 0.7
_FEWEST_COLUMNS = 8
Time = Annotated[float, Field(ge=EARLIEST / 1000, le=LATEST / 1000)]


class Question(BaseModel):
    """Times are milliseconds since 1970. With none, it is about the newest readings."""

    measure: str
    region: list[str] = Field(default=[], description="Labels, from the top level down.")
    level: str | None = None
    start: Time | None = None
    end: Time | None = None
    last: float | None = Field(
        default=None, gt=0, le=1e13, description="So long, up to the newest."
    )
    window: str | None = None
    agg: str = "mean"
    accuracy: int | None = Field(default=None, ge=1)


@dataclass(frozen=True)
class Columns:
    """Consecutive whole windows."""

    window: Duration
    edges: np.ndarray

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def span(self) -> Span:
        return Span(int(self.edges[0]), int(self.edges[-1]))

    def described(self) -> dict[str, object]:
        return {"window": str(self.window), "edges": (self.edges / 1000).tolist()}


class Scope:
    def __init__(self, cube: Cube, question: Question) -> None:
        self.cube, self.question = cube, question
        self.snapshot = snapshot_of(cube)
        self.measure, self.members = question.measure, Members.of(self.snapshot, question.measure)
        self.levels, self.notes = self.members.levels, list[str]()
        # A link may come from a measure that has tags, to one whose series are its last level.
        if question.level not in (None, SERIES, *self.levels):
            raise unknown("level", question.level, self.levels)
        self.region, below = (
            tuple(question.region[: len(self.levels)]),
            question.region[len(self.levels) :],
        )
        if not all(label.startswith("{") for label in below):
            raise StreamCubeError(f"A region has at most a label for each of {self.levels}.")

    @cached_property
    def depth(self) -> int:
        """How many labels name a row."""
        if self.question.level is None:
            return self.readable_depth(*_READABLE_ROWS)
        if self.question.level == SERIES:
            return len(self.levels)
        return max(self.levels.index(self.question.level) + 1, len(self.region))

    def readable_depth(self, fewest: int, most: int) -> int:
        """The finest level that has about so many regions; or else the first that has more."""
        depths = range(min(len(self.region) + 1, len(self.levels)), len(self.levels) + 1)
        counts = {depth: len(self.rows(depth)) for depth in depths}
        enough = [depth for depth in depths if counts[depth] >= fewest] or [depths[-1]]
        return next((depth for depth in reversed(enough) if counts[depth] <= most), enough[0])

    @cached_property
    def latest(self) -> Latest:
        return latest_readings(self.cube, self.snapshot, self.measure)

    @cached_property
    def span(self) -> Span:
        question = self.question
        stop = self.latest.span.stop if question.end is None else round(question.end * 1000)
        if question.last is not None:
            return Span(max(EARLIEST, stop - max(1, round(question.last * 1000))), stop)
        start = self.latest.span.start if question.start is None else round(question.start * 1000)
        if start >= stop:
            raise StreamCubeError("The time range ends before it starts. Swap its two ends.")
        return Span(start, stop)

    def rows(self, depth: int | None = None) -> list[Path]:
        return list(self.members.regions(depth or self.depth, self.region))

    def note_merged_tags(self, rows: list[Path]) -> None:
        """Tagged series are often unlike things, such as the modes of a CPU."""
        if SERIES in self.levels and rows and len(rows[0]) < len(self.levels):
            sizes = self.members.regions(len(rows[0]), self.region)
            if any(sizes[row] > 1 for row in rows):
                tags = ", ".join(self.snapshot.series.tags_among(self.members.ids))
                self.notes.append(
                    f"Each {self.levels[len(rows[0]) - 1]} shows the {self.question.agg} of its "
                    f"series, whatever their tags ({tags}). The level {SERIES!r} keeps them apart."
                )

    def window(self, columns: int) -> Duration:
        """For at most so many columns; and long enough that most of them hold a reading."""
        length = self.span.stop - self.span.start
        filled = min(_FILLED_SHARE * self.latest.spacing, length / _FEWEST_COLUMNS)
        return window_for(self.snapshot.schema.unit, max(length, int(filled * columns)), columns)

    def columns(self, wanted: int, most: int) -> Columns:
        """About `wanted` at most; or, for a window that was asked for, the newest `most`."""
        schema, span, given = self.snapshot.schema, self.span, self.question.window
        window = self.window(wanted)
        if given is not None:
            window = Duration.parse(given, "window")
            self.cube[self.measure].rollup(window=given)  # refuses one that would cut a tick
        grid = Grid(window, schema.zone)
        first, last = grid.index([span.start, span.stop - 1]).tolist()
        expired = self.snapshot.expired_before
        if self.question.accuracy is None and grid.start(first) < expired <= grid.start(last):
            first = int(grid.index(expired - 1)) + 1
            if span.start < expired:
                self.notes.append("Earlier readings have expired. Choose an accuracy to see them.")
        if given is not None and last - first >= most:
            first = last - most + 1
            self.notes.append(
                f"Only the last {most:,} windows of {window} fit. Choose a longer window for more."
            )
        return Columns(window, grid.start(np.arange(first, last + 2)))

    def view(self, rows: list[Path], columns: Columns) -> View:
        """It has at least these rows, which are of one level."""
        selected = self.cube[self.measure].sel(**self.members.selecting(rows))
        return self.rolled_up(selected, len(rows[0]), columns)

    def rolled_up(self, view: View, depth: int, columns: Columns) -> View:
        return view.sel(time=time_slice(columns.span)).rollup(
            by=None if depth == len(self.levels) else list(self.levels[:depth]),
            window=str(columns.window),
            agg=self.question.agg,
            accuracy=self.question.accuracy or "exact",
        )

    def cells(self, rows: list[Path], columns: Columns) -> np.ndarray:
        """Values as (rows, columns) with NaN for gaps; then error bounds, if approximate."""
        (layers,) = self.cells_by_measure(self.view(rows, columns), {self.measure: rows}, columns)
        return layers

    def cells_by_measure(
        self, view: View, rows: dict[str, list[Path]], columns: Columns
    ) -> Iterator[np.ndarray]:
        """Likewise for each of these measures, from one query."""
        with self.cube._engine.reading(Entry("query", query=view._spec)) as session:
            plan, pieces = ViewPlan(session, view._spec), defaultdict(list)
            for measure, cells in plan.cells(0):
                pieces[measure].append(cells)
        (pipeline,) = plan.pipelines
        first = pipeline.axis.grid.index(columns.span.start)
        row_of_group = np.empty(len(pipeline.groups), np.int64)
        for measure, own in rows.items():
            layers = np.full((1 + view._spec.has_error, len(own) + 1, len(columns)), np.nan)
            if pieces[measure]:
                groups, places = (
                    pipeline.members[measure],
                    {path: at for at, path in enumerate(own)},
                )
                paths = paths_in(pipeline.groups.path.take(groups), len(own[0])) or [()]
                row_of_group[groups] = [places.get(path, -1) for path in paths]
            for cells in pieces.pop(measure):
                cells.scatter(layers, row_of_group[cells.group], cells.index - first)
            yield layers[:, :-1]  # the last row took the groups that were not asked for

    def rows_between(self, first: str | None, last: str | None) -> list[Path]:
        """From one named row to another, both included."""
        rows = self.rows()
        if first is None and last is None:
            return rows
        places = {self.members.name(row): place for place, row in enumerate(rows)}
        for name in (first, last):
            if name is not None and name not in places:
                raise unknown("row", name, places)
        ends = (0 if first is None else places[first], len(rows) if last is None else places[last])
        return rows[min(ends) : max(ends) + 1]
