"""Plans the search for neighbours: where a step finds its input beyond the span at hand.

A scan looks in the sources that would serve it there, also outside the selected time. Where those
have expired, it takes the last readings that expiry has kept of each series. A later step looks in
the cells that it is given.
"""

import hashlib
from dataclasses import replace
from functools import partial

import numpy as np

from streamcube.cube.store.cache import DECODED, identity
from streamcube.cube.store.last_readings import KEPT_PER_SERIES, last_dropped
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Measure, Snapshot
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, subtract
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views.aggregates.basic import Last
from streamcube.cube.views.aggregates.over_time import Trace
from streamcube.cube.views.feeds import Feed, FromCells
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.neighbours import NeighbourSearch, Points, SearchPiece, ends_of
from streamcube.cube.views.pipeline import Pipeline
from streamcube.cube.views.routing import routes
from streamcube.cube.views.sources import Expired, FromReadings, StateRequest, StateSource
from streamcube.cube.views.stages import Scan
from streamcube.cube.views.states import join

_ONE_PANE = Duration.parse("500y")


def among_readings(
    snapshot: Snapshot, groups: Groups, scans: list[Scan], formula: FromCells | None = None
) -> dict[str, NeighbourSearch]:
    """For the scans of one view, by measure."""
    if not scans:
        return {}
    view, on_disk, sides = scans[0].view, snapshot.on_disk(), []
    start, stop = view.selection.span
    for span in (Span(-FOREVER, start), Span(start, stop), Span(max(start, stop), FOREVER)):
        if span == view.selection.span and on_disk is snapshot:
            sides.append({scan.measure: scan.routed for scan in scans})
        elif not span.empty:
            side = replace(view, selection=replace(view.selection, span=span))
            sides.append(routes(on_disk, side, groups, [scan.measure for scan in scans], formula))
    return {
        scan.measure: _among_sources(
            snapshot, scan, [s for own in sides for s in own[scan.measure]]
        )
        for scan in scans
    }


def _among_sources(snapshot: Snapshot, scan: Scan, sources: list[StateSource]) -> NeighbourSearch:
    """`sources` serve all time, and hide no reading that is on the disk."""
    request, aggregation = scan.request, scan.request.aggregation
    measure = snapshot.measures[scan.measure]
    accumulator = aggregation.aggregate.accumulator if aggregation.aggregate.shares else Last()
    # Only the ends of each piece matter, so it is read as one pane.
    coarse = replace(aggregation, windows=Windows(Grid(_ONE_PANE, scan.grid.zone), _ONE_PANE))
    request = replace(request, aggregation=coarse, accumulators=(accumulator,))
    key = (
        accumulator,
        request.selection.bounds,
        hashlib.sha256(aggregation.group_of.tobytes()).digest(),
    )
    forgotten = Span(-FOREVER, min(snapshot.forgotten_before, snapshot.dropped_before))
    holes = subtract([forgotten], (source.span for source in sources))
    pieces = []
    for source in [*sources, *(Expired(span, (), "") for span in holes)]:
        if isinstance(source, Expired):
            kept = last_dropped(snapshot, measure)
            value = np.where(request.selection.passes(kept.value), kept.value, np.nan)
            kept = replace(kept, series=aggregation.group_of[kept.series], value=value)
            pieces.append(SearchPiece(source.span, partial(_in_expired, kept), source.span.stop))
        else:
            for part in source.split():
                read = partial(_in_source, request, key, part)
                pieces.append(SearchPiece(part.span, read, part.span.stop))
    count = KEPT_PER_SERIES if isinstance(accumulator, Trace) else 1
    began = _began(aggregation.group_of, measure)
    return NeighbourSearch(
        sorted(pieces, key=lambda p: p.span), *began, request.selection.span, count
    )


def among_cells(snapshot: Snapshot, pipeline: Pipeline, name: str, count: int) -> NeighbourSearch:
    """For a step that follows a pipeline, and seeks so many cells of one measure."""
    feed, groups, measure = pipeline.feeds[name], pipeline.groups, pipeline.measures[name]
    members, whole, readings = pipeline.members[name], FromCells.of(feed), None
    if feed.expired and isinstance(feed, Scan) and _stands_for_cells(feed, measure):
        readings = among_readings(snapshot, groups, [feed])[feed.measure]
    lost = partial(_in_place_of_cells, readings, feed.grid, members)
    pieces = [SearchPiece(span, lost, FOREVER) for span in feed.expired]
    for span in subtract([whole.span], feed.expired):
        for part in whole.within(span).split():
            pieces.append(
                SearchPiece(part.span, partial(_in_cells, feed), feed.needs(part.span).stop)
            )
    began = _began(groups.of_series, measure)
    return NeighbourSearch(
        sorted(pieces, key=lambda piece: piece.span), *began, ALWAYS, count, pipeline.axis
    )


def _stands_for_cells(scan: Scan, measure: Measure) -> bool:
    """Whether each series' last reading has the value of its last cell."""
    aggregation, windowing = scan.request.aggregation, scan.windowing
    is_lone = scan.grid == scan.request.schema.ticks and measure.latest_offset == 0
    is_last = aggregation.aggregate.name == "last" or (
        aggregation.aggregate.keeps_lone_value and is_lone
    )
    groups = aggregation.group_of[measure.series]
    is_apart = np.bincount(groups[groups >= 0]).max(initial=0) <= 1
    is_plain = not (
        windowing.across
        or windowing.during
        or windowing.min_count
        or scan.formula
        or scan.windows.offset
    )
    return bool(is_last and is_apart and is_plain and scan.windows.is_tumbling)


def _began(group_of: np.ndarray, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The groups that have a measure, and when each joined it."""
    series, joined = measure.members.among(np.flatnonzero(group_of >= 0).astype(np.int32))
    group = group_of[series]
    order = np.lexsort((joined, group))
    firsts = order[np.flatnonzero(np.diff(group[order], prepend=-1))]
    return group[firsts], joined[firsts]


def _in_source(
    request: StateRequest, key: object, source: StateSource, span: Span, later: bool
) -> Points:
    """Remembered, since every task looks through every file for a series that has ended."""
    own = source.within(span)

    def read() -> Points:
        return ends_of(join(own.states(request), request.accumulators), later=later)

    if not isinstance(own, FromReadings):
        return read()
    files = tuple(identity(request.folder, file) for file in own.files)
    return DECODED.value(("ends", key, files, own.span, later), read, lambda p: 28 * len(p))


def _in_expired(kept: Readings, span: Span, later: bool) -> Points:
    """`kept` has groups for series."""
    kept = kept[kept.time >= span.start]
    if later:
        return Points.of(np.unique(kept.series), span.start, np.nan)
    value = np.where(kept.time < span.stop, kept.value, np.nan)
    return Points.of(kept.series, np.minimum(kept.time, span.stop - 1), value)


def _in_cells(feed: Feed, span: Span, later: bool) -> Points:
    cells = feed.cells(span).without_gaps()
    return Points.of(cells.group, feed.grid.start(cells.index), cells.value, cells.error)


def _in_place_of_cells(
    readings: NeighbourSearch | None, grid: Grid, groups: np.ndarray, span: Span, later: bool
) -> Points:
    unknown = Points.of(groups, span.start if later else span.stop - 1, np.nan)
    if later or readings is None:
        return unknown
    found = readings.beyond(grid.ceil(span.stop), readings.groups, later=False)
    found = found[np.flatnonzero(readings.selected.holds(found.time))]
    found = replace(found, time=grid.start(grid.index(found.time)))
    # What came before that one is unknown.
    return Points.concat([replace(found, value=found.value * np.nan), found])
