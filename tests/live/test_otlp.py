"""OTLP over HTTP, from OpenTelemetry's own SDK and as JSON."""

import gzip
import json
import math

import numpy as np
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View
from opentelemetry.sdk.resources import Resource

from programs import samples_of_cube
from streamcube.service.live import otlp_names
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

NANOSECOND = 1_700_000_000 * 10**9
PROTOBUF = {"Content-Type": "application/x-protobuf"}
SERVICE = {"service.namespace": "shop", "service.name": "cart", "service.instance.id": "c1"}


@pytest.fixture
def cube(new_cube):
    return new_cube(["job", "instance"], "1s")


def provider(url, **options):
    exporter = OTLPMetricExporter(f"{url}/v1/metrics", compression=Compression.Gzip, **options)
    return MeterProvider(
        [PeriodicExportingMetricReader(exporter, math.inf, export_timeout_millis=120_000)],
        Resource(SERVICE),
        views=[View(instrument_name="lag", aggregation=ExponentialBucketHistogramAggregation())],
        shutdown_on_exit=False,
    )


def by_label(cube, measure, label):
    rows = cube.sql(
        f"select {label}, sum(value) from readings where measure = '{measure}' group by 1"
    )
    return dict(rows.itertuples(index=False))


def test_every_instrument_of_the_sdk_is_stored_with_its_kind_and_unit(cube):
    lags = np.random.default_rng(0).lognormal(-3, 2, 200).tolist()
    with serving(cube, Settings(port=0, token="secret")) as url:
        meters = provider(url, headers={"Authorization": "Bearer secret"}, timeout=120)
        meter = meters.get_meter("checkout", "1.2")
        sent = meter.create_counter("net.sent", "By")
        sent.add(5, {"http.route": "/a", "ok": True})
        sent.add(7, {"http.route": "/b"})
        meter.create_up_down_counter("queue.count", "{item}").add(-2)
        meter.create_gauge("cpu.use", "1").set(0.25)
        wait = meter.create_histogram("wait", "ms", explicit_bucket_boundaries_advisory=[1, 2.5])
        for each in (1, 2, 9):
            wait.record(each)
        lag = meter.create_histogram("lag", "s")
        for each in lags:
            lag.record(each)
        meters.force_flush(120_000)
    found = {(name, labels): value for (name, labels, _), value in samples_of_cube(cube).items()}
    shared = {name.replace(".", "_"): text for name, text in SERVICE.items()}
    shared |= {"job": "shop/cart", "instance": "c1"}
    shared |= {"otel_scope_name": "checkout", "otel_scope_version": "1.2"}

    def value(name, **labels):
        return found[name, frozenset((shared | labels).items())]

    assert value("net_sent_bytes_total", http_route="/a", ok="true") == 5
    assert value("net_sent_bytes_total", http_route="/b") == 7
    assert (value("queue_count"), value("cpu_use_ratio")) == (-2, 0.25)
    assert (value("wait_milliseconds_count"), value("wait_milliseconds_sum")) == (3, 12)
    assert by_label(cube, "wait_milliseconds_bucket", "le") == {"1": 1, "2.5": 2, "+Inf": 3}
    buckets = by_label(cube, "lag_seconds_bucket", "le")
    assert buckets == {le: sum(each <= float(le) for each in lags) for le in buckets}
    assert len(set(buckets.values())) > 30
    kinds, units = cube.info()["kinds"], cube.info()["units"]
    assert {name for name, kind in kinds.items() if kind == "counter"} == {
        name for name, _ in found
    } - {"queue_count", "cpu_use_ratio"}
    assert units == {
        "net_sent_bytes_total": "bytes",
        "wait_milliseconds_sum": "milliseconds",
        "lag_seconds_sum": "seconds",
    }


