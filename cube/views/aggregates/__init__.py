"""Aggregates, each declared in one file here: an accumulator, and a function that finishes it.

An accumulator absorbs readings into states and merges them. One merge serves time, the hierarchy,
chunks and cuboids. The finish then makes a cell's value of its state.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from streamcube.cube.errors import unknown
from streamcube.cube.formulas.evaluation import padded
from streamcube.cube.registry import Registry
from streamcube.cube.store.readings import Readings
from streamcube.cube.views.cells import CellContext, Errors

State = SimpleNamespace
"""Many states at once: an array for `count` and for each field, and all of them as `array`."""
Fields = tuple[Any, ...]
"""For each field of many states, an array or a constant."""


class SlottedValues(NamedTuple):
    """Values to absorb, each with the one of `size` slots that it goes to."""

    readings: Readings
    errors: Errors
    position: np.ndarray
    """Each series' place in natural order."""
    slots: np.ndarray
    size: int


@dataclass(frozen=True)
class Accumulator:
    """A kind of state. Give its `fields`, `absorb` and `merge`; the rest follows from them.

    States are the rows of a float array: a count of readings, then the fields. A count of NaN
    marks a state that was lost when expired series were deleted or relabelled.
    """

    fields: ClassVar[tuple[str, ...]]
    is_mergeable: ClassVar[bool] = True
    """If not, a state is made of all of a cell's values at once."""
    needs_times: ClassVar[bool] = True
    """Whether it matters where in their ticks the readings lie."""
    absorb_runs: ClassVar[Callable[..., None] | None] = None
    """A quicker `from_values` for stored runs of readings, called as `scanning.absorb_runs` is."""

    def absorb(self, time: np.ndarray, value: np.ndarray) -> Fields:
        """The fields of single readings. Times are microseconds."""
        raise NotImplementedError

    def merge(self, earlier: State, later: State) -> Fields:
        """The fields of two states taken together. Neither is empty."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return 1 + len(self.fields)

    def columns(self, *, approximate: bool) -> tuple[str, ...]:
        """What a cuboid calls the count and the fields."""
        return "count", *(f"{type(self).__name__.lower()}_{field}" for field in self.fields)

    def named(self, states: np.ndarray) -> State:
        return State(array=states, **dict(zip(("count", *self.fields), states.T, strict=False)))

    def from_values(self, values: SlottedValues) -> np.ndarray:
        """The state of each slot."""
        order = np.argsort(values.readings.time, kind="stable")
        fields = self.absorb(values.readings.time[order], values.readings.value[order])
        return self.merge_slots(
            values.slots[order], values.size, _rows(np.ones(len(order)), fields)
        )

    def from_ranges(self, values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The state of each range of values. Only one that is not mergeable needs this."""
        raise NotImplementedError

    def merge_slots(self, slots: np.ndarray, size: int, states: np.ndarray) -> np.ndarray:
        """Merge states, which are in time order, into each of `size` slots."""
        order = np.argsort(slots, kind="stable")
        edges = np.searchsorted(slots[order], np.arange(size + 1))
        return self.merge_ranges(states[order], edges[:-1], edges[1:])

    def merge_ranges(self, states: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Merge each range of rows, by climbing a segment tree from both of its ends."""
        left, right = np.zeros((2, len(starts), self.width))
        while (is_open := starts < stops).any():
            odd = is_open & (starts % 2 == 1)
            left[odd] = self._merge_rows(left[odd], states[starts[odd]])
            odd = is_open & (stops % 2 == 1)
            right[odd] = self._merge_rows(states[stops[odd] - 1], right[odd])
            starts, stops = (starts + 1) // 2, stops // 2
            states = self._merge_rows(states[:-1:2], states[1::2])
        return self._merge_rows(left, right)

    def _merge_rows(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            fields = self.merge(self.named(earlier), self.named(later))
        merged = _rows(earlier[:, 0] + later[:, 0], fields)
        return np.where(earlier[:, :1] == 0, later, np.where(later[:, :1] == 0, earlier, merged))


class Fieldwise(Accumulator):
    """An accumulator whose fields each merge by a ufunc, in any order."""

    merges: ClassVar[tuple[np.ufunc, ...]]

    def merge(self, earlier: State, later: State) -> Fields:
        pairs = zip(self.merges, earlier.array.T[1:], later.array.T[1:], strict=True)
        return tuple(merge(one, other) for merge, one, other in pairs)

    def merge_slots(self, slots: np.ndarray, size: int, states: np.ndarray) -> np.ndarray:
        merged = np.zeros((self.width, size))
        for merge, into, field in zip((np.add, *self.merges), merged, states.T, strict=True):
            if merge.identity is None:
                into[slots] = field
            merge.at(into, slots, np.ascontiguousarray(field))
        return np.ascontiguousarray(merged.T)


def _rows(counts: np.ndarray, fields: Fields) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(counts, *fields))


Finish = Callable[[State, CellContext], np.ndarray]


@dataclass(frozen=True)
class Aggregate:
    name: str
    accumulator: Accumulator
    finish: Finish
    """The values of cells, from their states. Its docstring is the aggregate's help."""
    across: str | None = None
    """For states that merge only along one series: the aggregate that combines series' values."""
    needs_previous: bool = False
    """Whether `finish` is given each series' last reading before the cell. Set `across` too."""
    shares: Literal["steps", "levels"] | None = None
    """For a `Trace`: what is shared among the cells between two readings. `finish` gets those."""
    error: Callable[[State], np.ndarray] | None = None
    """A bound on the error of the values. Without one, approximate views refuse the aggregate."""
    keeps_unit: bool = True
    keeps_lone_value: bool = False
    """Whether a cell with one reading has that reading's value."""
    variant: Callable[[str], "Aggregate | None"] | None = None
    """Finds others of its family by name, as p95 does p99.9."""

    def __post_init__(self) -> None:
        if (self.needs_previous or self.shares) and not self.across:
            raise ValueError(f"{self.name!r} looks past its cells: set across.")

    def finished(
        self,
        states: np.ndarray,
        context: CellContext,
        *,
        approximate: bool,
        held_as: Accumulator | None = None,
    ) -> tuple[np.ndarray, Errors]:
        """The cells' values, and their bounds if they are approximate and it has any."""
        state = (held_as or self.accumulator).named(states)
        with np.errstate(all="ignore"):
            value = np.ascontiguousarray(self.finish(state, context), float)
            return value, padded(self.error(state), value) if approximate and self.error else None

    @property
    def description(self) -> str:
        return inspect.getdoc(self.finish) or ""


F = TypeVar("F", bound=Finish)
AGGREGATES = Registry[Aggregate](__name__)


def aggregate(name: str, accumulator: Accumulator, **options: Any) -> Callable[[F], F]:
    """Declare an aggregate by its finish. The options are the other fields of `Aggregate`."""

    def declare(finish: F) -> F:
        AGGREGATES.add(name, Aggregate(name, accumulator, finish, **options))
        return finish

    return declare


def aggregate_called(name: Any, argument: str = "agg") -> Aggregate:
    if isinstance(name, str):
        if name in AGGREGATES:
            return AGGREGATES[name]
        for each in AGGREGATES.values():
            if each.variant and (found := each.variant(name)):
                return found
    raise unknown(argument, name, AGGREGATES)
