"""The plan of `health`. Each period is judged within a window of cells, so any run is bounded."""

from collections import defaultdict
from functools import partial

import numpy as np

from streamcube.cube.specs import from_json
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite
from streamcube.cube.wording import counted
from streamcube.mining.anomalies import episodes, health
from streamcube.mining.anomalies.plan import WORK_PER_VALUE, AnomalyPlan
from streamcube.mining.anomalies.spec import anomalies_behind


class HealthPlan(AnomalyPlan):
    def _find(self, wanted: range, carried: list[np.ndarray] | None = None) -> list[np.ndarray]:
        # Without the table's own rows, the period before tells what merely goes on.
        start = _floor(wanted.start) - (health.PERIOD if carried is None else 0)
        pieces = self._pieces(range(start, self.view.positions.stop))
        for own, seeds in zip(pieces, carried or [], strict=False):
            seeds["last"] = start - 1
            own.insert(0, seeds)
        return [episodes.assemble(own, 0, health.PERIOD, scored=1) for own in pieces]

    def _lasting(self, since: int) -> list[np.ndarray]:
        start = self._first_touched(min(since, self.view.positions.stop))
        return self._find(range(start, self.view.positions.stop), carried=[])

    def _pieces(self, cells: range) -> list[list[np.ndarray]]:
        windows = self._windows(cells)
        tasks = [
            partial(health.check, measure.stretch(window), periods, int(regions.offsets[-2]))
            for measure, regions in self._measures
            for window, periods in windows.items()
        ]
        self.stats["cells"] = self.stats.get("cells", 0) + sum(map(len, windows))
        work = WORK_PER_VALUE * len(self.view.series) * sum(map(len, windows))
        found = iter(self.session.executor.run(tasks, "Checking health", work=work))
        return [[next(found) for _ in windows] for _ in self._measures]

    def _windows(self, cells: range) -> dict[range, list[range]]:
        """The periods over these cells, by window. One is moved to lie within the selection."""
        first, end = self.view.positions.start, self.view.positions.stop
        self.view.check_dense(cells.stop - max(first, cells.start))
        windows = defaultdict(list)
        for edge in range(_floor(max(first, cells.start)), cells.stop, health.PERIOD):
            start = max(first, min(edge - health.MARGIN, end - health.WINDOW))
            window = range(start, min(end, start + health.WINDOW))
            windows[window].append(range(max(first, edge), min(end, edge + health.PERIOD)))
        return windows

    def _first_touched(self, changed: int) -> int:
        """The start of the first period whose window holds this cell."""
        first = self.view.positions.start
        return first if changed < first + health.WINDOW else _floor(changed - health.MARGIN)

    def _touched(self, table: Table) -> list[Span]:
        if not (changed := self.view.plan.stale(table)):
            return []
        # Windows that were moved back from the selection's end follow it.
        ends = (extent.stop for extent in (table.extent, self.extent) if not extent.empty)
        return [self._touched_from(min([changed[0].start, *ends]), table)]

    def _touched_from(self, time: int, table: Table | None) -> Span:
        axis, positions = self.view.axis, self.view.positions
        is_foreign = table is not None and not self._is_own(table)  # its extent tells nothing
        if is_foreign or not positions or not is_finite(time):
            return Span(-FOREVER, FOREVER)
        start = self._first_touched(axis.positions(Span(time, time)).start)
        return Span(-FOREVER if start == positions.start else self._time(start), FOREVER)

    def _stale_starts(self, touched: Span, tables: list[Table]) -> Span:
        return touched

    def _carried_when(self, touched: Span) -> tuple[int, int]:
        return touched.start, self._widen(touched, 1, 0).start

    def _needed_from(self, changed: list[Span]) -> list[Span]:
        stored = self.session.snapshot.tables.values()
        tables = [t for t in stored if anomalies_behind(from_json(t.spec)) == self.spec]
        time = min(changed[0].start, self.extent.stop)
        spans = [self._touched_from(min(time, t.extent.stop), t) for t in tables]
        spans.append(self._touched_from(time, None))
        return [self._widen(span, health.PERIOD + health.MARGIN, 0) for span in spans]

    def _describe(self) -> str:
        tasks = len(self._measures) * len(self._windows(self.view.positions))
        return f"{counted(tasks, 'task')}, each over at most {health.WINDOW:,} cells"


def _floor(position: int) -> int:
    return position // health.PERIOD * health.PERIOD
