"""`correlations()` as a user meets it: known cases, windows, tables, errors and public data."""

import io
import tarfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import streamcube as sc
from naive import correlation as naive
from streamcube.mining.correlation import partitions, transfer
from streamcube.service.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Withheld")

_ = np.nan
START = pd.Timestamp("2024-01-01", tz="UTC")
MINUTE = pd.Timedelta("1min")
PLAIN = {"threshold": 0.0, "test": "none"}


def readings(values, first=0):
    values = np.asarray(values, float)
    times = pd.date_range(START + first * MINUTE, periods=values.shape[1], freq="min")
    wide = pd.DataFrame(values.T, times.rename("time"), [f"s{i}" for i in range(len(values))])
    return wide.melt(var_name="sensor", ignore_index=False).dropna().reset_index()


@pytest.fixture
def holding(new_cube):
    def make(values, first=0, **options):
        cube = new_cube(**options)
        cube.ingest(readings(values, first))
        return cube

    return make


def alike(series, cells, seed=0):
    """Even and odd series follow two different signals."""
    random = np.random.default_rng(seed)
    signals = random.normal(size=(2, cells))[np.arange(series) % 2]
    return signals + 0.45 * random.normal(size=(series, cells))


def assert_current(cube, name, query):
    frames = (cube.sql(f"from {name}"), query.to_pandas())
    kept, expected = (sorted(frame.map(str).to_numpy().tolist()) for frame in frames)
    assert expected
    assert kept == expected


@pytest.mark.parametrize(
    ("x", "y", "method", "r", "n"),
    [
        ([1, 2, 3, 4, 100, _], [1, 3, 2, 4, _, -50], "pearson", 0.8, 4),
        ([1, 1, 1, 2, 3, 4], [3, 1, 2, 6, 4, 5], "spearman", 0.7589709, 6),
        ([10, 20, 30, 40, 25, _], [1, 2, 3, 4, _, 3.5], "spearman", 1.0, 4),
        ([1e200, 2e200, 3e200, 4e200], [1e-200, 3e-200, 2e-200, 4e-200], "pearson", 0.8, 4),
        ([1, 2, 2, 0], [2, 1, 2, 0], "cosine", 8 / 9, 4),
    ],
)
def test_known_values(holding, x, y, method, r, n):
    pairs = holding([x, y])["value"].correlations(method=method, **PLAIN).to_pandas()
    assert list(pairs) == ["start_time", "end_time", "a", "b", "r", "n", "p", "p_effective"]
    assert (pairs.r.tolist(), pairs.n.tolist()) == ([pytest.approx(r, abs=1e-7)], [n])


def test_a_flat_window_has_no_pair(holding):
    view = holding([[1.3, 2.9, 4.1, 8.7, 3.3, 6.1], [5, 0.7, 0.7, 0.7, 0.7, 0.7]])["value"]
    pairs = view.correlations(5, step=1, sign="both", **PLAIN).to_pandas()
    assert pairs.start_time.tolist() == [START]


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_rounding_in_the_means_of_a_stuck_sensor_is_not_a_signal(holding, method):
    values = np.full((2, 600), 0.7)
    values[:, np.random.default_rng(0).random(600) < 0.4] = _
    view = holding(values)["value"].rollup(window="10min")
    assert view.correlations(method=method, sign="both", **PLAIN).to_pandas().empty


def test_a_spike_that_has_left_the_window(holding):
    view = holding([[3, 1e13, 1, 2, 4, 3, 5], [1, -1e13, 2, 1, 3, 5, 4]])["value"]
    assert view.correlations(5, step=1, **PLAIN).to_pandas().r.tolist() == [pytest.approx(0.6)]


def test_a_large_offset_in_two_batches(holding):
    values = 1e9 + np.array([[1, 2, 3, 4, 5], [2, 1, 4, 3, 5]])
    cube = holding(values[:, :2])
    cube.ingest(readings(values[:, 2:], first=2))
    pairs = cube["value"].correlations(threshold=0.8, test="none").to_pandas()
    assert pairs.r.tolist() == [pytest.approx(0.8, abs=1e-14)]


