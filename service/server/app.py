"""The ASGI application: routes behind the guard, and the work that goes on beside them."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from streamcube.calls import ArgumentError
from streamcube.cluster.runner import watching
from streamcube.cluster.upkeep import keep_current
from streamcube.cube.errors import StreamCubeError
from streamcube.cubes import Cube
from streamcube.rules import register_action
from streamcube.service.dashboard import routes as dashboard_routes
from streamcube.service.live import routes as live_routes
from streamcube.service.live.intake import Intake
from streamcube.service.server import (
    change_routes,
    job_routes,
    monitoring,
    query_routes,
    upload_routes,
)
from streamcube.service.server.answers import refusal
from streamcube.service.server.guard import Guard
from streamcube.service.server.settings import Settings

_REFUSED = (HTTPException, StreamCubeError, RequestValidationError, ClientDisconnect, Exception)


def create_app(cube: Cube, settings: Settings) -> FastAPI:
    """`app.state.stopping` is an event; once it is set, work under way ends with status 503."""
    for name, url in settings.webhooks.items():
        register_action(name, url)
    stopping, writable = threading.Event(), cube._store.writable
    upkeep = threading.Thread(target=keep_current, args=(cube._engine, stopping), name="upkeep")
    intake = Intake(cube, watch=settings.watch, watch_options=dict(settings.watch_options))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        intake.start()
        if writable:
            upkeep.start()
        try:
            yield
        finally:
            stopping.set()
            await run_in_threadpool(intake.close)
            if writable:
                await run_in_threadpool(upkeep.join)

    app = FastAPI(
        title="streamcube",
        version=version("streamcube"),
        description='A refusal is `{"error": message}`, with a status of 400 or more.',
        lifespan=lifespan,
        docs_url=None,  # both pages load their scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.stopping = stopping
    metrics = monitoring.Metrics(cube, intake.stats)
    app.include_router(query_routes.router(cube, settings))
    app.include_router(job_routes.router(cube))
    app.include_router(change_routes.router(cube, settings))
    app.include_router(upload_routes.router(cube, metrics.uploaded))
    app.include_router(monitoring.router(cube, metrics, lambda: upkeep.is_alive() or not writable))
    app.include_router(live_routes.router(intake))
    app.include_router(dashboard_routes.router(cube))
    for kind in _REFUSED:
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(_Interruptible, stopping=stopping)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(monitoring.Measuring, metrics=metrics)
    return app


class _Interruptible:
    """Jobs report their progress many times a second, which is where a stop can reach them."""

    def __init__(self, app: ASGIApp, stopping: threading.Event) -> None:
        self._app, self._stopping = app, stopping

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        with watching(self._end_if_stopping):
            await self._app(scope, receive, send)

    def _end_if_stopping(self, label: str, done: float) -> None:
        if self._stopping.is_set():
            raise HTTPException(503, "The service is stopping. Retry.", {"Retry-After": "5"})


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        if "route" not in request.scope:
            error.detail = f"{request.url.path} is no route of this service. See /openapi.json."
        return refusal(error)
    if isinstance(error, ArgumentError):
        return refusal(HTTPException(400, str(error)), kind="argument")
    if isinstance(error, StreamCubeError):
        return refusal(HTTPException(400, str(error)))
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        advice = "Send JSON as application/json; /openapi.json describes it."
        return refusal(HTTPException(422, f"{'; '.join(faults)}. {advice}"))
    if isinstance(error, ClientDisconnect):
        return refusal(HTTPException(400, "The body was cut off."))
    return refusal(HTTPException(500, "The service failed on this request. Its log says why."))
