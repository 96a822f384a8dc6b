"""Turns a request of OpenTelemetry's protocol for metrics, OTLP, into samples."""

import math
from collections import Counter
from typing import Any

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.kinds import Declaration
from streamcube.service.live import families, histograms, otlp_names
from streamcube.service.live.histograms import Buckets, Inexact, Side, number_text
from streamcube.service.live.samples import Gathering, Reason, Samples, key_of

_DELTA, _CUMULATIVE = 1, 2
_NO_RECORDED_VALUE = 1
_BYTES_PER_LABEL = 50
"""Besides its text, so that a resource's many short attributes count for the work they make."""
_TYPES = {"histogram": "histogram", "exponential_histogram": "histogram", "summary": "summary"}
_RESERVED = {"histogram": "le", "summary": "quantile"}
_NO_TIME = Reason("a data point has no time, or one after the year 2261")
_NO_TEMPORALITY = Reason("a sum or histogram is neither delta nor cumulative")


def decode(body: bytes, *, is_json: bool) -> Samples:
    reading = _Reading()
    for resource in _parsed(body, is_json).resource_metrics:
        target = otlp_names.target_labels(resource.resource)
        of_resource = otlp_names.pairs(resource.resource.attributes)
        for scope in resource.scope_metrics:
            shared = otlp_names.scope_pairs(scope.scope, scope.schema_url), of_resource
            for metric in scope.metrics:
                reading.add(metric, target, shared)
    series, nanoseconds, value, point = reading.gathered.columns()
    micros, nanos = np.divmod(nanoseconds, 1000)
    return Samples(
        keys=reading.gathered.keys,
        series=series,
        time=micros,
        value=value,
        nanos=nanos.astype(np.int16) if nanos.any() else None,
        declared=reading.declared,
        malformed=reading.malformed,
        skipped=reading.exemplars + reading.inexact,
        point=point,
        inexact=reading.inexact,
    )


def _parsed(body: bytes, is_json: bool) -> Any:
    # Imported here, since most services never need them.
    from google.protobuf import json_format
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
        ExportMetricsServiceRequest,
    )

    request = ExportMetricsServiceRequest()
    try:
        if not is_json:
            request.ParseFromString(body)
        elif body.lstrip().startswith(b"{"):
            json_format.Parse(body, request, ignore_unknown_fields=True)
        else:
            raise ValueError("it is no JSON object")
    except (DecodeError, json_format.Error, ValueError) as error:
        raise StreamCubeError(f"The body is no OTLP request of metrics: {error!s:.300}") from None
    return request


class _Reading:
    def __init__(self) -> None:
        self.gathered = Gathering()
        self.declared: dict[str, Declaration] = {}
        self.malformed: Counter[Reason] = Counter()
        self.exemplars = self.inexact = 0
        self._deltas: Counter[tuple[bytes, int]] = Counter()

    def add(
        self, metric: Any, target: dict[str, str], shared: tuple[otlp_names.Pairs, otlp_names.Pairs]
    ) -> None:
        form = metric.WhichOneof("data")
        if form is None or not (points := getattr(metric, form).data_points):
            return
        if (kind := _kind(form, getattr(metric, form))) is None:
            self.malformed[_NO_TEMPORALITY] += len(points)
            return
        is_counter = form == "sum" and kind == "counter"
        name = otlp_names.measure_name(
            metric.name, metric.unit, is_counter=is_counter, is_gauge=form == "gauge"
        )
        type_, unit = _TYPES.get(form, "gauge"), otlp_names.unit_name(metric.unit)
        self.declared |= families.of_metric(name, type_, unit, None if form == "summary" else kind)
        for point in points:
            if point.flags & _NO_RECORDED_VALUE:
                continue
            if not 0 < point.time_unix_nano < 2**63:
                self.malformed[_NO_TIME] += 1
                continue
            own = [*otlp_names.pairs(point.attributes), *shared[0], *shared[1]]
            key = key_of(name, otlp_names.merged(target, own, _RESERVED.get(type_, "")))
            self.gathered.count_labels(len(key) + _BYTES_PER_LABEL * len(own))
            self.exemplars += 0 if form == "summary" else len(point.exemplars)
            time = point.time_unix_nano
            if kind == "amount":  # two that end together both count, a nanosecond apart
                self._deltas[key, time] += 1
                time = max(1, time + 1 - self._deltas[key, time])
            try:
                self._add_point(name, key, form, point, time)
            except Inexact:
                self.inexact += 1

    def _add_point(self, name: str, key: bytes, form: str, point: Any, time: int) -> None:
        if form not in _TYPES:
            if field := point.WhichOneof("value"):
                self.gathered.add_number(key, time, getattr(point, field))
        elif form == "summary":
            quantiles = {number_text(each.quantile): each.value for each in point.quantile_values}
            parts = Buckets(tuple(quantiles), list(quantiles.values()))
            self.gathered.add_spread(key, time, point.count, point.sum, parts, "quantile")
        else:
            total = point.sum if point.HasField("sum") else math.nan
            self.gathered.add_spread(key, time, point.count, total, _buckets(name, form, point))


def _kind(form: str, data: Any) -> str | None:
    if form in ("gauge", "summary"):
        return "gauge" if form == "gauge" else "counter"
    if data.aggregation_temporality == _CUMULATIVE:
        return "gauge" if form == "sum" and not data.is_monotonic else "counter"
    return "amount" if data.aggregation_temporality == _DELTA else None


def _buckets(name: str, form: str, point: Any) -> Buckets:
    count = float(point.count)
    if form == "histogram":
        counts = np.array(list(point.bucket_counts) or [count], float)
        return histograms.explicit(point.explicit_bounds, counts, count)
    zero = point.zero_threshold, float(point.zero_count)
    negative, positive = _side(point.negative), _side(point.positive)
    return histograms.exponential(name, point.scale, negative, zero, positive, count)


def _side(buckets: Any) -> Side:
    """OTLP numbers a bucket by its lower bound, where Prometheus takes the upper."""
    counts = np.array(list(buckets.bucket_counts), float)
    return Side(np.arange(len(counts)) + buckets.offset + 1, counts)
