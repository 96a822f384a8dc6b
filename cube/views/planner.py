"""Binds a view of one window and accuracy to a snapshot."""

from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import TooSparse
from streamcube.cube.specs import parts_of
from streamcube.cube.store.cache import Cache
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.tags import TAGS, TagIndex
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views.aggregates import Aggregate
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.groups import Grouping, Groups, Over
from streamcube.cube.views.lookback import with_searches
from streamcube.cube.views.pipeline import Feed, Pipeline, RollupStage, Stage, TransformStage
from streamcube.cube.views.routing import routes, stored_accuracy
from streamcube.cube.views.sources import Expired, FromReadings, StateRequest
from streamcube.cube.views.spec import Rollup, ViewSpec
from streamcube.cube.views.tasks import map_cells
from streamcube.cube.views.transforms import Transform

_MOST_OUTLINE_BYTES = 8 << 20
_BYTES_PER_SERIES, _BYTES_PER_MEMBER, _BYTES_PER_FILE = 104, 24, 16
_OUTLINES: WeakKeyDictionary[Snapshot, Cache] = WeakKeyDictionary()


def outline(snapshot: Snapshot, view: ViewSpec) -> Pipeline:
    """Plan a view without a pass over its data. It must not run if the view `needs_probing`."""
    # Plans that look for damage, or into expired blocks, depend on which files are intact just now.
    if not snapshot.is_trusting or is_finite(snapshot.expired_before):
        return _Builder(snapshot, view, None).build()
    recent = _OUTLINES.setdefault(snapshot, Cache(_MOST_OUTLINE_BYTES))
    size_of = partial(_outline_bytes, snapshot)
    return recent.value(view, lambda: _Builder(snapshot, view, None).build(), size_of)


def _outline_bytes(snapshot: Snapshot, pipeline: Pipeline) -> int:
    """Estimate a pipeline's memory. Each measure has its own members and leaves."""
    members = sum(len(snapshot.measures[name].series) for name in pipeline.feeds)
    per_series = _BYTES_PER_SERIES * len(snapshot.series) + _BYTES_PER_MEMBER * members
    return per_series + _BYTES_PER_FILE * len(snapshot.files)


def naming_of(snapshot: Snapshot, query: object) -> str:
    """A text that stays the same for as long as the query's series keep their names.

    Under `over`, a new series can rename others.
    """
    for view in (part for part in parts_of(query) if isinstance(part, ViewSpec)):
        if any(isinstance(step, Rollup) and isinstance(step.by, Over) for step in view.steps):
            path = outline(snapshot, view.variants()[0]).groups.path
            if not path.num_columns:
                return "total"
            tags = TagIndex(path[TAGS].combine_chunks()).names if TAGS in path.column_names else []
            if set(tags) & set(snapshot.schema.attributes):
                return "with attributes"
    return ""


def bind(session: Session, view: ViewSpec, spans: list[Span] | None = None) -> Pipeline:
    """Plan a view to run it, with the passes over the data that `compact` and `max_error` need."""
    if view.max_error is not None:
        return _cheapest_within_error(session, view, spans or [ALWAYS])
    return _Builder(session.snapshot, view, session).build()


