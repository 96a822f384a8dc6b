"""Finds each series' longest gaps, longest flat runs and highest spikes.

One is a fault if it is far beyond both what that series does at other times and what most of its
peers ever do. The first test is made here, on (series, cells), and leaves few rows for the second.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from streamcube.mining.anomalies import episodes
from streamcube.mining.anomalies.episodes import SILENT, SPIKE, STUCK, episodes_of
from streamcube.mining.anomalies.statistics import ROUNDING, ratio

LEAST_PEERS = 3
_TIMES_THE_USUAL = 3
_RUNS_IGNORED = 3
"""A series' usual gap or flat run is the longest but for so many."""
_LEAST_SILENCE = 10
_LEAST_FLAT = 30
_RESTING_SHARE = 0.2
_LONGEST_SPIKE = 3
_SPIKING_CELLS = 32
"""The most that a series can have."""
_SHARE_OF_RANGE = 1 / 30
"""So that a blip on a very smooth series is no spike."""
_SORTS_SEVEN = (
    *((0, 6), (2, 3), (4, 5), (0, 2), (1, 4), (3, 6), (0, 1), (2, 5)),
    *((3, 4), (1, 2), (4, 6), (2, 3), (4, 5), (1, 2), (3, 4)),
)
"""Comparisons that put the four least of seven values in order."""
_SIDE = 2 * _LONGEST_SPIKE + 1


@dataclass(frozen=True)
class Symptoms:
    """Possible faults of one kind, and what is usual for their series."""

    rows: np.ndarray
    """Episodes whose `region` is a series' row, and whose `score` is their size."""
    habits: np.ndarray
    """A few numbers for each series: (numbers, series)."""

    @classmethod
    def concat(cls, parts: list["Symptoms"]) -> "Symptoms":
        """Join those of consecutive bands of series."""
        sizes = [part.habits.shape[1] for part in parts]
        rows = episodes.concat(part.rows for part in parts)
        rows["region"] += np.repeat(np.cumsum(sizes) - sizes, [len(part.rows) for part in parts])
        return cls(rows, np.hstack([part.habits for part in parts]))

    def beyond(self, usual: np.ndarray) -> np.ndarray:
        """The rows far above their series' `usual`, scored as multiples of it."""
        rows = self.rows[self.rows["score"] > _TIMES_THE_USUAL * usual[self.rows["region"]]]
        rows["score"] = ratio(rows["score"], usual[rows["region"]])
        return rows


def gaps(heard: np.ndarray, clock: np.ndarray) -> Symptoms:
    """Find long gaps after a reading. `clock`, given at each cell's edge, measures them."""
    padded = np.ones((len(heard), heard.shape[1] + 2), dtype=bool)
    padded[:, 1:-1] = heard
    series, edge = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), heard.shape[1] + 1)
    series, start, stop = series[::2], edge[::2], edge[1::2]
    size = np.where(start > 0, clock[stop] - clock[start], 0)
    longest, usual = _longest_and_usual(series, size, len(heard))
    at = (size >= _LEAST_SILENCE) & (size > _TIMES_THE_USUAL * usual[series])
    columns = {"first": start[at], "last": stop[at] - 1, "value": np.nan, "expected": np.nan}
    rows = episodes_of(series[at], kind=SILENT, score=size[at], **columns)
    return Symptoms(rows, np.stack([longest, usual, heard.any(axis=1)]))


def silent(found: Symptoms) -> np.ndarray:
    """Keep the gaps that are also long for the series' peers."""
    longest, usual, heard = found.habits
    return found.beyond(np.maximum(usual, _of_peers(longest[heard > 0])))


def flat_runs(values: np.ndarray, heard: np.ndarray) -> Symptoms:
    """Find long runs of one value, measured in readings."""
    places, counts = np.flatnonzero(heard), heard.sum(axis=1)
    value, ends = values.ravel()[places], np.cumsum(counts)
    repeats = np.zeros(len(value) + 1, dtype=bool)
    repeats[1:-1] = value[1:] == value[:-1]
    repeats[ends] = False
    edges = np.flatnonzero(repeats[1:] != repeats[:-1])
    heads, tails = edges[::2], edges[1::2]
    series, size = places[heads] // values.shape[1], tails - heads + 1
    longest, usual = _longest_and_usual(series, size, len(values))
    at = (size >= _LEAST_FLAT) & (size > _TIMES_THE_USUAL * usual[series])
    at[at] = ~_is_rest(values, series[at], value[heads[at]], size[at])
    first, last = (places[own[at]] % values.shape[1] for own in (heads, tails))
    columns = {"first": first, "last": last, "value": value[heads[at]], "expected": np.nan}
    rows = episodes_of(series[at], kind=STUCK, score=size[at], **columns)
    return Symptoms(rows, np.stack([longest, usual, counts]))


