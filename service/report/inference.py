"""Completes what the user said about some files from what is in them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.durations import Duration
from streamcube.service.report import choosing, files, hierarchy, labelling, ticks
from streamcube.service.report.assumptions import quoted
from streamcube.service.report.recipe import Choices, Recipe
from streamcube.service.report.tables import Table
from streamcube.service.report.trial import FILE, Trial, try_reading
from streamcube.service.report.wording import duration, listing, number

_MANY_CLASHES = 0.2


def infer(patterns: Sequence[str], choices: Choices) -> Recipe:
    found = files.data_files(patterns)
    tables, others, errors = choosing.tables_of(found, choices.options, choices.levels)
    title = files.title_of([file.path for file in found])
    recipe = Recipe(title, tables, choices.timezone or "UTC", left_out=errors)
    is_open = not (choices.levels or choices.tags)
    if choices.stream or choices.item or (is_open and choosing.is_event_log(tables[0])):
        _as_events(recipe, choices)
    else:
        others = _as_readings(recipe, choices, others)
        if is_open and (name := choosing.event_column(tables[0])) in recipe.levels:
            recipe.assume("The rows are readings, and not a log of events.", f"--item {name}")
    if tables[0].has_clock and not choices.timezone and not Duration.parse(recipe.unit).on_calendar:
        recipe.assume(
            "Times are shown in UTC, and taken as such if they name no zone.", "--timezone"
        )
    recipe.left_out += [f"{table.path} is laid out unlike the other files." for table in others]
    own = [assumption for table in tables for assumption in table.assumptions]
    recipe.assumptions = list(dict.fromkeys([*own, *recipe.assumptions]))
    return recipe


def _as_events(recipe: Recipe, choices: Choices) -> None:
    recipe.events = choosing.roles_in_log(recipe.tables[0], choices.stream, choices.item)
    recipe.levels, recipe.unit = ["stream"], choices.unit or "1min"
    if not (choices.stream and choices.item):
        stream, item = recipe.events["stream"], recipe.events["item"]
        text = f"This is a log of events: each row is one {item!r} seen at one {stream!r}."
        recipe.assume(text, "--item, --stream")


def _as_readings(recipe: Recipe, choices: Choices, others: list[Table]) -> list[Table]:
    """Returns the other tables that found no use."""
    first = recipe.tables[0]
    recipe.tags = list(choices.tags)
    for table in recipe.tables:
        table.dimensions += recipe.tags
    _lay_out(recipe, choices)
    in_header = [name for name in first.options.get("columns", ()) if name != "measure"]
    said = [name for name in (*choices.levels, *choices.attributes) if name in first.names]
    candidates = list(dict.fromkeys([*first.candidates, *said]))
    trial = _tried(recipe, [*in_header, *candidates])
    known = in_header + [name for name in candidates if name in recipe.tags]
    if choices.levels:
        chosen = known + [name for name in said if name in choices.levels]
        chosen += _choose_tags(recipe, choices, trial, chosen, candidates)
    else:
        chosen = hierarchy.identifying(trial.rows, known, candidates, first.has_clock)
        codes = [name for name in first.codes if name not in candidates][: len(first.numbers) - 1]
        if codes and not in_header and hierarchy.clashing(trial.rows, chosen) > _MANY_CLASHES:
            candidates = [name for name in first.names if name in (*candidates, *codes)]
            trial = _tried(recipe, candidates)
            chosen = hierarchy.identifying(trial.rows, known, candidates, first.has_clock)
    _choose_unit(recipe, choices, trial, chosen)
    _choose_gaps(recipe, choices, trial)
    from_paths = labelling.label_by_paths(recipe, choices, trial, chosen)
    constants = pd.DataFrame(recipe.constants, range(len(recipe.paths)))
    rows = trial.rows.drop(columns=list(constants), errors="ignore").join(constants, on=FILE)
    chosen = from_paths + chosen
    rows, others = labelling.look_up_labels(recipe, choices, rows, chosen, others)
    described = [name for name in candidates if name in first.candidates or name in chosen]
    described += [] if recipe.lookup is None else list(recipe.lookup.columns[1:])
    labelling.choose_levels(recipe, choices, rows, chosen, described)
    return others


def _choose_tags(
    recipe: Recipe, choices: Choices, trial: Trial, chosen: list[str], candidates: list[str]
) -> list[str]:
    """Adds the columns without which the user's levels would leave rows to replace each other."""
    first = recipe.tables[0]
    if not first.is_tagged and (choices.tags or "repeats" in choices.options):
        return []
    free = [name for name in candidates if name not in choices.attributes]
    finer = hierarchy.identifying(trial.rows, chosen, free, first.has_clock)
    if hierarchy.clashing(trial.rows, finer) == hierarchy.clashing(trial.rows, chosen):
        return []
    recipe.tags += (tags := finer[len(chosen) :])
    if not first.is_tagged:
        text = (
            f"Rows of one series and time differ in {quoted(tags)}, so series have that as a tag."
        )
        recipe.assume(text, "--tags, --repeats")
    return tags


