"""Rules out pairs and lags with short matrix products, and never one that could pass.

Let u and v be a leader's and a follower's overlap, centred and of norm 1, so that
1 - r = |u - v|^2 / 2. No orthogonal projection P makes a distance longer, and so

    1 - r  >=  |Pu - Pv|^2 / 2  >=  |Pu| |Pv| - Pu . Pv

P keeps the means of a few panes of cells, less their common mean. It uses only the core, the cells
that all of several consecutive windows hold, and each series is scaled by its norm over all their
cells, which is no smaller than in any one. So one product per lag serves all those windows.
Between series with gaps in different places, P keeps the cells of the core that both have.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numba import njit

from streamcube.mining.lag.products import LANES, Packed, mark_close
from streamcube.mining.lag.search import Search

_kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
_PRODUCTS_AT_ONCE = 1 << 16
_TRIAL_SERIES = 128
_PANES_PER_SURVIVOR = 8000  # checking one lag exactly costs as much as a product this long


def windows_at_once(search: Search) -> int:
    """More would leave too small a core to tell pairs apart."""
    return 1 if search.ranked else search.length // (5 * search.step) + 1


def surviving_bands(
    first: np.ndarray, second: np.ndarray | None, search: Search
) -> tuple[np.ndarray, np.ndarray]:
    """Two (leader, follower) matrices of the bands of lags that may pass: first leads, then second.

    Each argument is (series, cells), and holds just the cells of some consecutive windows.
    A `second` of None is `first` again.
    """
    blocks = [first] if second is None else [first, second]
    used = np.any([~np.isnan(block).all(axis=0) for block in blocks], axis=0)
    sides = [_Block(block, used, search) for block in blocks]
    panes = _choose_panes(sides[0], sides[-1], search)
    forward = _bands(sides[0], sides[-1], panes, search)
    return forward, forward if second is None else _bands(sides[1], sides[0], panes, search)


class _Block:
    """Series that can correlate at all, split by whether they have gaps of their own."""

    def __init__(self, values: np.ndarray, used: np.ndarray, search: Search) -> None:
        self.values, self.used, self.search = values, used, search
        self.spread = values.shape[1] - search.width
        present = values.shape[1] - np.isnan(values).sum(axis=1)
        varies = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
        alive = varies & (present >= search.min_overlap)
        self.alive = np.flatnonzero(alive)
        self.whole = np.flatnonzero(alive & (present == used.sum()))
        self.gappy = np.flatnonzero(alive & (present < used.sum()))

    def core(self, lag: int) -> tuple[int, int]:
        return self.spread, self.search.width - lag

    def projected(self, lag: int, shift: int, panes: tuple[int, float], most: int) -> Packed:
        """Pu for the first `most` of the series without gaps of their own.

        `shift` is 0 for a leader, and the lag for a follower.
        """
        cells, (start, stop) = len(self.used) - lag, self.core(lag)
        if self.used.all() and not self.search.ranked:
            sums = self._sums
        else:
            shared = np.flatnonzero(self.used[:cells] & self.used[lag:])
            overlap = self.values[np.ix_(self.whole[:most], shared + shift)]
            sums = _cumulative(_ranked(overlap) if self.search.ranked else overlap)
            cells, shift = len(shared), 0
            start, stop = np.searchsorted(shared, [start, stop]).tolist()
        count, share = panes
        reach = round(share * (stop - start))
        count = max(1, min(count, reach))
        edges = shift + start + np.arange(count + 1) * reach // count
        series = len(self.whole[:most])
        out = np.zeros((1 + count + count % 2, series + -series % LANES), np.float32)
        if reach:
            _project(sums, shift, shift + cells, edges, np.empty((3, series)), out)
        return Packed.of(out[0], out[1:])

    def masked(self, rows: np.ndarray, lag: int, shift: int) -> np.ndarray:
        """float32 (3, series, core): presence, u and its square, which are 0 at gaps."""
        start, stop = self.core(lag)
        out = np.zeros((3, len(rows), stop - start), np.float32)
        _mask(self.values, rows, shift, len(self.used) - lag, start, out)
        return out

    @cached_property
    def _sums(self) -> np.ndarray:
        return _cumulative(self.values[self.whole])


def _bands(
    leaders: _Block, followers: _Block, panes: tuple[int, float], search: Search
) -> np.ndarray:
    bands = np.zeros((len(leaders.values), len(followers.values)), np.uint32)
    if len(leaders.whole) and len(followers.whole):
        whole = _whole_bands(leaders, followers, panes, search, search.lags, len(bands.flat))
        if whole.shape == bands.shape:
            return whole
        bands[np.ix_(leaders.whole, followers.whole)] = whole
    for rows, columns in ((leaders.gappy, followers.alive), (leaders.whole, followers.gappy)):
        if len(rows) and len(columns):
            bands[np.ix_(rows, columns)] = _gappy_bands(leaders, rows, followers, columns, search)
    return bands


def _whole_bands(
    leaders: _Block,
    followers: _Block,
    panes: tuple[int, float],
    search: Search,
    lags: range,
    most: int,
) -> np.ndarray:
    rows, columns = len(leaders.whole[:most]), len(followers.whole[:most])
    bands = np.zeros((rows + -rows % LANES, columns + -columns % LANES), np.uint32)
    sides = search.side, search.other_side
    for lag in lags:
        u, v = leaders.projected(lag, 0, panes, most), followers.projected(lag, lag, panes, most)
        mark_close(u, v, sides, 1 - search.threshold, 1 << (lag >> search.band_shift), bands)
    return bands[:rows, :columns]


def _gappy_bands(
    leaders: _Block, rows: np.ndarray, followers: _Block, columns: np.ndarray, search: Search
) -> np.ndarray:
    bands = np.zeros((len(rows), len(columns)), np.uint32)
    if search.ranked:  # ranks depend on the partner's gaps
        return ~bands
    slack, least = _slack(search.width), search.min_overlap - leaders.spread
    limits = tuple(
        map(np.float32, (search.side, search.other_side, search.threshold, slack, least))
    )
    for lag in search.lags:
        u, v = leaders.masked(rows, lag, 0), followers.masked(columns, lag, lag)
        bit = np.uint32(1 << (lag >> search.band_shift))
        for some in _slices(bands):
            of_u, with_v = u[:, some] @ v[0].T, u[:2, some] @ v[1].T
            _mark_masked(of_u, with_v, u[0, some] @ v[2].T, limits, bit, bands[some])
    return bands


def _choose_panes(leaders: _Block, followers: _Block, search: Search) -> tuple[int, float]:
    """How many panes, over what share of the core: whatever is cheapest on a sample.

    Smooth series show in a few wide panes, and noise in some of its single cells.
    """
    core = search.length - leaders.spread
    counts = [count for count in (8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128) if count < core]
    counts += [core * eighths // 8 for eighths in range(2, 8) if core * eighths > 8 * 128]
    best = search.width, 1.0
    if len(leaders.whole) * len(followers.whole) < 2 * _TRIAL_SERIES**2:
        return best
    lag = search.lags[len(search.lags) // 2 :][:1]

    def cost(panes: tuple[int, float]) -> float:
        bands = _whole_bands(leaders, followers, panes, search, lag, _TRIAL_SERIES)
        return panes[0] + _PANES_PER_SURVIVOR * np.count_nonzero(bands) / bands.size

    least = cost(best)
    unavoidable = least - search.width
    for count in counts:
        for panes in ((count, 1.0), (count, count / core)):
            if count + unavoidable < least and (own := cost(panes)) < least:
                best, least = panes, own
    return best


def _slack(terms: int) -> float:
    """Covers float32's rounding in a product of vectors whose norms are at most 1."""
    return 1e-4 + 4e-7 * terms


