"""How to make a cube of some files: what the user said, completed from the data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.timeline.durations import Duration
from streamcube.service.report import choosing, files, hierarchy, ticks
from streamcube.service.report.assumptions import Assumption, quoted
from streamcube.service.report.tables import (
    MOST_MEASURES,
    VALUE_NAME,
    Table,
    is_identifier,
    paths_in,
)
from streamcube.service.report.trial import FILE, Trial, try_reading
from streamcube.service.report.wording import duration, listing, number

_MANY_CLASHES = 0.2
_ITEM = re.compile(r"(?i)item|event|alarm|error|code|plate|tag|animal|user|product|message")


@dataclass(frozen=True)
class Choices:
    """What the user said. The rest is guessed."""

    levels: Sequence[str] = ()
    attributes: Sequence[str] = ()
    unit: str | None = None
    timezone: str | None = None
    wide: bool | None = None
    stream: str | None = None
    item: str | None = None
    labels: dict[str, str] | str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The other options of `ingest`."""


@dataclass
class Recipe:
    title: str
    tables: list[Table]
    timezone: str
    unit: str = "1min"
    pace: Duration | None = None
    """The usual time between readings, which may be longer than any unit."""
    levels: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    constants: dict[str, list[str]] = field(default_factory=dict)
    """Labels that are the same throughout a file: a value for each of `paths`."""
    lookup: pd.DataFrame | None = None
    """Further labels, by the key in its first column."""
    events: dict[str, str] = field(default_factory=dict)
    """For an event log, the columns of its stream and item."""
    assumptions: list[Assumption] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return paths_in(self.tables)

    @property
    def has_dates(self) -> bool:
        return self.tables[0].has_clock or (
            self.tables[0].options.get("start") is not choosing.NO_CLOCK_START
        )

    def assume(self, text: str, flag: str = "") -> None:
        self.assumptions.append(Assumption(text, flag))


def infer(patterns: Sequence[str], choices: Choices) -> Recipe:
    found = files.data_files(patterns)
    tables, others, errors = choosing.tables_of(found, choices.options, choices.levels)
    title = files.title_of([file.path for file in found])
    recipe = Recipe(title, tables, choices.timezone or "UTC", left_out=errors)
    if choices.stream or choices.item or (not choices.levels and choosing.is_event_log(tables[0])):
        _as_events(recipe, choices)
    else:
        others = _as_readings(recipe, choices, others)
    if tables[0].has_clock and not choices.timezone and not Duration.parse(recipe.unit).on_calendar:
        recipe.assume(
            "Times are shown in UTC, and taken as such if they name no zone.", "--timezone"
        )
    recipe.left_out += [f"{table.path} is laid out unlike the other files." for table in others]
    own = [assumption for table in tables for assumption in table.assumptions]
    recipe.assumptions = list(dict.fromkeys([*own, *recipe.assumptions]))
    return recipe


def _as_events(recipe: Recipe, choices: Choices) -> None:
    table = recipe.tables[0]
    free = [name for name in table.candidates if name not in (choices.stream, choices.item)]
    free.sort(key=lambda name: (not _ITEM.search(name), -table.texts.get(name, 0)))
    if len(free) < [choices.stream, choices.item].count(None):
        raise StreamCubeError("An event log needs two columns. Give stream= and item=.")
    item = choices.item or free.pop(0)
    stream = choices.stream or max(free, key=lambda name: table.texts.get(name, 0))
    recipe.events, recipe.levels = {"stream": stream, "item": item}, ["stream"]
    recipe.unit = choices.unit or "1min"
    if not (choices.stream and choices.item):
        text = f"This is a log of events: each row is one {item!r} seen at one {stream!r}."
        recipe.assume(text, "--item, --stream")


