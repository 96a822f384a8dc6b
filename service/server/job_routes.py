"""Queries that run in the background, and are kept for a while for their clients to collect."""

import secrets
import threading
import time

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from streamcube.cluster.engine import BackgroundQuery, Engine
from streamcube.recipes import Recipe
from streamcube.service.server.answers import TABLE, record, table
from streamcube.service.server.lanes import Lanes, giving_way
from streamcube.service.server.requests import RecipeBody

_MOST_RUNNING = 32
_MOST_KEPT = 200
_MOST_KEPT_BYTES = 1 << 30
_KEPT_SECONDS = 3600


class _Board:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._jobs: dict[str, BackgroundQuery] = {}
        self._lock = threading.Lock()

    def submit(self, query: Recipe) -> str:
        with self._lock:
            self._forget_old()
            if sum(job.status == "running" for job in self._jobs.values()) >= _MOST_RUNNING:
                problem = f"{_MOST_RUNNING} jobs are running. Wait for one, or cancel one."
                raise HTTPException(429, problem, {"Retry-After": "5"})
            key = secrets.token_hex(16)
            self._jobs[key] = self._engine.submit(query.spec, giving_way)
            return key

    def find(self, key: str) -> BackgroundQuery:
        with self._lock:
            self._forget_old()
            if key not in self._jobs:
                raise HTTPException(
                    404,
                    "The service does not know this job: it keeps a result for an hour if it has "
                    "room, and not across restarts. Submit it again.",
                )
            return self._jobs[key]

    def _forget_old(self) -> None:
        """The latest result is kept whatever its size."""
        ended = [(job.ended, key) for key, job in self._jobs.items() if job.ended]
        held = 0
        for newer, (end, key) in enumerate(sorted(ended, reverse=True)):
            held += self._jobs[key].bytes_held
            is_surplus = newer >= _MOST_KEPT or (newer and held > _MOST_KEPT_BYTES)
            if is_surplus or time.monotonic() - end > _KEPT_SECONDS:
                del self._jobs[key]


def router(engine: Engine, lanes: Lanes) -> APIRouter:
    board = _Board(engine)
    routes = APIRouter(prefix="/api/v1/jobs", tags=["Jobs"])

    @routes.post("", dependencies=lanes.of("check"))
    def submit(request: Request, body: RecipeBody) -> Response:
        """Start a query on the cluster, and answer at once with its `id`."""
        return state(request, board.submit(body.read(engine)))

    @routes.get("/{key}")
    def state(request: Request, key: str) -> Response:
        """Its `status`, `progress` and `stats`."""
        return record(request, lambda: {"id": key, **board.find(key).state()})

    @routes.get("/{key}/result", responses=TABLE)
    def result(request: Request, key: str) -> Response:
        """Its rows, or its error; status 409 while it runs."""
        job = board.find(key)
        if job.status == "running":
            raise HTTPException(409, "The job is still running. Ask again when it has ended.")
        return table(request, job.result)

    @routes.delete("/{key}")
    def cancel(request: Request, key: str) -> Response:
        """Stop it, unless it has ended."""
        board.find(key).cancel()
        return state(request, key)

    return routes
