"""Cuts a pipeline into tasks. The cuts depend on the files alone, never on who runs them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import Any, TypeVar

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import MOST_CELLS
from streamcube.cube.plan import check_fits
from streamcube.cube.store import chunks
from streamcube.cube.store.store import Session
from streamcube.cube.tasks import cut_at_files, grouped, split
from streamcube.cube.timeline.spans import ALWAYS, Span, clip, union
from streamcube.cube.views.aggregates.basic import Sum
from streamcube.cube.views.cells import Cells
from streamcube.cube.views.pipeline import Feed, Pipeline
from streamcube.cube.views.sources import FromMemory, StateRequest, StateSource, sources_within
from streamcube.cube.views.states import States, join

T = TypeVar("T")
_WORKING_BYTES_PER_ROW = 120
_BYTES_PER_DENSE_CELL = 32


@dataclass(frozen=True)
class MeasureTasks:
    """How one measure's cells are computed."""

    measure: str
    feed: Feed
    gathered: list[StateSource]
    """If the states are few, these are read a task each, and the cells made from the states."""
    spans: list[Span]
    """The cells of each task."""
    work: int
    cells: int
    """At most about this many in all."""


def map_cells(
    session: Session,
    pipeline: Pipeline,
    spans: list[Span],
    use: Callable[[str, Cells, Span], T],
    *,
    share: float = 1.0,
) -> list[T]:
    """Apply `use` on the workers to the cells in `spans`, by measure and then in time order."""
    return map_cuts(session, cut(pipeline, spans), use, share)


def map_cuts(
    session: Session, cuts: list[MeasureTasks], use: Callable[[str, Cells, Span], T], share: float
) -> list[T]:
    """Like `map_cells`, for tasks that are cut already."""

    def task(measure: str, feed: Feed, span: Span) -> Callable[[], T]:
        return partial(_use, use, measure, feed.within(span).cells, span)

    return _run(session, cuts, task, share)


def map_states(
    session: Session,
    pipeline: Pipeline,
    spans: dict[str, list[Span]],
    use: Callable[[str, States, Span], T],
) -> list[T]:
    """Apply `use` to the first roll-up's states, in each measure's spans of whole panes."""

    def task(measure: str, feed: Feed, span: Span) -> Callable[[], T]:
        feed = replace(feed, sources=sources_within(feed.sources, [span]))
        return partial(_use, use, measure, feed.states, span)

    cuts = [_cut_states(pipeline, measure, spans[measure]) for measure in pipeline.feeds]
    return _run(session, cuts, task, 0.6)


def cut(pipeline: Pipeline, spans: list[Span]) -> list[MeasureTasks]:
    return [_cut_cells(pipeline, measure, spans) for measure in pipeline.feeds]


