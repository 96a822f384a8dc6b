"""A view's cells as a dense matrix, with a row per series and NaN for gaps."""

import numpy as np
from numba import njit

from streamcube.cube.views.cells import Axis
from streamcube.cube.views.pipeline import Feed
from streamcube.cube.views.sources import FromReadings, sources_within
from streamcube.cube.views.stages import Difference
from streamcube.reduction.arrays import read_only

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
        for part in source.readings(feed.request):
            series, time, value = map(read_only, (part.series, part.time, part.value))
            if not _scatter(values, row_of_series, edges, series, time, value):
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


@njit(nogil=True, cache=True, _nrt=False)
def _scatter(
    matrix: np.ndarray,
    row_of_series: np.ndarray,
    edges: np.ndarray,
    series: np.ndarray,
    time: np.ndarray,
    value: np.ndarray,
) -> bool:
    """Every time must lie within `edges`. It is most often in the cell after the last one's."""
    cells = len(edges) - 1
    cell = -1
    for reading in range(len(time)):
        cell = cell + 1 if cell + 1 < cells else 0
        if not edges[cell] <= time[reading] < edges[cell + 1]:
            cell, stop = 0, cells
            while stop - cell > 1:
                middle = (cell + stop) // 2
                if edges[middle] <= time[reading]:
                    cell = middle
                else:
                    stop = middle
        row = row_of_series[series[reading]]
        if not np.isnan(matrix[row, cell]):
            return False
        matrix[row, cell] = value[reading]
    return True
