"""The routes through which `streamcube load` sends a Prometheus's history."""

from typing import Literal

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field

from streamcube.cube.store.store import Store
from streamcube.cube.timeline.spans import Span
from streamcube.service.live.intake import Intake
from streamcube.service.live.receivers import InProcess
from streamcube.service.server.answers import record
from streamcube.service.server.bodies import read_body
from streamcube.service.server.lanes import Lanes
from streamcube.service.server.settings import Settings


class Kinds(BaseModel):
    kinds: list[tuple[str, Literal["gauge", "counter"] | None, str | None]]


class Times(BaseModel):
    key: str = Field(max_length=64)
    more: list[tuple[int, int]]


def router(store: Store, intake: Intake, settings: Settings, lanes: Lanes) -> APIRouter:
    routes = APIRouter(prefix="/api/v1/load", include_in_schema=False)
    receiver = InProcess(intake, store, settings.max_body)

    @routes.get("")
    def limit(request: Request) -> Response:
        return record(request, lambda: {"max_body_bytes": receiver.most_bytes})

    @routes.post("/samples", dependencies=lanes.of("change"))
    def samples(request: Request, body: bytes = Depends(read_body)) -> Response:
        return record(request, lambda: receiver.store(body))

    @routes.post("/kinds", dependencies=lanes.of("change"))
    def kinds(request: Request, body: Kinds) -> Response:
        given = {name: (kind, unit) for name, kind, unit in body.kinds}
        return record(request, lambda: receiver.declare(given))

    @routes.post("/times", dependencies=lanes.of("change"))
    def times(request: Request, body: Times) -> Response:
        more = [Span(*each) for each in body.more]
        return record(request, lambda: {"spans": list(map(list, receiver.loaded(body.key, more)))})

    return routes
