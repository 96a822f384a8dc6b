"""Follows a recipe: makes the cube, and reads the files into it."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamcube import cubes
from streamcube.cube.batch import IngestReport
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.repeats import Repeated
from streamcube.service.report.assumptions import Assumption
from streamcube.service.report.recipe import Recipe

EVENT_LOG = "events"
_EXAMPLES = 3
_MEAN_OF_REPEATS = Assumption(
    "Rows of one series and time have different values, and their mean is taken.",
    "--repeats, --tags, --timezone",
)
_NOT_FOR_EVENTS = ("start", "measures", "columns", "measure", "repeats")


def load(recipe: Recipe, folder: Path, cluster: Any = None) -> tuple[cubes.Cube, list[str]]:
    """The cube, in a folder that is new or empty, and remarks on what did not get into it."""
    existed = folder.exists()
    cube = cubes.create(
        folder,
        levels=recipe.levels,
        attributes=recipe.attributes,
        unit=recipe.unit,
        timezone=recipe.timezone,
        cluster=cluster,
    )
    try:
        return cube, _remarks(recipe, list(_ingests(cube, recipe)))
    except BaseException as error:
        cube.close()
        shutil.rmtree(folder)
        if existed:
            folder.mkdir()
        # A label that was fixed throughout the sample may change further down.
        changing = [name for name in recipe.attributes if name in str(error)]
        if not isinstance(error, StreamCubeError) or not changing:
            raise
    kept = [name for name in recipe.attributes if name not in changing]
    cube, remarks = load(replace(recipe, attributes=kept), folder, cluster)
    return cube, [*remarks, *(f"{name!r} is no attribute, as it changes." for name in changing)]


def _ingests(cube: cubes.Cube, recipe: Recipe) -> Iterator[IngestReport]:
    """Files that are read alike go in together, which is far quicker."""
    runs: dict[Any, list[int]] = {}
    for number, table in enumerate(recipe.tables):
        runs.setdefault(number if table.is_streamed else repr(table.options), []).append(number)
    labels = _constants(recipe)
    for numbers in runs.values():
        first = recipe.tables[numbers[0]]
        patterns = [recipe.tables[number].pattern for number in numbers]
        data = first.data if first.is_streamed else patterns.copy
        options = first.ingest_options()
        if recipe.events:
            options = {name: v for name, v in options.items() if name not in _NOT_FOR_EVENTS}
            yield cube.ingest_events(EVENT_LOG, data(), **recipe.events, **options)
        elif recipe.lookup is not None and recipe.lookup.columns[0] not in recipe.constants:
            for number in numbers:
                table = recipe.tables[number]
                lookup = recipe.lookup.assign(**labels[next(iter(table.members))])
                yield _ingest(cube, recipe, table.data, options | {"labels": lookup})
        else:
            yield _ingest(cube, recipe, data, options | {"labels": first.labelling(labels)})


def _ingest(
    cube: cubes.Cube, recipe: Recipe, data: Callable[[], Any], options: dict[str, Any]
) -> IngestReport:
    try:
        return cube.ingest(data(), tags=recipe.tags, **options)
    except Repeated:
        # Unlike the last, the mean leaves no row out; unlike the sum, it suits any quantity.
        if _MEAN_OF_REPEATS not in recipe.assumptions:
            recipe.assumptions.append(_MEAN_OF_REPEATS)
        return cube.ingest(data(), tags=recipe.tags, repeats="mean", **options)


def _constants(recipe: Recipe) -> dict[Path, dict[str, str]]:
    found = {}
    for number, path in enumerate(recipe.paths):
        labels = {name: texts[number] for name, texts in recipe.constants.items()}
        if recipe.lookup is not None and (key := recipe.lookup.columns[0]) in labels:
            known = [name for name in recipe.lookup if name in recipe.levels + recipe.attributes]
            for row in recipe.lookup.loc[recipe.lookup[key] == labels[key], known].to_dict(
                "records"
            ):
                labels |= row
        found[path] = labels
    return found


def _remarks(recipe: Recipe, reports: list[IngestReport]) -> list[str]:
    remarks = [f"Left out: {reason}" for reason in recipe.left_out]
    for reason in dict.fromkeys(reason for report in reports for reason in report.reasons):
        count = sum(report.reasons.get(reason, 0) for report in reports)
        remarks.append(f"Rejected {count:,}: {reason}.")
    if replaced := sum(report.replaced for report in reports):
        remarks.append(
            f"Replaced {replaced:,}: another row has the same series, measure and time. (--repeats)"
        )
    remarks += [f"In {example}." for report in reports for example in report.examples][:_EXAMPLES]
    return remarks + list(dict.fromkeys(note for report in reports for note in report.notes))
