"""The addresses to which Prometheus, OpenTelemetry and InfluxDB's clients write."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, TypeVar
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import PastLimit
from streamcube.cube.store.store import Store
from streamcube.cube.timeline.spans import Span
from streamcube.service.live import lines, otlp, remote_write, replies
from streamcube.service.live.intake import Intake, Unavailable
from streamcube.service.live.receivers import InProcess
from streamcube.service.live.samples import Receipt, Samples
from streamcube.service.server.answers import record
from streamcube.service.server.bodies import read_body
from streamcube.service.server.lanes import Lanes

S = TypeVar("S", bound=Samples)

_VERSIONS = {"prometheus.WriteRequest": 1, "io.prometheus.write.v2.Request": 2}
_AS_INFLUXDB = {"X-Influxdb-Version": "1.8-compatible", "X-Influxdb-Build": "streamcube"}
_MOST_DECODING = 4


def router(intake: Intake, store: Store) -> APIRouter:
    routes = APIRouter(tags=["live input"])
    decoding = asyncio.Semaphore(_MOST_DECODING)

    async def write(
        request: Request,
        decode: Callable[[bytes], S],
        if_quick: Callable[[bytes], S | None] = lambda body: None,
        *,
        past_limit: int = 400,
    ) -> tuple[S, Receipt]:
        """Raises HTTPException if nothing was stored. Senders retry on 503, and on no other."""
        await request.body()
        try:
            async with decoding:  # bodies wait compressed
                body = await read_body(request)
                if (samples := if_quick(body)) is None:
                    samples = await asyncio.to_thread(decode, body)
                del body
            return samples, await asyncio.wrap_future(intake.submit(samples))
        except Unavailable as error:
            # Not 429, on which Prometheus by default, and Telegraf's 1.x output, drop the data.
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
        except StreamCubeError as error:
            raise refused(past_limit if isinstance(error, PastLimit) else 400, str(error)) from None

    def refused(status: int, why: str) -> HTTPException:
        intake.count(requests_refused=1)
        return HTTPException(status, why)

    @routes.post("/api/v1/write", status_code=204)
    async def write_from_prometheus(request: Request) -> Response:
        """Prometheus remote write, 1.0 or 2.0."""
        try:
            if not (version := _version_of(request.headers)):
                raise refused(415, f"Send {replies.PROTOBUF}, as {' or '.join(_VERSIONS)}.")
            decode = partial(remote_write.decode, version=version, measures=measures)
            if_quick = partial(remote_write.decode_if_quick, version=version)
            samples, receipt = await write(request, decode, if_quick)
        except HTTPException as error:
            headers = {**(error.headers or {}), **replies.written(0, 0)}
            return replies.error(error.status_code, error.detail, headers)
        if version == 2:
            return replies.to_remote_write_2(samples, receipt)
        return replies.plain(receipt)

    def measures() -> set[str]:
        return set(store.snapshot().measures)

    @routes.post(replies.OTLP_PATHS[0])
    @routes.post(replies.OTLP_PATHS[1])
    async def write_from_opentelemetry(request: Request) -> Response:
        """OTLP/HTTP metrics, as protobuf or JSON."""
        if (given := replies.media_type(request.headers)) not in (replies.PROTOBUF, replies.JSON):
            raise refused(415, f"Send {replies.PROTOBUF} or {replies.JSON}.")
        is_json = given == replies.JSON
        samples, receipt = await write(request, partial(otlp.decode, is_json=is_json))
        return replies.to_otlp(samples, receipt, is_json)

    def decode_lines(body: bytes, precision: str | None, **options: bool) -> lines.Lines:
        """As in a file, a string field may give a level or an attribute."""
        return lines.decode(body, precision, labels=store.schema.labels, **options)

    @routes.post("/write", status_code=204)
    @routes.post("/api/v2/write", status_code=204)
    async def write_lines(request: Request, precision: str = "") -> Response:
        """InfluxDB line protocol. The database, bucket and organization are ignored."""
        _, receipt = await write(request, partial(decode_lines, precision=precision or "ns"))
        return replies.plain(receipt)

    @routes.post("/api/v3/write_lp", status_code=204)
    async def write_lines_as_version_3(
        request: Request, precision: str = "auto", accept_partial: bool = True
    ) -> Response:
        """The same, but each line's precision is inferred unless one is given."""
        given = None if precision == "auto" else precision
        decode = partial(decode_lines, precision=given, whole=not accept_partial, quoted=True)
        return replies.to_influxdb_3(*await write(request, decode, past_limit=422))

    @routes.api_route("/ping", methods=["GET", "HEAD"], include_in_schema=False)
    async def ping() -> Response:
        return Response(status_code=204, headers=_AS_INFLUXDB)

    @routes.api_route("/query", methods=["GET", "POST"], include_in_schema=False)
    async def create_database(request: Request, q: str = "") -> Response:
        """Telegraf and the 1.x clients create their database before they write."""
        form = parse_qs((await read_body(request)).decode(errors="replace"))
        if (q or form.get("q", [""])[0]).upper().split()[:2] != ["CREATE", "DATABASE"]:
            return replies.error(400, "InfluxQL is not supported. Send SQL to /api/v1/sql.")
        return JSONResponse({"results": [{"statement_id": 0}]}, headers=_AS_INFLUXDB)

    return routes


class _KindsBody(BaseModel):
    kinds: list[tuple[str, Literal["gauge", "counter"] | None, str | None]]


class _TimesBody(BaseModel):
    key: str = Field(max_length=64)
    more: list[tuple[int, int]]


def backfill_router(intake: Intake, store: Store, lanes: Lanes) -> APIRouter:
    """The routes through which `streamcube load` sends a Prometheus's history."""
    routes = APIRouter(prefix="/api/v1/load", include_in_schema=False)
    receiver = InProcess(intake, store)

    @routes.post("/samples", dependencies=lanes.of("change"))
    def samples(request: Request, body: bytes = Depends(read_body)) -> Response:
        return record(request, lambda: receiver.store(body))

    @routes.post("/kinds", dependencies=lanes.of("change"))
    def kinds(request: Request, body: _KindsBody) -> Response:
        given = {name: (kind, unit) for name, kind, unit in body.kinds}
        return record(request, lambda: receiver.declare(given))

    @routes.post("/times", dependencies=lanes.of("change"))
    def times(request: Request, body: _TimesBody) -> Response:
        more = [Span(*each) for each in body.more]
        return record(request, lambda: {"spans": list(map(list, receiver.loaded(body.key, more)))})

    return routes


def _version_of(headers: Mapping[str, str]) -> int | None:
    """By the protobuf message that a request of remote write says it holds."""
    if (given := replies.media_type(headers)) == replies.JSON or given.startswith("text/"):
        return None
    for parameter in headers.get("content-type", "").split(";")[1:]:
        name, _, value = parameter.partition("=")
        if name.strip().lower() == "proto":
            return _VERSIONS.get(value.strip(' "'))
    return 1
