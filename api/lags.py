"""Series that follow one another."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from streamcube.cluster.history import Entry
from streamcube.cube.errors import StreamCubeError
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.mined_view import MinedView
from streamcube.queries import Query

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        from streamcube import lag_plots

        rows = self.to_pandas()
        if pair is None and rows.empty:
            return lag_plots.plot_nothing(ax)
        if pair is None:
            pair = tuple(rows.loc[rows["r"].abs().idxmax(), ["leader", "follower"]])
        if not isinstance(pair, tuple | list) or len(set(map(str, pair))) != 2 or len(pair) != 2:
            raise StreamCubeError(f"pair must be the names of two series, not {pair!r}.")
        cells = self._cells_of(list(map(str, pair)))
        own = rows[rows["leader"].isin(cells.columns) & rows["follower"].isin(cells.columns)]
        return lag_plots.plot_pair(cells, own, ax)

    def _cells_of(self, names: list[str]) -> pd.DataFrame:
        from streamcube.lag_plots import cells_of

        with self._engine.reading(Entry("query", query=self._spec.view)) as session:
            return cells_of(MinedView(session, self._spec.view), names)