def test_fifty_copies_among_100_000_series(new_cube):
    values = np.random.default_rng(0).normal(size=(100_000, 64))
    values[-50:] = values[:50]
    names = pd.Categorical.from_codes(np.tile(range(100_000), 64), np.arange(100_000).astype(str))
    times = pd.date_range(START, periods=64, freq="min").repeat(100_000)
    cube = new_cube()
    cube.ingest(pd.DataFrame({"time": times, "sensor": names, "value": values.T.ravel()}))
    pairs = cube["value"].correlations(threshold=0.95).to_pandas()
    assert pairs[["a", "b"]].astype(int).to_numpy().tolist() == [[i, 99_950 + i] for i in range(50)]


def test_series_that_are_too_short_or_too_few_give_no_pair(holding):
    cube = holding([[1, 2, 3], [2, 4, 7]])
    for view in (cube["value"], cube["value"].sel(sensor="s0"), cube["value"].sel(time="1999")):
        for query in (view.correlations(), view.correlations(top=1).groups()):
            assert query.to_pandas().empty
            assert "series" in query.explain()


def test_windows_lie_on_a_fixed_grid_and_take_durations(holding):
    view = holding(alike(2, 200), first=7)["value"].rollup(window="2min")
    pairs = view.correlations(20, step=15, sign="both", **PLAIN).to_pandas()
    assert ((pairs.start_time - START) // MINUTE).tolist() == [30, 60, 90, 120, 150]
    assert set(pairs.end_time - pairs.start_time) == {38 * MINUTE}
    assert (
        view.correlations("40min", step=30 * MINUTE, sign="both", **PLAIN).to_pandas().equals(pairs)
    )


def test_after_compact_windows_count_from_the_first_cell(holding):
    values = alike(3, 40)
    values[:, 10:25] = _
    view = holding(values, first=3)["value"].compact()
    pairs = view.correlations(8, of="s2", top=1).to_pandas()
    assert ((pairs.start_time - START) // MINUTE).tolist() == [3, 11, 34]
    assert pairs.n.tolist() == [8, 8, 8]
    with pytest.raises(sc.StreamCubeError, match="Give length in cells"):
        view.correlations("8min")


@pytest.mark.parametrize("extra_reading", [False, True])
def test_any_view_is_mined_as_its_cells(holding, small_chunks, extra_reading):
    values = alike(5, 90) + 10
    values[np.random.default_rng(0).random(values.shape) < 0.1] = _
    cube = holding(values)
    if extra_reading:
        cube.ingest(readings([[30.0]]).assign(time=START + 50.5 * MINUTE))
    base = cube["value"]
    for view in (
        base,
        base.where(max=11).sel(exclude={"sensor": "s1"}).diff(2, "log").diff(),
        base.rollup(window="4min", step="2min", agg="max").fill(1),
        base.rollup(accuracy=2),
    ):
        cells = view.to_pandas(empty=True).pivot(index="series", columns="time", values="value")
        expected = naive.window_pairs(cells.to_numpy(), sign="both", **PLAIN)
        pairs = view.correlations(sign="both", **PLAIN).to_pandas()
        assert pairs.n.tolist() == [row["n"] for row in expected]
        assert pairs.r.tolist() == pytest.approx([row["r"] for row in expected])
    assert pairs.p.isna().all()


def test_several_measures_are_named_and_chosen_by_label(new_cube):
    frame = readings(alike(11, 30)).rename(columns={"value": "heat"})
    frame = frame.assign(floor="4/a", co2=(frame.heat * 2).where(frame.sensor != "s1"))
    cube = new_cube(levels=["floor", "sensor"])
    cube.ingest(frame)
    pairs = cube.sel().correlations(same="sensor").to_pandas()
    rooms = [f"4\\/a/s{number}" for number in (0, *range(2, 11))]
    assert pairs.a.tolist() == [f"{room}/co2" for room in rooms]
    assert pairs.b.tolist() == [f"{room}/heat" for room in rooms]
    best = cube.sel().correlations(of={"sensor": "s10", "measure": "heat"}, top=1).to_pandas()
    assert best[["a", "b"]].to_numpy().tolist() == [[f"{rooms[-1]}/heat", f"{rooms[-1]}/co2"]]
    both = cube.sel().correlations(of={"sensor": "s10"}, threshold=0.5).to_pandas()
    assert set(both.a) == {f"{rooms[-1]}/heat", f"{rooms[-1]}/co2"}


def test_groups_and_transitions_follow_the_pairs(holding):
    query = holding(alike(8, 200))["value"].correlations(20, step=10, threshold=0.75)
    pairs, groups, changes = (q.to_pandas() for q in (query, query.groups(), query.transitions()))
    before = set()
    for start in pd.date_range(START, periods=19, freq="10min"):
        own, moved = (frame[frame.start_time == start] for frame in (pairs, changes))
        links = set(zip(own.a, own.b, strict=True))
        assert groups[groups.start_time == start].members.tolist() == naive.connected_groups(links)
        expected = {(*link, "appeared" if link in links else "vanished") for link in links ^ before}
        assert set(zip(moved.a, moved.b, moved.change, strict=True)) == expected
        before = links
    assert set(changes.change) == {"appeared", "vanished"}
    assert changes.start_time.max() <= start


@pytest.mark.parametrize(("length", "step"), [(16, 4), (8, 12), (None, None)])
def test_tables_follow_appends_late_data_and_deletions(holding, length, step):
    values = alike(4, 300)
    cube = holding(values[:, 40:100], first=40)
    pairs = cube["value"].diff().correlations(length, step=step, threshold=0.6)
    queries = {"pairs": pairs, "links": pairs.transitions(), "clans": pairs.groups()}
    for name, query in queries.items():
        query.materialize(name)
    for change in (
        lambda: cube.ingest(readings(values[:, 100:121], first=100)),
        lambda: cube.ingest(readings(values[:, 135:200], first=135)),
        lambda: cube.ingest(readings([[9.0]], first=71)),
        lambda: cube.ingest(readings(values[:, 10:30], first=10)),
        lambda: cube.delete(cube.sel(time=slice(START + 130 * MINUTE, None))),
    ):
        change()
        cube.refresh()
        for name, query in queries.items():
            assert_current(cube, name, query)


def test_a_table_outlives_the_readings(holding):
    values = alike(4, 2000)
    values[:, 760:1100] = _
    expiring, whole = holding(values[:, :200], keep_raw="1h"), holding(values)
    queries = [
        cube["value"].diff().correlations(300, step=50, min_overlap=20, threshold=0.6)
        for cube in (expiring, whole)
    ]
    expiring.ingest(readings(values[:, 200:400], first=200))
    queries[0].materialize("pairs")
    queries[0].transitions().materialize("links")
    for first in range(400, 2000, 400):
        expiring.ingest(readings(values[:, first : first + 400], first=first))
        expiring.refresh()
    assert_current(expiring, "pairs", queries[1])
    assert_current(expiring, "links", queries[1].transitions())
    assert expiring._store.snapshot().dropped_before > (START + 1000 * MINUTE).value // 1000
    with pytest.raises(sc.StreamCubeError, match="expired"):
        queries[0].to_pandas()


def test_a_second_measure_renames_a_tables_series(holding):
    cube = holding(alike(4, 60))
    query = cube.sel().correlations(20, threshold=0.5)
    query.materialize("pairs")
    cube.ingest(readings(alike(1, 5), first=55).rename(columns={"value": "other"}))
    cube.refresh()
    assert_current(cube, "pairs", query)


def test_a_cuboid_is_read_and_the_cut_off_explained(holding):
    view = holding(alike(4, 500))["value"].rollup(window="5min")
    query = view.correlations(100, step=1, threshold=0.95, test="fisher")
    view.materialize("coarse")
    assert "'coarse'" in query.explain()
    assert "0.963942" in query.explain()


def test_large_results_come_through_files_and_parts_unchanged(holding, monkeypatch):
    cube = holding(alike(120, 60))
    query = cube["value"].correlations(30, step=10, threshold=0.6)
    expected = query.to_pandas()
    monkeypatch.setattr(partitions, "SERIES_PER_PARTITION", 30)
    monkeypatch.setattr(transfer, "MOST_PAIRS_SENT", 100)
    monkeypatch.setattr(transfer, "PAIRS_PER_CHUNK", 500)
    assert len(expected) > 5000
    assert query.submit().result().equals(expected), "on the cluster, and so through files"
    monkeypatch.setattr("streamcube.cluster.runner._LEAST_WORK_TO_SHARE", np.inf)
    assert query.to_pandas().equals(expected)
    query.materialize("pairs")
    assert_current(cube, "pairs", query)


@pytest.mark.parametrize("partition", [500, 10_000])
def test_too_many_pairs_are_refused_but_can_be_grouped(holding, monkeypatch, partition):
    view = holding(alike(2000, 30))["value"]
    monkeypatch.setattr(partitions, "SERIES_PER_PARTITION", partition)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100_000_000))
    with pytest.raises(sc.StreamCubeError, match="top="):
        view.correlations(threshold=0.5).to_pandas()
    assert view.correlations(threshold=0.5).groups().to_pandas().members.map(len).sum() == 2000
    assert 1000 <= len(view.correlations(threshold=0.5, top=1).to_pandas()) <= 2000


