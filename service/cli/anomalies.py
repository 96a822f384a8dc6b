"""`anomalies` and `changes`."""

from typing import Any

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube, time_option
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.view_flags import ViewFlags, view_options


@click.command()
@cube_argument
@view_options
@click.option(
    "--method",
    type=click.Choice(["history", "peers", "health"]),
    default="history",
    help="Against a region's own past, against its peers, or for broken sensors.",
)
@result_options
@cluster_option
def anomalies(
    path: str, view: ViewFlags, method: str, result: Result, cluster: int | str | None
) -> None:
    """List what was unusual, where and when.

    \b
    streamcube anomalies building.cube temperature --method health
    """
    result.deliver(view.of(open_cube(path, cluster)).anomalies(method=method))


@click.command()
@cube_argument
@view_options
@time_option("--during", help="The time of the incident.")
@time_option("--before", help="The time to compare with. By default, all ahead of --during.")
@result_options
@cluster_option
def changes(
    path: str, view: ViewFlags, during: Any, before: Any, result: Result, cluster: int | str | None
) -> None:
    """Rank the series that moved during an incident.

    \b
    streamcube changes building.cube co2 --during "2013-08-28 12:00..2013-08-28 13:00"
    """
    if during is None:
        raise click.UsageError("Give the time of the incident with --during.")
    result.deliver(view.of(open_cube(path, cluster)).changes(during, before=before))
