"""`schedule list` and `schedule run`. Schedules are added by --schedule on any query."""

import signal
import threading

import click

from streamcube.service.cli.flags import cluster_option, cube_argument, open_cube
from streamcube.service.cli.output import Output, output_options
from streamcube.service.cli.program import tell


@click.group()
def schedule() -> None:
    """List schedules, or keep them running.

    To add one, give --schedule and --every to query, sql or a mining command. `drop` removes one.

    \b
    streamcube query building.cube co2 --window 1h --schedule hourly --every 5min
    streamcube schedule run building.cube
    """


@schedule.command("list")
@cube_argument
@output_options
def list_schedules(path: str, output: Output) -> None:
    """Show each schedule, its last run and when it is due."""
    import pandas as pd

    facts = open_cube(path).info()
    columns = ["name", "every", "due", "seconds", "behind", "failures", "error", "query"]
    rows = [
        {"name": name, **state, "query": facts["tables"][name]}
        for name, state in facts["schedules"].items()
    ]
    output.write(pd.DataFrame(rows, columns=columns))


@schedule.command()
@cube_argument
@cluster_option
def run(path: str, cluster: int | str | None) -> None:
    """Run schedules, rules and retention as they fall due, until stopped."""
    from streamcube.cluster.background import keep_current
    from streamcube.cubes import engine_of

    if "://" in path:
        raise click.BadParameter("A service runs its own schedules.", param_hint="CUBE")
    cube, stop = open_cube(path, cluster), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    tell(f"Keeping {path} current. Ctrl-C stops.")
    keep_current(engine_of(cube), stop)
