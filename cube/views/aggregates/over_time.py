"""Aggregates that go by the time between readings: a counter's growth, and values that hold."""

from dataclasses import dataclass

import numpy as np

from streamcube.cube.store.runs import Runs
from streamcube.cube.views import scanning, traces
from streamcube.cube.views.aggregates import Accumulator, Fieldwise, SlottedValues, State, aggregate
from streamcube.cube.views.cells import CellContext, previous_rows
from streamcube.reduction.arrays import read_only


@dataclass(frozen=True)
class Trace(Accumulator):
    """One series' course through a pane. See `traces`."""

    rollover: float = 0.0

    fields = ("t0", "v0", "t1", "v1", "t2", "v2", "t3", "v3", "growth", "area", "low", "high")

    def from_values(self, values: SlottedValues) -> np.ndarray:
        return self.of_readings(
            values.slots, values.size, values.readings.time, values.readings.value
        )

    def of_readings(
        self, slots: np.ndarray, size: int, time: np.ndarray, value: np.ndarray
    ) -> np.ndarray:
        states = np.zeros((size, self.width))
        traces.absorb(slots, read_only(time), read_only(value, float), self.rollover, states)
        return states

    def absorb_runs(  # type: ignore[override]
        self, runs: Runs, slots: scanning.Slots, bounds: tuple[float, float], states: np.ndarray
    ) -> None:
        if bounds != (-np.inf, np.inf):
            runs = runs.keeping((runs.values >= bounds[0]) & (runs.values <= bounds[1]))
        traces.absorb_runs(*runs, slots.edges, slots.group_of, slots.width, self.rollover, states)

    def merge_slots(self, slots: np.ndarray, size: int, states: np.ndarray) -> np.ndarray:
        merged = np.zeros((size, self.width))
        traces.merge_slots(slots, read_only(states), self.rollover, merged)
        return merged

    def shared_out(
        self,
        states: np.ndarray,
        group: np.ndarray,
        edges: np.ndarray,
        *,
        is_counter: bool,
        awaits: bool,
    ) -> np.ndarray:
        """The `Share` of each pane between `edges`, and of each group up to the highest.

        If it `awaits` a counter's next reading, it takes a last fall for a lone low reading.
        """
        width, previous = int(group.max(initial=0)) + 1, previous_rows(group)
        following = np.full(len(states) + 1, np.inf if awaits else np.nan)
        following[previous] = states[:, traces.V0]
        shares = np.zeros((len(edges) - 1, width, Share().width))
        edges, last = scanning.enclosed(edges), np.full((width, 3), np.nan)
        traces.share_out(states, group, following, edges, is_counter, self.rollover, last, shares)
        return shares


class Share(Fieldwise):
    """A pane's part of the steps between readings, and the seconds of it that those cover."""

    fields = ("readings", "amount", "seconds", "low", "high")
    merges = (np.add, np.add, np.add, np.minimum, np.maximum)


@aggregate("increase", Trace(), across="sum", shares="steps")
def increase(state: State, cell: CellContext) -> np.ndarray:
    """A counter's growth."""
    return np.where(state.seconds > 0, state.amount, np.nan)


@aggregate("rate", Trace(), across="sum", shares="steps", keeps_unit=False)
def rate(state: State, cell: CellContext, per: float = 1.0) -> np.ndarray:
    """A counter's growth per second."""
    return np.where(state.seconds > 0, state.amount / (state.seconds / per), np.nan)


@aggregate("integral", Trace(), across="sum", shares="levels", keeps_unit=False)
def integral(state: State, cell: CellContext) -> np.ndarray:
    """The sum of each value times the seconds until the next reading."""
    return increase(state, cell)


@aggregate("time_mean", Trace(), across="mean", shares="levels")
def time_mean(state: State, cell: CellContext) -> np.ndarray:
    """The mean, with each value weighted by the time until the next reading."""
    mean = np.where(state.seconds > 0, state.amount / state.seconds, state.low)
    return np.asarray(np.clip(mean, state.low, state.high))  # a constant is not rounded
