"""Time zones and their local days, which are numbered from 1970-01-01."""

import datetime
import re
import zoneinfo
from functools import lru_cache

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.timeline.durations import DAY

EARLIEST = int(np.datetime64("1000-01-01", "us").astype(np.int64))
LATEST = int(np.datetime64("3000-01-01", "us").astype(np.int64)) - 1

DAYS_PER_PAGE = 4096
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_DAYS_THAT_PYTHON_KNOWS = (-719_160, 2_932_894)


def parse_zone(given: object) -> datetime.tzinfo:
    """A zone from a tzinfo, a name such as "Europe/Berlin", or an offset such as "+02:00"."""
    if isinstance(given, datetime.tzinfo):
        return given
    if not isinstance(given, str):
        raise StreamCubeError(f"timezone must be a name such as 'Europe/Berlin', not {given!r}.")
    if given.upper() in ("UTC", "Z"):
        return datetime.UTC
    if match := re.fullmatch(r"(?:UTC|GMT)?([+-])([01]?\d):?([0-5]\d)?", given):
        offset = datetime.timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return datetime.timezone(-offset if match[1] == "-" else offset)
    try:
        return zoneinfo.ZoneInfo(given)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise unknown("time zone", given, sorted(zoneinfo.available_timezones())) from None


def fixed_offset(zone: datetime.tzinfo) -> int | None:
    """The zone's offset in microseconds, if it never changes."""
    offset = zone.utcoffset(None)
    return None if offset is None else offset // _MICROSECOND


def instant(zone: datetime.tzinfo, wall: datetime.datetime, *, later: bool = False) -> int:
    """When clocks show `wall`; of two such times the first, unless `later`."""
    offset = zone.utcoffset(wall.replace(fold=int(later)))
    assert offset is not None
    return (wall - _EPOCH - offset) // _MICROSECOND


def midnight(zone: datetime.tzinfo, days: np.ndarray) -> np.ndarray:
    """The first instant of each local day."""
    offset = fixed_offset(zone)
    if offset is not None or days.size == 0:
        return days * DAY - (offset or 0)
    first_day, midnights = _midnights_over(zone, int(days.min()), int(days.max()))
    return midnights[days - first_day]


def local_day(zone: datetime.tzinfo, times: np.ndarray) -> np.ndarray:
    offset = fixed_offset(zone)
    if offset is not None or times.size == 0:
        return (times + (offset or 0)) // DAY
    first_day, midnights = _midnights_over(
        zone, int(times.min()) // DAY - 2, int(times.max()) // DAY + 2
    )
    return np.searchsorted(midnights, times, side="right") - 1 + first_day


def timestamp(zone: datetime.tzinfo, time: int) -> pd.Timestamp:
    return pd.Timestamp(np.datetime64(time, "us"), tz="UTC").tz_convert(zone)


def _midnights_over(zone: datetime.tzinfo, first_day: int, last_day: int) -> tuple[int, np.ndarray]:
    pages = range(first_day // DAYS_PER_PAGE, last_day // DAYS_PER_PAGE + 1)
    return pages[0] * DAYS_PER_PAGE, np.concatenate([_page(zone, page) for page in pages])


@lru_cache(maxsize=1024)
def _page(zone: datetime.tzinfo, page: int) -> np.ndarray:
    days = np.arange(page * DAYS_PER_PAGE, (page + 1) * DAYS_PER_PAGE)
    known = np.clip(days, *_DAYS_THAT_PYTHON_KNOWS)
    walls = known.astype("datetime64[D]").astype("datetime64[us]").tolist()
    offsets = [zone.utcoffset(wall) // _MICROSECOND for wall in walls]  # type: ignore[operator]
    return days * DAY - np.array(offsets, dtype=np.int64)