def _slices(bands: np.ndarray) -> Iterator[slice]:
    rows = max(128, _PRODUCTS_AT_ONCE // bands.shape[1])
    return (slice(first, first + rows) for first in range(0, len(bands), rows))


def _ranked(values: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return np.ascontiguousarray(rankdata(values, axis=1)) if values.size else values


def _cumulative(values: np.ndarray) -> np.ndarray:
    """(3, cells + 1, series): running totals of the values, their squares and their changes."""
    sums = np.empty((3, values.shape[1] + 1, len(values)))
    sums[:, 0] = 0
    _accumulate(np.ascontiguousarray(values.T), sums)
    return sums


@_kernel
def _accumulate(cells: np.ndarray, sums: np.ndarray) -> None:
    for cell in range(len(cells)):
        now, before, middle = cells[cell], cells[max(cell - 1, 0)], cells[len(cells) // 2]
        for row in range(len(now)):
            value = now[row] - middle[row]
            sums[0, cell + 1, row] = sums[0, cell, row] + value
            sums[1, cell + 1, row] = sums[1, cell, row] + value * value
            sums[2, cell + 1, row] = sums[2, cell, row] + (now[row] != before[row])


@_kernel
def _project(
    sums: np.ndarray, start: int, stop: int, edges: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """A flat series gets NaN, and never survives. One lost in rounding gets 0, and always does."""
    totals, squares, changes = sums[0], sums[1], sums[2]
    means, scales, norms = scratch[0], scratch[1], scratch[2]
    for row in range(len(means)):
        total = totals[stop, row] - totals[start, row]
        spread = squares[stop, row] - squares[start, row] - total * total / (stop - start)
        is_sure = 1e-200 < spread < 1e200 and spread > 1e-10 * len(totals) * squares[-1, row]
        scales[row] = 1 / np.sqrt(spread) if is_sure else 0.0
        means[row] = (totals[edges[-1], row] - totals[edges[0], row]) / (edges[-1] - edges[0])
        norms[row] = np.nan if changes[stop, row] == changes[start + 1, row] else 0.0
    for pane in range(1, len(edges)):
        left, right, own = totals[edges[pane - 1]], totals[edges[pane]], out[pane]
        cells = edges[pane] - edges[pane - 1]
        weight = 1 / np.sqrt(cells)
        for row in range(len(means)):
            value = (right[row] - left[row] - means[row] * cells) * weight * scales[row]
            value = value if scales[row] else 0.0
            own[row] = value
            norms[row] += value * value
    for row in range(len(means)):
        out[0, row] = np.sqrt(norms[row])


@_kernel
def _mask(
    values: np.ndarray, rows: np.ndarray, shift: int, cells: int, start: int, out: np.ndarray
) -> None:
    for place, row in enumerate(rows):
        own = values[row, shift : shift + cells]
        n = total = squares = anchor = 0.0
        for value in own:
            if not np.isnan(value):
                anchor = anchor if n else value
                n, total = n + 1, total + (value - anchor)
        for value in own:
            if not np.isnan(value):
                squares += (value - anchor - total / n) ** 2
        for cell in range(out.shape[2]):
            if not np.isnan(own[start + cell]):
                out[0, place, cell] = 1
                if 1e-200 < squares < 1e200:
                    u = (own[start + cell] - anchor - total / n) / np.sqrt(squares)
                    out[1, place, cell], out[2, place, cell] = u, u * u


@_kernel
def _mark_masked(
    of_u: np.ndarray,
    with_v: np.ndarray,
    squares_v: np.ndarray,
    limits: tuple[float, ...],
    bit: int,
    bands: np.ndarray,
) -> None:
    side, other_side, threshold, slack, least = limits
    zero, one = np.float32(0), np.float32(1)
    for row in range(len(bands)):
        for column in range(bands.shape[1]):
            n, su, sv = of_u[0, row, column], of_u[1, row, column], with_v[0, row, column]
            share = one / max(n, one)
            vu = max(of_u[2, row, column] - su * su * share - slack, zero)
            vv = max(squares_v[row, column] - sv * sv * share - slack, zero)
            product = with_v[1, row, column] - su * sv * share
            gap = np.sqrt(vu * vv) - max(side * product, other_side * product)
            passes = (gap <= one - threshold + slack) & (n >= least)
            bands[row, column] |= bit if passes else np.uint32(0)
