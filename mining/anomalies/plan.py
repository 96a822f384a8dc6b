"""The plans of searches for anomalies. An episode's row is filed under its start."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.plan import Plan, time_type
from streamcube.cube.specs import from_json
from streamcube.cube.store.parts import read_part, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip, hull, union
from streamcube.cube.views.spec import Compact
from streamcube.cube.wording import counted
from streamcube.mining.anomalies import baselines, episodes, health, history, peers
from streamcube.mining.anomalies.arrays import slabs
from streamcube.mining.anomalies.measures import Measure
from streamcube.mining.anomalies.regions import Regions
from streamcube.mining.anomalies.spec import AnomalySpec
from streamcube.mining.mined_view import MinedView, Stretch

T = TypeVar("T")
VALUES_PER_TASK = 1 << 23
LOOK_BACKS_PER_TASK = 4
_WORK_PER_VALUE = 4


@dataclass(frozen=True)
class _Method:
    judge: type[history.History] | type[peers.Peers]
    block: int
    look_back: int
    look_ahead: int
    """The cells around a cell that its verdict can rest on."""
    pause: int
    """The most unflagged cells within an episode."""


_METHODS = {
    "history": _Method(history.History, baselines.BLOCK, history.LOOK_BACK, 0, history.PAUSE),
    "peers": _Method(peers.Peers, peers.BLOCK, peers.BLOCK, peers.BLOCK, 0),
}


class _AnomalyPlan(Plan):
    def __init__(self, session: Session, spec: AnomalySpec) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)

    @abstractmethod
    def _find(self, wanted: range) -> list[np.ndarray]:
        """For each measure, at least the episodes that begin in `wanted`, in full."""

    @abstractmethod
    def _describe(self) -> str: ...

    @cached_property
    def columns(self) -> pa.Schema:
        return pa.schema(
            [(name, pa.string()) for name in ("region", "level", "measure", "kind")]
            + [(name, time_type(self.session)) for name in ("start_time", "end_time")]
            + [(name, pa.float64()) for name in ("score", "value", "expected")]
        )

    @property
    def extent(self) -> Span:
        return self.view.axis.span(self.view.positions)

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        """Episodes cross tasks, so they are finished here, from the tasks' few numbers."""
        results = []
        for span in clip(union(spans), self.extent):
            if wanted := self.view.axis.positions(span):
                results.append(sink(self._rows(self._find(wanted), wanted), span))
        return results

    def explain(self) -> str:
        size = f"{len(self.view.series):,} series, {counted(len(self.view.positions), 'cell')}"
        lines = [str(self.spec), f"{size}: {self._describe()}", *self.view.describe_sources()]
        return "\n".join(lines)

    @cached_property
    def _measures(self) -> list[tuple[Measure, Regions]]:
        return [(measure, measure.regions()) for measure in Measure.all_of(self.view)]

    def _rows(self, found: list[np.ndarray], wanted: range) -> pa.Table:
        tables = [self.columns.empty_table()]
        for (measure, regions), own in zip(self._measures, found, strict=True):
            own = own[(own["first"] >= wanted.start) & (own["first"] < wanted.stop)]
            own = own[np.lexsort((own["kind"], own["region"]))]
            columns = [
                regions.names.take(own["region"]),
                regions.levels.take(own["region"]),
                pa.repeat(measure.name, len(own)),
                pa.array(episodes.KINDS).take(own["kind"]),
                *(self.view.axis.time(own[end]) for end in ("first", "last")),
                *(pa.array(own[name], from_pandas=True) for name in ("score", "value", "expected")),
            ]
            tables.append(pa.table(columns, schema=self.columns))
        return pa.concat_tables(tables).sort_by("start_time")

    def stale(self, table: Table) -> list[Span]:
        return union([hull([table.extent, self.extent])]) if self.view.plan.stale(table) else []

    def holds_from(self, time: int) -> int:
        plan = self.view.plan
        return plan.earliest_needed([ALWAYS]) if plan.affected(Span(time, FOREVER)) else FOREVER


class HealthPlan(_AnomalyPlan):
    """Each series is judged against the whole selection, so any change redoes every row."""

    def _find(self, wanted: range) -> list[np.ndarray]:
        positions = self.view.positions
        tasks = [
            partial(health.check, measure.stretch(positions), int(regions.offsets[-2]))
            for measure, regions in self._measures
        ]
        work = _WORK_PER_VALUE * len(self.view.series) * len(positions)
        return self.session.executor.run(tasks, "Checking health", work=work)

    def _describe(self) -> str:
        return f"{counted(len(self._measures), 'task')}, each over the whole selection"


