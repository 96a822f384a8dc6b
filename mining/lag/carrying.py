"""Updates a table in which episodes last long, without searching their past again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.store.files import DataFile
from streamcube.cube.store.lookup import rows_where
from streamcube.cube.store.parts import time_literal
from streamcube.cube.tables import Sink
from streamcube.cube.timeline.spans import Span
from streamcube.mining.lag import episodes
from streamcube.mining.lag.checkpoints import Checkpoints
from streamcube.mining.lag.rows import RowMaker

Use = Callable[[np.ndarray], DataFile | None]
_MOST_SPANS = 8


@dataclass(frozen=True, eq=False)
class Carrier:
    checkpoints: Checkpoints
    maker: RowMaker
    scan: Callable[[Span, Use, list[DataFile | None] | None], np.ndarray]
    """Uses the episodes within the windows that start in a span, and gives those at their ends."""
    first_readable: int
    """The place of that window in the grid."""

    def redo(self, span: Span, sink: Sink) -> tuple[list[Span], list[DataFile | None]]:
        """`span` holds the first window that changed, and all later ones."""
        grid, use = self.checkpoints.grid, partial(self.maker.sink, sink)
        cut = grid.next_start(self._position(span.start))
        saved = self.checkpoints.latest(self._time(cut))
        seeds, files = self._under_way(cut, saved, use), list[DataFile | None]()
        since = seeds["first"].min(initial=cut)
        if saved is not None:
            since = max(since, self._position(saved))
        if cut - since >= self.checkpoints.apart:
            files.append(self.checkpoints.write(self._time(cut), seeds))
        found = episodes.concat([seeds, self.scan(span, use, files)])
        found = episodes.join(found, grid.step, episodes.NOWHERE)
        if len(begun := found.compress(found["first"] >= cut)):
            files.append(use(begun))
        spans = [span]
        for own in _by_start(found.compress(found["first"] < cut)):
            spans.append(grid.span_of(range(own["first"].min(), own["first"].max() + 1)))
            files.append(sink(self._with_neighbours(own, spans[-1], cut), spans[-1]))
        return spans, files

    def _under_way(self, cut: int, saved: int | None, use: Use) -> np.ndarray:
        """The episodes that hold the window before `cut`, read back as far as they need."""
        grid, step = self.checkpoints.grid, self.checkpoints.grid.step
        floor = grid.starts.start + self.first_readable * step
        if saved is not None and self._position(saved) >= floor:
            floor = self._position(saved)
        else:
            saved = None
        found, low, stride = episodes.concat([]), cut, grid.next_start(self.checkpoints.apart)
        while low > floor:
            more = range(max(floor, low - stride), low)
            found = episodes.concat([found, self.scan(grid.span_of(more), use, None)])
            low, stride = more.start, 2 * stride
            found = episodes.join(found, step, low)
            is_open = found["last"] == cut - step
            if not (is_open & episodes.undecided(found, step, low)).any():
                return found.compress(is_open)
        if saved is not None:
            found = episodes.concat([self.checkpoints.read(saved), found])
        found = episodes.join(found, step, episodes.NOWHERE)
        return found.compress(found["last"] == cut - step)

    def _with_neighbours(self, carried: np.ndarray, span: Span, cut: int) -> pa.Table:
        """Their rows, and those of the episodes that began among them and have ended."""
        grid, maker = self.checkpoints.grid, self.maker
        snapshot = grid.view.session.snapshot
        ended = f"end_time < {time_literal(self._time(cut - grid.step + grid.cells - 1))}"
        files = snapshot.files_of("tables", self.checkpoints.table.name)
        stored = rows_where(snapshot.folder, files, span, ended, maker.columns)
        rows = pa.concat_tables([stored, maker.rows(carried)])
        sides = (pc.index_in(rows[side], maker.names) for side in ("leader", "follower"))
        a, b = np.sort([side.to_numpy() for side in sides], axis=0)
        return rows.take(np.lexsort((b, a, rows["start_time"].cast(pa.int64()).to_numpy())))

    def _position(self, time: int) -> int:
        return self.maker.axis.positions(Span(time, time)).start

    def _time(self, position: int) -> int:
        return int(self.maker.axis.time(np.array(position)))


def _by_start(runs: np.ndarray) -> list[np.ndarray]:
    """A few groups, parted at the longest gaps, so that few rows between them are rewritten."""
    runs = runs.take(np.argsort(runs["first"]))
    gaps = np.diff(runs["first"])
    longest = np.argsort(-gaps)[: _MOST_SPANS - 1]
    return np.split(runs, np.sort(longest[gaps[longest] > 0]) + 1) if len(runs) else []
