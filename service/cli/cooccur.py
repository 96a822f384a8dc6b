"""`ingest-events` and `cooccur`."""

from dataclasses import asdict
from typing import Any

import click

from streamcube.service.cli.flags import (
    cluster_option,
    cube_argument,
    open_cube,
    time_option,
)
from streamcube.service.cli.output import Output, Result, output_options, result_options
from streamcube.service.cli.progress import progress
from streamcube.service.cli.reading_flags import event_reading_options, given_only


@click.command("ingest-events")
@cube_argument
@click.argument("log")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@click.option("--stream", required=True, metavar="COLUMN", help="Where something was seen.")
@click.option("--item", required=True, metavar="COLUMN", help="What was seen.")
@event_reading_options
@output_options
@cluster_option
def ingest_events(
    path: str,
    log: str,
    files: tuple[str, ...],
    output: Output,
    cluster: int | str | None,
    **options: Any,
) -> None:
    """Add the events of files to a log, all or none.

    Sending an event again changes nothing.

    \b
    streamcube ingest-events city.cube passes cameras.csv --stream crossing --item plate
    """
    given = given_only(options)
    cube = open_cube(path, cluster)
    with progress("Reading"):
        report = cube.ingest_events(log, list(files), **given)
    output.write_record(asdict(report), str(report))


@click.command()
@cube_argument
@click.argument("log")
@click.option(
    "--within", required=True, metavar="DURATION", help="How close a set's events lie in a stream."
)
@click.option(
    "--period", required=True, metavar="DURATION", help="How close they lie across all streams."
)
@click.option(
    "--min-streams", required=True, type=int, metavar="N", help="In how many streams, at least."
)
@time_option("--time", help="Keep this range, ends included, or one period such as 2024-03.")
@click.option("--size", type=int, metavar="K", help="Give every frequent set of K items.")
@click.option(
    "--keep",
    type=click.Choice(["closed", "maximal", "all"]),
    help="Which sets to give, of any size. By default, closed ones.",
)
@click.option("--max-patterns", type=int, metavar="N", help="Fail beyond N sets, or 100,000.")
@click.option(
    "--method",
    type=click.Choice(["exact", "dfcp", "mdfcp"]),
    help="By default exact. dfcp is far slower, and mdfcp may also miss sets.",
)
@click.option("--epsilon", type=int, metavar="N", help="mdfcp tries a set after N more streams.")
@click.option("--lam", type=float, metavar="SHARE", help="It must be in this share of them.")
@click.option("--by-period", is_flag=True, help="Give the patterns of each fixed period.")
@result_options
@cluster_option
def cooccur(
    path: str,
    log: str,
    time: slice | None,
    by_period: bool,
    result: Result,
    cluster: int | str | None,
    **options: Any,
) -> None:
    """Find the sets of items that keep turning up together.

    \b
    streamcube cooccur city.cube passes --within 60s --period 6h --min-streams 4
    """
    patterns = open_cube(path, cluster).events(log).sel(time).cooccurrences(**given_only(options))
    result.deliver(patterns.by_period() if by_period else patterns)