def _as_readings(recipe: Recipe, choices: Choices, others: list[Table]) -> list[Table]:
    """Returns the other tables that found no use."""
    first = recipe.tables[0]
    _lay_out(recipe, choices)
    in_header = [name for name in first.options.get("columns", ()) if name != "measure"]
    said = [name for name in (*choices.levels, *choices.attributes) if name in first.names]
    candidates = list(dict.fromkeys([*first.candidates, *said]))
    trial = _tried(recipe, [*in_header, *candidates])
    if choices.levels:
        chosen = in_header + [name for name in said if name in choices.levels]
    else:
        chosen = hierarchy.identifying(trial.rows, in_header, candidates, first.has_clock)
        codes = [name for name in first.codes if name not in candidates][: len(first.numbers) - 1]
        if codes and not in_header and hierarchy.clashing(trial.rows, chosen) > _MANY_CLASHES:
            candidates = [name for name in first.names if name in (*candidates, *codes)]
            trial = _tried(recipe, candidates)
            chosen = hierarchy.identifying(trial.rows, [], candidates, first.has_clock)
    _choose_unit(recipe, choices, trial, chosen)
    _choose_gaps(recipe, choices, trial)
    from_paths = _label_by_paths(recipe, choices, trial, chosen)
    constants = pd.DataFrame(recipe.constants, range(len(recipe.paths)))
    rows = trial.rows.drop(columns=list(constants), errors="ignore").join(constants, on=FILE)
    chosen = from_paths + chosen
    rows, others = _look_up_labels(recipe, choices, rows, chosen, others)
    described = [name for name in candidates if name in first.candidates or name in chosen]
    described += [] if recipe.lookup is None else list(recipe.lookup.columns[1:])
    _choose_levels(recipe, choices, rows, chosen, described)
    for table in recipe.tables if not choices.levels else []:
        unused = set(table.dimensions) - {*recipe.levels, *recipe.attributes}
        table.drops_tags = bool(unused & set(table.texts)) and len(table.members) == 1
    return others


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
        recipe.pace = ticks.pace_of(hierarchy.gaps(trial.rows, chosen))
        recipe.unit = str(ticks.unit_for(recipe.pace))
        recipe.assume(f"Readings come about {duration(recipe.pace.nominal)} apart.", "--unit")


def _choose_gaps(recipe: Recipe, choices: Choices, trial: Trial) -> None:
    if "missing" not in choices.options and (codes := trial.sentinels()):
        for table in recipe.tables:
            table.options["missing"] = codes
        shown = listing([number(code, 6) for code in codes])
        recipe.assume(f"A value of {shown} stands for a gap.", "--missing")


def _label_by_paths(recipe: Recipe, choices: Choices, trial: Trial, chosen: list[str]) -> list[str]:
    """Fills in the recipe's constants, and returns those that tell series apart."""
    tables = recipe.tables
    found = [labels for table in tables for labels in table.members.values()]
    named = {name: [labels.get(name, "") for labels in found] for name in found[0]}
    parts = named or files.path_parts(recipe.paths)
    parts = {n if named or n not in tables[0].names else f"{n}_name": v for n, v in parts.items()}
    wanted = [name for name in choices.levels if name not in tables[0].names]
    kept = parts if named else [name for name in parts if name in wanted]
    needed = hierarchy.parts_that_label(trial, chosen, parts, kept) if parts else []
    recipe.constants = {name: parts[name] for name in needed}
    if needed[-1:] == ["file"] and not wanted and _are_unlike_quantities(recipe, trial):
        recipe.constants["measure"] = recipe.constants.pop("file")
        recipe.assume("Each file holds a measure of its own, named after it.", "--levels file")
    elif (
        parts and not needed and trial.rows.groupby([*chosen, "measure"])[FILE].nunique().max() > 1
    ):
        recipe.assume("The files follow one another in time.", f"--levels {list(parts)[-1]}")
    if isinstance(choices.labels, dict):
        recipe.constants |= {name: [text] * len(found) for name, text in choices.labels.items()}
    return [name for name in recipe.constants if name != "measure"]


