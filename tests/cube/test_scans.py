"""The quick ways to a roll-up: runs of readings, and the memory of decoded files."""

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.store.memo import DECODED, Memo
from streamcube.cube.store.runs import runs_of
from streamcube.cube.views.aggregation import Aggregation
from support import assert_same_cells, regular

AGGREGATES = ["mean", "sum", "count", "min", "max", "std", "first", "last"]


@pytest.mark.parametrize("seed", range(20))
def test_runs_hold_every_reading_in_order(seed):
    rng = np.random.default_rng(seed)
    series = np.sort(rng.integers(0, 6, rng.integers(0, 80))).astype(np.int32)
    time = np.cumsum(rng.choice([0, 5, 7], len(series), p=[0.1, 0.8, 0.1])) - 90 * series
    found = [
        (own, first + step * place)
        for own, first, step, count in runs_of(series, time).tolist()
        for place in range(count)
    ]
    assert found == list(zip(series.tolist(), time.tolist(), strict=True))


@pytest.mark.parametrize("window", [{}, {"window": "7min"}, {"window": "1h", "step": "25min"}])
def test_runs_give_the_bits_that_single_readings_give(new_cube, monkeypatch, window):
    monkeypatch.setattr("streamcube.cube.store.chunks._ROW_GROUP_ROWS", 300)
    frame = regular(12, 900, start="1969-12-31 22:00", unit="20s").sample(frac=0.97, random_state=0)
    cube = new_cube(["rack", "sensor"])
    cube.ingest(frame)
    whole = cube["value"]
    period = slice("1969-12-31 23:03:30", "1970-01-01 01:11:10")
    selections = [whole, whole.sel(time=period, sensor=["s1", "s9"]), whole.where(min=19, max=22)]
    views = [s.rollup(by="rack", agg=agg, **window) for s in selections for agg in AGGREGATES]
    by_runs = [view.to_pandas() for view in views]
    monkeypatch.setattr(Aggregation, "suits_runs", lambda *_: False)
    for view, found in zip(views, by_runs, strict=True):
        assert len(found)
        pd.testing.assert_frame_equal(found, view.to_pandas(), check_exact=True)


def test_what_is_remembered_never_stands_in_for_another_answer(new_cube):
    frame = regular(24, 700)
    cube = new_cube(["rack", "sensor"])
    cube.ingest(frame)
    hourly = cube["value"].rollup(by="rack", window="1h")
    hourly.materialize("hourly")
    late = frame[frame.sensor == "s3"].iloc[[5, 650]].assign(value=99.0)
    joining = frame[frame.sensor == "s3"].iloc[[600]].assign(sensor="s99")
    for arriving in (frame, late, joining):
        cube.ingest(arriving)
        views = [
            view.sel(time=time).rollup(accuracy=k)
            for view in (hourly, hourly.where(max=22), hourly.rollup(by=[]))
            for time in (None, slice("2024-01-01 02:00", "2024-01-01 09:59"))
            for k in ("exact", 1, 5)
        ]
        warm = [view.to_pandas() for view in views]
        with sc.open(cube.info()["path"]) as fresh:
            for view, found in zip(views, warm, strict=True):
                DECODED.clear()
                cold = sc.View(fresh._engine, view._spec).to_pandas()
                pd.testing.assert_frame_equal(found, cold, check_exact=True)
        assert_same_cells(warm[0], hourly.where(min=-1e9).to_pandas())


@pytest.mark.parametrize("accuracy", ["exact", 2])
def test_damage_is_found_in_a_file_that_is_remembered(new_cube, tmp_path, accuracy):
    cube = new_cube(["rack", "sensor"])
    cube.ingest(regular(24, 100))
    view = cube["value"].rollup(window="1h", accuracy=accuracy)
    assert len(view.to_pandas()) == 48
    (path,) = tmp_path.glob("*/readings/*")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(sc.StreamCubeError, match="missing or damaged"):
        view.to_pandas()


def test_the_memory_is_bounded_and_forgets_what_was_used_longest_ago():
    memo = Memo(1_000_000)
    for key in range(100):
        assert memo.value(key, lambda key=key: [key], lambda _: 100_000) == [key]
        assert memo.get(0) == [0]
        assert memo.held_bytes <= 1_000_000
    assert [key for key in range(100) if memo.get(key)] == [0, *range(92, 100)]


def test_a_stream_is_remembered_only_if_it_is_whole_and_small():
    memo = Memo(1_000_000)
    next(memo.items("begun", lambda: "abc", len))
    assert list(memo.items("large", lambda: "abc", lambda _: 50_000)) == ["a", "b", "c"]
    assert list(memo.items("small", lambda: "abc", len)) == ["a", "b", "c"]
    assert [memo.get(key) for key in ("begun", "large", "small")] == [None, None, ["a", "b", "c"]]
