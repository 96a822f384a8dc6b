"""`load`."""

from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from streamcube.cube.errors import StreamCubeError
from streamcube.service.cli.output import Output, output_options
from streamcube.service.cli.program import cube_command, open_cube
from streamcube.service.cli.progress import progress

if TYPE_CHECKING:
    import datetime

    from streamcube.cube.timeline.spans import Span


@cube_command(cluster=False)
@click.option(
    "--prometheus",
    "url",
    metavar="URL",
    required=True,
    envvar="STREAMCUBE_PROMETHEUS",
    help="Its address, with USER:PASSWORD@ if it needs them. Or set STREAMCUBE_PROMETHEUS.",
)
@click.option(
    "--match",
    "selectors",
    metavar="SELECTOR",
    required=True,
    multiple=True,
    help="The series to load, as PromQL selects them. May be repeated.",
)
@click.option(
    "--since", metavar="DURATION|TIME", required=True, help="So long ago, or from this time."
)
@click.option("--until", metavar="DURATION|TIME", default="0", help="Likewise. By default, now.")
@click.option("--again", is_flag=True, help="Also fetch the times that were loaded before.")
@output_options
def load(
    path: str,
    url: str,
    selectors: tuple[str, ...],
    since: str,
    until: str,
    again: bool,
    output: Output,
) -> None:
    """Copy a Prometheus's history, sample for sample.

    It joins the series that the same Prometheus writes live. If it is interrupted, run it again,
    and it goes on where it stopped.

    \b
    streamcube load hosts.cube --prometheus http://localhost:9090 --match '{job="node"}' --since 30d
    """
    from streamcube.cubes import backend_of
    from streamcube.service.live.backfill import Backfill
    from streamcube.service.live.receivers import receiving
    from streamcube.service.live.remote_read import Prometheus, parse_selector

    parsed = {text: parse_selector(text) for text in selectors}
    with closing(Prometheus(url)) as source:
        cube = open_cube(path)
        span = _milliseconds(since, until, backend_of(cube).schema.zone)
        with receiving(cube) as receiver, progress("Loading") as advance:
            report = Backfill(source, receiver, advance).run(parsed, span, again=again)
    output.write_record(asdict(report), str(report))


def _milliseconds(since: str, until: str, zone: "datetime.tzinfo") -> "Span":
    from streamcube.cube.timeline import clock
    from streamcube.cube.timeline.durations import Duration
    from streamcube.cube.timeline.slices import parse_slice
    from streamcube.cube.timeline.spans import Span

    now = clock.now()

    def period(flag: str, text: str) -> Span:
        try:
            moment = now - Duration.parse(text, zero=True).nominal
            return Span(moment, moment + 1)
        except StreamCubeError:
            pass
        try:
            return parse_slice(text, zone)
        except StreamCubeError:
            problem = f"{text!r} is neither a duration such as 30d, nor a time such as 2024-03-05."
            raise click.BadParameter(problem, param_hint=flag) from None

    start, stop = max(period("--since", since).start, 0), min(period("--until", until).stop, now)
    if (span := Span(-(-start // 1000), -(-stop // 1000))).empty:
        raise click.UsageError("--since must be before --until, and before now.")
    return span
