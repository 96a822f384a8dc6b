"""Small help with text that users read."""

import math
from collections.abc import Iterable, Sequence

from streamcube.cube.timeline.durations import DAY, SECOND, Duration

_MONTH = Duration(1, "mo").nominal
_UNITS = {
    "year": 12 * _MONTH,
    "month": _MONTH,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
    "millisecond": 1000,
}


def counted(number: int, noun: str) -> str:
    """Such as "1 task" or "1,024 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: float, digits: int = 3, *, least_decimals: int = 0, thousands: str = ",") -> str:
    """Rounded to so many significant digits, but with all of its whole part. NaN is blank."""
    if math.isnan(value):
        return ""
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value + 0:.{digits}g}"
    decimals = max(least_decimals, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:{thousands}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def listing(items: Sequence[str], most: int = 6) -> str:
    """Such as "a, b and 7 more"."""
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def quoted(names: Iterable[str], most: int = 6) -> str:
    return listing([repr(name) for name in names], most)


def duration(micros: float) -> str:
    fitting = (name for name, size in _UNITS.items() if micros >= 2 * size or _near(micros, size))
    name = next(fitting, "millisecond")
    amount = micros / _UNITS[name]
    rounded = round(amount) if amount >= 10 or name == "month" else round(amount, 1)
    return f"{rounded:,g} {name}{'' if rounded == 1 else 's'}"


def _near(micros: float, size: int) -> bool:
    return abs(micros / size - 1) < (0.1 if size == _MONTH else 0.01)


def shared_start(lists: Sequence[Sequence[str]]) -> int:
    """How many leading items all the lists have in common."""
    alike = [len(set(items)) == 1 for items in zip(*lists, strict=False)]
    return [*alike, False].index(False)
