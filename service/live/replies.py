"""Tells each kind of sender what became of its request, in the form that it reads."""

import json
from collections.abc import Mapping

import numpy as np
from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from streamcube.service.live.lines import Lines
from streamcube.service.live.messages import message_class
from streamcube.service.live.remote_write import Written
from streamcube.service.live.samples import Receipt, Samples

OTLP_PATHS = ("/v1/metrics", "/api/v1/otlp/v1/metrics")
LINE_PATHS = ("/write", "/api/v2/write", "/api/v3/write_lp")
JSON, PROTOBUF = "application/json", "application/x-protobuf"
_CODES = {
    400: "invalid",
    413: "request too large",
    415: "unsupported media type",
    422: "unprocessable entity",
    503: "unavailable",
}
_INEXACT = "histograms contradict themselves or have an unknown layout, and were skipped"


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().casefold()


def error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """InfluxDB's 1.x clients read `error`, and later ones `code` and `message`."""
    body = {"error": message, "code": _CODES.get(status, "refused"), "message": message}
    return JSONResponse(body, status, headers)


def plain(receipt: Receipt) -> Response:
    return error(400, receipt.complaint) if receipt.complaint else Response(status_code=204)


def written(samples: int, histograms: int) -> dict[str, str]:
    """Without these headers, a sender of 2.0 concludes that it was not understood."""
    counts = {"Samples": samples, "Histograms": histograms, "Exemplars": 0}
    return {f"X-Prometheus-Remote-Write-{kind}-Written": str(n) for kind, n in counts.items()}


def to_remote_write_2(samples: Written, receipt: Receipt) -> Response:
    headers = written(*samples.counts(receipt))
    if complaint := _with_inexact(receipt.complaint, samples.inexact):
        return error(400, complaint, headers)
    return Response(status_code=204, headers=headers)


def to_influxdb_3(samples: Lines, receipt: Receipt) -> Response:
    if not (receipt.rejected if samples.whole else receipt.complaint):
        return Response(status_code=204)
    faults = [
        {"error_message": why, "line_number": line, "original_line": text}
        for line, text, why in samples.faults(receipt)
    ]
    if samples.whole:
        body = {"error": "parsing failed for write_lp endpoint", "data": faults[0]}
        return JSONResponse(body, 400)
    return JSONResponse({"error": "partial write of line protocol occurred", "data": faults}, 400)


def to_otlp(samples: Samples, receipt: Receipt, is_json: bool) -> Response:
    """What was rejected is a partial success, which senders log and do not retry."""
    from google.protobuf import json_format
    from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
        ExportMetricsServiceResponse,
    )

    answer = ExportMetricsServiceResponse()
    partly_stored = len(np.unique(samples.point[receipt.places_left_out]))
    if rejected := samples.malformed.total() + samples.inexact + partly_stored:
        reasons = "; ".join(reason.text for reason, _ in receipt.rejected.most_common(5))
        answer.partial_success.rejected_data_points = rejected
        answer.partial_success.error_message = _with_inexact(reasons, samples.inexact)
    if is_json:
        return JSONResponse(json_format.MessageToDict(answer))
    return Response(answer.SerializeToString(), media_type=PROTOBUF)


def otlp_refusal(headers: Mapping[str, str], refused: HTTPException) -> Response:
    """A Status message, encoded as the request was."""
    text, status = refused.detail[:2000], refused.status_code
    if media_type(headers) == JSON:
        return Response(json.dumps({"message": text}), status, refused.headers, JSON)
    body = message_class("Status")(message=text).SerializeToString()
    return Response(body, status, refused.headers, PROTOBUF)


def _with_inexact(complaint: str | None, inexact: int) -> str:
    return "; ".join(filter(None, [complaint, f"{inexact:,} {_INEXACT}" if inexact else None]))
