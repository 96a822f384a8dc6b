"""Binds a view of one window and accuracy to a snapshot."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import TooSparse
from streamcube.cube.regions import UNLABELLED
from streamcube.cube.specs import parts_of, to_json
from streamcube.cube.store.cache import Cache
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.tags import TAGS, TagIndex
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite, subtract
from streamcube.cube.views import later_steps, matching, presence
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.feeds import Feed
from streamcube.cube.views.first_step import Winners, first_step
from streamcube.cube.views.groups import Over
from streamcube.cube.views.lowering import fused
from streamcube.cube.views.meanings import pinned
from streamcube.cube.views.pipeline import Pipeline
from streamcube.cube.views.routing import stored_accuracy
from streamcube.cube.views.sources import Expired, FromReadings
from streamcube.cube.views.spec import Arithmetic, Ranking, Rollup, Step, ViewSpec
from streamcube.cube.views.stages import Combined, Scan
from streamcube.cube.views.tasks import map_cells
from streamcube.cube.views.transforms import Transform

_MOST_OUTLINE_BYTES = 8 << 20
_BYTES_PER_SERIES, _BYTES_PER_MEMBER, _BYTES_PER_FILE = 104, 24, 16
_OUTLINES: WeakKeyDictionary[Snapshot, Cache] = WeakKeyDictionary()


def outline(snapshot: Snapshot, view: ViewSpec) -> Pipeline:
    """Plan a pinned view without a pass over its data. It must not run if it `needs_probing`."""
    # Plans that look for damage, or into expired blocks, depend on which files are intact just now.
    if not snapshot.is_trusting or is_finite(snapshot.expired_before):
        return _build(snapshot, view, None)
    recent = _OUTLINES.setdefault(snapshot, Cache(_MOST_OUTLINE_BYTES))
    size_of = partial(_outline_bytes, snapshot)
    return recent.value(view, lambda: _build(snapshot, view, None), size_of)


def _outline_bytes(snapshot: Snapshot, pipeline: Pipeline) -> int:
    """Estimate a pipeline's memory. Each measure has its own members and leaves."""
    members = sum(len(measure.members) for measure in pipeline.measures.values())
    per_series = _BYTES_PER_SERIES * len(snapshot.series) + _BYTES_PER_MEMBER * members
    steps = max((len(list(feed.nodes())) for feed in pipeline.feeds.values()), default=1)
    return steps * (per_series + _BYTES_PER_FILE * len(snapshot.files))


def naming_of(snapshot: Snapshot, query: object) -> str:
    """A text that stays the same for as long as the query's series keep their names and meaning.

    Under `over`, a new series can rename others.
    """
    notes = []
    for view in (part for part in parts_of(pinned(snapshot, query)) if isinstance(part, ViewSpec)):
        groupings = [step.by for step in view.steps if isinstance(step, Rollup) and step.by]
        if any(isinstance(by, Over) or set(by) - set(snapshot.schema.levels) for by in groupings):
            sampled = presence.with_samples(snapshot, view) or snapshot
            notes.append(_naming(snapshot, outline(sampled, view.variants()[0])))
        notes += [str(to_json(meaning)) for meaning in view.meanings]
    return "".join(notes)


def _naming(snapshot: Snapshot, pipeline: Pipeline) -> str:
    path = pipeline.groups.path
    if not isinstance(pipeline.by, Over):
        return UNLABELLED * pipeline.groups.has_unlabelled
    if not path.num_columns:
        return "total"
    tags = TagIndex(path[TAGS].combine_chunks()).names if TAGS in path.column_names else []
    return "with attributes" if set(tags) & set(snapshot.schema.attributes) else ""


def bind(session: Session, view: ViewSpec, spans: list[Span] | None = None) -> Pipeline:
    """Plan a view to run it, with the passes over the data that it `needs_probing` for."""
    if view.max_error is not None:
        return _cheapest_within_error(session, view, spans or [ALWAYS])
    return _build(session.snapshot, view, session)


def _cheapest_within_error(session: Session, view: ViewSpec, spans: list[Span]) -> Pipeline:
    """Find the least k that meets `max_error` by bisection, since bounds shrink as k grows."""
    snapshot, limit = session.snapshot, view.max_error
    assert limit is not None

    def at(k: int | None) -> Pipeline:
        return _build(snapshot, _at_accuracy(k, view), session)

    def error_of(pipeline: Pipeline) -> float:
        return max(map_cells(session, pipeline, spans, _largest_error, share=0.1), default=0.0)

    scans = [scan for feed in outline(snapshot, view).feeds.values() for scan in stored_scans(feed)]
    has_expired = any(isinstance(source, Expired) for scan in scans for source in scan.routed)
    if (
        not scans
        or view.selection.filters_values
        or (not has_expired and _is_mostly_in_cuboids(snapshot, scans))
    ):
        return at(None)
    too_low, measures = 0, {scan.measure for scan in scans} & snapshot.measures.keys()
    enough = min(stored_accuracy(snapshot, measure, view.selection.span) for measure in measures)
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


