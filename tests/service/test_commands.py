"""Each command does what the library's call does."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest

import streamcube as sc

QUERIES = {
    "": lambda c: c.sel(),
    "heat,co2 --by floor": lambda c: c[["heat", "co2"]].rollup(by="floor"),
    "co2 heat --by total": lambda c: c[["co2", "heat"]].rollup(by=[]),
    "heat --by wing --by floor": lambda c: c["heat"].rollup(by=["wing", "floor"]),
    "heat --sel room=a,b,floor=4": lambda c: c["heat"].sel(room=["a", "b"], floor="4"),
    "heat --sel room=a --sel room=c": lambda c: c["heat"].sel(room=["a", "c"]),
    "heat --exclude wing=east": lambda c: c["heat"].sel(exclude={"wing": "east"}),
    "heat --time 2024-03-01T03": lambda c: c["heat"].sel(time="2024-03-01 03"),
    "heat --time ..2024-03-01T00:10": lambda c: c["heat"].sel(time=slice("2024-03-01 00:10")),
    "heat --time '2024-03-01 08:30..'": lambda c: c["heat"].sel(slice("2024-03-01 08:30", None)),
    "heat --min 19 --max 21": lambda c: c["heat"].where(19, 21),
    "heat --window 1h --step 30min": lambda c: c["heat"].rollup(window="1h", step="30min"),
    "heat --window 1h,2h": lambda c: c["heat"].rollup(window=["1h", "2h"]),
    "heat --window landmark --agg p95": lambda c: c["heat"].rollup(window="landmark", agg="p95"),
    "heat --accuracy 2": lambda c: c["heat"].rollup(accuracy=2),
    "heat --accuracy 1,exact": lambda c: c["heat"].rollup(accuracy=[1, "exact"]),
    "heat --window 1h --max-error 9": lambda c: c["heat"].rollup(window="1h", max_error=9),
    "heat --by floor --across sum": lambda c: c["heat"].rollup(by="floor", across="sum"),
    "--diff heat": lambda c: c["heat"].diff(),
    "heat --diff-periods 3": lambda c: c["heat"].diff(3),
    "heat --diff-kind log": lambda c: c["heat"].diff(kind="log"),
    "heat --diff --fill 2 --compact": lambda c: c["heat"].compact().fill(2).diff(),
    "heat --coefficients 2": lambda c: c["heat"].coefficients(2),
}


def stored(cli, cube="c.cube"):
    text = "select strftime(time, '%m-%d %H:%M') as t, * exclude (time) from readings order by all"
    rows = json.loads(cli(f"sql {cube} --format json", text).stdout)
    return [" ".join(map(str, row.values())) for row in rows]


def test_query_flags_mean_the_librarys_arguments(cli, building):
    for flags, view in QUERIES.items():
        written = cli(f"query b.cube {flags} --format parquet").stdout_bytes
        expected = view(building).to_pandas()
        assert len(expected), flags
        pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(written)), expected, obj=flags)


def test_empty_adds_the_gaps(cli, building):
    assert len(cli("query b.cube heat --empty --format csv").stdout.splitlines()) == 1 + 600 * 6


def test_worker_processes_give_the_same_answer(cli, building):
    line = "query b.cube heat --by floor --window 1h --format csv"
    assert cli(f"{line} --cluster 1").stdout == cli(line).stdout


def test_create_passes_on_every_setting(cli):
    cli(
        "create c.cube --levels a,b --levels c --unit 5s --timezone Asia/Tokyo --attributes d "
        "--max-accuracy 7 --no-baseline --lateness 1min --keep-raw 2d"
    )
    expected = {
        "levels": ["a", "b", "c"],
        "unit": "5s",
        "timezone": "Asia/Tokyo",
        "attributes": ["d"],
        "max_accuracy": 7,
        "baseline": False,
        "lateness": "1min",
        "keep_raw": "2d",
        "readings": 0,
    }
    assert expected.items() <= json.loads(cli("info c.cube --format json").stdout).items()
    assert "a, b, c" in cli("info c.cube").stdout
    assert pd.read_csv(io.StringIO(cli("info c.cube --format csv").stdout))["unit"].item() == "5s"


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (
            "day,at,x,y\n03/04/2024,10:00,1,2\n03/04/2024,10:01,-999,2\n",
            "--time day,at --dayfirst --measures x --missing -999,? --labels floor=4,room=007",
            ["04-03 10:00 4 007 x 1.0"],
        ),
        (
            "03/04/2024 10:00,a,1\n",
            "--header time,room,x --no-dayfirst --timezone Asia/Tokyo --labels rooms.csv",
            ["03-04 01:00 4 a x 1.0"],
        ),
        (
            "a,b\n1,2\n",
            r"--columns room --measure speed --start 2024-01-02 --labels 'floor=top\, left'",
            ["01-02 00:00 top, left a speed 1.0", "01-02 00:00 top, left b speed 2.0"],
        ),
    ],
)
def test_ingest_passes_on_every_option(cli, text, flags, expected):
    Path("data.csv").write_text(text)
    Path("rooms.csv").write_text("room,floor\na,4\n")
    cli("create c.cube --levels floor,room --unit 1min")
    cli(f"ingest c.cube data.csv {flags}")
    assert stored(cli) == expected


def test_ingest_takes_several_files_and_reports_rejections(cli):
    for room, value in {"a1": "1", "a2": "inf", "b": "3"}.items():
        Path(f"{room}.csv").write_text(f"time,x\n2024-01-01,{value}\n")
    cli("create c.cube --levels room --unit 1d")
    report = json.loads(cli("ingest c.cube a{room}.csv {room}2.csv --format json").stdout)
    assert (report["accepted"], report["rejected"], sum(report["reasons"].values())) == (1, 2, 2)
    assert stored(cli) == ["01-01 00:00 1 x 1.0"]


def test_a_table_is_materialized_used_refreshed_and_dropped(cli, building):
    view = "query b.cube heat --by floor --window 1h"
    cli(f"{view} --materialize hourly --explain")
    assert building.info()["tables"] == {}
    assert cli(f"{view} --materialize hourly").stdout == ""
    assert "hourly" in cli("query b.cube heat --by total --window 2h --explain").stdout

    Path("late.csv").write_text("time,floor,room,heat\n2024-03-02 12:00,4,a,1\n")
    cli("ingest b.cube late.csv")
    count = "select count(*) as n from hourly"
    assert cli("sql b.cube - --format csv", stdin=count).stdout == "n\n20\n"
    cli("refresh b.cube")
    assert cli("sql b.cube --format csv", count).stdout == "n\n21\n"
    cli("drop b.cube hourly")
    assert "Unknown table 'hourly'" in cli("sql b.cube", count, code=1).stderr

    jobs = json.loads(cli("jobs b.cube --format json").stdout)
    assert {"materialize", "ingest", "refresh", "drop"} <= {job["kind"] for job in jobs}
    assert jobs[-1]["status"] == "failed"


def test_delete_removes_only_what_is_selected(cli, building):
    before = building.info()["readings"]
    for unclear in ("", "heat --all", "--time ..", "--time 2024 --time 2025", "''", "--sel room="):
        cli(f"delete b.cube {unclear}", code=2)
    going = len(building["heat"].sel(room="a").where(min=20).to_pandas())
    assert cli("delete b.cube heat --sel room=a --min 20").stdout == f"{going} readings deleted\n"
    assert building.info()["readings"] == before - going
    cli("delete b.cube --all")
    assert building.info()["readings"] == 0


def test_verify_fails_on_damage(cli, building):
    cli("verify b.cube")
    victim = min(Path("b.cube").rglob("*.parquet"))
    victim.write_bytes(victim.read_bytes()[::-1])
    assert victim.name in cli("verify b.cube", code=1).stderr


def test_errors_name_the_cause_on_standard_error(cli, building):
    Path("dates.csv").write_text("time,floor,room,heat\n03/04/2024,4,a,1\n")
    for line, code, message in [
        ("query b.cube heta", 1, "Did you mean 'heat'?"),
        ("query b.cube --sel flor=4", 1, "Did you mean 'floor'?"),
        ("query b.cube --sel time=2024", 1, "--time"),
        ("query b.cube --sel exclude=a", 1, "Unknown label"),
        ("query b.cube --sel 4", 2, "LABEL=VALUE"),
        ("query b.cube --accuracy high", 1, "'exact'"),
        ("query b.cube --cluster 0", 1, "at least 1"),
        ("query b.cube --empty --materialize t", 2, "--empty"),
        ("query b.cube --materialize t -o t.csv", 2, "no rows"),
        ("query b.cube -o nowhere/t.csv", 2, "no folder"),
        ("info other.cube", 1, "other.cube"),
        ("ingest b.cube none.csv", 1, "No file matches"),
        ("ingest b.cube dates.csv", 1, "dayfirst= is --dayfirst or --no-dayfirst"),
        ("ingest b.cube dates.csv --labels wing=a,b", 2, "only one value"),
        ("ingest b.cube dates.csv --labels wing=a --labels t.csv", 2, "one file"),
    ]:
        result = cli(line, code=code)
        assert message in result.stderr and result.stdout == "", line


def test_version(cli):
    assert cli("--version").stdout == f"streamcube {sc.__version__}\n"


def test_a_cube_of_tags_alone(cli):
    rows = ["tea,app,10", "tea,app,20", "tea,web,5"]
    Path("a.csv").write_text(
        "time,product,channel,n\n" + "".join(f"2024-03-01,{r}\n" for r in rows)
    )
    cli("create s.cube --unit 1d --keep-raw 30d --keep-synopses 90d")
    assert "--tags" in (said := cli("ingest s.cube a.csv", code=1).output) and "channel" in said
    cli("ingest s.cube a.csv --tags product,channel --repeats sum")
    with sc.open("s.cube") as cube:
        assert (cube.info()["levels"], cube.info()["keep_synopses"]) == ([], "90d")
        found = cube["n"].to_pandas()[["product", "channel", "value"]].to_numpy().tolist()
    assert found == [["tea", "app", 30], ["tea", "web", 5]]
