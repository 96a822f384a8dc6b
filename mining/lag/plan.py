"""The plan of a search for lagged correlation."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamcube.cube.description import RECENT_CELLS, Description
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import MOST_LAG_PAIRS
from streamcube.cube.machine import free_memory
from streamcube.cube.plan import Plan, check_fits, time_type
from streamcube.cube.specs import from_json
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.tables import Resumed, Sink
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, hull, union
from streamcube.cube.views.transforms.compact import Compact
from streamcube.mining.drift import drift_warnings
from streamcube.mining.lag import cutting, episodes, upkeep
from streamcube.mining.lag.carrying import Carrier
from streamcube.mining.lag.checkpoints import Checkpoints
from streamcube.mining.lag.rows import RowMaker, in_order, lag_columns
from streamcube.mining.lag.sampling import expected_rows
from streamcube.mining.lag.scoring import cheapest
from streamcube.mining.lag.search import LagSearch
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.lag.tasks import LagSettings, LagTask, begin_in, left_edge
from streamcube.mining.lag.tiles import Tile, tiles_of
from streamcube.mining.mined_view import MinedView
from streamcube.mining.options import LEAST_OVERLAP
from streamcube.mining.windows import WindowGrid

T = TypeVar("T")
_BYTES_PER_ROW = 240
_BYTES_PER_VALUE = 64
_ROWS_PER_CHUNK = 1 << 21
_WORK_PER_SECOND = 50_000_000
_FEWER = "Raise the threshold, use top=, of= or same=, or materialize it and use sql()."
_COARSER = "Use a shorter length, longer cells with rollup(window=...), compact(), or select less."


class LagPlan(Plan):
    def __init__(self, session: Session, spec: LagSpec) -> None:
        super().__init__(session)
        self.spec = spec
        self.view = MinedView(session, spec.view)
        width = None if spec.length is None else spec.length + spec.max_lag
        self.grid = WindowGrid(self.view, width, spec.step)
        self._tally = Counter[str]()

    @cached_property
    def columns(self) -> pa.Schema:
        return lag_columns(time_type(self.session))

    @property
    def extent(self) -> Span:
        return self.grid.extent

    @cached_property
    def description(self) -> Description:
        reach = 0 if self.spec.by_window else RECENT_CELLS
        return self.grid.describe(keys=("leader", "follower"), reach=reach)

    def for_rule(self, named: frozenset[str]) -> Plan:
        """A rule makes its own episodes of the windows."""
        return LagPlan(self.session, replace(self.spec, by_window=True))

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        if not (runs := self._windows_in(spans)):
            return []
        return self._search(runs, partial(self._maker.sink, sink))

    def collect(self) -> pa.Table:
        """Workers send numbers, and names are added here, which moves far fewer bytes."""
        if not (runs := self._windows_in([ALWAYS])):
            return self.columns.empty_table()
        self._check_rows_fit(runs)
        rows = episodes.concat(self._search(runs, _as_they_are))
        check_fits(len(rows), _BYTES_PER_ROW - rows.itemsize, _FEWER)
        rows = in_order(rows)
        chunks = (rows[at : at + _ROWS_PER_CHUNK] for at in range(0, len(rows), _ROWS_PER_CHUNK))
        return pa.concat_tables([self.columns.empty_table(), *map(self._maker.rows, chunks)])

    def explain(self) -> str:
        if not (runs := self._windows_in([ALWAYS])):
            return f"{self.spec}\nThere is no pair of series to search."
        settings, series = self._settings, len(self.view.series)
        tasks = sum(len(cutting.cut(settings, self._tiles, series, run)) for run in runs)
        how = settings.method + ", after exact pruning" * any(map(settings.screens, self._tiles))
        how += f", after the lossy shape filter {settings.shape}" * bool(settings.shape)
        strength = {"positive": "r", "negative": "-r", "both": "|r|"}[self.spec.options.sign]
        lines = [
            str(self.spec),
            f"{series:,} series, {sum(map(len, self._tiles)):,} pairs, {sum(map(len, runs)):,} "
            f"windows of {self.grid.cells:,} cells: {tasks:,} tasks, by {how}",
            f"Cut-off: {strength} >= {self.spec.threshold:g} at a lag of {self.spec.min_lag:,} to "
            f"{self.spec.max_lag:,} cells, with n >= {settings.search.min_overlap:,}",
        ]
        return "\n".join(lines + self.view.describe_sources())

    def stale(self, table: Table) -> list[Span]:
        changed = self.grid.stale(table)
        if changed and self._is_indivisible:
            return union([hull([table.extent, self.extent])])
        return changed if self.spec.by_window else upkeep.stale_episodes(self.grid, table, changed)

    def resume(self, table: Table, sink: Sink) -> Resumed:
        checkpoints = Checkpoints(self.grid, table)
        changed = [] if self.spec.by_window or self._is_indivisible else self.grid.stale(table)
        stale_states = checkpoints.lost + [upkeep.resting_on(self.grid, s) for s in changed[:1]]
        stale_states.append(Span(-FOREVER, self.session.snapshot.dropped_before))
        if changed and self.grid.starts and upkeep.is_worth_carrying(checkpoints, changed):
            carrier = Carrier(checkpoints, self._maker, self._scan_between, self._first_readable())
            onwards = Span(changed[0].start, hull([table.extent, self.extent]).stop)
            spans, files = carrier.redo(onwards, sink)
        else:
            files = self.run(spans := self.stale(table), sink)
        return Resumed(union(spans), files, union(stale_states))

    def holds_from(self, time: int) -> int:
        needed = self.grid.holds_from(time)
        if needed == FOREVER:
            return needed
        if self._is_indivisible:
            return self.view.plan.earliest_needed([ALWAYS])
        for table in () if self.spec.by_window else self.session.snapshot.tables.values():
            if from_json(table.spec) == self.spec:
                needed = min(needed, upkeep.first_needed(self.grid, table, time))
        return needed

    @property
    def _is_indivisible(self) -> bool:
        """Whether any change can alter every row."""
        spec = self.spec
        return spec.length is None or spec.shape is not None or Compact() in spec.view.steps

    @property
    def _shape(self) -> str | None:
        """Over a whole selection, hardly any two trends match, and comparing them is slow."""
        return None if self.spec.length is None else self.spec.shape

    @cached_property
    def _settings(self) -> LagSettings:
        spec, options, windows = self.spec, self.spec.options, len(self.grid.starts)
        length = self.grid.cells - spec.max_lag
        search = LagSearch.of(
            length,
            spec.max_lag,
            threshold=spec.threshold,
            min_overlap=options.overlap_for(length),
            min_lag=spec.min_lag,
            step=spec.step,
            sides=options.sides,
            ranked=options.method == "spearman",
        )
        method = cheapest(search, windows)
        return LagSettings(
            search, method, windows, spec.by_window, self._of, options.top, self._shape
        )

    @cached_property
    def _of(self) -> int | None:
        of = self.spec.options.of
        return None if of is None else self.view.series.find(of)

    @cached_property
    def _tiles(self) -> list[Tile]:
        classes = self.view.series.classes(self.spec.options.same)
        sizes = np.bincount(classes)
        if self._of is None and (pairs := int((sizes * (sizes - 1) // 2).sum())) > MOST_LAG_PAIRS:
            raise StreamCubeError(
                f"{len(classes):,} series make {pairs:,} pairs, and the limit is "
                f"{MOST_LAG_PAIRS:,}. Use of= or same=, a coarser level, or select fewer series."
            )
        return tiles_of(classes, self._of, halved=len(self.grid.starts) == 1)

    @cached_property
    def _maker(self) -> RowMaker:
        names, search = self.view.series.names, self._settings.search
        return RowMaker(self.columns, names, self.view.axis, search, self._of)

    def _windows_in(self, spans: list[Span]) -> list[range]:
        """A table whose windows have all gone is emptied, but a new query is refused."""
        if spans == [ALWAYS] and not self.session.snapshot.is_settled:  # a schedule waits for data
            self._check_lag_fits()
            self.grid.check_any()
        self._report()
        runs = self.grid.starting_in(spans)
        if not runs or self.grid.cells - self.spec.max_lag < LEAST_OVERLAP or not self._tiles:
            return []
        if not self._shape:  # which segments whole series
            runs = self.grid.worth_searching(runs)
        self.grid.check_dense(runs)
        cells = len(self.view.positions) if self._shape else self.grid.cells
        check_fits((len(self.view.series) + 4) * cells, _BYTES_PER_VALUE, _COARSER)
        return runs

    def _check_lag_fits(self) -> None:
        cells, length, max_lag = len(self.view.positions), self.spec.length, self.spec.max_lag
        room = cells - (length or LEAST_OVERLAP)
        if max_lag > room and (cells or length):
            advice = f"Use max_lag={room} or less" if room >= 0 else "Use shorter cells"
            raise StreamCubeError(
                f"No whole window fits: max_lag={max_lag} after "
                + (f"length={length}" if length else f"an overlap of {LEAST_OVERLAP}")
                + f" needs {cells - room + max_lag:,} cells, and the view has {cells:,}. {advice}"
                + (", or a shorter length." if length else ", or select more time.")
            )
        if cells and length is None:
            self.spec.check_overlap(cells)

    def _check_rows_fit(self, runs: list[range]) -> None:
        per_window = sum(map(len, self._tiles))
        if top := self.spec.options.top:
            per_window = min(per_window, top * len(self.view.series))
        most = per_window * sum(map(len, runs))
        if most * _BYTES_PER_ROW > free_memory():
            expected = sum(expected_rows(self._settings, self._tiles, self.grid, r) for r in runs)
            check_fits(min(most, expected), _BYTES_PER_ROW, _FEWER)

    def _search(self, runs: list[range], use: Callable[[np.ndarray], T]) -> list[T]:
        pieces: list[T] = []
        for place, wanted in enumerate(runs):
            share = 1 / (len(runs) - place)
            scan = partial(self._scan, self.grid.starts, wanted, use, pieces, share)
            if self.spec.by_window:
                scan(wanted)
            elif len(joined := self._follow(wanted, scan)):
                pieces.append(use(joined))
        self._report()
        return pieces

    def _follow(self, wanted: range, scan: Callable[[range], np.ndarray]) -> np.ndarray:
        """The episodes that begin in `wanted` and cross tasks, read as far as they need."""
        grid, step = self.grid.starts, self.grid.step
        floor = self._first_readable()
        low, high = grid.index(wanted[0]), grid.index(wanted[-1]) + 1
        low, stride = max(min(floor, low), low - 1), self._settings.together
        found = scan(grid[low:high])
        while True:
            edge = left_edge(grid[low:high], grid[min(floor, low) :])
            found = episodes.join(found, step, edge)
            ours = begin_in(found, wanted)
            if (ours & episodes.undecided(found, step, edge)).any():
                more, low = grid[max(floor, low - stride) : low], max(floor, low - stride)
            elif high < len(grid) and (ours & (found["last"] == grid[high - 1])).any():
                more, high = grid[high : high + stride], min(len(grid), high + stride)
            else:
                return found.compress(ours)
            found, stride = episodes.concat([found, scan(more)]), 2 * stride

    def _first_readable(self) -> int:
        """The place of the first window that needs no expired reading."""
        expired = Span(-FOREVER, self.session.snapshot.expired_before)
        lost = self.grid.starting_in([Span(-FOREVER, hull(self.view.plan.affected(expired)).stop)])
        return len(lost[0]) if lost and not expired.empty else 0

    def _scan_between(
        self, span: Span, use: Callable[[np.ndarray], T], pieces: list[T] | None
    ) -> np.ndarray:
        """Like `_scan`, as if windows lay on both sides. Without `pieces`, no row is wanted."""
        found = []
        for run in self._windows_in([span]):
            around = range(run.start - run.step, run[-1] + 2 * run.step, run.step)
            wanted, kept = (around[:1], []) if pieces is None else (run, pieces)
            found.append(self._scan(around, wanted, use, kept, 0.5, run))
        self._report()
        return episodes.concat(found)

    def _scan(
        self,
        among: range,
        wanted: range,
        use: Callable[[np.ndarray], T],
        pieces: list[T],
        share: float,
        starts: range,
    ) -> np.ndarray:
        """Add the complete rows to `pieces`, and return the unfinished episodes."""
        job, grid = (self._settings, self._tiles, len(self.view.series), starts), self.grid
        stretch = self.view.stretch
        tasks = [
            LagTask(self._settings, stretch(grid.cells_of(own)), tiles, own, among, wanted, use)
            for own, tiles in cutting.cut(*job)
        ]
        work = round(cutting.seconds(*job) * _WORK_PER_SECOND)
        outcomes = self.session.executor.run(tasks, "Finding lags", work=work, share=share)
        self._tally["windows"] += len(starts)
        for outcome in outcomes:
            pieces += outcome.pieces
            self._tally += outcome.tally
        return episodes.concat(outcome.unfinished for outcome in outcomes)

    def _report(self) -> None:
        tally = self._tally
        self.stats |= {
            "windows": tally["windows"],
            "pairs_possible": tally["possible"],
            "pairs_computed": min(tally["computed"], tally["possible"]),
            "pruning_power": _saved(tally["computed"], tally["possible"]),
        }
        if tally["windows"]:
            self.stats["method"] = self._settings.method
        if self._shape:
            self.stats["searches"] = tally["searches"]
            self.stats["search_pruning_power"] = _saved(tally["searches"], tally["possible"])
        self.warnings = drift_warnings(self.spec.view, tally["drifting"], tally["passing"])


def _saved(done: int, possible: int) -> float:
    return max(0.0, 1 - done / possible) if possible else 0.0


def _as_they_are(runs: np.ndarray) -> np.ndarray:
    return runs
