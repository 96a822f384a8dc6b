"""The addresses to which Prometheus and InfluxDB's clients write."""

import asyncio
from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from streamcube.cube.errors import StreamCubeError
from streamcube.service.live import lines, remote_write
from streamcube.service.live.intake import Intake, Unavailable
from streamcube.service.live.samples import Samples
from streamcube.service.server.bodies import read_body

_VERSION_1_MESSAGE = "prometheus.WriteRequest"
_AS_INFLUXDB = {"X-Influxdb-Version": "1.8-compatible", "X-Influxdb-Build": "streamcube"}
_MOST_DECODING = 4
_CODES = {400: "invalid", 415: "unsupported media type", 503: "unavailable"}


def router(intake: Intake) -> APIRouter:
    routes = APIRouter(tags=["live input"])
    decoding = asyncio.Semaphore(_MOST_DECODING)

    async def write(request: Request, decode: Callable[[bytes], Samples]) -> Response:
        await request.body()
        try:
            async with decoding:  # bodies wait compressed
                samples = await asyncio.to_thread(decode, await read_body(request))
            receipt = await asyncio.wrap_future(intake.submit(samples))
        except Unavailable as error:
            # Not 429, on which Prometheus by default, and Telegraf's 1.x output, drop the data.
            return _error(503, str(error), {"Retry-After": "1"})
        except StreamCubeError as error:
            intake.count(requests_refused=1)
            return _error(400, str(error))
        return _error(400, receipt.complaint) if receipt.complaint else Response(status_code=204)

    @routes.post("/api/v1/write", status_code=204)
    async def write_from_prometheus(request: Request) -> Response:
        """Prometheus remote write 1.0."""
        if _message_of(request.headers.get("content-type", "")) != _VERSION_1_MESSAGE:
            intake.count(requests_refused=1)
            advice = f"Set protobuf_message to {_VERSION_1_MESSAGE}."
            return _error(415, f"This service takes remote write 1.0. {advice}")
        return await write(request, remote_write.decode)

    @routes.post("/write", status_code=204)
    @routes.post("/api/v2/write", status_code=204)
    async def write_lines(request: Request, precision: str = "") -> Response:
        """InfluxDB line protocol. The database, bucket and organization are ignored."""
        return await write(request, partial(lines.decode, precision=precision or "ns"))

    @routes.post("/api/v3/write_lp", status_code=204)
    async def write_lines_as_version_3(request: Request, precision: str = "auto") -> Response:
        """The same, but the precision is inferred unless it is given."""
        given = None if precision == "auto" else precision
        return await write(request, partial(lines.decode, precision=given))

    @routes.api_route("/ping", methods=["GET", "HEAD"], include_in_schema=False)
    async def ping() -> Response:
        return Response(status_code=204, headers=_AS_INFLUXDB)

    @routes.api_route("/query", methods=["GET", "POST"], include_in_schema=False)
    async def create_database(request: Request, q: str = "") -> Response:
        """Telegraf and the 1.x clients create their database before they write."""
        form = parse_qs((await read_body(request)).decode(errors="replace"))
        if (q or form.get("q", [""])[0]).upper().split()[:2] != ["CREATE", "DATABASE"]:
            return _error(400, "InfluxQL is not supported. Send SQL to /api/v1/sql.")
        return JSONResponse({"results": [{"statement_id": 0}]}, headers=_AS_INFLUXDB)

    return routes


def _message_of(content_type: str) -> str:
    """The protobuf message that a remote write request says it holds."""
    for parameter in content_type.split(";")[1:]:
        name, _, value = parameter.partition("=")
        if name.strip().lower() == "proto":
            return value.strip(' "')
    return _VERSION_1_MESSAGE


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """InfluxDB's 1.x clients read `error`, and later ones `code` and `message`."""
    body = {"error": message, "code": _CODES[status], "message": message}
    return JSONResponse(body, status, headers)
