"""Binds a view of one window and accuracy to a snapshot."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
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
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.groups import Groups, Over
from streamcube.cube.views.lookback import with_searches
from streamcube.cube.views.pipeline import Feed, Pipeline, RollupStage, Stage, TransformStage
from streamcube.cube.views.routing import routes, stored_accuracy
from streamcube.cube.views.sources import Expired, FromReadings, StateRequest
from streamcube.cube.views.spec import Rollup, Step, ViewSpec
from streamcube.cube.views.tasks import map_cells

_MOST_OUTLINE_BYTES = 8 << 20
_BYTES_PER_SERIES, _BYTES_PER_MEMBER, _BYTES_PER_FILE = 104, 24, 16
_OUTLINES: WeakKeyDictionary[Snapshot, Cache] = WeakKeyDictionary()


def outline(snapshot: Snapshot, view: ViewSpec) -> Pipeline:
    """Plan a view without a pass over its data. It must not run if the view `needs_probing`."""
    # Plans that look for damage, or into expired blocks, depend on which files are intact just now.
    if not snapshot.is_trusting or is_finite(snapshot.expired_before):
        return _build(snapshot, view, None)
    recent = _OUTLINES.setdefault(snapshot, Cache(_MOST_OUTLINE_BYTES))
    size_of = partial(_outline_bytes, snapshot)
    return recent.value(view, lambda: _build(snapshot, view, None), size_of)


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
    return _build(session.snapshot, view, session)


def _cheapest_within_error(session: Session, view: ViewSpec, spans: list[Span]) -> Pipeline:
    """Find the least k that meets `max_error` by bisection, since bounds shrink as k grows."""
    snapshot, limit = session.snapshot, view.max_error
    assert limit is not None

    def at(k: int | None) -> Pipeline:
        return _build(snapshot, replace(view, accuracy=k), session)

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


def _build(snapshot: Snapshot, view: ViewSpec, session: Session | None) -> Pipeline:
    """Follow the steps, keeping track of the groups and the axis that each leaves."""
    assert not isinstance(view.accuracy, tuple), "listed accuracies are planned one by one"
    accuracy, approximate = view.accuracy, view.accuracy is not None
    series, chosen = snapshot.series, view.selection.series_in(snapshot)
    windows = view.base.windows(snapshot.schema.ticks)
    groups, axis = Groups.of(series, chosen, view.base.first_by), Axis(windows.grid)
    first = Aggregation(
        windows, view.base.aggregate, groups.of_series, series.position, approximate
    )
    request = StateRequest(
        snapshot.folder, snapshot.schema, view.selection, first, first.accumulators
    )
    sources = routes(snapshot, view, groups)
    stages: list[Stage] = []
    inputs = [groups]  # the groups that each step is given

    def so_far() -> Pipeline:
        feeds = {}
        for name, own in sources.items():
            extent = snapshot.extent(name) & view.selection.span
            feeds[name] = Feed(request, own, tuple(stages), extent, snapshot.until)
        if first.aggregate.needs_previous or any(stage.needs_previous for stage in stages):
            feeds = with_searches(snapshot, view, feeds, inputs)
        members = {name: groups.having(snapshot.measures[name].series) for name in feeds}
        return Pipeline(feeds, groups, axis, members, accuracy)

    for step in islice(_single_steps(view), 1, None):
        inputs.append(groups)
        if isinstance(step, Rollup):
            windows = step.windows(axis.grid)
            groups = groups if step.by is None else Groups.of(series, chosen, step.by)
            group_of = _regrouping(inputs[-1], groups, np.flatnonzero(chosen))
            position = np.arange(len(group_of))
            stages.append(
                RollupStage(windows, step.aggregate, group_of, position, approximate, axis)
            )
            if windows != Windows(axis.grid, axis.grid.step):
                axis = Axis(windows.grid)
        else:
            stages.append(TransformStage(axis, step))
            if step.skips_empty_times and session is not None:
                found = map_cells(session, so_far(), [ALWAYS], occupied_indices, share=0.3)
                axis = Axis(axis.grid, np.unique(np.concatenate([np.empty(0, np.int64), *found])))
    return so_far()


def _single_steps(view: ViewSpec) -> Iterator[Step]:
    """A roll-up that combines series afterwards is two: one along time, and one across."""
    for step in view.steps:
        if isinstance(step, Rollup) and (across := step.then_across):
            yield replace(step, by=None)
            yield Rollup(by=step.by, agg=across.name)
        else:
            yield step


def _regrouping(finer: Groups, groups: Groups, series: np.ndarray) -> np.ndarray:
    if not groups.are_unions_of(finer, series):
        raise StreamCubeError(
            f"Cannot group by {groups.labels.column_names} after the view was grouped by "
            f"{finer.labels.column_names} and then transformed. Drill down before that step."
        )
    return groups.from_finer(finer, series)


def occupied_indices(measure: str, cells: Cells, span: Span) -> np.ndarray:
    return np.unique(cells.without_gaps().index)