class ScanPlan(_AnomalyPlan):
    """Each cell is judged by the cells near it, so a change redoes only the time around it."""

    @property
    def _method(self) -> _Method:
        return _METHODS[self.spec.method]

    @property
    def _is_indivisible(self) -> bool:
        view = self.spec.view
        return Compact() in view.steps or view.max_error is not None

    def stale(self, table: Table) -> list[Span]:
        if self._is_indivisible:
            return super().stale(table)
        starts = (self._starts_touched(span, [table]) for span in self.view.plan.stale(table))
        return clip(union(starts), hull([table.extent, self.extent]))

    def holds_from(self, time: int) -> int:
        if self._is_indivisible:
            return super().holds_from(time)
        stored, method = self.session.snapshot.tables.values(), self._method
        tables = [table for table in stored if from_json(table.spec) == self.spec]
        changed = self.view.plan.affected(Span(time, FOREVER))
        starts = (self._starts_touched(span, tables) for span in changed)
        read = [self._widen(span, method.pause + 1 + method.look_back, 0) for span in starts]
        return self.view.plan.earliest_needed(read)

    def _starts_touched(self, changed: Span, tables: list[Table]) -> Span:
        """Where episodes start that a change to these cells can make, alter or remove."""
        method, snapshot = self._method, self.session.snapshot
        verdicts = self._widen(changed, method.look_ahead, method.look_back)
        start, stop = near = self._widen(verdicts, method.pause + 1, method.pause + 1)
        if start == -FOREVER:
            return near
        reaching = f"min(epoch_us(start_time)) filter (where end_time >= {time_literal(start)})"
        earliest = [
            read_part(snapshot.folder, file, Span(-FOREVER, start), reaching)[0][0].as_py()
            for table in tables
            for file in snapshot.files_of("tables", table.name)
            if file.span.start < start
        ]
        return Span(min((time for time in earliest if time is not None), default=start), stop)

    def _widen(self, span: Span, before: int, after: int) -> Span:
        return self.view.plan.outlines[0].axis.widen(span, before, after)

    def _find(self, wanted: range) -> list[np.ndarray]:
        positions, pause = self.view.positions, self._method.pause
        start, stop = max(positions.start, wanted.start - pause - 1), wanted.stop
        found, stride = self._scan(range(start, stop)), max(self._method.look_back, pause + 1)
        while stop < positions.stop and any(
            ((own["first"] < wanted.stop) & (own["last"] + pause + 1 >= stop)).any()
            for own in found
        ):
            more = range(stop, min(positions.stop, stop + stride))
            found = [
                episodes.join(parts, pause) for parts in zip(found, self._scan(more), strict=True)
            ]
            stop, stride = more.stop, 2 * stride
        return found

    def _scan(self, cells: range) -> list[np.ndarray]:
        method, positions = self._method, self.view.positions
        tasks, owners, work = [], [], 0
        for measure, regions in self._measures:
            for own in self._cut(measure, cells):
                read = range(
                    max(positions.start, own.start - method.look_back),
                    min(positions.stop, own.stop + method.look_ahead),
                )
                tasks.append(partial(_episodes_in, method, regions, measure.stretch(read), own))
                owners.append(measure)
                work += _WORK_PER_VALUE * len(read) * len(measure.groups)
        self.stats["cells"] = self.stats.get("cells", 0) + len(cells)
        found = self.session.executor.run(tasks, "Finding anomalies", work=work)
        parts: dict[Measure, list[np.ndarray]] = {measure: [] for measure, _ in self._measures}
        for owner, part in zip(owners, found, strict=True):
            parts[owner].append(part)
        return [episodes.join(own, method.pause) for own in parts.values()]

    def _cut(self, measure: Measure, cells: range) -> list[range]:
        least = LOOK_BACKS_PER_TASK * self._method.look_back
        length = max(1, int(least), VALUES_PER_TASK // len(measure.groups))
        return [cells[start : start + length] for start in range(0, len(cells), length)]

    def _describe(self) -> str:
        tasks = sum(len(self._cut(measure, self.view.positions)) for measure, _ in self._measures)
        return f"{counted(tasks, 'task')}, looking back {self._method.look_back:,} cells"


def _episodes_in(method: _Method, regions: Regions, stretch: Stretch, own: range) -> np.ndarray:
    judge, found = method.judge(regions), []
    with np.errstate(all="ignore"):
        for first, values in slabs(stretch, method.block):
            flags = episodes.concat(judge.flags(first, values))
            flags = flags[(flags["first"] >= own.start) & (flags["first"] < own.stop)]
            found.append(episodes.join([flags], method.pause))
    return episodes.join(found, method.pause)
