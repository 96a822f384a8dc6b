"""Scores the coefficients of regions of one depth against their own past.

Arrays have a row per region, and a column per cell unless they are said to be by block.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamcube.mining.anomalies.baselines import BLOCK, Baseline, drifts, sizes
from streamcube.mining.anomalies.statistics import by_blocks, delayed, ratio

BEGINS_AT = 6.5
LASTS_AT = 3.0
"""Both in robust standard deviations."""
PAUSE = 8
LONGEST_HOLD = 256
_TIMES_THE_REACH = 2.0
_NORMAL_REACH = 3.0
"""In deviations. Noise that has reached further has heavier tails."""
_MOST_HEAVINESS = 2.0
_HALF_TRUSTED_AT = 24
_SUSTAINED = 8
_WANDERS_AT = 2.0
"""A series wanders if its spread is over so many of its usual steps."""


@dataclass(frozen=True)
class Parents:
    """What the regions one depth above hand down."""

    inherited: np.ndarray
    """What their own parents account for."""
    shift: np.ndarray
    """What they account for: that, and any move that nearly all their children made."""
    children: np.ndarray
    flagged: np.ndarray

    def passing_on(self, above: "Parents", parent: np.ndarray) -> "Parents":
        """Put an only child in its parent's place, so that tags do not part it from its peers."""
        both = zip(vars(above).values(), vars(self).values(), strict=True)
        return Parents(*(np.where(self.children > 1, own, theirs[parent]) for theirs, own in both))


@dataclass(frozen=True)
class RegionBatch:
    """Regions of one depth, in order."""

    values: np.ndarray
    residual: np.ndarray
    floor: np.ndarray
    """By block: the least spread."""
    parents: Parents
    parent: np.ndarray
    """Each region's row in `parents`."""
    shift: np.ndarray | None = None
    """As in `Parents`. Series have none."""

    def only(self, rows: np.ndarray | slice) -> "RegionBatch":
        shift = None if self.shift is None else self.shift[rows]
        own = self.values[rows], self.residual[rows], self.floor[rows]
        return RegionBatch(*own, self.parents, self.parent[rows], shift)


@dataclass(frozen=True)
class Flags:
    """Cells that stand out."""

    row: np.ndarray
    cell: np.ndarray
    score: np.ndarray
    """Signed."""
    excess: np.ndarray
    """The value less what was expected."""

    @classmethod
    def none(cls) -> "Flags":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))

    def __add__(self, other: "Flags") -> "Flags":
        return Flags(*map(np.append, vars(self).values(), vars(other).values()))

    def __getitem__(self, keep: np.ndarray) -> "Flags":
        return Flags(self.row[keep], self.cell[keep], self.score[keep], self.excess[keep])


def judge(batch: RegionBatch) -> Flags:
    """Flag the cells that stand out. Only regions that come near the bar are scored in full."""
    judged, found = _RegionScorer(batch), Flags.none()
    if len(rows := judged.suspects()):
        found = (
            judged if len(rows) == len(batch.residual) else _RegionScorer(batch.only(rows))
        ).flags()
        found = replace(found, row=rows[found.row])
    return found if batch.shift is not None else found + judged.leaps(found)


