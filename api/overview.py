"""A first picture of a whole cube."""

import math
from typing import Any

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration

_MOST_MEASURES = 6
_MOST_SERIES = 500
_MOST_CELLS = 600


def plot_cube(cube: Any) -> Any:
    """A panel for each of the first measures, at a level and window that a figure can show."""
    info = cube.info()
    if not info["readings"]:
        if info["events"]:
            return cube.events(next(iter(info["events"]))).plot()
        raise StreamCubeError("There is nothing to plot: the cube has no readings. Ingest some.")
    unit, measures = Duration.parse(info["unit"]), info["measures"][:_MOST_MEASURES]
    ticks = (info["last"] - info["first"]) / pd.Timedelta(unit.nominal, "us")
    window = unit.times(max(1, math.ceil(ticks / _MOST_CELLS)))
    view = cube[measures].rollup(window=str(window))
    by = _fitting([cube.series(name) for name in measures], info["levels"])
    axes = view.rollup(by=by).plot()
    each = "of each series" if by is None else f"by {by[-1]}" if by else "over all series"
    title = f"Means of {window} {each}"
    if len(measures) < len(info["measures"]):
        title += f", for {len(measures)} of {len(info['measures']):,} measures"
    np.ravel(axes)[0].figure.suptitle(title, parse_math=False)
    return axes


def _fitting(series: list[pd.DataFrame], levels: list[str]) -> list[str] | None:
    """The finest grouping at which no measure has too many rows. None keeps the series apart."""
    if max(map(len, series)) <= _MOST_SERIES:
        return None
    while levels and max(len(own.drop_duplicates(levels)) for own in series) > _MOST_SERIES:
        levels = levels[:-1]
    return levels
