"""A view as data: a selection, the steps that follow, and an accuracy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from streamcube.cube.arguments import is_list, listed, number, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable
from streamcube.cube.specs import specification
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views.aggregates import Aggregate, aggregate_called
from streamcube.cube.views.groups import Grouping, Over
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.transforms import TRANSFORMS, Transform

LANDMARK = "landmark"
list(TRANSFORMS)  # imports them, since a stored view may name any


@specification("rollup")
@dataclass(frozen=True)
class Rollup:
    """A step that aggregates. Where `by` or `window` is None, it keeps what comes in."""

    name = "rollup"

    by: Grouping = None
    window: str | tuple[str, ...] | None = None
    step: str | None = None
    agg: str = "mean"
    across: str | None = None

    @property
    def aggregate(self) -> Aggregate:
        return aggregate_called(self.agg)

    @property
    def is_mergeable(self) -> bool:
        return self.aggregate.accumulator.is_mergeable

    @property
    def then_across(self) -> Aggregate | None:
        """What combines the series of a group, if `agg` is applied to each."""
        name = self.across or (None if self.by is None else self.aggregate.across)
        return aggregate_called(name) if name else None

    @property
    def aggregates(self) -> list[Aggregate]:
        return list(filter(None, [self.aggregate, self.then_across]))

    @property
    def first_by(self) -> Grouping:
        """The grouping of `agg`. With `across`, series are combined only afterwards."""
        return None if self.then_across else self.by

    def windows(self, incoming: Grid) -> Windows:
        assert not isinstance(self.window, tuple), "listed windows are planned one by one"
        length: Duration | None = None
        if self.window != LANDMARK:
            length = incoming.step if self.window is None else Duration.parse(self.window)
        step = (length or incoming.step) if self.step is None else Duration.parse(self.step)
        return Windows(Grid(step, incoming.zone), length)


Step = Rollup | Transform


@specification("view")
@dataclass(frozen=True)
class ViewSpec:
    selection: Selection
    steps: tuple[Step, ...] = (Rollup(),)
    """The first is always a roll-up of the readings."""
    accuracy: int | tuple[int | None, ...] | None = None
    """None is exact."""
    max_error: float | None = None
    shows_accuracy: bool = False
    """Give `error` and `accuracy` even if exact, for a table whose accuracy varies by row."""

    @property
    def base(self) -> Rollup:
        assert isinstance(self.steps[0], Rollup)
        return self.steps[0]

    @property
    def listed_windows(self) -> tuple[str, ...] | None:
        lists = (
            s.window for s in self.steps if isinstance(s, Rollup) and isinstance(s.window, tuple)
        )
        return next(lists, None)

    @property
    def listed_accuracies(self) -> tuple[int | None, ...] | None:
        return self.accuracy if isinstance(self.accuracy, tuple) else None

    @property
    def has_error(self) -> bool:
        accuracies = self.listed_accuracies or (self.accuracy,)
        return self.max_error is not None or any(k is not None for k in accuracies)

    @property
    def needs_probing(self) -> bool:
        """Whether planning it takes a pass over the data."""
        return self.max_error is not None or self.skips_empty_times

    @property
    def skips_empty_times(self) -> bool:
        return any(isinstance(step, Transform) and step.skips_empty_times for step in self.steps)

    @property
    def keeps_states(self) -> bool:
        """Whether its table is a cuboid too: not if its accuracy can vary from run to run."""
        return self.max_error is None and not self.shows_accuracy

    def units(self, snapshot: Snapshot) -> dict[str, str]:
        """The declared units of its measures, unless a step changes them."""
        for step in self.steps:
            if isinstance(step, Transform) and not step.keeps_unit:
                return {}
            if isinstance(step, Rollup) and not all(each.keeps_unit for each in step.aggregates):
                return {}
        declared = snapshot.declarations
        measures = (name for name in self.selection.measures_in(snapshot) if name in declared)
        return {name: unit for name in measures if (unit := declared[name].unit)}

    def variants(self) -> list["ViewSpec"]:
        """A view for each listed window and accuracy, the accuracies varying fastest."""
        return [
            replace(self, steps=tuple(_picking(window, step) for step in self.steps), accuracy=k)
            for window in self.listed_windows or (None,)
            for k in self.listed_accuracies or (self.accuracy,)
        ]

    def then(self, step: Step) -> "ViewSpec":
        """The view with one more step. A transform's arguments are checked."""
        step = step.checked() if isinstance(step, Transform) else step
        return replace(self, steps=(*self.steps, step))

    def rolled_up(self, series: SeriesTable, changes: Mapping[str, Any]) -> "ViewSpec":
        """The view after a `rollup` call with these arguments."""
        view = self if isinstance(self.steps[-1], Rollup) else self.then(Rollup())
        assert isinstance(view.steps[-1], Rollup)
        rollup = _changed_rollup(view.steps[-1], series, changes)
        view = _with_accuracy(replace(view, steps=(*view.steps[:-1], rollup)), changes)
        view._check(series.schema)
        return view

    def _check(self, schema: Schema) -> None:
        rollups = [step for step in self.steps if isinstance(step, Rollup)]
        if sum(isinstance(rollup.window, tuple) for rollup in rollups) > 1:
            raise StreamCubeError("Only one rollup of a view can list several windows.")
        for each in (each for rollup in rollups for each in rollup.aggregates):
            if self.has_error and each.error is None:
                raise StreamCubeError(
                    f"An approximate view serves mean, sum and count, not {each.name!r}. "
                    "Use accuracy='exact'."
                )
        for variant in self.variants():
            grid, what = schema.ticks, "ticks"
            for step in variant.steps:
                if isinstance(step, Rollup):
                    windows = step.windows(grid)
                    windows.check_made_of(grid.step, what)
                    grid, what = windows.grid, "cells"

    def __str__(self) -> str:
        text = str(self.selection)
        for place, step in enumerate(self.steps):
            arguments = _set_arguments(step)
            if place == 0:
                arguments += _set_arguments(self, "accuracy", "max_error")
            if arguments or place:
                text += f".{step.name}({', '.join(arguments)})"
        return text