def test_deltas_are_amounts_that_add_up_over_time(cube, client):
    delta = dict.fromkeys([Counter, Histogram], AggregationTemporality.DELTA)
    meters = provider(str(client.base_url).rstrip("/"), preferred_temporality=delta, timeout=120)
    meter = meters.get_meter("checkout")
    sales, lag = meter.create_counter("sales"), meter.create_histogram("lag", "s")
    seen = [0.003, 0.5, 70]
    for each in seen:
        sales.add(4)
        lag.record(each)
        meters.force_flush(120_000)
    assert by_label(cube, "sales", "job") == {"shop/cart": 12}
    buckets = by_label(cube, "lag_seconds_bucket", "le")
    assert buckets == {le: sum(each <= float(le) for each in seen) for le in buckets}
    assert set(cube.info()["kinds"].values()) == {"amount"}


def attributes(pairs):
    return [{"key": key, "value": {"stringValue": text}} for key, text in pairs.items()]


def point(labels=(), **fields):
    return {"timeUnixNano": str(NANOSECOND), "attributes": attributes(dict(labels))} | fields


def resource(*metrics, labels=(), scope=None):
    scopes = [{"scope": scope or {}, "metrics": list(metrics)}]
    return {"resource": {"attributes": attributes(dict(labels))}, "scopeMetrics": scopes}


def gauge(name, *points):
    return {"name": name, "gauge": {"dataPoints": list(points)}}


def export(client, *resources):
    return client.post("/api/v1/otlp/v1/metrics", json={"resourceMetrics": list(resources)})


def test_deltas_that_end_together_both_count_and_a_retry_adds_nothing(cube, client):
    points = [point(asInt="5", startTimeUnixNano="1"), point(asInt="7", startTimeUnixNano="2")]
    sales = {"name": "sales", "sum": {"aggregationTemporality": 1, "dataPoints": points}}
    for _ in range(2):
        assert export(client, resource(sales)).json() == {}
        assert by_label(cube, "sales", "job") == {"": 12}


