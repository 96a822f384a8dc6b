"""First rows, wide frames, files, previews, local time, and exact values from SQL."""

import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from streamcube import StreamCubeError
from streamcube.cluster.frames import to_frame
from streamcube.cube.views.pipeline import Feed
from support import LEVELS, one_series, regular, scattered

START = pd.Timestamp("2024-03-01", tz="UTC")
BIG = 9007199254740993


@pytest.fixture
def cube(new_cube, small_chunks):
    cube = new_cube(LEVELS, attributes=["side"])
    cube.ingest(scattered(0, START, "6h", rows=150))
    return cube


def test_head_gives_the_first_rows_of_any_query(cube):
    both, heat = cube[["load", "heat"]], cube["heat"]
    queries = [
        both.where(min=5),
        both.rollup(by=[], window=["3h", "1h"], accuracy=[1, "exact"]),
        heat.rollup(window="1h", step="10min").diff(),
        heat.rollup(window="landmark", step="1h"),
        heat.rollup(by="zone", window="1h", max_error=3),
        heat.compact().fill(2),
        heat.where(min=1000),
        heat.coefficients(2),
        cube.query("from readings order by all"),
    ]
    for query in queries:
        whole = query.to_pandas()
        for n in (0, 7, 1000):
            assert_frame_equal(query.head(n), whole.head(n))
    assert len(heat.head()) == 5
    for bad in (-1, 1.5, "3", None):
        with pytest.raises(StreamCubeError, match="n must be a whole number"):
            heat.head(bad)


def test_head_computes_little_even_after_a_long_gap(new_cube, small_chunks, monkeypatch):
    cube = new_cube(["rack", "sensor"])
    cube.ingest(regular(4, 600))
    cube.ingest(regular(1, 1, start="2001-01-01"))
    sizes, cells = [], Feed.cells

    def counting(feed, span):
        sizes.append(len(found := cells(feed, span)))
        return found

    monkeypatch.setattr(Feed, "cells", counting)
    assert cube["value"].head()["time"].dt.year.tolist() == [2001, 2024, 2024, 2024, 2024]
    assert sum(sizes) < 300


def test_wide_is_time_by_series(cube):
    view = cube["heat"].rollup(window="10min", accuracy=1)
    wide = view.to_pandas(wide=True)
    assert list(wide) == ["z1/r1", "z1/r2", "z1/r10", "z2/r1", "z2/r3", "z10/r1"]
    pivoted = view.to_pandas().pivot(index="time", columns="series", values="value")
    assert_frame_equal(wide, pivoted[list(wide)])
    assert len(cube["heat"].to_pandas(wide=True, empty=True)) > 340
    assert cube["heat"].where(min=1000).to_pandas(wide=True).shape == (0, 0)


def test_wide_has_a_level_for_whatever_there_are_several_of(cube):
    view = cube[["load", "heat"]].rollup(by="zone", window=["3h", "1h"], accuracy=["exact"])
    wide = view.to_pandas(wide=True)
    assert wide.columns.names == ["measure", "window", "series"]
    assert wide.columns[0] == ("load", "3h", "z1")
    hourly = cube["heat"].rollup(by="zone", window="1h").to_pandas(wide=True)
    assert_frame_equal(wide["heat"]["1h"], hourly)
    only_heat_is_left = cube[["load", "heat"]].where(min=10).to_pandas(wide=True)
    assert only_heat_is_left.columns.names == ["measure", "series"]


def test_a_file_that_cannot_be_written_is_refused(cube, tmp_path):
    refused = {"a.xls": "which format", "no/a.csv": "no folder", "": "is a folder"}
    for name, message in refused.items():
        with pytest.raises(StreamCubeError, match=message):
            cube["heat"].to_file(tmp_path / name)
    with pytest.raises(StreamCubeError, match="needs a path"):
        cube["heat"].to_file(None)
    with pytest.raises(StreamCubeError, match="format 'yaml'"):
        cube["heat"].to_file(tmp_path / "a", format="yaml")
    with pytest.warns(UserWarning, match="for a formula"):
        cube.query("select '=1+1' as a").to_file(tmp_path / "a", format="csv")
    assert (tmp_path / "a").read_text() == "a\n=1+1\n"


def test_a_notebook_shows_the_first_rows_as_text(new_cube):
    cube = new_cube(["<i>"])
    times = pd.date_range("2024-03-01", periods=9, freq="1min")
    cube.ingest(pd.DataFrame({"time": times, "<i>": "<script>", "<u>": np.arange(9) + 0.25}))
    jobs, page = len(cube.jobs()), cube["<u>"]._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page and not re.search("<(i|u|script)>", page)
    assert "<td>4.25</td>" in page and "5.25" not in page and "More rows" in page
    assert "No rows" in cube["<u>"].where(min=100)._repr_html_()
    assert len(cube.jobs()) == jobs


