"""Times as written, before any zone is applied, from typed cells and from numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamcube.cube.timeline.durations import DAY, SECOND
from streamcube.readers.cells import as_mask

_NANOS_PER = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Far outside the years that a cube holds, yet safe to add to.
_FAR = 1 << 60


class UnreadableTime(Exception):
    """A cell that is no time. The caller knows where the row is."""

    def __init__(self, bad: np.ndarray, advice: str, part: int = 0, fatal: bool = False) -> None:
        """It is `fatal` if it casts doubt on the other rows."""
        self.bad = bad
        self.fatal = fatal
        self.row = int(np.argmax(bad))
        self.advice = advice
        self.part = part


@dataclass
class Timestamps:
    micros: np.ndarray
    """int64: since 1970, in UTC or on the local clock. Meaningless where `empty`."""
    empty: np.ndarray
    local: np.ndarray | bool
    """Which have no zone of their own."""
    nanos: np.ndarray | None = None
    dates_only: bool = False


def from_counts(counts: np.ndarray, unit: str, empty: np.ndarray, local: bool) -> Timestamps:
    """From whole or fractional numbers of `unit` since 1970."""
    if unit == "ns" and counts.dtype.kind == "f":  # It is too coarse to hold nanoseconds.
        counts, unit = counts / 1000, "us"
    if unit == "ns":
        micros = counts // 1000
        nanos = counts - micros * 1000  # Several times quicker than divmod.
        return Timestamps(micros, empty, local, nanos.astype(np.int16) if nanos.any() else None)
    scale = _NANOS_PER[unit] // 1000
    counts = np.clip(counts, -_FAR // scale, _FAR // scale)
    if counts.dtype.kind != "f":
        counts *= scale
        return Timestamps(counts, empty, local)
    whole = np.floor(counts)
    fraction = np.rint((counts - whole) * scale).astype(np.int64)
    return Timestamps(whole.astype(np.int64) * scale + fraction, empty, local)


def from_typed(cells: pa.Array) -> Timestamps:
    """From Arrow timestamps, dates, times of day or durations."""
    empty = as_mask(cells.is_null()) if cells.null_count else np.zeros(len(cells), bool)
    dates_only = pa.types.is_date(cells.type)
    if dates_only:
        cells = cells.cast(pa.timestamp("ms"))
    counts = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    counts = counts.fill_null(0) if cells.null_count else counts
    local = getattr(cells.type, "tz", None) is None
    stamps = from_counts(np.asarray(counts.to_numpy(), np.int64), cells.type.unit, empty, local)
    stamps.dates_only = dates_only
    return stamps


def days_from(
    year: np.ndarray, month: np.ndarray, day: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970, and whether the calendar has each date."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = ((months + step).astype("datetime64[D]").astype(np.int64) for step in (0, 1))
    days = first + day - 1
    return days, (month >= 1) & (month <= 12) & (day >= 1) & (days < following)


def clock_from(
    hour: np.ndarray, minute: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since midnight, and whether a clock shows each. Loggers write 24:00."""
    micros = ((hour * 60 + minute) * 60 + second) * SECOND
    return micros, (minute < 60) & (second < 60) & (micros <= DAY)
