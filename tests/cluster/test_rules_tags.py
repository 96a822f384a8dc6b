"""Rules on tagged series: whom an alert is about, and with which labels."""

import re

import pytest

import hosts
import streamcube as sc
from hosts import LEVELS, MINUTE, ODD, ODD_DISK, START, load, raised

WEB1 = {"job": "node", "instance": "web1"}
IDLE = WEB1 | {"cpu": "0", "mode": "idle"}
USER = WEB1 | {"cpu": "1", "mode": "user"}
SSD = WEB1 | {"mount": ODD, "kind": "ssd"}


@pytest.fixture
def frame():
    frame = hosts.readings(260)
    for labels, minute in ((IDLE, 200), (USER, 202), (SSD, 220)):
        frame = raised(frame, f"name == {hosts.name(labels)!r}", minute, minute + 4)
    return frame


@pytest.fixture
def cube(new_cube, frame):
    return load(new_cube(LEVELS), frame)


def sent(cube, name="rule", **rule):
    """What an action is given."""
    alerts = []
    cube.add_rule(name, **rule, then=alerts.append, since=START)
    cube.refresh()
    cube.drop(name)
    return alerts


def labels(cube, **rule):
    return {alert["series"]: alert["labels"] for alert in sent(cube, **rule)}


def named(*series, levels=LEVELS):
    return {hosts.name(own, levels): own for own in series}


@pytest.mark.parametrize("levels", [LEVELS, []])
def test_each_tagged_series_has_its_own_alert_and_labels(new_cube, frame, levels):
    cube, expected = load(new_cube(levels), frame), named(IDLE, USER, SSD, levels=levels)
    cube.add_rule("hot", on=cube.sel(), where="value > 40", since=START)
    cube.sel().anomalies().materialize("found")
    sources = {
        "view": {"on": cube.sel(), "where": "value > 40"},
        "miner": {"on": cube.sel().anomalies()},
        "readings": {"on": "readings", "where": "value > 40"},
        "table": {"on": cube.query("from found")},
        "chain": {"on": "hot"},
        "log": {"on": cube.events("hot")},
    }
    for name, rule in sources.items():
        assert labels(cube, name=f"of_{name}", **rule) == expected, name


def test_a_condition_names_tags(cube):
    (alert,) = sent(cube, on=cube.sel(), where="value > 40 and mode = 'user'")
    assert alert["labels"] == USER and "mount" not in alert["row"]
    by_measure = labels(cube, name="b", on=cube[re.compile("d.*|l.*")], where="disk > 40")
    assert by_measure == named(SSD)
    cube.add_rule("hot", on=cube.sel(), where="value > 40", since=START)
    assert labels(cube, name="c", on="hot", where="kind is null and cpu = '0'") == named(IDLE)


def test_rolled_up_alerts_have_the_labels_that_are_left(cube):
    busy, idle = cube["busy"], WEB1 | {"mode": "idle"}
    for place, (rollup, name) in enumerate(
        [({"over": "cpu"}, hosts.name(idle)), ({"by": ["instance", "mode"]}, "node/web1/idle")]
    ):
        view = busy.rollup(**rollup)
        assert labels(cube, name=f"v{place}", on=view, where="value > 30")[name] == idle
        assert labels(cube, name=f"a{place}", on=view.anomalies())[name] == idle
    by_mode = labels(cube, on=busy.rollup(by="mode", agg="max"), where="value > 40")
    assert by_mode == {"idle": {"mode": "idle"}, "user": {"mode": "user"}}


def test_several_series_have_the_labels_that_they_share(cube):
    early = cube.sel(time=slice(None, START + 100 * MINUTE))
    pairs = early.sel(instance="web1").correlations(threshold=0.5, test="none")
    found = labels(cube, on=pairs)
    assert found[f'{ODD_DISK}/disk & node/web1{{mount="/"}}/disk'] == WEB1
    other = hosts.name(IDLE | {"cpu": "1"})
    assert found[f"{hosts.name(IDLE)}/busy & {other}/busy"] == WEB1 | {"mode": "idle"}
    groups = labels(cube, name="g", on=early.correlations(threshold=0.5, test="none").groups())
    assert sorted(own["instance"] for own in groups.values()) == hosts.INSTANCES


def test_patterns_match_by_a_tag(new_cube, frame):
    other = {"job": "node", "instance": "web2", "cpu": "1", "mode": "idle"}
    frame = raised(frame, f"name == {hosts.name(other)!r}", 203, 205, by=-30)
    cube = load(new_cube(LEVELS), frame)
    cube.add_rule("high", on=cube.sel(), where="value > 40", since=START)
    cube.add_rule("low", on=cube["busy"].anomalies(), where="kind = 'low'", since=START)
    both = {"all": ["high", "low"], "within": "1min"}
    assert labels(cube, on=both | {"by": "mode"}) == {"idle": {"mode": "idle"}}
    by_cpu = labels(cube, name="b", on=both | {"by": ["job", "cpu"]})
    assert by_cpu == {"node/1": {"job": "node", "cpu": "1"}}
    assert labels(cube, name="c", on=both | {"by": ["mode", "cpu"]}) == {}
    cube.add_rule("loads", on=cube["load"], where="value > 40")
    with pytest.raises(sc.StreamCubeError, match="no 'mode' to match by"):
        cube.add_rule("d", on={"all": ["loads", "low"], "within": "1min", "by": "mode"})


def test_tags_may_be_called_as_columns_are(new_cube, frame):
    names = {"cpu": "region", "mode": "id", "mount": "value_", "kind": "series"}
    cube = load(new_cube(LEVELS), frame.rename(columns=names))
    own = [{names.get(k, k): v for k, v in series.items()} for series in (IDLE, USER, SSD)]
    cube.add_rule("hot", on=cube.sel(), where="value > 40", since=START)
    assert labels(cube, on="readings", where="value > 40") == named(*own)
    assert labels(cube, name="b", on=cube.sel().anomalies()) == named(*own)
    chained = labels(
        cube, name="c", on="hot", where="id > 0 and tag_id = 'user' or tag_series > ''"
    )
    assert chained == named(*own[1:])


def test_sql_is_named_by_the_labels_in_its_rows(cube):
    text = "select time, instance, mode, max(value) as cpu from readings group by all"
    assert labels(cube, on=cube.query(text), where="cpu > 40") == {
        'web1{mode="idle"}': {"instance": "web1", "mode": "idle"},
        'web1{mode="user"}': {"instance": "web1", "mode": "user"},
        "web1": {"instance": "web1"},
    }


def test_a_view_of_many_measures_is_judged_by_value_or_by_name(new_cube):
    members = [(f"m{number}", WEB1 | {"unit": str(number)}) for number in range(40)]
    frame = raised(hosts.readings(10, members=members), "measure == 'm37'", 3, 4)
    cube, expected = load(new_cube(LEVELS), frame), named(members[37][1])
    assert labels(cube, on=cube.sel(), where="value > 40") == expected
    assert labels(cube, name="b", on=cube.sel(), where="M37 > 40 or m2 > 40") == expected
    with pytest.raises(sc.StreamCubeError, match="m99"):
        cube.add_rule("c", on=cube.sel(), where="m99 > 40")
