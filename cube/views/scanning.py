"""Kernels that walk readings through the panes of time, mostly a whole run at once.

Panes lie between `edges`. The first and the last hold the times that are not wanted.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamcube.cube.store.runs import Runs
from streamcube.cube.timeline.spans import FOREVER
from streamcube.cube.views.kernels import FIRST, SUM, merge_state
from streamcube.reduction import simd
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry, helper
from streamcube.reduction.summation import two_sum

_LANES, _LEAST_FOR_LANES = 4, 16
_load, _, _spread = simd.vectors(np.float64, _LANES, step=_LANES)


def locate(edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each time, all of which must lie within `edges`, the edge that it follows."""
    panes = np.empty(len(times), np.int64)
    _locate(enclosed(edges), read_only(times), panes)
    return panes


class Slots(NamedTuple):
    """Where readings go: to the state of their pane and group, at `pane * width + group`."""

    edges: np.ndarray
    """As `enclosed` gives them."""
    group_of: np.ndarray
    position: np.ndarray
    width: int


def absorb_runs(
    kernel: int, runs: Runs, slots: Slots, bounds: tuple[float, float], states: np.ndarray
) -> None:
    """Merge the values within `bounds` into their states."""
    _absorb_runs(kernel, *runs, *slots, *map(float, bounds), states)


def scatter_runs(
    runs: Runs, edges: np.ndarray, row_of: np.ndarray, bounds: tuple[float, float], into: np.ndarray
) -> bool:
    """Write each value within `bounds` to its series' row, unless that is -1, at its pane.

    Gives up, returning False, at a cell that is not NaN.
    """
    check_series(runs, row_of)
    if into.shape[1] != len(edges) - 1:
        raise ValueError(f"{into.shape[1]} columns do not suit {len(edges)} edges")
    row_of = read_only(row_of, np.int64)
    return bool(_scatter_runs(*runs, enclosed(edges), row_of, *map(float, bounds), into))


def enclosed(edges: np.ndarray) -> np.ndarray:
    return np.concatenate([[-FOREVER], edges, [FOREVER]])


def check_series(runs: Runs, of_series: np.ndarray) -> None:
    if len(runs.table) and runs.table[:, 0].max() >= len(of_series):
        raise ValueError("a chunk has a series that the cube lacks")


@helper
def pane_of(edges: np.ndarray, time: int, near: int) -> int:
    """Find a time's pane. Times mostly rise, so `near` and the next are tried first."""
    if time >= edges[near]:
        if time < edges[near + 1]:
            return near
        if time < edges[near + 2]:
            return near + 1
    pane, stop = 0, len(edges) - 1
    while stop - pane > 1:
        middle = (pane + stop) >> 1
        if edges[middle] <= time:
            pane = middle
        else:
            stop = middle
    return pane


@entry
def _locate(edges: np.ndarray, times: np.ndarray, panes: np.ndarray) -> None:
    pane = np.int64(0)
    for row in range(len(times)):
        pane = pane_of(edges, times[row], pane)
        panes[row] = pane - 1


@entry
def _scatter_runs(
    runs: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    row_of: np.ndarray,
    low: float,
    high: float,
    into: np.ndarray,
) -> bool:
    stop, pane = 0, np.int64(0)
    for run in range(len(runs)):
        time, step, row = runs[run, 1], runs[run, 2], row_of[runs[run, 0]]
        start, stop = stop, stop + runs[run, 3]
        if row < 0:
            continue
        cells = into[row]
        for value in values[start:stop]:
            pane = pane_of(edges, time, pane)
            if 0 < pane <= len(cells) and low <= value <= high:
                if not math.isnan(cells[pane - 1]):
                    return False
                cells[pane - 1] = value
            time += step
    return True


@helper
def _add_values(into: np.ndarray, row: int, values: np.ndarray, low: float, high: float) -> None:
    """Add values to a sum as `merge_state` would, with the state held in registers."""
    count, total, lost = 0, into[row, 1], into[row, 2]
    if low == -math.inf and high == math.inf and len(values) >= _LEAST_FOR_LANES:
        totals, losses = _sum_in_lanes(values)
        for lane in range(_LANES):
            total, lost = two_sum(total, lost + simd.lane(losses, lane), simd.lane(totals, lane))
        count = len(values) // _LANES * _LANES
        if not math.isfinite(total + lost):  # a lane can overflow where the whole does not
            count, total, lost = 0, into[row, 1], into[row, 2]
    for place in range(np.uint64(count), np.uint64(len(values))):
        if low <= values[place] <= high:
            total, lost = two_sum(total, lost, values[place])
            count += 1
    into[row, 0], into[row, 1], into[row, 2] = into[row, 0] + count, total, lost


@helper
def _sum_in_lanes(values: np.ndarray) -> tuple[Any, Any]:
    """Sum as many values as fill the SIMD lanes evenly."""
    total = lost = _spread(0.0)
    for row in range(len(values) // _LANES):
        total, lost = two_sum(total, lost, _load(values, row))
    return total, lost


@entry
def _absorb_runs(
    kernel: int,
    runs: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    group_of: np.ndarray,
    position: np.ndarray,
    width: int,
    low: float,
    high: float,
    states: np.ndarray,
) -> None:
    stop, pane = 0, np.int64(0)
    for run in range(len(runs)):
        series, time, step = runs[run, 0], runs[run, 1], runs[run, 2]
        row, stop, group = stop, stop + runs[run, 3], group_of[series]
        while row < stop and group >= 0:
            pane = pane_of(edges, time, pane)
            count, edge = stop - row, edges[pane + 1]
            if time + (count - 1) * step >= edge:
                count = 1 if time + step >= edge else (edge - time + step - 1) // step
            if 0 < pane < len(edges) - 2:
                slot, own = (pane - 1) * width + group, values[row : row + count]
                if kernel == SUM:
                    _add_values(states, slot, own, low, high)
                else:
                    _merge_values(
                        kernel, states, slot, own, low, high, time, step, position[series]
                    )
            row, time = row + count, time + count * step


@helper
def _merge_values(
    kernel: int,
    into: np.ndarray,
    row: int,
    values: np.ndarray,
    low: float,
    high: float,
    time: int,
    step: int,
    position: int,
) -> None:
    is_timed = kernel >= FIRST
    for value in values:
        if low <= value <= high:
            b, c = (float(time), float(position)) if is_timed else (0.0, 0.0)
            merge_state(kernel, into, row, 1.0, value, b, c)
        time += step
