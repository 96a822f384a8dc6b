"""Series that follow one another."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from streamcube.cluster.history import Entry
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import check_fits
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.mined_view import MinedView
from streamcube.queries import Query

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VALUES_AT_ONCE = 1 << 22


class LagCorrelations(Query[LagSpec]):
    """Rows of `leader, follower, lag, delay, r, n, at_limit, start_time, end_time`."""

    def windows(self) -> "LagCorrelations":
        """A row per passing window, in place of one per episode."""
        return LagCorrelations(self._engine, replace(self._spec, by_window=True))

    def plot(self, ax: "Axes | None" = None, *, pair: tuple[str, str] | None = None) -> "Axes":
        """Two series, the follower moved back by its lag, above the times of their episodes.

        Args:
            pair: Their names, in either order. By default, the pair with the strongest row.
        """
        from streamcube.plots.lags import plot_nothing, plot_pair

        rows = self.to_pandas()
        if pair is None and rows.empty:
            return plot_nothing(ax)
        if pair is None:
            pair = tuple(rows.loc[rows["r"].abs().idxmax(), ["leader", "follower"]])
        if not isinstance(pair, tuple | list) or len(set(map(str, pair))) != 2 or len(pair) != 2:
            raise StreamCubeError(f"pair must be the names of two series, not {pair!r}.")
        cells = self._cells_of(list(map(str, pair)))
        own = rows[rows["leader"].isin(cells.columns) & rows["follower"].isin(cells.columns)]
        return plot_pair(cells, own, ax)

    def _cells_of(self, names: list[str]) -> pd.DataFrame:
        with self._engine.reading(Entry("query", query=self._spec.view)) as session:
            return _read_cells(MinedView(session, self._spec.view), names)


def _read_cells(view: MinedView, names: list[str]) -> pd.DataFrame:
    """A column for each of these series."""
    rows, positions = [view.series.find(name) for name in names], view.positions
    check_fits(len(positions), 256, "Select less time to plot.")
    size = max(1, _VALUES_AT_ONCE // len(view.series))
    pieces = [
        view.stretch(positions[first : first + size]).read()[rows]
        for first in range(0, len(positions), size)
    ]
    times = pd.to_datetime(view.axis.time(np.array(positions)), unit="us", utc=True)
    return pd.DataFrame(
        np.hstack(pieces).T, times.tz_convert(view.session.snapshot.schema.zone), names
    )