def _lay_out(recipe: Recipe, choices: Choices) -> None:
    first = recipe.tables[0]
    if "columns" not in first.options:
        wide = choosing.is_wide(first) if choices.wide is None else choices.wide
        for table in recipe.tables if wide else []:
            table.options["columns"] = ["column"]
        if wide and choices.wide is None:
            recipe.assume("Each column is a series, and all measure the same thing.", "--no-wide")
    for table in recipe.tables:
        if not table.has_clock:
            recipe.unit = choosing.give_clock(table, choices.unit)
        choosing.limit_measures(table)
    if first.has_clock and "time" not in choices.options:
        recipe.assume(f"The time is in {quoted(first.times)}.", "--time")


def _tried(recipe: Recipe, labels: list[str]) -> Trial:
    def attempt(**options: Any) -> Trial:
        for table in recipe.tables:
            table.options |= options
        trial = try_reading(recipe.tables, labels, recipe.unit, recipe.timezone)
        if trial.rows.empty:
            raise StreamCubeError(f"There are no readings with a time in {recipe.tables[0].path}.")
        return trial

    def length(trial: Trial) -> int:
        return sum(last - first for first, last in trial.spans.values())

    try:
        return attempt()
    except StreamCubeError as error:
        if "dayfirst=True" not in str(error) or "dayfirst" in recipe.tables[0].options:
            raise
    # Read the wrong way, the days of one month scatter over a year.
    dayfirst = length(attempt(dayfirst=True)) < length(attempt(dayfirst=False))
    part, flag = ("day", "--no-dayfirst") if dayfirst else ("month", "--dayfirst")
    recipe.assume(f"No date tells, but the {part} seems to come first.", flag)
    return attempt(dayfirst=dayfirst)


def _choose_unit(recipe: Recipe, choices: Choices, trial: Trial, chosen: list[str]) -> None:
    if choices.unit is not None:
        recipe.unit = choices.unit
    elif recipe.tables[0].has_clock:
        recipe.pace = ticks.pace_of(gaps := hierarchy.gaps(trial.rows, chosen))
        recipe.unit = str(ticks.unit_for(recipe.pace))
        apart = duration(recipe.pace.nominal)
        if gaps.empty:
            recipe.assume(f"No series has two readings, so the tick is {apart}.", "--unit")
        else:
            recipe.assume(f"Readings come about {apart} apart.", "--unit")


def _choose_gaps(recipe: Recipe, choices: Choices, trial: Trial) -> None:
    if "missing" not in choices.options and (codes := trial.sentinels()):
        for table in recipe.tables:
            table.options["missing"] = codes
        shown = listing([number(code, 6) for code in codes])
        recipe.assume(f"A value of {shown} stands for a gap.", "--missing")