def _cheapest_within_error(session: Session, view: ViewSpec, spans: list[Span]) -> Pipeline:
    """Find the least k that meets `max_error` by bisection, since bounds shrink as k grows."""
    snapshot, limit = session.snapshot, view.max_error
    assert limit is not None

    def at(k: int | None) -> Pipeline:
        return _Builder(snapshot, replace(view, accuracy=k), session).build()

    def error_of(pipeline: Pipeline) -> float:
        return max(map_cells(session, pipeline, spans, _largest_error, share=0.1), default=0.0)

    exact = outline(snapshot, view)
    sources = [source for feed in exact.feeds.values() for source in feed.sources]
    has_expired = any(isinstance(source, Expired) for source in sources)
    if view.selection.filters_values or (
        not has_expired and _is_mostly_in_cuboids(snapshot, exact)
    ):
        return at(None)
    too_low = 0
    enough = min(stored_accuracy(snapshot, measure, view.selection.span) for measure in exact.feeds)
    try:
        best = at(enough)
    except TooSparse:
        return at(None)
    if (least := error_of(best)) > limit:
        if has_expired:
            raise StreamCubeError(
                f"max_error={limit} cannot be met: the readings have expired, and the highest "
                f"accuracy left, {enough}, guarantees {least:.6g}."
            )
        return at(None)
    while enough - too_low > 1:
        k = min(2 * too_low + 1, (too_low + enough) // 2)  # low accuracies are cheap to try
        if error_of(pipeline := at(k)) <= limit:
            enough, best = k, pipeline
        else:
            too_low = k
    return best


def _largest_error(measure: str, cells: Cells, span: Span) -> float:
    return 0.0 if cells.error is None else float(np.max(cells.error, initial=0.0))


def _is_mostly_in_cuboids(snapshot: Snapshot, exact: Pipeline) -> bool:
    """Whether an exact answer reads no more readings than a synopsis has coefficients: a tenth."""
    read = selected = 0
    for measure, feed in exact.feeds.items():
        read += sum(source.rows for source in feed.sources if isinstance(source, FromReadings))
        selected += sum(f.rows_in(feed.extent) for f in snapshot.files_of("readings", measure))
    return read * 10 <= selected


class _Builder:
    """Follows the steps, keeping track of the groups and the axis that each leaves."""

    def __init__(self, snapshot: Snapshot, view: ViewSpec, session: Session | None) -> None:
        assert not isinstance(view.accuracy, tuple), "listed accuracies are planned one by one"
        self._snapshot, self._view, self._session = snapshot, view, session
        self._accuracy = view.accuracy
        self._chosen = view.selection.series_in(snapshot)
        windows = view.base.windows(snapshot.schema.ticks)
        self._groups = self._grouped(view.base.first_by)
        self._axis = Axis(windows.grid)
        self._stages: list[Stage] = []
        self._inputs = [self._groups]  # the groups that each step is given
        aggregation = Aggregation(
            windows,
            view.base.aggregate,
            self._groups.of_series,
            snapshot.series.position,
            view.accuracy is not None,
        )
        request = StateRequest(
            snapshot.folder, snapshot.schema, view.selection, aggregation, aggregation.accumulators
        )
        self._feeds = {}
        for measure, sources in routes(snapshot, view, self._groups).items():
            extent = snapshot.extent(measure) & view.selection.span
            self._feeds[measure] = Feed(request, sources, (), extent, snapshot.until)

    def build(self) -> Pipeline:
        self._combine_across(self._view.base)
        for step in self._view.steps[1:]:
            if isinstance(step, Rollup):
                self._reaggregate(step.windows(self._axis.grid), step.aggregate, step.first_by)
                self._combine_across(step)
            else:
                self._transform(step)
        return self._so_far()

    def _so_far(self) -> Pipeline:
        feeds = {
            name: replace(feed, stages=tuple(self._stages)) for name, feed in self._feeds.items()
        }
        if self._view.base.aggregate.needs_previous or any(s.needs_previous for s in self._stages):
            feeds = with_searches(self._snapshot, self._view, feeds, self._inputs)
        members = {
            name: self._groups.having(self._snapshot.measures[name].series) for name in feeds
        }
        return Pipeline(feeds, self._groups, self._axis, members, self._accuracy)

    def _add(self, stage: Stage) -> None:
        self._stages.append(stage)
        self._inputs.append(self._groups)

    def _grouped(self, by: Grouping) -> Groups:
        return Groups.of(self._snapshot.series, self._chosen, by)

    def _combine_across(self, rollup: Rollup) -> None:
        if across := rollup.then_across:
            grid = self._axis.grid
            self._reaggregate(Windows(grid, grid.step), across, rollup.by)

    def _reaggregate(self, windows: Windows, aggregate: Aggregate, by: Grouping) -> None:
        groups = self._groups if by is None else self._grouped(by)
        if not groups.are_unions_of(self._groups, chosen := np.flatnonzero(self._chosen)):
            raise StreamCubeError(
                f"Cannot group by {groups.labels.column_names} after the view was grouped by "
                f"{self._groups.labels.column_names} and then transformed. "
                "Drill down before that step."
            )
        group_of = groups.from_finer(self._groups, chosen)
        position, approximate = np.arange(len(group_of)), self._view.accuracy is not None
        self._add(RollupStage(windows, aggregate, group_of, position, approximate, self._axis))
        self._groups = groups
        if windows != Windows(self._axis.grid, self._axis.grid.step):
            self._axis = Axis(windows.grid)

    def _transform(self, transform: Transform) -> None:
        self._add(TransformStage(self._axis, transform))
        if transform.skips_empty_times and self._session is not None:
            found = map_cells(self._session, self._so_far(), [ALWAYS], occupied_indices, share=0.3)
            kept = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
            self._axis = Axis(self._axis.grid, kept)


def occupied_indices(measure: str, cells: Cells, span: Span) -> np.ndarray:
    return np.unique(cells.without_gaps().index)
