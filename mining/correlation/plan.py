"""The plans of correlated pairs, of the groups that they connect, and of their transitions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.description import Description
from streamcube.cube.machine import free_memory
from streamcube.cube.plan import check_fits, time_type
from streamcube.cube.store.scratch import scratch_space
from streamcube.cube.store.store import Session
from streamcube.cube.tasks import task_count
from streamcube.cube.timeline.spans import ALWAYS, Span
from streamcube.cube.views.cells import Axis
from streamcube.cube.wording import counted
from streamcube.mining.correlation import transfer
from streamcube.mining.correlation.criteria import Criteria
from streamcube.mining.correlation.pairs import BYTES_PER_PAIR, FEWER, Pairs
from streamcube.mining.correlation.partitions import partition_count, search_partitioned
from streamcube.mining.correlation.search import has_few_pairs
from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.correlation.tasks import search_windows
from streamcube.mining.steps import MatrixJob, run_in_steps
from streamcube.mining.window_plan import PairPlan
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
Links = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each link's window and its two series."""
_WORK_PER_VALUE = 4
_MOST_VALUES_IN_MEMORY = 1 << 24
_MANY_WINDOWS = 8
"""From here on, whole windows keep the workers busy, and nothing need be shuffled."""


@dataclass(frozen=True, eq=False)
class PairRows:
    """Turns pairs into the rows that users see, here or on a worker."""

    columns: pa.Schema
    names: pa.Array
    axis: Axis
    length: int
    has_p_values: bool

    def table(self, starts: np.ndarray, *others: np.ndarray | pa.Array) -> pa.Table:
        """Rows of `start_time` and `end_time`, from their windows' starts, and other columns."""
        firsts = run_starts(starts)
        sizes = np.diff(firsts, append=len(starts))
        ends = (starts[firsts], starts[firsts] + self.length - 1)
        times = [np.repeat(self.axis.time(cells), sizes) for cells in ends]
        return pa.table([*times, *others], schema=self.columns)

    def of(self, pairs: Pairs) -> pa.Table:
        p_values = [
            pa.array(p, from_pandas=True) if self.has_p_values else pa.nulls(len(p), pa.float64())
            for p in (pairs.p, pairs.p_effective)
        ]
        names = map(self.names.take, (pairs.a, pairs.b))
        return self.table(pairs.start, *names, pairs.r, pairs.n.astype(np.int64), *p_values)

    def span(self, starts: np.ndarray) -> Span:
        """The time in which these ascending windows start."""
        return self.axis.span(range(starts[0], starts[-1] + 1))

    def sink(self, sink: Callable[[pa.Table, Span], T], pairs: Pairs) -> T:
        return sink(self.of(pairs), self.span(pairs.start))


