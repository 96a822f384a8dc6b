"""The aggregates that every exact cuboid serves. Their accumulators are compiled."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streamcube.cube.views import kernels, scanning
from streamcube.cube.views.aggregates import Accumulator, SlottedValues, State, aggregate
from streamcube.cube.views.cells import CellContext
from streamcube.reduction.arrays import read_only


@dataclass(frozen=True)
class Compiled(Accumulator):
    """An accumulator that is a case of `kernels.merge_state`."""

    kernel: ClassVar[int]
    needs_times = False

    @property
    def width(self) -> int:
        return kernels.WIDTH

    def columns(self, *, approximate: bool) -> tuple[str, ...]:
        return "count", *(field for field in self.fields if approximate or field != "error")

    def absorb_runs(self, *arguments: Any) -> None:  # type: ignore[override]
        scanning.absorb_runs(self.kernel, *arguments)

    def from_values(self, values: SlottedValues) -> np.ndarray:
        readings, errors, position, slots, size = values
        states, none = np.zeros((size, self.width)), np.empty(0)
        fields = (readings.value, none, none if errors is None else errors)
        if self.needs_times:
            fields = (readings.value, readings.time, position[readings.series])
        kernels.absorb(self.kernel, slots, *(read_only(field, float) for field in fields), states)
        return states

    def merge_slots(self, slots: np.ndarray, size: int, states: np.ndarray) -> np.ndarray:
        merged = np.zeros((size, self.width))
        kernels.merge_slots(self.kernel, slots, read_only(states), merged)
        return merged

    def merge_ranges(self, states: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Merge each range of rows. Both ends must only move forward."""
        partial, merged = (np.zeros((rows, self.width)) for rows in (len(states) + 1, len(starts)))
        kernels.merge_ranges(self.kernel, states, starts, stops, partial, merged)
        return merged


class Sum(Compiled):
    """A sum, what rounding took from it, and a bound on its error if it is approximate."""

    kernel, fields = kernels.SUM, ("sum", "sum_rest", "error")


class Spread(Compiled):
    """A sum, and the squared deviations from the mean."""

    kernel, fields = kernels.SPREAD, ("sum", "sum_rest", "squares")


class Min(Compiled):
    kernel, fields = kernels.MIN, ("min",)


class Max(Compiled):
    kernel, fields = kernels.MAX, ("max",)


class First(Compiled):
    """The earliest value. Its series' position in natural order settles ties."""

    kernel, fields = kernels.FIRST, ("first", "first_time", "first_series")
    needs_times = True


class Last(Compiled):
    kernel, fields = kernels.LAST, ("last", "last_time", "last_series")
    needs_times = True


BASIC = (Sum(), Spread(), Min(), Max(), First(), Last())


def _mean_error(state: State) -> np.ndarray:
    return np.asarray(state.error / state.count)


def _sum_error(state: State) -> np.ndarray:
    return np.asarray(state.error)


def _count_error(state: State) -> np.ndarray:
    """A cell with no bound may not exist at all."""
    return np.where(np.isinf(state.error), np.inf, 0.0)


@aggregate("mean", Sum(), error=_mean_error, keeps_lone_value=True)
def mean(state: State, cell: CellContext) -> np.ndarray:
    """The mean of the values."""
    means = np.empty(len(state.count))
    kernels.means(state.array, means)
    return means


@aggregate("sum", Sum(), error=_sum_error, keeps_lone_value=True)
def total(state: State, cell: CellContext) -> np.ndarray:
    """The sum of the values."""
    return np.where(np.isfinite(state.sum), state.sum + state.sum_rest, state.sum)


@aggregate("count", Sum(), error=_count_error, keeps_unit=False)
def count(state: State, cell: CellContext) -> np.ndarray:
    """The number of readings."""
    return np.asarray(state.count)


@aggregate("min", Min(), keeps_lone_value=True)
def minimum(state: State, cell: CellContext) -> np.ndarray:
    """The lowest value."""
    return np.asarray(state.min)


@aggregate("max", Max(), keeps_lone_value=True)
def maximum(state: State, cell: CellContext) -> np.ndarray:
    """The highest value."""
    return np.asarray(state.max)


@aggregate("std", Spread())
def deviation(state: State, cell: CellContext) -> np.ndarray:
    """The sample standard deviation."""
    return np.asarray(np.sqrt(variance(state, cell)))


@aggregate("var", Spread(), keeps_unit=False)
def variance(state: State, cell: CellContext) -> np.ndarray:
    """The sample variance."""
    return np.asarray(state.squares / np.where(state.count > 1, state.count - 1, np.nan))


@aggregate("first", First(), keeps_lone_value=True)
def first(state: State, cell: CellContext) -> np.ndarray:
    """The earliest value."""
    return np.asarray(state.first)


@aggregate("last", Last(), keeps_lone_value=True)
def last(state: State, cell: CellContext) -> np.ndarray:
    """The latest value."""
    return np.asarray(state.last)
