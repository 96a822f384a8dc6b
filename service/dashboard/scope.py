"""The part of a cube that a request is about, and its cells as a matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.regions import name_of
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.zones import EARLIEST, LATEST
from streamcube.cubes import Cube
from streamcube.service.dashboard.catalog import Path, regions, snapshot_of
from streamcube.service.dashboard.latest import Latest, latest_readings
from streamcube.service.dashboard.wire import micros, time_slice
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
        self.levels = self.snapshot.schema.levels
        self.measure, self.region = question.measure, tuple(question.region)
        self.notes: list[str] = []
        if self.measure not in self.snapshot.measures:
            raise unknown("measure", self.measure, self.snapshot.measures)
        if question.level not in (None, *self.levels):
            raise unknown("level", question.level, self.levels)
        if len(self.region) > len(self.levels):
            raise StreamCubeError(f"A region has at most a label for each of {self.levels}.")

    @cached_property
    def depth(self) -> int:
        """How many labels name a row."""
        if self.question.level is None:
            return self.readable_depth(*_READABLE_ROWS)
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
        return regions(self.snapshot, self.measure, depth or self.depth, self.region)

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

    def view(self, rows: list[Path], columns: Columns, measure: str | None = None) -> View:
        """It has at least these rows, which are of one level."""
        levels = self.levels[: len(rows[0])]
        labels = {level: list({row[at] for row in rows}) for at, level in enumerate(levels)}
        view = self.cube[measure or self.measure].sel(time=time_slice(columns.span), **labels)
        return view.rollup(
            by=list(levels),
            window=str(columns.window),
            agg=self.question.agg,
            accuracy=self.question.accuracy or "exact",
        )

    def cells(
        self, rows: list[Path], columns: Columns, measure: str | None = None
    ) -> list[np.ndarray]:
        """Values as (rows, columns) with NaN for gaps; then error bounds, if approximate."""
        dataset = self.view(rows, columns, measure).to_xarray()
        labels = [dataset[level].values.tolist() for level in self.levels[: len(rows[0])]]
        places = {path: place for place, path in enumerate(zip(*labels, strict=True))}
        found = np.array([places.get(row, -1) if row else 0 for row in rows])
        times = np.searchsorted(columns.edges, micros(dataset["time"].values))
        layers = []
        for variable in dataset.data_vars.values():
            layer = np.full((len(rows), len(columns)), np.nan)
            layer[np.ix_(found >= 0, times)] = variable.values.T[found[found >= 0]]
            layers.append(layer)
        return layers


def rows_between(rows: list[Path], first: str | None, last: str | None) -> list[Path]:
    """From one named row to another, both included."""
    if first is None and last is None:
        return rows
    places = {name_of(row): place for place, row in enumerate(rows)}
    for name in (first, last):
        if name is not None and name not in places:
            raise unknown("row", name, places)
    ends = (0 if first is None else places[first], len(rows) if last is None else places[last])
    return rows[min(ends) : max(ends) + 1]
