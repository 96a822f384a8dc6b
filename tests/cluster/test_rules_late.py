"""Gaps, late readings and strays: every episode has exactly one alert, however the input comes."""

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from naive import rules as naive
from streamcube.cluster.rules import ledger
from streamcube.cluster.rules.restarts import Restart
from streamcube.cluster.runner import Runner
from streamcube.cluster.work_queue import WorkQueue

START = pd.Timestamp("2024-03-01", tz="UTC")
MINUTE = pd.Timedelta("1min")


def rows(sensor, values):
    """From a dict by minute."""
    times = START + MINUTE * np.array(list(values))
    return pd.DataFrame({"time": times, "sensor": sensor, "x": np.array([*values.values()], float)})


def send(cube, sensor, values):
    cube.ingest(rows(sensor, values))
    cube.refresh()


def steady(value, *span):
    return dict.fromkeys(range(*span), value)


def cells(frame, *columns):
    times = ((frame[name] - START) // MINUTE for name in ("time", "end_time"))
    return sorted(zip(frame["series"], *times, *(frame[name] for name in columns), strict=True))


def alerts(cube, rule="high"):
    return cells(cube.sql(f"from alerts where rule = '{rule}'"), "status")


@pytest.fixture
def cube(new_cube):
    cube = new_cube()
    cube.ingest(pd.concat([rows(sensor, steady(1, -10, 0)) for sensor in "abc"]))
    return cube


def watch(cube, where="value > 5", **options):
    cube.add_rule("high", on=cube["x"], where=where, **options)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_reading_far_ahead_blinds_no_rule(cube, is_first, is_deleted):
    if not is_first:
        watch(cube)
    send(cube, "b", {180: 1})
    if is_first:
        watch(cube)
    if is_deleted:
        cube.delete(cube["x"].sel(time=slice(START + 100 * MINUTE, None)))
    for minute, value in enumerate([1, 9, 9]):
        send(cube, "a", {minute: value})
    assert [(s, time, status) for s, time, _, status in alerts(cube)] == [("a", 1, "firing")]


def test_a_reading_far_ahead_makes_nothing_look_silent(new_cube, monkeypatch):
    cube, clock = new_cube(), [pd.Timestamp("2025-01-01").value]
    monkeypatch.setattr("time.time_ns", lambda: clock[0])
    noise = iter(np.random.default_rng(0).normal(size=2000))
    cube.ingest(pd.concat([rows(s, {m: next(noise) for m in range(-300, 0)}) for s in "abc"]))
    cube.add_rule("stopped", on={"silence": "5min"})
    cube.add_rule("missing", on={"silence": "5min", "by": "series"})
    cube.add_rule("broken", on=cube["x"].anomalies(method="health"))
    send(cube, "b", {180: 1})
    for minute in range(0, 12, 2):
        clock[0] += 2 * MINUTE.value
        cube.ingest(pd.concat([rows(s, {minute: next(noise), minute + 1: 0.1}) for s in "abc"]))
        cube.refresh()
    assert cube.sql("from alerts").empty


def test_a_feed_that_runs_behind_fires_once_and_keeps_firing(cube):
    watch(cube)
    send(cube, "a", steady(1, 0, 8))
    for minute in range(12):
        cube.ingest(rows("a", {minute + 8: 1}))
        send(cube, "b", {minute: 9})
        assert alerts(cube) == [("b", 0, minute, "firing")]
    send(cube, "a", steady(1, 20, 30))
    assert alerts(cube) == [("b", 0, 11, "resolved")]


def test_backlogs_that_are_replayed_in_turn(cube):
    watch(cube)
    for sensor, values in zip("abc", ([1, 1, 1], [9, 1, 1], [1, 1, 1]), strict=True):
        send(cube, sensor, dict(enumerate(values)))
    assert alerts(cube) == [("b", 0, 0, "resolved")]


@pytest.mark.parametrize(
    "values, options, expected",
    [
        (steady(9, 0, 4) | steady(9, 5, 9), {}, [(0, 8)]),
        (steady(9, 0, 61, 5), {}, [(0, 60)]),
        (steady(9, 0, 61, 5), {"hold": "15min"}, [(0, 60)]),
        (steady(9, 0, 6, 5) | {10: 1}, {"hold": "15min"}, []),
        (steady(9, 0, 3) | steady(9, 20, 23), {}, [(0, 2), (20, 22)]),
        (steady(9, 0, 3) | steady(9, 20, 23), {"stale": "30min"}, [(0, 22)]),
        (dict(enumerate([8, 4.5, 8, 4.5, 8, 1])), {"clear_when": "value < 4"}, [(0, 4)]),
        (dict(enumerate([8, 4.5, 8, 3, 4.5, 8])), {"clear_when": "value < 4"}, [(0, 2), (5, 5)]),
    ],
)
def test_a_gap_is_not_false(cube, values, options, expected):
    watch(cube, **options)
    for minute, value in values.items():
        send(cube, "a", {minute: value})
    send(cube, "b", steady(1, 0, 100))
    assert alerts(cube) == [("a", *span, "resolved") for span in expected]


def test_a_slow_sensor_has_its_own_interval(cube):
    watch(cube)
    for hour in range(5):
        send(cube, "slow", {60 * hour: 9})
        send(cube, "a", steady(1, 60 * hour, 60 * hour + 59))
    assert alerts(cube) == [("slow", 0, 240, "firing")]
    send(cube, "a", steady(1, 400, 425))
    assert alerts(cube) == [("slow", 0, 240, "resolved")]


def test_each_measure_keeps_its_own_verdict(cube):
    cube.ingest(rows("a", steady(9, 0, 30, 5)).rename(columns={"x": "y"}))
    cube.ingest(rows("a", steady(7, 0, 30)))
    for where in ("measure = 'y' and value > 5", "x > 5 and y > 5"):
        assert cells(cube.try_rule(on=cube.sel(), where=where)) == [("a", 0, 25)]


def test_history_from_before_a_rule_pages_nobody(cube):
    watch(cube)
    send(cube, "a", steady(9, -500, -20))
    assert alerts(cube) == []


def test_late_readings_join_split_and_remove_but_alerts_stay(cube):
    watch(cube)
    cube.add_rule("next", on="high")
    send(cube, "a", steady(9, 5, 10) | steady(9, 30, 35) | {35: 1, 36: 1})
    send(cube, "a", steady(9, 2, 30))
    assert alerts(cube) == [("a", 2, 9, "resolved"), ("a", 30, 34, "resolved")]
    send(cube, "a", {15: 1, 22: 1})
    assert [alert[1:3] for alert in alerts(cube)] == [(2, 14), (16, 21), (23, 34)]
    send(cube, "a", steady(1, 16, 22))
    send(cube, "a", {18: 9})
    assert [alert[1:3] for alert in alerts(cube)] == [(2, 14), (16, 18), (23, 34)]
    assert len(alerts(cube, "next")) == 3
    assert ((cube.events("high").to_pandas().time - START) // MINUTE).tolist() == [2, 16, 23]


def test_a_counters_dip_raises_no_alert(cube):
    cube.add_rule("high", on=cube["x"].increase(), where="value > 100")
    for minute, value in enumerate([1160, 1161, 1113, 1164, 1165]):
        send(cube, "meter", {minute: value})
    assert alerts(cube) == []


def test_silence_of_each_series(cube, monkeypatch, run_due):
    clock = [pd.Timestamp("2025-01-01").value]
    monkeypatch.setattr("time.time_ns", lambda: clock[0])
    cube.add_rule("high", on={"silence": "5min", "by": "sensor", "measures": "x"})
    states = []
    for minute, sensors in enumerate(["abc", "ab", "ab", "a", "ac", "", "", "abc"]):
        clock[0] += 3 * MINUTE.value
        for sensor in sensors:
            cube.ingest(rows(sensor, {3 * minute - 8 * (sensor == "a") + 8: 1}))
        assert run_due(cube) == []
        states.append("".join(sorted(cube.sql("from alerts where status = 'firing'").series)))
    assert states == ["", "", "c", "c", "b", "b", "abc", ""]
    assert cube.alerts().series.tolist() == ["c", "b", "a", "c"]


@pytest.fixture
def set_clock(monkeypatch):
    """To a minute of the readings' own time."""

    def set_to(minute):
        monkeypatch.setattr("time.time_ns", lambda: (START + minute * MINUTE).value)

    return set_to


def firing(cube):
    found = cube.sql("from alerts where status = 'firing' order by rule, series")
    return (found.rule + " " + found.series).tolist()


@pytest.mark.parametrize("clock, ahead", [(0, 4), (10_000, 180)], ids=["live", "replayed"])
def test_a_fast_clock_neither_hides_nor_feigns_silence(cube, set_clock, clock, ahead):
    set_clock(clock)
    cube.add_rule("quiet", on={"silence": "3min", "by": "series"})
    states = []
    for minute in range(8):
        set_clock(clock + minute)
        fast = rows("c", {minute + ahead: 1})[: int(minute < 4)]
        cube.ingest(pd.concat([rows("a", {minute: 1}), rows("b", {minute: 1}), fast]))
        cube.refresh()
        states.append(firing(cube))
    assert states == [[]] * 6 + [["quiet c"]] * 2


def test_an_edit_is_no_sign_of_life(cube, set_clock):
    set_clock(0)
    cube.add_rule("feed", on={"silence": "2min"})
    cube.add_rule("quiet", on={"silence": "4min", "by": "series"})
    set_clock(3)
    cube.refresh()
    cube.relabel(cube.sel(sensor="a"), sensor="z")
    cube.delete(cube.sel(sensor="b"))
    set_clock(4)
    cube.refresh()
    assert firing(cube) == ["feed total", "quiet c", "quiet z"]
    cube.delete(cube.sel(sensor="c"))
    send(cube, "z", {4: 1})
    assert firing(cube) == [] and len(cube.alerts()) == 3


def test_senders_get_time_to_replay_their_backlogs_after_a_restart(cube, set_clock):
    def serve(sensor, values):
        cube.ingest(rows(sensor, values))
        for item in queue.due():
            if item.key[0] == "rules":
                assert item.work(Runner(cube._engine.workers)) == []
        return firing(cube)

    set_clock(1)
    watch(cube)
    cube.add_rule("quiet", on={"silence": "5min", "by": "series"})
    for sensor in "abc":
        send(cube, sensor, {0: 9, 1: 9})
    set_clock(20)
    queue = WorkQueue(cube._engine, Restart.of(cube._store))
    assert serve("b", {2: 9}) == ["high a", "high b", "high c"]
    assert serve("a", steady(1, 2, 21)) == ["high b", "high c"]
    assert serve("b", steady(9, 3, 21)) == ["high b", "high c"]
    set_clock(22)
    assert serve("a", {22: 1}) == ["high b", "quiet c"]


def made_up(random):
    """For each sensor, values by minute: at its own pace, with outages."""
    sensors = {}
    for sensor, pace in zip("abcd", (1, 1, 4, 9), strict=True):
        minutes = np.cumsum(random.choice([pace, 2 * pace, 12], 150, p=[0.8, 0.14, 0.06]))
        levels = random.choice([1, 4, 9], 150, p=[0.3, 0.2, 0.5]).repeat(random.integers(1, 4, 150))
        sensors[sensor] = {m: v for m, v in zip(minutes.tolist(), levels.tolist()) if m < 150}  # noqa: B905
    return sensors


def twin(sensors, hold, clear, stale, clear_when):
    words = {9: "true", 4: "uncleared" if clear_when else "false", 1: "false"}
    return sorted(
        (sensor, *alert)
        for sensor, values in sensors.items()
        for alert in naive.alerts_across_gaps(
            {m: words[v] for m, v in values.items()}, hold, clear, stale
        )
    )


@pytest.mark.parametrize("seed", range(2))
def test_every_episode_has_exactly_one_alert(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "cube"
    rules = {
        f"r{number}": (hold, clear, stale, clear_when)
        for number, (hold, clear, stale, clear_when) in enumerate(
            [(1, 1, None, None), (6, 1, None, None), (3, 5, 2, None), (4, 3, None, "value < 3")]
        )
    }
    sensors = made_up(random)
    frame = pd.concat(
        [rows(sensor, values) for sensor, values in sensors.items()], ignore_index=True
    )
    delay = random.choice([0, 3, 40], len(frame), p=[0.7, 0.2, 0.1]) + 15 * (frame.sensor == "b")
    turn = ((frame.time - START) // MINUTE + delay) // 9
    wrong = frame.sample(frac=0.05, random_state=seed).assign(x=lambda own: 10 - own.x)
    with sc.create(path, levels=["sensor"], unit="1min") as cube:
        for name, (hold, clear, stale, clear_when) in rules.items():
            durations = {"hold": hold, "clear": clear, "stale": stale}
            options = {key: f"{value}min" for key, value in durations.items() if value}
            cube.add_rule(
                name,
                on=cube.sel(),
                where="value > 5",
                clear_when=clear_when,
                since=START,
                **options,
            )
    for number in range(turn.max() + 3):
        with sc.open(path) as cube:
            stray = rows("stray", {100 + 10 * number: 1})[: int(number == 4)]
            again = frame[turn < number].sample(frac=0.02, random_state=number)
            early = wrong[turn[wrong.index] == number + 2]
            if len(batch := pd.concat([frame[turn == number], again, early, stray])):
                cube.ingest(batch)
            cube.refresh()
    with sc.open(path) as cube:
        send(cube, "clock", {152: 1})
        for name, options in rules.items():
            expected, raised = twin(sensors, *options), alerts(cube, name)
            current = cube._store.select(
                "select series, time, end_time, is_open, alert from episodes"
                " where rule = ? and is_current and alert not null order by 1, 2",
                name,
            )
            minutes = [
                (s, *((t * 1000 - START.value) // MINUTE.value for t in ends))
                for s, *ends, _, _ in current
            ]
            assert minutes == [alert[:3] for alert in expected]
            assert len({row[-1] for row in current}) == len(expected)
            for sensor, first, last, ended in expected:
                own = [a for a in raised if a[0] == sensor and a[1] <= last and a[2] >= first]
                assert own and (ended <= 152 or any(a[3] == "firing" for a in own))
            hold, clear, stale, clear_when = options
            tried = cube.try_rule(
                on=cube.sel(),
                where="value > 5",
                hold=f"{hold}min",
                clear=f"{clear}min",
                stale=stale and f"{stale}min",
                clear_when=clear_when,
            )
            assert cells(tried) == [alert[:3] for alert in expected]


def test_an_alert_that_never_ends_brings_in_no_other_series_past(new_cube, monkeypatch):
    times = pd.date_range("2024-03-01", periods=404, freq="1min")
    readings = pd.DataFrame({"stuck": 1.0, "flapping": [1.0, 1.0, 0.0, 0.0] * 101}, times)
    cube = new_cube(["sensor"])
    cube.ingest(readings[:400], columns="sensor")
    cube.add_rule("high", on=cube["value"], where="value > 0", since=times[0])
    cube.add_rule("next", on="high", since=times[0])
    cube.refresh()

    loaded, read = [], ledger.read_episodes
    monkeypatch.setattr(
        ledger, "read_episodes", lambda *given: loaded.append(read(*given)) or loaded[-1]
    )
    cube.ingest(readings[400:], columns="sensor")
    cube.refresh()
    assert max(map(len, loaded)) < 10
    assert cube.alerts().groupby("rule").size().to_dict() == {"high": 102, "next": 102}
