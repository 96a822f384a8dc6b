"""Faults that users of similar tools report, each with its right answer."""

import numpy as np
import pandas as pd
import pytest

from support import one_series, values


def test_a_large_offset_keeps_its_variance(new_cube):
    cube = new_cube()
    readings = [(f"00:0{minute}", 1e9 + minute) for minute in range(1, 6)]
    cube.ingest(one_series(*readings[:2]))
    cube.ingest(one_series(*readings[2:]))
    variance = cube["value"].rollup(window="1h", agg="var")
    assert values(variance) == [2.5]
    cube["value"].rollup(window="2min").materialize("pairs")
    assert "'pairs'" in variance.explain()
    assert values(variance) == pytest.approx([2.5], rel=1e-14)


def test_an_infinite_reading_is_rejected(new_cube):
    cube = new_cube()
    report = cube.ingest(one_series(("00:00", 1), ("00:01", 2), ("00:02", np.inf), ("00:03", 3)))
    assert (report.accepted, report.rejected, sum(report.reasons.values())) == (3, 1, 1)
    assert values(cube["value"].rollup(window="1h")) == [2]


def test_means_are_not_averaged(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:01:00", 10), ("00:01:20", 10), ("00:01:40", 10), ("00:02", 50)))
    hourly = cube["value"].rollup(window="1h")
    assert values(hourly) == values(hourly.rollup(accuracy=1)) == [20]
    cube["value"].materialize("minutes")
    assert values(hourly) == [20]


def test_late_data_redoes_only_its_hour(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:10", 1), ("00:20", 2), ("05:00", 9)))
    hourly = cube["value"].rollup(window="1h", agg="sum")
    hourly.materialize("hourly")
    cube.ingest(one_series(("00:30", 4)))
    assert values(hourly) == [7, 9]
    assert "[2024-03-01 00:10:00, 2024-03-01 01:00:00) from readings" in hourly.explain()
    assert "[2024-03-01 01:00:00, 2024-03-01 05:01:00) from cuboid 'hourly'" in hourly.explain()
    assert cube.sql("select value from hourly order by time").value.tolist() == [3, 9]
    cube.refresh()
    assert cube.sql("select value from hourly order by time").value.tolist() == [7, 9]
    assert "readings" not in hourly.explain()


def test_the_open_cell_does_not_freeze(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("2024-03-03", 5)))
    monthly = cube["value"].rollup(window="1mo", agg="sum")
    monthly.materialize("monthly")
    cube.ingest(one_series(("2024-03-04", 7)))
    assert values(monthly) == [12]


def test_clocks_change(new_cube):
    cube = new_cube(timezone="Europe/Berlin")
    times = pd.date_range("2025-10-26", "2025-10-27", freq="1min", tz="Europe/Berlin")[:-1]
    cube.ingest(pd.DataFrame({"time": times, "sensor": "a", "value": 1.0}))
    assert values(cube["value"].rollup(window="1d", agg="count")) == [1500]
    assert values(cube["value"].rollup(window="1h", agg="count")) == [60] * 25


def test_no_data_does_not_look_like_zero(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 5), ("00:02", 0)))
    sums = cube["value"].rollup(agg="sum")
    assert values(sums) == [5, 0]
    np.testing.assert_array_equal(sums.to_pandas(empty=True).value, [5, np.nan, 0])
    np.testing.assert_array_equal(sums.to_xarray()["value"][:, 0], [5, np.nan, 0])


def test_replay_and_correction(new_cube):
    cube = new_cube()
    batch = one_series(("00:00", 3), ("00:01", 4))
    totals = []
    for frame in (batch, batch, one_series(("00:01", 6))):
        cube.ingest(frame)
        totals += values(cube["value"].rollup(window="1h", agg="sum"))
    assert totals == [7, 7, 9]


@pytest.mark.parametrize("agg", ["sum", "median"])
def test_retention_keeps_the_summary(new_cube, agg):
    cube = new_cube(keep_raw="1d")
    cube.ingest(one_series(("06:00", 0), ("18:00", 0)))
    daily = cube["value"].rollup(window="1d", agg=agg)
    daily.materialize("daily")
    cube.ingest(one_series(("2024-03-09", 5)))
    cube.refresh()
    cube.refresh()
    assert cube.sql("from readings").value.tolist() == [5]
    assert cube.sql("from daily order by time").value.tolist() == values(daily) == [0, 5]


@pytest.mark.parametrize("window", ["10min", "1h", "1d"])
def test_gauges_sum_across_series(new_cube, window):
    cube = new_cube()
    for sensor in "ab":
        cube.ingest(one_series(*((f"00:{m:02}", 1) for m in range(60)), sensor=sensor))
    assert set(values(cube["value"].rollup(by=[], window=window, across="sum"))) == {2}
