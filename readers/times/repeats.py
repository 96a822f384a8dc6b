"""Settles the hour that clocks show twice, by the order of its rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from streamcube.readers.groups import Groups
from streamcube.readers.source import Piece
from streamcube.readers.times.local_times import Fault, Times


class RepeatedTimes:
    """Holds back the rows of the hour that clocks show twice, until their order is known.

    A group's rows in that hour must step back in time exactly once, and there the clocks changed.
    Its rows on either side tell whether it runs oldest or newest first.
    """

    def __init__(self) -> None:
        self._numbers: dict[tuple[str | None, ...], int] = {}
        self._seen: list[pd.DataFrame] = []
        self._held: list[tuple[Piece, np.ndarray | None]] = []

    def watch(self, piece: Piece, groups: Groups, times: Times) -> None:
        near = times.near_repeat
        if near is None:
            return
        numbers = [self._numbers.setdefault(key, len(self._numbers)) for key in groups.identities()]
        seen = pd.DataFrame(
            {
                "group": np.array(numbers)[groups.codes[near.rows]],
                "change": near.change,
                "side": near.side,
                "shift": near.shift,
                "time": times.micros[near.rows],
                "nanos": 0 if times.nanos is None else times.nanos[near.rows].astype(np.int64),
            }
        )
        same_side = seen.groupby(["group", "change"])["side"].diff() == 0
        self._seen.append(seen[(seen["side"] == 0) | ~same_side])
        rows = near.rows[near.side == 0]
        if len(rows):
            self._held.append(
                (piece.take(rows), None if times.nanos is None else times.nanos[rows])
            )

    def settle(self) -> Iterator[tuple[Piece, Times]]:
        if not self._held:
            return
        micros, told = _by_row_order(pd.concat(self._seen, ignore_index=True))
        faults = np.where(told, Fault.NONE, Fault.REPEATED).astype(np.int8)
        begin = 0
        for piece, nanos in self._held:
            own = slice(begin, begin + len(piece))
            yield piece, Times(micros[own], nanos, faults[own])
            begin = own.stop


def _by_row_order(seen: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The time of each row in a repeated stretch, and whether the order could tell it."""
    run = seen.groupby(["group", "change"]).ngroup()

    def count(marks: pd.Series) -> pd.Series:
        return marks.groupby(run).transform("sum")

    crossing = seen["side"].groupby(run).diff()
    inside = seen[seen["side"] == 0]
    step = ((inside["time"] - inside["change"]) * 1000 + inside["nanos"]).groupby(run).diff()
    oldest_first = (count(crossing < 0)[inside.index] == 0) & (count(step <= 0) == 1)
    newest_first = (count(crossing > 0)[inside.index] == 0) & (count(step >= 0) == 1)
    second = np.where(
        oldest_first, (step <= 0).groupby(run).cumsum() == 1, (step >= 0).groupby(run).cumsum() == 0
    )
    # With nothing on either side, two rows that run forward are just part of one pass.
    alone = count(seen["side"] != 0)[inside.index] == 0
    told = oldest_first | (newest_first & ~(alone & (count(step < 0) <= count(step > 0))))
    return (inside["time"] + inside["shift"] * second).to_numpy(), told.to_numpy()
