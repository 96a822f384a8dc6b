"""Times as the CF conventions write them: numbers of a unit since a date."""

import datetime as dt
import re
from typing import Any

import numpy as np
import pandas as pd

_UNITS = re.compile(
    r"(?i)\s*(?P<unit>[a-z]+)\s+since\s+(?P<date>\d{1,4}-\d\d?-\d\d?)"
    r"(?:[T\s]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?)?"
    r"\s*(?P<zone>(?:Z|UTC|GMT)?\s*(?:(?P<sign>[-+]?)(?P<ahead>\d\d?):?(?P<minutes>\d\d)?)?)\s*"
)
_NANOSECONDS = {
    "ns nsec nanosec nanosecond": 1,
    "us usec microsec microsecond": 10**3,
    "ms msec millisec millisecond": 10**6,
    "s sec second": 10**9,
    "min minute": 60 * 10**9,
    "h hr hour": 3600 * 10**9,
    "d day": 86_400 * 10**9,
    "week": 7 * 86_400 * 10**9,
}
_MONTHS = {"month": 1, "year": 12}
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian")
_ROUND_MICROS = (10**3, 10**6, 60 * 10**6)
_FARTHEST_MICROS = 2.0**60


def is_time(attributes: dict[Any, Any]) -> bool:
    return re.search(r"(?i)\ssince\s+\d", str(attributes.get("units", ""))) is not None


def names_zone(attributes: dict[Any, Any]) -> bool:
    units = _UNITS.fullmatch(str(attributes["units"]))
    return bool(units and units["zone"].strip())


def decoded(counts: np.ndarray, empty: np.ndarray, attributes: dict[Any, Any]) -> np.ndarray:
    """In UTC, and NaT where `empty`. Raises ValueError with the reason."""
    units = _UNITS.fullmatch(str(attributes["units"]))
    if units is None:
        raise ValueError("they are not like 'seconds since 2024-01-01 00:00:00'")
    calendar = str(attributes.get("calendar", "standard")).lower()
    counts = np.where(empty, counts.dtype.type(0), counts)
    start, unit = _start(units, calendar), units["unit"].lower()
    spellings = {unit, unit.removesuffix("s")}
    sizes = [size for names, size in _NANOSECONDS.items() if spellings & set(names.split())]
    if unit.removesuffix("s") in _MONTHS:
        times = _by_months(start, counts * _MONTHS[unit.removesuffix("s")])
    elif not sizes:
        raise ValueError(f"{unit!r} is no unit of time")
    elif calendar in _REAL_CALENDARS:
        times = _real(start, counts, sizes[0], units["second"] or "")
    else:
        times = _by_dates(start, _micros(counts, sizes[0]))
    ahead = 60 * int(units["ahead"] or 0) + int(units["minutes"] or 0)
    times = times - np.timedelta64(-ahead if units["sign"] == "-" else ahead, "m")
    return np.where(empty, np.datetime64("NaT", "us"), times)


def _start(units: re.Match[str], calendar: str) -> Any:
    import cftime

    whole, _, fraction = (units["second"] or "0").partition(".")
    clock = int(units["hour"] or 0), int(units["minute"] or 0), int(whole)
    year, month, day = map(int, units["date"].split("-"))
    return cftime.datetime(
        year, month, day, *clock, int(fraction.ljust(6, "0")[:6]), calendar=calendar
    )


def _real(start: Any, counts: np.ndarray, unit: int, second: str) -> np.ndarray:
    """Days are counted through the calendar's own changes, as from 1-1-1 in weather archives."""
    import cftime

    days = start.toordinal() - cftime.datetime(1970, 1, 1, calendar="standard").toordinal()
    clock = dt.timedelta(0, start.second, start.microsecond, 0, start.minute, start.hour)
    origin = np.datetime64(days, "D") + np.timedelta64(clock, "us")
    times = origin + _micros(counts, unit).astype("m8[us]")
    nanos = int(second.partition(".")[2].ljust(9, "0")[6:9])
    if unit == 1 and counts.dtype.kind in "iu" and (rest := counts % 1000 + nanos).any():
        fine = pd.DatetimeIndex(times.ravel()).as_unit("ns").to_numpy().reshape(times.shape)
        return fine + rest.astype("m8[ns]")
    return times


def _micros(counts: np.ndarray, unit: int) -> np.ndarray:
    if not (np.abs(counts.astype(np.float64)) * (unit / 1000) < _FARTHEST_MICROS).all():
        raise ValueError("a time is thousands of years away")
    if unit == 1:
        return counts.astype(np.int64) // 1000
    if counts.dtype.kind != "f":
        return counts.astype(np.int64) * (unit // 1000)
    whole = np.floor(counts).astype(np.float64)
    exact = whole.astype(np.int64) * (unit // 1000)
    exact += np.rint((counts - whole) * (unit // 1000)).astype(np.int64)
    # A float cannot hold 1/24 of a day, and 00:59:59.99999 would fall in the wrong hour.
    slack = np.where(counts == whole, 0, np.spacing(np.abs(counts)) * (unit / 1000))
    micros = exact
    for step in _ROUND_MICROS:
        rounded = (exact + step // 2) // step * step
        micros = np.where(np.abs(rounded - exact) <= slack, rounded, micros)
    return micros


def _by_months(start: Any, months: np.ndarray) -> np.ndarray:
    """A fraction is that much of its month, so 0.5 is the middle of the first."""
    if not (np.abs(months) < 12 * 10_000).all():
        raise ValueError("a time is thousands of years away")
    first = np.datetime64(f"{start.year:04}-{start.month:02}") + np.floor(months).astype(np.int64)
    begin, end = first.astype("M8[us]"), (first + 1).astype("M8[us]")
    within = dt.timedelta(start.day - 1, start.second, 0, 0, start.minute, start.hour)
    return begin + (end - begin) * (months % 1) + np.timedelta64(within, "us")


def _by_dates(start: Any, micros: np.ndarray) -> np.ndarray:
    """A model's calendar has fewer or other days. Each keeps its date."""
    dates = [start + dt.timedelta(microseconds=each) for each in micros.ravel().tolist()]
    try:
        return np.array([each.isoformat() for each in dates], "M8[us]").reshape(micros.shape)
    except ValueError:
        raise ValueError(
            f"the {start.calendar} calendar has days that the real one lacks"
        ) from None
