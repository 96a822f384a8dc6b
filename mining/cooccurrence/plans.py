"""Plans for the patterns of a whole log, and for those of each fixed period."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa

from streamcube.cube.description import RECENT_CELLS, Description
from streamcube.cube.events.plan import EventPiece, EventsPlan, pieces_within, read_pieces
from streamcube.cube.executor import InPlace
from streamcube.cube.plan import Plan, as_it_is, plan_of, time_type
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.tasks import split
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip, hull, is_finite, union
from streamcube.mining.cooccurrence import miner
from streamcube.mining.cooccurrence.miner import PatternMiner
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec

T = TypeVar("T")

_PARTS_WORTH_SHARING = 4


class _PatternsPlan(Plan):
    """The columns, description and explanation that both plans share."""

    def __init__(self, session: Session, spec: CooccurrenceSpec) -> None:
        super().__init__(session)
        self.spec = spec
        self.log = cast(EventsPlan, plan_of(spec.events, session))
        self.warnings = self.log.warnings
        self.miner = PatternMiner(spec, self.columns, session.executor, session.workspace)

    @cached_property
    def columns(self) -> pa.Schema:
        names, time = pa.list_(pa.string()), time_type(self.session)
        counts = [(name, pa.int64()) for name in ("size", "support", "repeats")]
        times = [("start_time", time), ("end_time", time)]
        period = [("period", time)] * self.spec.by_period
        return pa.schema([*period, ("items", names), *counts, ("streams", names), *times])

    @cached_property
    def description(self) -> Description:
        log = self.log.description
        return Description(
            keys=("items",),
            time="start_time",
            end="end_time",
            cell=log.cell,
            settled_before=log.settled_before,
            reach=(log.reach or RECENT_CELLS) if self.spec.by_period else None,
        )

    def explain(self) -> str:
        spec = self.spec
        sets = f"sets of {spec.size}" if spec.size else f"{spec.keep} sets"
        how = {
            "exact": "growing only frequent sets",
            "dfcp": "indexing every subset of every segment",
            "mdfcp": "indexing every subset of every segment, and dropping unlikely ones (lossy)",
        }
        tasks = "in tasks that share out the first items"
        if spec.by_period:
            tasks = f"for each period of {Duration.of_micros(spec.period)}"
        plan = f"Finds {sets} by {how[spec.method]}, {tasks}, from"
        return "\n".join([str(spec), plan, self.log.explain()])


class WholeLogPlan(_PatternsPlan):
    """Mines the whole selection at once, giving one row for each set."""

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        pieces = self.log.pieces(ALWAYS) if spans else []
        if not pieces:
            return []
        mined = self.miner.mine(pieces)
        self.stats |= mined.stats
        spans = clip(spans, hull(piece.span for piece in pieces))
        return _sink_by_span(mined.rows, "start_time", spans, sink)

    def for_rule(self, named: frozenset[str]) -> Plan:
        """The whole log shows a set only once, however often it recurs."""
        by_period = replace(self.spec, by_period=True)
        return self if "repeats" in named else ByPeriodPlan(self.session, by_period)

    def stale(self, table: Table) -> list[Span]:
        """One new event can change a pattern's support and repeats, wherever its best span lies."""
        return [ALWAYS] if self.log.stale(table) else []

    def holds_from(self, time: int) -> int:
        return self.log.holds_from(-FOREVER)


