"""Durability, concurrency, compaction, retention, deletion and damage."""

import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.store import sorting
from streamcube.cube.store.readings import Readings
from support import one_series, regular, values

SENSORS = ["rack", "sensor"]


def folder_of(cube):
    return Path(cube.info()["path"])


def data_files(cube):
    kinds = ("readings", "synopses", "states", "tables", "scratch")
    return {path for kind in kinds for path in (folder_of(cube) / kind).iterdir()}


def python(script, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, text=True, stdout=subprocess.PIPE, **options)


def test_a_failed_ingest_leaves_nothing(new_cube, tmp_path, small_chunks):
    cube = new_cube(SENSORS)
    cube.ingest(regular(2, 10))
    before = cube.info(), data_files(cube)
    regular(9, 300).to_csv(tmp_path / "1.csv", index=False)
    (tmp_path / "2.csv").write_text("time,value\n2024-02-01,1\n2024-02-02,2\n")
    with pytest.raises(sc.StreamCubeError, match="rack"):
        cube.ingest(tmp_path / "*.csv")
    assert (cube.info(), data_files(cube)) == before


def test_a_full_disk_is_a_clear_error_and_loses_nothing(new_cube, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    cube = new_cube(SENSORS)
    cube.ingest(regular(2, 10))
    cube.refresh()
    before = cube.info(), data_files(cube)
    monkeypatch.setattr("streamcube.cube.store.synopses.write_synopses", full)
    with pytest.raises(sc.StreamCubeError, match="No space left"):
        cube.ingest(regular(3, 600))
    assert (cube.info(), data_files(cube)) == before


def test_a_writer_that_dies_before_its_commit_leaves_no_trace(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1)))
    cube.refresh()
    before = data_files(cube)
    writer = python(
        """
        import os, sys, pandas as pd, streamcube as sc
        from streamcube.cube.store.catalog import Catalog
        Catalog.commit = lambda *_: os._exit(9)
        frame = pd.DataFrame({"time": pd.date_range("2024", "2025"), "sensor": "b", "value": 2})
        sc.open(sys.argv[1]).ingest(frame)
        """,
        folder_of(cube),
    )
    writer.communicate(timeout=120)
    assert writer.returncode == 9 and data_files(cube) > before
    assert values(cube["value"]) == [1]
    assert cube.jobs().status.tolist() == ["finished", "finished", "lost", "finished"]
    cube.ingest(one_series(("00:00", 1)))
    assert data_files(cube) == before


def test_a_second_process_sees_whole_commits_only(new_cube):
    cube = new_cube(SENSORS)
    cube.ingest(regular(4, 5).assign(value=0.0))
    writer = python(
        """
        import sys, streamcube as sc
        cube = sc.open(sys.argv[1])
        rows = cube["value"].to_pandas()[["time", "rack", "sensor"]]
        for version in range(1, 41):
            cube.ingest(rows.assign(value=version, other=version))
        """,
        folder_of(cube),
    )
    seen = []
    while writer.poll() is None or seen[-1] != 40:
        assert not writer.returncode
        (version,) = set(values(cube.sel()))
        seen += [version, *cube.sql("select distinct value from readings").value]
    writer.communicate()
    assert seen == sorted(seen)


def test_writers_and_refreshes_at_once_lose_nothing(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 0)))
    cube["value"].rollup(by=[], window="1d", agg="sum").materialize("total")

    def write(sensor):
        with sc.open(folder_of(cube)) as own:
            for minute in range(12):
                own.ingest(one_series((f"00:{minute:02}", 1), sensor=sensor))
                if minute % 4 == 0:
                    own.refresh()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "xyz"))
    assert values(cube["value"].rollup(by=[], window="1d", agg="sum")) == [36]
    cube.refresh()
    cube.verify()
    assert cube.sql("from total").value.tolist() == [36]


def test_small_appends_are_compacted(new_cube):
    cube, frame = new_cube(SENSORS), regular(3, 3000)
    hourly = None
    for start in range(0, len(frame), 150):
        cube.ingest(frame[start : start + 150])
        if hourly is None:
            hourly = cube["value"].rollup(window="1h")
            hourly.materialize("hourly")
        if start % 1200 == 0:
            cube.refresh()
        assert len(data_files(cube)) < 24
    cube.refresh()
    assert len(data_files(cube)) <= 12
    assert values(cube["value"]) == frame.value.tolist()
    assert "readings" not in hourly.explain()


@pytest.mark.parametrize("order", ["time", "sensor", "value"])
def test_readings_in_any_order_end_up_in_small_chunks(new_cube, small_chunks, tmp_path, order):
    cube, frame = new_cube(SENSORS), regular(6, 400)
    cube.ingest(frame[::50].assign(value=0.0))
    for place, part in enumerate(np.array_split(np.argsort(frame[order], kind="stable"), 7)):
        frame.iloc[part].to_parquet(tmp_path / f"{place}.parquet")
    assert cube.ingest(tmp_path / "*.parquet").accepted == len(frame)
    assert values(cube["value"]) == frame.value.tolist()
    sizes = [len(pd.read_parquet(path)) for path in (folder_of(cube) / "readings").iterdir()]
    assert sum(sizes) == len(frame) and max(sizes) <= 72


