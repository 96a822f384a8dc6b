"""The time by the clock, as opposed to that of the readings."""

import time

import numpy as np

from streamcube.cube.timeline.durations import SECOND
from streamcube.cube.timeline.spans import FOREVER

_ORDINARY_SKEW = 60 * SECOND


def now() -> int:
    """In microseconds since 1970."""
    return time.time_ns() // 1000


def newest_by(clock: int, times: np.ndarray) -> int:
    """The latest time that has come. One just ahead of the clock counts as the clock's own."""
    return min(clock, int(times.max(initial=-FOREVER, where=times <= clock + _ORDINARY_SKEW)))
