"""The flags that `correlate` and `lags` share."""

from functools import partial

import click

from streamcube.service.cli.flags import Decorator, list_option, stacked
from streamcube.service.cli.view_flags import ViewFlags


def _cells_or_duration(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text is not None and text.removeprefix("-").isdecimal() else text


cells_option = partial(click.option, metavar="CELLS|DURATION", callback=_cells_or_duration)


def pair_options(*, methods: list[str], sign: str) -> Decorator:
    """`sign` is the default."""
    signs = click.Choice(["positive", "negative", "both"])
    return stacked(
        click.option(
            "--method",
            type=click.Choice(methods),
            default="pearson",
            help="The measure of correlation.",
        ),
        click.option("--sign", type=signs, default=sign, help="The sign of r."),
        click.option(
            "--min-overlap", type=int, help="Cells that a pair must share; half of --length."
        ),
        click.option(
            "--of", metavar="SERIES", help="Only the pairs of this series, such as 4/413."
        ),
        list_option("--same", help="Only pairs that share these labels."),
        click.option(
            "--top", type=int, metavar="K", help="Only each series' K strongest partners."
        ),
    )


def check_step(view: ViewFlags) -> None:
    if view.step and not view.window:
        raise click.UsageError(
            "--step spaces the cells of --window. To space the windows of --length, use --slide."
        )
