"""The base of a miner that gives a row for each series in each window of a view."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.plan import check_fits, plan_of, time_type
from streamcube.cube.specs import to_json
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, Span
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.wording import counted
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.window_plan import WindowPlan

T = TypeVar("T")
_BYTES_PER_ROW = 120


@dataclass(frozen=True)
class WindowMiner(ABC):
    """A specification that needs no plan of its own. Store it under the name of its call.

    Its rows are `start_time, end_time, series` and its `columns`. Tasks, the repair of tables
    after late readings, and rules come with it.
    """

    view: ViewSpec
    length: int | None
    """In cells, like `step`. None is the whole selection."""
    step: int | None

    columns: ClassVar[Mapping[str, pa.DataType]]

    @abstractmethod
    def mine(self, values: np.ndarray) -> Mapping[str, np.ndarray]:
        """Each of `columns`, with an entry per series. NaN in the first leaves the series out.

        `values` is one window: float64 (series, cells), with NaN for gaps. It holds
        only the series that have a value there.
        """

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None}
        arguments = ", ".join(f"{name}={given[name]!r}" for name in given if name != "view")
        return f"{self.view}.{to_json(self)['type']}({arguments})"


class WindowMinerPlan(WindowPlan):
    spec: WindowMiner
    keys = ("series",)

    def __init__(self, spec: WindowMiner, session: Session) -> None:
        super().__init__(session, spec, spec.length, spec.step or 1)

    @cached_property
    def columns(self) -> pa.Schema:
        times = [(name, time_type(self.session)) for name in ("start_time", "end_time")]
        return pa.schema([*times, ("series", pa.string()), *self.spec.columns.items()])

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        runs = self._runs(spans)
        stretches = list(map(self.grid.stretch, runs))
        mine = partial(_mine_windows, self.spec, self.columns, self.view.series.names, sink)
        tasks = [partial(mine, *task) for task in zip(stretches, runs, strict=True)]
        self.stats["windows"] = sum(map(len, runs))
        return self.session.executor.run(tasks, "Mining", work=sum(s.readings for s in stretches))

    def collect(self) -> pa.Table:
        rows = sum(map(len, self._runs([ALWAYS]))) * len(self.view.series)
        check_fits(rows, _BYTES_PER_ROW, "Use a longer step, select less, or materialize it.")
        return super().collect()

    def summary(self) -> str:
        runs = self._runs([ALWAYS])
        windows = f"{counted(sum(map(len, runs)), 'window')} of {self.grid.cells:,} cells"
        return f"{len(self.view.series):,} series, {windows}: {counted(len(runs), 'task')}"

    def _runs(self, spans: list[Span]) -> list[range]:
        """The starts of the windows in `spans`, a run for each task."""
        return [part for run in self._windows_in(spans) for part in self._cut(run)]


plan_of.register(WindowMiner, WindowMinerPlan)


def _mine_windows(
    spec: WindowMiner,
    columns: pa.Schema,
    names: pa.Array,
    sink: Callable[[pa.Table, Span], T],
    stretch: ViewStretch,
    starts: range,
) -> T:
    matrix, tables = stretch.read(), [columns.empty_table()]
    width = len(stretch.positions) - (starts[-1] - starts[0])
    for start in starts:
        window = matrix[:, start - starts[0] :][:, :width]
        if not len(present := np.flatnonzero(np.isfinite(window).any(axis=1))):
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            found = spec.mine(window[present])
        ends = stretch.axis.time(np.array([start, start + width - 1]))
        own = [pa.array(found[name], from_pandas=True) for name in spec.columns]
        times = (np.full(len(present), time) for time in ends)
        table = pa.table([*times, names.take(present), *own], schema=columns)
        tables.append(table.filter(own[0].is_valid()))
    return sink(pa.concat_tables(tables).combine_chunks(), stretch.axis.span(starts))
