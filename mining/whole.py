"""For miners that take a view or log whole: the base of their plans, and cells as frames."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.plan import Plan, check_fits
from streamcube.cube.store.snapshot import Table
from streamcube.cube.tasks import batches
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span
from streamcube.cube.views.view_plan import SMALLER
from streamcube.mining.mined_view import MinedView

T = TypeVar("T")
_BYTES_PER_CELL = 48
_CELLS_AT_ONCE = 1 << 22


class WholePlan(Plan):
    """It is computed in one piece, and its table anew whenever its view or log has changed."""

    def __init__(self, data: Plan) -> None:
        super().__init__(data.session)
        self.data = data

    @abstractmethod
    def collect(self) -> pa.Table: ...

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        return [sink(self.collect(), ALWAYS)] if spans else []

    def stale(self, table: Table) -> list[Span]:
        return [ALWAYS] if self.data.stale(table) else []

    def holds_from(self, time: int) -> int:
        return self.data.reads_from(-FOREVER)


def measure_cells(view: MinedView, measure: str, positions: range | None = None) -> pd.DataFrame:
    """One measure's cells, with a row for each time and a column for each of its series."""
    groups, positions = view.pipeline.members[measure], positions or view.positions
    view.check_dense(len(view.positions))
    check_fits(len(groups) * len(positions), _BYTES_PER_CELL, SMALLER)
    values = view.measure_stretch(measure, groups, positions).read()
    names = view.series.groups.names.take(groups).to_pandas()
    return pd.DataFrame(values.T, _times(view, positions), names, copy=False)


def bounded_cells(view: MinedView, measure: str) -> pd.DataFrame:
    """Like `measure_cells`; but if they are too many to hold, the means of runs of them."""
    rows = max(1, _CELLS_AT_ONCE // len(view.pipeline.members[measure]))
    run = -(-len(view.positions) // rows)
    parts = batches(view.positions, run * max(1, rows // run))
    return pd.concat(run_means(measure_cells(view, measure, part), run) for part in parts)


def run_means(cells: pd.DataFrame, run: int) -> pd.DataFrame:
    """The mean of every `run` rows, at the time of their first."""
    return cells.groupby(np.arange(len(cells)) // run).mean().set_axis(cells.index[::run])


def series_cells(view: MinedView, names: Sequence[str]) -> pd.DataFrame:
    """The cells of a few series, by their names in the miners' results, with a column each."""
    view.check_dense(len(view.positions))
    check_fits(len(names) * len(view.positions), _BYTES_PER_CELL, SMALLER)
    rows = [view.series.find(name) for name in names]
    parts = batches(view.positions, _CELLS_AT_ONCE // len(view.series))
    values = np.hstack([view.stretch(part).read()[rows] for part in parts])
    return pd.DataFrame(values.T, _times(view, view.positions), names)


def _times(view: MinedView, positions: range) -> pd.DatetimeIndex:
    micros = view.axis.time(np.arange(positions.start, positions.stop))
    return pd.to_datetime(micros, unit="us", utc=True).tz_convert(view.axis.grid.zone)
