"""example_miner.py is all that it takes to add a miner."""

import inspect
import json

import httpx
import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

TIMES = pd.date_range("2024-01-01", periods=181, freq="1min", tz="UTC")


@pytest.fixture
def readings():
    """Three hours with gaps. b climbs in the second, and c has only two readings in the last."""
    random = np.random.default_rng(0)
    wide = pd.DataFrame(random.normal(20, 0.1, (len(TIMES), 3)), TIMES, list("abc"))
    wide["b"] += np.clip(np.arange(len(TIMES)) - 60, 0, 60) * 0.5
    wide.iloc[5:170:7, 0] = wide.iloc[122:, 2] = np.nan
    return wide.rename_axis("time").reset_index().melt("time", var_name="sensor").dropna()


@pytest.fixture
def cube(drop_in, new_cube, readings):
    drop_in("example_miner")
    cube = new_cube()
    cube.ingest(readings)
    return cube


def assert_are_hourly_slopes(found, readings):
    hours = readings[readings.time < TIMES[-1]].groupby([readings.time.dt.floor("1h"), "sensor"])
    expected = {
        key: np.polyfit(own.time.dt.minute, own.value, 1)[0] for key, own in hours if len(own) >= 3
    }
    keys = zip(pd.to_datetime(found.start_time), found.series, strict=True)
    assert len(found) == len(expected)
    assert dict(zip(keys, found.slope, strict=True)) == pytest.approx(expected)


def test_in_python(cube, readings, monkeypatch):
    monkeypatch.setattr("streamcube.mining.window_plan.BYTES_PER_TASK", 64 * 200)
    trends = cube["value"].trends("1h")
    assert_are_hourly_slopes(found := trends.submit().result(), readings)
    assert list(found) == ["start_time", "end_time", "series", "slope", "n"]
    assert set(found.end_time - found.start_time) == {pd.Timedelta("59min")}
    assert "trends(length=60, step=60, min_cells=3)\n3 series, 3 windows" in trends.explain()
    assert "3 tasks" in trends.explain()
    assert [axes.get_title("left") for axes in trends.plot()] == ["slope", "n"]

    sliding = cube["value"].trends(60, step=20).to_pandas()
    assert_are_hourly_slopes(sliding[sliding.start_time.dt.minute == 0], readings)
    assert cube["value"].trends().to_pandas().n.tolist() == [157, 181, 122]


def test_it_has_help_and_checks(cube):
    assert list(inspect.signature(sc.View.trends).parameters)[1:] == ["length", "step", "min_cells"]
    assert "rises or falls" in sc.View.trends.__doc__
    with pytest.raises(sc.StreamCubeError, match="Did you mean 'min_cells'"):
        cube["value"].trends(min_cell=2)
    with pytest.raises(sc.StreamCubeError, match="needs one window"):
        cube["value"].rollup(window=["5min", "1h"]).trends()
    with pytest.raises(sc.StreamCubeError, match="No whole window fits"):
        cube["value"].trends("1d").to_pandas()


def test_on_the_command_line_and_on_workers(cube, readings, command_line):
    flags = "--length 1h --slide 60 --min-cells 3 --format json --cluster 1"
    rows = command_line("trends", cube.info()["path"], "value", *flags.split())
    assert_are_hourly_slopes(pd.DataFrame(json.loads(rows)), readings)
    assert "By default, --length." in " ".join(command_line("trends", "--help").split())


def test_over_http(cube, readings):
    recipe = {"measures": "value", "steps": [{"trends": {"length": "1h"}}]}
    with serving(cube, Settings(port=0)) as url, sc.open(url) as remote:
        answer = httpx.post(f"{url}/api/v1/query", json=recipe, trust_env=False, timeout=60).json()
        assert_are_hourly_slopes(remote["value"].trends("1h").to_pandas(), readings)
    names = [column["name"] for column in answer["columns"]]
    assert_are_hourly_slopes(pd.DataFrame(answer["rows"], columns=names), readings)


def test_a_scheduled_table_is_repaired_after_late_readings(cube, readings):
    cube["value"].trends("1h").schedule("slopes", every="1h")
    assert_are_hourly_slopes(cube.sql("from slopes"), readings)
    late = pd.DataFrame({"time": TIMES[[5, 150]], "sensor": ["a", "c"], "value": 99.0})
    cube.ingest(late)
    cube.refresh()
    assert_are_hourly_slopes(
        cube.sql("from slopes"), pd.concat([readings, late], ignore_index=True)
    )


def test_under_a_rule(cube, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(
        """
        [climbing]
        measures = "value"
        steps = [{ trends = { length = "1h" } }]
        where = "slope > 0.1"
        since = "2024-01-01"
        """
    )
    cube.load_rules(rules)
    cube.refresh()
    assert cube.sql("select series, time from alerts").values.tolist() == [["b", TIMES[60]]]


def test_nothing_of_it_is_left_for_other_tests():
    assert not hasattr(sc.View, "trends")
