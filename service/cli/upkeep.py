"""Commands that look at a cube and look after it."""

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Output, output_options
from streamcube.service.cli.program import tell
from streamcube.service.cli.progress import progress
from streamcube.service.cli.view_flags import SelectionFlags, selection_options


@click.command()
@cube_argument
@output_options
def info(path: str, output: Output) -> None:
    """Show a cube's settings, measures, tables and size."""
    from streamcube.service.formats import record_text

    facts = open_cube(path).info()
    kinds: dict[str, list[str]] = {}  # there may be thousands of measures, and so not a line each
    for measure, kind in facts["kinds"].items():
        kinds.setdefault(kind, []).append(measure)
    output.write_record(facts, record_text(facts | {"kinds": kinds}))


@click.command()
@cube_argument
@output_options
def jobs(path: str, output: Output) -> None:
    """List the latest jobs and queries, oldest first."""
    output.write(open_cube(path).jobs())


@click.command()
@cube_argument
@cluster_option
def refresh(path: str, cluster: int | str | None) -> None:
    """Update tables, rules, synopses and retention, once."""
    cube = open_cube(path, cluster)
    with progress("Refreshing"):
        cube.refresh()
    tell(f"Refreshed {path}.")


@click.command()
@cube_argument
@cluster_option
def verify(path: str, cluster: int | str | None) -> None:
    """Check every file against its hash."""
    cube = open_cube(path, cluster)
    with progress("Verifying"):
        cube.verify()
    click.echo("Every file is intact.")


@click.command()
@cube_argument
@click.argument("target", type=click.Path())
def backup(path: str, target: str) -> None:
    """Copy a cube to a new folder, even while it is in use."""
    cube = open_cube(path)
    with progress("Copying"):
        cube.backup(target)
    tell(f"Copied {path} to {target}.")


@click.command()
@cube_argument
@click.argument("name")
def drop(path: str, name: str) -> None:
    """Remove a table, schedule, event log or rule."""
    open_cube(path).drop(name)
    tell(f"Dropped {name!r}.")


@click.command()
@cube_argument
@selection_options
@click.option("--all", "everything", is_flag=True, help="Remove every reading.")
@cluster_option
def delete(
    path: str, selection: SelectionFlags, everything: bool, cluster: int | str | None
) -> None:
    """Remove the selected readings for good.

    `query` with the same flags shows what would go.

    \b
    streamcube delete building.cube temperature --sel room=419 --min 60
    """
    if everything != selection.is_everything:
        raise click.UsageError("Either select the readings to remove, or give --all.")
    cube = open_cube(path, cluster)
    with progress("Deleting"):
        removed = cube.delete(selection.of(cube))
    click.echo(f"{removed:,} readings deleted")
