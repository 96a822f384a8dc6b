"""A first picture of a whole cube."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration

if TYPE_CHECKING:
    from streamcube.cubes import Cube

_MOST_MEASURES = 6
_MOST_SERIES = 500
_MOST_CELLS = 600


def plot_cube(cube: "Cube") -> Any:
    """A panel for each of the first measures, at a level and window that a figure can show."""
    info = cube.info()
    if not info["readings"]:
        if info["events"]:
            return cube.events(next(iter(info["events"]))).plot()
        raise StreamCubeError("There is nothing to plot: the cube has no readings. Ingest some.")
    levels, members = info["levels"], cube.sql("from series")
    while levels and len(members[levels].drop_duplicates()) > _MOST_SERIES:
        levels = levels[:-1]
    unit = Duration.parse(info["unit"])
    ticks = (info["last"] - info["first"]) / pd.Timedelta(unit.nominal, "us")
    window = unit.times(max(1, math.ceil(ticks / _MOST_CELLS)))
    measures = info["measures"][:_MOST_MEASURES]
    axes = cube[measures].rollup(by=levels, window=str(window)).plot()
    title = f"Means of {window}" + (f" by {levels[-1]}" if levels else " over all series")
    if len(measures) < len(info["measures"]):
        title += f", for {len(measures)} of {len(info['measures']):,} measures"
    np.ravel(axes)[0].figure.suptitle(title, parse_math=False)
    return axes
