"""The xarray form, eager and lazy."""

import gc

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support import LEVELS, one_series, scattered


@pytest.fixture
def cube(new_cube, small_chunks):
    cube = new_cube(LEVELS, attributes=["side"], timezone="Asia/Tokyo", max_accuracy=2)
    cube.ingest(scattered(0, pd.Timestamp("2024-01-01", tz="UTC"), "12h", rows=600))
    return cube


def test_it_holds_the_cells_of_the_frame(cube):
    view = cube.sel().rollup(window="30min", accuracy=2)
    dataset, frame = view.to_xarray(), view.to_pandas()
    assert set(dataset) == {"heat", "heat_error", "load", "load_error"}
    assert dataset.heat.dims == ("time", "series")
    assert dataset.attrs == {"timezone": "Asia/Tokyo"}
    assert dataset.time[0] == np.datetime64("2024-01-01")
    assert dataset.side.values.tolist() == ["in", "in", "out", "out", "in", "out"]
    for measure, rows in frame.groupby("measure"):
        at = {
            "time": xr.DataArray(rows.time.dt.tz_convert(None).to_numpy()),
            "series": xr.DataArray(rows.series.to_numpy(dtype=object)),
        }
        np.testing.assert_array_equal(dataset[measure].sel(at), rows.value)
        np.testing.assert_array_equal(dataset[f"{measure}_error"].sel(at), rows.error)
        assert dataset[measure].count() == len(rows)


def test_each_slice_of_a_list_equals_that_result_alone(cube):
    zones = cube["heat"].rollup(by="zone")
    listed = zones.rollup(window=["1h", "45min"], accuracy=[1, 3, "exact"])
    dataset, frame = listed.to_xarray(), listed.to_pandas()
    assert dataset.heat.dims == ("time", "series", "window", "accuracy")
    assert dataset.accuracy.values.tolist() == [1, 3, np.inf]
    for (window, k), rows in frame.groupby(["window", "accuracy"]):
        alone = zones.rollup(window=window, accuracy=k)
        expected = alone.to_pandas()
        pd.testing.assert_frame_equal(rows[list(expected)].reset_index(drop=True), expected)
        own = dataset.heat.sel(window=window, accuracy=k, drop=True)
        xr.testing.assert_equal(own.dropna("time", how="all"), alone.to_xarray().heat)


@pytest.mark.parametrize("chunks", ["auto", 7, {"time": 5, "series": 2}, {}])
def test_lazy_equals_eager(cube, chunks):
    def refuse(*_, **__):
        raise AssertionError("computed too early")

    for view in (
        cube.sel().rollup(by="zone", window=["1h", "3h"], step="30min", accuracy=[1, "exact"]),
        cube["heat"].rollup(window="10min").compact().fill(2).diff(),
        cube["load"].rollup(window="landmark", step="1h", agg="median"),
    ):
        with dask.config.set(scheduler=refuse):
            lazy = view.to_xarray(chunks=chunks)
        assert all(variable.chunks for variable in lazy.values())
        xr.testing.assert_allclose(lazy.compute(), view.to_xarray(), rtol=1e-12)


def test_time_runs_from_the_first_selected_reading_to_the_last(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1), ("00:09", 1), sensor="a"))
    cube.ingest(one_series(("00:03", 2), ("00:05", 3), sensor="b"))
    for chunks in (None, 2):
        dataset = cube["value"].sel(sensor="b").to_xarray(chunks=chunks)
        np.testing.assert_array_equal(dataset["value"], [[2], [np.nan], [3]])


def test_a_lazy_array_keeps_its_snapshot_until_it_goes(new_cube, tmp_path):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1)))
    doubled = cube["value"].to_xarray(chunks="auto")["value"] * 2
    gc.collect()
    cube.ingest(one_series(("00:00", 5)))
    cube.refresh()
    assert doubled.values.tolist() == [[2]]
    del doubled
    gc.collect()
    cube.refresh()
    assert len(list(tmp_path.glob("*/readings/*"))) == 1


def test_a_dataset_can_be_ingested_again(cube, new_cube):
    copy = new_cube(LEVELS, attributes=["side"], timezone="Asia/Tokyo")
    copy.ingest(cube.sel().to_xarray())
    pd.testing.assert_frame_equal(copy.sel().to_pandas(), cube.sel().to_pandas())


def test_a_variable_gives_way_to_a_name_that_is_taken(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1)).assign(value_error=2.0, third=3.0))
    cube.rename("third", "sensor")
    dataset = cube[["sensor", "value", "value_error"]].rollup(accuracy=1).to_xarray()
    found = {name: dataset[name].item() for name in list(dataset.data_vars)[::2]}
    assert found == pytest.approx({"measure_sensor": 3, "value": 1, "measure_value_error": 2})
