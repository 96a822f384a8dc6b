"""Tables that have been through another program, or were put together from several."""

import datetime as dt
import json
import struct
import zipfile

import openpyxl
import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.errors import StreamCubeError

FIRST, SECOND = "2024-03-14 10:00:00", "2024-03-14 10:30:00"
CLEAN = [("temp", "007", FIRST, 1.5), ("temp", "007", SECOND, 2.0)]
ROOM = {"labels": {"room": "007"}}
FRAME = pd.DataFrame({"time": [FIRST, SECOND], "room": "007", "temp": [1.5, 2]})
FILES = {
    "quoted lines": '"time,room,temp"\n"{0},007,1.5"\n"{1},007,2"\n',
    "quoted lines with quotes": '"time,""room"",temp";;\n"{0},""007"",""1,5""";;\n"{1},007,2";;\n',
    "formulas": 'time,room,temp\n{0},="007",1.5\n="{1}",="007",="2"\n',
    "quoted formulas": 'time;room;temp\n{0};"=""007""";1,5\n{1};"=""007""";2\n',
    "R's row names": "time\troom\ttemp\n1\t{0}\t007\t1.5\n2\t{1}\t007\t2\n",
    "a commented header": "# room,time,temp\n007,{0},1.5\n007,{1},2\n",
    "a pivot table": FRAME.pivot(index="time", columns="room").to_csv(),
    "Grafana's rows": "sep=;\nSeries;Time;Value\ntemp;{0};1.5\ntemp;{1};2\n",
    "Home Assistant": "entity_id,state,last_changed\ntemp,1.5,{0}Z\ntemp,2,{1}Z\n",
    "a buoy": "#YY MM DD hh mm temp\n#yr mo dy hr mn degC\n2024 3 14 10 0 1.5\n2024 3 14 10 30 2",
    "a form to sign": "time,temp\n{0},1.5\n{1},2\nDate,Signature\n",
}


@pytest.mark.parametrize("name", FILES)
def test_same_as_a_clean_file(read, write, any_pieces, name):
    text = FILES[name].format(FIRST, SECOND)
    found = read(write(text), **({} if "room" in text else ROOM))
    assert (found.rows, found.rejected) == (CLEAN, {})


def test_pages_of_json_records(read, write):
    assert read(write(json.dumps([[row] for row in FRAME.to_dict("records")]))).rows == CLEAN


def test_one_quoted_column_keeps_its_decimal_commas(read, write):
    assert read(write('"a, b"\n"1,5"\n"2,5"\n'), start=FIRST, **ROOM).values == [1.5, 2.5]


@pytest.mark.parametrize("header", ["Time,b", '"Time, GMT-05:00",a', "Date,b,c"])
def test_a_second_table_is_not_read_under_the_first_header(read, write, any_pieces, header):
    with pytest.raises(StreamCubeError, match="line 5 is the header of another table"):
        read(write(f"Time,a\n{FIRST},1\n{SECOND},2\n\n{header}\n{FIRST},3\n"), **ROOM)


def test_labels_in_options_and_paths_match_whatever_their_case(read, write, tmp_path):
    write(f" TIME ,temp\n{FIRST},1.5\n{SECOND},2\n", "007.csv")
    assert read(tmp_path / "007.csv", labels={"ROOM": "007"}).rows == CLEAN
    assert read(tmp_path / "{Room}.csv", time="Time").rows == CLEAN
    wide = write(f"time,007\n{FIRST},1.5\n{SECOND},2\n")
    assert read(wide, columns="Room", measure="temp").rows == CLEAN
    long = write(f"TIME, Room ,MEASURE, Value\n{FIRST},007,temp,1.5\n{SECOND},007,temp,2\n")
    assert read(long).rows == CLEAN


def test_a_first_row_of_dashes_may_or_may_not_take_a_tick(read, write):
    path, options = write("a,b\n-,-\n1,2\n"), {"start": "2024-03-14", **ROOM}
    with pytest.raises(StreamCubeError, match=r"missing='-'.*skip=2"):
        read(path, **options)
    assert read(path, missing="-", **options).times[0] == "2024-03-14 00:01:00"
    assert read(path, header=["a", "b"], skip=2, **options).times[0] == "2024-03-14 00:00:00"
    assert read(write("a,b\n-,-\n1,-\n"), **options).times == ["2024-03-14 00:01:00"]


@pytest.fixture
def sheet(tmp_path):
    def sheet(*columns):
        book = openpyxl.Workbook()
        for row in zip(*columns, strict=True):
            book.active.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return sheet


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.125, "22,25", 3], [1.125, 22.25, 3]),
        ([1.125, "1,234", "2,5"], [1.125, 1.234, 2.5]),
        ([1.125, "1.234", "1.234,5"], [1.125, 1234, 1234.5]),
        ([1.125, "1,234", "1,234.5"], [1.125, 1234, 1234.5]),
        ([1.5, "1,234", 2.25], None),
        ([1.5, "1.234", "2,5"], None),
    ],
)
def test_only_text_tells_what_a_mark_in_a_sheets_text_means(read, sheet, cells, expected):
    path = sheet(["time", FIRST, FIRST, FIRST], ["v", *cells])
    if expected:
        assert read(path, **ROOM).values == expected
    else:
        with pytest.raises(StreamCubeError, match="decimal="):
            read(path, **ROOM)


