import datetime as dt
import zipfile

import openpyxl
import pytest

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.errors import FileTooLarge
from streamcube.readers.files.limits import at_most

MIDNIGHT, LATER = dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 1, 13, 30, 15, 250000)
TIMES = ["2024-03-01 00:00:00", "2024-03-01 13:30:15.250000"]
TABLE = [["time", "room", "co2"], [MIDNIGHT, "007", 1.234], [LATER, 413, 1e-7]]
ROWS = [("co2", "007", TIMES[0], 1.234), ("co2", "413", TIMES[1], 1e-7)]


@pytest.fixture
def workbook(tmp_path):
    def save(edit=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def test_cells_are_exact(read, workbook):
    assert read(workbook(Data=TABLE)).rows == ROWS


def test_a_title_units_and_a_footer_away_from_the_corner(read, workbook):
    rows = [["Air, March"], [], TABLE[0], [None, None, "ppm"], *TABLE[1:], [], ["Total", None, 9]]
    path = workbook(
        lambda book: book["Data"].merge_cells("B2:D2"), Data=[[], *([None, *row] for row in rows)]
    )
    assert read(path).rows == ROWS


def test_date_and_time_apart(read, workbook):
    rows = [
        ["date", "time", "room", "co2"],
        *([t.date(), t.time(), *rest] for t, *rest in TABLE[1:]),
    ]
    assert read(workbook(Data=rows)).rows == ROWS


def test_labels_are_as_shown(read, workbook):
    def pad(book):
        book["Data"]["B2"] = 7
        book["Data"]["B2"].number_format = "000"

    assert read(workbook(pad, Data=TABLE)).rows == ROWS


def test_cells_with_no_value_are_counted(read, workbook):
    rows = [*TABLE, *([LATER, "a", cell] for cell in ("#DIV/0!", "#N/A", "=C2*2"))]
    outcome = read(workbook(Data=rows))
    assert outcome.rows == ROWS
    assert outcome.rejected == {"spreadsheet error #DIV/0!": 1, "formula with no saved result": 1}


def test_merged_cells_fill_their_range(read, workbook):
    rows = [["time", "a", None, "b"], [None, "co2", "rh", "co2"], [MIDNIGHT, 1, 2, 3]]

    def merge(book):
        book["Data"].merge_cells("B1:C1")
        book["Data"].merge_cells("A1:A2")

    outcome = read(workbook(merge, Data=rows), columns=["room", "measure"])
    assert sorted((m, s, v) for m, s, _, v in outcome.rows) == [
        ("co2", "a", 1),
        ("co2", "b", 3),
        ("rh", "a", 2),
    ]
    down = workbook(lambda book: book["Data"].merge_cells("B2:B3"), Data=TABLE)
    assert read(down).series == ["007", "007"]


def test_several_sheets_are_the_users_choice(read, workbook):
    sheets = {name: [["time", "co2"], [MIDNIGHT, n]] for n, name in enumerate(["hall", "lab"])}
    path = workbook(**sheets)
    with pytest.raises(StreamCubeError, match=r"'hall', 'lab'.*sheet="):
        read(path, labels={"room": "a"})
    for sheet in ("lab", 1):
        assert read(path, sheet=sheet, labels={"room": "a"}).values == [1]
    assert read(path, sheet="*", labels=lambda p: {"room": p.name}).series == ["hall", "lab"]
    with pytest.raises(StreamCubeError, match="Did you mean 'lab'"):
        read(path, sheet="Lab")


def test_remarks_and_hidden_sheets_are_noted(read, workbook):
    def hide(book):
        book["Old"].sheet_state = "hidden"

    outcome = read(
        workbook(hide, About=[["Logger 3"], ["Serial", 12]], Data=TABLE, Old=TABLE, Blank=[])
    )
    assert outcome.rows == ROWS
    assert all(any(f"'{name}'" in note for note in outcome.notes) for name in ("About", "Old"))


def test_a_cell_in_the_far_corner_does_not_end_the_process(read, workbook):
    path = workbook(lambda book: book["Data"].cell(1_048_576, 16_384, "x"), Data=TABLE)
    with pytest.raises(StreamCubeError, match="stray cells"):
        read(path)
    with at_most(1 << 20), pytest.raises(FileTooLarge):
        read(path)


def test_a_number_too_large_for_its_format(read, workbook):
    def edit(book):
        book["Data"]["C2"] = 1e12
        book["Data"]["C2"].number_format = "[h]:mm"

    with pytest.raises(StreamCubeError, match="too large"):
        read(workbook(edit, Data=TABLE))


def test_open_document(read, tmp_path):
    def cell(value):
        if isinstance(value, str):
            kind, rest = "string", f"><text:p>{value}</text:p>"
        elif isinstance(value, dt.datetime):
            kind, rest = "date", f'office:date-value="{value.isoformat()}">'
        else:
            kind, rest = "float", f'office:value="{value}">'
        return f'<table:table-cell office:value-type="{kind}" {rest}</table:table-cell>'

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in TABLE)
    with zipfile.ZipFile(tmp_path / "book", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:body><table:table table:name="Data">{rows}</table:table></office:body>',
        )
    assert read(tmp_path / "book").rows == ROWS
