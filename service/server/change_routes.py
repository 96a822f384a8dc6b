"""Routes that change a cube's tables, schedules and rules, or remove things."""

from typing import Any

from fastapi import APIRouter, Request, Response

from streamcube.cube.arguments import listed
from streamcube.cube.errors import StreamCubeError
from streamcube.cubes import Cube
from streamcube.remote.values import decode
from streamcube.rules import RuleSet
from streamcube.service.server.answers import TABLE, record, table
from streamcube.service.server.lanes import Lanes
from streamcube.service.server.requests import Named, NewSchedule, NewTable, Recipe, Rules
from streamcube.service.server.settings import Settings


def router(cube: Cube, settings: Settings, lanes: Lanes) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", tags=["Tables, schedules and rules"])

    def rules_of(body: Rules) -> RuleSet:
        rules = {name: _with_own_actions(decode(r), settings) for name, r in body.rules.items()}
        return RuleSet(rules, body.origin, confined=True)

    @routes.post("/tables", dependencies=lanes.changing)
    def materialize(request: Request, body: NewTable) -> Response:
        """Run a query now, and keep it as a table."""
        return record(request, lambda: body.query.follow(cube).materialize(decode(body.name)))

    @routes.get("/schedules")
    def schedules(request: Request) -> Response:
        """Each schedule, its last run and when it is due."""
        return record(request, lambda: {"schedules": cube.info()["schedules"]})

    @routes.post("/schedules", dependencies=lanes.changing)
    def schedule(request: Request, body: NewSchedule) -> Response:
        """Keep a query's table current."""
        name, every, fallback = decode([body.name, body.every, body.fallback_accuracy])
        query = body.query.follow(cube)
        return record(
            request, lambda: query.schedule(name, every=every, fallback_accuracy=fallback)
        )

    @routes.get("/rules")
    def rules(request: Request) -> Response:
        """Each rule, how often it has fired, and how many deliveries are waiting."""
        return record(request, lambda: {"rules": cube.info()["rules"]})

    @routes.post("/rules", dependencies=lanes.changing)
    def add_rules(request: Request, body: Rules) -> Response:
        """Add or replace rules, all or none. `then` may name "log" and the service's actions."""
        return record(request, lambda: cube._add_rules(rules_of(body)))

    @routes.post("/rules/try", responses=TABLE, dependencies=lanes.trying)
    def try_rules(request: Request, body: Rules) -> Response:
        """The alerts that rules would have raised. Stores nothing, and runs no action."""
        return table(request, lambda: cube._try_rules(rules_of(body)))

    @routes.post("/refresh", dependencies=lanes.changing)
    def refresh(request: Request) -> Response:
        """Bring tables, schedules, rules, synopses and retention up to date, due or not."""
        return record(request, cube.refresh)

    @routes.post("/drop", dependencies=lanes.changing)
    def drop(request: Request, body: Named) -> Response:
        """Remove a table, schedule, event log or rule."""
        return record(request, lambda: cube.drop(decode(body.name)))

    @routes.post("/delete", dependencies=lanes.changing)
    def delete(request: Request, body: Recipe) -> Response:
        """Remove the readings that a view selects."""
        return record(request, lambda: {"deleted": cube.delete(body.follow(cube))})

    @routes.post("/verify", dependencies=lanes.changing)
    def verify(request: Request) -> Response:
        """Check every file against its hash."""
        return record(request, cube.verify)

    return routes


def _with_own_actions(rule: Any, settings: Settings) -> Any:
    """A webhook's URL is taken only if it is one of the operator's, and is then kept by name."""
    if not isinstance(rule, dict) or rule.get("then") is None:
        return rule
    names = {url: name for name, url in settings.webhooks.items()}
    then = [names.get(a, a) if isinstance(a, str) else a for a in listed(rule["then"])]
    if any(isinstance(action, str) and ":" in action for action in then):
        raise StreamCubeError(
            "A service calls only the webhooks that its operator set up, with "
            "`streamcube serve --webhook NAME=URL`. Give such a name in place of a URL: "
            f"{', '.join(map(repr, settings.webhooks)) or 'there are none yet'}."
        )
    return rule | {"then": then}
