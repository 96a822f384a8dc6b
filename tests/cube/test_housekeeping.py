"""Relabelling, renaming and setting attributes, before anything has expired."""

import re

import numpy as np
import pandas as pd
import pytest

import streamcube as sc
from support import one_series, values

MINUTES = pd.date_range("2024-03-01", periods=6, freq="1min", tz="UTC")


def disks(host="web1", disk="sda", times=MINUTES, **measures):
    return pd.DataFrame({"time": times, "host": host, "disk": disk, **(measures or {"used": 1.0})})


def counts(cube, columns="host, disk"):
    rows = cube.sql(f"select {columns}, count(*) from readings group by all order by all")
    return [[None if pd.isna(cell) else cell for cell in row] for row in rows.values.tolist()]


def names(cube):
    return cube.sql("from series").series.tolist()


@pytest.fixture
def cube(new_cube):
    cube = new_cube(["host"], attributes=["rack"])
    both = pd.concat([disks(used=1.0, free=9.0), disks("web2", used=2.0, free=8.0)])
    cube.ingest(both.assign(rack="r1"), tags=["disk"])
    return cube


def test_a_typo_joins_the_right_series(cube):
    later = MINUTES + pd.Timedelta("5min")  # one of them is there already, and equal
    cube.ingest(disks("wbe1", times=later), tags=["disk"])
    cube["used"].rollup(window="1h", agg="count").materialize("hourly")
    assert cube.relabel(cube.sel(host="wbe1"), host="web1") == 6
    assert names(cube) == ['web1{disk="sda"}', 'web2{disk="sda"}']
    assert cube.sql("select rack, value from hourly order by host").values.tolist() == [
        ["r1", 11],
        ["r1", 6],
    ]
    assert cube.jobs().kind.tolist().count("relabel") == 1


def test_readings_that_would_meet_and_differ_are_refused(cube):
    before = counts(cube)
    with pytest.raises(
        sc.StreamCubeError, match=r"web1\{.*2024-03-01 00:00:00.*(1.0 and 2.0|9.0 and 8.0)"
    ):
        cube.relabel(cube.sel(host="web2"), host="web1")
    assert counts(cube) == before


def test_only_the_views_measures_time_and_values_move(cube):
    view = cube["used"].sel(host="web1", time=slice(MINUTES[4], None))
    assert cube.relabel(view, host="web3") == 2
    assert cube.relabel(cube.sel().where(min=8, max=8), disk="sdb") == 6
    assert counts(cube, "measure, host, disk, rack") == [
        ["free", "web1", "sda", "r1", 6],
        ["free", "web2", "sdb", "r1", 6],
        ["used", "web1", "sda", "r1", 4],
        ["used", "web2", "sda", "r1", 6],
        ["used", "web3", "sda", "r1", 2],
    ]
    assert cube["free"].to_xarray().sizes["series"] == 2
    assert cube.relabel(cube.sel(host="web3", time="2024"), host="web1") == 2
    assert not any("web3" in name for name in names(cube))


def test_tags_come_and_go(cube):
    cube.relabel(cube.sel(host="web1"), disk=None, role='a "b"')
    cube.relabel(cube.sel(host="web2"), disk="")
    assert names(cube) == ['web1{role="a \\"b\\""}', "web2"]


def test_history_without_tags_is_given_those_of_the_live_series(cube):
    cube.ingest(disks(times=MINUTES - pd.Timedelta("1h")).drop(columns="disk"))
    assert cube.relabel(cube["used"].sel(disk=""), disk="sda") == 6
    assert len(values(cube["used"].sel(host="web1", disk="sda"))) == 12
    assert cube.info()["series"] == 2


def test_an_attribute_changes_for_all_time_or_for_some(cube):
    cube["used"].rollup(by="rack", window="1h", agg="sum").materialize("racks")
    assert cube.relabel(cube.sel(host="web1"), rack="r2") == 12
    assert names(cube) == ['web1{disk="sda"}', 'web2{disk="sda"}']
    assert cube.relabel(cube.sel(host="web2", time=slice(MINUTES[4], None)), rack="r2") == 4
    assert cube.sql("select rack, value from racks order by 1").values.tolist() == [
        ["r1", 8],
        ["r2", 10],
    ]
    cube.ingest(
        disks("web2", times=MINUTES[:1] + pd.Timedelta("1h")).assign(rack="r2"), tags=["disk"]
    )
    assert values(cube["used"].sel(host="web2", rack="r2")) == [2, 2, 1]
    cube.relabel(cube.sel(host="web2"), rack="r3")
    assert counts(cube, "host, rack") == [["web1", "r2", 12], ["web2", "r3", 13]]
    assert cube.info()["series"] == 2


