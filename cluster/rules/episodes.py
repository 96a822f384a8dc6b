"""Joins the cells in which a condition is true into one alert for each series and episode."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcube.cube.description import Cell
from streamcube.cube.store.alerts import Alert


@dataclass(frozen=True)
class Matches:
    """Rows that passed. Each is true from the cell at `first` to that at `last`."""

    series: pa.Array
    first: np.ndarray
    last: np.ndarray
    end: np.ndarray
    """What an alert's `end_time` becomes: `last`, or a mining window's last cell."""
    details: Callable[[int], tuple[dict[str, str], dict[str, Any]]]
    """A row's labels, and the row itself."""


class Episode(NamedTuple):
    """A series' latest run of true cells; once it has fired, with those that followed soon."""

    first: int
    last: int
    has_fired: bool


@dataclass
class Episodes:
    """Follows each series' episode, and fires its alert once it has held for long enough.

    Matches may be given again: whatever ends by a series' last true cell changes nothing.
    """

    cell: Cell
    hold: int
    clear: int
    latest: dict[str, Episode]
    alerts: dict[tuple[str, int], Alert] = field(default_factory=dict)
    """Those that are new or have grown."""
    fired: list[Alert] = field(default_factory=list)

    def add(self, matches: Matches) -> None:
        if not len(matches.series):
            return
        hold, clear = self.cell.count(self.hold), self.cell.count(self.clear)
        firsts, lasts = self.cell.number(matches.first), self.cell.number(matches.last)
        cells = self._latest_cells()
        for series, rows in _runs(matches.series, matches.first, firsts, lasts):
            begins, ends = int(firsts[rows[0]]), int(lasts[rows].max())
            episode = Episode(int(matches.first[rows[0]]), int(matches.last[rows].max()), False)
            if (old := self.latest.get(series)) is not None:
                if episode.last <= old.last:
                    continue
                if begins - cells[series][1] - 1 < (clear if old.has_fired else 1):
                    episode, begins = old._replace(last=episode.last), cells[series][0]
            key, end = (series, episode.first), int(matches.end[rows].max())
            if episode.has_fired:
                self.alerts.setdefault(key, Alert(*key, end)).end_time = end
            elif ends - begins + 1 >= hold:
                decisive = int(rows[np.argmax(lasts[rows] - begins + 1 >= hold)])
                self.alerts[key] = Alert(*key, end, *matches.details(decisive))
                self.fired.append(self.alerts[key])
                episode = episode._replace(has_fired=True)
            self.latest[series], cells[series] = episode, (begins, ends)

    def forget_before(self, time: int) -> None:
        """Drop the episodes that no match from `time` on can continue."""
        now, clear = int(self.cell.number(time)), self.cell.count(self.clear)
        for series, (_, last) in self._latest_cells().items():
            if now - last - 1 >= (clear if self.latest[series].has_fired else 1):
                del self.latest[series]

    def undecided_from(self, time: int) -> int:
        """With every cell before `time` seen, the earliest start of an alert yet to fire."""
        now = int(self.cell.number(time))
        waiting = (
            self.latest[series].first
            for series, (_, last) in self._latest_cells().items()
            if last >= now - 1 and not self.latest[series].has_fired
        )
        return min([time, *waiting])

    def _latest_cells(self) -> dict[str, tuple[int, int]]:
        times = [time for episode in self.latest.values() for time in episode[:2]]
        cells = self.cell.number(times).tolist()
        return dict(zip(self.latest, zip(cells[::2], cells[1::2], strict=True), strict=True))


def _runs(
    series: pa.Array, times: np.ndarray, firsts: np.ndarray, lasts: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """For each series in time order, its runs of rows with no false cell between them."""
    coded = series.dictionary_encode()
    codes, names = coded.indices.to_numpy(), coded.dictionary.to_pylist()
    order = np.lexsort((times, codes))
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        reached = np.maximum.accumulate(lasts[rows])
        for run in np.split(rows, np.flatnonzero(firsts[rows[1:]] > reached[:-1] + 1) + 1):
            yield names[codes[rows[0]]], run
