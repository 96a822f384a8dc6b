"""A view of one window and accuracy, bound to files: a value that any worker can evaluate."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import is_too_sparse
from streamcube.cube.store.readings import Readings
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, NEVER, Span, describe_time, hull
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.neighbours import NeighbourSearch, nearest, points
from streamcube.cube.views.sources import FromReadings, StateRequest, StateSource, sources_within
from streamcube.cube.views.states import States, join
from streamcube.cube.views.transforms import Transform


@dataclass(frozen=True, eq=False)
class RollupStage(Aggregation):
    axis: Axis

    @property
    def needs_previous(self) -> bool:
        return self.aggregate.needs_previous

    def apply(self, cells: Cells, span: Span, search: NeighbourSearch | None) -> Cells:
        values = Readings(cells.group, self.axis.grid.start(cells.index), cells.value)
        return self.cells_of_values(values, span, search, cells.error)


@dataclass(frozen=True)
class TransformStage:
    axis: Axis
    transform: Transform

    @property
    def needs_previous(self) -> bool:
        return self.transform.needs_previous

    def needs(self, span: Span) -> Span:
        return self.axis.widen(span, *self.transform.reach(self.axis))

    def affected(self, span: Span) -> Span:
        return self.axis.widen(span, *reversed(self.transform.reach(self.axis)))

    def ended(self, span: Span, *, settled: bool) -> Span:
        """A cell that depends on later ones is settled only once they have ended too."""
        _, after = self.transform.reach(self.axis)
        return self.axis.widen(span, 0, -after) if settled else span

    def apply(self, cells: Cells, span: Span, search: NeighbourSearch | None) -> Cells:
        if not len(cells):
            return cells
        if search is not None:
            time = self.axis.grid.start(cells.index)
            earlier = search.beyond(self.needs(span), cells.group, later=False)
            known = pd.concat([earlier, points(cells.group, time, cells.value, cells.error)])
            cells = replace(cells, previous=nearest(known, cells.group, time, later=False))
        with np.errstate(all="ignore"):
            found = self.transform.apply(cells, self.axis)
        if found.error is None and cells.error is not None:
            found = replace(found, error=np.full(len(found), np.inf))
        return found.without_gaps().within(self.axis.grid.starting_in(span))


Stage = RollupStage | TransformStage
"""A step after a view's first roll-up, bound to the axis of the cells that it is given.

