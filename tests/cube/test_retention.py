"""Clocks that disagree, and what retention leaves on the disk."""

import logging
import time

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from support import regular, values

SENSORS = ["rack", "sensor"]
HOUR = pd.Timedelta("1h")


def feed(start, length, every="1min"):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(length), freq=every)
    return pd.DataFrame({"time": times, "sensor": "a", "value": 1.0})


def now():
    return pd.Timestamp.now("UTC")


@pytest.fixture
def set_clock(monkeypatch):
    real = time.time_ns
    return lambda ahead: monkeypatch.setattr(time, "time_ns", lambda: real() + ahead.value)


@pytest.mark.parametrize("ahead", ["30s", "12h", "400D"])
def test_a_reading_ahead_of_the_clock_expires_nothing(new_cube, ahead):
    cube = new_cube(keep_raw="6h")
    cube.ingest(feed(now() - 5 * HOUR, "299min"))
    cube.ingest(feed(now() + pd.Timedelta(ahead), "0s"))
    cube.refresh()
    assert cube.info()["watermark"] <= now() and cube.info()["readings"] == 301
    assert cube.ingest(feed(now(), "0s")).accepted == 1


def test_the_watermark_follows_the_clock_through_readings_sent_ahead(new_cube, set_clock):
    cube, first = new_cube(), now().ceil("1min") + HOUR
    cube.ingest(feed(first, "3h", "1h"))
    assert cube.info()["watermark"] is None
    set_clock(1.5 * HOUR)
    cube.ingest(feed(first + 4 * HOUR, "0s"))
    assert cube.info()["watermark"] == first
    set_clock(2.5 * HOUR)
    cube.refresh()
    assert cube.info()["watermark"] == first + HOUR


def test_a_clock_that_is_set_back_frees_the_horizon(new_cube, set_clock):
    cube = new_cube(keep_raw="1h")
    cube.ingest(feed(now() - 3 * HOUR, "2h"))
    cube.add_rule("high", on=cube["value"], where="value > 5")
    set_clock(100 * HOUR)
    cube.ingest(feed(now() + 90 * HOUR, "9h"))
    cube.refresh()
    assert cube.info()["expired_before"] > now()
    set_clock(0 * HOUR)
    assert cube.ingest(feed(now() - HOUR / 4, "15min").assign(value=9.0)).accepted == 16
    cube.refresh()
    assert cube.info()["watermark"] <= now() and len(cube.sql("from alerts")) == 1


@pytest.mark.parametrize("every", ["1min", "1h", "1D"])
@pytest.mark.parametrize(
    "strays", [["2024-01-05"], ["2021-02-20"], ["2022-01-05", "2024-01-05", "2024-01-05 00:01"]]
)
def test_mistyped_dates_expire_nothing_and_block_no_write(new_cube, every, strays):
    cube, frame = new_cube(keep_raw="30d"), feed("2021-01-01", "10D", every)
    cube.ingest(pd.concat([frame, *(feed(stray, "0s") for stray in strays)]))
    cube.refresh()
    assert cube.info()["readings"] == len(frame) + len(strays)
    assert cube.ingest(feed("2020-12-31", "0s")).accepted == 1


@pytest.mark.parametrize(
    ("keep_raw", "times", "sensors", "strays"),
    [
        ("1y", pd.date_range("2021", periods=12, freq="MS"), 2, ["2022-12-01"]),
        ("30d", pd.date_range("2021", periods=3), 1, ["2023", "2024", "2025"]),
        ("30d", pd.date_range("2021", periods=1), 50, ["2024-01-01", "2024-01-02"]),
    ],
)
def test_strays_expire_nothing_of_a_short_feed(new_cube, keep_raw, times, sensors, strays):
    cube = new_cube(keep_raw=keep_raw)
    good = [pd.DataFrame({"time": times, "sensor": str(n), "value": 1.0}) for n in range(sensors)]
    report = cube.ingest(pd.concat([*good, *(feed(stray, "0s") for stray in strays)]))
    cube.refresh()
    assert cube.info()["readings"] == report.accepted


def test_a_sender_with_a_fast_clock_makes_no_commit_read_chunks(new_cube, monkeypatch):
    cube, start = new_cube(), now()
    cube.ingest(pd.concat([feed(start, "0s"), feed(start + 12 * HOUR, "0s").assign(sensor="b")]))
    cube.refresh()
    cube.ingest(feed(start + pd.Timedelta("1s"), "0s"))
    monkeypatch.setattr("streamcube.cube.store.appending.read_chunk", None)
    assert cube.ingest(feed(start + pd.Timedelta("2s"), "0s")).accepted == 1


@pytest.mark.parametrize(("every", "enough"), [("1min", "5h"), ("1h", "25h")])
def test_a_feed_that_resumes_expires_old_data_in_time(new_cube, caplog, every, enough):
    cube = new_cube(keep_raw="30d")
    cube.ingest(old := feed("2021-01-01", "10D", every))
    cube.ingest(feed("2024-01-01", "1h", every))
    cube.refresh()
    assert "expire" not in set(cube.jobs().kind)
    cube.ingest(feed("2024-01-01", enough, every))
    with caplog.at_level(logging.INFO, "streamcube"):
        cube.refresh()
        cube.refresh()
    assert cube.info()["first"] == pd.Timestamp("2024-01-01", tz="UTC")
    (job,) = cube.jobs().query("kind == 'expire'").itertuples()
    assert job.rows == len(old) and "keep_raw='30d'" in job.description
    assert caplog.text.count("Expired readings from before 2023-12") == 1


