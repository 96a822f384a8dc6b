"""A file gives one cube and one report: in a folder, through a client, as a body, and live."""

import json
import random
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamcube as sc
from naive import remote_write
from streamcube.backends.uploads import readings_stream
from streamcube.cube.batch import Batch, Tally
from streamcube.cube.kinds import Declaration
from streamcube.cube.tags import TAGS, packed
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

EPOCH = 1_709_251_200
TELEGRAF = [
    f"{key},host={host} {fields} {(EPOCH + second) * 10**9 + 7}"
    for second in (0, 10)
    for host in ("a", "b")
    for key, fields in [
        ("cpu,cpu=cpu0", "usage_idle=90"),
        ("cpu,cpu=cpu1", "usage_idle=80"),
        ("mem", "used=5i,total=8i"),
        ("disk,path=/", "used=1i"),
        ("disk,path=/home", "used=2i"),
        ("net,interface=eth0", "bytes_sent=100i"),
        ("system", 'load1=0.5,value=3,uptime_format="1 day"'),
    ]
]


@pytest.fixture
def served(tmp_path):
    with ExitStack() as stack:

        def start(name, levels=("host",), **settings):
            cube = sc.create(tmp_path / name, levels=levels, unit="1min", **settings)
            url = stack.enter_context(serving(stack.enter_context(cube), Settings(port=0)))
            http = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))
            return SimpleNamespace(cube=cube, http=http, remote=stack.enter_context(sc.open(url)))

        yield start


def contents(cube):
    rows = cube.sql("from readings")
    rows = rows[sorted(rows)].map(str)
    return sorted(rows.itertuples(index=False)), cube.info()["kinds"]


@pytest.mark.parametrize("levels", [["host"], ["host", "cpu"], ["measurement", "host"], []])
def test_lines_give_one_cube_as_a_file_and_live(served, tmp_path, levels):
    (path := tmp_path / "a.lp").write_text("\n".join(TELEGRAF) + "\n")
    local, sent, live = (served(name, levels) for name in "abc")
    report = local.cube.ingest(path)
    assert (report.accepted, report.rejected) == (36, 0) and sent.remote.ingest(path) == report
    lines = random.Random(0).sample(TELEGRAF, len(TELEGRAF))
    for part in (lines[:1], lines[1:9], lines[9:]):
        assert live.http.post("/write", content="\n".join(part)).status_code == 204
    assert len(contents(local.cube)[0]) == 36
    assert contents(local.cube) == contents(sent.cube) == contents(live.cube)


def test_a_string_field_that_is_a_level_is_one_in_a_file_and_live(served, tmp_path):
    (path := tmp_path / "a.lp").write_text(f'm host="a",v=1 {EPOCH * 10**9}\n')
    local, live = served("a"), served("b")
    local.cube.ingest(path)
    live.http.post("/write", content=path.read_text())
    assert live.cube.sql("from series")["host"].tolist() == ["a"]
    assert contents(local.cube) == contents(live.cube)


def test_an_answer_of_prometheus_joins_the_series_that_it_writes(served, tmp_path):
    service = served("a", ["job", "instance"])
    metrics = [
        {"__name__": "node_cpu_seconds_total", "job": "node", "instance": "a", "cpu": str(cpu)}
        for cpu in range(16)
    ] + [{"__name__": "ALERTS", "alertname": "Down"}]
    written = remote_write.message(*((own, [(EPOCH * 1000 + 491, 2.0)]) for own in metrics))
    body, headers = remote_write.compressed(written), {"Content-Encoding": "snappy"}
    assert service.http.post("/api/v1/write", content=body, headers=headers).status_code == 204
    history = [[EPOCH - 3600, "1"], [EPOCH + 0.491, "2"]]
    (path := tmp_path / "a.json").write_text(
        json.dumps([{"metric": own, "values": history} for own in metrics])
    )
    assert service.cube.ingest(path).replaced == 0
    info = service.cube.info()
    assert (len(info["measures"]), info["series"], info["readings"]) == (2, 17, 34)


def test_pods_that_are_replaced_add_up(new_cube, tmp_path):
    lines = [
        f"memory,app=shop,pod=p{pod} value=1000 {EPOCH + 60 * minute}\n"
        for minute in range(10)
        for pod in range(minute, minute + 3)
    ]
    (path := tmp_path / "a.lp").write_text("".join(lines))
    (cube := new_cube(["app"])).ingest(path)
    assert cube["memory"].rollup(by="app", agg="sum").to_pandas()["value"].tolist() == [3000] * 10


