"""`correlate`."""

from typing import Any

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.pair_flags import cells_option, check_step, pair_options
from streamcube.service.cli.view_flags import ViewFlags, view_options


@click.command()
@cube_argument
@view_options
@cells_option(
    "--length",
    help="Of each window. By default the whole selection is one window.",
)
@cells_option(
    "--slide",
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
@pair_options(methods=["pearson", "spearman", "cosine"], sign="positive")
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
    check_step(view)
    cells = view.of(open_cube(path, cluster))
    pairs = cells.correlations(step=slide, same=same or None, **options)
    result.deliver(pairs.groups() if groups else pairs.transitions() if transitions else pairs)
