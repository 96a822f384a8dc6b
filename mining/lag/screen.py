"""Rules out pairs and lags with short matrix products, and never one that could pass.

Let u and v be a leader's and a follower's overlap, centred and of norm 1, so that
1 - r = |u - v|^2 / 2. No orthogonal projection P makes a distance longer, and so

    1 - r  >=  |Pu - Pv|^2 / 2  >=  |Pu| |Pv| - Pu . Pv

P keeps the means of a few panes of cells, less their common mean. It uses only the core, the cells
that all of several consecutive windows hold, and each series is scaled by its norm over all their
cells, which is no smaller than in any one. So one product per lag serves all those windows.
Series with gaps in different places need another P, which `gap_screen` has.
"""

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from streamcube.mining.lag.gap_screen import Standardized, gappy_bands
from streamcube.mining.lag.products import LANES, cumulative, mark_close
from streamcube.mining.lag.search import ANY_LAG, LagSearch

_TRIAL_SERIES = 128
_PANE_COUNTS = (8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128)
_PANES_PER_SURVIVOR = 8000  # checking one lag exactly costs as much as a product this long
_SHARES = (0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
_SURVIVOR_COST = 40  # with gaps, in products over the whole core


class _Panes(NamedTuple):
    number: int
    share: float
    """Of the core, that they cover."""


def windows_at_once(search: LagSearch) -> int:
    """How many windows share a screening. More would leave too small a core."""
    return 1 if search.ranked else search.length // (5 * search.step) + 1


def surviving_bands(
    first: np.ndarray, second: np.ndarray | None, search: LagSearch
) -> tuple[np.ndarray, np.ndarray]:
    """Two (leader, follower) matrices of the bands of lags that may pass: first leads, then second.

    Each argument is (series, cells), and holds just the cells of some consecutive windows.
    A `second` of None is `first` again.
    """
    blocks = [first] if second is None else [first, second]
    used = np.any([~np.isnan(block).all(axis=0) for block in blocks], axis=0)
    sides = [_SeriesBlock(block, used, search) for block in blocks]
    one, other = sides[0], sides[-1]
    choice = _choose_panes(one.whole, other.whole), _choose_share(one, other)
    forward = _bands(one, other, *choice)
    return forward, forward if second is None else _bands(other, one, *choice)


class _SeriesBlock:
    """Series that can correlate at all, split by whether they have gaps of their own."""

    def __init__(self, values: np.ndarray, used: np.ndarray, search: LagSearch) -> None:
        self.values, self.search = values, search
        present = values.shape[1] - np.isnan(values).sum(axis=1)
        varies = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
        alive = varies & (present >= search.min_overlap)
        is_whole = alive & (present == used.sum())
        if 2 * is_whole.sum() < alive.sum() and not search.ranked:  # too few to be worth setting up
            is_whole[:] = False
        self.whole = _SeriesGroup(values, np.flatnonzero(is_whole), used, search)
        self.gappy = _SeriesGroup(values, np.flatnonzero(alive & ~is_whole), used, search)


class _SeriesGroup:
    """Some rows of a block, in the forms that the products need."""

    def __init__(
        self, block: np.ndarray, rows: np.ndarray, used: np.ndarray, search: LagSearch
    ) -> None:
        self.values = block if len(rows) == len(block) else block[rows]
        self.rows, self.used, self.search = rows, used, search
        self.spread = block.shape[1] - search.width

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def standardized(self) -> Standardized:
        return Standardized(self.values)

    @cached_property
    def sums(self) -> np.ndarray:
        return cumulative(self.values)

    @cached_property
    def sample(self) -> "_SeriesGroup":
        """Its first series, on which the settings of the products are tried."""
        rows = np.arange(min(len(self), _TRIAL_SERIES))
        return _SeriesGroup(self.values, rows, self.used, self.search)

    def sums_of(self, cells: np.ndarray) -> np.ndarray:
        """The cumulative sums of just these cells, or of their ranks."""
        values = self.values[:, cells]
        if self.search.ranked:
            from scipy.stats import rankdata

            values = rankdata(values, axis=1)
        return cumulative(values)


def _bands(
    leaders: _SeriesBlock, followers: _SeriesBlock, panes: _Panes, share: float
) -> np.ndarray:
    search, shape = leaders.search, (len(leaders.values), len(followers.values))
    bands = np.zeros(shape, np.uint32)
    for u, v in product((leaders.whole, leaders.gappy), (followers.whole, followers.gappy)):
        if not (u and v):
            continue
        if u is leaders.whole and v is followers.whole:
            found = _whole_bands(u, v, panes, search.lags)
        elif search.ranked:  # ranks depend on the partner's gaps
            found = np.full((len(u), len(v)), ANY_LAG)
        else:
            found = gappy_bands(u.standardized, v.standardized, share, search, search.lags)
        if found.shape == shape:
            return found
        bands[np.ix_(u.rows, v.rows)] = found
    return bands


def _whole_bands(
    leaders: _SeriesGroup, followers: _SeriesGroup, panes: _Panes, lags: range
) -> np.ndarray:
    search, rows, columns = leaders.search, len(leaders), len(followers)
    bands = np.zeros((rows + -rows % LANES, columns + -columns % LANES), np.uint32)
    used, start = leaders.used, leaders.spread
    if used.all() and not search.ranked:
        core = search.width - start
        cuts = [(t, t, len(used) - t, start, round(panes.share * (core - t))) for t in lags]
        mark_close([leaders.sums, followers.sums], np.array(cuts), panes.number, search, bands)
        return bands[:rows, :columns]
    for lag in lags:
        shared = np.flatnonzero(used[: len(used) - lag] & used[lag:])
        if len(shared) < search.min_overlap:
            continue
        sums = [leaders.sums_of(shared), followers.sums_of(shared + lag)]
        first, stop = np.searchsorted(shared, [start, search.width - lag]).tolist()
        cut = lag, 0, len(shared), first, round(panes.share * (stop - first))
        mark_close(sums, np.array([cut]), panes.number, search, bands)
    return bands[:rows, :columns]


def _choose_panes(leaders: _SeriesGroup, followers: _SeriesGroup) -> _Panes:
    """Choose the panes that are cheapest on a sample.

    Smooth series show in a few wide panes, and noise in some of its single cells.
    """
    search = leaders.search
    core, best = search.length - leaders.spread, _Panes(search.width, 1.0)
    if len(leaders) * len(followers) < 2 * _TRIAL_SERIES**2:
        return best
    counts = [count for count in _PANE_COUNTS if count < core]
    counts += [core * eighths // 8 for eighths in range(2, 8) if core * eighths > 8 * 128]

    def cost(panes: _Panes) -> float:
        bands = _whole_bands(leaders.sample, followers.sample, panes, _middle(search.lags))
        return panes.number + _PANES_PER_SURVIVOR * np.count_nonzero(bands) / bands.size

    least = cost(best)
    unavoidable = least - search.width
    for count in counts:
        for panes in (_Panes(count, 1.0), _Panes(count, count / core)):
            if count + unavoidable < least and (own := cost(panes)) < least:
                best, least = panes, own
    return best


def _choose_share(leaders: _SeriesBlock, followers: _SeriesBlock) -> float:
    """How much of the core to compare between series with gaps: the cheapest on a sample."""
    search = leaders.search
    pairs = len(leaders.gappy) * len(followers.values) + len(leaders.whole) * len(followers.gappy)
    if search.ranked or pairs < 2 * _TRIAL_SERIES**2:
        return 1.0
    u, v = ((side.gappy or side.whole).sample.standardized for side in (leaders, followers))

    def cost(share: float) -> float:
        bands = gappy_bands(u, v, share, search, _middle(search.lags))
        return share + _SURVIVOR_COST * np.count_nonzero(bands) / bands.size

    return min((share for share in _SHARES if share > 1 - search.threshold), key=cost, default=1.0)


def _middle(lags: range) -> range:
    return lags[len(lags) // 2 :][:1]
