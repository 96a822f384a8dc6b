"""Routes that take a whole file or table, of any kind that `ingest` reads."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from streamcube.backends.encoding import ARROW
from streamcube.backends.uploads import uploaded_batches
from streamcube.cube.batch import IngestReport
from streamcube.cube.errors import StreamCubeError
from streamcube.cubes import Cube, backend_of
from streamcube.readers.errors import FileTooLarge
from streamcube.readers.files.limits import at_most
from streamcube.readers.options import Options
from streamcube.service.server.answers import JSON, record
from streamcube.service.server.bodies import body_as_file, too_large
from streamcube.service.server.lanes import unavailable

_MOST_WAITING = 64
_MOST_AT_ONCE = 2
_TEXT_OPTIONS = ("name", "stream", "item", "measure", "start", "timezone")


def router(cube: Cube, totals: dict[str, int]) -> APIRouter:
    """`totals` counts what was accepted and rejected."""
    routes = APIRouter(prefix="/api/v1", tags=["Input"])
    admitted, working = anyio.CapacityLimiter(_MOST_WAITING), anyio.CapacityLimiter(_MOST_AT_ONCE)
    unpacking = anyio.CapacityLimiter(_MOST_AT_ONCE)

    async def take(request: Request, ingest: Callable[..., IngestReport]) -> Response:
        options, most = _options(request), request.state.most_bytes
        if not admitted.available_tokens:
            raise unavailable("Too many uploads are waiting. Retry.")
        async with admitted, body_as_file(request, unpacking) as path, working:
            try:
                with at_most(most):
                    report = await run_in_threadpool(partial(ingest, data=path, **options))
            except FileTooLarge:
                raise too_large(most) from None
            except StreamCubeError as error:
                if str(path) in str(error):
                    error.args = (str(error).replace(str(path), "the body"),)
                raise
        totals["accepted"] += report.accepted
        totals["rejected"] += report.rejected
        return record(request, lambda: _as_record(report, str(path)))

    @routes.post(
        "/ingest",
        openapi_extra=_described("time", "columns", "measure", "labels", "tags", "repeats"),
    )
    async def ingest(request: Request) -> Response:
        """Add readings, all or none, durably: CSV, JSON, Arrow, Parquet or any other file.

        Every option of `ingest` is a parameter. Write lists, dicts and booleans as JSON.
        """
        return await take(request, cube.ingest)

    @routes.post("/batches", include_in_schema=False)
    async def ingest_batches(request: Request) -> Response:
        """What `ingest` sends when the cube was opened by its URL."""

        def store(data: Path, **given: Any) -> IngestReport:
            return backend_of(cube).ingest(
                lambda schema, tally, _: uploaded_batches(data, schema, tally),
                Options.checked(given).repeats,
                "upload",
            )

        return await take(request, store)

    @routes.post("/events", openapi_extra=_described("name", "stream", "item", "time"))
    async def ingest_events(request: Request) -> Response:
        """Add events to the log `name`. `stream`, `item` and `time` name columns."""
        return await take(request, cube.ingest_events)

    return routes


def _as_record(report: IngestReport, path: str) -> dict[str, Any]:
    text = json.dumps(asdict(report), default=str)
    return json.loads(text.replace(json.dumps(path)[1:-1], "the body"))


def _options(request: Request) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name in request.query_params:
        values = [_option(name, text) for text in request.query_params.getlist(name)]
        options[name] = values[0] if len(values) == 1 else values
    if "data" in options or "self" in options:
        raise StreamCubeError("The data is the request's body, not a parameter.")
    if not isinstance(options.get("labels", {}), dict):  # text could name a file of the service
        raise StreamCubeError('labels is a JSON object, such as {"floor": "4"}.')
    return options


def _option(name: str, text: str) -> Any:
    is_json = text.startswith(("[", "{")) or text in ("true", "false")
    if name in _TEXT_OPTIONS or not (is_json or (name == "skip" and text.isdecimal())):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StreamCubeError(f"{name}={text!r} is not JSON: {error}") from None


def _described(*parameters: str) -> dict[str, Any]:
    kinds = ("text/csv", JSON, ARROW, "application/octet-stream")
    return {
        "parameters": [
            {"name": n, "in": "query", "schema": {"type": "string"}} for n in parameters
        ],
        "requestBody": {"required": True, "content": {kind: {} for kind in kinds}},
    }