def _are_unlike_quantities(recipe: Recipe, trial: Trial) -> bool:
    measures = trial.rows["measure"].unique()
    if (
        len(measures) > 1
        or not VALUE_NAME.fullmatch(measures[0])
        or len(recipe.paths) > MOST_MEASURES
    ):
        return False
    if {"measure", "columns"} & {*recipe.tables[0].options, *recipe.tables[0].names}:
        return False
    sizes = trial.rows["value"].abs().groupby(trial.rows[FILE]).mean()
    low, high = sizes.quantile(0.2, interpolation="lower"), sizes.quantile(0.8, "higher")
    return bool(high > 30 * low)


def _look_up_labels(
    recipe: Recipe, choices: Choices, rows: pd.DataFrame, chosen: list[str], others: list[Table]
) -> tuple[pd.DataFrame, list[Table]]:
    """Joins a table that describes the members of a label. The label takes its key's name."""
    given = [Path(text).expanduser() for text in [choices.labels] if isinstance(text, str)]
    for path in given or [table.path for table in others if not table.has_clock]:
        for label in chosen:
            lookup = choosing.labels_in(path, rows[label].drop_duplicates())
            if lookup is None or set(lookup.columns) & set(rows.columns) - {label}:
                continue
            key = label if label in recipe.tables[0].names else lookup.columns[0]
            recipe.lookup = lookup.rename(columns={lookup.columns[0]: key})
            _rename(recipe, label, key)
            chosen[chosen.index(label)] = key
            if not given:
                recipe.assume(f"{path.name} describes each {key}.", "--labels")
            rows = rows.rename(columns={label: key}).merge(recipe.lookup, how="left", on=key)
            return rows, [other for other in others if other.path != path]
    if given:
        raise StreamCubeError(
            f"No column of {choices.labels} has a row for each series, with further labels beside."
        )
    return rows, others


def _rename(recipe: Recipe, old: str, new: str) -> None:
    """For a label from the paths or the header, which has no name of its own."""
    recipe.constants = {new if n == old else n: texts for n, texts in recipe.constants.items()}
    for table in recipe.tables:
        if old in table.options.get("columns", ()):
            table.header_says = False
            table.options["columns"] = [new if n == old else n for n in table.options["columns"]]


def _choose_levels(
    recipe: Recipe, choices: Choices, rows: pd.DataFrame, chosen: list[str], described: list[str]
) -> None:
    if choices.levels:
        recipe.levels, recipe.attributes = list(choices.levels), list(choices.attributes)
        said = [*choices.levels, *choices.attributes]
        nameless = [n for n in chosen if n not in said and n not in recipe.tables[0].names]
        for name in reversed([name for name in said if name not in (*chosen, *described)]):
            if not nameless:
                raise unknown("label", name, dict.fromkeys([*chosen, *recipe.tables[0].names]))
            _rename(recipe, nameless.pop(), name)
        if nameless:
            raise StreamCubeError(
                f"Series also differ by {quoted(nameless)}, and would replace each other. "
                "Add that, or a name for it, to levels=."
            )
        return
    described = [name for name in described if name not in choices.attributes]
    levels, attributes = hierarchy.nest(rows, chosen, described)
    recipe.attributes = [*choices.attributes, *(n for n in attributes if rows[n].notna().any())]
    whole = [n for n in attributes if n in recipe.tables[0].texts and rows[n].notna().all()]
    recipe.levels = levels = levels or sorted(whole, key=is_identifier, reverse=True)[:1]
    recipe.attributes = [name for name in recipe.attributes if name not in levels]
    if levels:
        origins = {"file": " (its name)", "folder": " (its name)", "column": " (its heading)"}
        named = [f"{level}{origins.get(level, '')}" for level in levels]
        recipe.assume(f"A series is identified by {' > '.join(named)}.", "--levels")
    else:
        recipe.levels = ["source"]
        recipe.constants["source"] = [recipe.title] * len(recipe.paths)
        recipe.attributes = [name for name in recipe.attributes if name.casefold() != "source"]
        if "source" in recipe.tables[0].names:
            recipe.levels = ["source_file"]
            _rename(recipe, "source", "source_file")
        if len(recipe.tables[0].numbers) > 1 and "columns" not in recipe.tables[0].options:
            recipe.assume("Each column of numbers is a measure of its own.", "--wide")
