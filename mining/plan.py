"""The bases of the plans that mine a view, and of those whose rows are episodes."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from streamcube.cube.plan import Plan, Resumed, Sink
from streamcube.cube.specs import from_json
from streamcube.cube.store.files import DataFile, overlapping
from streamcube.cube.store.parts import identifier, read_part, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, hull, union
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.mined_view import MinedView

_ROWS_WORTH_A_FILE = 1000
_MOST_SPANS_REWRITTEN = 8


class ViewQuery(Protocol):
    """A specification that mines a view."""

    @property
    def view(self) -> ViewSpec: ...


class MinerPlan(Plan):
    """Unless a subclass knows better, any change to the view redoes the whole result."""

    def __init__(self, session: Session, spec: ViewQuery) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)

    @abstractmethod
    def summary(self) -> str:
        """Say for `explain` how large the search is, and how it is cut into tasks."""

    def explain(self) -> str:
        return "\n".join([str(self.spec), self.summary(), *self.view.describe_sources()])

    def stale(self, table: Table) -> list[Span]:
        return union([hull([table.extent, self.extent])]) if self.view.plan.stale(table) else []

    def holds_from(self, time: int) -> int:
        plan = self.view.plan
        return plan.earliest_needed([ALWAYS]) if plan.affected(Span(time, FOREVER)) else FOREVER


@dataclass(frozen=True)
class Continuation:
    """The result of a search from a change onwards."""

    span: Span
    files: list[DataFile | None]
    """What the sink made of the episodes that start in `span`."""
    open_at: int
    """An earlier row was still open if it lasted until this time."""
    open_starts: np.ndarray
    """The start times of those rows."""
    extended: pa.Table
    """What has become of them."""


class EpisodePlan(MinerPlan):
    """Its rows are filed under their `start_time`, and may last for ever until their `end_time`.

    If the episodes that reach a change are short, they are searched for again. If one is long, the
    search *continues* from the change: it is seeded with the episodes that were open there, and
    only their rows are rewritten. So a refresh costs no more as an episode grows, and needs none
    of its old readings.
    """

    @abstractmethod
    def _continue(self, table: Table, sink: Sink) -> Continuation | None:
        """Search on from the first change; or give None, to have the `stale` rows redone."""

    def resume(self, table: Table, sink: Sink) -> Resumed:
        if (continued := self._continue(table, sink)) is None:
            return Resumed(spans := self.stale(table), self.run(spans, sink))
        spans, files = self._spans_over(table, continued.open_starts), list(continued.files)
        starts = times_in(continued.extended, "start_time")
        for span in spans:
            ended = self._stored(table, span, f"end_time < {time_literal(continued.open_at)}")
            extended = continued.extended.filter((starts >= span.start) & (starts < span.stop))
            files.append(sink(pa.concat_tables([ended, extended]).sort_by("start_time"), span))
        return Resumed(union([continued.span, *spans]), files)

    def _spans_over(self, table: Table, starts: np.ndarray) -> list[Span]:
        """A few spans of whole cells that hold these times, parted at the longest gaps."""
        starts, view = np.unique(starts), self.view
        longest = np.argsort(-np.diff(starts))[: _MOST_SPANS_REWRITTEN - 1]
        files = self.session.snapshot.files_of("tables", table.name)
        gaps = (Span(*starts[place : place + 2].tolist()) for place in longest)
        rows = np.array([sum(file.rows_in(gap) for file in files) for gap in gaps], int)
        longest = longest[rows > _ROWS_WORTH_A_FILE]
        groups = (group.tolist() for group in np.split(starts, np.sort(longest) + 1))
        return [Span(own[0], view.time(view.position(own[-1]) + 1)) for own in groups if own]

    def _is_own(self, table: Table) -> bool:
        """Whether a table holds these episodes, and not events made of them."""
        return bool(from_json(table.spec) == self.spec)

    def _own_tables(self) -> list[Table]:
        return list(filter(self._is_own, self.session.snapshot.tables.values()))

    def _stored(self, table: Table, starts: Span, condition: str) -> pa.Table:
        """Read the table's rows that start in a span and meet a condition in SQL."""
        columns = ", ".join([*map(_castable, self.columns), f"{condition} as wanted"])
        found = [self.columns.empty_table()]
        for rows in self._select(table, starts, columns):
            found.append(rows.filter(rows["wanted"]).drop_columns("wanted").cast(self.columns))
        return pa.concat_tables(found)

    def _reaching(self, table: Table, starts: Span, time: int) -> Span:
        """The time covered by the table's rows that start in a span and last until `time`."""
        lasting = f"filter (where end_time >= {time_literal(time)})"
        start, stop = f"min(epoch_us(start_time)) {lasting}", f"max(epoch_us(end_time)) {lasting}"
        parts = self._select(table, starts, f"{start} as start, {stop} + 1 as stop")
        return hull(Span(**row) for part in parts for row in part.drop_null().to_pylist())

    def _select(self, table: Table, starts: Span, columns: str) -> Iterator[pa.Table]:
        """Select columns, in SQL, from the rows that start in a span, a file at a time."""
        snapshot = self.session.snapshot
        for file in overlapping(snapshot.files_of("tables", table.name), starts):
            yield read_part(snapshot.folder, file, starts, columns)


def begin_in(episodes: np.ndarray, positions: range) -> np.ndarray:
    """Which of these records have their `first` position in the range."""
    return (episodes["first"] >= positions.start) & (episodes["first"] < positions.stop)


def doubling(positions: range, size: int) -> Iterator[range]:
    """Cut positions into ever longer parts, for following an episode of unknown length."""
    while positions:
        yield positions[:size]
        positions, size = positions[size:], 2 * size


def times_in(rows: pa.Table, column: str) -> np.ndarray:
    return rows[column].cast(pa.int64()).to_numpy()


def _castable(column: pa.Field) -> str:
    """Select a column, and a duration as microseconds, since Arrow cannot cast an interval."""
    name = identifier(column.name)
    return f"epoch_us({name}) as {name}" if pa.types.is_duration(column.type) else name