def test_stored_queries_follow_a_label_only_if_that_keeps_their_series(cube):
    cube["used"].sel(host="web1").rollup(window="1h").materialize("one")
    cube["used"].sel(exclude={"host": "web1"}).rollup(window="1h").materialize("others")
    cube["used"].sel(rack="r1").rollup(by=[], window="1h", agg="sum").materialize("rack")
    cube.query("select count(*) from readings where host = 'web1' -- 'web1'").materialize("n")
    cube.relabel(cube.sel(host="web1"), host="it's", rack="r2")
    assert [cube.sql(f"from {name}").host.tolist() for name in ("one", "others")] == [
        ["it's"],
        ["web2"],
    ]
    assert cube.sql("from rack").value.tolist() == [12]
    assert cube.sql("from n").values.tolist() == [[12]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.relabel(c.sel()), "Give the new labels"),
        (lambda c: c.relabel("used", host="a"), "takes a view"),
        (lambda c: c.relabel(c.sel().diff(), host="a"), "Select the readings themselves"),
        (lambda c: c.relabel(c.sel(), measure="a"), r"use cube.rename\(\)"),
        (lambda c: c.relabel(c.sel(), Host="a"), "'host'"),
        (lambda c: c.relabel(c.sel(), host=["a"]), "one label"),
        (lambda c: c.relabel(c.sel(host="web1"), host="x" * 5000), "the limit is"),
        (lambda c: c.relabel(c["used"], rack=None), "cannot be without"),
        (lambda c: c.rename("usde", "a"), "'used'"),
        (lambda c: c.rename("used", ""), "name of one measure"),
        (lambda c: c.rename("used", "free"), "would meet"),
        (lambda c: c.set_attributes(3), "takes a table"),
        (lambda c: c.set_attributes({"rack": ["r1"]}), "none says which series"),
        (lambda c: c.set_attributes({"host": ["web1"], "Disk": ["a"]}), "no attribute"),
        (lambda c: c.set_attributes({"host": ["web1"], "value": ["a"]}), "cannot be called"),
        (lambda c: c.set_attributes({"host": ["web1"] * 2, "os": ["a", "b"]}), "both os='a' and"),
        (lambda c: c.alter(), "one or more"),
        (lambda c: c.alter(keep_raw="soon"), "keep_raw"),
        (lambda c: c.declare("used", kind="gage"), "gauge"),
    ],
)
def test_a_slip_changes_nothing(cube, call, message):
    before = counts(cube, "measure, host, disk, rack"), cube.info()["attributes"]
    with pytest.raises(sc.StreamCubeError, match=message):
        call(cube)
    assert (counts(cube, "measure, host, disk, rack"), cube.info()["attributes"]) == before


def test_a_renamed_measure_keeps_its_tables_and_declaration(cube):
    cube.declare("used", kind="amount", unit="GB")
    cube["used"].rollup(window="1h", agg="sum").materialize("named")
    cube[re.compile("u.*")].rollup(window="1h", agg="sum").materialize("matched")
    cube[re.compile("f.*")].rollup(window="1h", agg="sum").materialize("gaining")
    cube.query("select sum(value) from readings where measure in ('used')").materialize("total")
    cube.ingest(disks(times=MINUTES[:1] + pd.Timedelta("10min")), tags=["disk"])
    cube.rename("used", "full")
    info = cube.info()
    assert (info["measures"], info["units"]) == (["free", "full"], {"full": "GB"})
    for name in ("named", "matched", "gaining"):
        assert cube.sql(f"from {name} where measure <> 'free' order by host")[
            ["measure", "value"]
        ].values.tolist() == [["full", 7], ["full", 12]]
    assert cube.sql("from total").values.tolist() == [[19]]
    assert "cuboid" in cube["full"].rollup(window="1d").explain()


def test_sql_that_cannot_follow_a_measure_is_named(cube):
    cube.query("select count(*) from readings where upper(measure) = upper('used')").materialize(
        "odd"
    )
    with pytest.raises(sc.StreamCubeError, match="table 'odd'"):
        cube.rename("used", "full")
    assert "used" in cube


def test_renaming_onto_a_measure_joins_their_histories(cube, small_chunks):
    times = pd.date_range(MINUTES[3], periods=200, freq="1min")
    cube.ingest(
        pd.concat([disks(times=times, taken=1.0), disks("new", times=times, taken=3.0)]),
        tags=["disk"],
    )
    cube["taken"].rollup(by=[], window="1d", agg="sum").materialize("total")
    cube.rename("taken", "used")
    assert cube.info()["measures"] == ["free", "used"]
    assert cube.sql("select measure, value from total").values.tolist() == [
        ["used", 203 + 12 + 600]
    ]
    assert values(cube["used"].rollup(by=[], window="1d", agg="count", accuracy=1)) == [409]


