"""What is usual for each series or region, from summaries of the blocks before the current one.

Each class is fed consecutive slabs of (cells, columns), and answers with a row per block.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcube.mining.anomalies.arrays import MAD_PER_SIGMA, Ranked, in_blocks, median

BLOCK = 16
CENTRE_BLOCKS = 48
SPREAD_BLOCKS = 96
DRIFT_BLOCKS = 8
_BLOCKS_PER_SEGMENT = 8
_PEAKS_IGNORED = 2
_LEAST_MOVERS = 3


class Trail:
    """Keeps the last rows of one slab for the next."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._kept: np.ndarray | None = None

    def extended(self, rows: np.ndarray) -> np.ndarray:
        if self._kept is None:
            self._kept = np.full((self._length, rows.shape[1]), np.nan)
        joined = np.concatenate([self._kept, rows])
        self._kept = joined[-self._length :].copy()
        return joined

    def before(self, rows: np.ndarray) -> np.ndarray:
        """(rows, columns, length): the rows ahead of each."""
        by_column = np.ascontiguousarray(self.extended(rows)[:-1].T)
        return sliding_window_view(by_column, self._length, axis=1).transpose(1, 0, 2)


class Centres:
    """Each series' median. What all series share is taken out first and its median put back, so
    that one which missed the night is not thought to run warm."""

    def __init__(self) -> None:
        self._last, self._levels = Trail(1), Trail(CENTRE_BLOCKS)
        self._moves = Trail(CENTRE_BLOCKS)

    def of(self, values: np.ndarray) -> np.ndarray:
        levels = median(in_blocks(values, BLOCK))
        moves = median(np.diff(self._last.extended(levels), axis=0))
        shared = np.nancumsum(self._moves.before(moves[:, None]), axis=-1)
        past = self._levels.before(levels)
        shared[np.isnan(past).all(axis=1, keepdims=True)] = np.nan
        return median(past - (shared - median(shared)[..., None]))


class Resolutions:
    """Each series' smallest step. One that never moved takes that of the others, or 0."""

    def __init__(self) -> None:
        self._steps = Trail(SPREAD_BLOCKS)

    def of(self, values: np.ndarray) -> np.ndarray:
        steps = np.diff(np.sort(in_blocks(values, BLOCK), axis=-1), axis=-1)
        steps[steps == 0] = np.nan
        own = np.fmin.reduce(self._steps.before(np.fmin.reduce(steps, axis=-1)), axis=-1)
        movers = Ranked(own)
        others = np.where(movers.count >= _LEAST_MOVERS, movers.median, 0)
        return np.where(np.isnan(own), others[:, None], own)


class Drifts:
    """How far each column tends to move in `DRIFT_BLOCKS` blocks, as a standard deviation."""

    def __init__(self) -> None:
        self._levels, self._moves = Trail(DRIFT_BLOCKS), Trail(SPREAD_BLOCKS)

    def of(self, values: np.ndarray) -> np.ndarray:
        levels = self._levels.extended(median(in_blocks(values, BLOCK)))
        moves = np.abs(levels[DRIFT_BLOCKS:] - levels[:-DRIFT_BLOCKS])
        return median(self._moves.before(moves)) / MAD_PER_SIGMA


@dataclass(frozen=True)
class Usual:
    spread: np.ndarray
    """A robust standard deviation about 0."""
    reach: np.ndarray
    """A size that was reached on three separate occasions."""
    count: np.ndarray


class Spreads:
    def __init__(self) -> None:
        self._sizes, self._peaks, self._counts = (Trail(SPREAD_BLOCKS) for _ in range(3))

    def of(self, departures: np.ndarray) -> Usual:
        blocks = np.abs(np.ascontiguousarray(in_blocks(departures, BLOCK)))
        counts = BLOCK - np.isnan(blocks).sum(axis=-1)
        # The median of a root mean square of n normal values falls short by about 1 / 3n.
        sizes = np.sqrt(np.nansum(blocks**2, axis=-1) / counts) / (1 - 1 / (3 * counts))
        peaks = self._peaks.before(np.fmax.reduce(blocks, axis=-1))
        segments = peaks[..., ::_BLOCKS_PER_SEGMENT]
        for place in range(1, _BLOCKS_PER_SEGMENT):
            segments = np.fmax(segments, peaks[..., place::_BLOCKS_PER_SEGMENT])
        totals = np.nancumsum(self._counts.extended(counts), axis=0)
        totals = np.concatenate([np.zeros_like(totals[:1]), totals[:-1]])
        return Usual(
            median(self._sizes.before(sizes)),
            Ranked(segments).highest(_PEAKS_IGNORED),
            totals[SPREAD_BLOCKS:] - totals[:-SPREAD_BLOCKS],
        )
