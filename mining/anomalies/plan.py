"""What the searches for anomalies share. An episode's row is filed under its start.

An episode may last for ever. Once its score is settled, a table *carries* its row: an update
moves only its end, and reads none of its past.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.description import Description
from streamcube.cube.plan import Plan, time_type
from streamcube.cube.specs import from_json
from streamcube.cube.store.lookup import rows_where
from streamcube.cube.store.parts import time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.tables import Resumed, Sink
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip, hull, is_finite, union
from streamcube.cube.views.transforms.compact import Compact
from streamcube.cube.wording import counted
from streamcube.mining.anomalies import episodes
from streamcube.mining.anomalies.measures import MeasureView
from streamcube.mining.anomalies.spec import AnomalySpec
from streamcube.mining.mined_view import MinedView

T = TypeVar("T")
_NUMBERS = ("score", "value", "expected")


class AnomalyPlan(Plan):
    _reach: int
    """How many cells after its start an episode may be found."""

    def __init__(self, session: Session, spec: AnomalySpec) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)

    @abstractmethod
    def _find(self, wanted: range, carried: list[np.ndarray] | None = None) -> list[np.ndarray]:
        """For each measure, at least the episodes that begin in `wanted` or are carried."""

    @abstractmethod
    def _lasting(self, since: int) -> list[np.ndarray]: ...

    @abstractmethod
    def _touched(self, table: Table) -> list[Span]:
        """Where episodes may begin or end otherwise than at the table's last run."""

    @abstractmethod
    def _stale_starts(self, touched: Span, tables: list[Table]) -> Span:
        """It, and the starts of the tables' rows that reach it and are not carried."""

    @abstractmethod
    def _carried_when(self, touched: Span) -> tuple[int, int]:
        """A row is carried if it starts before the first time, and lasts until the second."""

    @abstractmethod
    def _needed_from(self, changed: list[Span]) -> list[Span]:
        """The cells that are read after changes to these."""

    @abstractmethod
    def _describe(self) -> str: ...

    @cached_property
    def columns(self) -> pa.Schema:
        return pa.schema(
            [(name, pa.string()) for name in ("region", "level", "measure", "kind")]
            + [(name, time_type(self.session)) for name in ("start_time", "end_time")]
            + [(name, pa.float64()) for name in _NUMBERS]
        )

    @property
    def extent(self) -> Span:
        return self.view.axis.span(self.view.positions)

    @cached_property
    def description(self) -> Description:
        return self.view.plan.describe(
            keys=("region",), time="start_time", end="end_time", reach=self._reach, grows=True
        )

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        """Episodes cross tasks, so they are finished here, from the tasks' few numbers."""
        results = []
        for span in clip(union(spans), self.extent):
            if wanted := self.view.axis.positions(span):
                results.append(sink(self._rows(_begun_in(self._find(wanted), wanted)), span))
        return results

    def rows_from(self, time: int) -> pa.Table:
        """The episodes that cells from `time` on bear on. Those begun earlier may be cut short."""
        if not (positions := self.view.positions):
            return self.columns.empty_table()
        since = self.view.axis.positions(Span(max(time, self.extent.start), FOREVER)).start
        return self._rows(self._lasting(min(since, positions.stop)))

    def explain(self) -> str:
        size = f"{len(self.view.series):,} series, {counted(len(self.view.positions), 'cell')}"
        lines = [str(self.spec), f"{size}: {self._describe()}", *self.view.describe_sources()]
        return "\n".join(lines)

    def stale(self, table: Table) -> list[Span]:
        """It leaves out the rows that are carried, as their starts do not change."""
        whole = hull([table.extent, self.extent])
        if self._is_indivisible:
            return union([whole]) if self.view.plan.stale(table) else []
        tables = [table] if self._is_own(table) else []
        return clip(union(self._stale_starts(span, tables) for span in self._touched(table)), whole)

    def resume(self, table: Table, sink: Sink) -> Resumed:
        touched = [] if self._is_indivisible else self._touched(table)
        carried = [self._carried(table, span) for span in touched]
        if not any(map(len, carried)):
            return Resumed(spans := self.stale(table), self.run(spans, sink))
        # An episode that is carried over a later change may have been broken by the first.
        span = Span(self._stale_starts(touched[0], [table]).start, FOREVER)
        span &= hull([table.extent, self.extent])
        start = self.view.axis.positions(Span(span.start, span.start)).start
        wanted = range(start, max(start, self.view.positions.stop))
        seeds = [self._episodes(carried[0], measure) for measure in self._measures]
        found = self._find(wanted, seeds)
        pieces = {} if span.empty else {span: self._rows(_begun_in(found, wanted))}
        if len(carried[0]):
            starts = carried[0]["start_time"].cast(pa.int64()).to_numpy()
            among = Span(int(starts.min()), int(starts.max()) + 1)
            ended = f"end_time < {time_literal(self._carried_when(touched[0])[1])}"
            extended = self._rows(list(map(_grown_from, found, seeds)))
            both = pa.concat_tables([self._stored(table, among, ended), extended])
            pieces[among] = both.sort_by("start_time")
        return Resumed(union(pieces), [sink(rows, own) for own, rows in pieces.items()])

    def holds_from(self, time: int) -> int:
        plan = self.view.plan
        if not (changed := plan.affected(Span(time, FOREVER))):
            return FOREVER
        is_whole = self._is_indivisible
        return plan.earliest_needed([ALWAYS] if is_whole else self._needed_from(changed))

    @property
    def _is_indivisible(self) -> bool:
        """Whether any change can alter every row."""
        view = self.spec.view
        return Compact() in view.steps or view.max_error is not None

    def _is_own(self, table: Table) -> bool:
        """Otherwise it holds events of the episodes, or what was mined from those."""
        return bool(from_json(table.spec) == self.spec)

    def _widen(self, span: Span, before: int, after: int) -> Span:
        return self.view.plan.outlines[0].axis.widen(span, before, after)

    def _time(self, position: int) -> int:
        return int(self.view.axis.time(np.array(position)))

    @cached_property
    def _measures(self) -> list[MeasureView]:
        return MeasureView.all_of(self.view)

    def _carried(self, table: Table, touched: Span) -> pa.Table:
        if not is_finite(touched.start):
            return self.columns.empty_table()
        before, until = self._carried_when(touched)
        return self._stored(table, Span(-FOREVER, before), f"end_time >= {time_literal(until)}")

    def _stored(self, table: Table, span: Span, condition: str) -> pa.Table:
        snapshot = self.session.snapshot
        files = snapshot.files_of("tables", table.name)
        return rows_where(snapshot.folder, files, span, condition, self.columns)

    def _episodes(self, rows: pa.Table, measure: MeasureView) -> np.ndarray:
        """The inverse of `_rows`, for one measure."""
        rows, regions = rows.filter(pc.equal(rows["measure"], measure.name)), measure.regions
        known = pc.binary_join_element_wise(regions.levels, regions.names, "/")
        place = pc.index_in(pc.binary_join_element_wise(rows["level"], rows["region"], "/"), known)
        rows, axis = rows.filter(place.is_valid()), self.view.axis
        return episodes.episodes_of(
            place.drop_null().to_numpy(),
            kind=pc.index_in(rows["kind"], pa.array(episodes.KINDS)).to_numpy(),
            first=axis.grid.index(rows["start_time"].cast(pa.int64()).to_numpy()),
            **{name: rows[name].to_numpy() for name in _NUMBERS},
        )

    def _rows(self, found: list[np.ndarray]) -> pa.Table:
        tables = [self.columns.empty_table()]
        for measure, own in zip(self._measures, found, strict=True):
            own, regions = own[np.lexsort((own["kind"], own["region"]))], measure.regions
            columns = [
                regions.names.take(own["region"]),
                regions.levels.take(own["region"]),
                pa.repeat(measure.name, len(own)),
                pa.array(episodes.KINDS).take(own["kind"]),
                *(self.view.axis.time(own[end]) for end in ("first", "last")),
                *(pa.array(own[name], from_pandas=True) for name in _NUMBERS),
            ]
            tables.append(pa.table(columns, schema=self.columns))
        return pa.concat_tables(tables).sort_by("start_time")


def _begun_in(found: list[np.ndarray], wanted: range) -> list[np.ndarray]:
    return [own[(own["first"] >= wanted.start) & (own["first"] < wanted.stop)] for own in found]


def _grown_from(found: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    key = ["region", "kind", "first"]
    known = set(seeds[key].tolist())
    return found[np.array([own in known for own in found[key].tolist()], dtype=bool)]
