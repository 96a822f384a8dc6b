"""Time slices as pandas reads them: both ends included, and text names a whole period."""

import datetime
import re

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite
from streamcube.cube.timeline.zones import EARLIEST, LATEST, instant

_ZONE_SUFFIX = re.compile(r"\s*(Z|UTC|GMT|[+-]\d\d?(:?\d\d)?)$")


def parse_slice(given: object, zone: datetime.tzinfo) -> Span:
    """The span of a slice, a pair of ends, or one period such as "2024-03"."""
    if isinstance(given, tuple) and len(given) == 2:
        given = slice(*given)
    if not isinstance(given, slice):
        given = slice(given, given)
    if given.step is not None:
        raise StreamCubeError("A time slice takes no step. Use rollup(window=..., step=...).")
    start = -FOREVER if given.start is None else _period(given.start, zone).start
    stop = FOREVER if given.stop is None else _period(given.stop, zone).stop
    if start >= stop:
        raise StreamCubeError(
            f"The time slice starts at {given.start}, after its end at {given.stop}. Swap the two."
        )
    return Span(start if start > EARLIEST else -FOREVER, stop if stop <= LATEST else FOREVER)


def slice_text(span: Span) -> str:
    """The span as the slice that a user would write."""
    ends = span.start, span.stop - is_finite(span.stop)
    shown = (f"{np.datetime64(end, 'us')}Z" if is_finite(end) else None for end in ends)
    return "slice({!r}, {!r})".format(*shown)


def _period(given: object, zone: datetime.tzinfo) -> Span:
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
        return _wall(given.start_time), _wall(given.end_time), None
    if not isinstance(given, str | datetime.datetime | np.datetime64):
        raise TypeError(given)
    stamp = pd.Timestamp(given)
    if stamp is pd.NaT:
        raise ValueError(given)
    own_zone = None if stamp.tzinfo is None else datetime.timezone(stamp.utcoffset())
    if not isinstance(given, str) or given in ("now", "today"):
        return _wall(stamp), _wall(stamp), own_zone
    period = pd.Period(_ZONE_SUFFIX.sub("", given) if own_zone else given)
    return _wall(period.start_time), _wall(period.end_time), own_zone


def _wall(stamp: pd.Timestamp) -> datetime.datetime:
    return stamp.tz_localize(None).to_pydatetime(warn=False)
