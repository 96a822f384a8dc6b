"""What the plans of correlations and lags share: windows of a view, searched for pairs."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

from streamcube.cube.store.store import Session
from streamcube.mining.options import PairOptions
from streamcube.mining.plan import ViewQuery
from streamcube.mining.window_plan import WindowPlan

T = TypeVar("T")


class PairPlan(WindowPlan):
    """Each task searches some consecutive windows, and gives its results and a tally of work."""

    def __init__(
        self, session: Session, spec: ViewQuery, options: PairOptions, width: int | None, step: int
    ) -> None:
        super().__init__(session, spec, width, step)
        self.options = options
        self._tally = Counter[str]()

    @cached_property
    def _of(self) -> int | None:
        """The number of the one series whose pairs are asked for."""
        return None if self.options.of is None else self.view.series.find(self.options.of)

    @property
    def _strength(self) -> str:
        """What is held against the threshold, for `explain`."""
        return {"positive": "r", "negative": "-r", "both": "|r|"}[self.options.sign]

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