class _RegionScorer:
    def __init__(self, batch: RegionBatch) -> None:
        self._batch, parents = batch, batch.parents
        self._inherited = parents.shift[batch.parent]
        self._coefficient = batch.residual - self._inherited
        # Among few siblings a region is often its own reference, which hides some of its spread.
        first = batch.parent[0]
        siblings = parents.children[first : batch.parent[-1] + 1]
        self._widened = np.where(siblings > 1, 1 + 0.6 / siblings, 1)[batch.parent - first]
        self._mean = _trailing_mean(self._coefficient)
        self._sudden = Baseline(self._coefficient * self._widened)
        self._spread = np.maximum(self._sudden.spread, batch.floor)

    def suspects(self) -> np.ndarray:
        """The rows in which an episode may begin, by bars that are never above the true ones."""
        bar, count = BEGINS_AT * self._spread, self._sudden.count
        peak, mean_peak = (
            by_blocks(np.fmax, np.abs(own), BLOCK) for own in (self._coefficient, self._mean)
        )
        mean_bar = 0.99 * bar * _doubt(count, _SUSTAINED / 2) / _SUSTAINED**0.5
        return np.flatnonzero(((peak > bar) | (mean_peak > mean_bar)).any(axis=1))

    def flags(self) -> Flags:
        score = ratio(self._coefficient, np.repeat(self._spread, BLOCK, axis=1))
        row, cell = at = np.nonzero(np.abs(score) > LASTS_AT)
        beyond = Flags(row, cell, score[at], self._coefficient[at])
        beyond = beyond[self._has_moved(beyond)]
        return beyond[_follows_a_beginning(beyond, self._begins(beyond))]

    def leaps(self, flagged: Flags) -> Flags:
        """Flag unusually large steps of series that wander too far for their level to tell."""
        batch, steps = self._batch, np.diff(self._batch.values - self._inherited, prepend=np.nan)
        if not len(rows := np.flatnonzero(self._may_leap(steps))):
            return Flags.none()
        usual = Baseline(steps[rows] * self._widened[rows])
        spread = np.maximum(usual.spread, batch.floor[rows])
        bar = np.maximum(_limit(spread, usual.reach, usual.count), _tail(spread, usual.reach))
        bar[~(self._spread[rows] > _WANDERS_AT * spread)] = np.inf
        place, cell = np.nonzero(np.abs(steps[rows]) > np.repeat(bar, BLOCK, axis=1))
        row = rows[place]
        step = steps[row, cell]
        found = Flags(row, cell, ratio(step, spread[place, cell // BLOCK]), step)
        # The series itself must have leapt, and not with a parent that is reported.
        is_own = (batch.values[row, cell] - batch.values[row, cell - 1]) / step > 0.5
        is_own &= ~batch.parents.flagged[batch.parent[row], cell]
        is_flagged = np.zeros(steps.shape, dtype=bool)
        is_flagged[flagged.row, flagged.cell] = True
        is_known = is_flagged[row, cell] | is_flagged[row, cell - 1]
        return found[is_own & ~is_known & ~_is_return(found)]

    def _may_leap(self, steps: np.ndarray) -> np.ndarray:
        """Which rows may have a leap, by a bar that is never above the true one."""
        smallest = np.fmin.reduce(sizes(steps)[0], axis=1)
        return np.fmax.reduce(self._spread, axis=1) > _WANDERS_AT * smallest

    def _has_moved(self, beyond: Flags) -> np.ndarray:
        batch, parents, size = self._batch, self._batch.parents, np.abs(beyond.excess)
        at, above = (beyond.row, beyond.cell), (batch.parent[beyond.row], beyond.cell)
        residual = batch.residual[at]
        # A region that only failed to follow its parent has not changed.
        moved = ~parents.flagged[above] | (2 * np.abs(residual - parents.inherited[above]) > size)
        if batch.shift is not None:
            return moved & (1.5 * np.abs(batch.shift[at] - parents.shift[above]) > size)
        # A series that does not follow the others must itself have moved.
        own = Baseline(batch.residual).spread
        bar = np.where(own < 1.5 * self._spread, 2 * np.maximum(own, batch.floor), -np.inf)
        return moved & (residual * np.sign(beyond.score) > bar[beyond.row, beyond.cell // BLOCK])

    def _begins(self, beyond: Flags) -> np.ndarray:
        batch, row, cell = self._batch, beyond.row, beyond.cell
        block, size, sign = (row, cell // BLOCK), np.abs(beyond.excess), np.sign(beyond.score)
        spread, reach, count = (
            own[block] for own in (self._spread, self._sudden.reach, self._sudden.count)
        )
        sustained = Baseline(self._mean * self._widened)
        mean_spread = np.maximum(sustained.spread[block], batch.floor[block])
        mean_spread = np.maximum(mean_spread, spread / _SUSTAINED**0.5)
        limit = _limit(spread, reach, count)
        mean_limit = _limit(mean_spread, sustained.reach[block], count, _SUSTAINED / 2)
        # Siblings have taken out any shared cycle, so the drift that is left is its own wandering.
        has_siblings = batch.parents.children[batch.parent[row], cell] > 1
        wander = np.where(has_siblings, BEGINS_AT * drifts(self._coefficient)[block], 0)
        previous = np.where(cell > 0, self._coefficient[row, cell - 1], np.nan)
        # Wandering explains no leap.
        wander[(beyond.excess - previous) * sign > wander / BEGINS_AT] = 0
        begins = size > np.fmax(limit, wander)
        begins |= self._mean[row, cell] * sign > np.fmax(mean_limit, wander)
        is_lone = ~(previous * sign > LASTS_AT * spread)
        tail = _tail(spread, reach)
        return begins & ~(is_lone & (size < tail) & (tail > limit))


def _is_return(leaps: Flags) -> np.ndarray:
    """Which leaps undo the one before them, soon after it."""
    undoes = (np.diff(leaps.row) == 0) & (leaps.excess[1:] * leaps.excess[:-1] < 0)
    return np.append(False, undoes & (np.diff(leaps.cell) < LONGEST_HOLD))[: len(leaps.row)]


def _trailing_mean(coefficient: np.ndarray) -> np.ndarray:
    recent = delayed(coefficient, _SUSTAINED - 1)
    recent[np.isnan(recent)] = 0
    total = coefficient.copy()
    for lag in range(_SUSTAINED - 1):
        total += recent[:, lag : lag + total.shape[1]]
    total /= _SUSTAINED
    return total


def _tail(spread: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """How far heavy tails take a lone cell: the heavier, the further records are broken."""
    heaviness = np.minimum(reach / (_NORMAL_REACH * spread), _MOST_HEAVINESS)
    return _TIMES_THE_REACH * heaviness * reach


def _doubt(count: np.ndarray, cells_per_sample: float) -> np.ndarray:
    """Raises a bar while the spread rests on few cells."""
    return 1 + _HALF_TRUSTED_AT * cells_per_sample / count


def _limit(
    spread: np.ndarray, reach: np.ndarray, count: np.ndarray, cells_per_sample: float = 1
) -> np.ndarray:
    """The size at which an episode begins."""
    limit = BEGINS_AT * _doubt(count, cells_per_sample) * spread
    return np.where(count >= BLOCK, np.maximum(limit, _TIMES_THE_REACH * reach), np.inf)


def _follows_a_beginning(beyond: Flags, begins: np.ndarray) -> np.ndarray:
    """Find the flags that follow a recent beginning of the same sign, with no long pause."""
    latest = np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))
    first = beyond[latest]
    is_near = (beyond.row == first.row) & (beyond.cell - first.cell < LONGEST_HOLD)
    kept = np.flatnonzero(begins[latest] & is_near & (beyond.score * first.score > 0))
    pauses = np.cumsum(np.diff(beyond.cell[kept], prepend=0) > PAUSE + 1)
    return kept[pauses == pauses[np.searchsorted(kept, latest[kept])]]
