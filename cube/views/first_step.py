"""Binds a view's first roll-up to a snapshot, for stored and defined measures alike."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from streamcube.cube.formulas.evaluation import may_have_value
from streamcube.cube.formulas.tree import (
    Aggregated,
    Call,
    Formula,
    Variable,
    measures_of,
    substituted,
)
from streamcube.cube.store.members import in_any
from streamcube.cube.store.snapshot import Measure, Snapshot
from streamcube.cube.timeline.spans import Span, hull, is_finite
from streamcube.cube.timeline.windows import Windows, one_window
from streamcube.cube.views import later_steps
from streamcube.cube.views.cells import Axis
from streamcube.cube.views.feeds import Feed
from streamcube.cube.views.groups import Grouping, Groups
from streamcube.cube.views.label_values import constants_of
from streamcube.cube.views.lowering import Start, by_meaning, start_of
from streamcube.cube.views.pipeline import Pipeline
from streamcube.cube.views.scans import bind_scan, combined, measure_of
from streamcube.cube.views.spec import ALL, Rollup, ViewSpec

Winners = dict[str, np.ndarray] | None
"""After `top` or `bottom`: for each measure, which series are kept."""


def first_step(snapshot: Snapshot, view: ViewSpec, winners: Winners) -> Pipeline:
    """The pipeline of a fused view's first roll-up. Measures alike share their planning."""
    planner = _Planner(snapshot, view)
    found = planner.without_feeds(view.base)
    for meaning, names in by_meaning(view, list(found.measures)).items():
        start = start_of(view, meaning)
        are_alike = winners is None and start.formula is None
        for batch in [names] if are_alike else [[name] for name in names]:
            own = planner.started(start, batch, None if winners is None else winners[batch[0]])
            found.feeds.update(own.feeds)
            found.members.update(own.members)
            found.meanings.update(own.meanings)
    return replace(found, feeds={name: found.feeds[name] for name in found.measures})


class _Planner:
    def __init__(self, snapshot: Snapshot, view: ViewSpec) -> None:
        self._snapshot, self._view = snapshot, view
        formulas = {each.name: each.formula for each in view.meanings if each.formula is not None}
        self._formulas = formulas
        self._measures: dict[str, Measure] = {}
        stored: list[str] = []
        known = dict.fromkeys(sorted([*snapshot.measures, *formulas]))
        for name in view.selection.among(known):
            formula = formulas.get(name)
            measure = (
                snapshot.measures[name] if formula is None else measure_of(snapshot, formula, name)
            )
            self._measures[name] = measure
            stored += [name] if formula is None else measures_of(formula)
        chosen = in_any((own.members for own in self._measures.values()), len(snapshot.series))
        chosen = chosen & view.selection.labelled_in(snapshot)
        self._groups_by = cache(partial(Groups.of, snapshot.series, chosen, among=snapshot.present))
        self._whole = self._one_window(stored) if view.base.window == ALL else None

    def without_feeds(self, rollup: Rollup) -> Pipeline:
        grid = (self._whole_of(rollup) or rollup.windows(self._snapshot.schema.ticks)).grid
        groups, accuracy = self._groups_by(rollup.by), self._view.accuracy
        assert not isinstance(accuracy, tuple), "listed accuracies are planned one by one"
        return Pipeline({}, rollup.by, groups, Axis(grid), {}, self._measures, {}, accuracy)

    def started(self, start: Start, names: list[str], kept: np.ndarray | None) -> Pipeline:
        """The pipeline of measures that are computed alike, and of the series that are `kept`."""
        first = next(iter(start.scans.values()))
        pipeline, groups_by = self.without_feeds(first.base), partial(self._groups_among, kept)
        groups, whole = groups_by(first.base.by), self._whole_of(first.base)
        members = {name: groups.having(self._measures[name].members) for name in names}
        feeds: dict[str, Feed] = {}
        if start.formula is not None:
            (name,) = names
            feeds[name], members[name] = self._of_aggregates(start, start.formula, name, kept)
        elif names[0] not in self._formulas:
            feeds.update(bind_scan(self._snapshot, first, groups_by, names, whole))
        else:
            (scan,) = bind_scan(self._snapshot, first, groups_by, None, whole).values()
            feeds.update(dict.fromkeys(names, scan))
        meanings = dict.fromkeys(names, start.meaning)
        pipeline = replace(pipeline, feeds=feeds, members=members, meanings=meanings)
        for step in start.steps:
            if isinstance(step, Rollup):
                pipeline = later_steps.rolled_up(self._snapshot, pipeline, step, self._whole)
            else:
                pipeline = later_steps.transformed(self._snapshot, pipeline, step)
        return pipeline

    def _of_aggregates(
        self, start: Start, formula: Formula, name: str, kept: np.ndarray | None
    ) -> tuple[Feed, np.ndarray]:
        """The feed of a formula that is worked out for each cell, and the groups that have it."""
        snapshot, own = self._snapshot, np.zeros(len(self._snapshot.series), bool)
        series = self._measures[name].series
        own[series] = True if kept is None else kept[series]
        groups_by, inputs = partial(self._groups_among, own), list[Feed]()
        present: dict[Variable, np.ndarray] = {}
        for call, scan in start.scans.items():
            assert call is not None
            groups = groups_by(scan.base.by)
            inputs += bind_scan(snapshot, scan, groups_by, None, self._whole_of(scan.base)).values()
            members = groups.having(measure_of(snapshot, call.argument, name).members)
            present[call] = np.bincount(members, minlength=len(groups)) > 0
        formula = substituted(formula, _with_count_of_nothing)
        has = may_have_value(formula, present) & np.any(list(present.values()), axis=0)
        constants = constants_of(snapshot.series, formula, groups)
        members = np.flatnonzero(has)
        return combined(formula, list(present), inputs, constants, len(members)), members

    def _groups_among(self, kept: np.ndarray | None, by: Grouping) -> Groups:
        """The groups of just the kept series, numbered as they are among all."""
        groups = self._groups_by(by)
        if kept is None:
            return groups
        return replace(groups, of_series=np.where(kept, groups.of_series, np.int32(-1)))

    def _whole_of(self, rollup: Rollup) -> Windows | None:
        return self._whole if rollup.window == ALL else None

    def _one_window(self, stored: list[str]) -> Windows:
        """It starts with the selected time, or else with the readings."""
        selected = self._view.selection.span
        start, stop = hull(map(self._snapshot.extent, stored)) & selected
        span = Span(selected.start if is_finite(selected.start) else start, stop)
        return one_window(self._snapshot.schema.ticks, span)


def _with_count_of_nothing(variable: Variable) -> Formula:
    is_count = isinstance(variable, Aggregated) and variable.agg == "count"
    return Call("coalesce", (variable, 0.0)) if is_count else variable
