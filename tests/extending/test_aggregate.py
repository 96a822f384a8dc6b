"""example_aggregate.py is all that it takes to add an aggregate."""

import json

import pandas as pd
import pytest

import streamcube as sc
from naive.neighbours import summed, switches
from streamcube.cube.views.aggregates import AGGREGATES
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
from support import assert_cells, patchy

READINGS = patchy()
LATE = pd.DataFrame({"time": pd.to_datetime(["2024-01-01 13:00Z"]), "sensor": "e", "value": 9.0})
EVENING = pd.Timestamp("2024-01-01 18:00Z")


@pytest.fixture
def cube(drop_in, new_cube, small_chunks):
    drop_in("example_aggregate")
    cube = new_cube()
    cube.ingest(READINGS)
    return cube


def hourly(cube):
    return cube["value"].rollup(window="1h", agg="switches")


def test_from_readings(cube):
    assert_cells(hourly(cube), switches(READINGS, "1h"))
    assert_cells(hourly(cube).rollup(by=[]), summed(switches(READINGS, "1h")))
    assert_cells(hourly(cube).rollup(step="25min"), switches(READINGS, "1h", "25min"))


def test_it_has_help_and_checks(cube):
    assert "differ from the one before" in AGGREGATES["switches"].description
    with pytest.raises(sc.StreamCubeError, match="Did you mean 'switches'"):
        cube["value"].rollup(agg="switch")
    with pytest.raises(sc.StreamCubeError, match="not 'switches'"):
        hourly(cube).rollup(accuracy=2)
    with pytest.raises(sc.StreamCubeError, match="Give it as agg"):
        cube["value"].rollup(by=[], across="switches")


def test_from_a_cuboid_and_after_late_readings(cube):
    cube["value"].rollup(window="1h").materialize("means")
    assert "cuboid" not in hourly(cube).explain()
    hourly(cube).materialize("hourly")
    coarser = hourly(cube).rollup(by=[], window="4h")
    assert "from cuboid 'hourly'" in coarser.explain()
    assert "from readings" not in coarser.explain()
    assert_cells(coarser, summed(switches(READINGS, "4h")))

    cube.ingest(LATE)  # which changes a cell of that sensor five hours later
    everything = pd.concat([READINGS, LATE])
    assert_cells(coarser, summed(switches(everything, "4h")))
    cube.refresh()
    assert_cells(cube.sql("from hourly"), switches(everything, "1h"))


def test_after_expiry(cube):
    cube.alter(keep_raw="3h")
    cube.refresh()
    with pytest.raises(sc.StreamCubeError, match="expired"):
        hourly(cube).to_pandas()
    evening = hourly(cube).sel(time=slice(EVENING, None))
    assert_cells(evening, switches(READINGS, "1h", since=EVENING))


def test_on_the_command_line_and_on_workers(cube, command_line, monkeypatch):
    monkeypatch.setattr("streamcube.cluster.runner._LEAST_WORK_TO_SHARE", 0)
    flags = "--window 1h --agg switches --format json --cluster 1"
    rows = command_line("query", cube.info()["path"], "value", *flags.split())
    assert_cells(pd.DataFrame(json.loads(rows)), switches(READINGS, "1h"))


def test_over_http(cube):
    with serving(cube, Settings(port=0)) as url, sc.open(url) as remote:
        assert_cells(hourly(remote), switches(READINGS, "1h"))


def test_nothing_of_it_is_left_for_other_tests():
    assert "switches" not in AGGREGATES
