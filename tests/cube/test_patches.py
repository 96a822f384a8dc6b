"""Writes into stored time cost what they bring, and leave the same answers."""

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.runs import Runs
from streamcube.cube.timeline.spans import Span

START = pd.Timestamp("2024-03-01", tz="UTC")


@pytest.fixture(autouse=True)
def chunks_of_8192(monkeypatch):
    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", 8192)
    monkeypatch.setattr("streamcube.cube.store.summarizing._SMALL_CUBE_READINGS", 512)


@pytest.fixture
def written(monkeypatch):
    """The bytes of each file written, by kind."""
    sizes, write = {"readings": [], "synopses": []}, Workspace.write

    def noting(*arguments):
        file = write(*arguments)
        sizes.setdefault(file.kind, []).append(file.size)
        return file

    monkeypatch.setattr(Workspace, "write", noting)
    return sizes


def history(sensors, minutes):
    sensor, minute = np.divmod(np.arange(sensors * minutes), minutes)
    value = np.random.default_rng(0).random(len(sensor))
    time = START + pd.to_timedelta(minute, "min")
    return pd.DataFrame({"time": time, "sensor": sensor.astype(str), "value": value})


def check(cube, frame):
    sums = frame.groupby(frame.time.dt.floor("D")).value.sum().tolist()
    daily = cube["value"].rollup(by=[], window="1d", agg="sum").to_pandas()
    assert daily.value.tolist() == pytest.approx(sums)
    rough = cube["value"].rollup(by=[], window="1d", agg="sum", accuracy=2).to_pandas()
    assert rough.value.tolist() == pytest.approx(sums)
    found = cube.sql("select count(*), sum(value) from readings").iloc[0].tolist()
    assert found == pytest.approx([len(frame), sum(sums)])
    assert cube.info()["readings"] == len(frame)


def corrected(cube, frame):
    rows = np.random.default_rng(1).choice(len(frame), 20, replace=False)
    frame.loc[rows, "value"] += 100
    assert cube.ingest(frame.loc[rows]).replaced == 20
    return rows


def test_scattered_corrections_write_one_small_file(new_cube, written):
    cube, frame = new_cube(), history(8, 10_000)
    cube.ingest(frame)
    cube["value"].rollup(window="1h", agg="sum").materialize("hourly")
    cube.refresh()
    written["readings"].clear()
    rows = corrected(cube, frame)
    check(cube, frame)
    cube.refresh()
    assert len(written["readings"]) == 1 and written["readings"][0] < 2000
    check(cube, frame)
    assert cube.sql("select sum(value) from hourly").iloc[0, 0] == pytest.approx(frame.value.sum())
    assert cube.ingest(frame.loc[rows]).replaced == cube.ingest(frame).replaced == 0
    assert len(written["readings"]) == 1


@pytest.mark.parametrize(("sensors", "minutes"), [(48, 300), (32, 1500)])
def test_one_ingest_for_each_sensor_writes_a_few_times_the_cube(
    new_cube, written, sensors, minutes
):
    cube, frame = new_cube(max_accuracy=4), history(sensors, minutes)
    for _, own in frame.groupby("sensor"):
        cube.ingest(own)
    assert max(len(chunk.patches) for chunk in cube._store.snapshot().files.chunks) in range(1, 5)
    check(cube, frame)
    cube.refresh()
    check(cube, frame)
    assert not any(chunk.patches for chunk in cube._store.snapshot().files.chunks)
    for kind, sizes in written.items():
        assert sum(sizes) < 6 * cube.info()["bytes"][kind]


def test_patches_go_along_with_backups_renames_deletions_and_expiry(new_cube, tmp_path):
    cube, frame = new_cube(), history(4, 6000)
    cube.ingest(frame)
    corrected(cube, frame)
    cube.refresh()
    cube.rename("value", "other")
    cube.rename("other", "value")
    cube.backup(tmp_path / "copy")
    cube.delete(cube["value"].sel(sensor="1", time="2024-03-05"))
    check(cube, frame[(frame.sensor != "1") | (frame.time.dt.day != 5)])
    with sc.open(tmp_path / "copy") as copy:
        copy.alter(keep_raw="2d")
        copy.refresh()
        copy.verify()
        kept = frame[frame.time >= copy.info()["expired_before"]]
        assert copy.info()["readings"] == len(kept) < len(frame)
        total = copy.sql("select sum(value) from readings").iloc[0, 0]
        assert total == pytest.approx(kept.value.sum())


def test_what_is_deleted_leaves_the_disk_with_its_replaced_patches(new_cube):
    cube, frame = new_cube(), history(1, 300)
    cube.ingest(frame.assign(other=1.0, secret=2.0))
    for changed in (frame[:3].assign(other=3.0, secret=4.0), frame[3:4].assign(secret=5.0)):
        cube.ingest(changed)
        cube.refresh()
    cube.delete(cube["secret"])
    left = pd.concat(map(pd.read_parquet, (cube._store.folder / "readings").iterdir()))
    assert set(left.value) == {*frame.value, 1, 3}


def test_a_lost_patch_fails_its_period_and_never_shows_old_values(new_cube):
    cube, frame = new_cube(), history(4, 1000)
    cube.ingest(frame)
    corrected(cube, frame)
    cube.refresh()
    check(cube, frame)
    (chunk,) = cube._store.snapshot().files.chunks
    (cube._store.folder / chunk.patches[0].path).unlink()
    for call in (cube["value"].to_pandas, cube.verify, lambda: cube.sql("from readings")):
        with pytest.raises(sc.StreamCubeError, match="missing"):
            call()
    cube.refresh()
    assert cube.delete(cube["value"].sel(time="2024-03-01")) == len(frame)
    cube.verify()


def test_runs_merge_as_a_dict_would():
    random = np.random.default_rng(0)
    for _ in range(200):
        model, merged = {}, Runs.of(Readings.concat([]))
        for _ in range(3):
            times = np.arange(random.integers(9), random.integers(40), random.integers(1, 5))
            keys = [(s, t) for s in range(3) for t in times if random.random() < 0.9]
            keys = keys[random.integers(20) :]
            model |= (own := dict(zip(keys, random.random(len(keys)), strict=True)))
            series, time = np.array(keys, np.int64).reshape(-1, 2).T
            merged = Runs.of(Readings(series, time, np.array([*own.values()]))).over(merged)
        start, stop = sorted(random.integers(-5, 45, 2).tolist())
        found = merged.readings(Span(start, stop))
        expected = [(*key, value) for key, value in sorted(model.items()) if start <= key[1] < stop]
        assert list(zip(found.series, found.time, found.value, strict=True)) == expected
