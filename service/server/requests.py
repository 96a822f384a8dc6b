"""The shapes of JSON bodies. Their values are left to the library's checks, and its messages."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from streamcube import recipes
from streamcube.cluster.user_warnings import gathering_warnings
from streamcube.cubes import Cube
from streamcube.remote.values import decode

_EXAMPLE_STEPS = [
    {"sel": {"floor": "4", "time": {"from": "2024-03-05", "to": "2024-03-09"}}},
    {"rollup": {"by": "room", "window": "1h"}},
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def given(self) -> dict[str, Any]:
        return {name: decode(getattr(self, name)) for name in self.model_fields_set}


class Recipe(Body):
    """One of `measures`, `events` and `sql`, and the calls to make on it."""

    measures: Any = Field(
        None, description='A name, a pattern as {"regex": "node_.*"}, a list, or null for all.'
    )
    events: Any = Field(None, description="The name of an event log.")
    sql: Any = Field(None, description="One SELECT of the cube's tables.")
    steps: list[dict[str, dict[str, Any]]] = Field(
        [],
        max_length=200,
        description=f"Methods of the Python interface, by name: {', '.join(recipes.STEPS)}.",
        examples=[_EXAMPLE_STEPS],
    )

    def follow(self, cube: Cube, *, quietly: bool = True) -> Any:
        """A client has had each step's warnings as it took that step, so they are not repeated."""
        recipe = self.given()
        last = [] if quietly else self.steps[-1:]
        recipe["steps"] = recipe.get("steps", [])[: len(self.steps) - len(last)]
        with gathering_warnings():
            query = recipes.follow(cube, recipe, confined=True)
        return recipes.take_step(query, decode(last[0])) if last else query


class Question(Recipe):
    empty: bool = Field(False, description="For a view: also the cells that have no reading.")


class Pair(Body):
    query: Recipe
    series: list[str] = Field(min_length=2, max_length=2)


class Sql(Body):
    sql: Any = Field(examples=["select measure, count(*) from readings group by all"])


class Named(Body):
    name: Any


class NewTable(Named):
    query: Recipe


class NewSchedule(NewTable):
    every: Any = Field(examples=["5min"])
    fallback_accuracy: Any = None


class Relabelling(Body):
    query: Recipe
    labels: dict[str, Any] = Field(description="Null removes a tag.", examples=[{"room": "413"}])


class Renaming(Body):
    old: Any
    new: Any


class Attributes(Body):
    table: dict[str, Any] = Field(
        description="Columns of equal length: levels or tags, and attributes.",
        examples=[{"room": ["413", "415"], "wing": ["east", "west"]}],
    )


class Declaring(Body):
    measure: Any
    kind: Any = Field(None, examples=["counter"])
    unit: Any = None
    rollover: Any = None


class Altering(Body):
    """Only those that are given change. Null keeps readings, or synopses, for good."""

    lateness: Any = None
    keep_raw: Any = Field(None, examples=["30d"])
    keep_synopses: Any = None


class Rules(Body):
    rules: dict[str, Any] = Field(
        min_length=1,
        description="By name, as in a file of rules.",
        examples=[{"hot": {"measures": "temperature", "where": "value > 35", "hold": "3min"}}],
    )
    origin: str | None = Field(None, description="The name of their file, for messages.")
