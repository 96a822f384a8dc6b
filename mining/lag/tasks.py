"""One task: some tiles of pairs, over some consecutive windows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from streamcube.cube.tasks import batches, grouped
from streamcube.mining.drift import are_drifting, autocorrelation
from streamcube.mining.lag import episodes, screen
from streamcube.mining.lag.scoring import Scorer, costs
from streamcube.mining.lag.search import Candidates, LagSearch
from streamcube.mining.lag.shape import ShapeFilter
from streamcube.mining.lag.tiles import BlockTile, Tile
from streamcube.mining.mined_view import ViewStretch
from streamcube.mining.plan import begin_in

T = TypeVar("T")
SCORES_AT_ONCE = 1 << 16
RUNS_HELD = 1 << 18
LEAST_NANOSECONDS_PER_PRODUCT = 300_000
_DRIFT_SAMPLES = 8


@dataclass(frozen=True)
class LagSettings:
    """What all tasks of a query have in common."""

    search: LagSearch
    method: str
    windows: int
    """In the whole query."""
    by_window: bool
    of: int | None
    top: int | None
    shape: str | None

    @cached_property
    def together(self) -> int:
        """How many windows share a screening."""
        return min(self.windows, screen.windows_at_once(self.search))

    def screens(self, tile: Tile) -> bool:
        """Whether matrix products save more than they cost to set up."""
        if not isinstance(tile, BlockTile) or self.shape or self.search.threshold < 0.2:
            return False
        exact = len(tile) * self._exact_cost * self.together
        return exact > LEAST_NANOSECONDS_PER_PRODUCT * (len(self.search.lags) + 3)

    def nanoseconds(self, tile: Tile) -> float:
        """A rough guess at the work per window."""
        if not self.screens(tile):
            return len(tile) * self._exact_cost
        products = len(self.search.lags) * self.search.length / 60
        return len(tile) * (products / self.together + self._exact_cost / 100)

    @cached_property
    def _exact_cost(self) -> float:
        return costs(self.search, self.windows)[self.method]


@dataclass(frozen=True, eq=False)
class LagTask(Generic[T]):
    """Screens and scores its tiles, a group of windows at a time, and joins their episodes."""

    settings: LagSettings
    stretch: ViewStretch
    tiles: list[Tile]
    starts: range
    among: range
    """The windows over which an episode can extend."""
    wanted: range
    """Only rows that begin at these positions are given to `use`."""
    use: Callable[[np.ndarray], T]

    def __call__(self) -> tuple[tuple[list[T], np.ndarray], Counter[str]]:
        """Give what `use` made of the complete rows, the unfinished episodes, and a tally."""
        settings, pieces, tally = self.settings, list[T](), Counter[str]()
        values = self.stretch.read()
        scorer = Scorer(values, self.starts.start, settings.search, settings.method)
        drift = np.full(len(values), np.nan)
        held: list[np.ndarray] = []
        count, limit = 0, RUNS_HELD
        for group in self._groups(len(values)):
            for runs in self._found(scorer, group, tally):
                a, b = episodes.members(runs)
                self._measure_drift(values, a, b, drift)
                weights = (runs["last"] - runs["first"]) // group.step + 1
                tally["passing"] += int(weights.sum())
                tally["drifting"] += int(weights[are_drifting(drift[a], drift[b])].sum())
                held.append(runs)
                count += len(runs)
            if count > limit or group[-1] == self.starts[-1]:
                held = [self._settle(episodes.concat(held), group[-1], pieces)]
                count, limit = len(held[0]), 2 * len(held[0]) + RUNS_HELD
        return (pieces, held[0]), tally

    def _groups(self, series: int) -> list[range]:
        settings, size = self.settings, SCORES_AT_ONCE
        if settings.shape:
            return [self.starts]
        if any(map(settings.screens, self.tiles)):
            size = settings.together
        else:  # a block of running sums is cheapest when it is whole
            whole_block = settings.search.length // settings.search.step + 1
            size = min(size, max(whole_block, 16 * RUNS_HELD // sum(map(len, self.tiles))))
        if settings.top:
            size = min(size, 1 + 4 * RUNS_HELD // (series * settings.top))
        return list(batches(self.starts, size))

    def _found(self, scorer: Scorer, group: range, tally: Counter[str]) -> Iterable[np.ndarray]:
        settings = self.settings
        score = (ShapeFilter(scorer, settings.shape, tally) if settings.shape else scorer).scores
        singly = settings.by_window or settings.top is not None
        found = (
            episodes.runs_of(score(pairs, group), pairs, group, singly=singly)
            for pairs in self._candidates(scorer, group, tally)
        )
        if settings.top is None:
            return found
        # Thin the windows as they come, so that memory is bounded.
        best, owners = episodes.concat([]), len(scorer.values) if settings.of is None else 1
        for more in grouped(found, len, RUNS_HELD + len(group) * owners * settings.top):
            best = episodes.strongest(episodes.concat([best, *more]), settings.top, settings.of)
        return [best]

    def _candidates(
        self, scorer: Scorer, group: range, tally: Counter[str]
    ) -> Iterator[Candidates]:
        search = self.settings.search
        cells = slice(group[0] - scorer.origin, group[-1] - scorer.origin + search.width)
        for tile in self.tiles:
            if isinstance(tile, Candidates):
                pairs = tile
            elif self.settings.screens(tile):
                pairs = tile.screened(scorer.values[:, cells], search)
            else:
                pairs = tile.pairs()
            tally["possible"] += len(tile) * len(group)
            if not self.settings.shape:
                tally["computed"] += len(pairs) * len(group)
            yield from batches(pairs, SCORES_AT_ONCE // len(group))

    def _settle(self, runs: np.ndarray, latest: int, pieces: list[T]) -> np.ndarray:
        """Use the rows that are complete, and return the others."""
        is_open = np.zeros(len(runs), bool)
        if not self.settings.by_window:
            step, first = self.starts.step, self.starts[0]
            edge = episodes.NOWHERE if first == self.among[0] else first
            runs = episodes.join(runs, step, edge)
            is_open = episodes.undecided(runs, step, edge)
            is_open |= (runs["last"] == latest) & (latest != self.among[-1])
        if len(done := runs.compress(~is_open & begin_in(runs, self.wanted))):
            pieces.append(self.use(done))
        return runs.compress(is_open)

    def _measure_drift(
        self, values: np.ndarray, a: np.ndarray, b: np.ndarray, drift: np.ndarray
    ) -> None:
        """Fill in these series' autocorrelation, averaged over a few windows."""
        rows = np.unique(np.concatenate([own[np.isnan(drift[own])] for own in (a, b)]))
        if len(rows):
            width = self.settings.search.width
            samples = min(_DRIFT_SAMPLES, values.shape[1] // width)
            columns = np.linspace(0, values.shape[1] - width, samples).astype(int)
            drift[rows] = np.mean(
                [autocorrelation(values[rows, at : at + width]) for at in columns], 0
            )


def pass_rates(
    settings: LagSettings, pairs: Candidates, stretch: ViewStretch, starts: range
) -> tuple[float, float]:
    """Measure the share of windows that pass, and of those after the first that begin a row."""
    scorer = Scorer(stretch.read(), starts.start, settings.search, settings.method)
    r, lag, _ = scorer.scores(pairs, starts)
    passes = ~np.isnan(r)
    goes_on = (r[:, 1:] * r[:, :-1] > 0) & (np.sign(lag[:, 1:]) * lag[:, :-1] >= 0)
    begins = passes[:, 1:] & (settings.by_window | ~goes_on)
    return passes.sum() / max(1, passes.size), begins.sum() / max(1, begins.size)
