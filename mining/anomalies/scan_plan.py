"""The plan of `history` and `peers`. A change redoes only the time around it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamcube.cube.store.parts import read_part, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.spans import FOREVER, Span, union
from streamcube.cube.wording import counted
from streamcube.mining.anomalies import baselines, history, peers, scoring
from streamcube.mining.anomalies.episodes import FlagJoiner
from streamcube.mining.anomalies.jobs import Crew, Job, cells_per_job, describe, run_jobs
from streamcube.mining.anomalies.measures import MeasureView
from streamcube.mining.anomalies.plan import AnomalyPlan
from streamcube.mining.anomalies.regions import Hierarchy
from streamcube.mining.mined_view import ViewStretch

LOOK_BACKS_PER_JOB = 4
PERIOD = 2048
_PERIODS_SCORED = 2
"""An episode's score is settled once the period after that of its start has passed."""
_CELLS_UNJUDGED = 2 * baselines.BLOCK


@dataclass(frozen=True)
class _Method:
    find: Callable[[Hierarchy, FlagJoiner, ViewStretch, Crew], np.ndarray]
    look_back: int
    look_ahead: int
    """The cells around a cell that its verdict can rest on."""
    pause: int
    """The most unflagged cells within an episode."""
    speed: int


_METHODS = {
    "history": _Method(history.find, history.LOOK_BACK, 0, scoring.PAUSE, speed=2),
    "peers": _Method(peers.find, peers.BLOCK, peers.BLOCK, 0, speed=8),
}


class ScanPlan(AnomalyPlan):
    _reach = peers.BLOCK

    @property
    def _method(self) -> _Method:
        return _METHODS[self.spec.method]

    def _touched(self, table: Table) -> list[Span]:
        return union(map(self._near, self.view.plan.stale(table)))

    def _near(self, changed: Span) -> Span:
        """The cells whose verdicts may change, and those that an episode could join to them."""
        method = self._method
        verdicts = self._widen(changed, method.look_ahead, method.look_back)
        return self._widen(verdicts, method.pause + 1, method.pause + 1)

    def _stale_starts(self, touched: Span, tables: list[Table]) -> Span:
        if touched.start == -FOREVER:
            return touched
        snapshot, unsettled = self.session.snapshot, Span(*self._carried_when(touched))
        reaching = f"filter (where end_time >= {time_literal(touched.start)})"
        earliest = [
            read_part(snapshot.folder, file, unsettled, f"min(epoch_us(start_time)) {reaching}")
            for table in tables
            for file in snapshot.files_of("tables", table.name)
            if file.span.overlaps(unsettled)
        ]
        starts = [time for part in earliest if (time := part[0][0].as_py()) is not None]
        return Span(min(starts, default=touched.start), touched.stop)

    def _carried_when(self, touched: Span) -> tuple[int, int]:
        axis = self.view.plan.outlines[0].axis
        into_period = axis.positions(Span(touched.start, touched.start)).start % PERIOD
        settled = self._widen(touched, into_period + (_PERIODS_SCORED - 1) * PERIOD, 0)
        return settled.start, touched.start

    def _needed_from(self, changed: list[Span]) -> list[Span]:
        tables = list(filter(self._is_own, self.session.snapshot.tables.values()))
        starts = (self._stale_starts(self._near(span), tables) for span in changed)
        reach = self._method.pause + 1 + self._method.look_back
        return [self._widen(span, reach, 0) for span in starts]

    def _lasting(self, since: int) -> list[np.ndarray]:
        return self._find(range(since, self.view.positions.stop))

    def _find(self, wanted: range, carried: list[np.ndarray] | None = None) -> list[np.ndarray]:
        positions, pause = self.view.positions, self._method.pause
        start = max(positions.start, wanted.start - pause - 1)
        stop, stride = min(positions.stop, wanted.stop), max(self._method.look_back, pause + 1)
        pieces = self._scan(range(start, stop))
        for own, seeds in zip(pieces, carried or [], strict=False):
            seeds["last"] = np.maximum(seeds["first"], start - 1)
            own.insert(0, seeds)
        while True:
            found = [
                measure.assemble(own, pause, PERIOD, _PERIODS_SCORED)
                for measure, own in zip(self._measures, pieces, strict=True)
            ]
            if stop >= positions.stop or not any(
                ((own["first"] < wanted.stop) & (own["last"] + pause + 1 >= stop)).any()
                for own in found
            ):
                self._warn_if_too_short(found)
                return found
            more = range(stop, min(positions.stop, stop + stride))
            pieces = [own + later for own, later in zip(pieces, self._scan(more), strict=True)]
            stop, stride = more.stop, 2 * stride

    def _warn_if_too_short(self, found: list[np.ndarray]) -> None:
        """A schedule just waits for more cells."""
        cells, is_scheduled = len(self.view.positions), self.session.snapshot.is_settled
        is_short = self.spec.method == "history" and cells <= _CELLS_UNJUDGED
        if is_short and not is_scheduled and not any(map(len, found)):
            self.warnings[:] = [
                f"The view has {counted(cells, 'cell')}, and method='history' needs about "
                f"{_CELLS_UNJUDGED} to learn what is usual before it judges any. Use a shorter "
                "window, more time, or method='peers'."
            ]

    def _scan(self, cells: range) -> list[list[np.ndarray]]:
        method = self._method
        runs = self.view.occupied(cells, apart=method.look_back + method.look_ahead)
        self.view.check_dense(sum(map(len, runs)))
        jobs = [
            [self._job(measure, own) for run in runs for own in self._cut(measure, run)]
            for measure in self._measures
        ]
        self.stats["cells"] = self.stats.get("cells", 0) + len(cells)
        return run_jobs(self.session, jobs, "Finding anomalies")

    def _cut(self, measure: MeasureView, cells: range) -> list[range]:
        margins = self._method.look_back + self._method.look_ahead
        length = cells_per_job(len(measure.groups), (LOOK_BACKS_PER_JOB + 1) * margins) - margins
        return [cells[start : start + length] for start in range(0, len(cells), length)]

    def _read_for(self, cells: range) -> range:
        method, positions = self._method, self.view.positions
        start, stop = cells.start - method.look_back, cells.stop + method.look_ahead
        return range(max(positions.start, start), min(positions.stop, stop))

    def _job(self, measure: MeasureView, cells: range) -> Job[np.ndarray]:
        joiner, read = FlagJoiner(cells, self._method.pause, PERIOD), self._read_for(cells)
        find = partial(self._method.find, measure.regions.hierarchy, joiner, measure.stretch(read))
        return Job(find, len(measure.groups) * len(read), self._method.speed)

    def _describe(self) -> str:
        tasks = describe(
            len(measure.groups) * len(self._read_for(own))
            for measure in self._measures
            for own in self._cut(measure, self.view.positions)
        )
        return f"{tasks}, looking back {self._method.look_back:,} cells"
