"""Series that are silent, stuck, spiking or unlike their peers.

One pass keeps each series' longest gaps, longest flat runs and highest spikes. One is a fault if it
is far beyond both what that series does at other times and what most of its peers ever do.
"""

from collections.abc import Iterator

import numpy as np

from streamcube.mining.anomalies import episodes
from streamcube.mining.anomalies.arrays import (
    MAD_PER_SIGMA,
    ROUNDING,
    Ranked,
    in_blocks,
    median,
    ratio,
    slabs,
)
from streamcube.mining.anomalies.baselines import Trail
from streamcube.mining.anomalies.episodes import SILENT, SPIKE, STUCK, UNLIKE_PEERS, episodes_of
from streamcube.mining.mined_view import Stretch

PERIOD = 8192
MARGIN = 2048
WINDOW = PERIOD + 2 * MARGIN
"""Each aligned period of cells is judged within so many around it."""
_BLOCK = 32
_KEPT = 32
"""Gaps, flat runs and spiking cells per series."""
_LEAST_PEERS = 3
_LEAST_SILENCE = 10
_LEAST_FLAT = 30
_TIMES_THE_USUAL = 3
_LONGEST_SPIKE = 3
_SHARE_OF_RANGE = 1 / 30
"""So that a blip on a very smooth series is no spike."""
_UNLIKE_AT = 8.0
_LEAST_SHARE_UNLIKE = 0.25


def check(stretch: Stretch, periods: list[range], first_region: int) -> np.ndarray:
    """The pieces of one measure's episodes in each period, judged against the whole stretch.

    Its series are the regions from `first_region` on.
    """
    series = stretch.shape[0]
    checks = _Silence(series, stretch.positions), _Flatness(series), _Spikes(series), _Kin(series)
    lulls = [_Lull(series, period) for period in periods]
    with np.errstate(all="ignore"):
        for first, values in slabs(stretch, _BLOCK):
            for each in checks:
                each.add(first, values)
            for lull in lulls:
                lull.add(first, values)
        silent, stuck, spikes, unlike = (episodes.concat(each.faults()) for each in checks)
    whole = episodes.concat([silent, stuck, _outside(spikes, unlike, series), unlike])
    found = episodes.concat([*(_within(whole, p) for p in periods), *(u.pieces() for u in lulls)])
    found["region"] = np.where(found["region"] < series, found["region"] + first_region, 0)
    return found


def _within(found: np.ndarray, period: range) -> np.ndarray:
    found = found[(found["first"] < period.stop) & (found["last"] >= period.start)]
    # It was for earlier periods to judge a silence that began so long ago.
    found = found[(found["kind"] != SILENT) | (found["first"] > period.start - PERIOD)]
    found["first"] = np.maximum(found["first"], period.start)
    found["last"] = np.minimum(found["last"], period.stop - 1)
    return found


def _outside(spikes: np.ndarray, unlike: np.ndarray, series: int) -> np.ndarray:
    """A series that is wrong altogether is not also reported for each of its spikes."""
    first, last = np.zeros(series, np.int64), np.full(series, np.iinfo(np.int64).min)
    first[unlike["region"]], last[unlike["region"]] = unlike["first"], unlike["last"]
    region = spikes["region"]
    return spikes[(spikes["first"] < first[region]) | (spikes["first"] > last[region])]