def _set_arguments(spec: object, *names: str) -> list[str]:
    """Give `name=value` for each field that differs from its default."""
    values = {name: getattr(spec, name) for name in names or vars(spec)}
    if isinstance(values.get("by"), Over):
        values = {"over": values.pop("by").labels, **values}
    return [
        f"{name}={['exact' if v is None else v for v in value] if is_list(value) else value!r}"
        for name, value in values.items()
        if value != getattr(type(spec), name, None)
    ]


def _picking(window: str | None, step: Step) -> Step:
    if isinstance(step, Rollup) and isinstance(step.window, tuple):
        return replace(step, window=window)
    return step


def _changed_rollup(rollup: Rollup, series: SeriesTable, changes: Mapping[str, Any]) -> Rollup:
    if "by" in changes or "over" in changes:
        rollup = replace(rollup, by=_grouping(series, changes.get("by"), changes.get("over")))
    if "window" in changes:
        rollup = replace(
            rollup, window=_one_or_several("window", changes["window"], _window), step=None
        )
    if "step" in changes:
        step = changes["step"]
        rollup = replace(rollup, step=None if step is None else str(Duration.parse(step, "step")))
    if "agg" in changes:
        agg = changes["agg"]
        rollup = replace(rollup, agg="mean" if agg is None else aggregate_called(agg).name)
    if "across" in changes:
        across = changes["across"]
        if across is not None and aggregate_called(across, "across").across:
            raise StreamCubeError(f"{across!r} follows one series through time. Give it as agg.")
        rollup = replace(rollup, across=across)
    return rollup


def _with_accuracy(view: ViewSpec, changes: Mapping[str, Any]) -> ViewSpec:
    if "accuracy" not in changes and "max_error" not in changes:
        return view
    accuracy, max_error = changes.get("accuracy"), changes.get("max_error")
    if max_error is None:
        return replace(
            view, accuracy=_one_or_several("accuracy", accuracy, _accuracy), max_error=None
        )
    if accuracy is not None:
        raise StreamCubeError("Give accuracy or max_error, not both: max_error picks the accuracy.")
    if not 0 <= number("max_error", max_error) < math.inf:
        raise StreamCubeError(f"max_error must be finite and zero or more, not {max_error!r}.")
    return replace(view, accuracy=None, max_error=float(max_error))


def _one_or_several(name: str, given: Any, read: Any) -> Any:
    if not is_list(given):
        return None if given is None else read(given)
    values = tuple(read(item) for item in given)
    if not values or len(set(values)) < len(values):
        raise StreamCubeError(f"A list for {name} needs one or more different values: {given!r}.")
    return values


def _window(given: Any) -> str:
    """Check a window. The user's spelling is kept, as it labels the window in results."""
    if isinstance(given, str) and given == LANDMARK:
        return LANDMARK
    duration = Duration.parse(given, "window")
    return given if isinstance(given, str) else str(duration)


def _accuracy(given: Any) -> int | None:
    if isinstance(given, str | float) and given in ("exact", math.inf):
        return None
    if isinstance(given, str):
        raise StreamCubeError(
            f"accuracy must be a number of coefficients or 'exact', not {given!r}."
        )
    return whole_number("accuracy", given, least=1)


def _grouping(series: SeriesTable, by: Any, over: Any) -> Grouping:
    if over is not None:
        if by is not None:
            raise StreamCubeError("Give by or over, not both: over groups by every other label.")
        return Over(tuple(dict.fromkeys(map(series.label_called, listed(over)))))
    return None if by is None else grouping_labels(series, by)


def grouping_labels(series: SeriesTable, by: Any) -> tuple[str, ...]:
    """The labels that `by` names. A level brings those above it."""
    levels, labels = series.schema.levels, list[str]()
    for name in map(series.label_called, listed(by)):
        labels += levels[: levels.index(name) + 1] if name in levels else [name]
    return tuple(dict.fromkeys(labels))
