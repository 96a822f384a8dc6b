"""Whether a link between two series says more than their shared cycle, or than no delay."""

import numpy as np
import pandas as pd

from streamcube.cube.timeline.durations import Duration

LEAST_GAIN = 0.05
"""By how much a lead's r must beat that at lag 0."""
_FEWEST_CYCLES = 5


def lagged_r(leader: np.ndarray, follower: np.ndarray, lag: int) -> float:
    if lag < 0:
        return lagged_r(follower, leader, -lag)
    x, y = leader[: len(leader) - lag], follower[lag:]
    both = np.isfinite(x + y)
    if both.sum() < 3:
        return np.nan
    x, y = x[both] - x[both].mean(), y[both] - y[both].mean()
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) or np.nan))


def without_cycle(cells: pd.DataFrame, window: Duration) -> pd.DataFrame | None:
    """Less the mean for the time of day, or for the month; None if too few cycles have passed.

    Any two series with a daily or yearly cycle match, at some delay or none.
    """
    times = cells.index
    phase = times.month if window.on_calendar else times.hour * 60 + times.minute
    if len(times) < _FEWEST_CYCLES * phase.nunique():
        return None
    return cells - cells.groupby(phase).transform("mean")
