"""Which readings a view is about."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.arguments import listed, number
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.readers.source import folded
from streamcube.cube.specs import specification
from streamcube.cube.store.chunks import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.slices import parse_slice, slice_text
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite
from streamcube.reduction.hierarchy import natural_key

Condition = tuple[str, tuple[str, ...]]


@specification("selection")
@dataclass(frozen=True)
class Selection:
    measures: tuple[str, ...] | None = None
    """None is every measure, also those that come later."""
    span: Span = ALWAYS
    include: tuple[Condition, ...] = ()
    """A series must meet all of these, and none of `exclude`."""
    exclude: tuple[Condition, ...] = ()
    minimum: float | None = None
    maximum: float | None = None

    @classmethod
    def of_measures(cls, snapshot: Snapshot, given: Any) -> "Selection":
        measures = listed(given)
        if not measures:
            raise StreamCubeError("Name at least one measure, or use cube.sel() for all of them.")
        return cls(tuple(dict.fromkeys(_measure_called(snapshot, name) for name in measures)))

    def narrowed(
        self, snapshot: Snapshot, time: Any, exclude: Any, labels: Mapping[str, Any]
    ) -> "Selection":
        if exclude is not None and not isinstance(exclude, Mapping):
            raise StreamCubeError(
                f"exclude must be a dict such as {{'{snapshot.schema.levels[-1]}': [...]}}, "
                f"not {exclude!r}."
            )
        return replace(
            self,
            span=self.span & (ALWAYS if time is None else parse_slice(time, snapshot.schema.zone)),
            include=self.include + conditions(snapshot, labels),
            exclude=self.exclude + conditions(snapshot, exclude or {}),
        )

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
        """Those that have readings: a table's measure may have been deleted since."""
        names = snapshot.measures if self.measures is None else self.measures
        return [name for name in names if name in snapshot.measures]

    def series_in(self, snapshot: Snapshot) -> np.ndarray:
        """Which series have the labels asked for, and one of the measures."""
        chosen = np.zeros(len(snapshot.series), dtype=bool)
        for measure in self.measures_in(snapshot):
            chosen[snapshot.measures[measure].series] = True
        return chosen & self.labelled_in(snapshot)

    def labelled_in(self, snapshot: Snapshot) -> np.ndarray:
        chosen = np.ones(len(snapshot.series), dtype=bool)
        for label, values in self.include:
            chosen &= snapshot.series.having(label, values)
        for label, values in self.exclude:
            chosen &= ~snapshot.series.having(label, values)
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
        if self.measures is not None:
            text += (
                f"[{self.measures[0]!r}]" if len(self.measures) == 1 else f"[{list(self.measures)}]"
            )
        kept = [f"{label}={_shown(values)}" for label, values in self.include]
        kept += [f"exclude={{{label!r}: {_shown(values)}}}" for label, values in self.exclude]
        if self.span != ALWAYS:
            kept.insert(0, f"time={slice_text(self.span)}")
        if kept or self.measures is None:
            text += f".sel({', '.join(kept)})"
        if self.filters_values:
            text += f".where(min={self.minimum}, max={self.maximum})"
        return text


def _measure_called(snapshot: Snapshot, name: Any) -> str:
    """Measures are spelled as some file's header had them, so case and spaces need not match."""
    if isinstance(name, str):
        if name in snapshot.measures:
            return name
        alike = [measure for measure in snapshot.measures if folded(measure) == folded(name)]
        if len(alike) == 1:
            return alike[0]
    raise unknown("measure", name, snapshot.measures)


def conditions(snapshot: Snapshot, labels: Mapping[str, Any]) -> tuple[Condition, ...]:
    """Checked against the cube: each name is a label, and each value one that it has."""
    found = []
    for label, given in labels.items():
        if label not in snapshot.schema.labels:
            raise unknown("label", label, snapshot.schema.labels)
        values = tuple(label_text(label, value) for value in listed(given))
        column = snapshot.series.labels[label]
        matches = np.flatnonzero(snapshot.series.having(label, values) & snapshot.in_use)
        matched = set(pc.unique(column.take(matches)).to_pylist())
        for value in values:
            if value not in matched:
                known = set(pc.unique(column.filter(snapshot.in_use)).to_pylist())
                raise unknown(label, value, sorted(known - {None}, key=natural_key))
        found.append((label, values))
    return tuple(found)


def label_text(label: str, value: object) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        return str(int(value))  # type: ignore[call-overload]
    if not isinstance(value, str | numbers.Real):
        raise StreamCubeError(f"{label} must be a label or a list of labels, not {value!r}.")
    return str(value)


def _shown(values: tuple[str, ...]) -> str:
    if len(values) > 5:
        return f"[{values[0]!r}, ... {len(values) - 1:,} more]"
    return repr(values[0] if len(values) == 1 else list(values))
