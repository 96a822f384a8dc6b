"""A view's cells as a dense matrix, with a row per series and NaN for gaps."""

import numpy as np

from streamcube.cube.views.cells import Axis
from streamcube.cube.views.pipeline import Feed
from streamcube.cube.views.scanning import scatter_runs
from streamcube.cube.views.sources import FromReadings, sources_within
from streamcube.cube.views.transforms.diff import Diff


class MatrixRows:
    """Where one measure lies in a matrix: the groups that have it, ascending, and their rows."""

    def __init__(self, groups: np.ndarray, places: np.ndarray) -> None:
        self.groups = groups.astype(np.int32)  # small, since every task is sent them
        self.places = places.astype(np.int32)


def fill_matrix(
    matrix: np.ndarray, rows: MatrixRows, feed: Feed, axis: Axis, positions: range
) -> None:
    """Write one measure's cells at `positions` to its rows of a matrix that is all NaN."""
    if not len(rows.groups):
        return
    if _is_tick_by_tick(feed):
        if _fill_directly(matrix, rows, feed, axis, positions):
            return
        matrix[rows.places] = np.nan
    cells = feed.cells(axis.span(positions)).without_gaps()
    row_of_group = np.empty(rows.groups[-1] + 1, np.int64)  # only these are looked up
    row_of_group[rows.groups] = rows.places
    matrix[row_of_group[cells.group], axis.position(cells.index) - positions.start] = cells.value


def _is_tick_by_tick(feed: Feed) -> bool:
    aggregation = feed.request.aggregation
    return (
        feed.windows.is_tumbling
        and feed.windows.grid == feed.request.schema.ticks
        and aggregation.aggregate.keeps_lone_value
        and all(isinstance(source, FromReadings) for source in feed.sources)
        and sum(isinstance(step, Diff) for step in feed.transforms) == len(feed.stages)
    )


def _fill_directly(
    matrix: np.ndarray, rows: MatrixRows, feed: Feed, axis: Axis, positions: range
) -> bool:
    """Copy readings straight to their cells. Gives False at a cell with a second reading."""
    differences = [step for step in feed.transforms if isinstance(step, Diff)]
    lead = sum(stage.periods for stage in differences)
    if lead > len(positions):
        return False
    ticks = range(positions.start - lead, positions.stop)
    values = np.full((len(rows.groups), len(ticks)), np.nan) if lead else matrix
    places = np.arange(len(values)) if lead else rows.places
    edges = axis.time(np.arange(ticks.start, ticks.stop + 1))
    group_of = feed.request.aggregation.group_of
    row_of_series = np.empty(len(group_of), np.int64)  # set as needed: most lack this measure
    for source in sources_within(feed.sources, [axis.span(ticks)]):
        assert isinstance(source, FromReadings)
        own_edges, bounds = edges.clip(*source.span), feed.request.selection.bounds
        for runs in source.runs(feed.request):
            groups = group_of[series := runs.table[:, 0]]
            row_of_series[series] = np.where(
                groups < 0, -1, places[rows.groups.searchsorted(groups)]
            )
            if not scatter_runs(runs, own_edges, row_of_series, bounds, values):
                return False
    if lead:
        for stage in differences:
            with np.errstate(all="ignore"):
                values = stage.change(values[:, stage.periods :], values[:, : -stage.periods])
            values[np.isinf(values)] = np.nan
        matrix[rows.places] = values
    return True
