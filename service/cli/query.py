"""The commands that run a query: `query`, `sql`, and one for each miner."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from streamcube.service.cli.declarations import Declaration, read_declarations
from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube, stacked
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.progress import progress
from streamcube.service.cli.step_flags import CommandFlags, OptionalFlags, StepFlags
from streamcube.service.cli.view_flags import ViewFlags, log_options, view_options

# Transforms apply in this order, and any others after these, by name.
_FIRST_TRANSFORMS = ["compact", "fill", "diff"]


def query_commands(files: Iterable[Path]) -> list[click.Command]:
    """With the transforms and miners that these files declare."""
    declared = {each.name: each for each in read_declarations(files)}
    names = _FIRST_TRANSFORMS + sorted(declared.keys() - _FIRST_TRANSFORMS)
    transforms = [OptionalFlags(declared[name]) for name in names if not declared[name].command]
    miners = [each for each in declared.values() if each.command]
    commands = [
        _miner_command(miner, transforms, [each for each in miners if miner.gives in each.on])
        for miner in miners
        if miner.on & {"ViewSpec", "EventsSpec"}
    ]
    return [_query_command(transforms), sql, *commands]


def _query_command(transforms: list[OptionalFlags]) -> click.Command:
    @click.command()
    @cube_argument
    @view_options
    @stacked(*(each.options for each in transforms))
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
        source: ViewFlags,
        coefficients: int | None,
        empty: bool,
        result: Result,
        cluster: int | str | None,
        **given: Any,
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
        cells = _follow(source.of(open_cube(path, cluster)), _chosen(transforms, given), given)
        if coefficients is None:
            result.deliver(cells, empty=empty)
        else:
            result.deliver(cells.coefficients(coefficients))

    return query


def _miner_command(
    miner: Declaration, transforms: list[OptionalFlags], followers: list[Declaration]
) -> click.Command:
    """`followers` are the miners of its result, of which one may be chosen."""
    on_view = "ViewSpec" in miner.on
    before, after = transforms if on_view else [], list(map(OptionalFlags, followers))
    leading = stacked(
        cube_argument, view_options if on_view else log_options, *(each.options for each in before)
    )
    trailing = stacked(*(each.options for each in after), result_options, cluster_option)
    others = click.command()(leading(trailing(lambda: None))).params
    own = CommandFlags(miner, taken={flag for other in others for flag in other.opts})

    @click.command(miner.command, help=own.help)
    @stacked(leading, own.options, trailing)
    def mine(
        path: str, source: Any, result: Result, cluster: int | str | None, **given: Any
    ) -> None:
        if len(last := _chosen(after, given)) > 1:
            raise click.UsageError(f"Give {last[0].flag} or {last[1].flag}, not both.")
        if "--slide" in own.flags.values() and source.step and not source.window:
            raise click.UsageError(
                "--step spaces the cells of --window. "
                "To space the windows of --length, use --slide."
            )
        steps = [*_chosen(before, given), own, *last]
        result.deliver(_follow(source.of(open_cube(path, cluster)), steps, given))

    return mine


def _chosen(steps: list[OptionalFlags], given: Mapping[str, Any]) -> list[OptionalFlags]:
    return [each for each in steps if each.is_on(given)]


def _follow(query: Any, steps: Iterable[StepFlags], given: Mapping[str, Any]) -> Any:
    for each in steps:
        query = getattr(query, each.step.name)(**each.arguments(given))
    return query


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
