"""`demo`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamcube.service.cli.analyze import report_option
from streamcube.service.cli.flags import cluster_option
from streamcube.service.cli.program import main, progress
from streamcube.service.cli.serve import start_log, stop_on_signals
from streamcube.service.server.settings import Settings

if TYPE_CHECKING:
    from streamcube.cubes import Cube
    from streamcube.service.demo.findings import Finding


@main.command()
@click.argument("path", metavar="[CUBE]", required=False, type=click.Path(file_okay=False))
@report_option
@click.option("--live", is_flag=True, help="Serve the dashboard, and keep feeding it.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"For --live; by default {Settings.port}."
)
@cluster_option
def demo(
    path: str | None, page: Path | None, live: bool, port: int | None, cluster: int | str | None
) -> None:
    """Simulate a data centre, and show what its cube finds.

    It also writes demo-report.html. The cube is kept only if a folder CUBE is given.
    """
    if live and (path or page):
        raise click.UsageError("--live keeps nothing, so leave out CUBE and --report.")
    if port is not None and not live:
        raise click.UsageError("--port goes with --live.")
    from streamcube.service.demo.rehearsal import rehearsing

    if live:
        _serve(port, cluster)
        return
    with rehearsing():
        _tour(path, page or Path("demo-report.html"), cluster)


def _filled_cube(path: str | None, cluster: int | str | None) -> "Cube":
    import tempfile

    from streamcube.service.demo import tour

    keep = click.get_current_context().with_resource
    folder = path or Path(keep(tempfile.TemporaryDirectory(prefix="streamcube-")), "demo.cube")
    cube = keep(tour.demo_cube(Path(folder).expanduser(), cluster))
    click.echo(tour.introduction(tour.CENTRE))
    with progress("Simulating"):
        ingested = tour.fill(cube, tour.CENTRE)
    click.echo(ingested)
    return cube


def _tour(path: str | None, page: Path, cluster: int | str | None) -> None:
    from streamcube.service.demo import tour
    from streamcube.service.demo.findings import FINDINGS
    from streamcube.service.report.page import Report
    from streamcube.service.report.scope import Scope, Tuning

    cube = _filled_cube(path, cluster)
    for find in FINDINGS:
        with progress():
            finding = find(cube)
        _show(finding)
    _show(tour.planted(tour.CENTRE))
    with progress("Writing the report"):
        report = Report(Scope(cube, Tuning()), "A simulated data centre")
    page = report.write(page, f"serve {shlex.quote(path)}" if path else "demo --live")
    click.echo(f"\nThe same day with charts: {page}")
    click.echo("To watch it run in a dashboard: streamcube demo --live")
    if path:
        example = "temperature --sel zone=zone3 --by rack --window 6h"
        click.echo(f"Now try: streamcube query {shlex.quote(path)} {example}")
    else:
        click.echo("To keep the cube and query it yourself: streamcube demo demo.cube")


def _serve(port: int | None, cluster: int | str | None) -> None:
    stop = stop_on_signals()

    from streamcube.service.demo import live, tour
    from streamcube.service.server.running import serving

    settings = Settings.with_tokens(port=Settings.port if port is None else port)
    cube = _filled_cube(None, cluster)
    if stop.is_set():
        return
    live.start_watching(cube, tour.CENTRE)
    start_log()
    with serving(cube, settings) as url:
        click.echo(
            f"The dashboard is at {url}\nA simulated minute passes each second. Ctrl-C stops."
        )
        live.feed(cube, tour.CENTRE, stop)


def _show(finding: "Finding") -> None:
    from streamcube.service.demo.tour import worded

    click.secho(f"\n{finding.title}", bold=True)
    click.echo(worded(finding))
