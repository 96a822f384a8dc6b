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

from streamcube.cube.tasks import batches
from streamcube.mining.lag.gap_screen import Standardized, gappy_bands
from streamcube.mining.lag.products import LANES, Projections, close_pairs, cumulative
from streamcube.mining.lag.search import ANY_LAG, Candidates, LagSearch
from streamcube.reduction.arrays import run_starts

_TRIAL_SERIES = 128
_PANE_COUNTS = (8, 12, 16, 24, 32, 40, 48, 56, 64, 80, 96, 128)
_PANES_PER_SURVIVOR = 16_000  # checking one lag exactly costs as much as a product this long
_PANES_PER_NARROWED = 1500  # and narrowing it, which one window of many survivors allows
_MANY_SURVIVORS = 0.005
_PANES_AT_ONCE = 1 << 24
_SHARES = (0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
_SURVIVOR_COST = 40  # with gaps, in products over the whole core


class _Panes(NamedTuple):
    number: int
    share: float
    """Of the core, that they cover."""


def windows_at_once(search: LagSearch) -> int:
    """How many windows share a screening. More would leave too small a core."""
    return 1 if search.ranked else search.length // (5 * search.step) + 1


def survivors(first: np.ndarray, second: np.ndarray | None, search: LagSearch) -> Candidates:
    """The pairs of a row `a` of the first and a row `b` of the second that may pass, and where.

    Each argument is (series, cells), and holds just the cells of some consecutive windows.
    A `second` of None is `first` again, and each pair is then listed once, in either order.
    """
    blocks = [first] if second is None else [first, second]
    used = np.any([~np.isnan(block).all(axis=0) for block in blocks], axis=0)
    sides = [_SeriesBlock(block, used, search) for block in blocks]
    one, other = sides[0], sides[-1]
    share, parts = _choose_share(one, other), []
    for u, v in product((one.whole, one.gappy), (other.whole, other.gappy)):
        if not (u and v) or (u is other.gappy and v is one.whole):
            continue
        if u is one.whole and v is other.whole:
            found = _among_whole(u, v, _choose_panes(u, v), search.lags)
        else:
            found = _among_gappy(u, v, share)
        parts.append(Candidates(u.rows[found.a], v.rows[found.b], found.bands))
    return Candidates.concat(parts)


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

    def projections(self, panes: _Panes, lags: list[int]) -> Projections:
        used, start, width = self.used, self.spread, self.search.width
        number = max(1, min(panes.number, round(panes.share * (width - start - lags[0]))))
        found = Projections.empty(len(self), len(lags), number)
        if used.all() and not self.search.ranked:
            cuts = [
                (2 * place + follows, follows * lag, len(used) - lag, start, reach)
                for place, lag in enumerate(lags)
                for reach in [round(panes.share * (width - start - lag))]
                for follows in range(2)
            ]
            found.fill(self.sums, cuts, number)
            return found
        for place, lag in enumerate(lags):
            shared = np.flatnonzero(used[: len(used) - lag] & used[lag:])
            first, stop = np.searchsorted(shared, [start, width - lag]).tolist()
            cut = 0, len(shared), first, round(panes.share * (stop - first))
            for follows in range(2):
                sums = self._sums_of(shared + follows * lag)
                found.fill(sums, [(2 * place + follows, *cut)], number)
        return found

    def _sums_of(self, cells: np.ndarray) -> np.ndarray:
        """The cumulative sums of just these cells, or of their ranks."""
        values = self.values[:, cells]
        if self.search.ranked:
            from scipy.stats import rankdata

            values = rankdata(values, axis=1)
        return cumulative(values)


def _among_whole(u: _SeriesGroup, v: _SeriesGroup, panes: _Panes, lags: range) -> Candidates:
    used, search, found = u.used, u.search, Candidates.concat([])
    shared = [np.count_nonzero(used[: len(used) - lag] & used[lag:]) for lag in lags]
    counted = [lag for lag, n in zip(lags, shared, strict=True) if n >= search.min_overlap]
    for some in batches(counted, _PANES_AT_ONCE // (panes.number * (len(u) + len(v) + 2 * LANES))):
        rows = u.projections(panes, some)
        more = close_pairs(rows, rows if u is v else v.projections(panes, some), some, search)
        found = _united(found, more) if len(found) else more
    return found


def _united(some: Candidates, others: Candidates) -> Candidates:
    both = Candidates.concat([some, others])
    both = both[np.argsort(both.a << 32 | both.b, kind="stable")]
    firsts = run_starts(both.a, both.b)
    return Candidates(both.a[firsts], both.b[firsts], np.bitwise_or.reduceat(both.bands, firsts))


def _among_gappy(u: _SeriesGroup, v: _SeriesGroup, share: float) -> Candidates:
    def led_by(leaders: _SeriesGroup, followers: _SeriesGroup) -> np.ndarray:
        if (search := u.search).ranked:  # ranks depend on the partner's gaps
            return np.full((len(leaders), len(followers)), ANY_LAG)
        return gappy_bands(leaders.standardized, followers.standardized, share, search, search.lags)

    forward = led_by(u, v)
    backward = forward if u is v else led_by(v, u)
    survives = (forward != 0) | (backward != 0).T
    a, b = np.divmod(np.flatnonzero(np.triu(survives, 1) if u is v else survives), len(v))
    return Candidates(a, b, np.stack([forward[a, b], backward[b, a]], axis=1))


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
    u, v = leaders.sample, followers.sample
    tried = len(u) * len(v) * (1 if u is v else 2)

    def surviving(panes: _Panes) -> float:
        return np.count_nonzero(_among_whole(u, v, panes, _middle(search.lags)).bands) / tried

    unavoidable = surviving(best)
    is_narrowed = unavoidable > _MANY_SURVIVORS and not leaders.spread and not search.ranked
    price = _PANES_PER_NARROWED if is_narrowed else _PANES_PER_SURVIVOR
    least, worth_trying = float(search.width), [0.0, 0.0]
    for count, is_wide in product(counts, (True, False)):
        if worth_trying[is_wide] <= count < least:
            panes = _Panes(count, 1.0 if is_wide else count / core)
            avoidable = surviving(panes) - unavoidable
            worth_trying[is_wide] = count * (1 + avoidable)  # the more survive, the further to go
            if (cost := count + price * avoidable) < least:
                best, least = panes, cost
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
