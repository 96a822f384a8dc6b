"""Writes a sheet out as text, a line for each row, and reads that as any other table."""

import csv
import datetime as dt
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.names import folded
from streamcube.readers.files.request import File
from streamcube.readers.files.scratch import Scratch
from streamcube.readers.options import Options
from streamcube.readers.source import Source
from streamcube.readers.text import delimited
from streamcube.readers.text.spellings import spelling_of

Rows = list[list[Any]]

_LINE_BREAK = re.compile(r"[\r\n\0]+")
_MARKED_DIGITS = re.compile(r"\d[.,]\d")
_SEPARATED = re.compile(r"[^,;\t|]*[-/.:]\d+[-/.:][^,;\t|]*[,;\t|]")
_TYPED_DATE = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b")


def source_of(name: str, rows: Rows, file: File, options: Options) -> Source:
    columns = list(zip(*rows, strict=True))
    options = replace(options, encoding="utf-8", sheet=None)
    scratch = Scratch()
    with scratch.appending() as raw, io.TextIOWrapper(raw, "utf-8", newline="") as text:
        if _holds_lines(columns):
            text.writelines(line + "\n" for line in _texts(columns[0], "."))
        else:
            for cells in columns:
                _refuse_swapped_dates(name, cells, options)
            options = replace(_with_decimal_mark(options, rows), separator=",")
            texts = [_texts(cells, options.decimal or ".") for cells in columns]
            csv.writer(text, lineterminator="\n").writerows(zip(*texts, strict=True))
    return delimited.source_of(file.kept_in(scratch), options, name)


def _holds_lines(columns: list[tuple[Any, ...]]) -> bool:
    """Whether it is a CSV file that was opened with the wrong separator."""
    if len(columns) != 1:
        return False
    lines = sum(isinstance(cell, str) and bool(_SEPARATED.search(cell)) for cell in columns[0])
    return 2 * lines >= len(columns[0])


def _with_decimal_mark(options: Options, rows: Rows) -> Options:
    """For numbers kept as text. True numbers have no mark, so they tell nothing of 1,234."""
    if options.decimal:
        return options
    texts = {c for row in rows for c in row if isinstance(c, str) and _MARKED_DIGITS.search(c)}
    spellings = [own for text in texts if (own := spelling_of(text.strip(), any_unit=True))]
    marks = {spelling.mark for spelling in spellings} - {""}
    if marks == {","} and any(spelling.either for spelling in spellings):
        is_shown = any(spelling.grouper == "." for spelling in spellings)
        return replace(options, decimal=",", doubts_thousands=not is_shown)
    return replace(options, decimal=".", doubts_thousands=marks != {"."})


def _refuse_swapped_dates(name: str, cells: Sequence[Any], options: Options) -> None:
    """A spreadsheet that expects the month first reads 12/03 as December, and leaves 13/03."""
    true = [cell for cell in cells if isinstance(cell, dt.date)]
    if not true or any(date.day > 12 for date in true) or options.start is not None:
        return
    texts = [cell for cell in cells if isinstance(cell, str)]
    if options.time and set(map(folded, options.time)).isdisjoint(map(folded, texts)):
        return
    left = [found for found in map(_TYPED_DATE.match, texts) if found]
    if not left or any(max(int(found[1]), int(found[2])) <= 12 for found in left):
        return
    months = {(int(found[3]) % 100, min(int(found[1]), int(found[2]))) for found in left}
    as_they_are = {(date.year % 100, date.month) for date in true}
    swapped = {(date.year % 100, date.day) for date in true}
    if len(months | swapped) < len(months | as_they_are):
        raise StreamCubeError(
            f"In {name}, dates such as {left[0][0].strip()!r} are text, and the others seem to "
            "have had their day and month swapped by the spreadsheet. Ingest the file that it "
            "was made from, or import that again with the right order of dates."
        )


def _texts(cells: tuple[Any, ...], decimal: str) -> list[str]:
    # Midnight comes as a date alone.
    midnight = " 00:00:00" if any(isinstance(cell, dt.datetime) for cell in cells) else ""

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        if isinstance(cell, str):
            return _LINE_BREAK.sub(" ", cell)
        if isinstance(cell, bool):
            return "TRUE" if cell else "FALSE"
        if isinstance(cell, dt.timedelta):
            return _clock(cell)
        is_date = isinstance(cell, dt.date) and not isinstance(cell, dt.datetime)
        return f"{cell}{midnight}" if is_date else str(cell)

    return [text(cell) for cell in cells]


def _clock(span: dt.timedelta) -> str:
    hours, rest = divmod(abs(span), dt.timedelta(hours=1))
    return f"{'-' * (span.days < 0)}{hours:02}{str(rest).removeprefix('0')}"
