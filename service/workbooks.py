"""Results for spreadsheets. In a workbook, unlike CSV, `007` and `=1+1` stay text."""

import datetime
import re
import zipfile
from typing import IO, Any
from xml.sax.saxutils import escape

import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.service.formats import batches_of_cells, json_text, plain

MOST_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_LARGEST_EXACT = 10**15
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_FIRST_DATE = datetime.datetime(1900, 3, 1)
_FORMULA = re.compile(r"(?![+-]?[\d.]*(e[+-]?\d+)?$)\s*[=+@-]")
# What XML cannot hold is written _x001B_, and so text that looks like that needs an escape too.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_STANDARD = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_STANDARD}/spreadsheetml/2006/main"'
_RELATION = f"{_STANDARD}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def _relationships(**targets: str) -> str:
    each = (
        f'<Relationship Id="{k}" Type="{_RELATION}/{k}" Target="{v}"/>' for k, v in targets.items()
    )
    space = f"{_STANDARD}/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'


_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_STANDARD}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
        f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_TYPE}.worksheet+xml"/>'
        f'<Override PartName="/xl/styles.xml" ContentType="{_TYPE}.styles+xml"/></Types>'
    ),
    "_rels/.rels": _relationships(officeDocument="xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _relationships(
        worksheet="worksheets/sheet1.xml", styles="styles.xml"
    ),
    "xl/workbook.xml": (
        f'<workbook {_MAIN} xmlns:r="{_RELATION}"><sheets>'
        '<sheet name="result" sheetId="1" r:id="worksheet"/></sheets></workbook>'
    ),
    # The styles of cells are 0 for numbers, 1 for times and 2 for text.
    "xl/styles.xml": (
        f'<styleSheet {_MAIN}><numFmts><numFmt numFmtId="164" formatCode="yyyy-mm-dd hh:mm:ss"/>'
        '</numFmts><fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills><fill><patternFill patternType="none"/></fill></fills><borders><border/></borders>'
        '<cellStyleXfs><xf/></cellStyleXfs><cellXfs><xf/><xf numFmtId="164" applyNumberFormat="1"/>'
        '<xf numFmtId="49" applyNumberFormat="1"/></cellXfs>'
        '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
    ),
}


def write_workbook(frame: pd.DataFrame, stream: IO[bytes]) -> None:
    if len(frame) > MOST_ROWS or len(frame.columns) > _MOST_COLUMNS:
        raise StreamCubeError(
            f"A sheet holds {MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, and this result has "
            f"{len(frame):,} of {len(frame.columns):,}. Select less, or use another format."
        )
    widths = f'<cols><col min="1" max="{max(1, len(frame.columns))}" width="20"/></cols>'
    header = "".join(_cell(str(name)) for name in frame.columns)
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in _PARTS.items():
            archive.writestr(name, text)
        with archive.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.write(f"<worksheet {_MAIN}>{widths}<sheetData><row>{header}</row>".encode())
            for rows in batches_of_cells(frame, _cell):
                sheet.write("".join(f"<row>{''.join(row)}</row>" for row in rows).encode())
            sheet.write(b"</sheetData></worksheet>")


def first_formula(frame: pd.DataFrame) -> str | None:
    """Some text that a spreadsheet would run, were the frame opened as CSV."""
    texts = [frame.columns, *(own for _, own in frame.items() if own.dtype.kind == "O")]
    distinct = (each if each.dtype == object else each.unique() for each in texts)
    found = (v for each in distinct for v in each if isinstance(v, str) and _FORMULA.match(v))
    return next(found, None)


def _cell(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value is not pd.NaT:
        local = datetime.datetime.combine(value.date(), value.time())
        if local >= _FIRST_DATE:
            return f'<c s="1"><v>{(local - _DAY_ZERO) / datetime.timedelta(days=1)!r}</v></c>'
    value = plain(value)
    if value is None:
        return "<c/>"
    if isinstance(value, bool):
        return f'<c t="b"><v>{value:d}</v></c>'
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST_EXACT):
        return f"<c><v>{value!r}</v></c>"
    text = value if isinstance(value, str) else json_text(value)
    if len(text) > _LONGEST_TEXT:
        raise StreamCubeError(f"A cell holds {_LONGEST_TEXT:,} characters. Use another format.")
    text = _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", escape(text))
    return f'<c s="2" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
