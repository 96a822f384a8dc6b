"""Finds each series' nearest value before a cell, or after it, however far away that is.

The values are what a step of a view is given: readings for its first roll-up, and cells for the
rest. They travel as *points*: frames of `group`, `time`, `value` and `error`, in time order for
each group. A point whose value is NaN stands for one that has expired.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamcube.cube.timeline.spans import FOREVER, Span
from streamcube.cube.views.cells import NearestValues


def points(group: np.ndarray, time: Any, value: Any, error: Any = None) -> pd.DataFrame:
    columns = {"group": group, "time": time, "value": value, "error": 0 if error is None else error}
    return pd.DataFrame(columns).astype({"group": np.int64, "time": np.int64, "error": float})


def nearest(
    known: pd.DataFrame, group: np.ndarray, time: np.ndarray, *, later: bool
) -> NearestValues:
    """For ascending times, their groups' last point before them, or the first from them on."""
    found = pd.merge_asof(
        pd.DataFrame({"group": group.astype(np.int64), "edge": time}),
        known.sort_values("time", kind="stable"),
        left_on="edge",
        right_on="time",
        by="group",
        direction="forward" if later else "backward",
        allow_exact_matches=later,
    )
    return NearestValues(*(found[name].to_numpy(float) for name in NearestValues._fields))


class SearchPiece(NamedTuple):
    """A stretch of time that is read at once."""

    span: Span
    read: Callable[[Span, bool], pd.DataFrame]
    """Points of a part of it, among them each group's last; or, if told so, its first."""
    readings_until: int
    """A group that began only then has nothing here, or earlier."""


@dataclass(frozen=True, eq=False)
class NeighbourSearch:
    """All that one step of a view could be given, in and out of the selected time."""

    pieces: list[SearchPiece]
    """In time order."""
    began: np.ndarray
    """For each group, a time that none of its readings precedes; `FOREVER` if it has none."""
    selected: Span

    @property
    def groups(self) -> np.ndarray:
        return np.flatnonzero(self.began < FOREVER)

    def beyond(self, span: Span, groups: np.ndarray, *, later: bool) -> pd.DataFrame:
        """Each group's last point before the selected part of `span`, or its first after it."""
        start, stop = span & self.selected
        side = Span(stop, FOREVER) if later else Span(-FOREVER, start)
        found, wanted = [points(np.empty(0), 0, 0.0)], np.unique(groups)
        for piece in self.pieces if later else reversed(self.pieces):
            if not later:
                wanted = wanted[self.began[wanted] < piece.readings_until]
            if len(wanted) and piece.span.overlaps(side):
                own = piece.read(piece.span & side, later)
                own = own[own["group"].isin(wanted)]
                found.append(own.drop_duplicates("group", keep="first" if later else "last"))
                wanted = np.setdiff1d(wanted, found[-1]["group"])
        return pd.concat(found)