def test_bad_arguments(holding):
    view = holding(alike(3, 30), first=1)["value"]
    for arguments, message in [
        ({"length": 3}, "at least 4"),
        ({"length": 4.5}, "whole number"),
        ({"length": "90s"}, "nearest that works"),
        ({"length": 31}, "No whole window fits.*has 30"),
        ({"length": 30}, "No whole window fits.*smaller step"),
        ({"step": 5}, "needs a length"),
        ({"length": 10, "step": 0}, "step must"),
        ({"length": 10, "min_overlap": 11}, "min_overlap=11"),
        ({"threshold": -0.5}, "sign='negative'"),
        ({"threshold": 1, "test": "fisher"}, "test='none'"),
        ({"alpha": 0}, "alpha must"),
        ({"method": "cosine"}, "test='none'"),
        ({"method": "pearsen"}, "Did you mean 'pearson'"),
        ({"basis": "wavelet"}, "Unknown basis"),
        ({"fdr": True, "test": "none"}, "needs p-values"),
        ({"fdr": 0.1}, "True or False"),
        ({"fdr": True, "top": 2}, "give a threshold"),
        ({"top": 0}, "top must"),
        ({"of": "s9"}, "Unknown series"),
        ({"of": ["s0", "s1"]}, "one series"),
        ({"same": "room"}, "Unknown label"),
    ]:
        with pytest.raises(sc.StreamCubeError, match=message):
            view.correlations(**arguments).to_pandas()
    with pytest.raises(sc.StreamCubeError, match="invent correlation"):
        view.rollup(accuracy=1).correlations()
    with pytest.raises(sc.StreamCubeError, match="one window"):
        view.rollup(window=["1min", "2min"]).correlations()


