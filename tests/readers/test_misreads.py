"""Files that look like sound tables, but would give wrong numbers if read as such."""

import pytest

from streamcube.cube.errors import StreamCubeError

pytestmark = pytest.mark.usefixtures("any_pieces")

ROOM = {"labels": {"room": "a"}}


def table(header, *rows):
    lines = [f"2024-03-01 00:{minute:02},{row}" for minute, row in enumerate(rows)]
    return "\n".join([f"time,{header}", *lines, ""])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (table("temp,co2", "21,55,", "22,", "22,75,"), {}),
        (table("temp,co2", "21,55,", "22,45,400", "22,75,"), {}),
        (table("temp,co2", "21,55,", "22,45,"), {"decimal": ","}),
        (table("temp,comment", "21,55,", "22,45,"), {}),
    ],
)
def test_numbers_cut_by_commas_before_an_empty_last_column(read, write, text, options):
    with pytest.raises(StreamCubeError, match=r"line 2 .* cut its numbers in two"):
        read(write(text), **ROOM, **options)


@pytest.mark.parametrize(
    "text",
    [
        table("temp,co2", "21,5,", "22,4,", "22,7,"),
        table("temp,co2", "21,55,", "22,04,", "22,75,"),
        table("temp,co2,light", "-1,5,400,", "22,4,410,"),
        table("temp,rh,co2,light", "21,5,40,25,,", "22,4,41,75,,"),
        table("power,co2", "1,050,", "2,345,"),
        table("temp,co2,", "21,5,,", "22,4,,"),
    ],
)
def test_short_or_padded_whole_numbers_before_a_last_comma_load_with_a_note(read, write, text):
    found = read(write(text), **ROOM)
    assert "was taken to end in a comma" in str(found.notes)


def test_a_single_cut_number_among_sound_rows(read, write):
    rows = ["21.5,400,,"] * 20
    found = read(write(table("temp,co2,rh,light", *rows, "21,5,400,,", *rows)), **ROOM)
    assert set(found.values) == {21.5, 400}
    assert found.rejected == {"wrong number of cells": 2}


@pytest.mark.parametrize(
    ("rows", "options", "values", "is_noted"),
    [
        (["21.5,3,", "22,4,"], {}, [21.5, 22, 3, 4], False),
        (["21,3,", "22,4,"], {"decimal": "."}, [21, 22, 3, 4], False),
        (["21,400,", "22,410,"], {}, [21, 22, 400, 410], True),
        (["21,0,", "22,1,"], {}, [21, 22, 0, 1], True),
    ],
)
def test_rows_that_just_end_in_a_comma(read, write, rows, options, values, is_noted):
    found = read(write(table("a,b", *rows)), **ROOM, **options)
    assert sorted(found.values) == sorted(values)
    assert any("decimal commas" in note for note in found.notes) == is_noted


@pytest.mark.parametrize("title", ["Sensor: B", "Sensor B,", "# sensor B"])
@pytest.mark.parametrize("has_header", [True, False])
def test_series_told_apart_only_by_titles(read, write, title, has_header):
    second = table("temp", "5", "6").removeprefix("" if has_header else "time,temp\n")
    text = f"Sensor: A\n{table('temp', '1', '2', '3')}\n{title}\n{second}"
    with pytest.raises(StreamCubeError, match="times start again below line 7"):
        read(write(text), **ROOM)


def test_titled_parts_that_replace_nothing(read, write):
    first = table("room,temp", "a,1", "a,2")
    text = f"# a\n{first}# b\n{table('room,temp', 'b,3', 'b,4')}# a again\n{first}"
    assert read(write(text)).values == [1, 2, 3, 4, 1, 2]


