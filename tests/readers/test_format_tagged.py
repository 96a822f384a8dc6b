import json
import re

import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.errors import StreamCubeError

EPOCH = 1_709_251_200
TIME = "2024-03-01 00:00:00"


def answer(*series, kind="matrix"):
    return json.dumps({"status": "success", "data": {"resultType": kind, "result": series}})


def samples(*values, **metric):
    return {"metric": metric, "values": [[EPOCH + n, str(v)] for n, v in enumerate(values)]}


def found(outcome):
    return sorted((measure, series, value) for measure, series, _, value in outcome.rows)


def test_prometheus_range(read, write, any_pieces):
    path = write(
        answer(
            samples(1, "NaN", "+Inf", __name__="up", room="007", job="x"),
            samples(2, __name__="load", room="b"),
        )
    )
    outcome = read(path)
    assert found(outcome) == [("load", "b", 2), ("up", "007", 1)]
    assert outcome.rejected == {"infinite value": 1}
    assert read(path, measures="load").values == [2]
    with pytest.raises(StreamCubeError, match="Did you mean 'room'"):
        read(path, ["rooms"])


def test_prometheus_instant_with_no_name(read, write):
    path = write(answer({"metric": {"room": "a"}, "value": [EPOCH + 0.491, "3"]}, kind="vector"))
    assert read(path).rows == [("value", "a", TIME + ".491000", 3)]
    assert read(path, measure="rate").measures == ["rate"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"status": "error", "errorType": "bad_data", "error": "parse error"}', "parse error"),
        (answer(), "no readings"),
        (answer({"metric": {}, "values": [[1]]}), "not laid out"),
        ("#datatype,string,long\n,error,reference\n,out of memory,897\n", "out of memory"),
        ('{"results": [{"statement_id": 0, "error": "no database"}]}', "no database"),
        ("m,room=a v=1\nm,room=a v=2\n", "line 1: no timestamp"),
        (f"m v=1 {EPOCH}000\nm v=1 {EPOCH}\nm v=1 {EPOCH}000\n", "line 2 has a coarser time"),
    ],
)
def test_answers_with_no_data(read, write, text, message):
    with pytest.raises(StreamCubeError, match=message):
        read(write(text))


def test_series_side_by_side_are_kept_apart(read, write):
    path = write(
        answer(*(samples(n, __name__="use", room="a", cpu=str(n), job="x") for n in (0, 1)))
    )
    assert found(read(path)) == [('use{cpu="0"}', "a", 0), ('use{cpu="1"}', "a", 1)]
    offset = write("".join(f"use,room=a,cpu={n % 2} value={n} {EPOCH + n}\n" for n in range(20)))
    assert read(offset).measures == ['use{cpu="0"}', 'use{cpu="1"}']
    with pytest.raises(StreamCubeError, match=r"200 series of 'v' differ only in \['host'\]"):
        read(write("".join(f"m,room=a,host={n} v=1 {EPOCH}\n" for n in range(200))))


def test_series_that_take_turns_are_joined_with_a_note(read, write):
    lines = [f"m,room=a,version={n // 50} v={n} {EPOCH + n}\n" for n in range(100)]
    outcome = read(write("".join(lines) + f"m,room=a,version=1 v=-1 {EPOCH + 49}\n"))
    assert outcome.measures == ["v"] and 49 not in outcome.values and -1 in outcome.values
    assert sum(outcome.rejected.values()) == 1
    assert any("'version'" in note and "joined" in note for note in outcome.notes)


def test_one_field_of_two_measurements(read, write):
    path = write(f"mem,room=a used=1,free=2 {EPOCH}\ndisk,room=a used=3,value=4 {EPOCH}\n")
    assert read(path).measures == ["disk", "disk_used", "free", "mem_used"]
    assert ("used", "disk/a", 3) in found(read(path, ["measurement", "room"]))


@pytest.mark.parametrize(
    ("second", "differs"), [("m,room=a,host=2", "host"), ("n,room=a,host=1", "measurement")]
)
def test_files_do_not_overwrite_each_other(read, write, second, differs):
    paths = [
        write(f"{key} v=1 {EPOCH}\n", str(n)) for n, key in enumerate(["m,room=a,host=1", second])
    ]
    with pytest.raises(StreamCubeError, match=f"differ only in '{differs}'"):
        read(paths)


def test_a_table_of_labels_joins_on_a_tag(read, write):
    path = write(f"m,probe=1 v=1 {EPOCH}\nm,probe=2 v=2 {EPOCH}\n")
    table = pd.DataFrame({"probe": [1, 2], "room": ["a", "b"]})
    assert found(read(path, labels=table)) == [("v", "a", 1), ("v", "b", 2)]
    path = write(f"m,room=a,probe=1 v=1 {EPOCH}\nm,room=a,probe=2 v=2 {EPOCH}\n")
    assert len(read(path, labels=table).measures) == 2


def test_an_export_of_line_protocol(read, write, any_pieces):
    header = "# INFLUXDB EXPORT\n# DDL\nCREATE DATABASE air WITH NAME autogen\n# DML\n"
    points = [f'm,room=a v={n}i,s="two\nlines" {EPOCH + n}000\n' for n in range(100)]
    outcome = read(write(header + "".join(points) + "m,room=a v=oops 1\n"))
    assert outcome.values == list(range(100)) and outcome.times[0] == TIME
    assert sum(outcome.rejected.values()) == 1


