"""The flags that say how to read a file. Each sets the option of `ingest` of the same name."""

import os
from typing import Any

import click

from streamcube.service.cli.flags import list_option, split_labels, stacked


def given_only(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}


def _constants_or_table(texts: tuple[str, ...]) -> dict[str, str] | str | None:
    tables = [text for text in texts if "=" not in text or os.path.isfile(text)]
    if tables and len(texts) > 1:
        raise click.BadParameter("Give LABEL=VALUE pairs, or else one file of labels.")
    if tables:
        return tables[0]
    labels = split_labels(texts)
    for name, values in labels.items():
        if len(values) > 1:
            raise click.BadParameter(f"{name} can have only one value, not {', '.join(values)}.")
    return {name: values[0] for name, values in labels.items()} or None


def _name_or_position(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    """Sheets are often named after years, and seldom number a hundred."""
    return int(text) if text is not None and text.isdecimal() and len(text) < 3 else text


_TIME = list_option(
    "--time", metavar="COLUMN,...", help="The time's columns, if they are not obvious."
)
_LAYOUT = (
    click.option(
        "--start", metavar="TIME", help="For data with no clock: a row per tick from TIME."
    ),
    list_option("--measures", help="The columns to keep. By default, every numeric one."),
    list_option(
        "--columns",
        metavar="LEVEL,...",
        help="Wide data: each column is a member of this level. Several read several header rows.",
    ),
    click.option("--measure", metavar="NAME", help="What the values of wide data are called."),
    list_option(
        "--labels",
        parse=_constants_or_table,
        metavar="LABEL=VALUE,...|FILE",
        help="Constant labels, or a table of labels to join.",
    ),
    list_option("--tags", help="Further columns that tell series apart, and are no levels."),
    click.option(
        "--repeats",
        type=click.Choice(["last", "sum", "mean"]),
        help="What rows of one series, measure and time come to.",
    ),
)
_CELLS = (
    list_option(
        "--missing", metavar="VALUE,...", help="Values that stand for a gap, such as -999."
    ),
    click.option("--timezone", metavar="ZONE", help="The zone of times that have none."),
    click.option("--dayfirst/--no-dayfirst", default=None, help="Whether 03/04/2024 is in April."),
    list_option("--header", help="The column names of a file that has none."),
    click.option(
        "--sheet",
        metavar="NAME|N",
        callback=_name_or_position,
        help="The sheet of a workbook, by name or by position from 0.",
    ),
    click.option("--separator", metavar="CHARACTER", help="Between cells; also 'tab' or 'space'."),
    click.option("--decimal", metavar="MARK", help="The decimal mark, a point or a comma."),
    click.option("--encoding", metavar="NAME", help="That of a text file, such as cp1251."),
    click.option("--skip", type=int, metavar="N", help="The number of lines above the header."),
)

reading_options = stacked(_TIME, *_LAYOUT, *_CELLS)
event_reading_options = stacked(_TIME, *_CELLS)