def test_a_client_sends_what_is_a_senders_and_what_is_a_counter(served, tmp_path):
    series = [
        {"metric": {"__name__": "sent_total", "host": "a", "rack": rack}, "value": [EPOCH, rack]}
        for rack in "12"
    ]
    (path := tmp_path / "a.json").write_text(json.dumps(series))
    local, sent = (served(name, attributes=["rack"]) for name in "ab")
    assert local.cube.ingest(path) == sent.remote.ingest(path)
    rows, kinds = contents(sent.cube)
    assert len(rows) == 2 and kinds == {"sent_total": "counter"}
    assert contents(local.cube) == (rows, kinds)


@pytest.fixture(params=["folder", "client", "body"])
def ingest(request, served):
    service = served("a")

    def post(frame, **options):
        answer = service.http.post(
            "/api/v1/ingest", content=frame.to_csv(index=False), params=options
        )
        if answer.status_code == 400:
            raise sc.StreamCubeError(answer.json()["error"])
        return SimpleNamespace(**answer.json())

    ways = {"folder": service.cube.ingest, "client": service.remote.ingest, "body": post}
    return ways[request.param], lambda: sorted(service.cube.sql("from readings")["value"])


def test_rows_of_one_time_need_repeats(ingest):
    ingest, values = ingest
    rows = pd.DataFrame({"time": "2024-03-01", "host": "a", "v": [10, 20, 30]})
    with pytest.raises(sc.StreamCubeError, match="repeats="):
        ingest(rows)
    assert values() == []
    for repeats, value in (("sum", 60), ("mean", 20), ("last", 30)):
        ingest(rows, repeats=repeats)
        assert values() == [value]


def test_a_column_that_tells_rows_apart_is_named(ingest):
    ingest, values = ingest
    times = pd.date_range("2024-03-01", periods=5, freq="min")
    inside = pd.DataFrame({"time": times, "host": "a", "probe": "in", "v": 20})
    both = pd.concat([inside, outside := inside.assign(probe="out", v=-5)], ignore_index=True)
    with pytest.raises(sc.StreamCubeError, match=r"tags=.*probe|probe.*tags="):
        ingest(both)
    assert ingest(both, tags=["probe"]).replaced == 0
    assert values() == [-5] * 5 + [20] * 5
    assert [ingest(rows).replaced for rows in (inside, outside)] == [0, 5]


def labels(**columns):
    return pa.table({name: pa.array([text], pa.string()) for name, text in columns.items()})


def test_the_service_trusts_nothing_in_a_clients_batches(served):
    service = served("a", attributes=["rack"])
    one = np.ones(1)
    good = Batch("m", labels(host="a"), (one - 1).astype(np.int32), one.astype(np.int64), one)
    faults = [
        {"measure": ""},
        {"measure": "\ud800"},
        {"measure": ["m"]},
        {"labels": labels(rack="a")},
        {"labels": labels(host="")},
        {"labels": labels(host=None)},
        {"labels": labels(host="a", rack="")},
        {"labels": labels(host="a", other="b")},
        {"labels": labels(host="a", **{TAGS: "no pair"})},
        {"labels": labels(host="a", **{TAGS: packed({"host": "b"})})},
        {"labels": pa.table({"host": [7]})},
        {"series": one},
        {"series": -one},
        {"time": np.array([2**62])},
        {"value": one * np.inf},
        {"nanos": one * 1000},
        {"origin": ("m",)},
        {"declared": Declaration("no kind")},
    ]
    whole = readings_stream([good], Tally(), 1 << 20)
    bodies = [readings_stream([good, replace(good, **f)], Tally(), 1 << 20) for f in faults]
    bodies += [whole[:n] for n in range(0, len(whole) - 1, 17)] + [whole * 2, b"[" * 10**5, b"7"]
    bodies += [whole.replace(b'"count": 1', b'"count": %d' % n) for n in (-1, 2, 10**15)]
    for body in bodies:
        assert service.http.post("/api/v1/batches", content=body).status_code == 400, body
    assert service.cube.info()["readings"] == 0
    assert service.http.post("/api/v1/batches", content=whole).json()["accepted"] == 1
