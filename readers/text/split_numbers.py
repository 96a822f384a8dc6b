"""Notices numbers that an unquoted comma has cut in two, as 21,5 is in a comma-separated file.

Such a row is too long, which is plain to see unless its last cell was empty. It then looks like
a row that ends in a separator, with its numbers in the wrong columns.
"""

import itertools
import re
import statistics

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.cells import is_number
from streamcube.readers.options import Options
from streamcube.readers.text.cell_types import excerpt
from streamcube.readers.text.data_rows import COLUMNS_TRIED, Row
from streamcube.readers.text.headers import Header
from streamcube.readers.text.number_formats import number_format
from streamcube.readers.times.columns import part_named

_WHOLE = re.compile(r"[-+]?\d+")
_FRACTION = re.compile(r"\d+(?![\d.:/-])")
_FOR_WORDS = re.compile(r"(?i)^$|(comment|note|remark)s?$")
_FEW_ROWS = 20


def cuts_in(cells: list[str], head: Header) -> list[int]:
    """The columns whose cell may be the rest of the one before."""
    names = head.rows[-1]

    def is_time(column: int) -> bool:
        return column == head.body.time or bool(part_named("".join(names[column : column + 1])))

    return [
        column
        for column, (before, cell) in enumerate(itertools.pairwise(cells[:COLUMNS_TRIED]), 1)
        if _WHOLE.fullmatch(before.strip()) and _FRACTION.match(cell) and not is_time(column - 1)
    ]


def doubt_about(name: str, head: Header, data: list[Row], options: Options) -> str | None:
    """For a comma-separated file whose rows are often longer than its header.

    Refuses it if numbers seem to have been cut, and gives a note if they only may have been.
    """
    width = len(head.rows[-1])
    long = [row for row in data if len(row.cells) > width]
    if options.decimal == "." or options.is_lookup or options.of_events:
        return None
    suspects = [row for row in long if cuts_in(row.cells, head)]
    # A few long rows are judged one by one, and so are those with no empty end.
    if 4 * len(suspects) < len(data) or all(row.cells[-1] for row in suspects):
        return None
    if any(map(_shows_mark, long)):
        return None
    example = f"{name}, line {suspects[0].line} has more cells than the header"
    if options.decimal or _were_pushed(head, data, suspects):
        raise StreamCubeError(
            f"In {example}, and commas seem to have cut its numbers in two: "
            f"{excerpt(','.join(suspects[0].cells))}. Save it with semicolons between the cells, "
            "or with quotes around such numbers. If the rows just end in a comma, say decimal='.'."
        )
    return (
        f"In {example}, and was taken to end in a comma. If its numbers have decimal commas, "
        "they were misread: save it with semicolons between the cells."
    )


def _shows_mark(row: Row) -> bool:
    """Whether some number came through whole, with a point or in quotes."""
    forms = filter(None, map(number_format, row.cells[:COLUMNS_TRIED]))
    return any(form.mark or form.either for form in forms)


def _were_pushed(head: Header, data: list[Row], suspects: list[Row]) -> bool:
    """One damaged line among many is no sign of it."""
    names, usual = head.rows[-1], statistics.mode(len(row.cells) for row in suspects)
    enough = 1 if len(data) < _FEW_ROWS else 2
    beyond = (row.cells[len(names) :] for row in suspects if len(row.cells) <= usual)
    if sum(any(map(is_number, cells)) for cells in beyond) >= enough:
        return True
    for row in suspects:
        last = max(column for column, cell in enumerate(row.cells) if cell)
        if last < len(names) and _FOR_WORDS.search(names[last]) and row.cells[last].isdigit():
            return True
    # A whole number makes a shorter row, which still has the empty end. The last may be cut off.
    shorter = [row for row in data[:-1] if len(names) <= len(row.cells) < usual]
    return len(shorter) >= enough and not any(row.cells[-1] for row in shorter)