def test_readings_a_nanosecond_apart_are_two(new_cube):
    cube = new_cube()
    for _ in range(2):
        cube.ingest(one_series(("00:00:00.000000002", 2), ("00:00:00.000000001", 1)))
        cube.ingest(one_series(("00:00", 4)))
    assert [values(cube["value"].rollup(agg=agg)) for agg in ("sum", "first", "last")] == [
        [7],
        [4],
        [2],
    ]


def test_attributes_are_fixed_once_given(new_cube):
    cube = new_cube(attributes=["side"])
    cube.ingest(one_series(("00:00", 1), sensor="a"))
    cube.ingest(one_series(("00:00", 2), sensor="b").assign(side="in"))
    by_side = cube["value"].rollup(by="side", agg="sum")
    by_side.materialize("sides")
    cube.ingest(one_series(("00:01", 4), sensor="a").assign(side="in"))
    cube.ingest(one_series(("00:02", 8), sensor="b"))
    assert by_side.to_pandas()[["series", "value"]].values.tolist() == [
        ["in", 3],
        ["in", 4],
        ["in", 8],
    ]
    with pytest.raises(sc.StreamCubeError, match="'a' is given side='out' as well as side='in'"):
        cube.ingest(one_series(("00:03", 1), sensor="a").assign(side="out"))
    cube.delete(cube.sel(sensor="a"))
    cube.ingest(one_series(("00:03", 1), sensor="a").assign(side="out"))
    assert cube.sql("from series").values.tolist() == [["a", "a", "out"], ["b", "b", "in"]]


def test_expired_readings_are_rejected(new_cube):
    cube = new_cube(keep_raw="1d", lateness="1d")
    cube.ingest(one_series(("2024-03-01", 1), ("2024-03-03 12:00", 2), ("2024-03-05", 3)))
    cube.refresh()
    late = pd.concat([one_series(("2024-03-01", 9), sensor="old"), one_series(("2024-03-04", 4))])
    report = cube.ingest(late)
    assert (report.accepted, report.rejected) == (1, 1)
    assert "expired" in next(iter(report.reasons))
    assert cube.sql("from readings order by time").value.tolist() == [2, 4, 3]
    assert cube.info()["series"] == 1


def test_a_reading_far_ahead_of_the_clock_does_not_move_the_watermark(new_cube):
    cube = new_cube(keep_raw="1d", lateness="10min")
    cube.ingest(one_series(("12:00", 1), ("2200-01-01", 2)))
    cube.refresh()
    assert cube.info()["watermark"] == pd.Timestamp("2024-03-01 11:50", tz="UTC")
    assert values(cube["value"]) == [1, 2]


def test_delete(new_cube):
    cube = new_cube(SENSORS)
    cube.ingest(frame := regular(3, 600).assign(other=1.0))
    cube.sel().rollup(by=[], window="1d", agg="count").materialize("counts")
    assert cube.delete(cube["value"].where(min=22)) == (frame.value >= 22).sum()
    assert cube.delete(cube["other"]) == 1800
    cube.delete(cube.sel(sensor="s0"))
    cube.delete(cube.sel(time=slice("2024-01-01 09:00", None)))
    cube.refresh()
    left = frame[(frame.value < 22) & (frame.sensor != "s0") & (frame.time.dt.hour < 9)]
    assert values(cube.sel()) == left.value.tolist()
    assert values(cube.sel().rollup(accuracy=2)) == pytest.approx(left.value.tolist())
    assert cube.sql("from counts").value.tolist() == [len(left)]
    info = cube.info()
    assert (info["measures"], info["series"], info["watermark"]) == (["value"], 2, left.time.max())
    cube.delete(cube.sel())
    cube.refresh()
    assert data_files(cube) == set()


def test_a_copy_in_an_awkward_folder_works(new_cube, tmp_path):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1)))
    cube["value"].materialize("kept")
    elsewhere = shutil.copytree(folder_of(cube), tmp_path / "series=9" / "it's [a] *cube? #1 é")
    with sc.open(elsewhere) as copy:
        copy.ingest(one_series(("00:01", 2)))
        copy.refresh()
        assert (
            copy.sql("select sum(value) from (from readings union all by name from kept)").iloc[
                0, 0
            ]
            == 6
        )
    assert values(cube["value"]) == [1]


@pytest.mark.parametrize("jitter", [1, 1000])
def test_counting_sorts_are_stable(monkeypatch, jitter):
    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", 64)
    monkeypatch.setattr(sorting, "_TILE_ROWS", 100)
    monkeypatch.setattr(sorting, "_SAMPLE", 8)
    random, ids = np.random.default_rng(0), np.array([4, 0, 4, 9, 2], np.int32)
    series, time = random.integers(4, size=999, dtype=np.int32), random.integers(-9, 30, 999) * 1000
    time[500] += jitter
    sent = Readings(series, time, np.arange(999.0))
    runs = [sorting.by_time([sent[:300], sent[300:700]]), sorting.by_time([sent[700:]])]
    assert runs[0].value.tolist() == sorted(range(700), key=time.__getitem__)
    found = sorting.in_storage_order(runs, ids)
    expected = sorted(zip(ids[series], time, sent.value, strict=True))
    assert list(zip(found.series, found.time, found.value, strict=True)) == expected
