"""The tail and the packs give the same answers as a dict of readings."""

import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.threads import in_thread
from support import one_series, values

START = pd.Timestamp("2024-03-01", tz="UTC")
KEY = ["measure", "sensor", "time"]


@pytest.mark.parametrize("seed", range(4))
def test_late_corrected_and_replayed_readings_of_many_measures(new_cube, monkeypatch, seed):
    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", 1024)
    monkeypatch.setattr("streamcube.cube.store.chunks._ROW_GROUP_ROWS", 64)
    random, cube, model = np.random.default_rng(seed), new_cube(), {}
    for step in range(24):
        rows = int(random.choice([3, 40, 60, 150]))
        minutes = step * 30 - random.geometric(random.choice([0.01, 0.2]), rows)
        nanos = pd.to_timedelta(random.integers(2, size=rows) * (seed == 0), "ns")
        frame = pd.DataFrame(
            {
                "time": START + pd.to_timedelta(minutes, "min") + nanos,
                "sensor": random.choice(list("abc"), rows),
                "measure": random.choice([f"m{n}" for n in range(2 + step // 2)], rows),
                "value": random.integers(3, size=rows).astype(float),
            }
        ).drop_duplicates(KEY)
        sent = dict(zip(frame[KEY].itertuples(index=False, name=None), frame.value, strict=True))
        assert cube.ingest(frame).replaced == sum(model.get(k, v) != v for k, v in sent.items())
        model |= sent
        if step == 3:
            cube.sel().rollup(window="1h", agg="sum").materialize("hourly")
        elif step == 17:
            gone = [key for key in model if key[:2] == ("m1", "b")]
            assert cube.delete(cube["m1"].sel(sensor="b")) == len(gone)
            model = {key: value for key, value in model.items() if key not in gone}
        elif random.random() < 0.25:
            cube.refresh()
        if step % 3 == 2:
            check(cube, model)
    cube.refresh()
    with sc.open(cube.info()["path"]) as reopened:
        check(reopened, model)
        reopened.verify()
        assert reopened.sql("select sum(value) from hourly").iloc[0, 0] == sum(model.values())


def check(cube, model):
    rows = pd.DataFrame([(*key, value) for key, value in model.items()], columns=[*KEY, "value"])
    assert cube.info()["readings"] == len(rows)
    found = cube.sql("select measure, count(*), sum(value) from readings group by 1 order by 1")
    expected = rows.groupby("measure").value.agg(["count", "sum"]).reset_index()
    assert found.values.tolist() == expected.values.tolist()
    for window, accuracy in (("1min", "exact"), ("2h", "exact"), ("1h", 16)):
        view = cube.sel().rollup(window=window, agg="sum", accuracy=accuracy)
        sums = rows.groupby(["measure", "sensor", rows.time.dt.floor(window)]).value.sum()
        assert view.to_pandas().sort_values(KEY).value.tolist() == pytest.approx(sums.tolist())


def test_what_is_deleted_from_a_pack_leaves_the_disk(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1)).assign(a=2.0, b=3.0, secret=4.0))
    cube.refresh()
    cube.delete(cube["secret"])
    (pack,) = (cube._store.folder / "readings").iterdir()
    assert sorted(pd.read_parquet(pack).value) == [1, 2, 3]


@pytest.mark.parametrize(
    "damage", ["update tail set added = 5", "delete from tail", "update tail set data = x'00'"]
)
def test_damage_to_the_tail_is_found(new_cube, damage):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1)))
    cube.info()
    with closing(sqlite3.connect(cube._store.folder / "catalog.sqlite")) as database, database:
        database.execute(damage)
    with pytest.raises(sc.StreamCubeError, match="'tail' is damaged"):
        cube.verify()
    with pytest.raises(sc.StreamCubeError, match="'tail' is damaged"):
        sc.open(cube._store.folder).info()