def _is_rest(
    values: np.ndarray, series: np.ndarray, value: np.ndarray, size: np.ndarray
) -> np.ndarray:
    """Which flat runs are at zero, where their series often is otherwise but never crosses."""
    own = values[series]
    zeros, others = ((kind.sum(axis=1) - size) for kind in (own == 0, np.isfinite(own)))
    crosses = (own < 0).any(axis=1) & (own > 0).any(axis=1)
    return (value == 0) & ~crosses & (zeros > _RESTING_SHARE * others)


def stuck(found: Symptoms) -> np.ndarray:
    """Keep the flat runs that are also long for the series' peers."""
    longest, usual, counts = found.habits
    heard = counts > 0
    usual, never_moved = np.maximum(usual, _of_peers(longest[heard])), heard & (longest == counts)
    if 2 * never_moved.sum() <= heard.sum():
        usual[never_moved] = 1
    return found.beyond(usual)


def peaks(values: np.ndarray, heard: np.ndarray) -> Symptoms:
    """Find cells beyond the medians of both the cells just before and those just after."""
    medians, counts = _running_medians(values), heard.sum(axis=1)
    before, after = medians[:, : values.shape[1]], medians[:, _SIDE + 1 :]
    low, high = np.minimum(before, after), np.maximum(before, after)
    expected = np.minimum(np.maximum(values, low), high)
    height = np.abs(values - expected)
    height[~(height > ROUNDING * np.abs(values))] = 0
    highest = np.sort(height, axis=1)[:, : -_SPIKING_CELLS - 1 : -1]
    rank = np.clip(counts // 50, _LONGEST_SPIKE, _SPIKING_CELLS - 1)
    ranks = np.stack([rank, np.clip(counts // 10, rank, _SPIKING_CELLS - 1)], axis=1)
    usual, common = np.take_along_axis(highest, ranks, axis=1).T
    # In a short history, a handful of spikes would pass for the series' habit.
    common = np.minimum(usual, _TIMES_THE_USUAL * common)
    least = _SHARE_OF_RANGE * (np.fmax.reduce(low, axis=1) - np.fmin.reduce(high, axis=1))
    least[counts < _SPIKING_CELLS] = np.inf
    bar = _TIMES_THE_USUAL * np.fmax(common, least)
    series, cell = at = np.divmod(np.flatnonzero(height > bar[:, None]), values.shape[1])
    columns = {"score": height[at], "value": values[at], "expected": expected[at]}
    steps = np.abs(np.diff(values, axis=1))
    steps[steps == 0] = np.nan
    habits = highest[:, 0], usual, common, least, np.fmin.reduce(steps, axis=1), counts
    return Symptoms(episodes_of(series, kind=SPIKE, first=cell, **columns), np.stack(habits))


def spikes(found: Symptoms) -> np.ndarray:
    """Keep the peaks that are also high for the series' peers."""
    highest, usual, common, least, steps, counts = found.habits
    of_peers = _of_peers(highest[counts > 0])
    # With no peers to show how high noise gets, the series' own must stand in.
    usual = np.maximum(common, of_peers * 2 / 3) if of_peers else 1.5 * usual
    usual = np.fmax(np.maximum(usual, _of_peers(steps[np.isfinite(steps)])), least)
    return episodes.join([found.beyond(usual)], _LONGEST_SPIKE)


def _running_medians(values: np.ndarray) -> np.ndarray:
    """The median of every seven cells, from those before the first to those after the last."""
    padded = np.pad(values, ((0, 0), (_SIDE, _SIDE)), constant_values=np.nan)
    flat = np.append(padded, np.full(_SIDE - 1, np.nan))
    ordered = [flat[lag : lag + padded.size] for lag in range(_SIDE)]
    gaps = reduce(np.add, (np.isnan(own).view(np.int8) for own in ordered))
    for low, high in _SORTS_SEVEN:  # gaps go last
        pair = ordered[low], ordered[high]
        ordered[low], ordered[high] = np.fmin(*pair), np.maximum(*pair)
    medians, at = ordered[_SIDE // 2], np.flatnonzero(gaps)
    least = np.stack([own[at] for own in ordered[: _SIDE // 2 + 1]])
    count, column = _SIDE - gaps[at], np.arange(len(at))
    medians[at] = (least[np.maximum(count - 1, 0) // 2, column] + least[count // 2, column]) / 2
    return medians.reshape(padded.shape)[:, : 1 - _SIDE]


def _longest_and_usual(series: np.ndarray, size: np.ndarray, count: int) -> np.ndarray:
    """Each series' longest and usual run, from the sizes of all. The usual is at least 1."""
    keys = np.append(np.sort(series << 32 | size), -1)
    ends = np.cumsum(np.bincount(series, minlength=count))
    found = keys[np.maximum(ends - 1 - np.array([[0], [_RUNS_IGNORED]]), -1)]
    sizes = np.where(found >> 32 == np.arange(count), found & 0xFFFFFFFF, 0)
    return np.maximum(sizes, [[0], [1]])


def _of_peers(sizes: np.ndarray) -> float:
    return float(np.median(sizes)) if len(sizes) >= LEAST_PEERS else 0.0