class _Largest:
    """For each series, the episodes of the highest scores; of equals, the earliest."""

    def __init__(self, series: int) -> None:
        self.rows = episodes.concat([])
        self.bar = np.zeros(series)
        """What a later one must exceed to be kept."""

    def add(self, rows: np.ndarray) -> None:
        rows = episodes.concat([self.rows, rows[rows["score"] > self.bar[rows["region"]]]])
        rows = rows[np.lexsort((rows["first"], -rows["score"], rows["region"]))]
        self.rows = rows[_ranks(rows) < _KEPT]
        self.bar = self.at_rank(_KEPT - 1)

    def at_rank(self, rank: int | np.ndarray) -> np.ndarray:
        """Each series' score at this rank, or 0."""
        scores = np.zeros(len(self.bar))
        wanted = np.broadcast_to(rank, scores.shape)[self.rows["region"]]
        rows = self.rows[_ranks(self.rows) == wanted]
        scores[rows["region"]] = rows["score"]
        return scores

    def beyond(self, usual: np.ndarray, least: float) -> np.ndarray:
        """The rows far above their series' `usual`, scored as multiples of it."""
        size, usual = self.rows["score"], usual[self.rows["region"]]
        rows = self.rows.copy()
        rows["score"] = ratio(size, usual)
        return rows[(size >= least) & (size > _TIMES_THE_USUAL * usual)]


def _ranks(rows: np.ndarray) -> np.ndarray:
    return np.arange(len(rows)) - np.searchsorted(rows["region"], rows["region"])


def _of_peers(sizes: np.ndarray) -> float:
    return float(np.median(sizes)) if len(sizes) >= _LEAST_PEERS else 0.0


