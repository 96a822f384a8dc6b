"""Times as written, before any zone is applied, from typed cells and from numbers."""

import re
import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamcube.cube.readers.cells import flags
from streamcube.cube.timeline.durations import DAY

SECOND = 1_000_000
_NANOS_PER = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Far outside the years that a cube holds, yet safe to add to.
_FAR = 1 << 60
# Epoch seconds below this are within three years of 1970: more likely a count or a duration.
SMALLEST_EPOCH = 1e8
_EPOCH_UNITS = ((1e10, "s"), (1e13, "ms"), (1e16, "us"), (np.inf, "ns"))
_PACKED_DIGITS = (6, 8, 10, 12, 14)
_PACKED_YEARS = (1700, 2100)
SERIAL = "serial"
"""Days since 1899-12-30, as spreadsheets count them."""
_SERIAL_OF_1970 = 25_569
_SERIAL_OF_2050 = 54_789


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
class Stamps:
    micros: np.ndarray
    """int64: since 1970, in UTC or on the local clock. Meaningless where `empty`."""
    empty: np.ndarray
    local: np.ndarray | bool
    """Which have no zone of their own."""
    nanos: np.ndarray | None = None
    dates_only: bool = False


def from_counts(counts: np.ndarray, unit: str, empty: np.ndarray, local: bool) -> Stamps:
    """From whole or fractional numbers of `unit` since 1970."""
    if unit == "ns":
        if counts.dtype.kind == "f":
            beyond = np.abs(counts) >= 2.0**63
            stamps = from_counts(np.where(beyond, 0, counts).astype(np.int64), unit, empty, local)
            stamps.micros[beyond] = _FAR
            return stamps
        micros, nanos = np.divmod(counts, 1000)
        return Stamps(micros, empty, local, nanos.astype(np.int16) if nanos.any() else None)
    scale = _NANOS_PER[unit] // 1000
    counts = np.clip(counts, -_FAR // scale, _FAR // scale)
    if counts.dtype.kind != "f":
        return Stamps(counts * scale, empty, local)
    whole = np.floor(counts)
    fraction = np.rint((counts - whole) * scale).astype(np.int64)
    return Stamps(whole.astype(np.int64) * scale + fraction, empty, local)


def from_typed(cells: pa.Array) -> Stamps:
    """From Arrow timestamps, dates, times of day or durations."""
    empty = flags(cells.is_null()) if cells.null_count else np.zeros(len(cells), dtype=bool)
    dates_only = pa.types.is_date(cells.type)
    if dates_only:
        cells = cells.cast(pa.timestamp("ms"))
    counts = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    if counts.null_count:
        counts = counts.fill_null(0)
    local = getattr(cells.type, "tz", None) is None
    stamps = from_counts(counts.to_numpy().astype(np.int64), cells.type.unit, empty, local)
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


class NumberedTimes:
    """Reads epoch numbers, or packed dates such as 20240301, in one way throughout a source."""

    def __init__(self, called_epoch: bool, name: str = "", may_be_cut: bool = False) -> None:
        """Numbers in a file `may_be_cut` short, and must not then pass for times in 1970."""
        self._may_be_cut = may_be_cut
        self._called_epoch = called_epoch
        self._name = name
        self._form: str | int | None = None
        self._recent = np.empty(0)

    def read(self, numbers: np.ndarray, empty: np.ndarray) -> Stamps:
        if empty.all():
            return Stamps(np.zeros(len(empty), dtype=np.int64), empty, False)
        if self._form is None:
            self._form = form_of(numbers[~empty], self._called_epoch, self._name)
        if self._form is None:
            advice = (
                "It is too small for an epoch number. Convert the column to dates, "
                "or, for readings, give start= to have one row per tick."
            )
            raise UnreadableTime(~empty, advice)
        if self._form == SERIAL:
            return _from_serials(numbers, empty)
        if isinstance(self._form, int):
            micros, valid = _unpacked(numbers, self._form)
            if not (valid | empty).all():
                raise UnreadableTime(~valid & ~empty, "Earlier rows are dates such as 20240301.")
            return Stamps(micros, empty, True, dates_only=self._form <= 8)
        self._refuse_mixed_units(np.abs(numbers.astype(np.float64)), empty)
        return from_counts(np.where(empty, 0, numbers), self._form, empty, local=False)

    def _refuse_mixed_units(self, sizes: np.ndarray, empty: np.ndarray) -> None:
        """Times that pass through 1970 shrink gradually; a change of unit jumps a thousandfold."""
        telling = ~empty & (sizes >= SMALLEST_EPOCH) & (sizes < 5e18)
        seen = np.concatenate([self._recent, sizes[telling]])
        if not len(seen):
            return
        usual = seen[0] if len(self._recent) else np.sort(seen)[(len(seen) - 1) // 2]
        if seen.max() > 300 * seen.min():
            ordered = np.unique(seen)
            for jump in np.flatnonzero(ordered[1:] > 300 * ordered[:-1]):
                odd = telling & ((sizes > ordered[jump]) != (usual > ordered[jump]))
                raise UnreadableTime(odd, "Other rows count in another unit. Use one throughout.")
        cut_short = ~empty & (sizes < SMALLEST_EPOCH) & (sizes > 0)
        if seen.min() > 5 * SMALLEST_EPOCH and cut_short.any() and self._may_be_cut:
            raise UnreadableTime(cut_short, "Other rows hold far larger epoch numbers.")
        self._recent = seen[-1:]


def form_of(numbers: np.ndarray, called_epoch: bool = False, name: str = "") -> str | int | None:
    """The unit of epoch numbers, the digits of packed dates, SERIAL, or None for none of these."""
    sizes = np.abs(numbers.astype(np.float64))
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    digits = len(f"{typical:.0f}")
    # 2024030112 is also an epoch second of 2034, which it is taken for only when that draws near.
    could_be_epoch = called_epoch or (digits == 10 and typical < time.time() + 365 * 86_400)
    if (
        digits in _PACKED_DIGITS
        and not could_be_epoch
        and _unpacked(numbers, digits)[1].mean() > 0.9
    ):
        return digits
    if typical < SMALLEST_EPOCH and not called_epoch:
        return SERIAL if _are_serials(numbers, typical, name) else None
    return next((unit for limit, unit in _EPOCH_UNITS if typical < limit), "ns")


def _are_serials(numbers: np.ndarray, typical: float, name: str) -> bool:
    """They might count seconds, unless they are called dates or are whole seconds as days."""
    if not _SERIAL_OF_1970 <= typical < _SERIAL_OF_2050 or not np.isfinite(numbers).all():
        return False
    if re.search("(?i)(?<!up)date|datum|fecha|serial|excel", name):
        return True
    seconds = numbers * 86_400.0
    is_endless = np.abs(numbers - np.round(numbers, 4)) > 1e-7
    return bool(is_endless.any() and (np.abs(seconds - np.rint(seconds)) < 0.005).all())


def _from_serials(numbers: np.ndarray, empty: np.ndarray) -> Stamps:
    odd = ~empty & ~((numbers > 366) & (numbers < 2 * _SERIAL_OF_2050))
    if odd.any():
        raise UnreadableTime(odd, "Other rows hold a spreadsheet's day numbers.")
    seconds = (np.where(empty, 0, numbers) - _SERIAL_OF_1970) * 86_400.0
    # Seven decimals of a day leave a few milliseconds of noise.
    seconds = np.where(np.abs(seconds - np.rint(seconds)) < 0.005, np.rint(seconds), seconds)
    micros = np.rint(seconds * 1000).astype(np.int64) * 1000
    return Stamps(micros, empty, True, dates_only=numbers.dtype.kind != "f")


def _unpacked(numbers: np.ndarray, digits: int) -> tuple[np.ndarray, np.ndarray]:
    whole = np.clip(np.nan_to_num(numbers), 0, 10**digits).astype(np.int64)
    rest = whole * 10 ** (14 - digits)
    second, minute, hour, day, month = (rest // 100**place % 100 for place in range(5))
    year = rest // 100**5
    days, real_day = days_from(year, month, day + (digits == 6))
    clock, real_clock = clock_from(hour, minute, second)
    usual = (year >= _PACKED_YEARS[0]) & (year <= _PACKED_YEARS[1])
    return days * DAY + clock, real_day & real_clock & usual & (whole == numbers)
