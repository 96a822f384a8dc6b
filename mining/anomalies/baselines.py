"""Computes what is usual for each series or region, from the blocks before the current one.

Arrays have a row per series or region, and a column per cell or per block.
"""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcube.mining.anomalies.statistics import (
    MAD_PER_SIGMA,
    SortedRows,
    by_blocks,
    delayed,
    in_blocks,
    median,
)
from streamcube.reduction.compiling import entry

BLOCK = 16
CENTRE_BLOCKS = 48
SPREAD_BLOCKS = 96
DRIFT_BLOCKS = 8
_BLOCKS_PER_SEGMENT = 8
_PEAKS_IGNORED = 2
_LEAST_MOVERS = 3


def levels_and_resolutions(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's median, and the smallest step in the blocks before it, if there was any."""
    blocks = SortedRows(in_blocks(values, BLOCK))
    steps = np.diff(blocks.values.ravel(), append=np.nan)
    steps[BLOCK - 1 :: BLOCK] = np.nan
    steps[steps == 0] = np.nan
    smallest = delayed(by_blocks(np.fmin, steps.reshape(values.shape), BLOCK), SPREAD_BLOCKS)
    return blocks.median, _sliding(np.fmin, smallest[:, :-1], SPREAD_BLOCKS)


def common_resolution(resolutions: np.ndarray) -> np.ndarray:
    """The median resolution of (blocks, series), for the series that never moved."""
    movers = SortedRows(resolutions)
    return np.where(movers.count >= _LEAST_MOVERS, movers.median, 0)


def shared_swings(moves: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """How far all series were above their median in earlier blocks: (blocks, CENTRE_BLOCKS).

    `moves` is the median change of level from one block to the next.
    """
    shared = np.nancumsum(_before(moves[None], CENTRE_BLOCKS)[0], axis=-1)
    shared[_before(heard[None], CENTRE_BLOCKS)[0] != 1] = np.nan
    return shared - median(shared)[:, None]


def centres(levels: np.ndarray, swings: np.ndarray) -> np.ndarray:
    """Each series' usual level: the median of its earlier blocks, less the shared swings.

    Without taking those out, a series that missed the night would seem to run warm.
    """
    return median(_before(levels, CENTRE_BLOCKS) - swings)


def drifts(values: np.ndarray) -> np.ndarray:
    """How far each row tends to move in `DRIFT_BLOCKS` blocks, as a standard deviation."""
    levels = median(in_blocks(values, BLOCK))
    moves = np.abs(levels - delayed(levels, DRIFT_BLOCKS)[:, :-DRIFT_BLOCKS])
    return _median_before(moves) / MAD_PER_SIGMA


def sizes(departures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's standard deviation about 0, and how many values it has."""
    squares, gaps = departures**2, np.isnan(departures)
    counts = BLOCK - by_blocks(np.add, gaps.view(np.int8), BLOCK).astype(np.int64)
    squares[gaps] = 0
    # The median of a root mean square of n normal values falls short by about 1 / 3n.
    return np.sqrt(in_blocks(squares, BLOCK).sum(axis=-1) / counts) / (1 - 1 / (3 * counts)), counts


class Baseline:
    """The size of departures from 0 in the `SPREAD_BLOCKS` blocks before each."""

    def __init__(self, departures: np.ndarray) -> None:
        self._departures = departures
        own, self._counts = sizes(departures)
        self.spread = _median_before(own)
        """A robust standard deviation."""

    @cached_property
    def reach(self) -> np.ndarray:
        """A size that was reached on three separate occasions."""
        peaks = delayed(by_blocks(np.fmax, np.abs(self._departures), BLOCK), SPREAD_BLOCKS)
        segments = _sliding(np.fmax, peaks[:, :-1], _BLOCKS_PER_SEGMENT)
        windows = sliding_window_view(segments, SPREAD_BLOCKS - _BLOCKS_PER_SEGMENT + 1, axis=1)
        return SortedRows(windows[..., ::_BLOCKS_PER_SEGMENT]).highest(_PEAKS_IGNORED)

    @cached_property
    def count(self) -> np.ndarray:
        totals = np.cumsum(self._counts, axis=1) - self._counts
        totals[:, SPREAD_BLOCKS:] -= totals[:, :-SPREAD_BLOCKS].copy()
        return totals


def _before(blocks: np.ndarray, length: int) -> np.ndarray:
    """(rows, blocks, length): the blocks ahead of each."""
    return sliding_window_view(delayed(blocks, length)[:, :-1], length, axis=1)


def _sliding(extreme: np.ufunc, values: np.ndarray, length: int) -> np.ndarray:
    """The least or greatest of every `length` consecutive columns."""
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        values, covered = extreme(values[:, :-step], values[:, step:]), covered + step
    return values


def _median_before(blocks: np.ndarray) -> np.ndarray:
    medians = np.empty(blocks.shape)
    _running_medians(np.ascontiguousarray(blocks), np.empty(SPREAD_BLOCKS), medians)
    return medians


@entry
def _running_medians(values: np.ndarray, held: np.ndarray, medians: np.ndarray) -> None:
    """Write the median of the `len(held)` columns before each. `held` keeps those in order."""
    for row in range(values.shape[0]):
        count = 0
        for column in range(values.shape[1]):
            middle = (held[(count - 1) >> 1] + held[count >> 1]) / 2
            medians[row, column] = middle if count else np.nan
            new = values[row, column]
            old = values[row, column - len(held)] if column >= len(held) else np.nan
            hole = count
            if old == old:
                hole = 0
                for place in range(count):
                    hole += held[place] < old
            elif new == new:
                count += 1
            else:
                continue
            # A gap moves the hole to the end, where it is dropped.
            while hole + 1 < count and not held[hole + 1] >= new:
                held[hole] = held[hole + 1]
                hole += 1
            while hole > 0 and held[hole - 1] > new:
                held[hole] = held[hole - 1]
                hole -= 1
            held[hole] = new
            count -= new != new
