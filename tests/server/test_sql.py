"""SQL over HTTP reads the cube's tables, and nothing else."""

import pandas as pd
import pytest

import streamcube as sc
from streamcube.cube.sql import sandbox

OUTSIDE = [
    "from read_csv('{secret}')",
    "from '{secret}'",
    "describe '{secret}'",
    "select content from read_text('{secret}')",
    "from readings, read_blob('{chunk}')",
    "from readings, '{chunk}'",
    "from glob('{folder}/*')",
    "from query('select 1')",
    "copy readings to '{chunk}'",
    "with w as (copy readings to '{chunk}') select 1",
    "select 1; copy readings to '{folder}/out.csv'",
    "attach '{folder}/new.duckdb'",
    "export database '{folder}/out'",
    "install httpfs",
    "load json",
    "set threads = 1",
    "reset memory_limit",
    "pragma database_list",
    "call enable_logging()",
    "from enable_logging()",
    "show databases",
    "show settings",
    "from duckdb_settings()",
    "from duckdb_views",
    "from pg_settings",
    "from information_schema.views",
    "with pg_settings as (from pg_settings) from pg_settings",
    "select current_setting('temp_directory')",
    "select 'temp_directory'.CURRENT_SETTING()",
    "select getenv('HOME')",
    "explain analyze select 1",
    "create table t as select 1",
    "delete from readings",
]


def test_nothing_outside_the_tables_is_reached(service, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("word\nswordfish\n")
    service.cube.refresh()
    chunk = next((service.path / "readings").iterdir())
    cube = service.remote
    for pattern in OUTSIDE:
        text = pattern.format(secret=secret, chunk=chunk, folder=tmp_path)
        attempts = [
            lambda text=text: cube.sql(text),
            lambda text=text: cube.query(text).schedule("kept", every="1h"),
            lambda text=text: cube.add_rule("r", on=cube["value"], where=f"exists ({text})"),
        ]
        for attempt in attempts:
            with pytest.raises(sc.StreamCubeError) as caught:
                attempt()
            assert "swordfish" not in str(caught.value), text
            assert "log says why" not in str(caught.value), text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["secret.csv", "served.cube"]
    cube.verify()


def test_ordinary_sql_gives_what_a_folder_gives(service):
    service.remote["value"].rollup(by="rack", window="1h").materialize("hourly")
    queries = [
        "from readings order by all",
        "from series",
        "from alerts",
        "from coefficients order by time, rank limit 5",
        "with h as (from hourly) select list(value order by time, rack) from h",
        "select sum(n), 1.5 as d, date '2024-01-01', interval 1 hour, null from range(3) t(n)",
        "select 1 as a, 2 as a, {'b': [1]} as s, unnest([1, null]) as gap",
        "show tables",
        "describe hourly",
        "select table_name from information_schema.tables where table_type = 'VIEW' order by 1",
    ]
    for text in queries:
        pd.testing.assert_frame_equal(service.remote.sql(text), service.cube.sql(text))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("select count(*) from range(1000000000000) t(n) where hash(n) = 1", "time limit"),
        ("select levenshtein(repeat('a', 900000), repeat('b', 900000))", "time limit"),
        ("select len(repeat('x', 4000000000))", "memory limit"),
        ("select repeat('x', 1000) from range(10000000)", "limit of 256 MB"),
    ],
)
def test_time_and_memory_are_limited(service, monkeypatch, text, limit):
    with monkeypatch.context() as patch:
        patch.setattr(sandbox, "SECONDS", 1 if limit == "time limit" else 60)
        patch.setattr(sandbox, "MEMORY_BYTES", 1 << 20)
        with pytest.raises(sc.StreamCubeError, match=limit):
            service.remote.sql(text)
    assert service.remote.sql("select 1 as n").n[0] == 1


def test_a_kept_query_stays_limited_in_other_processes(service, monkeypatch):
    work = "(select greatest(count(*) - 1920, 0) * 1000000000000 from readings)"
    service.remote.query(f"select sum(hash(n)) from range({work}) t(n)").materialize("kept")
    monkeypatch.setattr(sandbox, "SECONDS", 1)
    with sc.open(service.path) as cube:
        cube.ingest(cube.sql("from readings limit 1").assign(sensor="new"))
        with pytest.raises(sc.StreamCubeError, match="time limit"):
            cube.refresh()
        cube.drop("kept")
