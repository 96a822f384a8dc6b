"""The anomalies that touch a region and a time, at a cost that does not grow with the cube."""

from typing import Literal

import pandas as pd

from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span
from streamcube.cubes import Cube
from streamcube.service.dashboard.encoding import Json, records, time_slice
from streamcube.service.dashboard.viewport import RowsParams, Viewport
from streamcube.service.regions import Path

MOST_CELLS = 3_000_000
_MOST_COLUMNS = 2000
_FEWEST_COLUMNS = 96
_LOOK_BACK = 768
_MOST_PEERS = 2000
_SHOWN = 500
_Method = Literal["history", "peers", "health"]


class AnomalyParams(RowsParams):
    method: _Method = "history"


def anomalies(cube: Cube, params: AnomalyParams) -> Json:
    """Strongest first. `rows` are the places of the first and last row that an episode touches."""
    port = Viewport(cube, params)
    rows = port.rows_between(params.first_row, params.last_row)
    if not rows:
        return {"window": None, "total": 0, "episodes": []}
    episodes, grid = _episodes(port, params.method)
    named, places = port.regions.by_name, _places(rows)
    paths = [named.get(name, ()) for name in episodes["region"]]
    episodes = port.with_edges(episodes, grid.step).assign(
        path=pd.Series(paths, dtype=object),
        rows=pd.Series([places.get(path[: port.depth]) for path in paths], dtype=object),
    )
    start, end = (time / 1000 for time in port.span)
    shown = episodes["rows"].notna() & (episodes["start"] < end) & (episodes["end"] > start)
    strongest = episodes[shown].sort_values("score", key=abs, ascending=False, kind="stable")
    return {
        "window": str(grid.step),
        "total": len(strongest),
        "episodes": records(strongest.head(_SHOWN)),
    }


def _episodes(port: Viewport, method: _Method) -> tuple[pd.DataFrame, Grid]:
    """Judged with some time ahead and, if affordable, with the rest of the cube for company."""
    view, series = port.cube[port.measure], len(port.regions.series)
    if series > _MOST_PEERS:
        view = view.sel(**port.regions.selecting([port.region]))
        series = len(port.rows(len(port.levels)))
    columns = min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, MOST_CELLS // series))
    grid = Grid(port.window(columns), port.summary.zone)
    ahead = min(_LOOK_BACK, columns // 2) * grid.step.nominal
    start = max(port.span.start - ahead, grid.ceil(port.summary.expired_before))
    span = grid.widen(Span(min(start, port.span.stop - 1), port.span.stop))
    cells = view.sel(time=time_slice(span)).rollup(window=str(grid.step))
    return cells.anomalies(method=method).to_pandas(), grid


def _places(rows: list[Path]) -> dict[Path, list[int]]:
    """The first and last row in each region that holds any."""
    places: dict[Path, list[int]] = {}
    for place, row in enumerate(rows):
        for depth in range(len(row) + 1):
            places.setdefault(row[:depth], [place, place])[1] = place
    return places
