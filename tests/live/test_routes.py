"""What Prometheus and InfluxDB's clients send, and the answers that they depend on."""

import gzip

import httpx
import pandas as pd
import pytest

from naive.remote_write import HEADERS, STALE, compressed, message
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
from support import values

SECOND = 1_700_000_000
HEAT = {"__name__": "heat", "sensor": "a", "job": "j", "instance": "i:1"}


@pytest.fixture
def cube(new_cube):
    return new_cube(unit="1s")


@pytest.fixture
def client(cube):
    with (
        serving(cube, Settings(port=0)) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client


def remote_write(client, request, **headers):
    return client.post("/api/v1/write", content=compressed(request), headers=HEADERS | headers)


def test_remote_write_is_stored_by_the_time_it_is_answered(cube, client):
    samples = [(SECOND * 1000 + 1000 * n, v) for n, v in enumerate([1, STALE, float("nan"), 2])]
    request = message((HEAT, samples), ({"__name__": "up", "job": "j"}, samples))
    for _ in range(2):
        assert remote_write(client, request).status_code == 204
        found = cube["heat"].to_pandas()
        assert found.value.tolist() == [1, 2] and found.time[0].timestamp() == SECOND
    only_metadata = message()
    only_metadata.metadata.add(number=1)
    assert remote_write(client, only_metadata).status_code == 204
    assert remote_write(client, message()).status_code == 204
    assert "streamcube_ingest_accepted_total 4.0" in client.get("/metrics").text


def test_what_can_never_be_taken_is_not_worth_a_retry(cube, client):
    request = message((HEAT, [(SECOND * 1000, 1)]))
    newer = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}
    assert remote_write(client, request, **newer).status_code == 415
    cut = client.post("/api/v1/write", content=request.SerializeToString()[:-3])
    assert cut.status_code == 400 and "cut short" in cut.json()["error"]
    assert client.post("/api/v1/write", content=b"\x05x", headers=HEADERS).status_code == 400
    assert client.post("/write?precision=d", content="m,sensor=a v=1").status_code == 400
    assert cube.info()["readings"] == 0
    named = {"Content-Type": "application/x-protobuf; proto=prometheus.WriteRequest"}
    assert remote_write(client, request, **named).status_code == 204


def test_a_full_disk_gets_the_status_on_which_every_sender_retries(client, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    answers = [
        remote_write(client, message((HEAT, [(SECOND * 1000, 1)]))),
        client.post("/api/v2/write", content="m,sensor=a v=1"),
    ]
    assert {(each.status_code, each.headers["Retry-After"]) for each in answers} == {(503, "1")}


@pytest.mark.parametrize(
    ("address", "per_second"),
    [
        ("/write?db=telegraf", 10**9),
        ("/write?db=telegraf&precision=u&rp=", 10**6),
        ("/api/v2/write?org=o&bucket=b&precision=ms", 10**3),
        ("/api/v3/write_lp?db=d", 1),
    ],
)
def test_lines_are_taken_at_any_precision_and_compressed(cube, client, address, per_second):
    body = gzip.compress(f"air,sensor=a heat=1.5,co2=400i {SECOND * per_second}\n".encode())
    answer = client.post(address, content=body, headers={"Content-Encoding": "gzip"})
    assert answer.status_code == 204
    found = cube.sel().to_pandas()
    assert dict(zip(found.measure, found.value, strict=True)) == {"co2": 400, "heat": 1.5}
    assert {time.timestamp() for time in found.time} == {SECOND}


def test_lines_without_a_time_are_stamped_and_nanoseconds_tell_lines_apart(cube, client):
    before = pd.Timestamp.now("UTC")
    text = "now,sensor=a value=1\n" + "".join(
        f"fine,sensor=a value={n} {SECOND * 10**9 + n}\n" for n in (1, 2)
    )
    assert client.post("/write", content=text).status_code == 204
    (stamp,) = cube.sql("select time from readings where measure = 'now'").time
    assert before <= stamp <= pd.Timestamp.now("UTC")
    assert values(cube["fine"].rollup(agg="count")) == [2]


def test_bad_lines_are_named_and_the_rest_is_stored(cube, client):
    text = f"m,sensor=a v=1 {SECOND}000000000\nm,sensor=a v=oops\nm,sensor=a v=3 {SECOND}\n"
    answer = client.post("/api/v2/write", content=text)
    assert answer.status_code == 400 and values(cube["v"]) == [1]
    for words in ("partial write: 1 stored", "line 2", "precision="):
        assert words in answer.json()["message"]
    assert client.post("/write", content="").status_code == 204
    assert client.post("/write", content='m,sensor=a note="text"').status_code == 204
    assert client.post("/write", content="nonsense").status_code == 400


def test_what_clients_call_before_they_write(client):
    for ping in (client.get("/ping"), client.head("/ping")):
        assert ping.status_code == 204 and ping.headers["X-Influxdb-Version"]
    statement = {"q": 'CREATE DATABASE "telegraf"'}
    for created in (client.post("/query", data=statement), client.get("/query", params=statement)):
        assert created.json() == {"results": [{"statement_id": 0}]}
    assert client.post("/query", data={"q": "select * from m"}).status_code == 400
