"""The store under what live input brings: small late appends, many measures, strays, sparseness."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamcube.cube.store import chunks, summarizing, trees
from support import regular, values

SENSORS = ["rack", "sensor"]


@pytest.fixture
def cells_built(monkeypatch):
    """The size of each dense table that trees are made from."""
    sizes, dense = [], trees._dense

    def counting(parts, ticks, width):
        sizes.append(len(ticks) * width)
        return dense(parts, ticks, width)

    monkeypatch.setattr(trees, "_dense", counting)
    return sizes


def files_in(cube, kind):
    return list(Path(cube.info()["path"], kind).iterdir())


def one_reading_each(series):
    """Every series has a tick to itself."""
    numbers = np.arange(series)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(numbers, "min")
    return pd.DataFrame({"time": times, "sensor": numbers.astype(str), "value": numbers % 7 + 0.5})


def test_shards_that_lag_rewrite_little_and_leave_few_files(new_cube, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 4096)
    written, to_arrow = [], chunks.Readings.to_arrow
    monkeypatch.setattr(
        chunks.Readings, "to_arrow", lambda self: written.append(len(self)) or to_arrow(self)
    )
    cube, frame = new_cube(SENSORS), regular(64, 60)
    tick, shard = np.divmod(np.arange(len(frame)), 64)
    for _, request in frame.groupby([tick + shard % 2 * 2, shard % 2]):
        cube.ingest(request)
        assert len(files_in(cube, "readings")) < 16
    assert values(cube["value"]) == frame.value.tolist()
    assert sum(written) < 10 * len(frame)


def test_a_commit_writes_no_file_and_a_flush_one_for_all_measures(new_cube):
    cube = new_cube()
    frame = pd.DataFrame([range(300)]).add_prefix("m").assign(sensor="a")
    for minute in range(5):
        cube.ingest(frame.assign(time=f"2024-03-01 00:0{minute}"))
    assert not files_in(cube, "readings")
    for _ in range(2):
        assert values(cube["m7"]) == [7] * 5 and cube.info()["readings"] == 1500
        assert cube.sql("select sum(value) from readings").iloc[0, 0] == 5 * sum(range(300))
        cube.refresh()
        cube.verify()
    assert len(files_in(cube, "readings")) == 1


@pytest.mark.parametrize("rows", [5, 400])
def test_the_last_value_sent_wins_however_readings_are_sorted(new_cube, small_chunks, rows):
    random, cube = np.random.default_rng(rows), new_cube(attributes=["side"])
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(random.integers(rows // 4 + 1, size=rows) * 60, unit="s"),
            "sensor": random.choice(["a", "b", "c"], rows),
            "side": random.choice(["in", None], rows),
            "value": random.normal(size=rows),
        }
    )
    cube.ingest(frame, repeats="last")
    assert values(cube["value"]) == frame.groupby(["time", "sensor"]).value.last().tolist()


@pytest.mark.parametrize("stray", ["1970-01-01", "2200-01-01"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_a_stray_time_costs_one_tick(new_cube, cells_built, stray, zone):
    cube, frame = new_cube(SENSORS, "1ms", timezone=zone), regular(20, 1200, unit="1ms")
    frame.loc[7, "time"] = pd.Timestamp(stray, tz="UTC")
    for part in (frame[:12_000], frame[12_000:]):
        cube.ingest(part)
    assert 0 < sum(cells_built) <= len(frame)
    approximate = cube["value"].sel(time="2024").rollup(by=[], window="1y", accuracy=4)
    assert "stored synopses" in approximate.explain()
    assert values(approximate) == pytest.approx([frame.value.drop(7).mean()])


def test_sparse_series_get_no_dense_grid(new_cube, cells_built, monkeypatch):
    cube, frame = new_cube(), one_reading_each(50_000)
    cube.ingest(frame)
    cube.refresh()
    assert not cells_built and cube.info()["bytes"]["synopses"] < 20_000
    with monkeypatch.context() as patch:
        patch.setattr(summarizing, "read_chunk", None)  # they are not looked at again
        cube.ingest(frame[-1:].assign(value=0.0))
    hour = cube["value"].sel(time="2024-01-02 03").rollup(by=[], window="1h", accuracy=2)
    assert "built now" in hour.explain()
    assert values(hour) == pytest.approx([frame.value[27 * 60 : 28 * 60].mean()])


def test_readings_far_apart_cost_nothing_per_block(new_cube, cells_built):
    cube, frame = new_cube(SENSORS, "1s"), regular(2, 5000, unit="1h")
    cube.ingest(frame)
    assert not cells_built
    day = cube["value"].sel(time="2024-01-02").rollup(by=[], window="1d", max_error=0.01)
    assert values(day) == pytest.approx([frame.value[48:96].mean()], abs=0.01)


def test_sparse_readings_get_their_synopses_before_they_expire(new_cube, cells_built, monkeypatch):
    monkeypatch.setattr(summarizing, "_MOST_SPARSE_CELLS", 1000)
    cube, frame = new_cube(keep_raw="5h"), one_reading_each(1000)
    cube.ingest(frame)
    assert not cells_built
    cube.refresh()
    assert cube.info()["readings"] < len(frame)
    total = cube["value"].rollup(by=[], window="1d", agg="sum", accuracy=2)
    assert values(total) == pytest.approx([frame.value.sum()])


def test_the_error_bound_holds_for_very_many_readings_in_a_tick(new_cube):
    cube = new_cube(unit="1h")
    times = pd.date_range("2024-01-01", periods=200_000, freq="10ms").union(["2025-01-01"])
    cube.ingest(pd.DataFrame({"time": times, "sensor": "a", "value": 0.1}))
    found = cube["value"].sel(time="2024").rollup(accuracy=1).to_pandas()
    assert abs(found.value[0] - 0.1) <= found.error[0] < 1e-9
