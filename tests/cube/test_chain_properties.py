"""Random chains over untidy readings, against the naive twin, by every way to compute a view."""

import datetime
import math
import os

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from naive import measures as naive
from random_chains import LEVELS, TICK, ZONE, Meters, first_rollup, some_chain, with_step
from streamcube.cube.timeline import grid
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.views.cells import Axis, Cells
from streamcube.cube.views.transforms.fill import Fill
from streamcube.mining.mined_view import MinedView
from support import assert_cells, one_series, values

SEEDS = range(int(os.environ.get("STREAMCUBE_HISTORIES", "8")) // 4)


@pytest.fixture(params=SEEDS)
def filled(request, new_cube, small_chunks):
    """Meters and their cube. Its newest readings are in the tail."""
    meters, cube = Meters(request.param), new_cube(LEVELS, TICK, timezone=ZONE)
    meters.send(cube, meters.next_batch(counts=(8, 14, 20)) + meters.next_batch(16))
    meters.declare(cube)
    cube.refresh()
    meters.send(cube, meters.next_batch())
    return meters, cube


def test_chains_agree_with_the_twin(filled):
    meters, cube = filled
    for _ in range(25):
        chain = some_chain(meters)
        chain.check(chain.view(cube).to_pandas())


def test_cuboids_serve_the_same_cells(filled):
    meters, cube = filled
    cube[["total", "price"]].rollup(window="1h", agg="time_mean").materialize("held")
    cube["total"].increase().rollup(window="30min").materialize("grown")
    cube[["wind", "cost", "yield"]].rollup(window="1h").materialize("others")
    meters.send(cube, meters.batch(meters.start + 9 * 3600, 1, counts=(0, 1)))
    served = 0
    for measure in ["total", "total", "price", "wind", "cost", "yield"] * 2:
        chain = first_rollup(meters, measure, step=meters.pick(["1h", "3h", "1d", "all"]))
        view = (chain := with_step(meters, chain)).view(cube)
        chain.check(view.to_pandas())
        served += "from cuboid" in view.explain()
    assert served > 6


def test_a_lazy_dataset_has_the_same_cells(filled):
    meters, cube = filled
    for _ in range(5):
        chain = some_chain(meters)
        (variable,) = chain.view(cube).to_xarray(chunks={"time": 40}).data_vars.values()
        frame = variable.compute().to_series().dropna().rename("value").reset_index()
        chain.check(frame)


def mined(cube, view):
    """The rows of the matrix that a miner is given, read in a few stretches."""
    with cube._backend.engine.reading(None) as session:
        seen = MinedView(session, view._spec)
        positions, names = seen.positions, seen.series.names.to_pylist()
        stretches = [positions[start : start + 37] for start in range(0, len(positions), 37)]
        parts = [np.empty((len(names), 0)), *(seen.stretch(each).read() for each in stretches)]
        times = pd.to_datetime(seen.axis.time(np.array(positions, np.int64)), unit="us", utc=True)
    wide = pd.DataFrame(np.hstack(parts), pd.Index(names, name="series"), times.rename("time"))
    return wide.stack().dropna().rename("value").reset_index()


def test_miners_see_the_same_cells(filled):
    meters, cube = filled
    plain = [first_rollup(meters, "heat", step=TICK, depth=2, aggs=["mean"]) for _ in range(6)]
    chains = [with_step(meters, chain, ["diff"]) for chain in plain]
    for chain in chains + [some_chain(meters) for _ in range(4)]:
        chain.check(mined(cube, chain.view(cube)))


def test_two_workers_give_the_same_cells(new_cube, small_chunks, monkeypatch):
    monkeypatch.setattr("streamcube.cluster.runner._LEAST_WORK_TO_SHARE", 0)
    meters, cube = Meters(7), new_cube(LEVELS, TICK, timezone=ZONE)
    meters.send(cube, meters.next_batch(24, counts=(20, 60)))
    meters.declare(cube)
    cube.refresh()
    with sc.open(cube.info()["path"], cluster=2) as shared:
        for measure in ("total", "price", "wind", "cost", "yield"):
            chain = with_step(meters, first_rollup(meters, measure, step=TICK), ["diff", "combine"])
            chain.check(chain.view(shared).to_pandas())


def test_bounds_hold_through_chains(filled):
    meters, cube = filled
    steps = ["diff", "fill", "rolling", "shift", "where", "scale", "rollup", "combine"]
    for _ in range(15):
        measure = meters.pick(["heat", "use", "spare", "cost", "ratio", "yield"])
        aggs = [None] if measure in ("ratio", "yield") else ["mean", "sum"]
        chain = first_rollup(meters, measure, step=meters.pick([TICK, "1h", "3h"]), aggs=aggs)
        for _ in range(meters.pick([1, 2, 3])):
            chain = with_step(meters, chain, steps, ["mean", "sum"])
        if "closed" in chain.text and meters.grain < 600:  # that cuts ticks in two
            continue
        view = chain.view(cube).rollup(accuracy=meters.pick([1, 2]))
        found, exact = chain.cells(view.to_pandas()), chain.twin(math.inf).at
        assert set(exact) <= set(found.index), chain.text
        for key, value, error in zip(found.index, found.value, found.error, strict=True):
            assert error == math.inf or abs(value - exact.get(key, math.nan)) <= error + 1e-9, (
                chain.text
            )


def test_rankings_and_profiles_agree_with_the_twin(filled):
    meters, cube = filled
    for measure in ("total", "price", "wind", "spare"):
        chain = with_step(
            meters, first_rollup(meters, measure, step="30min", depth=2), ["fill", "scale", "diff"]
        )
        agg = "circular_mean" if measure == "wind" else meters.pick(["mean", "sum", "median"])
        best = chain.then(("top", (2, agg), {}), lambda twin, agg=agg: twin.top(2, agg))
        best.check(best.view(cube).to_pandas())
        rows = chain.view(cube).profile("hour", agg=agg).to_pandas()
        found = {((row.site, row.meter), row.hour): row.value for row in rows.itertuples()}
        assert found == pytest.approx(chain.twin(math.inf).profile(agg))


@pytest.mark.parametrize("q", [0.01, 0.5, 0.95, 1])
def test_histogram_quantiles_agree_with_the_twin(new_cube, small_chunks, q):
    random, bounds = np.random.default_rng(0), ["-1", "0.5", "2", "10", "+Inf"]
    times = pd.date_range("2024-01-01", periods=30, freq="1min", tz="UTC")
    rows = pd.MultiIndex.from_product([times, ["a", "b"], bounds], names=["time", "sensor", "le"])
    counts = random.choice([0, 0, 1, 5, -1], (60, 5)).cumsum(axis=1).clip(0).ravel()
    frame = rows.to_frame(index=False).assign(value=counts)[random.random(len(rows)) < 0.85]
    cube = new_cube()
    cube.ingest(frame, tags=["le"])
    expected = {
        key: naive.histogram_quantile(q, list(zip(own["le"].astype(float), own.value, strict=True)))
        for key, own in frame.groupby(["sensor", "time"])
    }
    expected = {key: value for key, value in expected.items() if not math.isnan(value)}
    assert_cells(cube["value"].histogram_quantile(q), expected)


@pytest.mark.parametrize("by", [1, "2h"])
def test_a_scheduled_shift_loses_no_cell(new_cube, by):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 0)))
    cube["value"].rollup(window="1h").shift(by).schedule("later", every="1h")
    for hour in (1, 2, 3):
        cube.ingest(one_series((f"{hour}:00", hour)))
        cube.refresh()
    assert cube.sql("from later order by time").value.tolist() == [0, 1, 2]


