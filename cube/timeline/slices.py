"""Time slices as pandas reads them: both ends included, and text names a whole period."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline import clock
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, is_finite
from streamcube.cube.timeline.zones import EARLIEST, LATEST, instant, timestamp

_ZONE_SUFFIX = re.compile(r"\s*(Z|UTC|GMT|[+-]\d\d?(:?\d\d)?)$")
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), pd.offsets.Micro()
_NOW = re.compile(r"now\s*(?:([+-])(.+))?", re.IGNORECASE)
_CLOCK = re.compile(r"\s*T?\d\d?(:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?|\s*[ap]m)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class MovingSpan:
    """A span with ends such as "now-6h", which move with the clock."""

    fixed: Span
    from_now: Span

    @classmethod
    def parse(cls, given: object, zone: datetime.tzinfo) -> "MovingSpan":
        """Of a slice, a pair of ends, or one period such as "2024-03". "now-6h" runs until now."""
        if isinstance(given, tuple) and len(given) == 2:
            given = slice(*given)
        if not isinstance(given, slice):
            given = slice(given, given if _from_now(given) is None else "now")
        if given.step is not None:
            raise StreamCubeError("A time slice takes no step. Use rollup(window=..., step=...).")
        first = _ends(given.start, zone)
        last = first if given.stop is given.start else _ends(given.stop, zone)
        start, stop = first.fixed.start, last.fixed.stop
        fixed = Span(start if start > EARLIEST else -FOREVER, stop if stop <= LATEST else FOREVER)
        span = cls(fixed, Span(first.from_now.start, last.from_now.stop))
        if start >= stop or span.current().empty:
            raise StreamCubeError(
                f"The time slice starts at {given.start}, after its end at {given.stop}. "
                "Swap the two."
            )
        return span

    @property
    def moves(self) -> bool:
        return self.from_now != ALWAYS

    def current(self) -> Span:
        return self.fixed & self.from_now.shifted(clock.now())

    def __and__(self, other: "MovingSpan") -> "MovingSpan":
        return MovingSpan(self.fixed & other.fixed, self.from_now & other.from_now)

    def __str__(self) -> str:
        ends = []
        for last, (time, ahead) in enumerate(zip(self.fixed, self.from_now, strict=True)):
            if is_finite(ahead):
                length = Duration.of_micros(abs(ahead := ahead - last))
                ends.append(f"now{'+' if ahead > 0 else '-'}{length}" if ahead else "now")
            else:
                ends.append(f"{np.datetime64(time - last, 'us')}Z" if is_finite(time) else "")
        return "slice({!r}, {!r})".format(*(end or None for end in ends))


def parse_slice(given: object, zone: datetime.tzinfo) -> Span:
    """The span that a slice or period stands for just now."""
    return MovingSpan.parse(given, zone).current()


def slice_text(span: Span) -> str:
    """The span as the slice that a user would write."""
    return str(MovingSpan(span, ALWAYS))


def _ends(given: object, zone: datetime.tzinfo) -> MovingSpan:
    if (ahead := _from_now(given)) is not None:
        return MovingSpan(ALWAYS, Span(ahead, ahead + 1))
    if isinstance(given, datetime.time) or (isinstance(given, str) and _CLOCK.fullmatch(given)):
        raise StreamCubeError(
            f"{given!r} is a time of day with no date. Add the date, or keep such hours of every "
            "day with during(hours=('09:00', '17:00'))."
        )
    return MovingSpan(ALWAYS if given is None else _period(given, zone), ALWAYS)


def _from_now(given: object) -> int | None:
    if not isinstance(given, str) or not (match := _NOW.fullmatch(given.strip())):
        return None
    length = Duration.parse(match[2] or 0, f"In {given!r}, the length", zero=True).nominal
    return -length if match[1] == "-" else length


def _period(given: object, zone: datetime.tzinfo) -> Span:
    if isinstance(given, str) and given == "today":
        given = timestamp(zone, clock.now()).date()
    try:
        first, last, own_zone = _wall_times(given)
    except (ValueError, TypeError, OverflowError):
        raise StreamCubeError(
            f"Cannot read {given!r} as a time. "
            "Use a timestamp, or text such as '2024-03' or '2024-03-05 14:30'."
        ) from None
    zone = own_zone or zone
    start, stop = instant(zone, first), instant(zone, last, later=True) + 1
    # Around a jump forward, the two readings of a wall time come in the other order.
    return Span(start, max(stop, instant(zone, last) + 1))


def _wall_times(
    given: object,
) -> tuple[datetime.datetime, datetime.datetime, datetime.tzinfo | None]:
    """The first and last microsecond that `given` names, and its offset if it has one."""
    if isinstance(given, datetime.date) and not isinstance(given, datetime.datetime):
        given = given.isoformat()
    if isinstance(given, pd.Period):
        return *_walls(given), None
    if not isinstance(given, str | datetime.datetime | np.datetime64):
        raise TypeError(given)
    stamp = pd.Timestamp(given)
    if stamp is pd.NaT:
        raise ValueError(given)
    own_zone = None if stamp.tzinfo is None else datetime.timezone(stamp.utcoffset())
    if not isinstance(given, str):
        return _wall(stamp), _wall(stamp), own_zone
    period = pd.Period(_ZONE_SUFFIX.sub("", given) if own_zone else given)
    return *_walls(period), own_zone


def _walls(period: pd.Period) -> tuple[datetime.datetime, datetime.datetime]:
    """Its first and last microsecond, in a fifth of the time that `end_time` takes."""
    first, last = (period.asfreq(_MICROSECOND, end).ordinal for end in ("start", "end"))
    return _EPOCH + datetime.timedelta(0, 0, first), _EPOCH + datetime.timedelta(0, 0, last)


def _wall(stamp: pd.Timestamp) -> datetime.datetime:
    return stamp.tz_localize(None).to_pydatetime(warn=False)
