"""Series that follow one another."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.backends.protocol import operation
from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import check_fits
from streamcube.cube.store.snapshot import Snapshot
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.mined_view import MinedView
from streamcube.queries import Query, add_step
from streamcube.recipes import Recipe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VALUES_AT_ONCE = 1 << 22


class LagCorrelations(Query[LagSpec], spec=LagSpec):
    """Rows of `leader, follower, lag, delay, r, n, at_limit, start_time, end_time`."""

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
        cells = self._backend.call(pair_cells, self._recipe, *map(str, pair)).to_pandas()
        own = rows[rows["leader"].isin(cells.columns) & rows["follower"].isin(cells.columns)]
        return plot_pair(cells, own, ax)


@operation("/query/pair", "query", documented=False)
def pair_cells(engine: Engine, query: Recipe, a: str, b: str) -> pa.Table:
    """The cells of two of the series that a query of lags compares."""
    view = query.spec_of(LagSpec).view
    with engine.reading(Entry("query", query=view)) as session:
        return pa.Table.from_pandas(_read_cells(MinedView(session, view), [a, b]))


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


@add_step(LagCorrelations, example={})
def windows(snapshot: Snapshot, spec: LagSpec, /) -> LagSpec:
    """A row per passing window, in place of one per episode."""
    return replace(spec, by_window=True)
