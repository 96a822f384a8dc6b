"""What the workbook parser leaves out of an xlsx sheet: errors, and the zeros that pad 007."""

import posixpath
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.files.request import File

_WORKBOOK = "xl/workbook.xml"
_STYLES = "xl/styles.xml"
_CELL = rb'<(?:\w+:)?c (?=[^<>]*\br="([A-Z]{1,3})(\d{1,7})")'
_ERROR = re.compile(_CELL + rb'[^<>]*\bt="e"[^<>]*>(?:<[^<>]*>[^<]*){0,2}?<(?:\w+:)?v>([^<]*)')
_UNCALCULATED = re.compile(
    _CELL + rb'(?![^<>]*\bt="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_PADDED = re.compile(r"0{2,30}")


def complete(rows: list[list[Any]], file: File, sheet: str) -> list[tuple[str, str]]:
    """Pads numbers as they are shown. Gives the cells that lack a value, and why."""
    try:
        with zipfile.ZipFile(file.stored) as archive:
            if _WORKBOOK not in archive.namelist():
                return []
            cells, widths = archive.read(_sheet_path(archive, sheet)), _padded_styles(archive)
    except (LookupError, ElementTree.ParseError, zipfile.BadZipFile) as error:
        raise StreamCubeError(
            f"Cannot read {file.name} as an Excel workbook; is it complete? {error}"
        ) from error
    if widths:
        _pad(rows, cells, widths)
    faults = []
    if b't="e"' in cells:
        for column, row, error_text in _ERROR.findall(cells):
            # Spreadsheets mark a gap with #N/A on purpose.
            if error_text != b"#N/A":
                reason = f"spreadsheet error {error_text.decode(errors='replace')}"
                faults.append(((column + row).decode(), reason))
    if b"<f" in cells:
        reason = "formula with no saved result"
        faults += [
            ((column + row).decode(), reason) for column, row in _UNCALCULATED.findall(cells)
        ]
    return faults


def _sheet_path(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read(_WORKBOOK)).iterfind("{*}sheets/{*}sheet")
    attributes = {each.get("name"): each.attrib for each in sheets}[sheet]
    relation = {name.rpartition("}")[2]: text for name, text in attributes.items()}["id"]
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.attrib["Target"] for each in relations}[relation]
    wanted = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/").lower()
    return {name.lower(): name for name in archive.namelist()}[wanted]


def _padded_styles(archive: zipfile.ZipFile) -> dict[bytes, int]:
    """The number of digits that each style of the form 000 shows."""
    if _STYLES not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read(_STYLES))
    widths = {
        each.get("numFmtId"): len(code)
        for each in styles.iterfind("{*}numFmts/{*}numFmt")
        if _PADDED.fullmatch(code := each.get("formatCode", ""))
    }
    used = [each.get("numFmtId") for each in styles.iterfind("{*}cellXfs/{*}xf")]
    return {b"%d" % style: widths[form] for style, form in enumerate(used) if form in widths}


def _pad(rows: list[list[Any]], cells: bytes, widths: dict[bytes, int]) -> None:
    styled = _CELL + rb'[^<>]*\bs="(' + b"|".join(widths) + rb')"'
    for letters, number, style in re.findall(styled, cells):
        row, column = int(number) - 1, -1
        for letter in letters:
            column = (column + 1) * 26 + letter - ord("A")
        value = rows[row][column] if row < len(rows) and column < len(rows[row]) else None
        if type(value) in (int, float) and value is not None and float(value).is_integer():
            rows[row][column] = str(int(value)).zfill(widths[style])
