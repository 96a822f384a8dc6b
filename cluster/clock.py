"""The time by the clock, as opposed to that of the readings."""

import time


def now() -> int:
    """In microseconds since 1970."""
    return time.time_ns() // 1000