def _at_accuracy(k: int | None, view: ViewSpec) -> ViewSpec:
    if view.max_error is None:
        return view
    return replace(view.with_each_operand(partial(_at_accuracy, k)), accuracy=k, max_error=None)


def stored_scans(feed: Feed) -> list[Scan]:
    """The scans of stored measures that a feed draws on, also through formulas."""
    scans = (node for node in feed.nodes() if isinstance(node, Scan))
    return [own for s in scans for own in (stored_scans(s.formula) if s.formula else [s])]


def _is_mostly_in_cuboids(snapshot: Snapshot, scans: list[Scan]) -> bool:
    """Whether an exact answer reads no more readings than a synopsis has coefficients: a tenth."""
    read = selected = 0
    for scan in scans:
        read += sum(source.rows for source in scan.routed if isinstance(source, FromReadings))
        selected += sum(f.rows_in(scan.extent) for f in snapshot.files_of("readings", scan.measure))
    return read * 10 <= selected


def _build(snapshot: Snapshot, view: ViewSpec, session: Session | None) -> Pipeline:
    view = fused(view, snapshot.schema.ticks)
    pipeline = first_step(snapshot, view, _winners(session, view.rankings))
    for step in view.steps[1:]:
        pipeline = _after(snapshot, pipeline, step, session)
    return pipeline


def _after(snapshot: Snapshot, pipeline: Pipeline, step: Step, session: Session | None) -> Pipeline:
    if isinstance(step, Rollup):
        return later_steps.rolled_up(snapshot, pipeline, step)
    if isinstance(step, Arithmetic):
        if isinstance(step.other, ViewSpec):
            other = bind(session, step.other) if session else _build(snapshot, step.other, None)
            left, right = (pipeline, other)[:: -1 if step.is_reflected else 1]
            pipeline = matching.with_view(snapshot.series, left, step.operator, right)
        else:
            pipeline = matching.with_number(pipeline, step, step.other)
        return _keeping(pipeline, _winners(session, step.rankings))
    assert isinstance(step, Transform)
    pipeline = later_steps.transformed(snapshot, pipeline, step)
    if step.skips_empty_times and session is not None:
        expired = (span for feed in pipeline.feeds.values() for span in feed.expired)
        found = map_cells(
            session, pipeline, subtract([ALWAYS], expired), occupied_indices, share=0.3
        )
        kept = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
        pipeline = replace(pipeline, axis=Axis(pipeline.axis.grid, kept))
    return pipeline


def _winners(session: Session | None, rankings: tuple[Ranking, ...]) -> Winners:
    """Each measure is ranked apart. Of equal series, the first in natural order wins."""
    if session is None or not rankings:
        return None
    kept = defaultdict[str, np.ndarray](lambda: np.ones(len(session.snapshot.series), bool))
    for ranking in rankings:
        pipeline, found = bind(session, ranking.view), defaultdict(list)
        for measure, cells in map_cells(session, pipeline, [ALWAYS], with_measure, share=0.3):
            found[measure].append(cells.without_gaps())
        for measure in pipeline.feeds:
            cells = Cells.concat(found[measure])
            order = np.argsort(cells.value if ranking.is_lowest else -cells.value, kind="stable")
            kept[measure] &= np.isin(pipeline.groups.of_series, cells.group[order[: ranking.n]])
    return kept


def _keeping(pipeline: Pipeline, winners: Winners) -> Pipeline:
    """A pipeline that ends in arithmetic, with only the groups that won its rankings."""
    if winners is None:
        return pipeline
    feeds, members = dict[str, Feed](), {}
    for name, feed in pipeline.feeds.items():
        assert isinstance(feed, Combined)
        is_kept = winners[name][pipeline.groups.member]
        members[name] = pipeline.members[name][is_kept[pipeline.members[name]]]
        feeds[name] = replace(feed, is_kept=is_kept, width=len(members[name]))
    return replace(pipeline, feeds=feeds, members=members)


def with_measure(measure: str, cells: Cells, span: Span) -> tuple[str, Cells]:
    return measure, cells


def occupied_indices(measure: str, cells: Cells, span: Span) -> np.ndarray:
    return np.unique(cells.without_gaps().index)
