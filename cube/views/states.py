"""Aggregate states by pane and group, and how values and finer states are gathered into them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views import scanning
from streamcube.cube.views.aggregates import Accumulator


@dataclass(frozen=True)
class States:
    """A row for each pane and group that has a reading."""

    time: np.ndarray
    """The start of each row's pane. Rows are sorted by this, then by group."""
    group: np.ndarray
    data: dict[Accumulator, np.ndarray]
    """The states of each accumulator, a row each."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: np.ndarray | slice) -> "States":
        data = {each: states[rows] for each, states in self.data.items()}
        return States(self.time[rows], self.group[rows], data)

    @classmethod
    def concat(cls, parts: Sequence["States"], accumulators: Iterable[Accumulator]) -> "States":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([np.empty(0, np.int64), *(part.time for part in parts)]),
            np.concatenate([np.empty(0, np.int32), *(part.group for part in parts)]),
            {
                each: np.concatenate([np.empty((0, each.width)), *(p.data[each] for p in parts)])
                for each in accumulators
            },
        )

    def merged(self, slots: np.ndarray, size: int) -> dict[Accumulator, np.ndarray]:
        return {each: each.merge_slots(slots, size, rows) for each, rows in self.data.items()}

    def within(self, span: Span) -> "States":
        return self[slice(*np.searchsorted(self.time, span))]


def gather(
    windows: Windows,
    time: np.ndarray,
    group: np.ndarray,
    fill: Callable[[np.ndarray, int], dict[Accumulator, np.ndarray]],
) -> States:
    """The states of rows, by pane and group. `fill` makes them from each row's slot, of so many.

    Every pane and group has a slot if the rows are dense, else only those in use.
    """
    panes, slots = _panes(windows, time)
    width = int(group.max(initial=0)) + 1
    slots *= width
    slots += group
    if len(panes) * width <= 2 * len(time) + 1024:
        return _used(panes, width, fill(slots, len(panes) * width), None)
    keys, slots = np.unique(slots, return_inverse=True)
    return _used(panes, width, fill(slots, len(keys)), keys)


def of_grid(panes: np.ndarray, data: dict[Accumulator, np.ndarray]) -> States:
    """The states that were given anything, from (panes, groups, fields) arrays."""
    width = next(iter(data.values())).shape[1]
    rows = {each: grid.reshape(-1, each.width) for each, grid in data.items()}
    return _used(panes, width, rows, None)


def _used(
    panes: np.ndarray, width: int, data: dict[Accumulator, np.ndarray], keys: np.ndarray | None
) -> States:
    counts = next(iter(data.values()))[:, 0]
    used = np.flatnonzero(counts)
    if len(used) < len(counts):
        data = {each: states.take(used, axis=0) for each, states in data.items()}
    keys = used if keys is None else keys[used]
    pane = keys // width
    return States(panes[pane], (keys - pane * width).astype(np.int32), data)


def join(parts: Iterable[States], accumulators: Sequence[Accumulator]) -> States:
    """Join parts that follow one another in time, and may share a pane with their neighbours."""
    held: list[States] = []
    for part in parts:
        if len(part) and held and held[-1].time[-1] == part.time[0]:
            last, shared = held.pop(), Span(int(part.time[0]), int(part.time[0]) + 1)
            tail, head = last.within(shared), part.within(shared)
            held += [last[: -len(tail)]] if len(tail) < len(last) else []
            both = States.concat([tail, head], accumulators)
            groups, slots = np.unique(both.group, return_inverse=True)
            held.append(States(both.time[: len(groups)], groups, both.merged(slots, len(groups))))
            part = part[len(head) :]
        if len(part):
            held.append(part)
    return States.concat(held, accumulators)


def _panes(windows: Windows, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts of some panes, and which of them holds each time."""
    if not len(time):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    span = Span(int(time.min()), int(time.max()) + 1)
    if (span.stop - span.start) // windows.grid.step.nominal > len(time) + 1024:
        return np.unique(windows.pane_start(time), return_inverse=True)
    starts = windows.pane_starts(span)
    return starts, scanning.locate(np.append(starts, span.stop), time)
