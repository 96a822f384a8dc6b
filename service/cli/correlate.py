"""`correlate`."""

from typing import Any

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, list_option, open_cube
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.view_flags import ViewFlags, view_options


def cells_or_duration(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text is not None and text.removeprefix("-").isdecimal() else text


@click.command()
@cube_argument
@view_options
@click.option(
    "--length",
    metavar="CELLS|DURATION",
    callback=cells_or_duration,
    help="Of each window. By default the whole selection is one window.",
)
@click.option(
    "--slide",
    metavar="CELLS|DURATION",
    callback=cells_or_duration,
    help="How far apart windows start. By default, --length.",
)
@click.option("--threshold", type=float, help="By default 0.9; but --top alone just ranks.")
@click.option("--alpha", type=float, default=0.05, help="The test's level; by default 0.05.")
@click.option(
    "--test",
    type=click.Choice(["fisher", "effective", "none"]),
    default="fisher",
    help="effective allows for drift, and none is plain r >= threshold.",
)
@click.option("--fdr", is_flag=True, help="Hold each window's false discovery rate to --alpha.")
@click.option(
    "--method",
    type=click.Choice(["pearson", "spearman", "cosine"]),
    default="pearson",
    help="The measure of correlation.",
)
@click.option(
    "--sign",
    type=click.Choice(["positive", "negative", "both"]),
    default="positive",
    help="The sign of r.",
)
@click.option("--min-overlap", type=int, help="Cells that a pair must share; half of --length.")
@click.option("--of", metavar="SERIES", help="Only the pairs of this series, such as 4/413.")
@list_option("--same", help="Only pairs that share these labels.")
@click.option("--top", type=int, metavar="K", help="Only each series' K strongest partners.")
@click.option(
    "--basis",
    type=click.Choice(["auto", "pca", "haar", "dft", "raw"]),
    default="auto",
    help="Changes speed, never results.",
)
@click.option("--groups", is_flag=True, help="Give the connected groups, in place of the pairs.")
@click.option("--transitions", is_flag=True, help="Give the pairs that appear and vanish.")
@result_options
@cluster_option
def correlate(
    path: str,
    view: ViewFlags,
    slide: int | str | None,
    same: list[str],
    groups: bool,
    transitions: bool,
    result: Result,
    cluster: int | str | None,
    **options: Any,
) -> None:
    """Find the pairs of series that move together.

    \b
    streamcube correlate building.cube co2 --window 5min --diff --length 8h --slide 1h
    streamcube correlate building.cube co2 --diff --of 4/413 --top 5
    """
    if groups and transitions:
        raise click.UsageError("Give --groups or --transitions, not both.")
    if view.step and not view.window:
        raise click.UsageError(
            "--step spaces the cells of --window. To space the windows of --length, use --slide."
        )
    cells = view.of(open_cube(path, cluster))
    pairs = cells.correlations(step=slide, same=same or None, **options)
    result.deliver(pairs.groups() if groups else pairs.transitions() if transitions else pairs)
