"""The flags that select readings and roll them up, and the view that their values make."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.service.cli import flags

if TYPE_CHECKING:
    from streamcube.cubes import Cube
    from streamcube.views import View

Given = Mapping[str, Any]
"""The values of a command's flags, by name."""

_patterns_option = partial(
    flags.parsed_option,
    parse=partial(flags.split_pairs, form="LABEL=REGEX, such as 'device=eth.*'"),
    metavar="LABEL=REGEX",
)
time_option = flags.time_option(
    "--time", help="Keep this range, ends included, or one period such as 2024-03."
)
selection_options = flags.stacked(
    click.argument("measures", metavar="[MEASURE]...", nargs=-1),
    flags.labels_option("--sel", help="Keep the series with these levels, attributes or tags."),
    flags.labels_option("--exclude", help="Leave out the series with any of these labels."),
    _patterns_option("--match", help="Like --sel, by a pattern. measure=REGEX chooses measures."),
    _patterns_option("--exclude-match", help="Like --exclude, by a pattern."),
    time_option,
    click.option("--min", type=float, help="Keep readings of at least this."),
    click.option("--max", type=float, help="Keep readings of at most this."),
)


def view_options(aggregates: list[str]) -> flags.Decorator:
    return flags.stacked(
        selection_options,
        flags.list_option("--by", help="Group by these labels; 'total' is one group of all."),
        flags.list_option("--over", help="Group by every label but these."),
        flags.list_option("--window", metavar="DURATION,...", help="A cell's length, or landmark."),
        click.option("--step", metavar="DURATION", help="How far apart cells start."),
        flags.list_option("--accuracy", metavar="K,...", help="Coefficients per tick, or exact."),
        click.option("--max-error", type=float, help="Use the lowest accuracy that ensures this."),
        click.option("--agg", metavar="AGG", help=f"{', '.join(aggregates)}. By default mean."),
        click.option("--across", metavar="AGG", help="Apply --agg to each series, then this."),
    )


def selects(given: Given) -> bool:
    """Whether any of `selection_options` was given, if these are their values."""
    return any(value not in (None, (), [], {}) for value in given.values())


def selection_of(cube: "Cube", given: Given) -> "View":
    sel = _together(given["sel"], given["match"])
    exclude = _together(given["exclude"], given["exclude_match"])
    if "time" in sel or "time" in exclude:
        raise StreamCubeError("time is not a label. Select it with --time FROM..TO.")
    if "exclude" in sel:
        raise unknown("label", "exclude", _labels(cube))
    measures = flags.split_list(given["measures"]) + sel.pop("measure", [])
    view = cube[measures] if measures else cube.sel()
    return view.sel(given["time"], exclude, **sel).where(given["min"], given["max"])


def view_of(cube: "Cube", given: Given) -> "View":
    is_total = given["by"] == ["total"] and "total" not in _labels(cube)
    return selection_of(cube, given).rollup(
        by=[] if is_total else given["by"] or None,
        over=given["over"] or None,
        window=_one_or_list(given["window"]),
        accuracy=_one_or_list(list(map(flags.number_or_text, given["accuracy"]))),
        **{name: given[name] for name in ("step", "max_error", "agg", "across")},
    )


def _labels(cube: "Cube") -> list[str]:
    info = cube.info()
    return info["levels"] + info["attributes"] + info["tags"]


def _together(labels: dict[str, list[str]], patterns: list[tuple[str, str]]) -> dict[str, Any]:
    from streamcube.cube.patterns import Regex

    together: dict[str, list[Any]] = dict(labels)
    for name, pattern in patterns:
        together[name] = [*together.get(name, []), Regex.written(pattern)]
    return together


def _one_or_list(items: list[Any]) -> Any:
    """Only several items make a dimension of the result."""
    return items[0] if len(items) == 1 else items or None
