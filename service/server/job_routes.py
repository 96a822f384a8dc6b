"""Queries that run in the background, and are kept for a while for their clients to collect."""

import secrets
import threading
import time
from typing import Any

import pandas as pd
from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from streamcube.cluster.jobs import Job
from streamcube.cubes import Cube
from streamcube.queries import Query, warn
from streamcube.service.server.answers import TABLE, record, table
from streamcube.service.server.requests import Recipe

_MOST_RUNNING = 32
_MOST_KEPT = 200
_KEPT_SECONDS = 3600


class _Board:
    def __init__(self) -> None:
        self._jobs: dict[str, tuple[Job, float]] = {}
        self._lock = threading.Lock()

    def submit(self, query: Query[Any]) -> str:
        with self._lock:
            self._forget_old()
            if sum(job.status == "running" for job, _ in self._jobs.values()) >= _MOST_RUNNING:
                problem = f"{_MOST_RUNNING} jobs are running. Wait for one, or cancel one."
                raise HTTPException(429, problem, {"Retry-After": "5"})
            key = secrets.token_hex(16)
            self._jobs[key] = query.submit(), time.monotonic()
            return key

    def find(self, key: str) -> Job:
        with self._lock:
            self._forget_old()
            if key not in self._jobs:
                raise HTTPException(
                    404,
                    "The service does not know this job: it keeps a result for an hour, and not "
                    "across restarts. Submit it again.",
                )
            return self._jobs[key][0]

    def state(self, key: str) -> dict[str, Any]:
        job = self.find(key)
        return {"id": key, "status": job.status, "progress": job.progress, "stats": job.stats}

    def _forget_old(self) -> None:
        for key, (job, began) in list(self._jobs.items()):
            is_old = time.monotonic() - began - job.stats["seconds"] > _KEPT_SECONDS
            if job.status != "running" and (is_old or len(self._jobs) > _MOST_KEPT):
                del self._jobs[key]


def router(cube: Cube) -> APIRouter:
    routes, board = APIRouter(prefix="/api/v1/jobs", tags=["Jobs"]), _Board()

    @routes.get("", responses=TABLE)
    def history(request: Request) -> Response:
        """The latest jobs and queries of every process, oldest first."""
        return table(request, cube.jobs)

    @routes.post("")
    def submit(request: Request, body: Recipe) -> Response:
        """Start a query on the cluster, and answer at once with its `id`."""
        return record(request, lambda: board.state(board.submit(body.follow(cube))))

    @routes.get("/{key}")
    def state(request: Request, key: str) -> Response:
        """Its `status`, `progress` and `stats`."""
        return record(request, lambda: board.state(key))

    @routes.get("/{key}/result", responses=TABLE)
    def result(request: Request, key: str) -> Response:
        """Its rows, or its error; status 409 while it runs."""
        job = board.find(key)
        if job.status == "running":
            raise HTTPException(409, "The job is still running. Ask again when it has ended.")

        def rows() -> pd.DataFrame:
            warn(job._warnings)
            return job.result()

        return table(request, rows)

    @routes.delete("/{key}")
    def cancel(request: Request, key: str) -> Response:
        """Stop it, unless it has ended."""
        board.find(key).cancel()
        return record(request, lambda: board.state(key))

    return routes
