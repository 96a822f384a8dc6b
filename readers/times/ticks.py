"""Gives a time to the rows of data that has no clock, by counting ticks from `start`."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.grid import Grid
from streamcube.readers.cells import (
    is_number,
    text_of,
)
from streamcube.readers.groups import Groups
from streamcube.readers.options import Options
from streamcube.readers.source import Piece
from streamcube.readers.times import dates
from streamcube.readers.times.date_order import order_shown
from streamcube.readers.times.local_times import Fault, Times, in_utc
from streamcube.readers.times.numbered import NumberedTimes, numbers_in
from streamcube.readers.times.stamps import Stamps, UnreadableTime


class TickClock:
    """Each series gets one row per tick."""

    def __init__(self, ticks: Grid, zone: dt.tzinfo, options: Options) -> None:
        self.columns: list[int] = []
        self._ticks = ticks
        self._first = int(ticks.index(_start(options, zone)))
        self._rows_so_far: dict[tuple[str | None, ...], int] = {}

    def read(self, piece: Piece, groups: Groups) -> Times:
        keys = groups.identities()
        before = np.array([self._rows_so_far.get(key, 0) for key in keys])
        after = before + np.bincount(groups.codes, minlength=len(keys))
        self._rows_so_far.update(zip(keys, after.tolist(), strict=True))
        if len(keys) == 1:
            within = np.arange(len(piece))
        else:
            within = pd.Series(groups.codes).groupby(groups.codes).cumcount().to_numpy()
        micros = self._ticks.start(self._first + before[groups.codes] + within)
        return in_utc(Stamps(micros, np.zeros(len(piece), dtype=bool), False), dt.UTC)


def _start(options: Options, zone: dt.tzinfo) -> int:
    start = options.start
    text = (text_of(start) or "").strip()
    texts = pa.array([text + "-01" if re.fullmatch(r"\d{4}", text) else text])
    empty = np.array([False])

    def dayfirst(date: str) -> bool:
        shown, matters = order_shown(texts)
        if options.dayfirst is None and shown is None and matters:
            raise StreamCubeError(f"start={start!r} is ambiguous. Say dayfirst=True or False.")
        return bool(shown if options.dayfirst is None else options.dayfirst)

    try:
        if is_number(texts[0].as_py()):
            numbered = NumberedTimes(called_epoch=text == "0")
            stamps = numbered.read(numbers_in(texts).to_numpy(), empty)
        else:
            stamps = dates.read_iso(texts) or dates.read_dates(texts, empty, dayfirst)
    except UnreadableTime:
        raise StreamCubeError(
            f"start= must be a time such as '2024-03-01 14:30', not {start!r}."
        ) from None
    times = in_utc(stamps, options.timezone or zone)
    if times.faults[0] != Fault.NONE:
        raise StreamCubeError(
            f"Cannot use start={start!r}: {Fault(times.faults[0]).reason}. "
            "Give a time with its offset, such as '2024-03-01 14:30+01:00'."
        )
    return int(times.micros[0])
