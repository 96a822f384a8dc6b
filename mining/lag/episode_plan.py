"""The plan of episodes of lagged correlation, and the refresh of a table of them.

A window at lag 0 belongs to the episode before it. So where an episode begins can depend on
earlier windows, and where it ends on later ones: the search follows both as far as it must.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.description import RECENT_CELLS, Description
from streamcube.cube.plan import Resumed, Sink
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.parts import read_part, write_part
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.spans import FOREVER, Span, hull, union
from streamcube.mining.lag import episodes
from streamcube.mining.lag.episodes import NOWHERE, RUN, members
from streamcube.mining.lag.plan import LagPlan
from streamcube.mining.plan import Continuation, EpisodePlan, begin_in, doubling
from streamcube.mining.window_plan import WindowGrid

T = TypeVar("T")
CELLS_APART = 512
LEAST_WINDOWS_APART = 16
_FIELDS = ("first", "last", "peak", "r", "lag", "n", "lead")


@dataclass(frozen=True, eq=False)
class Checkpoints:
    """A table's saved states: the episodes that were open before some windows, at their starts.

    A row does not tell which window was its strongest, nor whether a series has led, so it cannot
    be continued. A checkpoint can.
    """

    grid: WindowGrid
    table: Table

    @property
    def apart(self) -> int:
        """The fewest cells between two. An episode that is shorter is simply searched for again."""
        return max(CELLS_APART, LEAST_WINDOWS_APART * self.grid.step)

    @property
    def lost(self) -> list[Span]:
        """The damaged ones that can be done without, as their readings are still there."""
        snapshot = self.grid.view.session.snapshot
        spare = (file for file in self._files if file.span.start > snapshot.expired_before)
        return [file.span for file in snapshot.damaged(spare)]

    def latest(self, until: int) -> int | None:
        """The position of the last one that rests only on windows before the time `until`."""
        span, lost = Span(-FOREVER, until + 1), self.lost
        for file in reversed(self._files):
            if file.span.overlaps(span) and file.span not in lost:
                found = self._read(file, span, "max(epoch_us(time))")[0][0].as_py()
                if found is not None:
                    return self.grid.view.position(found)
        return None

    def read(self, position: int) -> np.ndarray:
        time = self.grid.view.time(position)
        span, names = Span(time, time + 1), self.grid.view.series.names
        rows = pa.concat_tables(
            self._read(file, span, "*") for file in self._files if file.span.overlaps(span)
        )
        rows = rows.filter(pc.and_(*(pc.is_in(rows[side], names) for side in "ab")))  # or renamed
        a, b = (pc.index_in(rows[side], names).to_numpy().astype(np.int64) for side in "ab")
        runs = np.empty(len(rows), RUN)
        runs["pair"] = np.minimum(a, b) << 32 | np.maximum(a, b)
        for field in _FIELDS:
            runs[field] = rows[field].to_numpy()
        runs["lead"][a > b] *= -1  # one of them has been renamed since
        return runs

    def write(self, position: int, runs: np.ndarray) -> DataFile:
        """Save episodes, with their series by name, since a new one changes the others' numbers."""
        view, time = self.grid.view, self.grid.view.time(position)
        a, b = map(view.series.names.take, members(runs))
        times = pa.array(np.full(len(runs), time), pa.timestamp("us", "UTC"))
        rows = pa.table({"time": times, "a": a, "b": b, **{f: runs[f].copy() for f in _FIELDS}})
        span = Span(time, time + 1)
        return write_part(view.session.workspace, "states", self.table.name, span, rows)

    @property
    def _files(self) -> list[DataFile]:
        return self.grid.view.session.snapshot.files_of("states", self.table.name)

    def _read(self, file: DataFile, span: Span, columns: str) -> pa.Table:
        return read_part(self.grid.view.session.snapshot.folder, file, span, columns)