It says which cells it `needs` to make those in a span, and which of its own are `affected` when
incoming ones change.
"""


@dataclass(frozen=True)
class Feed:
    """The part of a pipeline for one measure: its sources, and the stages after them."""

    request: StateRequest
    sources: list[StateSource]
    stages: tuple[Stage, ...]
    extent: Span
    """Holds the selected readings, perhaps with room to spare."""
    until: int
    """Only cells that have ended by this time are given."""
    searches: dict[int, NeighbourSearch] = field(default_factory=dict)
    """For the steps that need neighbours. The first roll-up is step 0, and stages follow it."""

    @property
    def windows(self) -> Windows:
        return self.request.aggregation.windows

    def cells(self, span: Span) -> Cells:
        """The view's cells that start in `span`."""
        first, *later = map(Span.__and__, self._spans_needed(span)[1:], self._ended())
        aggregation, readings = self.request.aggregation, self.windows.readings_under(first)
        if aggregation.has_states:
            cells = aggregation.cells_of_states(self.states(readings), first, self.searches.get(0))
        else:
            cells = aggregation.cells_of_values(self._readings(readings), first, None)
        for step, (stage, own) in enumerate(zip(self.stages, later, strict=True), 1):
            cells = stage.apply(cells.without_gaps(), own, self.searches.get(step))
        return cells

    def states(self, span: Span) -> States:
        """The first roll-up's states in a span of whole panes."""
        parts = (source.states(self.request) for source in sources_within(self.sources, [span]))
        return join(chain.from_iterable(parts), self.request.accumulators)

    def needs(self, span: Span) -> Span:
        """The readings behind the cells that start in `span`."""
        return self._spans_needed(span)[0]

    def affected(self, readings: Span) -> Span:
        """The cells that a change to these readings can touch."""
        span = readings if self.searches else readings & self.request.selection.span
        for number, step in enumerate(self._steps):
            if (search := self.searches.get(number)) and not span.empty:
                start = span.start
                if self.spans_gaps:  # the cells since each series' previous value
                    earlier = search.beyond(span, search.groups, later=False)
                    start = int(earlier["time"].to_numpy().min(initial=start))
                span = Span(start, FOREVER)
            span = step.affected(span)
        # A landmark's cells run to the last reading, so a later one adds cells before itself.
        is_all = self.has_landmark or self.skips_empty_times
        return ALWAYS if is_all and not span.empty else span

    def cells_over(self, readings: Span) -> Span:
        """The cells that are computed from these readings, other than as neighbours."""
        return reduce(lambda span, step: step.affected(span), self._steps, readings)

    def before(self, step: int) -> "Feed":
        """The feed whose cells a stage is given."""
        searches = {earlier: own for earlier, own in self.searches.items() if earlier < step}
        return replace(self, stages=self.stages[: step - 1], searches=searches)

    def cells_from(self, readings: Span) -> Span:
        """The span from the start of the first cell over these readings to that of the last."""
        span = readings
        for windows in self.all_windows:
            if span.empty:
                break
            first, last = windows.first_open(span.start), windows.grid.index(span.stop - 1)
            span = Span(int(windows.grid.start(first)), int(windows.grid.start(last)) + 1)
        return span & self._ended()[-1]

    @property
    def settled_before(self) -> int:
        """The time before which every cell is complete."""
        return self._ended(settled=True)[-1].stop

    def occupied(self) -> Span:
        """Find the span from the first pane with a selected reading to the last."""
        if self.spans_gaps:
            return self.extent
        pieces = [piece for source in self.sources for piece in source.split()]
        ends = []
        for ordered in (pieces, pieces[::-1]):
            spans = (piece.occupied(self.request) for piece in ordered)
            ends.append(next((span for span in spans if not span.empty), NEVER))
        return hull(ends)

    def within(self, span: Span) -> "Feed":
        """Keep only the sources that a task for the cells in `span` reads."""
        return replace(self, sources=sources_within(self.sources, [self.needs(span)]))

    @property
    def all_windows(self) -> list[Windows]:
        return [aggregation.windows for aggregation in self._aggregations]

    @property
    def has_landmark(self) -> bool:
        return any(windows.is_landmark for windows in self.all_windows)

    @property
    def skips_empty_times(self) -> bool:
        return any(transform.skips_empty_times for transform in self.transforms)

    @property
    def is_dense(self) -> bool:
        """Whether it has a cell at every step, with or without a reading."""
        return self.has_landmark or self.spans_gaps

    @property
    def spans_gaps(self) -> bool:
        return any(aggregation.aggregate.spans_gaps for aggregation in self._aggregations)

    @property
    def transforms(self) -> list[Transform]:
        return [stage.transform for stage in self.stages if isinstance(stage, TransformStage)]

    @property
    def _aggregations(self) -> list[Aggregation]:
        return [step for step in self._steps if isinstance(step, Aggregation)]

    @property
    def _steps(self) -> list[Aggregation | TransformStage]:
        return [self.request.aggregation, *self.stages]

    @property
    def spread(self) -> int:
        """At most how many cells one reading gives rise to, unless the feed is dense."""
        overlaps = (windows.overlap for windows in self.all_windows)
        return math.prod([*overlaps, *(transform.spread for transform in self.transforms)])

    def _ended(self, *, settled: bool = False) -> list[Span]:
        """For the first roll-up and each stage, the starts of the cells that have ended."""
        spans = [self.windows.ended_by(self.until)]
        for stage in self.stages:
            spans.append(stage.ended(spans[-1], settled=settled))
        return spans

    def _spans_needed(self, span: Span) -> list[Span]:
        """What each step must be given, and at last the span itself."""
        spans = [span]
        for step in reversed(self._steps):
            spans.insert(0, step.needs(spans[0]))
        return spans

    def _readings(self, span: Span) -> Readings:
        sources = sources_within(self.sources, [span])
        assert all(isinstance(source, FromReadings) for source in sources)
        parts = (source.readings(self.request) for source in sources)  # type: ignore[attr-defined]
        return Readings.concat(list(chain.from_iterable(parts)))


@dataclass(frozen=True)
class Pipeline:
    """A feed for each measure, and the series and axis that their cells share."""

    feeds: dict[str, Feed]
    """By measure."""
    groups: Groups
    axis: Axis
    members: dict[str, np.ndarray]
    """For each measure, the groups that have it."""
    accuracy: int | None

    @property
    def most_readings(self) -> int:
        """An upper bound on its readings or states. Every file that it touches counts whole."""
        sources = [source for feed in self.feeds.values() for source in feed.sources]
        return sum({(f.path, f.segment, f.held): f.rows for s in sources for f in s.files}.values())

    def check_dense(self, values: int, bytes_per_value: int) -> None:
        """Refuse a large grid that would be nearly empty, as one stray timestamp can make it."""
        if not is_too_sparse(values, bytes_per_value, self.most_readings):
            return
        span = hull(feed.extent for feed in self.feeds.values())
        first, last = (describe_time(self.axis.grid.zone, end) for end in (span[0], span[1] - 1))
        raise StreamCubeError(
            f"This needs a grid of {values:,} cells or more, nearly all empty: it has at most "
            f"{self.most_readings:,} readings of {len(self.groups):,} series, from {first} to "
            f"{last}. If a time is stray, leave it out with sel(time=...), or delete() it. "
            "Otherwise use compact(), a longer window or a coarser level."
        )

    def positions(self) -> range:
        """The positions on the axis from the first cell over a selected reading to the last."""
        span = hull(feed.cells_from(feed.occupied()) for feed in self.feeds.values())
        return self.axis.positions(span) if not span.empty else range(0)
