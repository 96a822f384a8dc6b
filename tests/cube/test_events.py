"""Event logs in the store: reading, replay, late data, names and upkeep."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamcube as sc

ROLES = {"time": "time", "stream": "stream", "item": "item"}


def scattered(seed, rows, minutes=600):
    random = np.random.default_rng(seed)
    offsets = pd.to_timedelta(random.integers(minutes, size=rows), unit="min")
    return pd.DataFrame(
        {
            "time": pd.Timestamp("1969-12-31 20:00", tz="UTC") + offsets,
            "stream": random.choice(["north", "south", "Öst"], rows),
            "item": random.integers(12, size=rows).astype(str),
        }
    )


def rows(frame):
    return list(frame[["time", "stream", "item"]].itertuples(index=False, name=None))


def event_files(cube):
    return sorted(Path(cube.info()["path"], "events").iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_a_log_holds_each_event_once_whatever_its_history(
    new_cube, small_chunks, monkeypatch, seed
):
    if seed % 2:
        monkeypatch.setattr("streamcube.cube.events.ingest.MOST_NAMES_SENT", 1)
    cube, expected = new_cube(), set()
    for step, size in enumerate([5, 400, 3, 3, 60, 1, 250, 2, 2]):
        sent = scattered(10 * seed + step % 7, size)
        assert cube.ingest_events("seen", sent, **ROLES).accepted == size
        expected |= set(rows(sent))
        if step % 4 == 3:
            cube.refresh()
        assert rows(cube.events("seen").to_pandas()) == sorted(expected)
    assert len(event_files(cube)) > 5
    with sc.open(cube.info()["path"]) as again:
        assert sorted(rows(again.sql("from seen"))) == sorted(expected)
        assert again.info()["events"]["seen"]["events"] == len(expected)
        selected = again.events("seen").sel(time=slice("1969-12-31 23:30", "1970-01-01 01"))
        first, stop = pd.to_datetime(["1969-12-31 23:30", "1970-01-01 02:00"], utc=True)
        assert rows(selected.to_pandas()) == sorted(e for e in expected if first <= e[0] < stop)


def test_a_replay_writes_nothing(new_cube):
    cube, sent = new_cube(), scattered(0, 50)
    cube.ingest_events("seen", sent, **ROLES)
    before = event_files(cube)
    cube.ingest_events("SEEN", sent.iloc[::-1], **ROLES)
    assert event_files(cube) == before
    assert list(cube.info()["events"]) == ["seen"]


def test_small_appends_are_joined(new_cube):
    cube, sent = new_cube(), scattered(0, 40).sort_values("time")
    for row in range(len(sent)):
        cube.ingest_events("seen", sent.iloc[[row]], **ROLES)
    assert len(event_files(cube)) <= 8
    assert rows(cube.events("seen").to_pandas()) == sorted(set(rows(sent)))


def test_files_keep_their_labels_as_typed_and_bad_rows_are_counted(new_cube, tmp_path):
    (tmp_path / "log.csv").write_text(
        "date;time;gate;tag\n"
        "30.03.2025;01:30:00;01;007\n30.03.2025;01:30:00;01;7\n30.03.2025;01:31:00;1; 1e3 \n"
        "30.03.2025;02:30:00;1;7\n30.03.2025;04:00:00;;7\n30.03.2025;04:00:00;1;NOREAD\n;;1;7\n"
    )
    cube = new_cube(timezone="Europe/Berlin")
    report = cube.ingest_events(
        "seen", tmp_path / "log.csv", stream="gate", item="tag", missing="NOREAD"
    )
    reasons = ["no time", "local time does not exist", "no stream", "no item"]
    assert (report.accepted, report.rejected, report.reasons) == (3, 4, dict.fromkeys(reasons, 1))
    assert str(report).startswith("3 events accepted")
    found = cube.events("seen").to_pandas()
    assert [row[1:] for row in rows(found)] == [("01", "007"), ("01", "7"), ("1", "1e3")]
    assert found["time"][0] == pd.Timestamp("2025-03-30 00:30", tz="UTC")


def test_labels_that_look_like_gaps_or_floats_are_noted(new_cube, tmp_path):
    path, cube = tmp_path / "log.csv", new_cube()
    path.write_text("time,gate,tag\n2025-03-01,1.0,NaN\n2025-03-02,2.0,7\n")
    gate, tag = cube.ingest_events("seen", path, stream="gate", item="tag").notes
    assert "stream '1.0'" in gate
    assert "item 'NaN'" in tag
    assert "missing=" in tag
    report = cube.ingest_events("clean", path, stream="gate", item="tag", missing="NaN")
    assert (report.rejected, report.notes) == (1, (gate,))


def test_a_path_may_name_the_stream_and_row_order_settles_a_repeated_hour(new_cube, tmp_path):
    clocks = ["01:50", "02:10", "02:50", "02:10", "02:50", "03:10"]
    lines = [f"2025-10-26 {clock},car{number}\n" for number, clock in enumerate(clocks)]
    for gate in "ab":
        (tmp_path / f"{gate}.csv").write_text("".join(["time,plate\n", *lines]))
    cube = new_cube(timezone="Europe/Berlin")
    cube.ingest_events("seen", str(tmp_path / "{gate}.csv"), stream="gate", item="plate")
    found = cube.events("seen").to_pandas()
    assert [row[1:] for row in rows(found)] == [(g, f"car{n}") for n in range(6) for g in "ab"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"item": "iten"}, "Did you mean 'item'"),
        ({"item": "stream"}, "both name 'stream'"),
        ({"stream": ["stream"]}, "name of one column"),
        ({"measures": "x"}, "Unknown ingest_events option"),
        ({"name": "readings"}, "cube's own tables"),
        ({"name": ""}, "An event log needs a name"),
        ({"data": pa.table(scattered(0, 3).assign(item=[["a"]] * 3))}, "several values in a cell"),
        ({"data": scattered(0, 3).assign(time=["2024-01-01", "2024-01-02", "soon"])}, "'soon'"),
    ],
)
def test_a_refused_ingest_leaves_no_log(new_cube, changes, message):
    cube = new_cube()
    with pytest.raises(sc.StreamCubeError, match=message):
        cube.ingest_events(**{"name": "seen", "data": scattered(0, 3), **ROLES, **changes})
    assert (cube.info()["events"], event_files(cube)) == ({}, [])


def test_an_empty_log_can_be_queried(new_cube):
    cube = new_cube()
    cube.ingest_events("seen", scattered(0, 0), **ROLES)
    assert list(cube.sql("from seen")) == list(cube.events("seen").to_pandas()) == list(ROLES)
    assert cube.events("seen").cooccurrences(within=0, period="1h", min_streams=1).to_pandas().empty


def test_logs_and_tables_share_their_names(new_cube):
    cube = new_cube()
    cube.ingest_events("seen", scattered(0, 9), **ROLES)
    cube.events("seen").materialize("copy")
    with pytest.raises(sc.StreamCubeError, match="is an event log"):
        cube.events("seen").materialize("Seen")
    with pytest.raises(sc.StreamCubeError, match="is a table"):
        cube.ingest_events("Copy", scattered(0, 9), **ROLES)
    with pytest.raises(sc.StreamCubeError, match="Did you mean 'seen'"):
        cube.events("sene")
    cube.drop("SEEN")
    cube.refresh()
    assert event_files(cube) == []
    assert len(cube.sql("from copy")) == 9
    cube.ingest_events("seen", scattered(1, 4), **ROLES)
    cube.refresh()
    assert sorted(rows(cube.sql("from copy"))) == sorted(rows(scattered(1, 4)))


def test_each_log_has_a_watermark_of_its_own(new_cube):
    cube = new_cube(lateness="10min")
    for name, times in {"a": ["2024-03-01 12:00", "2999-01-01 00:00"], "b": ["2020-01-01"]}.items():
        cube.ingest_events(name, pd.DataFrame({"time": times, "stream": 1, "item": 2}), **ROLES)
    marks = [str(log["watermark"]) for log in cube.info()["events"].values()]
    assert marks == ["2024-03-01 11:50:00+00:00", "2019-12-31 23:50:00+00:00"]
    assert cube.info()["watermark"] is None


def test_a_copy_works_and_damage_is_found(new_cube, tmp_path):
    cube = new_cube()
    cube.ingest_events("seen", scattered(0, 9), **ROLES)
    with sc.open(shutil.copytree(cube.info()["path"], tmp_path / "copy [1]")) as copy:
        assert len(copy.sql("from seen")) == 9
        event_files(copy)[0].write_bytes(b"PAR1")
        for call in (copy.verify, copy.events("seen").to_pandas):
            with pytest.raises(sc.StreamCubeError, match="damaged"):
                call()


@pytest.fixture
def racks(new_cube):
    """At each tick, one sensor of one rack stands out in both measures."""
    cube = new_cube(levels=["rack", "sensor"])
    times = pd.date_range("2024-03-01", periods=2, freq="1min")
    members = [times, ["r/1", "r2"], ["in", "out"]]
    frame = pd.MultiIndex.from_product(members, names=["time", "rack", "sensor"]).to_frame(False)
    frame["heat"] = frame["load"] = [9, -9, 0, 0, 0, 0, 9, -9]
    cube.ingest(frame)
    return cube


@pytest.mark.parametrize(
    ("stream", "item", "expected"),
    [
        ("rack", "measure", [("r/1", "heat"), ("r/1", "load"), ("r2", "heat"), ("r2", "load")]),
        ("rack", "sensor", [("r/1", "in"), ("r/1", "out"), ("r2", "in"), ("r2", "out")]),
        ("rank", "left_region", [("1", r"r\/1/in"), ("1", "r2/in")]),
        ("rank", "region", [("1", f"{r}/{s}") for r in (r"r\/1", "r2") for s in ("in", "out")]),
    ],
)
def test_coefficients_become_events(racks, stream, item, expected):
    log = racks.sel().coefficients(1).events(stream=stream, item=item)
    assert [row[1:] for row in rows(log.to_pandas())] == expected
    later = log.sel(time="2024-03-01 00:01").to_pandas()
    assert [row[1:] for row in rows(later)] == expected[len(expected) // 2 :]


def test_patterns_of_coefficients_follow_the_readings(racks):
    with pytest.raises(sc.StreamCubeError, match="Did you mean 'rack'"):
        racks.sel().coefficients(1).events(stream="racks", item="measure")
    log = racks.sel().coefficients(1).events(stream="rack", item="measure")
    patterns = log.cooccurrences(within=0, period="1h", min_streams=2)
    patterns.materialize("whole")
    patterns.by_period().materialize("hourly")
    assert racks.sql("select items, support from whole").values.tolist() == [[["heat", "load"], 2]]
    late = {"time": "2024-03-01 00:30", "rack": "r3", "sensor": ["in", "out"]}
    racks.ingest(pd.DataFrame(late | {"heat": [5, 0], "load": [5, 0]}))
    racks.refresh()
    for name in ("whole", "hourly"):
        assert racks.sql(f"select streams from {name}").values.tolist() == [[["r/1", "r2", "r3"]]]
