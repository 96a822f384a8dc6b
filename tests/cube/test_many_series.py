"""What spares a cube of very many series from going through them all."""

import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.store.members import NO_MEMBERS, Members, in_any
from streamcube.cube.timeline.spans import FOREVER


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Stored in pages of 16 series, which arrive in two batches and in no order."""
    monkeypatch.setattr("streamcube.cube.store.series_pages.PAGE_SERIES", 16)
    numbers = np.random.default_rng(0).permutation(200)
    rows = pd.DataFrame({"rack": numbers % 20, "host": [f"h{n}" for n in numbers], "load": numbers})
    rows = rows.assign(time=pd.Timestamp("2024-01-01"), disk=np.where(numbers % 4, "", "sda"))
    with sc.create(tmp_path, levels=["rack", "host"], unit="1min") as cube:
        cube.ingest(rows[:90], tags=["disk"])
        cube.ingest(rows[90:], tags=["disk"])
        cube.set_attributes(pd.DataFrame({"host": ["h7"], "owner": ["ops"]}))
    return tmp_path


@pytest.mark.parametrize(
    "labels",
    [
        {"host": ["h7"]},
        {"owner": ["ops"]},
        {"disk": ["sda"], "host": ["h8", "h9", "h199"]},
        {"disk": [""], "rack": ["3", "4"]},
        {"host": [f"h{n}" for n in range(0, 200, 2)]},
    ],
)
def test_series_are_looked_up_as_by_a_pass_over_all(folder, monkeypatch, labels):
    monkeypatch.setattr("streamcube.cube.series._MOST_ALWAYS_ORDERED", 0)
    with sc.open(folder) as cube:
        found = cube["load"].sel(**labels).sel(exclude={"host": "h4"}).to_pandas()
        rows = cube["load"].to_pandas().fillna("")
        with pytest.raises(sc.StreamCubeError, match="h200"):
            cube["load"].sel(host=["h7", "h200"])
    rows = rows[rows[list(labels)].isin(labels).all(axis=1) & (rows.host != "h4")]
    assert found.series.tolist() == rows.series.tolist() != []
    assert found.value.tolist() == rows.value.tolist()


def test_a_page_is_read_only_if_it_is_needed_and_is_checked_then(folder, monkeypatch):
    monkeypatch.setattr("streamcube.cube.series._MOST_ALWAYS_ORDERED", 0)
    hosts = np.random.default_rng(0).permutation(200)
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as database, database:
        database.execute(
            "update labels set (hash, data) = (select hash, data from labels where page = 2)"
            " where page = 3"
        )
    with sc.open(folder) as cube:
        assert cube["load"].sel(host=f"h{hosts[20]}").to_pandas().value.tolist() == [hosts[20]]
        for call in (lambda: cube.sel(host=f"h{hosts[50]}"), cube.sel().to_pandas, cube.verify):
            with pytest.raises(sc.StreamCubeError, match="'labels' is damaged"):
                call()


def test_a_snapshot_keeps_its_labels_while_others_change_them(folder):
    with sc.open(folder) as reader, sc.open(folder) as writer:
        series, before = reader._store.snapshot().series, writer._store.snapshot().series.labels
        new = pd.DataFrame({"rack": "0", "host": list("abcdefghijk"), "load": 1.0})
        writer.ingest(new.assign(time=pd.Timestamp("2024-01-02")))
        writer.set_attributes(pd.DataFrame({"rack": ["7"], "owner": ["dev"], "room": ["a"]}))
        assert pickle.loads(pickle.dumps(series)).labels == before


@pytest.mark.parametrize("seed", range(20))
def test_runs_of_members_are_the_sets_that_they_stand_for(seed):
    random = np.random.default_rng(seed)
    sets = [np.flatnonzero(random.random(30) < random.random() ** 2) for _ in range(3)]
    ids, joined = sets.pop().astype(np.int32), random.integers(0, 2, 30)
    made = [Members.of(own, joined[own]) for own in sets]
    stored = [Members(each.runs, each.since) for each in made]
    assert set(np.flatnonzero(in_any(stored, 30))) == {*sets[0], *sets[1]}
    assert list(stored[0].series) == list(sets[0])
    both = sorted(set(ids) & set(sets[0]))
    assert [list(own) for own in stored[0].among(ids)] == [both, list(joined[both])]


def test_pages_keep_every_label(folder):
    with sc.open(folder) as cube:
        rows = cube["load"].to_pandas()
    assert sorted(rows.value) == list(range(200))
    assert list(rows.host) == [f"h{n:.0f}" for n in rows.value]
    assert list(rows.disk.notna()) == list(rows.value % 4 == 0)
    assert rows.dropna(subset="owner")[["host", "owner"]].to_numpy().tolist() == [["h7", "ops"]]


@pytest.mark.parametrize("racks", [[7, 11], [4, 7]])
@pytest.mark.parametrize(
    "grouping", [{}, {"by": []}, {"by": "owner"}, {"by": ["rack", "host"]}, {"over": "host"}]
)
def test_a_few_series_are_ordered_as_among_all(folder, monkeypatch, racks, grouping):
    def answers():
        with sc.open(folder) as cube:
            view = cube["load"].sel(rack=racks).rollup(window="1h", agg="last", **grouping)
            return view.to_pandas()

    expected = answers()
    monkeypatch.setattr("streamcube.cube.series._MOST_ALWAYS_ORDERED", 0)
    pd.testing.assert_frame_equal(answers(), expected)


def test_a_cuboid_of_a_few_series_keeps_their_ids(folder, monkeypatch):
    monkeypatch.setattr("streamcube.cube.series._MOST_ALWAYS_ORDERED", 0)
    with sc.open(folder) as cube:
        cube["load"].sel(rack=[7, 11]).rollup(by="rack", window="1h").materialize("racks")
    monkeypatch.setattr("streamcube.cube.series._MOST_ALWAYS_ORDERED", 1000)
    with sc.open(folder) as cube:
        total = cube["load"].sel(rack=[7, 11]).rollup(by=[], window="1d", agg="last")
        assert "racks" in total.explain() and total.to_pandas().value.tolist() == [191]


@pytest.mark.parametrize("seed", range(10))
def test_members_are_added_as_to_a_dict(seed):
    random, members, model = np.random.default_rng(seed), NO_MEMBERS, {}
    for step in range(12):
        series, joined = random.integers(step, 4 * step + 1, 5), random.integers(3, size=5)
        members = members.including(series, joined)
        for each, time in zip(series.tolist(), joined.tolist(), strict=True):
            model[each] = min(time, model.get(each, time))
        assert list(zip(members.series, members.joined, strict=True)) == sorted(model.items())
        found = members.joined_at(np.arange(50)).tolist()
        assert found == [model.get(each, FOREVER) for each in range(50)]


def test_a_few_series_at_a_time_are_found_among_many_or_added(folder, monkeypatch):
    monkeypatch.setattr("streamcube.cube.series._FEW_SERIES", 0)
    with sc.open(folder) as cube:
        for step in range(1, 20):
            hosts = ["h7", f"new{step - 1}", f"new{step}"]
            time = pd.Timestamp("2024-01-02") + pd.Timedelta(minutes=step)
            cube.ingest(pd.DataFrame({"time": time, "rack": "7", "host": hosts, "load": 1.0}))
        assert cube.info()["series"] == 220
        rows = cube["load"].sel(time="2024-01-02").rollup(window="1d", agg="sum").to_pandas()
    assert rows.host.tolist() == ["h7", *(f"new{step}" for step in range(20))]
    assert rows.value.tolist() == [19, 1, *[2] * 18, 1]
