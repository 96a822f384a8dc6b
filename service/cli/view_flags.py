"""The flags that select readings and roll them up, or select from an event log."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.service.cli.flags import (
    Decorator,
    bundled,
    labels_option,
    list_option,
    number_or_text,
    parsed_option,
    split_list,
    time_option,
)

if TYPE_CHECKING:
    from streamcube.cubes import Cube
    from streamcube.views import View


@dataclass(frozen=True)
class SelectionFlags:
    measures: list[str]
    sel: dict[str, list[str]]
    exclude: dict[str, list[str]]
    match: dict[str, list[str]]
    exclude_match: dict[str, list[str]]
    time: slice | None
    min: float | None
    max: float | None

    @property
    def is_everything(self) -> bool:
        labels = self.sel or self.exclude or self.match or self.exclude_match
        return not (self.measures or labels or self.time) and self.min is None and self.max is None

    def of(self, cube: "Cube") -> "View":
        sel, exclude = _together(self.sel, self.match), _together(self.exclude, self.exclude_match)
        if "time" in sel or "time" in exclude:
            raise StreamCubeError("time is not a label. Select it with --time FROM..TO.")
        if "exclude" in sel:
            raise unknown("label", "exclude", _labels(cube))
        measures = self.measures + sel.pop("measure", [])
        view = cube[measures] if measures else cube.sel()
        return view.sel(self.time, exclude, **sel).where(self.min, self.max)


@dataclass(frozen=True)
class ViewFlags(SelectionFlags):
    by: list[str]
    over: list[str]
    window: list[str]
    step: str | None
    accuracy: list[int | str]
    max_error: float | None
    agg: str | None
    across: str | None

    def of(self, cube: "Cube") -> "View":
        is_total = self.by == ["total"] and "total" not in _labels(cube)
        selected = super().of(cube)
        return selected.rollup(
            by=[] if is_total else self.by or None,
            over=self.over or None,
            window=_one_or_list(self.window),
            step=self.step,
            accuracy=_one_or_list(self.accuracy),
            max_error=self.max_error,
            agg=self.agg,
            across=self.across,
        )


@dataclass(frozen=True)
class LogFlags:
    log: str
    time: slice | None

    def of(self, cube: "Cube") -> Any:
        return cube.events(self.log).sel(self.time)


def _labels(cube: "Cube") -> list[str]:
    info = cube.info()
    return info["levels"] + info["attributes"] + info["tags"]


def _together(labels: dict[str, list[str]], patterns: dict[str, list[str]]) -> dict[str, list[Any]]:
    from streamcube.cube.patterns import Regex

    return {
        name: [*labels.get(name, []), *map(Regex.written, patterns.get(name, []))]
        for name in labels | patterns
    }


def _split_patterns(texts: tuple[str, ...]) -> dict[str, list[str]]:
    """Commas are a pattern's own."""
    patterns: dict[str, list[str]] = {}
    for text in texts:
        name, equals, pattern = text.partition("=")
        if not name.strip() or not equals:
            raise click.BadParameter(f"{text!r} is not LABEL=REGEX, such as 'device=eth.*'.")
        patterns.setdefault(name.strip(), []).append(pattern)
    return patterns


def _one_or_list(items: list[Any]) -> Any:
    """Only several items make a dimension of the result."""
    return items[0] if len(items) == 1 else items or None


_patterns_option = partial(parsed_option, parse=_split_patterns, metavar="LABEL=REGEX")
_TIME = time_option("--time", help="Keep this range, ends included, or one period such as 2024-03.")
_SELECTION = (
    click.argument(
        "measures",
        metavar="[MEASURE]...",
        nargs=-1,
        callback=lambda _, __, texts: split_list(texts),
    ),
    labels_option("--sel", help="Keep the series with these levels, attributes or tags."),
    labels_option("--exclude", help="Leave out the series with any of these labels."),
    _patterns_option("--match", help="Like --sel, by a pattern. measure=REGEX chooses measures."),
    _patterns_option("--exclude-match", help="Like --exclude, by a pattern."),
    _TIME,
    click.option("--min", type=float, help="Keep readings of at least this."),
    click.option("--max", type=float, help="Keep readings of at most this."),
)
_ROLLUP = (
    list_option("--by", help="Group by these labels; 'total' is one group of all."),
    list_option("--over", help="Group by every label but these."),
    list_option("--window", metavar="DURATION,...", help="A cell's length, or 'landmark'."),
    click.option("--step", metavar="DURATION", help="How far apart cells start."),
    list_option(
        "--accuracy",
        parse=lambda texts: list(map(number_or_text, split_list(texts))),
        metavar="K,...",
        help="Coefficients per tick, or 'exact'.",
    ),
    click.option("--max-error", type=float, help="Use the lowest accuracy that guarantees this."),
)

selection_options = bundled("selection", SelectionFlags, *_SELECTION)
log_options = bundled("source", LogFlags, click.argument("log"), _TIME)


def view_options(aggregates: list[str]) -> Decorator:
    agg = click.option("--agg", metavar="AGG", help=f"{', '.join(aggregates)}. By default mean.")
    across = click.option(
        "--across", metavar="AGG", help="Apply --agg to each series, then this to them."
    )
    return bundled("source", ViewFlags, *_SELECTION, *_ROLLUP, agg, across)
