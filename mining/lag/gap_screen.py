"""The screen's bound for series with gaps of their own, at one matrix product per lag.

P keeps some cells of the core that both series have, less their mean. With 0 in the gaps, one
product gives every pair's cross sum over those cells. Their number, sums and squares are a series'
own totals, less what it has in its partner's gaps, and that costs only as much as there are gaps.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from streamcube.mining.lag.search import LagSearch
from streamcube.reduction.compiling import entry, helper, inlined
from streamcube.reduction.simd import vectors

_BOX = 32
"""So many series' sums fit in registers."""
_ROWS_PER_PRODUCT = 8 * _BOX
_load, _store, _spread = vectors(np.float32, _BOX)


class _Overlap(NamedTuple):
    """The cells of some series that are compared at one lag."""

    boxes: np.ndarray
    """float32 (boxes, cells, 2, _BOX): presence and value, both 0 in gaps."""
    start: int
    """The first cell that is compared, from which `listed` counts."""
    totals: np.ndarray
    """float32 (boxes, 5, _BOX): their number, sum and squares; the squares of the overlap's other
    cells; and the overlap's spread."""
    listed: np.ndarray
    """One series after another: its gaps, or if `lists_gaps` says not, its cells."""
    ends: np.ndarray
    lists_gaps: np.ndarray


class _ScreenLimits(NamedTuple):
    side: np.float32
    other_side: np.float32
    room: np.float32
    """1 less the threshold."""
    least_cells: np.float32
    rounding: np.float32
    """The most that float32 loses in a sum, times the root of the cells shared."""


