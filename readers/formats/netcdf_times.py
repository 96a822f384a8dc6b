"""Times as the CF conventions write them: numbers of a unit since a date.

cftime knows the units and calendars. The zone is read here, since both it and xarray misread
forms in common use, such as "06:00:00 0:00" and "-6:00".
"""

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
# The units that cftime lacks, or has only in some calendars.
_MONTHS = {"month": 1, "year": 12}
_NANOSECONDS = dict.fromkeys(("n", "nsec", "nanosec", "nanosecond"), 1)
_NANOSECONDS |= {"u": 1000, "usec": 1000, "week": 7 * 86_400 * 10**9}
_REAL_CALENDARS = ("standard", "proleptic_gregorian", "julian")
_JULIAN_DAY_OF_1970 = 2_440_588
_ROUND_MICROS = (10**3, 10**6, 60 * 10**6)
_FARTHEST_MICROS = 2.0**60


def is_time(attributes: dict[Any, Any]) -> bool:
    return re.search(r"(?i)\ssince\s+\d", str(attributes.get("units", ""))) is not None


def names_zone(attributes: dict[Any, Any]) -> bool:
    units = _UNITS.fullmatch(str(attributes["units"]))
    return bool(units and units["zone"].strip())


def decoded(counts: np.ndarray, empty: np.ndarray, attributes: dict[Any, Any]) -> np.ndarray:
    """In UTC, and NaT where `empty`. Raises ValueError with the reason."""
    import cftime

    units = _UNITS.fullmatch(str(attributes["units"]))
    if units is None:
        raise ValueError("they are not like 'seconds since 2024-01-01 00:00:00'")
    counts, unit = np.where(empty, counts.dtype.type(0), counts), units["unit"].lower()
    calendar = str(attributes.get("calendar", "standard")).lower()
    midnight = cftime.num2date(0, f"days since {units['date']}", calendar)
    minutes = 60 * int(units["hour"] or 0) + int(units["minute"] or 0)
    clock = pd.Timedelta(minutes=minutes) + pd.Timedelta(f"{units['second'] or 0}s")
    if months := _MONTHS.get(unit.removesuffix("s")):
        times = _by_months(midnight, counts * months) + clock.as_unit("us").to_numpy()
    else:
        size = _NANOSECONDS.get(unit.removesuffix("s")) or 1000 * int(
            cftime.date2num(cftime.num2date(1, f"{unit} since 1970-1-1"), "microsec since 1970-1-1")
        )
        times = _after(midnight, _micros(counts, size) + clock.value // 1000)
        is_fine = size == 1 and counts.dtype.kind in "iu"
        if is_fine and (rest := counts % 1000 + clock.nanoseconds).any():
            fine = pd.DatetimeIndex(times.ravel()).as_unit("ns").to_numpy().reshape(times.shape)
            times = fine + rest.astype("m8[ns]")
    ahead = 60 * int(units["ahead"] or 0) + int(units["minutes"] or 0)
    times = times - np.timedelta64(-ahead if units["sign"] == "-" else ahead, "m")
    return np.where(empty, np.datetime64("NaT", "us"), times)


def _after(midnight: Any, micros: np.ndarray) -> np.ndarray:
    """A model's calendar has fewer or other days than the real one. Each keeps its date."""
    if midnight.calendar in _REAL_CALENDARS:
        day = np.datetime64(midnight.toordinal() - _JULIAN_DAY_OF_1970, "D")
        return day + micros.astype("m8[us]")
    dates = [midnight + dt.timedelta(microseconds=each) for each in micros.ravel().tolist()]
    try:
        return np.array([each.isoformat() for each in dates], "M8[us]").reshape(micros.shape)
    except ValueError:
        raise ValueError(f"the {midnight.calendar} calendar has days that ours lacks") from None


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
    return begin + (end - begin) * (months % 1) + np.timedelta64(start.day - 1, "D")
