"""Routes that only read."""

from typing import Annotated, TypeVar

import pyarrow as pa
from fastapi import APIRouter, Query, Request, Response

from streamcube.cluster.history import Entry
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.sql.confinement import LONGEST_TEXT
from streamcube.cube.sql.running import run_confined
from streamcube.cube.store.alerts import alerts_table
from streamcube.cubes import Cube
from streamcube.lags import LagCorrelations
from streamcube.remote.tables import dataset_as_table
from streamcube.remote.values import decode
from streamcube.service.server.answers import TABLE, record, table
from streamcube.service.server.lanes import Lanes
from streamcube.service.server.requests import Pair, Question, Recipe, Sql
from streamcube.service.server.settings import Settings
from streamcube.views import View

T = TypeVar("T")


def router(cube: Cube, settings: Settings, lanes: Lanes) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", tags=["Queries"])

    @routes.get("/schema")
    def schema(request: Request) -> Response:
        """The cube's settings, its measures, and the limits on bodies."""
        limits = {"max_body_bytes": settings.max_body, "max_upload_bytes": settings.max_upload}
        snapshot = cube._store.snapshot()
        measures = {"measures": list(snapshot.measures)}
        return record(request, lambda: snapshot.schema.to_json() | measures | limits)

    @routes.get("/info")
    def info(request: Request) -> Response:
        """Settings, measures, tables, schedules, rules, counts and sizes."""
        return record(request, lambda: cube.info() | {"path": cube._store.folder.name})

    @routes.post("/query", responses=TABLE, dependencies=lanes.querying)
    def query(request: Request, body: Question) -> Response:
        """Run a view, a miner or SQL, and wait for its rows."""
        if not body.empty:
            return table(request, body.follow(cube).to_arrow)
        return table(request, lambda: body.follow(cube).to_arrow(empty=True))

    @routes.post("/query/describe", dependencies=lanes.checking)
    def describe(request: Request, body: Recipe) -> Response:
        """Check a query without running it."""

        def described() -> dict[str, str]:
            found = body.follow(cube, quietly=False)
            return {"kind": type(found).__name__, "description": found._description()}

        return record(request, described)

    @routes.post("/query/explain", dependencies=lanes.querying)
    def explain(request: Request, body: Recipe) -> Response:
        """The plan, as text."""
        return record(request, lambda: {"plan": body.follow(cube).explain()})

    @routes.post("/query/dataset", include_in_schema=False, dependencies=lanes.querying)
    def dataset(request: Request, body: Recipe) -> Response:
        view = expecting(View, body.follow(cube))
        return table(request, lambda: dataset_as_table(view.to_xarray()))

    @routes.post("/query/units", include_in_schema=False, dependencies=lanes.checking)
    def units(request: Request, body: Recipe) -> Response:
        return record(request, lambda: {"units": body.follow(cube)._units()})

    @routes.post("/query/pair", include_in_schema=False, dependencies=lanes.querying)
    def pair(request: Request, body: Pair) -> Response:
        lags = expecting(LagCorrelations, body.query.follow(cube))
        return table(request, lambda: lags._cells_of(body.series))

    @routes.post("/sql", responses=TABLE, dependencies=lanes.querying)
    def sql(request: Request, body: Sql) -> Response:
        """One SELECT of the cube's tables, within limits on time and memory."""
        entry = Entry("sql", str(body.sql)[:LONGEST_TEXT])
        with cube._engine.reading(entry) as session:
            rows = run_confined(session, decode(body.sql))
            entry.rows = len(rows)
        return table(request, lambda: rows)

    @routes.get("/alerts", responses=TABLE)
    def alerts(request: Request, limit: Annotated[int, Query(ge=0)] = 10_000) -> Response:
        """The latest alerts, oldest first."""

        def latest() -> pa.Table:
            rows = alerts_table(cube._store.snapshot()).sort_by("id")
            return rows.slice(max(0, len(rows) - limit))

        return table(request, latest)

    return routes


def expecting(kind: type[T], query: object) -> T:
    if not isinstance(query, kind):
        raise StreamCubeError(f"This route takes a {kind.__name__}, not a {type(query).__name__}.")
    return query