def test_a_scheduled_formula_keeps_the_tick_that_had_not_ended(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1), ("00:30", 2)))
    cube.define("double", "2 * value")
    view = cube["double"].rollup(window="1h", agg="sum")
    view.schedule("hourly", every="1h")
    assert values(view) == [6]
    cube.ingest(one_series(("01:00", 4)))
    cube.refresh()
    assert cube.sql("from hourly").value.tolist() == [6]


def test_a_shifted_cell_may_land_within_another_when_clocks_change(new_cube):
    cube = new_cube(timezone=ZONE)
    cube.ingest(one_series(("2025-10-25 09:00", 1), ("2025-10-26 08:30", 5)))
    view = cube["value"].rollup(window="3h")
    assert values(view.sel(time=slice(None, "2025-10-26 08:30")) - view.shift("1d")) == [4]


@pytest.mark.parametrize("window", ["1d", "all"])
def test_hours_are_closed_on_the_same_side_as_cells(new_cube, window):
    cube = new_cube()
    cube.ingest(one_series(("09:00", 1), ("12:00", 2), ("17:00", 4)))
    office = cube["value"].during(hours=("09:00", "17:00"))
    assert values(office.rollup(window=window, agg="sum", closed="right")) == [6]


def test_no_neighbour_is_sought_at_the_ends_of_time(new_cube, monkeypatch):
    """A calendar that reaches there takes many seconds to make."""
    cube, days, midnight = new_cube(timezone=ZONE), [], grid.midnight
    monkeypatch.setattr(grid, "midnight", lambda z, d: days.append(np.size(d)) or midnight(z, d))
    cube.ingest(one_series(("2031-03-01 00:00", 1), ("2031-03-01 07:00", 5)))
    view = cube["value"].rollup(window="2h").rollup(window="all", agg="time_mean")
    assert values(view) == [1] and max(days, default=0) < 100_000


def test_one_cell_follows_a_reading_beyond_its_selected_time(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 0), ("00:30", 30)))
    cube["value"].sel(time="2024-03-01 00").increase().rollup(window="all").materialize("used")
    cube.ingest(one_series(("01:30", 90)))
    cube.refresh()
    assert cube.sql("from used").value.tolist() == [60]


def test_a_profile_has_no_row_where_no_step_falls(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 0), ("01:00", 30)))
    assert values(cube["value"].increase().profile("hour", agg="sum")) == [30]


@pytest.mark.parametrize("method", ["linear", "previous", "zero"])
def test_a_gap_beside_a_doubtful_cell_is_filled_with_no_bound(method):
    cells = Cells(np.array([0, 2, 4]), np.zeros(3, np.int32), np.ones(3), np.array([0, np.inf, 0]))
    axis = Axis(grid.Grid(Duration.parse("1h"), datetime.UTC))
    with np.errstate(invalid="ignore"):
        assert Fill(1, method).apply(cells, axis).error.tolist() == [0, *[math.inf] * 3, 0]
