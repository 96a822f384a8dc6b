"""`lags`."""

from typing import Any

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.pair_flags import cells_option, check_step, pair_options
from streamcube.service.cli.view_flags import ViewFlags, view_options


@click.command()
@cube_argument
@view_options
@cells_option("--max-lag", required=True, help="The longest lag.")
@click.option("--threshold", type=float, help="The least strength of r. Only --top can do without.")
@cells_option(
    "--length",
    help="A window is this plus --max-lag. By default the whole selection is one window.",
)
@cells_option("--slide", default="1", help="How far apart windows start; by default 1.")
@cells_option("--min-lag", default="0", help="The shortest lag; by default 0.")
@pair_options(methods=["pearson", "spearman"], sign="both")
@click.option(
    "--shape",
    type=click.Choice(["lcs", "seglcs"]),
    help="Look only where the trends are alike. It can miss episodes.",
)
@click.option("--windows", is_flag=True, help="Give each passing window, in place of the episodes.")
@result_options
@cluster_option
def lags(
    path: str,
    view: ViewFlags,
    slide: int | str,
    same: list[str],
    windows: bool,
    result: Result,
    cluster: int | str | None,
    **options: Any,
) -> None:
    """Find which series follows which, by how long, and when.

    \b
    streamcube lags building.cube --window 5min --diff --same room --max-lag 2h --threshold 0.5
    streamcube lags building.cube co2 --diff --length 4h --max-lag 30min --threshold 0.8
    """
    check_step(view)
    cells = view.of(open_cube(path, cluster))
    episodes = cells.lag_correlations(step=slide, same=same or None, **options)
    result.deliver(episodes.windows() if windows else episodes)