class ByPeriodPlan(_PatternsPlan):
    """Mines each period apart. Its rows depend only on its events and those of the one before."""

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        return self._run(spans, sink, in_all=False)

    def collect(self) -> pa.Table:
        tables = self._run([ALWAYS], as_it_is, in_all=True)
        miner.check_count(self.spec, sum(map(len, tables)))
        return pa.concat_tables([self.columns.empty_table(), *tables])

    def rows_from(self, time: int) -> pa.Table:
        return super().rows_from(self._periods_over(Span(time, FOREVER)).start)

    def stale(self, table: Table) -> list[Span]:
        period = self.spec.period
        changed = self.log.stale(table)
        return union(self._periods_over(Span(start, stop + period)) for start, stop in changed)

    def holds_from(self, time: int) -> int:
        return self.log.holds_from(self._needs(self._periods_over(Span(time, FOREVER))).start)

    def _run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T], in_all: bool) -> list[T]:
        """With `in_all`, `max_patterns` bounds a task's rows, and not just each period's."""
        local = PatternMiner(self.spec, self.columns, InPlace(), None)
        results: dict[Span, tuple[list[T], Counter[str]]] = {}
        tasks, work = {}, 0
        for periods, pieces in self._batches(spans):
            events, wanted = sum(piece.rows for piece in pieces), clip(spans, periods)
            is_one = periods.stop - periods.start == self.spec.period
            if is_one and miner.parts_for(events) > _PARTS_WORTH_SHARING:
                mined = self.miner.mine(pieces, since=periods.start)
                results[periods] = _sink_by_span(mined.rows, "period", wanted, sink), mined.stats
            else:
                mine = partial(_mine_periods, local, pieces, periods)
                tasks[periods] = partial(mine, wanted, sink, in_all)
                work += events * miner.WORK_PER_EVENT
        done = self.session.executor.run(list(tasks.values()), "Mining periods", work=work)
        results |= zip(tasks, done, strict=True)
        self.stats |= sum((stats for _, stats in results.values()), Counter[str]())
        return [result for periods in sorted(results) for result in results[periods][0]]

    def _batches(self, spans: list[Span]) -> Iterator[tuple[Span, list[EventPiece]]]:
        """Runs of periods that hold events, each with the pieces that it needs."""
        period = self.spec.period
        for wanted in union(map(self._periods_over, spans)):
            pieces = self.log.pieces(self._needs(wanted))
            for run in clip(union(self._periods_over(piece.span) for piece in pieces), wanted):
                events = sum(piece.rows for piece in pieces_within(pieces, run))
                tasks = 1 + events // miner.EVENTS_PER_PART
                for starts in split(range(run.start, run.stop, period), tasks):
                    batch = Span(starts[0], starts[-1] + period) & run
                    yield batch, pieces_within(pieces, self._needs(batch))

    def _periods_over(self, span: Span) -> Span:
        period = self.spec.period
        start = span.start // period * period if is_finite(span.start) else span.start
        return Span(start, -(-span.stop // period) * period if is_finite(span.stop) else FOREVER)

    def _needs(self, periods: Span) -> Span:
        return Span(periods.start - self.spec.period, periods.stop) & ALWAYS


def _mine_periods(
    local: PatternMiner,
    pieces: list[EventPiece],
    periods: Span,
    spans: list[Span],
    sink: Callable[[pa.Table, Span], T],
    in_all: bool,
) -> tuple[list[T], Counter[str]]:
    length, events = local.spec.period, read_pieces(pieces)
    events = events[np.argsort(events.time, kind="stable")]
    tables, stats, rows = [local.columns.empty_table()], Counter[str](), 0
    for start in np.unique(events.time[events.time >= periods.start] // length * length).tolist():
        needed = events[slice(*np.searchsorted(events.time, [start - length, start + length]))]
        if len(needed) >= local.spec.min_streams * (local.spec.size or 2):
            mined = local.mine([EventPiece.of(needed.renumbered())], since=start)
            tables.append(mined.rows)
            stats, rows = stats + mined.stats, rows + len(mined.rows)
            miner.check_count(local.spec, rows * in_all)
    return _sink_by_span(pa.concat_tables(tables), "period", spans, sink), stats


def _sink_by_span(
    rows: pa.Table, column: str, spans: list[Span], sink: Callable[[pa.Table, Span], T]
) -> list[T]:
    times = rows[column].to_numpy().view(np.int64)
    return [sink(rows.filter((times >= s.start) & (times < s.stop)), s) for s in spans]