class CorrelationSearch(PairPlan):
    """The search that pairs, groups and transitions are all made from."""

    spec: CorrelationSpec
    bytes_per_value = 40
    fields: tuple[tuple[str, pa.DataType], ...]
    """The columns after the window's times."""
    keys: tuple[str, ...] = ("a", "b")

    def __init__(self, session: Session, spec: CorrelationSpec) -> None:
        super().__init__(session, spec, spec.options, spec.length, spec.step or 1)

    @cached_property
    def columns(self) -> pa.Schema:
        time = time_type(self.session)
        return pa.schema([("start_time", time), ("end_time", time), *self.fields])

    @cached_property
    def description(self) -> Description:
        return replace(super().description, is_unordered=True)

    @cached_property
    def criteria(self) -> Criteria:
        return Criteria(self.spec, self.grid.cells, self.pairing)

    def summary(self) -> str:
        runs, criteria = self._windows_in([ALWAYS]), self.criteria
        windows = sum(map(len, runs))
        if self._partitions(windows) > 1:
            tasks = f"{self._partitions(windows)} partitions for each window, a task each"
        else:
            tasks = f"{counted(len(self._tasks_of(runs)), 'task')} of whole windows"
        shape = f"{counted(windows, 'window')} of {criteria.length:,} cells"
        search = f"{criteria.series:,} series, {shape}: {tasks}, basis {self.spec.basis}"
        return f"{search}\n{self._describe_cut_off()}"

    @cached_property
    def _rows(self) -> PairRows:
        names, length = self.view.series.names, self.grid.cells
        return PairRows(self.columns, names, self.view.axis, length, self.spec.has_p_values)

    def _search(self, runs: list[range], use: Callable[[Pairs], T], *, held: bool) -> list[T]:
        """Apply `use`, on the workers, to ordered pieces of these windows' pairs.

        If the pairs are to be `held` in memory, too many are refused.
        """
        windows, pieces = sum(map(len, runs)), []
        self._tally["windows"] += windows
        if windows and len(self.view.series) > 1:
            self._tally["partitions"] = self._partitions(windows)
            search = self._partitioned if self._tally["partitions"] > 1 else self._whole
            pieces = search(runs, use, held)
        self._report()
        check_fits(held * self._tally["passing"], BYTES_PER_PAIR - 40, FEWER)
        return pieces

    def _held_pairs(self, runs: list[range]) -> list[Pairs]:
        """Bring these windows' pairs to this process, in ordered pieces."""
        with scratch_space(self.session.workspace) as scratch:
            is_far = self.session.workspace.lease and not self._stays_here(sum(map(len, runs)))
            send = partial(transfer.send, scratch if is_far else None)
            return list(map(transfer.receive, self._search(runs, send, held=True)))

    def _stays_here(self, windows: int) -> bool:
        """Whether the steps of a partitioned search can hand each other arrays in memory."""
        values = self.criteria.series * self.criteria.length
        is_small = self._partitions(windows) > 1 and values <= _MOST_VALUES_IN_MEMORY
        return is_small and self.session.executor.keeps_here(_WORK_PER_VALUE * values)

    def _partitions(self, windows: int) -> int:
        has_scratch = bool(self.session.workspace.lease)
        return partition_count(self.criteria) if has_scratch and windows < _MANY_WINDOWS else 1

    def _partitioned(self, runs: list[range], use: Callable[[Pairs], T], held: bool) -> list[T]:
        """Search one window after another, each with all the workers."""
        executor, workspace, pieces = self.session.executor, self.session.workspace, []
        stretches = [self.grid.stretch(range(start, start + 1)) for run in runs for start in run]
        for place, stretch in enumerate(stretches):
            left = len(stretches) - place
            steps = partial(search_partitioned, self.criteria, stretch, use, held * left)
            job = MatrixJob(steps, math.prod(stretch.shape), speed=1 / _WORK_PER_VALUE)
            space = None if self._stays_here(len(stretches)) else workspace
            found, tally = run_in_steps(executor, space, job, "Correlating", 1 / left)
            pieces += found
            self._tally.update(tally)
        return pieces

    def _whole(self, runs: list[range], use: Callable[[Pairs], T], held: bool) -> list[T]:
        """Deal out whole windows.

        A task that expects more than its share of the memory declines, and is run again only if
        the pairs of all tasks would fit.
        """
        cut = {starts: self.grid.stretch(starts) for starts in self._tasks_of(runs)}
        tasks = [partial(search_windows, self.criteria, cut[starts], starts, use) for starts in cut]
        reading = sum(stretch.readings for stretch in cut.values())
        work = reading + round(self._seconds(sum(map(len, runs))) * 1e7)
        room = free_memory() / BYTES_PER_PAIR / len(tasks) if held else math.inf
        found = self._run([partial(task, room) for task in tasks], "Correlating", work)
        if declined := [place for place, pieces in enumerate(found) if pieces is None]:
            check_fits(self._tally.pop("expected") + self._tally["passing"], BYTES_PER_PAIR, FEWER)
            again = self._run([partial(tasks[n], math.inf) for n in declined], "Correlating", work)
            for place, pieces in zip(declined, again, strict=True):
                found[place] = pieces
        return [piece for pieces in found for piece in pieces or ()]

    def _tasks_of(self, runs: list[range]) -> list[range]:
        return [own for run in runs for own in self._cut(run, task_count(self._seconds(len(run))))]

    def _seconds(self, windows: int) -> float:
        """Guess how long the search of so many windows takes."""
        criteria = self.criteria
        is_few = has_few_pairs(criteria)
        per_cell = 5 * criteria.series + criteria.pairing.total * (1 if is_few else 0.002)
        return windows * (criteria.length * per_cell + (0 if is_few else 500_000)) / 1e9

    def _describe_cut_off(self) -> str:
        criteria, least = self.criteria, self.criteria.min_overlap
        if least > criteria.length:
            return f"No cut-off can be met: a pair must share {least:,} cells"
        if self.spec.threshold is None:
            pairs = f"pairs that share at least {least:,} cells"
            return f"No cut-off: {pairs} are ranked by {self._strength}"
        if criteria.test == "auto":
            return f"Cut-off: {self._strength} >= {self.spec.threshold:g}; then the test for chance"
        text = f"Cut-off: {self._strength} >= {criteria.cuts[-1]:.6f} at n = {criteria.length:,}"
        text += f", {criteria.cuts[least]:.6f} at n = {least:,}"
        text += "; higher where series drift" * (criteria.test == "effective")
        return text + "; then Benjamini-Hochberg in each window" * self.spec.fdr

    def _report(self) -> None:
        super()._report()
        tally = self._tally
        sent = tally["series"] + tally["replicas"]
        bases = {key.split()[1]: uses for key, uses in tally.items() if key.startswith("basis ")}
        self.stats |= {
            "partitions": tally["partitions"] or 1,
            "replication_rate": sent / tally["series"] if sent else 1.0,
            "values_shuffled": sent * self.grid.cells,
            "latency": tally["microseconds"] / 1e6 / max(1, tally["windows"]),
            "basis": max(sorted(bases), key=bases.__getitem__, default="products"),
            "windows_reusing": tally["reused"],
        }


