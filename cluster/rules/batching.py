"""Says which rules a service should run, and which of them together."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache

from streamcube.cluster.rules.evaluator import Evaluator
from streamcube.cluster.rules.running import MOST_AT_ONCE, Outcome
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.tasks import grouped
from streamcube.cube.timeline.spans import FOREVER, NEVER, Span

_QUICK_SECONDS = 0.25
_OPEN_TICK_SECONDS = 5.0
"""Readings in a tick that has not ended seldom matter, so rules look at them only this often."""
_REST_PER_RUN = 30
"""Within a cell that has not ended, a rule rests so many times as long as its last run took."""


@dataclass(frozen=True)
class _LastRun:
    version: int
    settings: tuple[object, ...]
    """All that it went by besides readings."""
    tick: int
    """The one that held the watermark."""
    open_cell: Span
    moment: float
    seconds: float

    @property
    def is_quick(self) -> bool:
        return self.seconds < _QUICK_SECONDS


class RuleBatches:
    """Quick rules run together, to share reads and a commit. A slow one holds up no other."""

    def __init__(self) -> None:
        self._last: dict[str, _LastRun] = {}

    def due(self, evaluator: Evaluator, busy: Collection[str]) -> list[list[str]]:
        """Rules that build on one another are in one batch, in order."""
        snapshot = evaluator.snapshot
        alone: list[list[str]] = []
        together: list[list[str]] = []
        first_change = cache(lambda version: snapshot.first_change(version, shapes=True))
        for family in evaluator.families:
            if not any(name in busy for name in family) and any(
                self._is_behind(evaluator, name, first_change)
                or evaluator.is_due_by_the_clock(name)
                for name in family
            ):
                is_quick = all(name in self._last and self._last[name].is_quick for name in family)
                (together if is_quick else alone).append(family)
        specs = evaluator.specs
        together.sort(key=lambda own: (-specs[own[0]].priority, hash(specs[own[0]].on)))
        batches = grouped(together, len, MOST_AT_ONCE)
        return [*([name for family in batch for name in family] for batch in batches), *alone]

    def note(self, snapshot: Snapshot, names: list[str], outcome: Outcome) -> None:
        """`snapshot` is one that the run saw, or an earlier one."""
        for name in names:
            if name in outcome.failures:  # it is tried again, though nothing may have changed
                self._last.pop(name, None)
            else:
                self._last[name] = _LastRun(
                    snapshot.version,
                    _settings(snapshot, name),
                    snapshot.schema.ticks.floor(snapshot.watermark),
                    outcome.open_cells.get(name, NEVER),
                    time.monotonic(),
                    outcome.seconds.get(name, 0),
                )

    def _is_behind(
        self, evaluator: Evaluator, name: str, first_change: Callable[[int], int]
    ) -> bool:
        snapshot, last = evaluator.snapshot, self._last.get(name)
        if last is None:
            return True
        if last.version == snapshot.version:
            return False
        if not evaluator.reads_only_readings(name) or last.settings != _settings(snapshot, name):
            return True
        changed, rested = first_change(last.version), time.monotonic() - last.moment
        tick, (start, stop) = snapshot.schema.ticks.floor(snapshot.watermark), last.open_cell
        if start <= min(changed, tick) and tick < stop and rested < _REST_PER_RUN * last.seconds:
            return False
        if tick != last.tick or changed < tick:
            return True
        return changed < FOREVER and rested > _OPEN_TICK_SECONDS


def _settings(snapshot: Snapshot, name: str) -> tuple[object, ...]:
    return snapshot.rules[name], snapshot.declared
