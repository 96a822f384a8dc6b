"""Rounded ticks: what is left of expired readings whose trees would take too much room.

Each series' values in a block are a centre and whole numbers of a step, which is a power of two.
The step is as fine as the room allows. A tree of any accuracy can be taken of them, and the
largest distance of each series from its true values is added to every bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from streamcube.cube.store.trees import TickTable
from streamcube.reduction.hierarchy import keep_leaves

LEAST_BITS, MOST_BITS = 2, 50
_LEAST_EXPONENT = -1074
_VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Ticks:
    """A table of ticks without its gaps, one series after another."""

    times: np.ndarray
    series: np.ndarray
    forks: np.ndarray
    counts: np.ndarray
    values: np.ndarray
    lengths: np.ndarray
    slack: np.ndarray
    """For each series, how far its values may be from the means of its readings."""

    @classmethod
    def of(cls, table: TickTable) -> "Ticks":
        """Series with no reading are left out."""
        has_value = np.broadcast_to(table.counts > 0, table.values.shape).T
        lengths = has_value.sum(axis=1)
        keep = lengths > 0
        slack = np.zeros(len(keep)) if table.slack is None else table.slack
        # Readings that cancel within a tick leave rounding errors of their own size.
        slack = slack + (table.counts.max(axis=0) + 4.0) * np.finfo(float).eps * table.hidden_scale
        return cls(
            table.times,
            table.series[keep],
            keep_leaves(table.forks, keep),
            table.counts[:, keep],
            table.values.T[has_value],
            lengths[keep],
            slack[keep],
        )


class Rounder:
    """Rounds many tables at once, at one precision after another."""

    def __init__(self, tables: Sequence[Ticks]) -> None:
        values, lengths, slack = (
            np.concatenate([np.empty(0, kind), *(getattr(table, name) for table in tables)])
            for name, kind in (("values", float), ("lengths", np.int64), ("slack", float))
        )
        starts = np.cumsum(lengths) - lengths
        self._cuts = np.flatnonzero(np.diff(starts // _VALUES_AT_ONCE)) + 1
        by_series = (np.split(each, self._cuts) for each in (lengths, slack))
        self._batches = list(map(_Batch, np.split(values, starts[self._cuts]), *by_series))

    def bits_held(self) -> np.ndarray:
        """For each series, the fewest that leave its values as they are, to a float's precision."""
        return np.concatenate([batch.bits_held() for batch in self._batches])

    def columns(self, bits: int | np.ndarray) -> dict[str, np.ndarray]:
        """With about 2**bits steps to either side of a centre. `codes` has one for each value."""
        each = np.split(bits, self._cuts) if isinstance(bits, np.ndarray) else repeat(bits)
        found = list(map(_Batch.columns, self._batches, each))
        return {name: np.concatenate([own[name] for own in found]) for name in found[0]}


class _Batch:
    """Few enough series that the steps of rounding them take little memory."""

    def __init__(self, values: np.ndarray, lengths: np.ndarray, slack: np.ndarray) -> None:
        self._values, self._lengths, self._slack = values, lengths, slack
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._centres = _nearest_the_mean(self._values, self._starts, self._lengths)
        # Halves, so that no difference overflows.
        self._halves = self._values / 2 - self._centres.repeat(self._lengths) / 2
        self._exponents = np.frexp(self._largest(self._halves))[1] + 1

    def bits_held(self) -> np.ndarray:
        allowed = np.maximum(4 * np.spacing(self._largest(self._values)), self._slack / 1024)
        low, high = (np.full(len(allowed), bits) for bits in (LEAST_BITS, MOST_BITS))
        while (low < high).any():
            middle = (low + high) // 2
            is_enough = self._largest(self._coded(middle)[2]) <= allowed
            low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
        return high

    def columns(self, bits: int | np.ndarray) -> dict[str, np.ndarray]:
        starts, lengths = self._starts, self._lengths
        exponents, codes, missed = self._coded(bits)
        steps = np.diff(codes, prepend=0)
        steps[starts] = codes[starts]
        drifts = np.add.reduceat(np.abs(steps), starts) < np.add.reduceat(np.abs(codes), starts)
        codes = np.where(drifts.repeat(lengths), steps, codes)
        return {
            "centres": self._centres,
            "exponents": exponents,
            "drifts": drifts.astype(np.uint8),
            "slack": rounded_up(self._largest(missed) + self._slack, 6),
            "codes": (codes << 1) ^ (codes >> 63),  # so that small ones have empty upper bytes
        }

    def _coded(self, bits: int | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths = self._lengths
        exponents = np.maximum(self._exponents - bits, _LEAST_EXPONENT).astype(np.int32)
        codes = np.rint(np.ldexp(self._halves, 1 - exponents.repeat(lengths))).astype(np.int64)
        return exponents, codes, _rebuilt(self._centres, exponents, codes, lengths) - self._values

    def _largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(np.abs(values), self._starts)


def table_of(row: dict[str, np.ndarray], counts: np.ndarray) -> TickTable:
    """From one table's part of `Rounder.columns`."""
    has_value = np.broadcast_to(counts > 0, (len(row["times"]), len(row["series"]))).T
    lengths = has_value.sum(axis=1)
    codes = (row["codes"] >> 1) ^ -(row["codes"] & 1)
    starts, sums = np.cumsum(lengths) - lengths, np.cumsum(codes)
    sums -= (sums[starts] - codes[starts]).repeat(lengths)
    codes = np.where(row["drifts"].repeat(lengths), sums, codes)
    present = _rebuilt(row["centres"], row["exponents"], codes, lengths)
    values = np.full(has_value.shape, np.nan)
    values[has_value] = present
    baseline = np.add.reduceat(present / lengths.repeat(lengths), starts)
    shape = row["times"], row["series"], row["forks"], counts
    return TickTable(*shape, baseline, np.ascontiguousarray(values.T), 0.0, row["slack"])


def rounded_up(bounds: np.ndarray, bits: int) -> np.ndarray:
    """A bound needs few digits, and the others would not compress."""
    fractions, exponents = np.frexp(bounds)
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(np.ceil(np.ldexp(fractions, bits)), exponents - bits))


def _nearest_the_mean(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A centre that is one of the values keeps constants and whole numbers exact."""
    means = np.add.reduceat(values / lengths.repeat(lengths), starts)
    distances = np.abs(values / 2 - means.repeat(lengths) / 2)
    nearest = np.flatnonzero(~(distances > np.minimum.reduceat(distances, starts).repeat(lengths)))
    return np.asarray(values[nearest[nearest.searchsorted(starts)]])


def _rebuilt(
    centres: np.ndarray, exponents: np.ndarray, codes: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    half, largest = np.ldexp(codes, exponents.repeat(lengths) - 1), np.finfo(float).max
    with np.errstate(over="ignore"):
        return np.asarray((centres.repeat(lengths) + half + half).clip(-largest, largest))
