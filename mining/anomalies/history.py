"""Regions that depart from their own past.

A series' residual is its value less its usual level, and a region's is the median of its
children's. A region's coefficient is its residual less what its parent accounts for. So a change
shows in one region only: the smallest that holds it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit

from streamcube.mining.anomalies.arrays import ROUNDING, Ranked, ratio
from streamcube.mining.anomalies.baselines import (
    BLOCK,
    CENTRE_BLOCKS,
    DRIFT_BLOCKS,
    SPREAD_BLOCKS,
    Centres,
    Drifts,
    Resolutions,
    Spreads,
    Trail,
    Usual,
)
from streamcube.mining.anomalies.episodes import HIGH, LOW, episodes_of
from streamcube.mining.anomalies.regions import Regions

BEGINS_AT = 6.5
LASTS_AT = 3.0
"""Both in robust standard deviations."""
PAUSE = 8
_TIMES_THE_REACH = 2.0
_NORMAL_REACH = 3.0
"""In deviations. Noise that has reached further has heavier tails."""
_MOST_HEAVINESS = 2.0
_SPREAD_PER_STEP = 0.35
_HALF_TRUSTED_AT = 24
_SUSTAINED = 8
_LONGEST_HOLD = 256
LOOK_BACK = (CENTRE_BLOCKS + SPREAD_BLOCKS + DRIFT_BLOCKS + 4) * BLOCK + _LONGEST_HOLD


@dataclass(frozen=True)
class _Layer:
    """The regions of one depth. Arrays are (cells, regions), but for `floor`, which is by block."""

    residual: np.ndarray
    floor: np.ndarray
    """The least spread."""
    low: np.ndarray
    high: np.ndarray
    """Nearly all children are at or above `low`, and nearly all at or below `high`."""
    children: np.ndarray


class History:
    """Is fed consecutive slabs. A cell's verdict rests on it and `LOOK_BACK` cells before it."""

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self._depths = range(len(regions.heads))
        self._families = [regions.families(depth) for depth in self._depths[:-1]]
        self._centres, self._resolutions, self._own = Centres(), Resolutions(), Spreads()
        self._drifts = Drifts()
        self._judges = [_Judge(len(heads)) for heads in regions.heads]

    def flags(self, first: int, values: np.ndarray) -> Iterator[np.ndarray]:
        centres = self._centres.of(values)
        residual = values - _by_cell(centres)
        residual[np.abs(residual) <= ROUNDING * np.abs(values)] = 0
        step = np.maximum(self._resolutions.of(values), ROUNDING * np.abs(centres))
        layers = [_Layer(residual, _SPREAD_PER_STEP * step, residual, residual, np.empty(0))]
        for depth in reversed(self._depths[:-1]):
            layers.insert(0, self._above(layers[0], depth))
        # The total has no parent to take a daily cycle from it, so its own drift is no news.
        layers[0].floor[:] = np.fmax(layers[0].floor, self._drifts.of(layers[0].residual))
        for depth, (score, coefficient) in enumerate(self._scores(layers)):
            cell, region = np.nonzero(score)
            value = _means(values, self._regions.heads[depth], cell, region)
            yield episodes_of(
                region + self._regions.offsets[depth],
                kind=np.where(score[cell, region] > 0, HIGH, LOW),
                first=first + cell,
                score=np.abs(score[cell, region]),
                value=value,
                expected=value - coefficient[cell, region],
            )

    def _above(self, below: _Layer, depth: int) -> _Layer:
        width = len(self._regions.heads[depth])
        residual, low, high, children = np.empty((4, len(below.residual), width))
        floor = np.empty((len(below.floor), width))
        for own, members in self._families[depth]:
            ranked = Ranked(below.residual[:, members])
            skip = ranked.count // 4 if depth else (ranked.count - 1) // 2
            residual[:, own], children[:, own] = ranked.median, ranked.count
            low[:, own], high[:, own] = ranked.lowest(skip), ranked.highest(skip)
            floor[:, own] = Ranked(below.floor[:, members]).median
        if not depth:  # with nothing above it, a child whose siblings have a gap has no reference
            children[:] = _by_cell(np.isfinite(below.floor).sum(axis=1, keepdims=True))
        return _Layer(residual, floor, low, high, children)

    def _scores(self, layers: list[_Layer]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each depth, signed scores that are 0 where nothing is wrong, and coefficients."""
        inherited = earlier = np.zeros_like(layers[0].residual)
        siblings = np.ones_like(inherited)
        parent_flagged = np.zeros(inherited.shape, dtype=bool)
        for depth, layer in enumerate(layers):
            coefficient = layer.residual - inherited
            # A region that only failed to follow its parent has not changed.
            moved = ~parent_flagged | (2 * np.abs(layer.residual - earlier) > np.abs(coefficient))
            if is_series := depth == self._depths[-1]:
                own = self._own.of(layer.residual)
                score = self._judges[depth].scores(coefficient, layer, siblings, moved, own)
            else:
                shift = np.where(
                    layer.children > 1, np.clip(inherited, layer.low, layer.high), inherited
                )
                moved &= 1.5 * np.abs(shift - inherited) > np.abs(coefficient)
                score = self._judges[depth].scores(coefficient, layer, siblings, moved, None)
            yield score, coefficient
            if not is_series:
                parents = self._regions.parents(depth + 1)
                earlier, inherited = inherited[:, parents], shift[:, parents]
                siblings, parent_flagged = layer.children[:, parents], (score != 0)[:, parents]


class _Judge:
    """Holds the coefficients of one depth against their own past."""

    def __init__(self, regions: int) -> None:
        self._sudden, self._sustained, self._recent = Spreads(), Spreads(), Trail(_SUSTAINED - 1)
        self._drifts, self._last = Drifts(), Trail(1)
        self._state = np.zeros((3, regions), np.int64)

    def scores(
        self,
        coefficient: np.ndarray,
        layer: _Layer,
        siblings: np.ndarray,
        moved: np.ndarray,
        own: Usual | None,
    ) -> np.ndarray:
        # Among few siblings a region is often its own reference, which hides some of its spread.
        widened = np.where(siblings > 1, 1 + 0.6 / siblings, 1)
        mean = self._trailing_mean(coefficient)
        sudden, sustained = (
            self._sudden.of(coefficient * widened),
            self._sustained.of(mean * widened),
        )
        floor = layer.floor
        spread = np.maximum(sudden.spread, floor)
        mean_spread = np.maximum(np.maximum(sustained.spread, floor), spread / _SUSTAINED**0.5)
        score = ratio(coefficient, _by_cell(spread))
        # Siblings have taken out any shared cycle, so the drift that is left is its own wandering.
        wander = np.where(siblings > 1, _by_cell(BEGINS_AT * self._drifts.of(coefficient)), 0)
        limit, mean_limit = _limit(spread, sudden), _limit(mean_spread, sustained, _SUSTAINED / 2)
        previous = self._last.extended(coefficient)[:-1]
        # Wandering explains no leap.
        wander[(coefficient - previous) * np.sign(score) > wander / BEGINS_AT] = 0
        begins = np.abs(coefficient) > np.fmax(_by_cell(limit), wander)
        begins |= mean * np.sign(score) > np.fmax(_by_cell(mean_limit), wander)
        begins &= ~_is_tail(coefficient, previous, spread, sudden.reach, limit)
        if own is not None:
            # A series that does not follow the others must itself have moved.
            bar = np.where(own.spread < 1.5 * spread, 2 * np.maximum(own.spread, floor), -np.inf)
            moved = moved & (layer.residual * np.sign(score) > _by_cell(bar))
        signs = np.where(moved & (np.abs(score) > LASTS_AT), np.sign(score), 0)
        signs = np.ascontiguousarray(signs, np.int8)
        _keep_begun(signs, np.ascontiguousarray(begins), self._state)
        return np.where(signs != 0, score, 0)

    def _trailing_mean(self, coefficient: np.ndarray) -> np.ndarray:
        recent = self._recent.extended(coefficient)
        recent[np.isnan(recent)] = 0
        total = coefficient.copy()
        for lag in range(_SUSTAINED - 1):
            total += recent[lag : lag + len(total)]
        return total / _SUSTAINED


def _is_tail(
    coefficient: np.ndarray,
    previous: np.ndarray,
    spread: np.ndarray,
    reach: np.ndarray,
    limit: np.ndarray,
) -> np.ndarray:
    """The lone cells that heavy tails explain: the heavier, the further records are broken."""
    heaviness = np.minimum(reach / (_NORMAL_REACH * spread), _MOST_HEAVINESS)
    explained = _TIMES_THE_REACH * heaviness * reach
    follows = previous * np.sign(coefficient) > _by_cell(LASTS_AT * spread)
    return ~follows & (np.abs(coefficient) < _by_cell(np.where(explained > limit, explained, 0)))


def _limit(spread: np.ndarray, usual: Usual, cells_per_sample: float = 1) -> np.ndarray:
    """The size at which an episode begins: higher while the spread rests on few cells."""
    doubt = 1 + _HALF_TRUSTED_AT * cells_per_sample / usual.count
    limit = np.maximum(BEGINS_AT * doubt * spread, _TIMES_THE_REACH * usual.reach)
    return np.where(usual.count >= BLOCK, limit, np.inf)


def _by_cell(by_block: np.ndarray) -> np.ndarray:
    return np.repeat(by_block, BLOCK, axis=0)


def _means(
    values: np.ndarray, heads: np.ndarray, cell: np.ndarray, region: np.ndarray
) -> np.ndarray:
    cells, place = np.unique(cell, return_inverse=True)
    present = np.isfinite(values[cells])
    sums = np.add.reduceat(np.where(present, values[cells], 0), heads, axis=1)
    return sums[place, region] / np.add.reduceat(present, heads, axis=1, dtype=int)[place, region]


@njit(nogil=True, cache=True, _nrt=False)
def _keep_begun(signs: np.ndarray, begins: np.ndarray, state: np.ndarray) -> None:
    """Keep the signs that follow a recent beginning of the same sign, with no long pause."""
    for cell in range(signs.shape[0]):
        for region in range(signs.shape[1]):
            sign = signs[cell, region]
            if sign != 0 and begins[cell, region]:
                state[0, region], state[1, region], state[2, region] = sign, _LONGEST_HOLD, 1
            goes_on = sign == state[0, region] and state[1, region] > 0 and state[2, region] > 0
            signs[cell, region] = sign if goes_on else 0
            state[1, region] -= 1
            state[2, region] = PAUSE + 1 if goes_on else state[2, region] - 1
