"""A view's cells as a dense matrix, with a row per series and NaN for gaps."""

import numpy as np

from streamcube.cube.views.cells import Axis
from streamcube.cube.views.pipeline import Feed
from streamcube.cube.views.scanning import scatter_runs
from streamcube.cube.views.sources import FromReadings, sources_within
from streamcube.cube.views.stages import Difference

_KEEP_A_LONE_READING = ("mean", "sum", "min", "max", "first", "last")


def fill_matrix(
    matrix: np.ndarray, row_of_group: np.ndarray, feed: Feed, axis: Axis, positions: range
) -> None:
    """Write one measure's cells at `positions` to its rows of a matrix that is all NaN."""
    if _is_tick_by_tick(feed):
        if _fill_directly(matrix, row_of_group, feed, axis, positions):
            return
        matrix[row_of_group[row_of_group >= 0]] = np.nan
    cells = feed.cells(axis.span(positions)).without_gaps()
    matrix[row_of_group[cells.group], axis.position(cells.index) - positions.start] = cells.value


def _is_tick_by_tick(feed: Feed) -> bool:
    aggregation = feed.request.aggregation
    return (
        feed.windows.is_tumbling
        and feed.windows.grid == feed.request.schema.ticks
        and aggregation.agg in _KEEP_A_LONE_READING
        and all(isinstance(source, FromReadings) for source in feed.sources)
        and all(isinstance(stage, Difference) for stage in feed.stages)
    )


def _fill_directly(
    matrix: np.ndarray, row_of_group: np.ndarray, feed: Feed, axis: Axis, positions: range
) -> bool:
    """Skip the aggregation. Gives up, returning False, at a cell with a second reading."""
    differences = [stage for stage in feed.stages if isinstance(stage, Difference)]
    lead = sum(stage.periods for stage in differences)
    if lead > len(positions):
        return False
    ticks = range(positions.start - lead, positions.stop)
    values = np.full((len(matrix), len(ticks)), np.nan) if lead else matrix
    edges = axis.time(np.arange(ticks.start, ticks.stop + 1))
    row_of_series = np.append(row_of_group, -1)[feed.request.aggregation.group_of]
    for source in sources_within(feed.sources, [axis.span(ticks)]):
        assert isinstance(source, FromReadings)
        own_edges, bounds = edges.clip(*source.span), feed.request.selection.bounds
        for runs in source.runs(feed.request):
            if not scatter_runs(runs, own_edges, row_of_series, bounds, values):
                return False
    if lead:
        own = row_of_group[row_of_group >= 0]
        values = values[own]
        for stage in differences:
            with np.errstate(all="ignore"):
                values = stage.change(values[:, stage.periods :], values[:, : -stage.periods])
            values[np.isinf(values)] = np.nan
        matrix[own] = values
    return True
