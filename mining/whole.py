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
from streamcube.mining.anomalies.measures import MeasureView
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


def measure_cells(view: MinedView, measure: str) -> pd.DataFrame:
    """One measure's cells, with a row for each time and a column for each of its series."""
    groups = view.pipeline.members[measure]
    view.check_dense(len(view.positions))
    check_fits(len(groups) * len(view.positions), _BYTES_PER_CELL, SMALLER)
    values = MeasureView(measure, groups, view).stretch(view.positions).read()
    names = view.series.groups.names.take(groups).to_pandas()
    return pd.DataFrame(values.T, _times(view), names, copy=False)


def series_cells(view: MinedView, names: Sequence[str]) -> pd.DataFrame:
    """The cells of a few series, by their names in the miners' results, with a column each."""
    view.check_dense(len(view.positions))
    check_fits(len(names) * len(view.positions), _BYTES_PER_CELL, SMALLER)
    rows = [view.series.find(name) for name in names]
    parts = batches(view.positions, _CELLS_AT_ONCE // len(view.series))
    values = np.hstack([view.stretch(part).read()[rows] for part in parts])
    return pd.DataFrame(values.T, _times(view), names)


def _times(view: MinedView) -> pd.DatetimeIndex:
    micros = view.axis.time(np.arange(view.positions.start, view.positions.stop))
    return pd.to_datetime(micros, unit="us", utc=True).tz_convert(view.axis.grid.zone)