class Standardized:
    """Series centred and of norm 1. One that is too large or small for that is 0, and survives."""

    def __init__(self, values: np.ndarray) -> None:
        self.series, self.cells = values.shape
        self._absent = np.ones((self.series + -self.series % _BOX, self.cells), bool)
        self._absent[: self.series] = np.isnan(values)
        self.values = np.zeros(self._absent.shape, np.float32)
        self.values[: self.series] = _unit_rows(values, self._absent[: self.series])
        self._running = np.zeros((len(self.values) // _BOX, self.cells + 1, 3, _BOX))
        for place, own in enumerate((~self._absent, self.values, self.values**2)):
            self._running[:, 1:, place] = own.reshape(-1, _BOX, self.cells).transpose(0, 2, 1)
        self._boxes = self._running[:, 1:, :2].astype(np.float32, order="C")
        np.cumsum(self._running, axis=1, out=self._running)

    def cut(self, overlap: slice, compared: slice) -> _Overlap:
        whole, own = (
            self._running[:, cells.stop] - self._running[:, cells.start]
            for cells in (overlap, compared)
        )
        totals = np.empty((len(own), 5, _BOX), np.float32)
        totals[:, :3], totals[:, 3] = own, whole[:, 2] - own[:, 2]
        totals[:, 4] = whole[:, 2] - whole[:, 1] ** 2 / np.maximum(whole[:, 0], 1)
        count = compared.stop - compared.start
        lists_gaps = 2 * own[:, 0].ravel() >= count
        places = np.flatnonzero(self._absent[:, compared] == lists_gaps[:, None])
        ends = np.searchsorted(places, np.arange(len(self.values) + 1) * count)
        return _Overlap(self._boxes, compared.start, totals, places % count, ends, lists_gaps)


def _unit_rows(values: np.ndarray, absent: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        centred = np.where(absent, 0.0, values)
        centred -= (centred.sum(axis=1) / (~absent).sum(axis=1))[:, None]
        centred[absent] = 0
        squares = np.vecdot(centred, centred)
        centred /= np.sqrt(squares)[:, None]
    centred[~((squares > 1e-200) & (squares < 1e200))] = 0
    return centred


def gappy_bands(
    leaders: Standardized, followers: Standardized, share: float, search: LagSearch, lags: range
) -> np.ndarray:
    """Find the bands of lags that may pass, by `share` of the core: (leader, follower)."""
    rows, cells = len(leaders.values), leaders.cells
    bands = np.zeros((rows, len(followers.values)), np.uint32)
    cross = np.empty(bands[:_ROWS_PER_PRODUCT].shape, np.float32)
    scratch = np.empty((2, _BOX * 3 * _BOX), np.float32)
    start = cells - search.width
    for lag in lags:
        count = max(1, round(share * (search.width - lag - start)))
        head, tail = slice(start, start + count), slice(start + lag, start + lag + count)
        u, v = leaders.cut(slice(0, cells - lag), head), followers.cut(slice(lag, cells), tail)
        least = search.min_overlap - (search.width - lag - count)
        numbers = search.side, search.other_side, 1 - search.threshold, least, 4e-7 * count**1.5
        limits, bit = (
            _ScreenLimits(*map(np.float32, numbers)),
            np.uint32(1 << (lag >> search.band_shift)),
        )
        for first in range(0, rows, len(cross)):
            some = leaders.values[first : first + len(cross), head]
            np.matmul(some, followers.values[:, tail].T, out=cross[: len(some)])
            _mark(u, v, first, cross[: len(some)], limits, bit, scratch, bands)
    return bands[: leaders.series, : followers.series]


@entry
def _mark(
    u: _Overlap,
    v: _Overlap,
    first: int,
    cross: np.ndarray,
    limits: _ScreenLimits,
    bit: int,
    scratch: np.ndarray,
    bands: np.ndarray,
) -> None:
    """Set `bit` where a pair may pass. `cross` has the cross sums of leaders from `first` on."""
    of_u, of_v = scratch[0], scratch[1]
    for top in range(first, first + len(cross), _BOX):
        for left in range(0, cross.shape[1], _BOX):
            _sum_shared(u, top // _BOX, v, left, of_u)
            _sum_shared(v, left // _BOX, u, top, of_v)
            all_u, all_v = u.totals[top // _BOX], v.totals[left // _BOX]
            for i in range(_BOX):
                products, marks = cross[top - first + i], bands[top + i]
                rest_u, spread_u = all_u[3, i], all_u[4, i]
                for j in range(_BOX):
                    at_u, at_v, column = 3 * _BOX * j + i, 3 * _BOX * i + j, uint64(left + j)
                    x = of_u[at_u + _BOX], of_u[at_u + 2 * _BOX], rest_u, spread_u
                    y = of_v[at_v + _BOX], of_v[at_v + 2 * _BOX], all_v[3, j], all_v[4, j]
                    passes = _may_pass(of_v[at_v], x, y, products[column], limits)
                    marks[column] |= bit if passes else np.uint32(0)


@inlined
def _may_pass(
    n: Any, x: tuple[Any, ...], y: tuple[Any, ...], cross: Any, limits: _ScreenLimits
) -> np.bool_:
    """Test the bound, from each side's sum and squares in n shared cells, and last two totals."""
    (su, qu, rest_u, spread_u), (sv, qv, rest_v, spread_v) = x, y
    zero, one = np.float32(0), np.float32(1)
    scale = one / np.sqrt(max(n, one))
    su, sv, slack = su * scale, sv * scale, np.float32(1e-4) + limits.rounding * scale
    # The least that |Pu|^2 |Pv|^2 can be, and the most that |u|^2 |v|^2 can.
    low = max(qu - su * su - slack, zero) * max(qv - sv * sv - slack, zero)
    high = (min(qu + rest_u, spread_u) + slack) * (min(qv + rest_v, spread_v) + slack)
    product = cross - su * sv
    reach = max(limits.side * product, limits.other_side * product) + slack
    reach += limits.room * np.sqrt(high)
    return (reach * abs(reach) >= low) & (n >= limits.least_cells)


@helper
def _sum_shared(own: _Overlap, box: int, other: _Overlap, first: int, out: np.ndarray) -> None:
    """For a box of partners: the number, sum and squares of a box's values in each one's cells."""
    cells, totals = own.boxes[box, own.start :], own.totals[box]
    ends, lists_gaps = other.ends[first:], other.lists_gaps[first:]
    for partner in range(_BOX):
        n = total = squares = _spread(0)
        for place in range(ends[partner], ends[partner + 1]):
            at = 2 * _BOX * other.listed[uint64(place)]
            value = _load(cells, at + _BOX)
            n, total, squares = n + _load(cells, at), total + value, squares + value * value
        if lists_gaps[partner]:
            n, total = _load(totals, 0) - n, _load(totals, _BOX) - total
            squares = _load(totals, 2 * _BOX) - squares
        _store(out, 3 * _BOX * partner, n)
        _store(out, 3 * _BOX * partner + _BOX, total)
        _store(out, 3 * _BOX * partner + 2 * _BOX, squares)
