"""What the plans of correlations and lags share: windows of a view, searched for pairs."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.tasks import split
from streamcube.cube.timeline.spans import Span
from streamcube.mining.options import PairOptions
from streamcube.mining.plan import MinerPlan, ViewQuery
from streamcube.mining.windows import WindowGrid

T = TypeVar("T")
BYTES_PER_TASK = 1 << 28
COARSER = "Use a shorter length, longer cells with rollup(window=...), compact(), or select less."
_MOST_TASKS = 100_000


class PairPlan(MinerPlan):
    """Each task searches some consecutive windows, and gives its results and a tally of work."""

    bytes_per_value: int
    """The memory that a task needs for each cell of each series."""

    def __init__(
        self, session: Session, spec: ViewQuery, options: PairOptions, width: int | None, step: int
    ) -> None:
        super().__init__(session, spec)
        self.options = options
        self.grid = WindowGrid(self.view, width, step)
        self._tally = Counter[str]()

    @property
    def extent(self) -> Span:
        return self.grid.extent

    def stale(self, table: Table) -> list[Span]:
        return self.grid.stale(table)

    def holds_from(self, time: int) -> int:
        return self.grid.holds_from(time)

    @cached_property
    def _of(self) -> int | None:
        """The number of the one series whose pairs are asked for."""
        return None if self.options.of is None else self.view.series.find(self.options.of)

    @property
    def _strength(self) -> str:
        """What is held against the threshold, for `explain`."""
        return {"positive": "r", "negative": "-r", "both": "|r|"}[self.options.sign]

    @property
    def _cells_per_task(self) -> int:
        return BYTES_PER_TASK // self.bytes_per_value // max(1, len(self.view.series))

    def _cut(self, starts: range, tasks: int) -> list[range]:
        """Cut windows into so many tasks, or into more if their cells would not fit in memory."""
        fitting = max(1, max(self._cells_per_task, self.grid.cells // 2) // starts.step)
        needed = -(-len(starts) // fitting)
        if needed > _MOST_TASKS:
            raise StreamCubeError(
                f"{len(starts):,} windows of {len(self.view.series):,} series are too many to "
                "search. Use longer cells with rollup(window=...), compact(), or select less time."
            )
        return split(starts, max(tasks, needed + needed % 2 if needed > 1 else 1))

    def _run(
        self,
        tasks: Sequence[Callable[[], tuple[T, Counter[str]]]],
        label: str,
        work: int,
        share: float = 1.0,
    ) -> list[T]:
        """Run tasks, and add up their tallies."""
        results = self.session.executor.run(tasks, label, work=work, share=share)
        for _, tally in results:
            self._tally.update(tally)
        return [result for result, _ in results]

    def _report(self) -> None:
        """Turn the tally into the job's statistics."""
        self.stats |= {
            "windows": self._tally["windows"],
            "pairs_possible": self._tally["possible"],
            "pairs_computed": min(self._tally["computed"], self._tally["possible"]),
            "pruning_power": self._share_saved("computed"),
        }

    def _share_saved(self, work: str) -> float:
        possible = self._tally["possible"]
        return max(0.0, 1 - self._tally[work] / possible) if possible else 0.0
