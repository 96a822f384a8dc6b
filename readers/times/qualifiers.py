"""Columns that say how a row's clock is to be read: its zone, and AM or PM."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import DAY, SECOND
from streamcube.readers.cells import (
    GAP_SPELLINGS,
    as_mask,
    as_text,
    distinct_texts,
    is_number,
    is_text,
    plain,
)
from streamcube.readers.source import Kind, Piece, Source
from streamcube.readers.times.local_times import UtcTimes, in_utc, in_utc_by_row
from streamcube.readers.times.timestamps import Timestamps
from streamcube.readers.times.zones import is_zone_field, zone_in_field

_COLUMNS_SEARCHED = 256
_HOUR = 3600 * SECOND
_PACKED_OFFSET = re.compile(r"[+-][01]\d[0-5]\d")
_INTERVAL = re.compile(r"(?:^| )(\d\d?):(\d\d) ?-(\d\d?):(\d\d)$")
_HALF_NAME = re.compile(r"(?i)a\.?m\.?[\W_]*p\.?m\.?|meridi[ea][mn]|Unnamed: \d+|")
_HALF = re.compile(r"(?i)[ap]\.? ?m\.?")
_OF_TWELVE_HOURS = re.compile(r"(?:^|[ T])(?:0?[1-9]|1[0-2])(?::|$)")


class Qualifiers:
    def __init__(
        self, source: Source, time: Sequence[int], zone_is_known: bool, tally: Tally
    ) -> None:
        """`time` are the time's own columns."""
        self._source, self._sample = source, source.sample_texts
        self._tally = tally
        self._refuse_intervals(time[-1])
        others = [c for c in range(min(len(source.names), _COLUMNS_SEARCHED)) if c not in time]
        texts = np.flatnonzero(source.kinds[:_COLUMNS_SEARCHED] == Kind.OTHER).tolist()
        halves = (c for c in texts if c not in time and self._holds_halves(c, max(time)))
        self._half = next(halves, None)
        zones = [] if zone_is_known else [c for c in others if self._holds_zones(c)]
        # An offset is exact where a zone's name leaves an hour open each year.
        zones.sort(key=lambda column: "offset" not in source.names[column].lower())
        self._zone = zones[0] if zones else None
        self.columns = [c for c in (self._half, self._zone) if c is not None and self._is_words(c)]
        """Those that are of no other use. An offset in plain numbers is a measure too."""

    def in_utc(self, stamps: Timestamps, piece: Piece, default: dt.tzinfo) -> UtcTimes:
        if stamps.dates_only or not np.any(stamps.local):
            return in_utc(stamps, default)
        if self._half is not None:
            stamps = self._of_24_hours(stamps, piece, self._half)
        if self._zone is None:
            return in_utc(stamps, default)
        name = self._source.names[self._zone]
        codes, cells = distinct_texts(piece.column(self._zone))
        texts = [(text or "").strip() for text in cells.to_pylist()]
        zones = []
        for code, text in enumerate(texts):
            is_gap = text.lower() in GAP_SPELLINGS
            zone = default if is_gap else zone_in_field(name, text, default)
            if zone is None and (rows := np.flatnonzero((codes == code) & ~stamps.empty)).size:
                raise StreamCubeError(
                    f"In {self._source.place(piece, int(rows[0]), self._zone)}: cannot tell which "
                    f"zone {text[:80]!r} is. Write it as in Europe/Berlin or +01:00, or give "
                    "timezone= for all rows."
                )
            zones.append(zone or default)
        self._tally.note(
            f"Times were read in the zones of column {name!r}. If not, give timezone=."
        )
        return in_utc_by_row(stamps, zones, codes)

    def _refuse_intervals(self, column: int) -> None:
        """The end of 00:00-00:15 would pass for an offset."""
        if not is_text(plain(self._source.sample(column)).type):
            return
        found = [each for each in map(_INTERVAL.search, self._sample(column)) if each]
        lengths = [(int(f[3]) - int(f[1])) * 60 + int(f[4]) - int(f[2]) for f in found]
        usual = max(lengths, key=lengths.count, default=0)
        ends = {f.group(3, 4) for f, length in zip(found, lengths, strict=True) if length == usual}
        if usual > 0 and len(ends) > 1 and 2 * lengths.count(usual) > len(lengths):
            raise StreamCubeError(
                f"In {self._source.name}, column {self._source.names[column]!r} holds intervals, "
                f"such as {found[0].string!r}. Keep only their starts or their ends."
            )

    def _of_24_hours(self, stamps: Timestamps, piece: Piece, column: int) -> Timestamps:
        halves = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(piece.column(column))))
        hour = stamps.micros % DAY // _HOUR
        later = as_mask(pc.starts_with(halves, "p")) & (hour < 12)
        earlier = as_mask(pc.starts_with(halves, "a")) & (hour == 12)
        shift = (later.astype(np.int64) - earlier) * stamps.local
        return replace(stamps, micros=stamps.micros + shift * 12 * _HOUR)

    def _holds_halves(self, column: int, clock: int) -> bool:
        """A column with another name may be a shift's, so the hours must bear it out."""
        is_named = _HALF_NAME.fullmatch(self._source.names[column])
        if not (is_named or column == clock + 1):
            return False
        texts = self._sample(column)
        if not texts or not all(map(_HALF.fullmatch, texts)):
            return False
        return bool(is_named) or all(map(_OF_TWELVE_HOURS.search, self._sample(clock)))

    def _holds_zones(self, column: int) -> bool:
        return is_zone_field(self._source.names[column], lambda: self._sample(column))

    def _is_words(self, column: int) -> bool:
        return any(not is_number(t) or _PACKED_OFFSET.fullmatch(t) for t in self._sample(column))