@pytest.mark.parametrize(
    ("series", "ticks", "kept"), [(10, 9000, 0.98), (200, 600, 0.7), (1500, 300, 0.98)]
)
@pytest.mark.parametrize("decimals", [2, 15])
def test_synopses_take_under_a_third_and_their_bounds_hold(new_cube, series, ticks, kept, decimals):
    cube = new_cube(SENSORS)
    frame = regular(series, ticks).round({"value": decimals}).sample(frac=kept, random_state=0)
    cube.ingest(frame[frame.time < frame.time.quantile(0.5)])  # while the cube is small
    cube.ingest(frame)
    sizes = cube.info()["bytes"]
    assert sizes["synopses"] < sizes["readings"] / 3
    views = [cube["value"].rollup(by=by, window="30min") for by in ([], "rack", "sensor")]
    exact = list(map(values, views))
    cube.alter(keep_raw="0s")
    cube.refresh()
    assert 0 < cube.info()["bytes"]["synopses"] < sizes["readings"] / 3
    for view, expected in zip(views, exact, strict=True):
        for k in (1, 16):
            found = view.rollup(accuracy=k).to_pandas()
            assert (abs(found.value - expected) <= found.error).all()
            assert abs(found.value - expected).mean() < 0.25  # the noise is 1


@pytest.mark.parametrize("series", [10, 40])
def test_what_expired_while_a_cube_was_small_is_rounded_once_it_has_grown(new_cube, series):
    frame = regular(series, 120_000 // series).round({"value": 2})
    cube, whole = new_cube(SENSORS, keep_raw="1h"), new_cube(SENSORS)
    for _, own in frame.groupby(pd.qcut(frame.time, 5)):
        whole.ingest(own)
        cube.ingest(own)
        cube.refresh()
    assert 0 < cube.info()["bytes"]["synopses"] < whole.info()["bytes"]["readings"] / 3
    for by in ([], "sensor"):
        found = cube["value"].rollup(by=by, window="30min", accuracy=4).to_pandas()
        expected = values(whole["value"].rollup(by=by, window="30min"))
        assert (abs(found.value - expected) <= found.error).all()
    cube.verify()


def test_rounded_ticks_of_many_measures_share_a_file_and_keep_plain_values(new_cube):
    cube, minutes = new_cube(keep_raw="1h"), np.arange(700)
    frame = feed("2024-01-01", "699min").assign(**{f"m{n}": minutes * n % 3 for n in range(40)})
    frame = frame.assign(value=0.1, huge=1e308 * (-1.0) ** minutes, counter=1e9 + minutes * 7.3)
    cube.ingest(frame)
    cube.refresh()
    assert cube.info()["readings"] < 43 * 320
    assert len(list((cube._store.folder / "synopses").iterdir())) == 1
    for name in ("value", "m7", "huge", "counter"):
        found = cube[name].rollup(accuracy=1).to_pandas()
        assert (abs(found.value / 2 - frame[name] / 2) <= found.error / 2).all()
    assert values(cube["m7"].rollup(accuracy=1)) == pytest.approx(frame.m7.tolist())
    assert values(cube["value"].rollup(accuracy=1)) == pytest.approx(frame.value.tolist())


@pytest.mark.parametrize("keep_synopses", ["0s", "1d"])
def test_keep_synopses_bounds_the_disk_and_cuboids_keep_their_cells(new_cube, keep_synopses):
    cube, sizes = new_cube(SENSORS, keep_raw="6h", keep_synopses=keep_synopses), []
    frame = regular(4, 8 * 1440)
    for day, own in frame.groupby(frame.time.dt.day):
        cube.ingest(own)
        if day == 1:
            cube["value"].rollup(by=[], window="1d", agg="sum").materialize("daily")
        cube.refresh()
        folders = [cube._store.folder / kind for kind in ("readings", "synopses")]
        sizes.append(sum(path.stat().st_size for folder in folders for path in folder.iterdir()))
    assert max(sizes[4:]) < 1.3 * max(sizes[:4])
    daily = cube["value"].rollup(by=[], window="1d", agg="sum")
    assert values(daily) == pytest.approx(frame.groupby(frame.time.dt.day).value.sum().tolist())
    first = cube["value"].rollup(window="1h", accuracy=2).to_pandas().time.min()
    assert 6 * HOUR <= frame.time.max() - first < 30 * HOUR
    assert cube.jobs().description.str.contains("keep_synopses").any()


def test_alter_changes_settings_for_every_handle(new_cube):
    cube = new_cube(keep_raw="1h")
    cube.ingest(feed("2024-01-01", "1D"))
    with sc.open(cube._store.folder) as other:
        other.alter(keep_raw=None, lateness="5min")
    cube.refresh()
    info = cube.info()
    assert (info["readings"], info["last"] - info["watermark"]) == (1441, pd.Timedelta("5min"))
    for bad in ({}, {"lateness": "soon"}, {"unit": "1h"}):
        with pytest.raises(sc.StreamCubeError):
            cube.alter(**bad)
    assert cube.info() == info
