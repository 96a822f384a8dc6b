"""Chooses a recipe's labels: from paths, from a table that describes series, and their order."""

from pathlib import Path

import pandas as pd

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.service.report import choosing, files, hierarchy
from streamcube.service.report.assumptions import quoted
from streamcube.service.report.recipe import Choices, Recipe
from streamcube.service.report.tables import (
    MOST_MEASURES,
    VALUE_NAME,
    Table,
    is_identifier,
)
from streamcube.service.report.trial import FILE, Trial


def label_by_paths(recipe: Recipe, choices: Choices, trial: Trial, chosen: list[str]) -> list[str]:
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


def look_up_labels(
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


def choose_levels(
    recipe: Recipe, choices: Choices, rows: pd.DataFrame, chosen: list[str], described: list[str]
) -> None:
    tags = set(recipe.tags)
    first = recipe.tables[0]
    if first.is_tagged:  # A label that some series lack stays a tag.
        tags |= {name for name in described if rows[name].isna().any()}
    tags -= {*choices.levels, *choices.attributes}
    chosen, described = ([n for n in names if n not in tags] for names in (chosen, described))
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
        others = {*first.dimensions} - {*levels, *recipe.attributes}
        more = " and its tags" * bool(tags or (first.is_tagged and others))
        recipe.assume(f"A series is identified by {' > '.join(named)}{more}.", "--levels")
    elif not recipe.tags:
        recipe.levels = ["source"]
        recipe.constants["source"] = [recipe.title] * len(recipe.paths)
        recipe.attributes = [name for name in recipe.attributes if name.casefold() != "source"]
        if "source" in recipe.tables[0].names:
            recipe.levels = ["source_file"]
            _rename(recipe, "source", "source_file")
        if len(recipe.tables[0].numbers) > 1 and "columns" not in recipe.tables[0].options:
            recipe.assume("Each column of numbers is a measure of its own.", "--wide")