def _latest(marked: np.ndarray, values: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """A row more than `marked`: the rising `values` at the last mark ahead of each cell."""
    marks = np.concatenate([carried[None], np.where(marked, values, np.nan)])
    return np.fmax.accumulate(marks, axis=0)


class _Silence:
    """A series' gap counts only the cells in which another reported. The total's counts all."""

    def __init__(self, series: int, positions: range) -> None:
        self._series, self._positions = series, positions
        self._gaps = _Largest(series + 1)
        self._heard_at, self._clock_at = np.full((2, series + 1), np.nan)
        self._clock, self._counts = 0, np.zeros(series + 1)

    def add(self, first: int, values: np.ndarray) -> None:
        heard = np.isfinite(values)
        heard = np.column_stack([heard, heard.any(axis=1)])
        clock = self._clock + np.cumsum(heard[:, -1])
        heard_at = _latest(heard, first + np.arange(len(heard))[:, None], self._heard_at)
        clock_at = _latest(heard, clock[:, None], self._clock_at)
        cell, series = np.nonzero(heard & (np.diff(heard_at, axis=0) > 1))
        self._add(
            series, heard_at[cell, series], first + cell, clock[cell] - clock_at[cell, series]
        )
        self._heard_at, self._clock_at, self._clock = heard_at[-1], clock_at[-1], clock[-1]
        self._counts += heard.sum(axis=0)

    def _add(
        self, series: np.ndarray, after: np.ndarray, until: np.ndarray | int, ticks: np.ndarray
    ) -> None:
        missed = np.where(series == self._series, until - after, ticks) - 1
        columns = {"first": after + 1, "last": until - 1, "value": np.nan, "expected": np.nan}
        self._gaps.add(episodes_of(series, kind=SILENT, score=missed, **columns))

    def faults(self) -> Iterator[np.ndarray]:
        series = np.flatnonzero(self._counts)
        ticks = self._clock + 1 - self._clock_at[series]
        self._add(series, self._heard_at[series], self._positions.stop, ticks)
        usual = np.maximum(self._gaps.at_rank(3), 1)
        usual[:-1] = np.maximum(usual[:-1], _of_peers(self._gaps.at_rank(0)[series[:-1]]))
        found = self._gaps.beyond(usual, _LEAST_SILENCE)
        if len(series) == 2:  # the total is this one series
            found["region"] = series[0]
        yield found


class _Lull:
    """The gaps with which a period opens. They are no faults, but a silence goes on over them."""

    def __init__(self, series: int, period: range) -> None:
        self._period, self._until = period, np.full(series + 1, period.stop)

    def add(self, first: int, values: np.ndarray) -> None:
        start = max(first, self._period.start)
        heard = np.isfinite(values[start - first : max(0, self._period.stop - first)])
        if len(heard):
            heard = np.column_stack([heard, heard.any(axis=1)])
            at = np.where(heard.any(axis=0), start + heard.argmax(axis=0), self._period.stop)
            self._until = np.minimum(self._until, at)

    def pieces(self) -> np.ndarray:
        series = np.flatnonzero(self._until > self._period.start)
        ends = {"first": self._period.start, "last": self._until[series] - 1}
        unscored = dict.fromkeys(("score", "value", "expected"), np.nan)
        return episodes_of(series, kind=SILENT, **ends, **unscored)


class _Flatness:
    """Runs of one value, measured in readings."""

    def __init__(self, series: int) -> None:
        self._runs = _Largest(series)
        self._open = episodes.concat([])
        self._counts = np.zeros(series)

    def add(self, first: int, values: np.ndarray) -> None:
        series, cell = np.nonzero(np.isfinite(values.T))
        self._counts += np.bincount(series, minlength=len(self._counts))
        if not len(series):
            return
        value = values[cell, series]
        heads, tails = _ends_of_runs(series, value)
        keep = (tails > heads) | _is_edge(series[heads])
        heads, tails = heads[keep], tails[keep]
        columns = {"first": first + cell[heads], "last": first + cell[tails], "expected": np.nan}
        runs = episodes_of(
            series[heads], kind=STUCK, score=tails - heads + 1, value=value[heads], **columns
        )
        self._continue(runs)

    def _continue(self, runs: np.ndarray) -> None:
        """Each series' first run may go on from the last slab, and its last into the next."""
        leading = np.flatnonzero(np.diff(runs["region"], prepend=-1))
        is_heard = np.isin(self._open["region"], runs["region"])
        waiting, before = self._open[~is_heard], self._open[is_heard]
        after = leading[np.searchsorted(runs["region"][leading], before["region"])]
        same = before["value"] == runs["value"][after]
        runs["first"][after[same]] = before["first"][same]
        runs["score"][after[same]] += before["score"][same]
        is_last = np.diff(runs["region"], append=-1) != 0
        ended = episodes.concat([before[~same], runs[~is_last]])
        self._runs.add(ended[ended["score"] > 1])
        self._open = episodes.concat([waiting, runs[is_last]])

    def faults(self) -> Iterator[np.ndarray]:
        self._runs.add(self._open[self._open["score"] > 1])
        longest, heard = self._runs.at_rank(0), self._counts > 0
        never_moved = heard & (longest == self._counts)
        usual = np.maximum(np.maximum(self._runs.at_rank(3), 1), _of_peers(longest[heard]))
        if 2 * never_moved.sum() <= heard.sum():
            usual[never_moved] = 1
        yield self._runs.beyond(usual, _LEAST_FLAT)


def _ends_of_runs(series: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    heads = np.flatnonzero(np.append(True, (np.diff(series) != 0) | (np.diff(value) != 0)))
    return heads, np.append(heads[1:], len(series)) - 1


def _is_edge(series: np.ndarray) -> np.ndarray:
    return (np.diff(series, prepend=-1) != 0) | (np.diff(series, append=-1) != 0)


class _Spikes:
    """Cells beyond the medians of both the cells just before and those just after."""

    _SIDE = 2 * _LONGEST_SPIKE + 1

    def __init__(self, series: int) -> None:
        self._cells, self._trail = _Largest(series), Trail(2 * self._SIDE)
        self._counts, self._next = np.zeros(series), 0
        self._step, self._lowest, self._highest = np.full((3, series), np.nan)

    def add(self, first: int, values: np.ndarray) -> None:
        side, cells = self._SIDE, len(values)
        extended = self._trail.extended(values)
        medians = median(np.lib.stride_tricks.sliding_window_view(extended, side, axis=0))
        before, after, own = medians[:cells], medians[side + 1 :], extended[side:-side]
        expected = np.clip(own, np.fmin(before, after), np.fmax(before, after))
        height = np.abs(own - expected)
        height[np.isnan(before + after) | (height <= ROUNDING * np.abs(own))] = 0
        bar = np.maximum(self._cells.bar, -np.sort(-np.nan_to_num(height), axis=0)[:_KEPT][-1])
        cell, series = at = np.nonzero((height > 0) & (height >= bar))
        columns = {"score": height[at], "value": own[at], "expected": expected[at]}
        self._cells.add(episodes_of(series, kind=SPIKE, first=first - side + cell, **columns))
        steps = np.abs(np.diff(extended, axis=0))
        self._step = np.fmin(self._step, np.fmin.reduce(np.where(steps > 0, steps, np.nan)))
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(np.maximum(before, after)))
        self._highest = np.fmax(self._highest, np.fmax.reduce(np.minimum(before, after)))
        self._counts += np.isfinite(values).sum(axis=0)
        self._next = first + cells

    def faults(self) -> Iterator[np.ndarray]:
        self.add(self._next, np.full((_BLOCK, len(self._counts)), np.nan))
        rank = np.clip(self._counts // 50, _LONGEST_SPIKE, _KEPT - 1)
        usual = self._cells.at_rank(rank)
        of_peers = _of_peers(self._cells.at_rank(0)[self._counts > 0])
        if of_peers:  # in a short history, a handful of spikes would pass for the series' habit
            common = self._cells.at_rank(np.clip(self._counts // 10, rank, _KEPT - 1))
            usual = np.minimum(usual, _TIMES_THE_USUAL * common)
        # With no peers to show how high noise gets, the series' own must stand in.
        usual = np.maximum(usual, of_peers * 2 / 3) if of_peers else 1.5 * usual
        steps = self._step[np.isfinite(self._step)]
        usual = np.maximum(usual, _of_peers(steps))
        usual = np.fmax(usual, _SHARE_OF_RANGE * (self._highest - self._lowest))
        usual[self._counts < _BLOCK] = np.inf
        yield episodes.join([self._cells.beyond(usual, 0)], _LONGEST_SPIKE)


class _Kin:
    """Series whose mean over a block is far from the others', for much of their life."""

    def __init__(self, series: int) -> None:
        self._found = episodes.concat([])
        self._blocks, self._unlike = np.zeros((2, series))

    def add(self, first: int, values: np.ndarray) -> None:
        blocks = np.ascontiguousarray(in_blocks(values, _BLOCK))
        heard = np.isfinite(blocks)
        means = np.nansum(blocks, axis=-1) / heard.sum(axis=-1)
        peers = Ranked(means)
        centre = peers.median[:, None]
        # Peers that agree closely still move about within a block.
        swing = median(np.fmax.reduce(blocks, axis=-1) - np.fmin.reduce(blocks, axis=-1)) / 4
        spread = np.maximum(median(np.abs(means - centre)) / MAD_PER_SIGMA, swing)
        # Even in a small group, two that are wrong alike must not excuse each other.
        tenth = np.maximum(peers.count // 10, np.clip(peers.count // 5, 1, 2))
        spread = np.maximum(spread, (peers.highest(tenth) - peers.lowest(tenth)) / 2.56)
        spread = np.maximum(spread, ROUNDING * np.abs(peers.median))
        score = ratio(np.abs(means - centre), spread[:, None])
        block, series = at = np.nonzero(
            (score > _UNLIKE_AT) & (peers.count > _LEAST_PEERS)[:, None]
        )
        start = first + block * _BLOCK
        found = episodes_of(
            series,
            kind=UNLIKE_PEERS,
            first=start + heard[at].argmax(axis=-1),
            last=start + _BLOCK - 1 - heard[at][:, ::-1].argmax(axis=-1),
            score=score[at],
            value=means[at],
            expected=centre[block, 0],
        )
        self._found = episodes.join([self._found, found], pause=1 << 62)
        self._blocks += heard.any(axis=-1).sum(axis=0)
        self._unlike += np.bincount(series, minlength=len(self._unlike))

    def faults(self) -> Iterator[np.ndarray]:
        is_unlike = self._unlike >= _LEAST_SHARE_UNLIKE * self._blocks
        yield self._found[is_unlike[self._found["region"]]]