class CorrelationPlan(CorrelationSearch):
    """A row for each pair in each window."""

    fields = (
        *(("a", pa.string()), ("b", pa.string()), ("r", pa.float64()), ("n", pa.int64())),
        *(("p", pa.float64()), ("p_effective", pa.float64())),
    )

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        return self._search(self._windows_in(spans), partial(self._rows.sink, sink), held=False)

    def collect(self) -> pa.Table:
        """Fetch pairs as numbers and add their names here, which moves far fewer bytes."""
        pieces = self._held_pairs(self._windows_in([ALWAYS]))
        return pa.concat_tables(transfer.merge(pieces, self._rows.of))


class GroupsPlan(CorrelationSearch):
    """A row for each set of series that a window's pairs connect."""

    fields = (("members", pa.list_(pa.string())),)
    keys = ("members",)

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        """Group the pairs. Workers reduce theirs to a link per series, so any number will do."""
        results = []
        for run in self._windows_in(spans):
            if forests := self._search([run], _forest, held=False):
                starts, leaders, members = _to_leaders(*map(np.hstack, zip(*forests, strict=True)))
                firsts, names = run_starts(starts, leaders), self._rows.names.take(members)
                groups = pa.ListArray.from_arrays(np.append(firsts, len(members)), names)
                results.append(
                    sink(self._rows.table(starts[firsts], groups), self._rows.span(starts))
                )
        return results

    def explain(self) -> str:
        return f"Connected groups of {super().explain()}"


class TransitionsPlan(CorrelationSearch):
    """A row for each pair that appeared or vanished since the window before."""

    fields = (("a", pa.string()), ("b", pa.string()), ("change", pa.string()), ("r", pa.float64()))
    windows_before = 1

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        results = []
        for run in self._windows_in(spans):
            first = max(self.grid.starts.start, run.start - run.step)
            pairs = Pairs.concat(self._held_pairs([range(first, run.stop, run.step)]))
            changes, appeared = _changes(pairs, run)
            if len(changes):
                names = map(self._rows.names.take, (changes.a, changes.b))
                kinds = pa.array(["vanished", "appeared"]).take(appeared.astype(np.int8))
                rows = self._rows.table(changes.start, *names, kinds, changes.r)
                results.append(sink(rows, self._rows.span(changes.start)))
        return results

    def explain(self) -> str:
        return f"Links that appear and vanish in {super().explain()}"


def _changes(pairs: Pairs, run: range) -> tuple[Pairs, np.ndarray]:
    """Find the links that just one of two consecutive windows has, and which of them are new."""
    # The copy from the window before is told apart by its negative n.
    both = Pairs.concat([pairs, replace(pairs, start=pairs.start + run.step, n=-pairs.n)]).ordered()
    firsts = run_starts(both.start, both.a, both.b)
    lone = both[firsts[np.diff(firsts, append=len(both)) == 1]]
    lone = lone[(lone.start >= run[0]) & (lone.start <= run[-1])]
    return lone, lone.n > 0


def _forest(pairs: Pairs) -> Links:
    return _to_leaders(pairs.start, pairs.a, pairs.b)


def _to_leaders(starts: np.ndarray, a: np.ndarray, b: np.ndarray) -> Links:
    """Link every linked series to the first of its group, itself included, in order."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, width = starts.min(), int(max(a.max(), b.max())) + 1
    ends = ((starts - first) * width + np.stack([a, b])).ravel()
    codes, nodes = pd.factorize(ends, sort=True)
    graph = coo_array((np.ones(len(a), bool), codes.reshape(2, -1)), shape=(len(nodes),) * 2)
    groups = connected_components(graph, directed=False)[1]
    leaders = nodes[np.unique(groups, return_index=True)[1]][groups]
    order = np.argsort(leaders, kind="stable")
    return nodes[order] // width + first, leaders[order] % width, nodes[order] % width
