"""Excel and OpenDocument workbooks as sources."""

import re
import subprocess
import sys
import zipfile
from collections.abc import Collection
from functools import cache, partial
from typing import Any

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import free_memory
from streamcube.readers.files import parts
from streamcube.readers.files.allowance import BYTES_PER_CELL
from streamcube.readers.files.request import File, Request
from streamcube.readers.formats import workbook_cells, workbook_texts
from streamcube.readers.formats.workbook_texts import Rows
from streamcube.readers.source import Source

_OPEN_DOCUMENT = "META-INF/manifest.xml"
_MARKERS = {"xl/workbook.xml", "xl/workbook.bin", _OPEN_DOCUMENT}
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_TOO_MANY_CELLS = re.compile(rb"memory allocation|Cell limit exceeded")
_LEAST_TRIAL_BYTES = 1 << 29
_TRIAL_BYTES_PER_BYTE = 8
# The parser makes room for every cell up to the last, and ends its process if there is none.
_TRIAL = """
import contextlib, sys
import python_calamine as calamine
with contextlib.suppress(ImportError, ValueError, OSError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]),) * 2)
with contextlib.suppress(Exception), open(sys.argv[1], "rb") as file:
    book = calamine.load_workbook(file)
    for name in book.sheet_names:
        try:
            rows, columns = book.get_sheet_by_name(name).end or (0, 0)
            print((rows + 1) * (columns + 1))
        except Exception as error:
            print(error, file=sys.stderr)
"""


def is_workbook(members: Collection[str]) -> bool:
    return not _MARKERS.isdisjoint(members)


def sources_in(file: File, request: Request) -> list[Source]:
    import python_calamine as calamine

    _try_in_another_process(file, request)
    try:
        # Given a path, the parser would go by its suffix.
        with file.stored.open("rb") as opened, calamine.load_workbook(opened) as book:
            names = _sheet_names(book, file, request)
            sheets = {name: _rows(book.get_sheet_by_name(name), file, request) for name in names}
    except OverflowError as error:
        raise StreamCubeError(
            f"In {file.name}, a cell that is formatted as a time holds a number too large for one. "
            "Give it a number format."
        ) from error
    except (calamine.CalamineError, OSError) as error:
        if isinstance(error, calamine.PasswordError) or _ENCRYPTED in file.stored.read_bytes():
            raise StreamCubeError(
                f"{file.name} is encrypted. Save it without a password."
            ) from error
        raise StreamCubeError(
            f"Cannot read {file.name} as an Excel workbook; is it complete? {error}"
        ) from error
    found = [
        parts.Part(name, _data_rows(rows), cache(partial(_source, name, rows, file, request)))
        for name, (rows, _) in sheets.items()
        if any(cell != "" for row in rows for cell in row)
    ]
    if not found:
        raise StreamCubeError(f"{file.name} is empty: no sheet of it has any cells.")
    sources = parts.chosen(found, "sheet", file, request)
    for name, (_, faults) in sheets.items():
        if any(source.name == _shown(name, file) for source in sources):
            for cell, reason in faults:
                request.reject(f"{_shown(name, file)}, cell {cell}", reason)
    return sources


def _try_in_another_process(file: File, request: Request) -> None:

    limit = request.allowance.limit
    memory = free_memory() if limit is None else _TRIAL_BYTES_PER_BYTE * limit
    memory = max(memory, _LEAST_TRIAL_BYTES)
    command = [sys.executable, "-P", "-c", _TRIAL, str(file.stored), str(memory)]
    trial = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    cells = sum(map(int, trial.stdout.split()))
    is_huge = _TOO_MANY_CELLS.search(trial.stderr) or cells * BYTES_PER_CELL > memory
    request.allowance.spend(memory if is_huge else cells * BYTES_PER_CELL, file.name)
    if is_huge:
        raise StreamCubeError(
            f"A sheet of {file.name} is too large for memory. Delete stray cells far below or to "
            "the right of the data, or save it as CSV."
        )
    if trial.returncode:
        raise StreamCubeError(f"Cannot read {file.name} as an Excel workbook: it is damaged.")


def _sheet_names(book: Any, file: File, request: Request) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if (wanted := parts.named(book.sheet_names, "sheet", file, request)) is not None:
        return [wanted]
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    for sheet in sheets:
        if sheet.visible != SheetVisibleEnum.Visible:
            request.tally.note_on_file(f"Passed over the hidden {_shown(sheet.name, file)}.")
    return [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]


def _shown(sheet: str, file: File) -> str:
    return f"sheet {sheet!r} of {file.name}"


def _rows(sheet: Any, file: File, request: Request) -> tuple[Rows, list[tuple[str, str]]]:
    """The cells from A1 on, and those that hold an error, with the reason."""
    rows = sheet.to_python(skip_empty_area=False)
    faults: list[tuple[str, str]] = []
    if zipfile.is_zipfile(file.stored):
        faults = workbook_cells.complete(rows, file, sheet.name)
        with zipfile.ZipFile(file.stored) as archive:
            if _OPEN_DOCUMENT in archive.namelist():  # The parser knows no merged cells there.
                return rows, faults
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or []:
        if top < len(rows) and left < len(rows[top]):
            # A title across the top is no header.
            is_alone = sum(cell != "" for cell in rows[top]) == 1
            if not (is_alone and left <= (sheet.start or (0, 0))[1]):
                for row in rows[top : bottom + 1]:
                    row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    return rows, faults


def _data_rows(rows: Rows) -> int:
    def is_data(cell: Any) -> bool:
        return not isinstance(cell, str) or cell[:1].isdigit()

    return sum(any(map(is_data, row)) for row in rows)


def _source(sheet: str, rows: Rows, file: File, request: Request) -> Source:
    return workbook_texts.source_of(_shown(sheet, file), rows, file, request.options)
