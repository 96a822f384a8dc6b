"""The command line.

A command's flags (`flags`, `view_flags`, `step_flags`) become calls on a cube, whose result goes to
`output`; `program` turns errors into exit codes. The flags of transforms, and the commands of
miners, follow from their `declarations`.

These modules import the library only inside a command, so that `--help` is instant.
"""

import click

from streamcube.service.cli import (
    analyze,
    backfill,
    demo,
    events,
    housekeeping,
    load,
    query,
    rules,
    schedule,
    serve,
    upkeep,
)
from streamcube.service.cli.declarations import DECLARATION_FILES
from streamcube.service.cli.program import Program


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamcube", message="streamcube %(version)s")
def main() -> None:
    """Slice, roll up and mine hierarchies of sensors and metrics.

    A cube is a folder. To see one built and queried, run `streamcube demo`; to try your own
    files, `streamcube analyze FILE...`.
    """


# Help lists the commands in this order.
main.add_command(demo.demo)
main.add_command(analyze.analyze)
main.add_command(serve.serve)
main.add_command(load.create)
main.add_command(load.ingest)
main.add_command(backfill.load)
main.add_command(events.ingest_events)
main.add_command(upkeep.info)
for command in query.query_commands(DECLARATION_FILES):
    main.add_command(command)
main.add_command(schedule.schedule)
main.add_command(rules.rules)
main.add_command(upkeep.jobs)
main.add_command(upkeep.refresh)
main.add_command(upkeep.verify)
main.add_command(upkeep.backup)
main.add_command(upkeep.drop)
main.add_command(upkeep.delete)
main.add_command(housekeeping.relabel)
main.add_command(housekeeping.rename)
main.add_command(housekeeping.set_attributes)
main.add_command(housekeeping.declare)
main.add_command(housekeeping.alter)