def test_plots_name_the_series(holding):
    import matplotlib.pyplot as plt

    view = holding(alike(4, 90))["value"]
    whole, sliding = view.correlations(threshold=0.5), view.correlations(30, threshold=0.5)
    names = ["s0", "s1", "s2", "s3"]
    for query, labels in (
        (whole, names),
        (sliding, ["s0 ~ s2", "s1 ~ s3"]),
        (sliding.groups(), names),
    ):
        assert [label.get_text() for label in query.plot().get_yticklabels()] == labels
    assert len(sliding.transitions().plot().collections) == 2
    assert view.correlations(threshold=0.99).plot().get_title() == "No correlated pairs"
    plt.close("all")


def test_the_command_mirrors_the_library(holding):
    cube = holding(alike(6, 90))
    query = cube["value"].diff().correlations(30, step=15, threshold=0.6, method="spearman")
    flags = "--diff --length 30min --slide 15 --threshold 0.6 --method spearman --format csv"
    words = ["correlate", str(cube._store.folder), *flags.split()]
    for extra, expected in (([], query), (["--transitions"], query.transitions())):
        printed = pd.read_csv(io.StringIO(CliRunner().invoke(main, words + extra).stdout))
        assert len(printed)
        assert printed.r.tolist() == pytest.approx(expected.to_pandas().r.tolist())
    assert "--slide" in CliRunner().invoke(main, [*words, "--step", "5min"]).stderr


