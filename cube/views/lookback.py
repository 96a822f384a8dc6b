"""Plans the search for neighbours: where a step finds its input beyond the span at hand.

It looks in the sources that would serve the view there, also outside the selected time. Where
those have expired, it takes the last reading that expiry has kept of each series.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from streamcube.cube.store.last_readings import last_dropped
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip, cut_at, subtract, union
from streamcube.cube.views.aggregates.basic import First, Last
from streamcube.cube.views.aggregation import ends_of
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.neighbours import NeighbourSearch, SearchPiece, points
from streamcube.cube.views.pipeline import Feed
from streamcube.cube.views.routing import routes
from streamcube.cube.views.sources import Expired, StateRequest, StateSource
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.states import join


def with_searches(
    snapshot: Snapshot, view: ViewSpec, feeds: dict[str, Feed], groups: list[Groups]
) -> dict[str, Feed]:
    """Give a search to each step that needs one. `groups` are those of each step's input."""
    on_disk = replace(snapshot, expired_before=snapshot.dropped_before)
    start, stop = view.selection.span
    thirds = [
        routes(on_disk, replace(view, selection=replace(view.selection, span=span)), groups[0])
        for span in (Span(-FOREVER, start), Span(start, max(start, stop)), Span(stop, FOREVER))
        if not span.empty
    ]
    found = {}
    for measure, feed in feeds.items():
        sources = [source for third in thirds for source in third[measure]]
        planner = _SearchPlanner(snapshot, measure, feed.request, sources, groups)
        whole = replace(feed, sources=planner.sources, extent=snapshot.extent(measure))
        selected = view.selection.span_in(snapshot, measure)
        found[measure] = planner.searching(feed, selected, planner.searching(whole, ALWAYS))
    return found


class _SearchPlanner:
    def __init__(
        self,
        snapshot: Snapshot,
        name: str,
        request: StateRequest,
        sources: list[StateSource],
        groups: list[Groups],
    ) -> None:
        self._measure, self._request, self._groups = snapshot.measures[name], request, groups
        self._kept = last_dropped(snapshot, self._measure)
        forgotten = Span(-FOREVER, min(snapshot.forgotten_before, snapshot.dropped_before))
        holes = subtract([forgotten], (source.span for source in sources))
        sources = sources + [Expired(span, (), "The synopses have expired.") for span in holes]
        self.sources = sorted(sources, key=lambda source: source.span)
        self._pieces = [self._piece(part) for source in self.sources for part in source.split()]

    def searching(self, feed: Feed, selected: Span, whole: Feed | None = None) -> Feed:
        """The feed with its searches. `whole` is the same for all time, unless this is that."""
        if feed.request.aggregation.aggregate.needs_previous:
            feed = replace(feed, searches={0: self._search(0, self._pieces, selected)})
        for step, stage in enumerate(feed.stages, 1):
            if stage.needs_previous:
                inner, outer = (f.before(step) for f in (feed, whole or feed))
                own = inner.cells_over(selected)
                pieces = self._cell_pieces(inner, own, step)
                if not inner.skips_empty_times:  # its axis has only the selected times
                    for side in subtract([ALWAYS], [own]):
                        pieces += self._cell_pieces(outer, side, step)
                search = self._search(step, sorted(pieces, key=lambda piece: piece.span), own)
                feed = replace(feed, searches=feed.searches | {step: search})
        return feed

    def _search(self, step: int, pieces: list[SearchPiece], selected: Span) -> NeighbourSearch:
        groups = self._groups[step]
        began = np.full(len(groups) + 1, FOREVER)  # the last takes the series of no group
        np.minimum.at(began, groups.of_series[self._measure.series], self._measure.joined)
        return NeighbourSearch(pieces, began[:-1], selected)

    def _piece(self, source: StateSource) -> SearchPiece:
        if not isinstance(source, Expired):
            return SearchPiece(
                source.span, partial(_in_source, self._request, source), source.span.stop
            )
        passes = self._request.selection.passes(self._kept.value)
        kept = replace(self._kept, value=np.where(passes, self._kept.value, np.nan))
        read = partial(_in_expired, self._groups[0].of_series, self._measure.series, kept)
        return SearchPiece(source.span, read, source.span.stop)

    def _cell_pieces(self, feed: Feed, span: Span, step: int) -> list[SearchPiece]:
        """The cells of `feed` in a span, cut where files begin."""
        expired = (source.span for source in feed.sources if isinstance(source, Expired))
        lost = clip(union(map(feed.cells_over, expired)), span)
        pieces = [SearchPiece(part, self._in_place_of_cells(feed, step), FOREVER) for part in lost]
        held = span & feed.cells_from(feed.extent)
        for part in cut_at(subtract([held], lost), {piece.span.start for piece in self._pieces}):
            pieces.append(SearchPiece(part, partial(_in_cells, feed), feed.needs(part).stop))
        return pieces

    def _in_place_of_cells(self, feed: Feed, step: int) -> partial[pd.DataFrame]:
        """A series' last reading stands for its last cell, if their values must be equal."""
        aggregate, windows = feed.request.aggregation.aggregate, feed.windows
        is_lone = windows.grid == feed.request.schema.ticks and self._measure.latest_offset == 0
        is_last = aggregate.name == "last" or (aggregate.keeps_lone_value and is_lone)
        groups = self._groups[step].of_series[self._measure.series]
        is_apart = np.bincount(groups[groups >= 0]).max(initial=0) <= 1
        is_same = is_last and is_apart and windows.is_tumbling and not feed.stages
        search = self._search(0, self._pieces, ALWAYS) if is_same else None
        return partial(_as_cells, search, windows.grid, np.unique(groups))


def _in_source(request: StateRequest, source: StateSource, span: Span, later: bool) -> pd.DataFrame:
    request = replace(request, accumulators=(First() if later else Last(),))
    return ends_of(join(source.within(span).states(request), request.accumulators), later=later)


def _in_expired(
    group_of: np.ndarray, series: np.ndarray, kept: Readings, span: Span, later: bool
) -> pd.DataFrame:
    if later:
        return points(group_of[series], span.start, np.nan)
    value = np.where(kept.time < span.stop, kept.value, np.nan)
    return points(group_of[kept.series], np.minimum(kept.time, span.stop - 1), value)


def _in_cells(feed: Feed, span: Span, later: bool) -> pd.DataFrame:
    cells = feed.cells(span).without_gaps()
    time = feed.all_windows[-1].grid.start(cells.index)
    return points(cells.group, time, cells.value, cells.error)


def _as_cells(
    readings: NeighbourSearch | None, grid: Grid, groups: np.ndarray, span: Span, later: bool
) -> pd.DataFrame:
    if later or readings is None:
        return points(groups, span.start if later else span.stop - 1, np.nan)
    found = readings.beyond(Span(span.stop, FOREVER), readings.groups, later=False)
    return found.assign(time=grid.start(grid.index(found["time"].to_numpy())))
