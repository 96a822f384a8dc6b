"""The commands that run a query: `query`, `sql`, and one for each miner."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from streamcube.service.cli.declarations import Declaration, Declarations
from streamcube.service.cli.flags import (
    Decorator,
    cluster_option,
    cube_argument,
    open_cube,
    stacked,
)
from streamcube.service.cli.output import Result, result_options
from streamcube.service.cli.progress import progress
from streamcube.service.cli.step_flags import CommandFlags, OptionalFlags, StepFlags
from streamcube.service.cli.view_flags import ViewFlags, log_options, view_options

# Transforms apply in this order, and any others after these, by the names of their files.
_ORDER = {"compact": -3, "fill": -2, "diff": -1}


def query_commands(files: Iterable[Path]) -> list[click.Command]:
    """With the aggregates, transforms and miners that these files declare."""
    declared = Declarations(files)
    ordered = sorted(declared.transforms, key=lambda each: _ORDER.get(each.name, 0))
    transforms = list(map(OptionalFlags, ordered))
    of_view = stacked(view_options(declared.aggregates), *(each.options for each in transforms))
    commands = [_query_command(of_view, transforms), sql]
    for miner in declared.miners:
        followers = [OptionalFlags(each) for each in declared.miners if miner.gives in each.on]
        if "ViewSpec" in miner.on:
            commands.append(_miner_command(miner, of_view, transforms, followers))
        elif "EventsSpec" in miner.on:
            commands.append(_miner_command(miner, log_options, [], followers))
    return commands


def _query_command(source_options: Decorator, transforms: list[OptionalFlags]) -> click.Command:
    @click.command()
    @cube_argument
    @source_options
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
    miner: Declaration,
    source_options: Decorator,
    transforms: list[OptionalFlags],
    followers: list[OptionalFlags],
) -> click.Command:
    """`followers` are the miners of its result, of which one may be chosen."""

    @click.command(miner.command)
    @cube_argument
    @source_options
    @stacked(*(each.options for each in followers))
    @result_options
    @cluster_option
    def mine(
        path: str, source: Any, result: Result, cluster: int | str | None, **given: Any
    ) -> None:
        if len(last := _chosen(followers, given)) > 1:
            raise click.UsageError(f"Give {last[0].flag} or {last[1].flag}, not both.")
        if "--slide" in own.flags.values() and source.step and not source.window:
            raise click.UsageError(
                "--step spaces the cells of --window. "
                "To space the windows of --length, use --slide."
            )
        steps = [*_chosen(transforms, given), own, *last]
        result.deliver(_follow(source.of(open_cube(path, cluster)), steps, given))

    own = CommandFlags(miner, mine)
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
