"""A route for each declared operation, with a body that follows from its parameters."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import create_model

from streamcube import operations
from streamcube.backends.protocol import OPERATIONS, Operation
from streamcube.backends.values import decode
from streamcube.cubes import Cube, engine_of
from streamcube.recipes import Recipe
from streamcube.rules import RuleSet
from streamcube.service.history import shown_history
from streamcube.service.server.answers import TABLE, record, table
from streamcube.service.server.lanes import Lanes
from streamcube.service.server.requests import Body, RecipeBody, RulesBody
from streamcube.service.server.settings import Settings

_SHAPES: dict[Any, Any] = {Recipe: RecipeBody, RuleSet: RulesBody, bool: bool}
"""What a body must hold for a parameter of each type. The rest is left to the operation."""


def router(cube: Cube, settings: Settings, lanes: Lanes) -> APIRouter:
    routes, engine = APIRouter(prefix="/api/v1", tags=["Operations"]), engine_of(cube)
    limits = {"max_body_bytes": settings.max_body, "max_upload_bytes": settings.max_upload}
    # Clients are told the service's limits, and not where its files lie.
    for_clients: dict[Operation[..., Any], Callable[..., Any]] = {
        operations.schema: lambda: operations.schema.run(engine) | limits,
        operations.info: lambda: operations.info.run(engine) | {"path": engine.store.folder.name},
        operations.jobs: lambda: shown_history(cube),
    }

    def read(value: Any) -> Any:
        if isinstance(value, RecipeBody):
            return value.read(engine)
        return value.read(settings) if isinstance(value, RulesBody) else decode(value)

    for operation in OPERATIONS:
        run = for_clients.get(operation, partial(operation.run, engine))
        routes.add_api_route(
            operation.path,
            _endpoint(operation, run, read),
            methods=[operation.method],
            name=operation.run.__name__,
            description=inspect.getdoc(operation.run),
            responses=TABLE if operation.gives_table else None,
            dependencies=lanes.of(operation.kind),
            include_in_schema=operation.documented,
        )
    return routes


def _endpoint(
    operation: Operation[..., Any], run: Callable[..., Any], read: Callable[[Any], Any]
) -> Callable[..., Response]:
    answer = table if operation.gives_table else record
    names = list(operation.signature.parameters)
    model: Any = _body_of(operation)

    def without_body(request: Request) -> Response:
        return answer(request, run)

    def with_body(request: Request, body: model) -> Response:
        whole = {names[0]: body} if operation.bare else {}
        given = {name: getattr(body, name) for name in names if name in body.model_fields_set}
        arguments = {name: read(value) for name, value in (given | whole).items()}
        return answer(request, partial(run, **arguments))

    return with_body if names else without_body


def _body_of(operation: Operation[..., Any]) -> type[Body]:
    parameters = list(operation.signature.parameters.values())
    base = _SHAPES[parameters.pop(0).annotation] if operation.bare else Body
    # Only the fields that a request sets are passed on, so the defaults stay the function's own.
    fields: dict[str, Any] = {
        p.name: (_SHAPES.get(p.annotation, Any), ... if p.default is p.empty else None)
        for p in parameters
    }
    return create_model(operation.run.__name__, __base__=base, **fields) if fields else base
