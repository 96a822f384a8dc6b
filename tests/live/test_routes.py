"""What Prometheus and InfluxDB's clients send, and the answers that they depend on."""

import gzip
import time

import httpx
import pandas as pd
import pytest

from naive.remote_write import (
    GAUGE,
    HEADERS,
    HEADERS_2,
    HISTOGRAM,
    STALE,
    compressed,
    message,
    message_2,
    native_histogram,
)
from programs import samples_of_cube
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
from support import values

SECOND = 1_700_000_000
HEAT = {"__name__": "heat", "sensor": "a", "job": "j", "instance": "i:1"}


@pytest.fixture
def cube(new_cube):
    return new_cube(unit="1s")


def remote_write(client, request, **headers):
    return client.post("/api/v1/write", content=compressed(request), headers=HEADERS | headers)


def test_remote_write_is_stored_by_the_time_it_is_answered(cube, client):
    samples = [(SECOND * 1000 + 1000 * n, v) for n, v in enumerate([1, STALE, float("nan"), 2])]
    request = message((HEAT, samples))
    for _ in range(2):
        assert remote_write(client, request).status_code == 204
        found = cube["heat"].to_pandas()
        assert found.value.tolist() == [1, 2] and found.time[0].timestamp() == SECOND
    only_metadata = message()
    only_metadata.metadata.add(metric_family_name="heat", type=GAUGE, unit="celsius")
    assert remote_write(client, only_metadata).status_code == 204
    assert cube.info()["units"] == {"heat": "celsius"}
    assert remote_write(client, message()).status_code == 204
    assert "streamcube_ingest_accepted_total 4.0" in client.get("/metrics").text


def written(answer):
    kinds = ("Samples", "Histograms", "Exemplars")
    return [int(answer.headers[f"X-Prometheus-Remote-Write-{kind}-Written"]) for kind in kinds]


def test_version_2_is_told_how_much_was_written(cube, client):
    now, never = SECOND * 1000, 2**49
    wait = {"__name__": "wait", "sensor": "a"}
    request = message_2(
        (HEAT, [(now, 1), (now + 1, STALE)], GAUGE, "K"), (wait, [], HISTOGRAM, "s")
    )
    request.timeseries[0].exemplars.add(value=1)
    request.timeseries[1].histograms.add(**native_histogram([1, 3], 0, now))
    answer = remote_write(client, request, **HEADERS_2)
    assert (answer.status_code, written(answer)) == (204, [2, 1, 0])
    assert values(cube["wait_bucket"].sel(le="2")) == values(cube["heat"]) == [1]
    assert cube.info()["units"] == {"heat": "K", "wait_sum": "s"}

    request.timeseries[0].samples.add(timestamp=never, value=1)
    request.timeseries[1].histograms.add(**native_histogram([1], 0, never))
    request.timeseries[1].histograms.add(schema=99, timestamp=now + 1)
    answer = remote_write(client, request, **HEADERS_2)
    assert (answer.status_code, written(answer)) == (400, [2, 1, 0])
    assert "1 histograms" in answer.text
    answer = remote_write(client, message((HEAT, [(now, 1)])), **HEADERS_2)
    assert (answer.status_code, written(answer)) == (400, [0, 0, 0])


def test_what_can_never_be_taken_is_not_worth_a_retry(cube, client):
    request = message((HEAT, [(SECOND * 1000, 1)]))
    newer = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v3.Request"}
    assert remote_write(client, request, **newer).status_code == 415
    assert client.post("/api/v1/write", json={}).status_code == 415
    cut = client.post("/api/v1/write", content=request.SerializeToString()[:-3])
    assert cut.status_code == 400 and "cut short" in cut.json()["error"]
    assert client.post("/api/v1/write", content=b"\x05x", headers=HEADERS).status_code == 400
    assert client.post("/write?precision=d", content="m,sensor=a v=1").status_code == 400
    assert cube.info()["readings"] == 0
    named = {"Content-Type": "application/x-protobuf; proto=prometheus.WriteRequest"}
    assert remote_write(client, request, **named).status_code == 204


def test_a_full_disk_gets_the_status_on_which_every_sender_retries(client, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("streamcube.service.live.admission.commit", full)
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
    assert dict(zip(found.measure, found.value, strict=True)) == {"air_co2": 400, "air_heat": 1.5}
    assert {each.timestamp() for each in found.time} == {SECOND}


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
    assert answer.status_code == 400 and values(cube["m_v"]) == [1]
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


def test_version_3_infers_the_precision_of_each_line(cube, client):
    text = "".join(f"m,sensor=s{n} value={n} {SECOND * 1000**n}\n" for n in range(4))
    assert client.post("/api/v3/write_lp?db=d", content=text).status_code == 204
    assert [key[2] for key in samples_of_cube(cube)] == [SECOND * 1000] * 4


@pytest.mark.parametrize("bad", ["m,sensor=a value=oops", "m,sensor=a value=2 1"])
def test_version_3_stores_the_rest_unless_it_is_told_not_to(new_cube, bad):
    cube, now = new_cube(unit="1s", keep_raw="1h"), int(time.time())
    cube.ingest(
        pd.DataFrame(
            {"time": pd.date_range(end="now", periods=200, freq="1min"), "sensor": "a", "x": 1}
        )
    )
    cube.refresh()
    text = f"m,sensor=a value=1 {now}\n\n{bad}\n"
    with serving(cube, Settings(port=0)) as url:
        address, options = f"{url}/api/v3/write_lp?db=d", {"trust_env": False, "timeout": 120}
        whole = httpx.post(f"{address}&accept_partial=false", content=text, **options)
        assert whole.status_code == 400 and "m" not in cube
        partial = httpx.post(address, content=text, **options)
    assert partial.status_code == 400 and values(cube["m"]) == [1]
    fault = whole.json()["data"]
    assert (fault["line_number"], fault["original_line"]) == (3, bad) and fault["error_message"]
    assert whole.json()["error"] == "parsing failed for write_lp endpoint"
    assert partial.json()["error"] == "partial write of line protocol occurred"
    assert partial.json()["data"] == [fault]


@pytest.mark.parametrize(("address", "status"), [("/write", 400), ("/api/v3/write_lp", 422)])
def test_a_line_with_more_fields_than_a_cube_has_measures_is_refused_whole(
    cube, client, address, status
):
    wide = "m,sensor=a " + ",".join(f"f{n}=1" for n in range(10_001))
    answer = client.post(address, content=f"other,sensor=a value=1\n{wide}")
    assert answer.status_code == status and "10,000" in answer.json()["error"]
    assert cube.info()["measures"] == []
    assert client.post(address, content="m,sensor=a f1=1").status_code == 204


def test_lines_without_a_time_do_not_replace_each_other(cube, client):
    text = "sale amount=5\nsale amount=7\nsale amount=9"
    assert client.post("/write", content=text).status_code == 204
    assert cube.sql("select sum(value) from readings").iloc[0, 0] == 21
