"""`query` and `sql`."""

import sys

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.progress import progress
from streamcube.service.cli.view_flags import ViewFlags, view_options


@click.command()
@cube_argument
@view_options
@click.option(
    "--coefficients",
    type=int,
    metavar="K",
    help="Give the K largest differences between regions, in place of the cells.",
)
@click.option("--empty", is_flag=True, help="Also give the cells that have no reading.")
@result_options
@cluster_option
def query(
    path: str,
    view: ViewFlags,
    coefficients: int | None,
    empty: bool,
    result: Result,
    cluster: int | str | None,
) -> None:
    """Slice and roll up some measures, or all.

    The flags apply in the order listed here, however they are given.

    \b
    streamcube query building.cube temperature --sel floor=4 --window 1h
    streamcube query building.cube co2 --by floor --accuracy 4,exact
    streamcube query hosts.cube --match 'measure=node_cpu.*' --over cpu
    """
    if empty and (coefficients is not None or result.keeps):
        raise click.UsageError(
            "--empty cannot go with --coefficients, --materialize or --schedule."
        )
    cells = view.of(open_cube(path, cluster))
    if coefficients is None:
        result.deliver(cells, empty=empty)
    else:
        result.deliver(cells.coefficients(coefficients))


@click.command()
@cube_argument
@click.argument("text")
@result_options
@cluster_option
def sql(path: str, text: str, result: Result, cluster: int | str | None) -> None:
    """Run a query in DuckDB's SQL.

    The tables are readings, series, coefficients, alerts, each event log, and those that were
    materialized or scheduled. A TEXT of - is read from standard input.

    \b
    streamcube sql building.cube 'select count(*) from readings'
    """
    cube = open_cube(path, cluster)
    text = sys.stdin.read() if text == "-" else text
    if not result.gives_rows:
        result.deliver(cube.query(text))
        return
    with progress():
        frame = cube.sql(text)
    result.write(frame)
