"""`rules add`, `rules try` and `rules list`."""

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Output, output_options
from streamcube.service.cli.program import tell

_file_argument = click.argument("rules_file", metavar="FILE", type=click.Path())
_since_option = click.option("--since", metavar="TIME", help="Start every rule at this time.")


@click.group()
def rules() -> None:
    """Add, try or list the rules that raise alerts.

    They come from a TOML file. `refresh`, `schedule run` and `serve` evaluate them, and `drop`
    removes one.

    \b
    streamcube rules try building.cube rules.toml
    streamcube rules add building.cube rules.toml
    streamcube sql building.cube 'from alerts'
    """


@rules.command()
@cube_argument
@_file_argument
@_since_option
def add(path: str, rules_file: str, since: str | None) -> None:
    """Add the rules of a file, all or none. Those that are unchanged carry on."""
    names = open_cube(path).load_rules(rules_file, since=since or None)
    tell(f"Added {', '.join(names)}.")


@rules.command("try")
@cube_argument
@_file_argument
@_since_option
@cluster_option
@output_options
def try_rules(
    path: str, rules_file: str, since: str | None, cluster: int | str | None, output: Output
) -> None:
    """Show the alerts that a file's rules would have raised. Stores nothing, runs no action."""
    output.write(open_cube(path, cluster).try_rules(rules_file, since=since))


@rules.command("list")
@cube_argument
@output_options
def list_rules(path: str, output: Output) -> None:
    """Show each rule, how often it has fired, and how many deliveries are waiting."""
    import pandas as pd

    columns = ["name", "alerts", "undelivered", "where", "hold", "clear", "priority", "then", "on"]
    rows = [{"name": name, **rule} for name, rule in open_cube(path).info()["rules"].items()]
    output.write(pd.DataFrame(rows, columns=columns))
