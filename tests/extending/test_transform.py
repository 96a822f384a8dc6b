"""example_transform.py is all that it takes to add a transform."""

import inspect
import json

import pandas as pd
import pytest

import streamcube as sc
from naive.neighbours import slope
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
from support import assert_cells, patchy

READINGS = patchy()
LATE = pd.DataFrame({"time": pd.to_datetime(["2024-01-01 13:00Z"]), "sensor": "e", "value": 9.0})
EVENING = pd.Timestamp("2024-01-01 18:00Z")


@pytest.fixture
def cube(drop_in, new_cube, small_chunks):
    drop_in("example_transform")
    cube = new_cube()
    cube.ingest(READINGS)
    return cube


def hourly(cube):
    return cube["value"].rollup(window="1h").slope(per="1h")


def test_from_readings(cube):
    assert_cells(hourly(cube), slope(READINGS, "1h", "mean", "1h"))
    assert_cells(cube["value"].slope(), slope(READINGS, "1min", "mean", "1s"))


def test_it_has_help_and_checks(cube):
    assert list(inspect.signature(sc.View.slope).parameters) == ["self", "per"]
    assert "previous cell" in sc.View.slope.__doc__
    assert ".slope(per='1h')" in repr(hourly(cube))
    with pytest.raises(sc.StreamCubeError, match="per"):
        cube["value"].slope(per="often")


def test_its_error_bounds_hold(cube):
    exact = hourly(cube).to_pandas()
    rough = cube["value"].rollup(window="1h", accuracy=1).slope(per="1h").to_pandas()
    assert 0 < rough.error.max() < 10
    assert ((rough.value - exact.value).abs() <= rough.error + 1e-9).all()


def test_from_a_cuboid_and_after_late_readings(cube):
    hourly(cube).materialize("hourly")
    coarser = cube["value"].rollup(window="2h", agg="max").slope()
    assert "from cuboid 'hourly'" in coarser.explain()
    assert_cells(coarser, slope(READINGS, "2h", "max", "1s"))

    cube.ingest(LATE)  # which changes a cell of that sensor five hours later
    cube.refresh()
    assert_cells(cube.sql("from hourly"), slope(pd.concat([READINGS, LATE]), "1h", "mean", "1h"))


def test_after_expiry(cube):
    cube.alter(keep_raw="3h")
    cube.refresh()
    with pytest.raises(sc.StreamCubeError, match="expired"):
        cube["value"].slope().to_pandas()
    evening = cube["value"].slope().sel(time=slice(EVENING, None))
    assert_cells(evening, slope(READINGS, "1min", "mean", "1s", since=EVENING))


def test_on_the_command_line_and_on_workers(cube, command_line, monkeypatch):
    monkeypatch.setattr("streamcube.cluster.runner._LEAST_WORK_TO_SHARE", 0)
    flags = "--window 1h --slope-per 1h --format json --cluster 1"
    rows = command_line("query", cube.info()["path"], "value", *flags.split())
    assert_cells(pd.DataFrame(json.loads(rows)), slope(READINGS, "1h", "mean", "1h"))


def test_over_http(cube):
    with serving(cube, Settings(port=0)) as url, sc.open(url) as remote:
        assert_cells(hourly(remote), slope(READINGS, "1h", "mean", "1h"))


def test_nothing_of_it_is_left_for_other_tests():
    assert not hasattr(sc.View, "slope")
