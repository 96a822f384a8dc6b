"""Routes that change a cube's tables, schedules, rules, labels and settings, or remove things."""

from typing import Any

from fastapi import APIRouter, Request, Response

from streamcube.cube.arguments import listed
from streamcube.cube.errors import StreamCubeError
from streamcube.cubes import Cube
from streamcube.remote.values import decode
from streamcube.rules import RuleSet
from streamcube.service.server.answers import TABLE, record, table
from streamcube.service.server.lanes import Lanes
from streamcube.service.server.requests import (
    Altering,
    Attributes,
    Declaring,
    Named,
    NewSchedule,
    NewTable,
    Recipe,
    Relabelling,
    Renaming,
    Rules,
)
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

    @routes.post("/relabel", dependencies=lanes.changing)
    def relabel(request: Request, body: Relabelling) -> Response:
        """Give the series that a view selects other labels."""

        def relabelled() -> dict[str, int]:
            return {"relabelled": cube.relabel(body.query.follow(cube), **_named(body.labels))}

        return record(request, relabelled)

    @routes.post("/rename", dependencies=lanes.changing)
    def rename(request: Request, body: Renaming) -> Response:
        """Rename a measure, or join it to another."""
        return record(request, lambda: cube.rename(**body.given()))

    @routes.post("/attributes", dependencies=lanes.changing)
    def set_attributes(request: Request, body: Attributes) -> Response:
        """Add or correct attributes from a look-up table."""
        return record(request, lambda: {"changed": cube.set_attributes(_named(body.table))})

    @routes.post("/declare", dependencies=lanes.changing)
    def declare(request: Request, body: Declaring) -> Response:
        """Say what kind a measure is, and its unit."""
        return record(request, lambda: cube.declare(**body.given()))

    @routes.post("/alter", dependencies=lanes.changing)
    def alter(request: Request, body: Altering) -> Response:
        """Change lateness or retention."""
        return record(request, lambda: cube.alter(**body.given()))

    @routes.post("/verify", dependencies=lanes.changing)
    def verify(request: Request) -> Response:
        """Check every file against its hash."""
        return record(request, cube.verify)

    return routes


def _named(given: dict[str, Any]) -> dict[str, Any]:
    """Never a text, which would be taken for a path on the service's machine."""
    if not isinstance(values := decode(given), dict) or not all(isinstance(n, str) for n in values):
        raise StreamCubeError(f"Give an object whose keys are names of labels, not {values!r}.")
    return values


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