def test_a_chunk_that_is_lost_under_the_tail_stops_no_flush(new_cube):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1), ("00:09", 1)))
    cube.refresh()
    cube.ingest(one_series(("00:05", 2)).assign(other=3.0))
    (chunk,) = (cube._store.folder / "readings").iterdir()
    saved = chunk.read_bytes()
    chunk.unlink()
    cube.refresh()
    assert cube._store.snapshot().tail.rows == 1
    chunk.write_bytes(saved)
    assert cube.sel().to_pandas().value.tolist() == [3, 1, 2, 1]
    chunk.unlink()
    assert cube.delete(cube["value"]) == 3 and cube.info()["readings"] == 1
    cube.verify()


@pytest.fixture
def meanwhile(monkeypatch):
    """Makes a call in another thread, once, when upkeep has done its work and is yet to commit."""

    def arrange(cube, call, when):
        filing = cube._store.filing

        @contextmanager
        def interrupted(session):
            with filing(session) as change:
                yield change
                if when(change) and not outcomes:
                    outcomes.append(in_thread(call).result(60))

        monkeypatch.setattr(cube._store, "filing", interrupted)
        return outcomes

    outcomes = []
    return arrange


@pytest.mark.parametrize("minute", [3, 300, 1500])
@pytest.mark.parametrize("step", ["flush", "synopses", "expiry"])
def test_appends_go_on_during_upkeep(new_cube, meanwhile, step, minute):
    cube, model = new_cube(), {}

    def send(sensor, minutes, value):
        times = START + pd.to_timedelta(minutes, "min")
        cube.ingest(pd.DataFrame({"time": times, "sensor": sensor, "measure": "m", "value": value}))
        model.update({("m", sensor, time): value for time in times})

    for minutes in np.split(np.arange(0, 1500, 3), 2):
        send("a", minutes, 1.0)
    if step == "expiry":
        cube.alter(keep_raw="20h")
    is_step = {
        "flush": lambda change: change.cleared_parts,
        "synopses": lambda change: any(file.kind == "synopses" for file in change.added),
        "expiry": lambda change: change.marks,
    }
    done = meanwhile(cube, lambda: [send(name, [minute], 5.0) for name in "ab"], is_step[step])
    cube.refresh()
    assert done
    if step == "expiry":
        total = cube["m"].rollup(by=[], window="1y", agg="sum", accuracy=16)
        assert values(total) == pytest.approx([sum(model.values())])
        assert cube.info()["readings"] < len(model) and cube.info()["series"] == 2
    else:
        check(cube, model)
    cube.verify()


def test_expiry_keeps_its_synopses_when_old_changes_are_taken_for_new(
    new_cube, meanwhile, monkeypatch
):
    monkeypatch.setattr("streamcube.cube.store.records.MOST_RECENT_DIRTY", 0)
    cube, times = new_cube(keep_raw="20h"), START + pd.to_timedelta(range(0, 1500, 10), "min")
    slow_reader = cube._store.lease()
    cube.ingest(pd.DataFrame({"time": times, "sensor": "a", "value": 1.0}))

    def add_series():
        with sc.open(cube._store.folder) as other:  # it takes all commits since the lease for one
            other.ingest(pd.DataFrame({"time": times[-1:], "sensor": "b", "value": 5.0}))

    done = meanwhile(cube, add_series, lambda change: change.marks)
    cube.refresh()
    slow_reader.release()
    assert done and cube.info()["readings"] < 151
    total = cube["value"].rollup(by=[], window="1y", agg="sum", accuracy=16)
    assert values(total) == pytest.approx([155])


def test_what_a_flush_leaves_stays_under_later_readings(new_cube, meanwhile):
    cube = new_cube()
    cube.ingest(one_series(("00:00", 1), ("00:09", 1)))
    cube.refresh()
    cube.ingest(one_series(("00:05", 2), ("00:06", 2)))
    (chunk,) = (cube._store.folder / "readings").iterdir()
    saved = chunk.read_bytes()
    chunk.unlink()

    def correct():
        chunk.write_bytes(saved)
        cube.ingest(one_series(("00:05", 3)))

    meanwhile(cube, correct, lambda change: change.appended)
    cube.refresh()
    assert values(cube["value"]) == [1, 3, 2, 1] and cube.info()["readings"] == 4
