"""The plan of a search for correlated pairs: its windows, its tasks and its rows."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.description import Description
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import free_memory
from streamcube.cube.plan import Plan, check_fits, time_type
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, Span
from streamcube.cube.views.cells import Axis
from streamcube.cube.wording import counted
from streamcube.mining.correlation import transfer
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import Pairs
from streamcube.mining.correlation.partitions import partition_count, search_partitioned
from streamcube.mining.correlation.search import has_few_pairs
from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.correlation.tasks import BYTES_PER_PAIR, FEWER, Outcome, search_run
from streamcube.mining.drift import drift_warnings
from streamcube.mining.mined_view import MinedView
from streamcube.mining.windows import WindowGrid
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
_MANY_WINDOWS = 8
"""From here on, whole windows keep the workers busy, and nothing need be shuffled."""
_VALUES_PER_TASK = 1 << 23
_MOST_TASKS = 100_000
_BYTES_PER_VALUE = 40
_COARSER = "Use a shorter length, longer cells with rollup(window=...), compact(), or select less."


@dataclass(frozen=True, eq=False)
class RowMaker:
    columns: pa.Schema
    names: pa.Array
    axis: Axis
    length: int
    has_p_values: bool

    def times(self, starts: np.ndarray) -> list[np.ndarray]:
        """`start_time` and `end_time`."""
        firsts = run_starts(starts)
        sizes = np.diff(firsts, append=len(starts))
        ends = (starts[firsts], starts[firsts] + self.length - 1)
        return [np.repeat(self.axis.time(cells), sizes) for cells in ends]

    def rows(self, pairs: Pairs) -> pa.Table:
        p_values = [
            pa.array(p, from_pandas=True) if self.has_p_values else pa.nulls(len(p), pa.float64())
            for p in (pairs.p, pairs.p_effective)
        ]
        names = [self.names.take(pairs.a), self.names.take(pairs.b)]
        columns = [*self.times(pairs.start), *names, pairs.r, pairs.n.astype(np.int64), *p_values]
        return pa.table(columns, schema=self.columns)

    def span(self, starts: np.ndarray) -> Span:
        """Of ascending starts."""
        return self.axis.span(range(starts[0], starts[-1] + 1))


class PairsPlan(Plan):
    """What the pairs have in common with the results that are made from them."""

    def __init__(self, session: Session, spec: CorrelationSpec) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)
        self.grid = WindowGrid(self.view, spec.length, spec.step or 1)

    @cached_property
    def criteria(self) -> Criteria:
        series, options = self.view.series, self.spec.options
        of = None if options.of is None else series.find(options.of)
        classes = series.classes(options.same) if options.same else None
        return Criteria.for_spec(self.spec, (len(series), self.grid.cells), of, classes)

    @cached_property
    def maker(self) -> RowMaker:
        names, length = self.view.series.names, self.grid.cells
        return RowMaker(self.columns, names, self.view.axis, length, self.spec.has_p_values)

    @property
    def extent(self) -> Span:
        return self.grid.extent

    def stale(self, table: Table) -> list[Span]:
        return self.grid.stale(table)

    def holds_from(self, time: int) -> int:
        return self.grid.holds_from(time)

    def explain(self) -> str:
        runs, criteria = self.windows_in([ALWAYS]), self.criteria
        self._check_window_fits()
        windows = sum(map(len, runs))
        if self._partitions(windows) > 1:
            tasks = f"{self._partitions(windows)} partitions for each window, a task each"
        else:
            tasks = f"{counted(len(self._cut(runs)), 'task')} of whole windows"
        shape = (
            f"{criteria.series:,} series, {counted(windows, 'window')} of {criteria.length:,} cells"
        )
        lines = [str(self.spec), f"{shape}: {tasks}, basis {criteria.basis}"]
        return "\n".join([*lines, _describe_cut(criteria), *self.view.describe_sources()])

    def windows_in(self, spans: list[Span]) -> list[range]:
        """A table whose windows have all gone is emptied, but a new query is refused."""
        if spans == [ALWAYS]:
            self.grid.check_any()
        runs = self.grid.worth_searching(self.grid.starting_in(spans))
        self.grid.check_dense(runs)
        return runs

    def search(self, runs: list[range], use: Callable[[Pairs], T], *, held: bool) -> list[T]:
        """Apply `use`, on the workers, to ordered pieces of these windows' pairs.

        If the pairs are to be `held` in memory, too many are refused.
        """
        windows, outcomes = sum(map(len, runs)), []
        if windows and len(self.view.series) > 1:
            self._check_window_fits()
            if self._partitions(windows) > 1:
                outcomes = self._partitioned([start for run in runs for start in run], use, held)
            else:
                outcomes = self._whole(self._cut(runs), use, held)
        tally = sum((outcome.tally for outcome in outcomes), Counter[str]())
        self._report(tally, windows)
        if held:
            check_fits(tally["pairs"], BYTES_PER_PAIR - 40, FEWER)
        return [piece for outcome in outcomes for piece in outcome.pieces]

    def held_pairs(self, runs: list[range]) -> list[Pairs]:
        sent = self.search(runs, partial(transfer.send, self.session.workspace), held=True)
        return [transfer.receive(piece) for piece in sent]

    def _check_window_fits(self) -> None:
        check_fits((len(self.view.series) + 1) * self.grid.cells, _BYTES_PER_VALUE, _COARSER)

    def _partitions(self, windows: int) -> int:
        has_scratch = bool(self.session.workspace.lease)
        return partition_count(self.criteria) if has_scratch and windows < _MANY_WINDOWS else 1

    def _partitioned(
        self, starts: list[int], use: Callable[[Pairs], T], held: bool
    ) -> list[Outcome[T]]:
        stretches = [self.view.stretch(range(start, start + self.grid.cells)) for start in starts]
        return [
            search_partitioned(
                self.session,
                self.criteria,
                stretch,
                use,
                held_windows=held * (len(starts) - place),
                share=1 / (len(starts) - place),
            )
            for place, stretch in enumerate(stretches)
        ]

    def _whole(self, runs: list[range], use: Callable[[Pairs], T], held: bool) -> list[Outcome[T]]:
        """A task that expects far more than its share of memory declines, so that it adds up."""
        stretches = [self.view.stretch(self.grid.cells_of(run)) for run in runs]
        tasks = [
            partial(search_run, self.criteria, stretch, run, use)
            for stretch, run in zip(stretches, runs, strict=True)
        ]
        work = sum(s.readings for s in stretches) + self._nanoseconds(sum(map(len, runs))) // 100
        run = partial(self.session.executor.run, label="Correlating", work=work)
        room = free_memory() / BYTES_PER_PAIR if held else math.inf
        outcomes = run([partial(task, room / len(tasks)) for task in tasks])
        declined = [place for place, outcome in enumerate(outcomes) if outcome.declined]
        if declined:
            expected = sum(outcome.declined + outcome.tally["pairs"] for outcome in outcomes)
            check_fits(round(expected), BYTES_PER_PAIR, FEWER)
            again = run([partial(tasks[place], math.inf) for place in declined])
            for place, outcome in zip(declined, again, strict=True):
                outcomes[place] = outcome
        return outcomes

    def _cut(self, runs: list[range]) -> list[range]:
        """Into an even number of equal tasks of about a second or less, which fit in memory."""
        windows, criteria = sum(map(len, runs)), self.criteria
        seconds = self._nanoseconds(windows) / 1e9
        fitting = max(1, _VALUES_PER_TASK // max(1, criteria.series) // self.grid.step)
        tasks = max(min(1024, math.ceil(seconds)), -(-windows // fitting))
        tasks += tasks % 2 if tasks > 1 or seconds > 0.2 else 0
        size = max(1, -(-windows // max(1, tasks)))
        if windows // size > _MOST_TASKS:
            raise StreamCubeError(
                f"{windows:,} windows of {criteria.series:,} series are too many to search. Use "
                "longer cells with rollup(window=...), compact(), or select less time."
            )
        return [part for run in runs for part in _evenly(run, -(-len(run) // size))]

    def _nanoseconds(self, windows: int) -> int:
        """A rough guess at the work."""
        criteria = self.criteria
        is_few = has_few_pairs(criteria)
        per_cell = 5 * criteria.series + criteria.possible_pairs * (1 if is_few else 0.002)
        return round(windows * (criteria.length * per_cell + (0 if is_few else 500_000)))

    def _report(self, tally: Counter[str], windows: int) -> None:
        sent = tally["series"] + tally["replicas"]
        bases = {key.split()[1]: uses for key, uses in tally.items() if key.startswith("basis ")}
        self.stats |= {
            "windows": windows,
            "pairs_possible": tally["possible"],
            "pairs_computed": min(tally["computed"], tally["possible"]),
            "pruning_power": max(0.0, 1 - tally["computed"] / (tally["possible"] or math.nan)),
            "partitions": self._partitions(windows) if tally else 1,
            "replication_rate": sent / tally["series"] if sent else 1.0,
            "values_shuffled": sent * self.grid.cells,
            "latency": tally["microseconds"] / 1e6 / max(1, windows),
            "basis": max(sorted(bases), key=bases.__getitem__, default="products"),
            "windows_reusing": tally["reused"],
        }
        is_guarded = self.spec.test == "effective" and self.spec.threshold is not None
        if not is_guarded and self.spec.options.method != "cosine":
            remedy = ", or allow for drift with test='effective'" * self.spec.has_p_values
            drifting, pairs = tally["drifting"], tally["pairs"]
            self.warnings += drift_warnings(self.spec.view, drifting, pairs, remedy=remedy)


class CorrelationPlan(PairsPlan):
    @cached_property
    def columns(self) -> pa.Schema:
        times = [(name, time_type(self.session)) for name in ("start_time", "end_time")]
        pair = [("a", pa.string()), ("b", pa.string()), ("r", pa.float64()), ("n", pa.int64())]
        return pa.schema([*times, *pair, ("p", pa.float64()), ("p_effective", pa.float64())])

    @cached_property
    def description(self) -> Description:
        return self.grid.describe(keys=("a", "b"))

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        runs = self.windows_in(spans)
        return self.search(runs, partial(_sink_rows, sink, self.maker), held=False)

    def collect(self) -> pa.Table:
        """Workers send numbers, and names are added here, which moves far fewer bytes."""
        pieces = self.held_pairs(self.windows_in([ALWAYS]))
        return pa.concat_tables(transfer.merge(pieces, self.maker.rows))


def _evenly(run: range, parts: int) -> list[range]:
    return [run[len(run) * part // parts : len(run) * (part + 1) // parts] for part in range(parts)]


def _describe_cut(criteria: Criteria) -> str:
    strength = {"positive": "r", "negative": "-r", "both": "|r|"}[criteria.options.sign]
    least = criteria.min_overlap
    if least > criteria.length:
        return f"No cut-off can be met: a pair must share {least:,} cells"
    if criteria.threshold is None:
        return f"No cut-off: pairs that share at least {least:,} cells are ranked by {strength}"
    text = f"Cut-off: {strength} >= {criteria.cuts[-1]:.6f} at n = {criteria.length:,}"
    text += f", {criteria.cuts[least]:.6f} at n = {least:,}"
    text += "; higher where series drift" * (criteria.test == "effective")
    return text + "; then Benjamini-Hochberg in each window" * criteria.fdr


def _sink_rows(sink: Callable[[pa.Table, Span], T], maker: RowMaker, pairs: Pairs) -> T:
    return sink(maker.rows(pairs), maker.span(pairs.start))
