"""The usual time between readings, and the cube's unit that suits it."""

import numpy as np
import pandas as pd

from streamcube.cube.timeline.durations import DAY, Duration

_STEPS = {
    "ms": (1, 2, 5, 10, 20, 50, 100, 200, 250, 500),
    "s": (1, 2, 5, 10, 15, 20, 30),
    "min": (1, 2, 3, 5, 10, 15, 20, 30),
    "h": (1, 2, 3, 4, 6, 12),
    "d": (1,),
    "w": (1,),
    "mo": (1, 3),
    "y": (1, 5, 10, 100),
}
_ROUND = [Duration.parse(f"{n}{unit}") for unit, steps in _STEPS.items() for n in steps]
_MONTH = Duration.parse("1mo")
_JITTER = 0.1


def pace_of(gaps: pd.Series) -> Duration:
    """The usual time between readings: the nearest round one, or else the next longer."""
    if gaps.empty:
        return Duration.parse("1min")
    usual = float(gaps.median())
    nearest = min(_ROUND, key=lambda each: abs(np.log(each.nominal / usual)))
    if abs(nearest.nominal / usual - 1) <= _JITTER:
        return nearest
    if usual % 1000 == 0 and usual < 28 * DAY and (gaps == usual).mean() > 0.9:
        return Duration.of_micros(int(usual))
    return next((each for each in _ROUND if each.nominal >= usual), _ROUND[-1])


def unit_for(pace: Duration) -> Duration:
    return min(pace, _MONTH, key=lambda each: each.nominal)
