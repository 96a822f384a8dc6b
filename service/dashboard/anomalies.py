"""The anomalies that touch a region and a time, at a cost that does not grow with the cube."""

from typing import Literal

import pandas as pd

from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span
from streamcube.cubes import Cube
from streamcube.service.dashboard.heat_map import RowsQuestion
from streamcube.service.dashboard.members import Path
from streamcube.service.dashboard.scope import Scope
from streamcube.service.dashboard.wire import Answer, micros, records, time_slice

MOST_CELLS = 3_000_000
_MOST_COLUMNS = 2000
_FEWEST_COLUMNS = 96
_LOOK_BACK = 768
_MOST_PEERS = 2000
_SHOWN = 500


class AnomalyQuestion(RowsQuestion):
    method: Literal["history", "peers", "health"] = "history"


def anomalies(cube: Cube, question: AnomalyQuestion) -> Answer:
    """Strongest first. `rows` are the places of the first and last row that an episode touches."""
    scope = Scope(cube, question)
    rows = scope.rows_between(question.first_row, question.last_row)
    if not rows:
        return {"window": None, "total": 0, "episodes": []}
    episodes, grid = _episodes(scope, question.method)
    starts = micros(episodes["start_time"])
    stops = grid.start(grid.index(micros(episodes["end_time"])) + 1)
    named, places = scope.members.by_name, _places(rows)
    paths = [named.get(name, ()) for name in episodes["region"]]
    episodes = episodes.drop(columns=["start_time", "end_time"]).assign(
        start=starts / 1000,
        end=stops / 1000,
        path=pd.Series(paths, dtype=object),
        rows=pd.Series([places.get(path[: scope.depth]) for path in paths], dtype=object),
    )
    shown = episodes["rows"].notna() & (starts < scope.span.stop) & (stops > scope.span.start)
    strongest = episodes[shown].sort_values("score", key=abs, ascending=False, kind="stable")
    return {
        "window": str(grid.step),
        "total": len(strongest),
        "episodes": records(strongest.head(_SHOWN)),
    }


def _episodes(scope: Scope, method: str) -> tuple[pd.DataFrame, Grid]:
    """Judged with some time ahead and, if affordable, with the rest of the cube for company."""
    schema, view = scope.snapshot.schema, scope.cube[scope.measure]
    series = len(scope.snapshot.measures[scope.measure].series)
    if series > _MOST_PEERS:
        view = view.sel(**scope.members.selecting([scope.region]))
        series = len(scope.rows(len(scope.levels)))
    columns = min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, MOST_CELLS // series))
    grid = Grid(scope.window(columns), schema.zone)
    ahead = min(_LOOK_BACK, columns // 2) * grid.step.nominal
    start = max(scope.span.start - ahead, grid.ceil(scope.snapshot.expired_before))
    span = grid.widen(Span(min(start, scope.span.stop - 1), scope.span.stop))
    cells = view.sel(time=time_slice(span)).rollup(window=str(grid.step))
    return cells.anomalies(method=method).to_pandas(), grid


def _places(rows: list[Path]) -> dict[Path, list[int]]:
    """The first and last row in each region that holds any."""
    places: dict[Path, list[int]] = {}
    for place, row in enumerate(rows):
        for depth in range(len(row) + 1):
            places.setdefault(row[:depth], [place, place])[1] = place
    return places
