"""Decides which of the files belong in one cube, and how their columns are laid out."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import RESULT_COLUMNS
from streamcube.readers.cells import as_text
from streamcube.readers.files.paths import Found
from streamcube.readers.inputs import sources_of
from streamcube.readers.options import Options
from streamcube.service.report.assumptions import Assumption
from streamcube.service.report.tables import MOST_MEASURES, Table, is_identifier, look_at

NO_CLOCK_START = "1970-01-01"
_PLACE = re.compile(r"(?i)lat(itude)?|lon(g|gitude)?|lng")
_ITEM = re.compile(r"(?i)item|event|alarm|error|code|plate|tag|animal|user|product|message")
_EVENT = re.compile(r"(?i)event|alarm|alert|error|message")
_OF_AN_EVENT = re.compile(r"(?i)(\w+[_ ])?(id|code|severity|priority)|pid|port|line|seq")
_ONE_OFF = re.compile(r"(?i)message|msg|description|details?|text|comment|id|[gu]uid")


def tables_of(
    files: Sequence[Found], given: dict[str, Any], levels: Sequence[str]
) -> tuple[list[Table], list[Table], list[str]]:
    """The tables that are like most of the data, the others, and why any could not be read."""
    tables, errors = [], []
    for file in files:
        try:
            tables.append(look_at(file, given, levels))
        except StreamCubeError as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    weights: Counter[Any] = Counter()
    for table in tables:
        weights[_shape(table)] += table.path.stat().st_size
    main = max(weights, key=lambda shape: (shape[0], weights[shape]))
    alike = [table for table in tables if _shape(table) == main]
    return alike, [table for table in tables if _shape(table) != main], list(map(str, errors))


def _shape(table: Table) -> tuple[Any, ...]:
    """Files with a clock may differ in their measures, and tagged ones in their tags too."""
    labels = None if table.is_tagged else frozenset(table.candidates)
    layout = tuple(table.options.get("columns", ())), labels
    rank = 2 if table.has_clock else 1 if table.numbers else 0
    return rank, layout, () if table.has_clock else tuple(table.names)


def is_event_log(table: Table) -> bool:
    """Whether it has labels, and no numbers but those that place or describe an event."""
    measured = set(table.numbers) - set(table.candidates)
    if event_column(table):
        measured = {name for name in measured if not _OF_AN_EVENT.fullmatch(name)}
    return len(table.candidates) > 1 and all(map(_PLACE.fullmatch, measured))


def event_column(table: Table) -> str | None:
    """A label whose name suggests that rows are events."""
    return next(filter(_EVENT.search, table.candidates), None)


def roles_in_log(table: Table, stream: str | None, item: str | None) -> dict[str, str]:
    """The columns of the stream and the item, where they are not given."""
    free = [name for name in table.candidates if name not in (stream, item)]
    needed = [stream, item].count(None)
    if len(free) < needed:
        raise StreamCubeError("An event log needs two columns. Give stream= and item=.")
    if len(repeating := [name for name in free if not _ONE_OFF.fullmatch(name)]) >= needed:
        free = repeating
    free.sort(key=lambda name: (not _ITEM.search(name), -table.texts.get(name, 0)))
    item = item or free.pop(0)
    return {"stream": stream or max(free, key=lambda name: table.texts.get(name, 0)), "item": item}


def is_wide(table: Table) -> bool:
    """Whether the columns are one quantity in many places, and not many quantities."""
    names = [name for name in table.numbers if name not in table.candidates]
    if table.naming or len(names) < 3:
        return False
    if len(names) > MOST_MEASURES:
        return True
    if table.candidates:
        return False
    numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
    if numbered and "header" not in table.options:
        return True
    sizes = np.array([table.numbers[name] for name in names])
    return len(names) > 4 and bool(0 < sizes.max() <= 2 * sizes.min())


def give_clock(table: Table, unit: str | None) -> str:
    """Lets a table without times have a row per tick, and returns the tick."""
    steps = table.counter
    if steps is not None and 1600 <= steps[0] <= 2200 and abs(12 * np.diff(steps)[0] - 1) < 0.02:
        year, month = divmod(round(12 * steps[0]), 12)
        table.options.setdefault("start", f"{year}-{month + 1:02}-01")
        text = f"{table.times[0]!r} counts months, as fractions of a year."
        table.assumptions.append(Assumption(text, "--start, --unit"))
        return unit or "1mo"
    if "start" not in table.options:
        table.options["start"] = NO_CLOCK_START
        text = "There are no dates, so rows are taken to be evenly spaced, and counted from 1."
        table.assumptions.append(Assumption(text, "--start, --unit"))
    return unit or "1min"


def limit_measures(table: Table) -> None:
    """Names the columns to read, where `ingest` would take up one that is no measure."""
    if (table.counter is not None or table.mixed) and not table.naming:
        table.options.setdefault(
            "measures", [n for n in table.numbers if n not in table.candidates]
        )


def labels_in(path: Path, members: pd.Series) -> pd.DataFrame | None:
    """A table as labels of these members, key first, if a column of it names most of them."""
    source, _ = next(sources_of(path, Options(is_lookup=True), (), Tally()))
    columns = {name: column for column, name in enumerate(source.names) if name}
    if len(columns) > MOST_MEASURES:
        return None
    pieces = [
        pd.DataFrame({name: as_text(piece.column(c)).to_pandas() for name, c in columns.items()})
        for piece in source.pieces(list(columns.values()))
    ]
    if not pieces:
        return None
    frame = pd.concat(pieces).apply(lambda column: column.str.strip()).drop_duplicates()
    labels = [
        name
        for name in columns
        if name.casefold() not in RESULT_COLUMNS
        and (is_identifier(name) or pd.to_numeric(frame[name], errors="coerce").isna().all())
    ]
    for key in columns:
        others = [name for name in labels if name != key]
        if others and frame[key].is_unique and members.isin(frame[key]).mean() > 0.5:
            return frame[[key, *others]].replace("", None)
    return None
