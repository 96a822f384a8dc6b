"""Which readings a view is about."""

import keyword
import numbers
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.arguments import listed, number
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.names import folded
from streamcube.cube.patterns import Regex
from streamcube.cube.series import Named
from streamcube.cube.specs import specification
from streamcube.cube.store.members import in_any
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.slices import MovingSpan, slice_text
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite
from streamcube.reduction.hierarchy import natural_key

Choice = tuple[str | Regex, ...]
Condition = tuple[str, Choice]
specification("moving")(MovingSpan)


@specification("selection")
@dataclass(frozen=True)
class Selection:
    measures: tuple[str, ...] | None = None
    """None is every measure that `matching` allows, also those that come later."""
    span: Span = ALWAYS
    include: tuple[Condition, ...] = ()
    """A series must meet all of these, and none of `exclude`."""
    exclude: tuple[Condition, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    matching: Choice = ()
    moving: MovingSpan | None = None
    """If `span` moves with the clock: what it stands for."""

    @classmethod
    def of_measures(cls, snapshot: Snapshot, given: Any) -> "Selection":
        measures = listed(given)
        if not measures:
            raise StreamCubeError("Name at least one measure, or use cube.sel() for all of them.")
        choice = tuple(dict.fromkeys(_measure_called(snapshot, name) for name in measures))
        names = tuple(name for name in choice if isinstance(name, str))
        return cls(names) if names == choice else cls(matching=choice)

    def narrowed(self, snapshot: Snapshot, exclude: Any, labels: Mapping[str, Any]) -> "Selection":
        if exclude is not None and not isinstance(exclude, Mapping):
            raise StreamCubeError(
                f"exclude must be a dict such as {{'room': [...]}}, not {exclude!r}."
            )
        return replace(
            self,
            include=self.include + conditions(snapshot, labels),
            exclude=self.exclude + conditions(snapshot, exclude or {}, excluding=True),
        )

    def within(self, span: MovingSpan) -> "Selection":
        span &= self.moving or MovingSpan(self.span, ALWAYS)
        return replace(self, span=span.current(), moving=span if span.moves else None)

    def bounded(self, minimum: Any, maximum: Any) -> "Selection":
        low = -np.inf if minimum is None else number("min", minimum)
        high = np.inf if maximum is None else number("max", maximum)
        if low > high or low == np.inf or high == -np.inf:
            raise StreamCubeError(f"No value lies from min={minimum} to max={maximum}.")
        low, high = max(low, self.bounds[0]), min(high, self.bounds[1])
        return replace(
            self, minimum=None if low == -np.inf else low, maximum=None if high == np.inf else high
        )

    @property
    def bounds(self) -> tuple[float, float]:
        low = -np.inf if self.minimum is None else self.minimum
        return low, np.inf if self.maximum is None else self.maximum

    @property
    def filters_values(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    def passes(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.bounds[0]) & (values <= self.bounds[1])

    def filtered(self, readings: Readings) -> Readings:
        return readings.keeping(self.passes(readings.value)) if self.filters_values else readings

    def measures_in(self, snapshot: Snapshot) -> list[str]:
        """The selected measures that the cube stores. A table's may have been deleted since."""
        return self.among(snapshot.measures)

    def among(self, known: Collection[str]) -> list[str]:
        if self.matching:
            names = pa.array(known, pa.string())
            return list(names.filter(chosen_among(names, self.matching)).to_pylist())
        return list(known) if self.measures is None else [m for m in self.measures if m in known]

    def takes(self, measure: str) -> bool:
        """Whether it selects a measure, which the cube need not have."""
        if self.matching:
            return bool(chosen_among(pa.array([measure]), self.matching)[0])
        return self.measures is None or measure in self.measures

    def series_in(self, snapshot: Snapshot) -> np.ndarray:
        """Which series have the labels asked for, and one of the measures."""
        members = (snapshot.measures[name].members for name in self.measures_in(snapshot))
        return np.asarray(in_any(members, len(snapshot.series)) & self.labelled_in(snapshot))

    def labelled_in(self, snapshot: Snapshot) -> np.ndarray:
        if not self.include and not self.exclude:
            return np.ones(len(snapshot.series), dtype=bool)
        chosen = np.zeros(len(snapshot.series), dtype=bool)
        for first, part in snapshot.series.parts_with(_named(self.include)):
            own = chosen[first : first + len(part)]
            own[:] = True
            for label, values in self.include:
                own &= chosen_among(part.column(label), values)
            for label, values in self.exclude:
                own &= ~chosen_among(part.column(label), values)
        return chosen

    def span_in(self, snapshot: Snapshot, measure: str) -> Span:
        """The span, with each end moved to a tick's edge where that passes no reading."""
        ticks, latest = snapshot.schema.ticks, snapshot.measures[measure].latest_offset
        start, stop = (
            ticks.ceil(end) if is_finite(end) and end - ticks.floor(end) > latest else end
            for end in self.span
        )
        return Span(start, stop)

    def __str__(self) -> str:
        text = "cube"
        if measures := self.measures or self.matching:
            text += f"[{measures[0]!r}]" if len(measures) == 1 else f"[{list(measures)}]"
        kept = [_keyword(label, _shown(values)) for label, values in self.include]
        kept += [f"exclude={{{label!r}: {_shown(values)}}}" for label, values in self.exclude]
        if self.span != ALWAYS:
            kept.insert(0, f"time={self.moving or slice_text(self.span)}")
        if kept or not measures:
            text += f".sel({', '.join(kept)})"
        if self.filters_values:
            text += f".where(min={self.minimum}, max={self.maximum})"
        return text


def _keyword(name: str, value: str) -> str:
    """An argument of a call. A label may be called "k8s.pod" or "class"."""
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return f"{name}={value}" if is_plain else f"**{{{name!r}: {value}}}"


def _measure_called(snapshot: Snapshot, name: Any) -> str | Regex:
    """Find a measure by name or pattern. Case and spaces need not match a file's header."""
    if isinstance(name, re.Pattern):
        if not Regex.of(name).matches(pa.array(snapshot.measure_names, pa.string())).any():
            raise _no_match("measure", name, snapshot.measure_names)
        return Regex.of(name)
    if isinstance(name, str):
        if name in snapshot.measure_names:
            return name
        alike = [measure for measure in snapshot.measure_names if folded(measure) == folded(name)]
        if len(alike) == 1:
            return alike[0]
    raise unknown("measure", name, snapshot.measure_names)


def conditions(
    snapshot: Snapshot, labels: Mapping[str, Any], *, excluding: bool = False
) -> tuple[Condition, ...]:
    """Make conditions of labels, checking that the cube has each name and value.

    A pattern must match something too, unless it only excludes.
    """
    found = []
    for name, given in labels.items():
        label = snapshot.series.label_called(name)
        values = tuple(
            Regex.of(value) if isinstance(value, re.Pattern) else label_text(label, value)
            for value in listed(given)
        )
        lacking = tuple(each for each in values if isinstance(each, str) or not excluding)
        for first, part in snapshot.series.parts_with(_named([(label, values)])):
            column, in_use = part.column(label), snapshot.in_use[first : first + len(part)]
            if not (lacking := _unmatched(lacking, column, in_use)):
                break
        else:
            known, value = (
                _in_order(snapshot.series.column(label).filter(snapshot.in_use)),
                lacking[0],
            )
            if isinstance(value, str):
                raise unknown(label, value, known)
            raise _no_match(label, value.compiled(), known)
        found.append((label, values))
    return tuple(found)


def _unmatched(choice: Choice, column: pa.Array, in_use: np.ndarray) -> Choice:
    chosen = chosen_among(column, choice) & in_use
    if len(choice) == 1:
        return () if chosen.any() else choice
    matched = pc.unique(column.filter(chosen))
    texts = set(matched.fill_null("").to_pylist())
    return tuple(
        each
        for each in choice
        if not (each in texts if isinstance(each, str) else each.matches(matched).any())
    )


def _named(conditions: Iterable[Condition]) -> list[Named]:
    """Those that an index can look up: with no pattern."""
    return [
        (label, texts)
        for label, values in conditions
        if len(texts := [each for each in values if isinstance(each, str)]) == len(values)
    ]


def chosen_among(texts: pa.Array, choice: Choice) -> np.ndarray:
    """Which texts match a choice. A label that a series lacks counts as the empty one."""
    plain = [each for each in choice if isinstance(each, str)]
    filled = texts.fill_null("") if texts.null_count else texts
    if len(plain) == 1:
        is_plain = pc.equal(filled, pa.scalar(plain[0], pa.string()))
    else:
        is_plain = pc.is_in(filled, pa.array(plain, pa.string()))
    chosen = is_plain.to_numpy(zero_copy_only=False)
    for each in choice:
        if isinstance(each, Regex):
            chosen = chosen | each.matches(texts)
    return np.asarray(chosen)


def _in_order(labels: pa.Array) -> list[str]:
    return sorted(filter(None, pc.unique(labels).to_pylist()), key=natural_key)


def _no_match(kind: str, pattern: re.Pattern[str], known: Iterable[str]) -> StreamCubeError:
    error = unknown(kind, pattern, known)
    return StreamCubeError(f"{error} A pattern must match the whole of one.")


def label_text(label: str, value: object) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        return str(int(value))  # type: ignore[call-overload]
    if not isinstance(value, str | numbers.Real):
        raise StreamCubeError(f"{label} must be a label or a list of labels, not {value!r}.")
    return str(value)


def _shown(values: Choice) -> str:
    return repr(values[0] if len(values) == 1 else list(values))