def _cut_cells(pipeline: Pipeline, measure: str, spans: list[Span]) -> MeasureTasks:
    feed, grid = pipeline.feeds[measure], pipeline.axis.grid
    spans = clip(union(spans), grid.widen(feed.cells_from(feed.extent)))
    needed = union(feed.needs(span) for span in spans)
    sources = sources_within(feed.sources, needed)
    work = sum(source.rows for source in sources)
    steps = sum(len(grid.starting_in(span)) for span in spans)
    cells = steps * len(pipeline.members[measure])
    if not feed.is_dense:
        cells = min(cells, work * feed.spread)
    gathered: list[StateSource] = []
    if cells <= 2 * chunks.CHUNK_ROWS:
        gathered, work = _gathering(feed, needed, sources, work)
    if not (gathered or feed.has_landmark):
        spans = _at_files(spans, sources, grid.floor)
    if cells > MOST_CELLS:
        raise StreamCubeError(
            f"This view has up to {cells:,} cells of {measure!r}, and the limit is "
            f"{MOST_CELLS:,}. Use a longer window or step, a coarser level, or select less."
        )
    if feed.is_dense:
        pipeline.check_dense(cells, _BYTES_PER_DENSE_CELL)
    parts = -(-cells // (4 * chunks.CHUNK_ROWS * max(1, len(spans))))
    if parts > 1:
        runs = chain.from_iterable(split(grid.starting_in(span), parts) for span in spans)
        spans = [grid.span_of(steps) for steps in runs if steps]
    _check_percentiles(feed, [feed.needs(span) for span in spans])
    return MeasureTasks(measure, feed, gathered, spans, work, cells)


def _cut_states(pipeline: Pipeline, measure: str, spans: list[Span]) -> MeasureTasks:
    feed = pipeline.feeds[measure]
    spans = clip(union(spans), feed.windows.panes_over(feed.extent))
    sources = sources_within(feed.sources, spans)
    gathered, work = _gathering(feed, spans, sources, sum(s.rows for s in sources))
    if any(span.start != feed.windows.pane_floor(span.start) for span in spans):  # at a seam
        gathered = []
    if not gathered:
        spans = _at_files(spans, sources, feed.windows.pane_floor)
    _check_percentiles(feed, spans)
    return MeasureTasks(measure, feed, gathered, spans, work, 0)


def _gathering(
    feed: Feed, spans: list[Span], sources: list[StateSource], rows: int
) -> tuple[list[StateSource], int]:
    """Choose the sources to read a task each, if the states are few. Also gives the work."""
    accumulators = feed.request.accumulators
    if sum(len(source.files) for source in sources) < 2 or not feed.request.is_mergeable:
        return [], rows
    panes = sum(len(feed.windows.grid.starting_in(span)) + 1 for span in clip(spans, feed.extent))
    states = panes * feed.request.aggregation.width * len(accumulators)
    if states > min(chunks.CHUNK_ROWS, rows // 2):
        return [], rows
    pieces, work = [], states
    for source in sources:
        # Sending a task costs more than scanning a chunk, so a quick source's tasks take several.
        speed = source.speed(feed.request) if accumulators == (Sum(),) else 1
        pieces += source.split(speed * min(chunks.CHUNK_ROWS, rows // 32) if speed > 1 else 0)
        work += source.rows // speed
    return pieces, min(work, rows)


def _check_percentiles(feed: Feed, spans: list[Span]) -> None:
    if not feed.request.is_mergeable:
        rows = (sum(source.rows for source in sources_within(feed.sources, [s])) for s in spans)
        advice = "A percentile needs a whole window at once: select less, or use a shorter window."
        check_fits(max(rows, default=0), _WORKING_BYTES_PER_ROW, advice)


def _at_files(
    spans: list[Span], sources: list[StateSource], floor: Callable[[int], int]
) -> list[Span]:
    """Cut spans where files begin, about two chunks apart, at edges that `floor` gives."""
    files = [(floor(piece.span.start), piece.rows) for s in sources for piece in s.split()]
    cuts = (cut_at_files(*span, files, 2 * chunks.CHUNK_ROWS) for span in spans)
    return [Span(*ends) for ends in chain.from_iterable(cuts)]


def _run(
    session: Session,
    cuts: list[MeasureTasks],
    task: Callable[[str, Feed, Span], Callable[[], T]],
    share: float,
) -> list[T]:
    """Run one round on the workers. Where states were gathered, the cells are then made here."""
    first_round: list[list[Callable[[], Any]]] = [
        [partial(_states, cut.feed.request, source) for source in cut.gathered]
        or [task(cut.measure, cut.feed, span) for span in cut.spans]
        for cut in cuts
    ]
    work = sum(max(cut.work, cut.cells) for cut in cuts)
    # Small measures share a task, since each task is sent the groups of all series.
    sized = [
        (each, max(cut.work, cut.cells) if len(own) == 1 else chunks.CHUNK_ROWS)
        for cut, own in zip(cuts, first_round, strict=True)
        for each in own
    ]
    bundles = grouped(sized, itemgetter(1), chunks.CHUNK_ROWS // 4)
    bundled = [partial(_in_turn, [each for each, _ in bundle]) for bundle in bundles]
    found = chain(*session.executor.run(bundled, "Rolling up", work=work, share=share))
    results: list[T] = []
    for cut, tasks in zip(cuts, first_round, strict=True):
        own = list(islice(found, len(tasks)))
        if cut.gathered:
            held = join(own, cut.feed.request.accumulators)
            feed = replace(cut.feed, sources=[FromMemory(ALWAYS, (), held)])
            own = [task(cut.measure, feed, span)() for span in cut.spans]
        results += own
    return results


def _in_turn(tasks: list[Callable[[], T]]) -> list[T]:
    return [task() for task in tasks]


def _states(request: StateRequest, source: StateSource) -> States:
    return join(source.states(request), request.accumulators)


def _use(use: Callable[..., T], measure: str, compute: Callable[[Span], Any], span: Span) -> T:
    return use(measure, compute(span), span)
