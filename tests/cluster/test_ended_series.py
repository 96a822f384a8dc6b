"""Series that have ended cost a schedule, a rule and an expiry next to nothing."""

import numpy as np
import pandas as pd
import pytest

from streamcube.cube.series import SeriesTable
from streamcube.cube.store.synopses import Form, read_shapes

START = pd.Timestamp("2024-03-01", tz="UTC")
LEVELS, LIVE = ["rack", "pod"], 12


def pods(first, stop, lifetime=6, live=LIVE):
    """A reading a minute. New pods come first in order, and only the earliest have a `legacy`."""
    minute, slot = (a.ravel() for a in np.mgrid[first:stop, :live])
    age, generation = (minute + slot) % lifetime, (minute + slot) // lifetime
    rows = pd.DataFrame({"time": START + pd.to_timedelta(minute, "min"), "rack": slot % 3})
    rows["pod"] = [f"p{999 - g}-{s}" for g, s in zip(generation, slot, strict=True)]
    rows["legacy"], rows["job"] = np.where(generation == 0, "yes", ""), slot % 2
    rows["x"] = age * 10 + np.sin(minute * 7 + slot) + 100 * (minute % 9 < 4)
    return rows[(minute * 5 + slot) % 11 > 0]


VIEWS = {
    "apart": lambda x: x.rollup(window="2min"),
    "racks": lambda x: x.rollup(by="rack", window="2min", agg="last"),
    "jobs": lambda x: x.sel(rack=["0", "1"]).rollup(by="job", window="4min", step="2min"),
    "over": lambda x: x.rollup(over="pod", agg="max"),
    "growth": lambda x: x.rollup(by="rack", agg="increase"),
    "steps": lambda x: x.diff().fill(2).where(min=-200),
}
NEEDS_ALL = {"rack_steps": lambda x: x.rollup(by="rack").diff()}


@pytest.mark.parametrize("views", [VIEWS, NEEDS_ALL], ids=["recent", "all"])
def test_runs_order_only_recent_series_and_find_the_same(new_cube, monkeypatch, views):
    ordered = []
    hierarchy = SeriesTable.hierarchy.func

    def run(least_series):
        monkeypatch.setattr("streamcube.cube.views.presence.LEAST_SERIES", least_series)
        cube = new_cube(LEVELS)
        cube.ingest(pods(0, 100), tags=["legacy", "job"])
        for name, make in views.items():
            view = make(cube["x"])
            view.schedule(name, every="1min")
            cube.add_rule(f"high_{name}", on=view, where="value > 9", hold="2min", stale="3min")
        cube.refresh()
        ordered.clear()
        recent = pods(100, 112)
        is_late = (recent.index % 7 == 0) & (recent.index < 5 * LIVE)
        for rows in (recent[~is_late][:80], recent[is_late], recent[~is_late][80:]):
            cube.ingest(rows, tags=["legacy", "job"])
            cube.refresh()
        widest = max(ordered)
        alerts = "select rule, series, time, end_time, status from alerts order by all"
        return widest, [cube.sql(alerts), *(cube.sql(f"from {n} order by all") for n in views)]

    spy = property(lambda series: ordered.append(len(series)) or hierarchy(series))
    monkeypatch.setattr(SeriesTable, "hierarchy", spy)
    (every, expected), (widest, found) = run(10**9), run(0)
    assert every > 200
    assert widest == every if views is NEEDS_ALL else widest < 6 * LIVE
    assert set(expected[0].rule) == {f"high_{name}" for name in views}
    for ours, theirs in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.parametrize("max_accuracy", [None, 2])
def test_expiry_under_churn_holds_a_part_of_a_block_and_keeps_the_bounds(
    new_cube, monkeypatch, max_accuracy
):
    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", 4096)
    monkeypatch.setattr("streamcube.cube.store.rounding._VALUES_AT_ONCE", 1000)
    monkeypatch.setattr("streamcube.cube.store.summarizing._MOST_TREE_BYTES_HELD", 50_000)
    cube = new_cube(LEVELS, max_accuracy=max_accuracy)
    first = -(START.value // 60_000_000_000) % 256
    rows = pods(first, first + 256, 100, 300).drop(columns=["legacy", "job"])
    for _, part in rows.groupby(rows.index // (8 * 300)):  # each brings series, and a new tree
        cube.ingest(part)
    cube.ingest(pods(first + 256, first + 600, 100, 2).drop(columns=["legacy", "job"]))
    old = cube["x"].sel(time=slice(None, START + pd.Timedelta(first + 255, "min")))
    exact = old.rollup(by="rack", window="1h").to_pandas()
    cube.alter(keep_raw="5h")
    cube.refresh()

    snapshot = cube._store.snapshot()
    files = [f for f in snapshot.stored("synopses", "x") if f.span.stop <= snapshot.dropped_before]
    assert len(files) > 3 and max(file.rows for file in files) <= 5 * 4096
    if max_accuracy is None:
        assert {file.variant for file in files} == {Form.ROUNDED}
        assert all(len(list(read_shapes(snapshot.folder, file))) == 1 for file in files)
    found = old.rollup(by="rack", window="1h", accuracy=2).to_pandas()
    assert len(found) == len(exact) and (abs(found.value - exact.value) <= found.error).all()
    counts = old.rollup(by=[], window="all", agg="count", accuracy=2)
    assert counts.to_pandas().value.tolist() == [len(rows)]
    cube.delete(cube["x"].sel(rack="1"))
    assert counts.to_pandas().value.tolist() == [(rows.rack != 1).sum()]