def test_the_linked_rooms_of_the_building(new_cube, shared_data):
    cube = new_cube(levels=["floor", "room"])
    files = shared_data / "keti-sdh" / "*.csv.gz"
    cube.ingest(
        files, measures=["temperature"], labels=lambda p: {"floor": p.name[0], "room": p.name[:3]}
    )
    changes = cube["temperature"].rollup(window="15min").diff()
    query = changes.correlations(
        method="spearman", threshold=0.8, test="fisher", min_overlap="half"
    )
    assert len(query.to_pandas()) == 14
    rooms = ["4/413", "4/417", "4/422", "5/510", "7/717", "7/719", "7/721", "7/723"]
    assert query.groups().to_pandas().members.tolist() == [rooms]


def assert_equals_pandas(pairs, wide, method, cut):
    r = wide.corr(method).stack()
    expected = {frozenset(pair): value for pair, value in r[r >= cut].items() if len(set(pair)) > 1}
    found = dict(zip(map(frozenset, zip(pairs.a, pairs.b, strict=True)), pairs.r, strict=True))
    assert len(pairs) == len(expected) > 0
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_stock_returns_equal_pandas(new_cube, shared_data, method):
    closes = pd.read_csv(shared_data / "sp500-2003" / "close.csv.gz", index_col=0)
    cube = new_cube(levels=["symbol"], unit="1d")
    cube.ingest(closes.reset_index(drop=True), start="2003-01-01", columns="symbol")
    pairs = cube["value"].diff(kind="percent").correlations(method=method, threshold=0.6)
    assert_equals_pandas(pairs.to_pandas(), closes.pct_change()[1:], method, 0.6)


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_planetlab_equals_pandas_and_is_pruned_more_than_in_the_paper(holding, shared_data, method):
    with tarfile.open(shared_data / "planetlab" / "20110303.tar.gz") as files:
        loads = [files.extractfile(file).read().split()[:200] for file in files if file.isfile()]
    values = np.array(loads).astype(float)
    view = holding(values)["value"]
    job = view.correlations(method=method, threshold=0.9, test="none").submit()
    assert_equals_pandas(job.result(), pd.DataFrame(values.T).add_prefix("s"), method, 0.9)
    pairs = view.correlations(method=method, threshold=0.5, test="none").to_pandas()
    assert_equals_pandas(pairs, pd.DataFrame(values.T).add_prefix("s"), method, 0.5)
    assert job.stats["pruning_power"] > 0.817


@pytest.mark.parametrize(
    ("series", "per_partition", "of"),
    [(30, 8192, None), (30, 8192, 0), (90, 8192, None), (90, 40, None)],
)
def test_fdr_counts_no_pair_that_is_flat_where_it_overlaps(
    holding, monkeypatch, series, per_partition, of
):
    monkeypatch.setattr(partitions, "SERIES_PER_PARTITION", per_partition)
    random = np.random.default_rng(0)
    values = 0.5 * random.normal(size=70) + random.normal(size=(series, 70))
    values[1::2] = 0.0
    values[1::2, 66] = 1.0
    values[3::4, 30] = 1.0
    values[:, 30][random.random(series) < 0.6] = _
    values[::2, 66] = values[3::8, 66] = values[0, 30] = _
    query = holding(values)["value"].correlations(
        threshold=0, test="fisher", fdr=True, of=of if of is None else f"s{of}"
    )
    expected = naive.window_pairs(values, threshold=0, test="fisher", fdr=True, of=of)
    assert expected
    pairs = query.to_pandas()
    assert list(zip(pairs.a, pairs.b, strict=True)) == [
        (f"s{row['a']}", f"s{row['b']}") for row in expected
    ]