class LagEpisodesPlan(LagPlan, EpisodePlan):
    """A row for each run of consecutive passing windows with one sign and one leader."""

    @cached_property
    def description(self) -> Description:
        return replace(super().description, reach=RECENT_CELLS if self.grid.width else 0)

    def stale(self, table: Table) -> list[Span]:
        """The starts of the changed windows, and of the episodes that reach or adjoin them.

        Through windows at lag 0, a change can also decide whether an episode begins just after
        the last one that it touches.
        """
        changed, step, widen = super().stale(table), self.grid.step, self.view.widen
        if self._is_indivisible:
            return changed
        near = (widen(span, step, step) for span in changed)
        return union(hull([span, widen(self._through(table, span), 0, step)]) for span in near)

    def holds_from(self, time: int) -> int:
        needed = super().holds_from(time)
        if needed == FOREVER or self._is_indivisible:
            return needed
        return min([needed, *(self._first_needed(table, time) for table in self._own_tables())])

    def resume(self, table: Table, sink: Sink) -> Resumed:
        """Also drop the checkpoints that are damaged, rest on a change, or are of no more use."""
        dropped = Span(-FOREVER, self.session.snapshot.dropped_before)
        stale = [dropped, *Checkpoints(self.grid, table).lost]
        if not self._is_indivisible and (changed := super().stale(table)):
            stale.append(Span(self.view.time(self._first_window(changed)) + 1, FOREVER))
        return replace(super().resume(table, sink), stale_states=union(stale))

    def _search(self, wanted: range, use: Callable[[np.ndarray], T], share: float) -> list[T]:
        """Use the episodes that begin in these windows, however far they reach."""
        grid, step, stride = self.grid.starts, self.grid.step, self._settings.together
        floor = min(self._first_readable, wanted[0])
        pieces: list[T] = []
        scan = partial(self._scan, among=grid, wanted=wanted, use=use, pieces=pieces, share=share)
        low = max(floor, wanted[0] - step)
        found = scan(range(low, wanted[-1] + 1, step))
        is_wanted = partial(begin_in, positions=wanted)
        found, edge = self._look_back(found, range(floor, low, step), stride, scan, is_wanted)
        found = episodes.join(found, step, edge)
        for more in doubling(range(wanted[-1] + step, grid.stop, step), stride):
            if not (is_wanted(found) & (found["last"] == more[0] - step)).any():
                break
            found = episodes.join(episodes.concat([found, scan(more)]), step, edge)
        found = found.compress(is_wanted(found))
        return [*pieces, use(found)] if len(found) else pieces

    def _look_back(
        self,
        found: np.ndarray,
        earlier: range,
        stride: int,
        scan: Callable[[range], np.ndarray],
        matters: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[np.ndarray, int]:
        """Add `earlier` windows to `found` until each episode that matters has a sure beginning.

        Also returns the first window scanned; or NOWHERE, if that took them all.
        """
        for more in doubling(earlier[::-1], stride):
            edge = more[0] + earlier.step
            found = episodes.join(found, earlier.step, edge)
            if not (matters(found) & episodes.undecided(found, earlier.step, edge)).any():
                return found, edge
            found = episodes.concat([found, scan(more[::-1])])
        return found, NOWHERE

    def _continue(self, table: Table, sink: Sink) -> Continuation | None:
        grid, checkpoints = self.grid, Checkpoints(self.grid, table)
        if self._is_indivisible or not (changed := super().stale(table)) or not grid.starts:
            return None
        cut = self._first_window(changed)
        saved = checkpoints.latest(self.view.time(cut))
        # After a checkpoint there is no choice, since the readings before it may have gone.
        if saved is None and not any(self._is_long(table, s, checkpoints.apart) for s in changed):
            return None
        seeds, files = self._open_at(cut, checkpoints, saved), list[DataFile | None]()
        since = max(seeds["first"].min(initial=cut), NOWHERE if saved is None else saved)
        if cut - since >= checkpoints.apart:
            files.append(checkpoints.write(cut, seeds))
        span = Span(changed[0].start, hull([table.extent, self.extent]).stop)
        use = partial(self._rows.sink, sink)
        found = episodes.concat([seeds, self._scan_between(span, use, files)])
        found = episodes.join(found, grid.step, NOWHERE)
        if len(begun := found.compress(found["first"] >= cut)):
            files.append(use(begun))
        extended = found.compress(found["first"] < cut)
        open_at = self.view.time(cut - grid.step + grid.cells - 1)
        starts = self.view.axis.time(extended["first"])
        return Continuation(span, files, open_at, starts, self._rows.of(extended))

    def _open_at(self, cut: int, checkpoints: Checkpoints, saved: int | None) -> np.ndarray:
        """Find the episodes that hold the window before `cut`, from a checkpoint if need be."""
        step, readable = self.grid.step, self._first_readable
        earlier = range(readable if saved is None else max(saved, readable), cut, step)
        stride = -(-checkpoints.apart // step)

        def scan(starts: range) -> np.ndarray:
            return self._scan_between(self.view.axis.span(starts), len, None)

        def is_open(found: np.ndarray) -> np.ndarray:
            return found["last"] == cut - step

        nearest = scan(earlier[-stride:])
        found, edge = self._look_back(nearest, earlier[:-stride], 2 * stride, scan, is_open)
        if edge == NOWHERE and saved == earlier.start:
            found = episodes.concat([checkpoints.read(earlier.start), found])
        found = episodes.join(found, step, edge)
        return found.compress(is_open(found))

    def _scan_between(
        self, span: Span, use: Callable[[np.ndarray], T], pieces: list[T] | None
    ) -> np.ndarray:
        """Like `_scan`, as if windows lay on both sides. Without `pieces`, no row is wanted."""
        found = []
        for run in self._windows_in([span]):
            around = range(run.start - run.step, run[-1] + 2 * run.step, run.step)
            wanted, kept = (range(0), []) if pieces is None else (run, pieces)
            found.append(self._scan(run, around, wanted, use, kept, share=0.5))
        return episodes.concat(found)

    def _first_window(self, changed: list[Span]) -> int:
        return self.grid.next_start(self.view.position(changed[0].start))

    @cached_property
    def _first_readable(self) -> int:
        """The start of the first window that needs no expired reading."""
        lost = self.grid.starting_in([Span(-FOREVER, hull(self._expired_cells).stop)])
        has_lost = lost and self.session.snapshot.expired_before > -FOREVER
        return lost[0][-1] + self.grid.step if has_lost else self.grid.starts.start

    def _through(self, table: Table, starts: Span) -> Span:
        """The starts of all windows of the table's episodes that have a window in `starts`."""
        reach = self.grid.cells - 1
        ending = self.view.widen(Span(-FOREVER, starts.start), 0, reach).stop
        covered = self._reaching(table, Span(-FOREVER, starts.stop), ending)
        return self.view.widen(covered, 0, -reach)

    def _is_long(self, table: Table, changed: Span, cells: int) -> bool:
        """Whether an episode that reaches a change began so many cells before it."""
        reaching = self._through(table, self.view.widen(changed, self.grid.step, 0))
        return not reaching.empty and reaching.start <= self.view.widen(changed, cells, 0).start

    def _first_needed(self, table: Table, time: int) -> int:
        """The earliest reading that a refresh can call for after changes from `time` on."""
        plan, widen = self.view.plan, self.view.widen
        step, reach = self.grid.step, self.grid.cells - 1
        first_open = widen(table.extent, 0, reach).stop
        changed = Span(min(plan.affected(Span(time, FOREVER))[0].start, first_open), FOREVER)
        read = windows = widen(changed, reach + step, 0)
        # First the episodes that are redone, then those that tell where these begin.
        for _ in range(2):
            read = widen(hull([read, self._through(table, read)]), step, 0)
        if (saved := Checkpoints(self.grid, table).latest(windows.start)) is not None:
            read &= Span(self.view.time(saved), FOREVER)
        return plan.earliest_needed([read])
