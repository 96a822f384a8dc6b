"""`demo`."""

import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamcube.service.cli.flags import cluster_option
from streamcube.service.cli.program import tell
from streamcube.service.cli.progress import progress

if TYPE_CHECKING:
    from streamcube.service.demo.findings import Finding

_COMPILING = "(Compiling kernels. This first run takes a while; later ones take seconds.)"


@click.command()
@click.argument("path", metavar="[CUBE]", required=False, type=click.Path(file_okay=False))
@cluster_option
def demo(path: str | None, cluster: int | str | None) -> None:
    """Simulate a data centre, build its cube and show what it finds.

    The cube is kept only if a folder CUBE is given.
    """
    from streamcube.service.demo import tour
    from streamcube.service.demo.data_centre import DataCentre
    from streamcube.service.demo.findings import FINDINGS

    keep = click.get_current_context().with_resource
    keep(tour.on_first_compilation(lambda: tell(_COMPILING)))
    folder = path or keep(tempfile.TemporaryDirectory(prefix="streamcube-demo-"))
    cube = keep(tour.demo_cube(Path(folder).expanduser(), cluster))

    centre = DataCentre()
    click.echo(tour.introduction(centre))
    with progress("Simulating"):
        report = cube.ingest(centre.readings())
    click.echo(f"Ingested {report.accepted:,} readings.")
    for find in FINDINGS:
        with progress():
            finding = find(cube)
        _show(finding)
    _show(tour.planted(centre))

    if path:
        example = "temperature --sel zone=zone3 --by rack --window 6h"
        click.echo(f"\nNow try: streamcube query {shlex.quote(path)} {example}")
    else:
        click.echo("\nTo keep the cube and query it yourself: streamcube demo demo.cube")


def _show(finding: "Finding") -> None:
    from streamcube.service.demo.tour import worded

    click.secho(f"\n{finding.title}", bold=True)
    click.echo(worded(finding))
