"""The commands that correct a cube."""

from pathlib import Path

import httpx
import pandas as pd
import pytest

import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings


@pytest.fixture(params=["folder", "service"])
def where(request, building):
    if request.param == "folder":
        yield "b.cube"
    else:
        with serving(building, Settings(port=0)) as url:
            yield url


def test_relabel_and_rename(cli, building, where):
    going = len(building["heat"].sel(room="a", floor="4").to_pandas())
    for unclear in ("--to room=x", "--sel room=a", "--all --to room", "--all --to a=1 --to a=2"):
        cli(f"relabel {where} {unclear}", code=2)
    said = cli(f"relabel {where} heat --sel room=a,floor=4 --to room=x,y --to probe=a=b").stdout
    assert said == f"{going:,} readings relabelled\n"
    assert '4/x,y{probe="a=b"}' in building.sql("from series").series.tolist()
    cli(f"relabel {where} --all --to probe=")
    cli(f"rename {where} heat warmth")
    assert len(building["warmth"].sel(room="x,y").to_pandas()) == going
    assert "4/x,y" in building.sql("from series").series.tolist()
    assert "would meet" in cli(f"rename {where} warmth co2", code=1).stderr


def test_set_attributes_declare_and_alter(cli, building, where):
    Path("rooms.csv").write_text("room;use\na;office\nq;store\n")
    result = cli(f"set-attributes {where} rooms.csv")
    assert result.stdout == "2 series changed\n"
    assert "room='q'" in result.stderr
    cli(f"declare {where} heat --kind state --unit °C")
    cli(f"alter {where} --keep-raw 30d --keep-synopses 1y --lateness 2min")
    cli(f"alter {where} --keep-synopses forever")
    for idle in (f"alter {where}", f"declare {where} heat"):
        cli(idle, code=2)
    info = building.info()
    assert (info["attributes"], info["kinds"]["heat"]) == (["wing", "use"], "state")
    assert (info["lateness"], info["keep_raw"], info["keep_synopses"]) == ("2min", "30d", None)
    assert {"set_attributes", "declare", "alter"} <= set(building.jobs().kind)


def test_a_running_service_takes_up_what_another_process_changed(cli, building):
    def send(labels, minute):
        line = f"heat,floor=4,{labels} value=1 {1709400000 + 60 * minute}"
        httpx.post(
            f"{url}/api/v2/write?precision=s", content=line, trust_env=False
        ).raise_for_status()

    with serving(building, Settings(port=0)) as url, sc.open(url) as remote:
        send("room=x", 0)
        Path("rooms.csv").write_text("room,use\nx,office\ny,store\n")
        cli("set-attributes b.cube rooms.csv")
        for labels in ("room=x", "room=y", "room=z,use=lab"):
            send(labels, 1)
        cli("relabel b.cube --sel room=z --to room=w")
        send("room=z,use=lab", 2)
        remote.ingest(
            pd.DataFrame(
                {"time": ["2024-03-03"], "floor": 4, "room": "v", "use": "hall", "heat": 1}
            )
        )
        rows = remote.sql("select room, use, count(*) from readings where room > 'c' group by all")
    assert sorted(rows.values.tolist()) == [
        ["v", "hall", 1], ["w", "lab", 1], ["x", "office", 2], ["y", "store", 1], ["z", "lab", 1]
    ]  # fmt: skip
