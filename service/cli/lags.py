"""`lags`."""

from typing import Any

import click

from streamcube.service.cli.correlate import cells_or_duration
from streamcube.service.cli.flags import cluster_option, cube_argument, list_option, open_cube
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.view_flags import ViewFlags, view_options

_CELLS: dict[str, Any] = {"metavar": "CELLS|DURATION", "callback": cells_or_duration}


@click.command()
@cube_argument
@view_options
@click.option("--max-lag", required=True, help="The longest lag.", **_CELLS)
@click.option("--threshold", type=float, help="The least strength of r. Only --top can do without.")
@click.option(
    "--length",
    help="A window is this plus --max-lag. By default the whole selection is one window.",
    **_CELLS,
)
@click.option("--slide", default="1", help="How far apart windows start; by default 1.", **_CELLS)
@click.option("--min-lag", default="0", help="The shortest lag; by default 0.", **_CELLS)
@click.option(
    "--method",
    type=click.Choice(["pearson", "spearman"]),
    default="pearson",
    help="The measure of correlation.",
)
@click.option(
    "--sign",
    type=click.Choice(["positive", "negative", "both"]),
    default="both",
    help="The sign of r.",
)
@click.option("--min-overlap", type=int, help="Cells that a pair must share; half of --length.")
@click.option("--of", metavar="SERIES", help="Only the pairs of this series, such as 4/413.")
@list_option("--same", help="Only pairs that share these labels.")
@click.option("--top", type=int, metavar="K", help="Only each series' K strongest partners.")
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
    if view.step and not view.window:
        raise click.UsageError(
            "--step spaces the cells of --window. To space the windows of --length, use --slide."
        )
    cells = view.of(open_cube(path, cluster))
    episodes = cells.lag_correlations(step=slide, same=same or None, **options)
    result.deliver(episodes.windows() if windows else episodes)
