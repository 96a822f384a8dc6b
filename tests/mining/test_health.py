"""What `health` must not take for a fault: closures that recur, and rests at zero."""

import numpy as np
import pandas as pd
import pytest

from streamcube.mining.anomalies import symptoms


def open_hours(days, hours=("09:30", "15:59"), series=4):
    """Minutes in New York, whose clocks change on the way."""
    dates = pd.bdate_range("2024-02-19", periods=days, tz="America/New_York")
    times = pd.date_range(dates[0], dates[-1] + pd.Timedelta("1D"), freq="1min", name="time")
    times = times[times.day_of_week < 5]
    times = times[times.indexer_between_time(*hours)]
    values = np.random.default_rng(0).normal(size=(len(times), series))
    return pd.DataFrame(values, times).rename(columns=str)


def without(frame, first, last):
    return frame.drop(frame[first:last].index)


def health(cube):
    return cube["value"].anomalies(method="health")


@pytest.mark.parametrize(
    ("days", "hours", "series"),
    [(60, ("09:30", "15:59"), 4), (20, ("09:30", "15:59"), 1), (20, ("00:00", "23:59"), 4)],
)
def test_weekends_are_no_outages(new_cube, days, hours, series):
    cube = new_cube()
    cube.ingest(open_hours(days, hours, series), columns="sensor")
    assert health(cube).to_pandas().empty


@pytest.mark.parametrize(
    ("first", "last"),
    [("2024-03-12", "2024-03-14"), ("2024-03-18", "2024-04-05"), ("2024-02-20", "2024-02-22")],
)
def test_an_outage_among_weekends_is_found(new_cube, first, last):
    frame, cube = without(open_hours(45), first, last), new_cube()
    cube.ingest(frame, columns="sensor")
    (row,) = health(cube).to_pandas().itertuples()
    assert (row.region, row.kind) == ("total", "silent")
    silence = frame[:first].index[-1]
    assert silence < row.start_time < silence + pd.Timedelta("3D")
    assert row.end_time == frame[last:].index[0] - pd.Timedelta("1min")


@pytest.mark.parametrize("keep_raw", [None, "1d"])
def test_a_table_learns_the_weekends(new_cube, keep_raw):
    frame = without(open_hours(40, ("00:00", "23:59"), 2), "2024-04-03", "2024-04-03")
    cube, whole, counts = new_cube(keep_raw=keep_raw), new_cube(), []
    for week, rows in frame.groupby(frame.index.isocalendar().week.to_numpy()):
        for each in (cube, whole):
            each.ingest(rows, columns="sensor")
        if week == 8:
            health(cube).materialize("found")
        cube.refresh()
        kept, fresh = cube.sql("from found order by start_time"), health(whole).to_pandas()
        counts.append(len(fresh))
        if keep_raw:  # the first weekends cannot be judged again
            kept, fresh = (own[own.start_time > "2024-03-05"] for own in (kept, fresh))
        assert kept[["start_time", "end_time"]].values.tolist() == (
            fresh[["start_time", "end_time"]].values.tolist()
        )
    assert counts == [0, 1, 2, 0, 0, 0, 1, 1]


def test_a_series_that_rests_at_zero_is_not_stuck(new_cube):
    random, cube = np.random.default_rng(0), new_cube()
    frame = pd.DataFrame(random.normal(size=(2880, 12))).rename(columns=str)
    is_day = np.arange(2880) % 1440 > 600
    frame["light"] = is_day * random.uniform(1, 9, 2880)
    frame["errors"] = np.isin(np.arange(2880), [5, 9, 14, 30, 41]) * 1.0
    frame["motion"] = is_day * random.integers(0, 2, 2880)
    frame["never moved"] = 0.0
    frame["died"] = np.where(frame.index < 2000, random.uniform(1, 2, 2880), 0)
    frame["crosses"] = np.where(frame.index < 2000, random.normal(size=2880).round(), 0)
    frame["stays on"] = np.where(frame.index < 2000, frame.light, 3)
    cube.ingest(frame, start="2024-01-01", columns="sensor")
    stuck = health(cube).to_pandas().query("kind == 'stuck'")
    assert sorted(stuck.region) == ["crosses", "died", "never moved", "stays on"]


def test_medians_of_seven_skip_gaps():
    random = np.random.default_rng(0)
    values = random.normal(size=(5, 3000))
    values[random.random(values.shape) < np.linspace(0, 0.8, 5)[:, None]] = np.nan
    expected = pd.DataFrame(values.T).reindex(range(-1, 3007)).rolling(7, 1).median()
    np.testing.assert_array_equal(symptoms._running_medians(values), expected.T)
