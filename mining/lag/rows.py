"""From runs of windows to the rows that users see."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.timeline.spans import Span
from streamcube.cube.views.cells import Axis
from streamcube.mining.lag.episodes import members
from streamcube.mining.lag.search import LagSearch

T = TypeVar("T")


def lag_columns(time: pa.DataType) -> pa.Schema:
    pair = [("leader", pa.string()), ("follower", pa.string())]
    lag = [("lag", pa.int64()), ("delay", pa.duration("us"))]
    strength = [("r", pa.float64()), ("n", pa.int64()), ("at_limit", pa.bool_())]
    return pa.schema([*pair, *lag, *strength, ("start_time", time), ("end_time", time)])


@dataclass(frozen=True, eq=False)
class LagRows:
    """Turns runs into rows, here or on a worker."""

    columns: pa.Schema
    names: pa.Array
    axis: Axis
    search: LagSearch
    named_first: int | None

    def of(self, runs: np.ndarray) -> pa.Table:
        """Make rows. If neither leads, `named_first` comes first, or else natural order decides."""
        (a, b), time, lag = members(runs), self.axis.time, runs["lag"].astype(np.int64)
        b_leads = (runs["lead"] < 0) | ((runs["lead"] == 0) & (b == self.named_first))
        columns = [
            self.names.take(np.where(b_leads, b, a)),
            self.names.take(np.where(b_leads, a, b)),
            lag,
            time(runs["peak"] + lag) - time(runs["peak"]),
            runs["r"].copy(),
            runs["n"].astype(np.int64),
            lag == self.search.max_lag,
            time(runs["first"]),
            time(runs["last"] + (self.search.width - 1)),
        ]
        return pa.table(columns, schema=self.columns)

    def sink(self, sink: Callable[[pa.Table, Span], T], runs: np.ndarray) -> T:
        starts = range(runs["first"].min(), runs["first"].max() + 1)
        return sink(self.of(in_order(runs)), self.axis.span(starts))


def in_order(runs: np.ndarray) -> np.ndarray:
    """Sort by start, then by pair."""
    return runs.take(np.lexsort((runs["pair"], runs["first"])))
