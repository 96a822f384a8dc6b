"""Tells what each of several columns adds to a time."""

import re
from collections.abc import Sequence

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.cells import as_text, is_number, plain
from streamcube.readers.source import Source
from streamcube.readers.times import dates
from streamcube.readers.times.columns import (
    are_packed_clocks,
    are_undated,
    holds_clocks,
    likely_times,
    part_named,
)

_FOLLOWING = {
    "year": "month",
    "month": "day",
    "date": "hour",
    "day": "hour",
    "day of the year": "hour",
    "hour": "minute",
    "minute": "second",
}


def parts_of(source: Source, columns: Sequence[int]) -> list[str]:
    """What each column adds to the time: by its name or content, else by what it follows."""
    parts: list[str] = []
    for column in columns:
        name, cells = source.names[column], plain(source.sample(column))
        part = part_named(name)
        if part == "year" and len(columns) == 1 and not pa.types.is_temporal(cells.type):
            return [part]
        if len(columns) == 1:
            return ["date"]
        texts = likely_times(as_text(cells))
        text = next(iter(texts), "")
        is_packed = bool(parts) and part is None and are_packed_clocks(texts)
        is_clock = pa.types.is_duration(cells.type) or (bool(parts) and are_undated(texts))
        if is_clock or is_packed or holds_clocks(source, column, texts):
            part = "clock"
        elif dates.looks_like_date(text) or re.fullmatch(r"\d{8}|\d{5}", text):
            part = "date"
        elif part is None and not re.search("(?i)week|quarter|qtr|season|time", name):
            part = _FOLLOWING.get(parts[-1]) if parts else "year"
        parts.append(part or ("clock" if not is_number(text) else "unknown"))
    if not _add_up(parts):
        raise StreamCubeError(
            f"In {source.name}, cannot make a time of {[source.names[c] for c in columns]}. "
            "List a date and a time of day, or year, month, day, hour, minute and second "
            "as far as they go."
        )
    return parts


def _add_up(parts: list[str]) -> bool:
    whole_days = [{"date"}, {"year", "month", "day"}, {"year", "day of the year"}]
    clocks = [set(), {"clock"}, {"hour"}, {"hour", "minute"}, {"hour", "minute", "second"}]
    known = [{"year", "month"}] + [day | clock for day in whole_days for clock in clocks]
    return len(set(parts)) == len(parts) and set(parts) in known
