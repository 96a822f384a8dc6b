"""What declarations can ask for: each series' nearest values beyond a cell."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

import streamcube as sc
from naive import neighbours as naive
from streamcube.cluster.history import Entry
from streamcube.cube.store.store import READINGS_LOCK
from support import assert_cells, patchy

READINGS = patchy(seed=1)
AGGREGATES = ["switches", "integral"]


def at(clock):
    return pd.Timestamp(f"2024-01-01 {clock}Z")


def reading(sensor, clock, value):
    return pd.DataFrame({"time": [at(clock)], "sensor": sensor, "value": float(value)})


@pytest.fixture
def cube(drop_in, new_cube, small_chunks):
    drop_in("example_aggregate")
    drop_in("example_transform")
    cube = new_cube()
    cube.ingest(READINGS)
    return cube


def expire(cube):
    """Up to 13:20."""
    cube.alter(keep_raw="3h")
    cube.refresh()
    with pytest.raises(sc.StreamCubeError, match="13:20:00, which have expired"):
        cube["value"].to_pandas()


def assert_evening(cube, readings):
    expected = naive.switches(readings, "1h", since=at("14:00"))
    view = cube["value"].sel(time=slice(at("14:00"), None))
    assert_cells(view.rollup(window="1h", agg="switches"), expected)


@pytest.mark.parametrize("agg", AGGREGATES)
@pytest.mark.parametrize(
    "window, step, since",
    [("20min", None, at("15:47")), ("1h", "25min", at("08:10")), ("10min", "1h", None)],
)
def test_cells_equal_the_naive_ones_from_readings_and_cuboids(cube, agg, window, step, since):
    expected = getattr(naive, agg)(READINGS, window, step, since)
    view = cube["value"].rollup(window=window, step=step, agg=agg)
    assert_cells(view.sel(time=slice(since, None)), expected)
    view.materialize("kept")
    assert "from cuboid" in view.sel(time=slice(since, None)).explain()
    assert_cells(view.sel(time=slice(since, None)), expected)


@pytest.mark.parametrize("agg", AGGREGATES)
def test_a_table_follows_late_and_deleted_readings_through_expiry(cube, agg):
    view, readings = cube["value"].rollup(by=[], window="1h", agg=agg), READINGS
    view.materialize("kept")
    for step in (
        reading("e", "09:00", 7),
        reading("c", "14:30", 9),
        None,
        reading("c", "19:30", 0),
    ):
        if step is None:
            cube.delete(cube["value"].sel(sensor="e", time=slice(at("18:00"), None)))
            readings = readings[(readings.sensor != "e") | (readings.time < at("18:00"))]
            expire(cube)
        else:
            cube.ingest(step)
            readings = pd.concat([readings, step])
        expected = naive.summed(getattr(naive, agg)(readings, "1h"))
        assert_cells(view, expected)
        cube.refresh()
        assert_cells(cube.sql("from kept"), expected)


def test_a_table_of_later_time_follows_a_reading_before_it(cube):
    view = cube["value"].sel(time=slice(at("14:00"), None)).rollup(window="1h", agg="switches")
    view.materialize("kept")
    cube.ingest(late := reading("d", "09:00", 7))
    cube.refresh()
    expected = naive.switches(pd.concat([READINGS, late]), "1h", since=at("14:00"))
    assert_cells(cube.sql("from kept"), expected)


def test_cells_without_readings_are_in_dense_results(cube):
    view = cube["value"].sel(sensor="e", time=slice(at("08:00"), at("11:59:59.999999")))
    cells = view.rollup(window="1h", agg="integral")
    expected = [naive.integral(READINGS, "1h")["e", at(f"{hour}:00")] for hour in range(8, 12)]
    assert cells.to_pandas(empty=True).value.tolist() == pytest.approx(expected)
    assert cells.to_xarray(chunks=1)["value"].values.ravel().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("agg", AGGREGATES)
def test_a_later_rollup_finds_the_neighbours_of_cells(cube, agg):
    cells = READINGS.groupby(["sensor", READINGS.time.dt.floor("10min")]).value.max().reset_index()
    view = cube["value"].rollup(window="10min", agg="max").fill(0).rollup(window="2h", agg=agg)
    for since in (None, at("15:10")):
        every = getattr(naive, agg)(cells, "2h")
        expected = {key: value for key, value in every.items() if key[1] >= (since or key[1])}
        assert_cells(view.sel(time=slice(since, None)), expected)


def test_miners_see_the_same_cells(cube):
    view = cube["value"].rollup(window="10min", agg="integral").sel(sensor=["a", "b"])
    wide = pd.Series(naive.integral(READINGS, "10min")).unstack(0)
    (r,) = view.correlations(top=1, sign="both").to_pandas().r.unique()
    assert r == pytest.approx(wide.a.corr(wide.b))


def test_neighbours_are_readings_that_pass_where(cube):
    view = cube["value"].where(max=2).sel(time=slice(at("14:00"), None))
    expected = naive.switches(READINGS[READINGS.value <= 2], "1h", since=at("14:00"))
    assert_cells(view.rollup(window="1h", agg="switches"), expected)


def test_the_last_reading_is_kept_through_many_expiries_and_reopening(cube):
    cube.alter(keep_raw="12h")
    cube.refresh()
    expire(cube)
    with sc.open(cube.info()["path"]) as reopened:
        assert_evening(reopened, READINGS)
        view = reopened["value"].sel(time=slice(at("14:00"), None))
        expected = naive.integral(READINGS, "1h", since=at("14:00"))
        assert_cells(view.rollup(window="1h", agg="integral"), expected)
        expected = naive.slope(READINGS, "1h", "last", "1s", since=at("14:00"))
        slopes = reopened["value"].rollup(window="1h", agg="last").slope()
        assert_cells(slopes.sel(time=slice(at("14:00"), None)), expected)


def test_an_expired_cell_that_no_reading_stands_for_leaves_a_gap(cube):
    expire(cube)
    view = cube["value"].rollup(window="1h").slope().sel(time=slice(at("14:00"), None))
    expected = naive.slope(READINGS[READINGS.time >= at("14:00")], "1h", "mean", "1s", at("14:00"))
    assert_cells(view, expected)


def test_an_expired_reading_that_where_rejects_leaves_a_gap(cube):
    cube.ingest(reading("e", "05:00", 50))
    expire(cube)
    view = cube["value"].where(max=10).sel(sensor="e", time=slice(at("14:00"), None))
    assert view.rollup(window="1h", agg="switches").to_pandas().value.isna().tolist() == [1, 0]


def test_what_an_earlier_format_dropped_leaves_a_gap(cube):
    expire(cube)
    store = cube._engine.store
    with (
        cube._engine.writing(Entry("refresh")) as job,
        store.changing(job, READINGS_LOCK) as change,
    ):
        change.measures["value"] = replace(change.base.measures["value"], last_dropped=None)
    view = cube["value"].sel(sensor="e", time=slice(at("14:00"), None))
    assert view.rollup(window="1h", agg="switches").to_pandas().value.isna().tolist() == [1, 0]


def test_kept_readings_are_stored_once_and_checked(cube):
    expire(cube)
    cube.ingest(reading("new", "23:00", 1))
    cube.relabel(cube["value"].sel(sensor="e"), sensor="f")
    with closing(sqlite3.connect(cube._store.folder / "catalog.sqlite")) as database, database:
        assert database.execute("update last_readings set data = substr(data, 21)").rowcount == 1
    with pytest.raises(sc.StreamCubeError, match="'last_readings' is damaged"):
        cube.verify()


def test_kept_readings_follow_relabelling_and_renaming(cube):
    cube.ingest(reading("d", "12:30", 7).rename(columns={"value": "other"}))
    expire(cube)
    cube.relabel(cube["value"].sel(sensor="e"), sensor="f")
    cube.relabel(cube["value"].sel(sensor="b", time=slice(None, at("13:59"))), sensor="d")
    readings = READINGS.replace({"sensor": {"e": "f"}})
    readings.loc[(readings.sensor == "b") & (readings.time < at("14:00")), "sensor"] = "d"
    assert_evening(cube, readings)
    cube.rename("value", "other")
    cube.rename("other", "value")
    assert_evening(cube, pd.concat([readings, reading("d", "12:30", 7)]))


def test_a_deleted_reading_is_not_kept(cube):
    expire(cube)
    view = cube["value"].sel(time=slice(at("14:00"), None)).rollup(window="1h", agg="switches")
    view.materialize("kept")
    cube.delete(cube["value"].sel(sensor="e", time=slice(None, at("13:59"))))
    left = READINGS[(READINGS.sensor != "e") | (READINGS.time >= at("14:00"))]
    assert_evening(cube, left)
    cube.delete(cube["value"].sel(sensor="b", time=slice(at("10:00"), at("13:59"))))
    for found in (view.to_pandas(), cube.sql("from kept")):
        assert found[found.value.isna()].series.tolist() == ["b"]
