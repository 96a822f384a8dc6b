"""Order statistics that skip gaps, and a measure's cells a slab at a time."""

from collections.abc import Iterator

import numpy as np

from streamcube.mining.mined_view import Stretch

SLAB_VALUES = 1 << 20
MAD_PER_SIGMA = 0.6745
ROUNDING = 1e-12
"""Differences below this share of the values are taken for rounding."""
HIGHEST_SCORE = 1e6
"""Stands for a departure from what never varied."""


class Ranked:
    """Values in order along their last axis. A statistic of nothing but gaps is NaN."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = np.array(values, order="C")
        self._values.sort(axis=-1)
        self.count = values.shape[-1] - np.isnan(self._values).sum(axis=-1)

    def lowest(self, skip: np.ndarray | int) -> np.ndarray:
        place = np.maximum(np.minimum(skip, self.count - 1), 0)
        return np.take_along_axis(self._values, place[..., None], axis=-1)[..., 0]

    def highest(self, skip: np.ndarray | int) -> np.ndarray:
        return self.lowest(self.count - 1 - skip)

    @property
    def median(self) -> np.ndarray:
        return (self.lowest((self.count - 1) // 2) + self.lowest(self.count // 2)) / 2


def median(values: np.ndarray) -> np.ndarray:
    return Ranked(values).median


def in_blocks(values: np.ndarray, size: int) -> np.ndarray:
    """(cells, series) as (blocks, series, cells of a block)."""
    return values.reshape(-1, size, values.shape[1]).transpose(0, 2, 1)


def ratio(size: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """size / scale, kept finite where the scale is 0."""
    with np.errstate(all="ignore"):
        return np.where(size == 0, 0, np.clip(size / scale, -HIGHEST_SCORE, HIGHEST_SCORE))


def slabs(stretch: Stretch, block: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each slab's first position and (cells, series), padded with gaps to whole aligned blocks."""
    positions, series = stretch.positions, stretch.shape[0]
    length = block * max(1, SLAB_VALUES // (block * series))
    for first in range(positions.start // block * block, positions.stop, length):
        own = range(max(first, positions.start), min(first + length, positions.stop))
        values = np.full((-((first - own.stop) // block) * block, series), np.nan)
        values[own.start - first : own.stop - first] = stretch.within(own).read().T
        yield first, values