def test_attributes_are_added_corrected_and_given_to_later_series(cube, tmp_path):
    cube["used"].rollup(window="1h").materialize("hourly")
    path = tmp_path / "hosts.csv"
    path.write_text("Host,rack,os\nweb1,r7,linux\nweb2,,bsd\nweb9,r9,\n")
    with pytest.warns(UserWarning, match="No series matches 1 row.*host='web9'"):
        assert cube.set_attributes(path) == 2
    assert cube.info()["attributes"] == ["rack", "os"]
    assert cube.sql("select rack, os from hourly order by host").values.tolist() == [
        ["r7", "linux"],
        ["r1", "bsd"],
    ]
    assert cube.set_attributes(pd.DataFrame({"host": ["web1"], "disk": ["sda"], "os": ["nt"]})) == 1
    cube.ingest(pd.concat([disks(disk="sdb"), disks("web9")]), tags=["disk"])
    cube.ingest(disks("web2", "sdb").assign(os="own"), tags=["disk"])
    assert [row[:4] for row in counts(cube, "host, disk, rack, os")] == [
        ["web1", "sda", "r7", "nt"],
        ["web1", "sdb", "r7", "linux"],
        ["web2", "sda", "r1", "bsd"],
        ["web2", "sdb", None, "own"],
        ["web9", "sda", "r9", None],
    ]
    cube.relabel(cube.sel(host="web2", disk="sdb"), host="web9")
    assert cube.sql("select distinct rack from series where host = 'web9'").rack.tolist() == ["r9"]


def test_an_ingest_that_is_under_way_meets_a_new_attribute(tmp_path):
    with (
        sc.create(tmp_path / "c", levels=["sensor"], unit="1min") as cube,
        sc.open(tmp_path / "c") as other,
    ):
        cube.ingest(one_series(("00:00", 1)))
        (tmp_path / "b.csv").write_text("time,value\n2024-03-01 00:01,2\n")

        def labels(path):
            with pytest.warns(UserWarning, match="No series matches"):
                other.set_attributes({"sensor": ["a", "b"], "wing": ["east", "west"]})
            return {"sensor": "b"}

        cube.ingest(tmp_path / "b.csv", labels=labels)
        assert counts(cube, "sensor, wing") == [["a", "east", 1], ["b", "west", 1]]


def test_rules_run_on_and_repeat_no_alert(cube):
    since = {"since": MINUTES[0]}
    cube.add_rule("cells", on=cube["used"].sel(host="web2"), where="value > 1.5", **since)
    cube.add_rule("columns", on=cube.sel(), where="USED > 1.5 and free > 0", **since)
    cube.add_rule(
        "sql", on=cube.query("from readings where measure = 'used'"), where="value > 1.5", **since
    )
    cube.add_rule("chained", on="cells", **since)
    cube.refresh()
    assert len(cube.sql("from alerts")) == 4
    cube.relabel(cube.sel(host="web2"), host="db")
    cube.rename("used", "in use")
    later = disks("db", times=MINUTES + pd.Timedelta("6min"), **{"in use": 2.0, "free": 8.0})
    cube.ingest(later, tags=["disk"])
    cube.refresh()
    alerts = cube.sql("from alerts")
    assert len(alerts) == 4
    assert all(name.startswith("db") for name in alerts.series)
    assert (alerts.end_time > MINUTES[-1]).all()
    assert cube.info()["rules"]["columns"]["where"] == '"in use" > 1.5 and free > 0'


def test_settings_and_declarations(cube):
    cube.alter(keep_raw="30d", lateness=pd.Timedelta("5min"))
    cube.alter(keep_raw=None, keep_synopses="1y")
    cube.declare("used", rollover=np.int64(100))
    info = cube.info()
    assert (info["lateness"], info["keep_raw"], info["keep_synopses"]) == ("5min", None, "1y")
    assert info["kinds"]["used"] == "counter"
    assert {"alter", "declare"} <= set(cube.jobs().kind)


def test_an_alert_stays_with_the_measure_that_did_not_move(cube):
    cube.add_rule("low", on=cube.sel(), where="measure = 'free' and value < 9", since=MINUTES[0])
    cube.refresh()
    cube.relabel(cube["used"].sel(host="web2"), host="db")
    cube.ingest(disks("web2", times=MINUTES + pd.Timedelta("6min"), free=8.0), tags=["disk"])
    cube.refresh()
    assert cube.sql("from alerts").series.tolist() == ['web2{disk="sda"}']


def test_a_look_up_table_is_read_as_text_and_whole(cube, tmp_path):
    cube.set_attributes(pd.DataFrame({"host": ["web1", "web2"], "u": [7, None]}).set_index("host"))
    (path := tmp_path / "ragged.csv").write_text("host,os\nweb1,007\nweb2,bsd,13,x\n")
    with pytest.raises(sc.StreamCubeError):
        cube.set_attributes(path)
    path.write_text("host,os\nweb1,007\n")
    cube.set_attributes(path)
    assert counts(cube, "u, os") == [["7", "007", 12], [None, None, 12]]