def test_json_with_summaries_exemplars_and_fields_of_the_future(cube, client):
    exemplar = {"traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "eee19b7ec3c1b174"}
    quantiles = [{"value": 1}, {"quantile": 0.99, "value": 8}]
    summary = {"dataPoints": [point(count="4", sum=15, quantileValues=quantiles)]}
    metrics = [
        gauge("heat", point(asInt="21", exemplars=[exemplar], novelty=1)),
        gauge("gone", point(asDouble=0, flags=1), point(asDouble="NaN")),
        {"name": "pause", "summary": summary},
    ]
    body = gzip.compress(json.dumps({"resourceMetrics": [resource(*metrics)]}).encode())
    headers = {"Content-Type": "application/json; charset=utf-8", "Content-Encoding": "gzip"}
    answer = client.post("/v1/metrics", content=body, headers=headers)
    assert (answer.status_code, answer.json()) == (200, {})
    assert {
        (n, dict(own).get("quantile")): v for (n, own, _), v in samples_of_cube(cube).items()
    } == {
        ("heat", None): 21,
        ("pause", "0"): 1,
        ("pause", "0.99"): 8,
        ("pause_count", None): 4,
        ("pause_sum", None): 15,
    }
    assert [cube.info()["kinds"][name] for name in ("pause", "pause_sum")] == ["gauge", "counter"]


def test_streams_that_differ_anywhere_stay_apart(cube, client):
    long = "x" * 5000
    streams = [
        ({}, {}, {}),
        ({"host": "a"}, {}, {"host": "p"}),
        ({"host": "b"}, {}, {"host": "p"}),
        ({"service.name": "s"}, {}, {"job": "1"}),
        ({"service.name": "s"}, {}, {"job": "2"}),
        ({}, {}, {"a.b": "1", "a_b": "2"}),
        ({}, {}, {"a.b": "2", "a_b": "1"}),
        ({}, {}, {"__name__": "other"}),
        ({"process.command_line": long + "1"}, {}, {}),
        ({"process.command_line": long + "2"}, {}, {}),
        ({}, {"name": "lib", "version": "1"}, {}),
        ({}, {"name": "lib", "version": "2"}, {}),
        ({}, {"name": "lib", "version": "2", "attributes": attributes({"shard": "1"})}, {}),
    ]
    sent = [
        resource(gauge("heat", point(own, asInt=n)), labels=labels, scope=scope)
        for n, (labels, scope, own) in enumerate(streams)
    ]
    assert export(client, *sent).json() == {}
    labels = {value: dict(own) for (_, own, _), value in samples_of_cube(cube).items()}
    assert sorted(labels) == list(range(len(streams))) and cube.info()["measures"] == ["heat"]
    assert labels[1] == {"host": "p", "exported_host": "a"}
    assert labels[3] == {"job": "s", "service_name": "s", "exported_job": "1"}


def test_points_that_cannot_be_stored_make_a_partial_success(cube, client):
    def histogram(name, temporality, *points):
        return {
            "name": name,
            "histogram": {"aggregationTemporality": temporality, "dataPoints": points},
        }

    sound = point(count=3, explicitBounds=[1], bucketCounts=[1, 2])
    metrics = [
        gauge("heat", point(asInt=1), {"asInt": 2}),
        histogram("wait", 2, sound, sound | {"bucketCounts": [1]}),
        histogram("vague", 0, sound),
        histogram("", 2, sound),
        gauge("...", point(asInt=1)),
    ]
    answer = export(client, resource(*metrics))
    partial = answer.json()["partialSuccess"]
    assert (answer.status_code, partial["rejectedDataPoints"]) == (200, "5")
    for words in ("no time", "neither delta", "skipped", "no measure name"):
        assert words in partial["errorMessage"]
    assert cube.info()["measures"] == ["heat", "wait_bucket", "wait_count"]
    assert "streamcube_live_values_skipped_total 1.0" in client.get("/metrics").text


def test_answers_are_encoded_as_the_request_was(cube, client, monkeypatch):
    empty = client.post("/v1/metrics", content=b"", headers=PROTOBUF)
    assert (empty.status_code, empty.headers["Content-Type"]) == (200, PROTOBUF["Content-Type"])
    assert not ExportMetricsServiceResponse.FromString(empty.content).HasField("partial_success")
    for status, words, headers in [
        (400, "no OTLP request", PROTOBUF),
        (415, "application/json", {"Content-Type": "text/plain"}),
        (400, "not gzip", PROTOBUF | {"Content-Encoding": "gzip"}),
        (403, "origin", PROTOBUF | {"Origin": "http://elsewhere.example"}),
    ]:
        answer = client.post("/v1/metrics", content=b"\x0a\x05x", headers=headers)
        assert answer.status_code == status and words in Status.FromString(answer.content).message
    for text in (
        "{",
        "[]",
        '{"resourceMetrics": 5}',
        '{"resourceMetrics": [5]}',
        '{"a":' + "[" * 10**5,
        r'{"\ud800": 1}',
    ):
        answer = client.post(
            "/v1/metrics", content=text, headers={"Content-Type": "application/json"}
        )
        assert answer.status_code == 400 and "no OTLP request" in answer.json()["message"]

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    request = ExportMetricsServiceRequest()
    metric = request.resource_metrics.add().scope_metrics.add().metrics.add(name="heat")
    metric.gauge.data_points.add(time_unix_nano=NANOSECOND, as_int=1)
    monkeypatch.setattr("streamcube.service.live.admission.commit", full)
    answer = client.post("/v1/metrics", content=request.SerializeToString(), headers=PROTOBUF)
    assert answer.status_code == 503 and answer.headers["Retry-After"]
    assert "Nothing was stored" in Status.FromString(answer.content).message


@pytest.mark.parametrize(
    ("name", "unit", "form", "measure", "shown"),
    [
        ("http.server.duration", "s", "", "http_server_duration_seconds", "seconds"),
        ("requests.total.sent", "{request}", "counter", "requests_sent_total", ""),
        ("io.bytes.read", "By", "counter", "io_bytes_read_total", "bytes"),
        ("speed", "m/s", "gauge", "speed_meters_per_second", "meters/second"),
        ("rate", "{packet}/s", "gauge", "rate_per_second", "1/second"),
        ("5xx--share", "1", "gauge", "_5xx_share_ratio", ""),
        ("energy", "kWh", "gauge", "energy_kWh", "kWh"),
    ],
)
def test_names_are_those_that_prometheus_gives(name, unit, form, measure, shown):
    flags = {"is_counter": form == "counter", "is_gauge": form == "gauge"}
    assert otlp_names.measure_name(name, unit, **flags) == measure
    assert otlp_names.unit_name(unit) == shown
