"""Commands that correct a cube's labels and names, and change its settings."""

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube, parsed_option
from streamcube.service.cli.program import tell
from streamcube.service.cli.progress import progress
from streamcube.service.cli.view_flags import SelectionFlags, selection_options

_FOR_GOOD = "forever"


def _new_labels(texts: tuple[str, ...]) -> dict[str, str]:
    """One to a flag, so that a value may hold anything."""
    labels: dict[str, str] = {}
    for text in texts:
        name, has_value, value = text.partition("=")
        if not name or not has_value or name in labels:
            raise click.BadParameter(f"{text!r} is not one more LABEL=VALUE, such as room=413.")
        labels[name] = value
    return labels


@click.command()
@cube_argument
@selection_options
@parsed_option(
    "--to",
    "labels",
    parse=_new_labels,
    required=True,
    metavar="LABEL=VALUE",
    help="A new label; repeat it for more. LABEL= removes a tag.",
)
@click.option("--all", "everything", is_flag=True, help="Relabel every series.")
@cluster_option
def relabel(
    path: str,
    selection: SelectionFlags,
    labels: dict[str, str],
    everything: bool,
    cluster: int | str | None,
) -> None:
    """Give the selected series other labels.

    `query` with the same flags shows which readings would move.

    \b
    streamcube relabel building.cube --sel room=491 --to room=419
    """
    if everything != selection.is_everything:
        raise click.UsageError("Either select the series to relabel, or give --all.")
    cube = open_cube(path, cluster)
    with progress("Relabelling"):
        moved = cube.relabel(selection.of(cube), **labels)
    click.echo(f"{moved:,} readings relabelled")


@click.command()
@cube_argument
@click.argument("old")
@click.argument("new")
@cluster_option
def rename(path: str, old: str, new: str, cluster: int | str | None) -> None:
    """Rename a measure, or join it to another."""
    cube = open_cube(path, cluster)
    with progress("Renaming"):
        cube.rename(old, new)
    tell(f"Renamed {old!r} to {new!r}.")


@click.command("set-attributes")
@cube_argument
@click.argument("table", type=click.Path())
@cluster_option
def set_attributes(path: str, table: str, cluster: int | str | None) -> None:
    """Add or correct attributes from a look-up table.

    Its columns that are levels or tags say which series a row is about. The others are attributes.
    """
    cube = open_cube(path, cluster)
    with progress("Setting attributes"):
        changed = cube.set_attributes(table)
    click.echo(f"{changed:,} series changed")


@click.command()
@cube_argument
@click.argument("measure")
@click.option("--kind", metavar="KIND", help="gauge, counter, amount, state or angle.")
@click.option("--unit", help="Such as kWh.")
@click.option("--rollover", type=float, help="The value at which a counter wraps to 0.")
def declare(
    path: str, measure: str, kind: str | None, unit: str | None, rollover: float | None
) -> None:
    """Say what kind a measure is, and its unit."""
    if kind is None and unit is None and rollover is None:
        raise click.UsageError("Give one or more of --kind, --unit and --rollover.")
    open_cube(path).declare(measure, kind=kind, unit=unit, rollover=rollover)
    tell(f"Declared {measure!r}.")


@click.command()
@cube_argument
@click.option("--lateness", metavar="DURATION", help="How far the watermark stays behind.")
@click.option("--keep-raw", metavar="DURATION", help=f"How long readings stay, or '{_FOR_GOOD}'.")
@click.option("--keep-synopses", metavar="DURATION", help="Likewise for synopses.")
def alter(path: str, **given: str | None) -> None:
    """Change a cube's lateness or retention.

    A shorter retention applies from the next refresh.
    """
    changes = {
        name: None if text == _FOR_GOOD and name != "lateness" else text
        for name, text in given.items()
        if text is not None
    }
    if not changes:
        raise click.UsageError("Give one or more of --lateness, --keep-raw and --keep-synopses.")
    open_cube(path).alter(**changes)
    tell(f"Altered {path}.")
