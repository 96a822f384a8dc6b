"""The routes for reading that are no plain operations: a client does part of their work."""

from typing import Annotated, Any

import pyarrow as pa
from fastapi import APIRouter, Query, Request, Response

from streamcube.backends.local import LocalBackend
from streamcube.backends.tables import dataset_as_table
from streamcube.backends.values import decode
from streamcube.cluster.engine import Engine
from streamcube.cluster.history import Entry
from streamcube.cube.specs import to_json
from streamcube.cube.sql.running import run_confined
from streamcube.cube.sql.syntax import LONGEST_TEXT
from streamcube.cube.store.alerts import alerts_table
from streamcube.queries import QUERY_CLASSES
from streamcube.service.server.answers import TABLE, is_from_client, record, table
from streamcube.service.server.lanes import Lanes
from streamcube.service.server.requests import RecipeBody, SqlBody


def router(engine: Engine, lanes: Lanes) -> APIRouter:
    routes, backend = APIRouter(prefix="/api/v1", tags=["Queries"]), LocalBackend(engine)

    @routes.post("/query/describe", dependencies=lanes.of("check"))
    def describe(request: Request, body: RecipeBody) -> Response:
        """Check a query without running it."""

        def described() -> dict[str, Any]:
            spec = body.read(engine, warn_of_last=True).spec
            facts = {"kind": QUERY_CLASSES[type(spec)].__name__, "description": str(spec)}
            return facts | {"spec": to_json(spec)} if is_from_client(request) else facts

        return record(request, described)

    @routes.post("/query/dataset", include_in_schema=False, dependencies=lanes.of("query"))
    def dataset(request: Request, body: RecipeBody) -> Response:
        return table(request, lambda: dataset_as_table(backend.dataset(body.read(engine), None)))

    @routes.post("/sql", responses=TABLE, dependencies=lanes.of("query"))
    def sql(request: Request, body: SqlBody) -> Response:
        """One SELECT of the cube's tables, within limits on time and memory."""
        with engine.reading(entry := Entry("sql", str(body.sql)[:LONGEST_TEXT])) as session:
            rows = run_confined(session, decode(body.sql))
            entry.rows = len(rows)
        return table(request, lambda: rows)

    @routes.get("/alerts", responses=TABLE)
    def alerts(request: Request, limit: Annotated[int, Query(ge=0)] = 10_000) -> Response:
        """The latest alerts, oldest first."""

        def latest() -> pa.Table:
            rows = alerts_table(engine.store.snapshot()).sort_by("id")
            return rows.slice(max(0, len(rows) - limit))

        return table(request, latest)

    return routes
