"""A series is its levels and its tags."""

import re

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from support import values

TAGS = ["cpu", "mode"]


def cpus(minutes=3, start="2024-03-01"):
    rows = [
        (time, "node", host, cpu, mode, 100 * len(host) + 10 * int(cpu) + len(mode) + minute)
        for minute, time in enumerate(pd.date_range(start, periods=minutes, freq="1min"))
        for host in ("web1", "web10")
        for cpu in ("2", "10")
        for mode in ("idle", "system")
    ]
    return pd.DataFrame(rows, columns=["time", "job", "instance", *TAGS, "value"])


@pytest.fixture
def cube(new_cube):
    cube = new_cube(["job", "instance"])
    cube.ingest(cpus(), tags=TAGS)
    return cube


def by_name(view):
    rows = view.rollup(window="1h").to_pandas()
    return dict(zip(rows.series, rows.value, strict=True))


def test_tags_name_select_and_group(cube):
    rows = cube["value"].sel(mode="idle", instance="web1", time="2024-03-01 00:00").to_pandas()
    assert list(rows) == ["time", "series", "measure", "job", "instance", *TAGS, "value"]
    assert rows.series.tolist() == [f'node/web1{{cpu="{n}",mode="idle"}}' for n in (2, 10)]
    grouped = cube["value"].rollup(by=["instance", "mode"], window="1h", agg="sum").to_pandas()
    assert grouped.value.tolist() == cpus().groupby(["instance", "mode"]).value.sum().tolist()
    assert list(by_name(cube["value"].rollup(by="instance"))) == ["node/web1", "node/web10"]
    assert cube.info()["tags"] == TAGS and cube.info()["series"] == 8
    assert list(cube.sql("from series")) == ["series", "job", "instance", *TAGS]
    sums = cube.sql("select mode, sum(value) as v from readings group by mode order by mode")
    assert sums.v.tolist() == cpus().groupby("mode").value.sum().tolist()


def test_over_groups_by_every_other_label(cube):
    sums = by_name(cube["value"].rollup(over="cpu", agg="sum"))
    expected = cpus().groupby(["instance", "mode"]).value.sum()
    assert sums == {f'node/{host}{{mode="{mode}"}}': v for (host, mode), v in expected.items()}
    assert list(by_name(cube["value"].rollup(over=["instance", "cpu"]))) == [
        'node{mode="idle"}',
        'node{mode="system"}',
    ]
    everything = cube["value"].rollup(over=["job", "instance", *TAGS], agg="sum")
    assert by_name(everything) == {"total": cpus().value.sum()}
    assert "rollup(over=['cpu'])" in repr(cube["value"].rollup(by="job").rollup(over="cpu"))
    with pytest.raises(sc.StreamCubeError, match="not both"):
        cube["value"].rollup(by="job", over="cpu")
    with pytest.raises(sc.StreamCubeError, match="Did you mean 'cpu'"):
        cube["value"].rollup(over="cpus")


def test_a_pattern_matches_the_whole_label_or_name(cube):
    cube.ingest(cpus().rename(columns={"value": "node_load"}).assign(instance="wéb", mode="x")[:1])
    assert len(by_name(cube["value"].sel(instance=re.compile("WEB.", re.IGNORECASE)))) == 4
    assert len(by_name(cube["value"].sel(mode=[re.compile("s.*"), "idle"]))) == 8
    assert len(by_name(cube["value"].sel(exclude={"cpu": re.compile(r"\d\d|x")}))) == 4
    nodes = cube[re.compile("node_.*")].sel(instance=re.compile(r"\w+"))
    assert nodes.to_pandas().measure.tolist() == ["node_load"]
    nodes.materialize("nodes")
    cube.ingest(cpus()[:1].rename(columns={"value": "node_up"}), tags=TAGS)
    cube.refresh()
    assert sorted(cube.sql("from nodes").measure) == ["node_load", "node_up"]
    for unmatched in (lambda: cube[re.compile("node")], lambda: cube.sel(mode=re.compile("id"))):
        with pytest.raises(sc.StreamCubeError, match="the whole"):
            unmatched()


def test_series_need_not_have_the_same_tags_and_tables_gain_new_ones(cube):
    views = {"all": cube["value"], "modes": cube["value"].rollup(over="cpu", window="1h")}
    for name, view in views.items():
        view.materialize(name + "_table")
    later = cpus(1, "2024-03-01 02:00")[:2].assign(disk=["sda", None], mode=None, cpu=["0", None])
    cube.ingest(later, tags=[*TAGS, "disk"])
    for _ in range(2):
        cube.refresh()
        for name, view in views.items():
            stored = cube.sql(f"from {name}_table order by time, series")
            fresh = view.to_pandas().sort_values(["time", "series"], ignore_index=True)
            pd.testing.assert_frame_equal(stored, fresh, check_dtype=False)
    assert list(by_name(cube["value"].sel(mode=""))) == [
        "node/web1",
        'node/web1{cpu="0",disk="sda"}',
    ]
    assert "cuboid 'modes_table'" in cube["value"].rollup(by="disk", window="1d").explain()


def test_dimensions_that_cross_need_no_levels(new_cube):
    cube = new_cube([])
    cube.ingest(cpus().drop(columns=["job"]), tags=["instance", *TAGS])
    assert next(iter(by_name(cube["value"]))) == '{cpu="2",instance="web1",mode="idle"}'
    assert by_name(cube["value"].rollup(by=[], agg="sum")) == {"total": cpus().value.sum()}
    assert list(by_name(cube["value"].rollup(by="mode", accuracy=2))) == ["idle", "system"]


def test_tags_lie_below_the_last_level_of_the_tree(new_cube):
    cube, frame = new_cube(["job", "instance"], baseline=False), cpus(600)
    frame["value"] += np.random.default_rng(0).normal(size=len(frame))
    cube.ingest(frame, tags=TAGS)
    top = cube["value"].sel(time="2024-03-01 00:00").coefficients(2).to_pandas()
    assert (top.left_region[0], top.right_region[0]) == (["node/web1"], ["node/web10"])
    assert top.left_region[1][0].endswith('{cpu="2",mode="idle"}')
    exact = cube["value"].rollup(by="mode", window="1h")
    rough = exact.rollup(accuracy=2).to_pandas()
    assert (abs(rough.value - values(exact)) <= rough.error).all() and rough.error.min() > 0


def test_declarations(new_cube):
    cube = new_cube()
    cube.declare("energy", unit="kWh", rollover=100_000)
    cube.ingest(pd.DataFrame({"time": ["2024-03-01"], "sensor": "a", "energy": 1, "wind": 2}))
    cube.declare("WIND", kind="angle")
    cube.declare("wind", unit="°")
    info = cube.info()
    assert info["kinds"] == {"energy": "counter", "wind": "angle"}
    assert (info["units"], info["rollovers"]) == ({"energy": "kWh", "wind": "°"}, {"energy": 1e5})
    cube.declare("energy", kind="amount")
    assert not cube.info()["rollovers"]
    for bad in ({"kind": "count"}, {"unit": 5}, {"rollover": 0}, {"rollover": 360}):
        with pytest.raises(sc.StreamCubeError, match=next(iter(bad))):
            cube.declare("wind", **bad)
