"""`cooccurrences` as a user calls it."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import streamcube as sc
from naive import cooccurrence as naive
from streamcube.mining.cooccurrence import miner, shards
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.service.cli import main

START = pd.Timestamp("2024-03-01", tz="UTC")
RULES = {"within": "10s", "period": "1h", "min_streams": 3}


def logged(cube, events):
    """From (second, stream, item)."""
    frame = pd.DataFrame(events, columns=["time", "stream", "item"])
    frame["time"] = START + pd.to_timedelta(frame["time"], unit="s")
    cube.ingest_events("log", frame, time="time", stream="stream", item="item")
    return cube.events("log")


def convoy(items, streams, *, every=100, missed=0.0, seed=0):
    """The items pass each stream in turn, in any order, within ten seconds."""
    random = np.random.default_rng(seed)
    return [
        (every * number + int(random.integers(11)), f"s{stream}", f"i{item:02}")
        for number, stream in enumerate(streams)
        for item in range(items)
        if random.random() >= missed
    ]


def crowd(seed, events=500, seconds=1500, items=6):
    random = np.random.default_rng(seed)
    columns = (random.integers(most, size=events).tolist() for most in (seconds, 5, items))
    return [(time, f"s{stream}", f"i{item}") for time, stream, item in zip(*columns, strict=True)]


def counts(frame):
    return {tuple(row.items): (row.support, row.repeats) for row in frame.itertuples()}


def canonical(frame):
    return sorted(map(str, frame.itertuples(index=False, name=None)))


@pytest.mark.parametrize("method", ["exact", "dfcp", "mdfcp"])
def test_the_papers_three_entrances(new_cube, method):
    segments = {"P1": "ABC", "P2": "ABD", "P3": "ABE"}
    events = [
        (60 * number + place, stream, item)
        for number, (stream, items) in enumerate(segments.items())
        for place, item in enumerate(items)
    ]
    query = logged(new_cube(), events).cooccurrences(
        within="2s", period="1h", min_streams=2, size=2, method=method
    )
    assert query.to_pandas().to_dict("records") == [
        {
            "items": ["A", "B"],
            "size": 2,
            "support": 3,
            "repeats": 1,
            "streams": ["P1", "P2", "P3"],
            "start_time": START,
            "end_time": START + pd.Timedelta("121s"),
        }
    ]


def test_both_bounds_are_inclusive(new_cube):
    log = logged(new_cube(), [(0, "p", "a"), (10, "p", "b"), (60, "q", "a"), (60, "q", "b")])

    def found(within, period):
        return len(log.cooccurrences(within=within, period=period, min_streams=2).to_pandas())

    assert [found("10s", "60s"), found("9999999us", "60s"), found("10s", "59999999us")] == [1, 0, 0]


@pytest.mark.parametrize("keep", ["closed", "maximal"])
@pytest.mark.parametrize(
    "events",
    [
        convoy(40, range(3)),
        convoy(40, [0, 1, 2] * 60, every=600),  # passes straddle the ends of every period
        convoy(40, range(3)) + convoy(40, [0, 1, 2] * 50, every=20, missed=0.1),
    ],
)
def test_forty_items_together_are_one_pattern(new_cube, events, keep):
    found = logged(new_cube(), events).cooccurrences(**RULES, keep=keep, max_patterns=1).to_pandas()
    assert (found["size"].tolist(), found["support"].tolist()) == ([40], [3])


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"keep": "all"}, "use keep='closed'"),
        ({"size": 20}, "leave out size="),
        ({"size": 3, "method": "dfcp", "max_patterns": 50}, "more than 50 patterns"),
        ({"size": 20, "method": "dfcp"}, "too many candidates"),
        ({"method": "mdfcp"}, "Use method='exact'"),
    ],
)
def test_an_explosion_is_an_error_that_says_what_to_change(new_cube, options, advice):
    log = logged(new_cube(), convoy(40, range(3)))
    with pytest.raises(sc.StreamCubeError, match=advice):
        log.cooccurrences(**RULES, **options).to_pandas()


def limit_steps(monkeypatch, steps):
    limits = CooccurrenceSpec.limits
    monkeypatch.setattr(
        CooccurrenceSpec, "limits", lambda *given: limits(*given)._replace(max_steps=steps)
    )


def test_a_search_that_visits_too_many_sets_is_an_error(new_cube, monkeypatch):
    log = logged(new_cube(), convoy(12, range(8), missed=0.15))
    patterns = log.cooccurrences(**RULES)
    assert len(patterns.to_pandas()) > 20
    limit_steps(monkeypatch, 5)
    with pytest.raises(sc.StreamCubeError, match=r"passed 5 frequent sets.*Raise min_streams="):
        patterns.to_pandas()


def test_an_explosion_is_found_without_a_long_search(new_cube, monkeypatch):
    """Begun at a common item, a search would visit sets that nearly all belong to others."""
    log = logged(new_cube(), crowd(1, events=5000, seconds=600, items=200))
    limit_steps(monkeypatch, 2000)
    patterns = log.cooccurrences(**RULES | {"within": "60s"}, max_patterns=100)
    with pytest.raises(sc.StreamCubeError, match="more than 100 patterns"):
        patterns.to_pandas()


@pytest.mark.parametrize("limit", [10**12, float("inf")])
def test_a_huge_max_patterns_is_no_limit(new_cube, limit):
    log = logged(new_cube(), convoy(4, range(3)))
    assert len(log.cooccurrences(**RULES, keep="all", max_patterns=limit).to_pandas()) == 11


def test_max_patterns_itself_is_allowed(new_cube):
    log = logged(new_cube(), convoy(4, range(3)))
    assert len(log.cooccurrences(**RULES, keep="all", max_patterns=11).to_pandas()) == 11
    with pytest.raises(sc.StreamCubeError, match="more than 10 patterns"):
        log.cooccurrences(**RULES, keep="all", max_patterns=10).to_pandas()


def test_a_very_busy_stream_and_item(new_cube):
    crush = [(number % 10, "hub", f"x{number}") for number in range(30_000)]
    busy = [(second, f"s{second % 3}", "beacon") for second in range(30_000)]
    pair = [(5, stream, item) for stream in ("s0", "s1") for item in ("x1", "x2")]
    found = logged(new_cube(), crush + busy + pair).cooccurrences(**RULES).to_pandas()
    assert counts(found) == {("x1", "x2"): (3, 1)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within": 60}, "not a duration"),
        ({"period": "0s"}, "longer than zero"),
        ({"min_streams": 0}, "at least 1"),
        ({"size": 1}, "at least 2"),
        ({"keep": "close"}, "Did you mean 'closed'"),
        ({"method": "fp"}, "Unknown method"),
        ({"epsilon": 3}, "belong to method='mdfcp'"),
        ({"method": "mdfcp", "lam": 2}, "from 0 to 1"),
    ],
)
def test_bad_arguments(new_cube, options, message):
    with pytest.raises(sc.StreamCubeError, match=message):
        logged(new_cube(), convoy(2, [0])).cooccurrences(**RULES | options)


@pytest.mark.parametrize(
    ("period", "min_streams", "expected"),
    [("1h", 3, [8, 5, 5]), ("1h", 2, [332, 67, 62]), ("24h", 3, [200, 42, 36])],
)
def test_chickadees(new_cube, shared_data, period, min_streams, expected):
    cube, path = new_cube(), shared_data / "birds" / "chickadees.csv.gz"
    cube.ingest_events("visits", path, time="time", stream="logger_id", item="animal_id")
    rules = {"within": "60s", "period": period, "min_streams": min_streams}
    for keep, count in zip(["all", "closed", "maximal"], expected, strict=True):
        found = cube.events("visits").cooccurrences(**rules, keep=keep).to_pandas()
        assert len(found) == count
    assert found.equals(
        cube.events("visits").cooccurrences(**rules, keep=keep, method="dfcp").to_pandas()
    )


def test_one_task_and_many_on_two_workers_agree(new_cube, small_chunks, monkeypatch):
    def results(cube):
        log = cube.events("log")
        rules = {"within": "30s", "period": "5min", "min_streams": 3}
        queries = [log.cooccurrences(**rules, method=m) for m in ("exact", "dfcp", "mdfcp")]
        return [query.to_pandas() for query in (*queries, queries[0].by_period())]

    cube, events = new_cube(), crowd(0, 300, items=4)
    logged(cube, events)
    alone = results(cube)
    assert counts(alone[0]) == naive.patterns(events, 30, 300, 3)
    monkeypatch.setattr(miner, "EVENTS_PER_PART", 40)
    monkeypatch.setattr(miner, "CANDIDATES_PER_EVENT", 2)
    monkeypatch.setattr(shards, "EVENTS_PER_SHARD", 100)
    with sc.open(cube.info()["path"], cluster=2) as shared:
        for found, expected in zip(results(shared), alone, strict=True):
            pd.testing.assert_frame_equal(found, expected)


def test_tables_follow_new_and_late_events(new_cube, small_chunks):
    cube, events = new_cube(), sorted(crowd(1, 300, items=5))
    query = logged(cube, events[50:150]).cooccurrences(within="20s", period="200s", min_streams=2)
    queries = {"whole": query, "each": query.by_period()}
    for name, own in queries.items():
        own.materialize(name)
    for batch in (events[150::2], events[:50], events[151:200:2], events[201::2]):
        logged(cube, batch)
        cube.refresh()
        for name, own in queries.items():
            assert canonical(cube.sql(f"from {name}")) == canonical(own.to_pandas())
    found = {
        (int((row.period - START).total_seconds()), tuple(row.items)): (row.support, row.repeats)
        for row in queries["each"].to_pandas().itertuples()
    }
    assert found == naive.patterns_by_period(events, 20, 200, 2)


def test_a_refresh_mines_only_the_periods_that_were_touched(new_cube, monkeypatch):
    cube, mined, mine = new_cube(), [], miner.PatternMiner.mine
    log = logged(cube, convoy(3, [0, 1, 2] * 100, every=600))
    log.cooccurrences(**RULES).by_period().materialize("each")

    def watched(self, pieces, since):
        events = sum(piece.rows for piece in pieces)
        mined.append((pd.Timestamp(since, unit="us", tz="UTC") - START, events <= 2 * 6 * 3 + 1))
        return mine(self, pieces, since)

    monkeypatch.setattr(miner.PatternMiner, "mine", watched)
    logged(cube, convoy(3, [0]))
    cube.refresh()
    assert mined == []
    logged(cube, [(20 * 3600 + 50, "s0", "late")])
    cube.refresh()
    assert mined == [(pd.Timedelta("20h"), True), (pd.Timedelta("21h"), True)]


def test_plots(new_cube):
    matplotlib.use("agg")
    log = logged(new_cube(), convoy(3, [2, 0, 1]))
    patterns = log.cooccurrences(**RULES, keep="all")
    axes = patterns.plot(["i02", "i00"])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["s2", "s0", "s1"]
    assert [(line.get_label(), len(line.get_xdata())) for line in axes.lines] == [
        ("i00", 3),
        ("i02", 3),
    ]
    assert log.plot().collections[0].get_array().sum() == 9
    with pytest.raises(sc.StreamCubeError, match="row from 0 to 3"):
        patterns.plot(4)
    matplotlib.pyplot.close("all")


def test_the_plot_of_one_instant_names_every_item(new_cube):
    matplotlib.use("Agg")
    log = logged(new_cube(), [(0, stream, item) for stream in "PQR" for item in ("_a", "b")])
    axes = log.cooccurrences(**RULES).plot()
    assert [text.get_text() for text in axes.get_legend().get_texts()][1:] == ["_a", "b"]
    assert np.ptp(axes.get_xlim()) < 1 / 24


def test_the_command_line(new_cube, tmp_path):
    source, path = new_cube(), new_cube().info()["path"]
    log = logged(source, crowd(2))
    log.to_pandas().to_csv(tmp_path / "log.csv", index=False)

    def run(*words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    roles = ["--stream", "stream", "--item", "item"]
    assert "events accepted" in run("ingest-events", path, "log", tmp_path / "log.csv", *roles)
    flags = "--within 10s --period 1h --min-streams 3 --size 2 --format json"
    text = run("cooccur", path, "log", *flags.split(), "--time", "..2024-03-01 00:15")
    expected = log.sel(slice(None, "2024-03-01 00:15")).cooccurrences(**RULES, size=2).to_pandas()
    assert counts(pd.read_json(io.StringIO(text))) == counts(expected) != {}