def test_a_string_field_can_be_an_events_item(tmp_path, write):
    path = write("".join(f'seen,feeder=a bird="b \\"{n}\\"" {EPOCH + n}\n' for n in range(2)))
    with sc.create(tmp_path / "cube", levels=["room"], unit="1min") as cube:
        assert (
            cube.ingest_events("seen", path, time="time", stream="feeder", item="bird").accepted
            == 2
        )
        assert cube.sql("from seen order by time")["item"].tolist() == ['b "0"', 'b "1"']


ANNOTATED = """\
#group,false,false,true,false,false,true,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string
#default,_result,,,,,,,007
,result,table,_start,_time,_value,_field,_measurement,room
,,0,2020-01-01T00:00:00Z,2024-03-01T00:00:00Z,1.5,co2,air,
,,1,2020-01-01T00:00:00Z,2024-03-01T01:00:00+01:00,2,co2,air,"a,b"
,,1,2020-01-01T00:00:00Z,2024-03-01T00:01:00Z,,co2,air,"a,b"

#group,false,false,true,true,true,false,false
#datatype,string,long,string,string,string,boolean,dateTime:RFC3339Nano
#default,_result,,,,,,
,result,table,room,_measurement,_field,_value,_time
,,2,007,door,value,true,2024-03-01T00:00:00Z

#group,false,false,true,true,false,false,false,false
#datatype,string,long,string,string,dateTime:RFC3339,long,double,string
#default,_result,,,,,,,
,result,table,room,_measurement,_time,people,rh,remark
,,3,413,use,2024-03-01T00:00:00Z,3,40.5,fine
"""


@pytest.mark.parametrize("annotations", [True, False])
def test_influx_tables_with_different_columns(read, write, any_pieces, annotations):
    text = (
        ANNOTATED if annotations else re.sub("#.*\n", "", ANNOTATED).replace("air,\n", "air,007\n")
    )
    outcome = read(write(text.replace("\n", "\r\n")))
    assert set(outcome.times) == {TIME} and not outcome.rejected
    assert found(outcome) == [
        ("co2", "007", 1.5),
        ("co2", "a,b", 2),
        ("door", "007", 1),
        ("people", "413", 3),
        ("rh", "413", 40.5),
    ]


def test_the_results_of_two_yields_are_kept_apart(read, write):
    rows = [
        f",{result},0,2024-03-01T00:00:00Z,{n},co2,a\n" for n, result in enumerate(["min", "max"])
    ]
    path = write(",result,table,_time,_value,_field,room\n" + "".join(rows))
    assert read(path).measures == ['co2{result="max"}', 'co2{result="min"}']


@pytest.mark.parametrize(
    "text",
    [
        "#datatype measurement,tag,double,dateTime\nm,room,co2,at\nair,a,1,2024-03-01T00:00:00Z\n",
        f"#constant tag,room,a\n#datatype double,dateTime:number\nco2,at\n1,{EPOCH}\n",
        f'name,tags,time,co2\nair,"host=x,room=a",{EPOCH}000000000,1\n',
        json.dumps(
            {
                "results": [
                    {
                        "series": [
                            {
                                "name": "air",
                                "tags": {"room": "a"},
                                "columns": ["time", "co2"],
                                "values": [["2024-03-01T00:00:00Z", 1]],
                            }
                        ]
                    }
                ]
            }
        ),
    ],
)
def test_other_forms_from_influx(read, write, text):
    assert read(write(text)).rows == [("co2", "a", TIME, 1)]


def test_public_line_protocol(read, shared_data):
    path = shared_data / "untidy/bird-migration.line"
    points = re.findall(r"id=(\w+),s2_cell_id=(\w+) lat=(\S+),lon=(\S+) (\d+)", path.read_text())
    expected = [
        (measure, f"{bird}/{cell}", str(pd.Timestamp(int(time), unit="us")), float(value))
        for bird, cell, lat, lon, time in points
        for measure, value in (("lat", lat), ("lon", lon))
    ]
    assert sorted(read(path, ["id", "s2_cell_id"]).rows) == sorted(expected)
    last = {
        (measure, series.split("/")[0], time): value for measure, series, time, value in expected
    }
    by_bird = read(path, ["id"])
    assert {row[:3]: row[3] for row in by_bird.rows} == last
    assert len(by_bird.rows) + sum(by_bird.rejected.values()) == len(expected)


def test_public_influx_csv(read, shared_data):
    path = shared_data / "untidy/influxdb-annotated.csv"
    frame = pd.read_csv(path, skiprows=3, dtype={"_value": str})
    frame["_value"] = frame["_value"].map(float)
    frame["_time"] = frame["_time"].str.replace("T", " ").str.removesuffix("Z")
    expected = frame[["_field", "location", "_time", "_value"]].itertuples(index=False, name=None)
    assert sorted(read(path, ["location"]).rows) == sorted(expected)


def test_public_prometheus(read, shared_data):
    path = shared_data / "untidy/prometheus-range.json"
    [series] = json.loads(path.read_text(), parse_float=str)["data"]["result"]
    expected = [
        ("value", "a", str(pd.Timestamp(int(time.replace(".", "")), unit="ms")), float(value))
        for time, value in series["values"]
    ]
    assert read(path, labels={"room": "a"}).rows == expected
