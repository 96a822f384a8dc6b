"""Round window lengths, and the one that suits a span of time and a number of columns."""

from functools import cache

from streamcube.cube.timeline.durations import DAY, Duration

_ROUND = [
    Duration.parse(f"{amount}{unit}")
    for unit, amounts in {
        "ms": (1, 2, 5, 10, 20, 50, 100, 200, 500),
        "s": (1, 2, 5, 10, 15, 30),
        "min": (1, 2, 5, 10, 15, 30),
        "h": (1, 2, 3, 6, 12),
        "d": (1, 2),
        "w": (1, 2),
        "mo": (1, 3, 6),
        "y": (1, 2, 5, 10),
    }.items()
    for amount in amounts
]
_LONGEST = 3660 * DAY


@cache
def windows_for(unit: Duration) -> list[Duration]:
    """Ascending from the unit. Its multiples fill in where round lengths would cut a tick."""
    windows = [unit]
    fitting = [window for window in _ROUND if unit.tiles(window)]
    while windows[-1].nominal * 2 <= _LONGEST:
        last = windows[-1].nominal
        near = (window for window in fitting if last < window.nominal <= 4 * last)
        windows.append(next(near, windows[-1].times(2)))
    return windows


def window_for(unit: Duration, micros: float, columns: float) -> Duration:
    """The shortest window that covers this much time in at most so many columns."""
    windows = windows_for(unit)
    return next((window for window in windows if window.nominal * columns >= micros), windows[-1])


def round_duration(micros: float) -> Duration:
    """The shortest round length that is no shorter than this."""
    return next((length for length in _ROUND if length.nominal >= micros), _ROUND[-1])
