"""`create` and `ingest`."""

import os
from dataclasses import asdict
from typing import Any

import click

from streamcube.service.cli.flags import (
    cluster_option,
    cube_argument,
    list_option,
    open_cube,
    split_labels,
)
from streamcube.service.cli.output import Output, output_options
from streamcube.service.cli.program import tell
from streamcube.service.cli.progress import progress


@click.command()
@cube_argument
@list_option("--levels", required=True, help="Labels that identify a series, coarse to fine.")
@click.option("--unit", required=True, metavar="DURATION", help="The tick, from 1ms to 1mo.")
@click.option("--timezone", default="UTC", metavar="ZONE", help="The calendar's zone, or UTC.")
@list_option("--attributes", help="Further, fixed labels to slice and group by.")
@click.option(
    "--max-accuracy",
    type=int,
    metavar="K",
    help="Coefficients stored per tick. By default a tenth of the series, at least 16.",
)
@click.option(
    "--baseline/--no-baseline",
    default=True,
    help="Whether synopses subtract each series' recent mean. By default they do.",
)
@click.option(
    "--lateness",
    default="0",
    metavar="DURATION",
    help="How far the watermark stays behind the newest reading.",
)
@click.option(
    "--keep-raw", metavar="DURATION", help="Let readings this far behind the watermark expire."
)
def create(path: str, **settings: Any) -> None:
    """Make a cube in a new or empty folder.

    \b
    streamcube create building.cube --levels floor,room --unit 1min
    """
    from streamcube import cubes

    cubes.create(path, **settings).close()
    tell(f"Created {path}.")


def _constants_or_table(texts: tuple[str, ...]) -> dict[str, str] | str | None:
    tables = [text for text in texts if "=" not in text or os.path.isfile(text)]
    if tables and len(texts) > 1:
        raise click.BadParameter("Give LABEL=VALUE pairs, or else one file of labels.")
    if tables:
        return tables[0]
    labels = split_labels(texts)
    for name, values in labels.items():
        if len(values) > 1:
            raise click.BadParameter(f"{name} can have only one value, not {', '.join(values)}.")
    return {name: values[0] for name, values in labels.items()} or None


@click.command()
@cube_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@list_option("--time", metavar="COLUMN,...", help="The time's columns, if they are not obvious.")
@click.option("--start", metavar="TIME", help="For data with no clock: a row per tick from TIME.")
@list_option("--measures", help="The columns to keep. By default, every numeric one.")
@list_option(
    "--columns",
    metavar="LEVEL,...",
    help="Wide data: each column is a member of this level. Several read several header rows.",
)
@click.option("--measure", metavar="NAME", help="What the values of wide data are called.")
@list_option(
    "--labels",
    parse=_constants_or_table,
    metavar="LABEL=VALUE,...|FILE",
    help="Constant labels, or a table of labels to join.",
)
@list_option("--missing", metavar="VALUE,...", help="Values that stand for a gap, such as -999.")
@click.option("--timezone", metavar="ZONE", help="The zone of times that have none.")
@click.option("--dayfirst/--no-dayfirst", default=None, help="Whether 03/04/2024 is in April.")
@list_option("--header", help="The column names of a file that has none.")
@output_options
@cluster_option
def ingest(
    path: str, files: tuple[str, ...], output: Output, cluster: int | str | None, **options: Any
) -> None:
    """Add the readings of CSV or Parquet files, all or none.

    A FILE may be a glob, or a pattern that names labels. Sending a reading again changes nothing.

    \b
    streamcube ingest building.cube readings.csv
    streamcube ingest building.cube 'logs/{room}.csv' --labels rooms.csv
    """
    given = {name: value for name, value in options.items() if value not in (None, [])}
    cube = open_cube(path, cluster)
    with progress("Reading"):
        report = cube.ingest(files[0] if len(files) == 1 else list(files), **given)
    output.write_record(asdict(report), str(report))