@pytest.mark.parametrize(
    ("above", "between", "row", "values"),
    [
        ("", "# corrections\n", "5,", [5]),
        ("# Saved 2024-03-02 9:00\n", "# Saved 2024-03-03 10:30\n", "5,", [5]),
        ("# temperature\n", "# humidity\n", ",5", [5]),
        ("# download 1\n", "# download 2\ntime,temp,rh\n", "1.50,", [1.5]),
    ],
)
def test_later_parts_that_are_no_other_series(read, write, above, between, row, values):
    first = table("temp,rh", *["1.50,"] * 9)
    text = f"{above}{first}{between}2024-03-01 00:00,{row}\n"
    assert sorted(read(write(text), **ROOM).values) == [1.5] * 9 + values


@pytest.mark.parametrize(
    "damaged", ["21,42024-03-01 00:21,22,400,", "21,400,7,", "21,400,7", "21,400,battery low"]
)
def test_a_damaged_line_among_whole_numbers_before_a_last_comma(read, write, damaged):
    rows = ["21,400,"] * 20
    found = read(write(table("a,b", *rows, damaged, *rows)), **ROOM)
    assert sorted(found.values) == [21] * 40 + [400] * 40
    assert list(found.rejected) == ["wrong number of cells"]


PRINTED = """\
> select * from cpu group by *
name: cpu
tags: host=a, site=Köln, west
time                 idle state   used
----                 ---- -----   ----
2024-03-01T00:00:00Z 1    all set 2
2024-03-01T00:01:00Z      all set 4

name: cpu
tags: host=b, site=x
time                idle   state used
----                ----   ----- ----
1709251200000000000 5.0625       6
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_influx_prints_a_block_for_each_series(read, write, line_end):
    found = read(write(PRINTED.replace("\n", line_end)), ["site", "host"])
    assert sorted(found.rows) == [
        ("cpu_idle", "Köln, west/a", "2024-03-01 00:00:00", 1),
        ("cpu_idle", "x/b", "2024-03-01 00:00:00", 5.0625),
        ("cpu_used", "Köln, west/a", "2024-03-01 00:00:00", 2),
        ("cpu_used", "Köln, west/a", "2024-03-01 00:01:00", 4),
        ("cpu_used", "x/b", "2024-03-01 00:00:00", 6),
    ]


def printed(*titles):
    return "\n".join(
        f"{title}\ntime value\n---- -----\n1709251200 {value}\n1709251260 {value}\n"
        for value, title in enumerate(titles)
    )


@pytest.mark.parametrize(
    ("titles", "series"),
    [
        (["name: cpu", "name: mem"], {("cpu", "a"), ("mem", "a")}),
        (["name: m\ntags: n=0", "name: m\ntags: n=1"], {("m", "a{n=0}"), ("m", "a{n=1}")}),
        (["name: cpu\ntags: n=0"], {("cpu", "a{n=0}")}),
    ],
)
def test_printed_series_stay_apart_without_a_level(read, write, titles, series):
    rows = read(write(printed(*titles)), labels={"room": "a"}).rows
    assert {row[:2] for row in rows} == series


def test_printed_tags_may_be_columns_too(read, write):
    block = "name: cpu\ntags: room={0}\n"
    block += "time       room value\n----       ---- -----\n1709251200 {0}    1\n"
    found = read(write("\n".join(map(block.format, "ab"))))
    assert (found.series, found.measures) == (["a", "b"], ["cpu"])


def test_a_printed_block_has_labels_in_its_columns_and_its_tags(read, write):
    block = "name: cpu\ntags: side=east\n"
    block += "time       room value\n----       ---- -----\n1709251200 a    1\n"
    assert read(write(block), attributes=["side"]).series == ["a/east"]


def test_one_printed_series_is_labelled_by_its_tags(read, write):
    assert read(write(printed("name: cpu\ntags: room=a"))).series == ["a", "a"]


@pytest.mark.parametrize(
    ("last", "message"), [("1709251320 1 2", "line 12 does not fit"), ("ERR: timeout", "timeout")]
)
def test_faults_in_printed_series(read, write, last, message):
    with pytest.raises(StreamCubeError, match=message):
        read(write(printed("name: a", "name: b") + last), **ROOM)