def test_a_notebook_says_why_it_shows_no_rows(new_cube, monkeypatch):
    cube = new_cube(["rack", "sensor"])
    cube.ingest(regular(4, 600))
    view = cube["value"]
    monkeypatch.setattr("streamcube.cluster.preview._LEAST_WORK_OF_A_ROUND", 0)
    monkeypatch.setattr("streamcube.cluster.preview.MOST_WORK", 1000)
    assert "<table>" in view._repr_html_()
    for slow in (view.compact(), view.rollup(window="1d", agg="p95")):
        assert "take a while" in slow._repr_html_()
    cube.close()
    assert "closed" in view._repr_html_()


@pytest.mark.parametrize("chunks", [None, 2])
def test_a_dataset_groups_by_the_local_hour(new_cube, chunks):
    cube = new_cube(unit="1h", timezone="Europe/Berlin")
    times = pd.date_range("2024-10-26 23:00", periods=4, freq="1h", tz="UTC")
    cube.ingest(pd.DataFrame({"time": times, "sensor": "a", "value": [1.0, 2, 4, 8]}))
    dataset = cube["value"].to_xarray(chunks=chunks)
    hourly = dataset.groupby("local_time.hour").sum()["value"]
    assert hourly.squeeze().to_series().to_dict() == {1: 1, 2: 6, 3: 8}
    copy = new_cube(unit="1h", timezone="Europe/Berlin")
    copy.ingest(dataset.isel(time=0))
    copy.ingest(dataset)
    assert_frame_equal(copy["value"].to_pandas(), cube["value"].to_pandas())


def test_local_time_gives_way_to_the_cube_s_own_names(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:10", 1)))
    cube.rename("value", "local_time")
    dataset = cube["local_time"].to_xarray()
    assert dataset["local_time"].item() == 1
    assert dataset["local_time_"].dt.minute.item() == 10


def test_times_inside_sql_s_values_keep_their_zone(new_cube):
    cube = new_cube(timezone="Europe/Berlin")
    cube.ingest(one_series(("00:10", 1)))
    text = """select list(time) as a, [list(time)] as b, {'t': list(time)} as c,
        map {'t': min(time)} as d, [{'t': min(time)}] as e from readings"""
    cube.query(text).materialize("kept")
    for frame in (cube.sql(text), cube.query(text).to_pandas(), cube.sql("from kept")):
        a, b, c, d, e = frame.iloc[0]
        found = {time.isoformat() for time in (a[0], b[0][0], c["t"][0], d["t"], e[0]["t"])}
        assert found == {"2024-03-01T00:10:00+01:00"}


@pytest.mark.parametrize(
    ("sql", "right"),
    [
        (f"sum({BIG})", BIG),
        (f"sum({BIG}) * 1000000", Decimal(BIG * 10**6)),
        (f"{2**127 - 1}::hugeint", Decimal(2**127 - 1)),
        ("0.3", 0.3),
        ("12345678901234567.89", Decimal("12345678901234567.89")),
        (f"[sum({BIG}), null]", [BIG, None]),
        (
            f"{{'a': [0.3], 'b': map {{1.5: sum({BIG})}}}}",
            {"a": [0.3], "b": {1.5: BIG}},
        ),
    ],
)
def test_sql_loses_no_digit(new_cube, tmp_path, sql, right):
    cube = new_cube()
    query = cube.query(text := f"from (select {sql} as x union all select null) order by x")
    query.materialize("kept")
    for frame in (cube.sql(text), query.to_pandas(), query.head(), cube.sql("from kept")):
        found, gap = frame["x"].tolist()
        assert (found, type(found)) == (right, type(right)) and pd.isna(gap)
    query.to_file(tmp_path / "a.json")
    written = json.loads((tmp_path / "a.json").read_text())[0]["x"]
    assert str(written) == str(right) or json.dumps(written) == json.dumps(right)
    query.to_file(tmp_path / "a.parquet")
    assert (
        pq.read_table(tmp_path / "a.parquet").to_pylist(maps_as_pydicts="strict")[0]["x"] == right
    )


def test_an_unsigned_integer_never_turns_negative(new_cube):
    cube = new_cube()
    assert cube.sql(f"select [{BIG}::uhugeint] as x")["x"].item() == [BIG]
    for run in (cube.sql, lambda text: cube.query(text).to_pandas()):
        with pytest.raises(StreamCubeError, match="out of range"):
            run(f"select {2**128 - 1}::uhugeint")


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "+05:30"])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_frame_is_as_arrow_makes_it_and_can_be_changed(zone, rows):
    times = pa.array([0, None, 10**15], pa.timestamp("us", zone))
    table = pa.table({"time": times, "host": ["a", None, ""], "value": [1.5, None, 2]})[:rows]
    for own in (table, pa.concat_tables([table, table])):
        frame = to_frame(own)
        frame.iloc[:1] = pd.NaT, "b", 7.0
        frame.columns.name = "changed"
        pd.testing.assert_frame_equal(to_frame(own), own.to_pandas(), check_index_type=True)
