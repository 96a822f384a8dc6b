"""`ingest-events`."""

from dataclasses import asdict
from typing import Any

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Output, output_options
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