def test_csv_lines_in_one_column_of_a_sheet(read, sheet):
    assert read(sheet(["time;room;temp", f"{FIRST};007;1,5", f"{SECOND};007;2"])).rows == CLEAN


def test_dates_that_a_spreadsheet_read_in_the_wrong_order(read, sheet):
    swapped = ["date", dt.date(2024, 11, 3), dt.date(2024, 12, 3), "13/03/2024"]
    with pytest.raises(StreamCubeError, match="day and month swapped"):
        read(sheet(swapped, ["v", 1, 2, 3]), **ROOM)
    right = ["date", dt.date(2024, 3, 11), dt.date(2024, 3, 12), "13/03/2024"]
    assert [time[5:10] for time in read(sheet(right, ["v", 1, 2, 3]), **ROOM).times] == [
        "03-11",
        "03-12",
        "03-13",
    ]


def write_xlsb(path, rows):
    """Texts and numbers; the first column's numbers have the built-in format of a time."""

    def record(kind, body=b""):
        code = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
        return bytes([*code, len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(column, value):
        if isinstance(value, str):
            return record(6, struct.pack("<II", column, 0) + text(value))
        return record(5, struct.pack("<IId", column, column == 0, value))

    cells = b"".join(
        record(0, struct.pack("<I21x", number)) + b"".join(map(cell, range(len(row)), row))
        for number, row in enumerate(rows)
    )
    extent = record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    formats = b"".join(record(47, struct.pack("<HH12x", 0, code)) for code in (0, 22))
    listed = record(156, bytes(8) + text("rId1") + text("Data"))
    link = '<Relationship Id="rId1" Target="worksheets/sheet1.bin"/>'
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("xl/workbook.bin", listed + record(144) + record(157, bytes(26)))
        book.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{link}</Relationships>")
        book.writestr("xl/styles.bin", record(617, struct.pack("<I", 2)) + formats)
        sheet = extent + record(145) + cells + record(146) + record(130)
        book.writestr("xl/worksheets/sheet1.bin", sheet)


def test_a_binary_workbook(read, tmp_path):
    rows = [["when", "room", "temp"], [45365 + 10 / 24, "007", 1.5], [45365.4375, "007", 2]]
    write_xlsb(tmp_path / "book.xlsb", rows)
    assert read(tmp_path / "book.xlsb").rows == CLEAN


def test_files_whose_series_differ_in_a_tag_are_not_merged(read, write):
    def lines(host):
        rows = (f"m,host={host},cpu={n} use=1 171041040{t}\n" for n in (0, 1) for t in (0, 1))
        return write("".join(rows), f"{host}.lp")

    series = set(read([lines("a"), lines("b")], []).series)
    assert series == {f"{{cpu={cpu},host={host}}}" for cpu in "01" for host in "ab"}


@pytest.mark.parametrize(
    "text",
    [
        'pass,Gate=g1 card="007" 1710410400\npass,Gate=g2 card="NA" 1710410401\n',
        "pass,gate=g1,card=007 n=1i,ok=t 1710410400\npass,gate=g2,card=NA n=1i,ok=f 1710410401\n",
        'pass,gate=g1,card=007 note="x" 1710410400\npass,gate=g2 Card="NA",n=2 1710410401\n',
        "pass,gate=g1 n=1,card=007i 1710410400\npass,gate=g2,card=NA n=1 1710410401\n",
        "#datatype,string,long,dateTime:RFC3339,string,string,string,string\n"
        ",result,table,_time,_value,_field,gate,card\n"
        ",,0,2024-03-14T10:00:00Z,x,note,g1,007\n,,1,2024-03-14T10:00:01Z,y,note,g2,NA\n",
        "name,tags,time,card\npass,gate=g1,1710410400000000000,007\n"
        'pass,"a=b,gate=g2",1710410401000000000,NA\n',
        "time,tz,gate,card\n2024-03-14 11:00:00,CET,g1,007\n2024-03-14 05:00:01,EST,g2,NA\n",
    ],
)
def test_events_from_line_protocol_and_with_zones(write, tmp_path, text):
    with sc.create(tmp_path / "cube", levels=["room"], unit="1min") as cube:
        report = cube.ingest_events("passes", write(text), time=None, stream="gate", item="card")
        found = cube.sql("select epoch(time), stream, item from passes order by 1")
    assert (report.accepted, report.rejected) == (2, 0)
    assert found.to_numpy().tolist() == [[1710410400, "g1", "007"], [1710410401, "g2", "NA"]]
