"""Queries as plain data: a source, and the calls to make on it. Rule files and HTTP share them.

The calls are replayed on the public interface, so they meet the same checks as a program's.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.patterns import Regex

if TYPE_CHECKING:
    from streamcube.cubes import Cube

SOURCES = ("measures", "events", "sql")
STEPS = (
    *("sel", "where", "rollup", "diff", "fill", "compact", "coefficients", "anomalies", "changes"),
    *("correlations", "groups", "transitions", "lag_correlations", "windows"),
    *("events", "cooccurrences", "by_period"),
)
_TIME_ARGUMENTS = ("time", "during", "before")


def follow(cube: "Cube", recipe: Mapping[str, Any], *, confined: bool = False) -> Any:
    """The query that `recipe` describes. With `confined`, its SQL counts as a stranger's."""
    makers: dict[str, Callable[[Any], Any]] = {
        "measures": lambda names: cube.sel() if names is None else cube[_choice(names)],
        "events": cube.events,
        "sql": lambda text: cube._query(text, confined=confined),
    }
    given = [key for key in SOURCES if key in recipe]
    if len(given) != 1:
        raise StreamCubeError(f"Give just one of {', '.join(SOURCES)}.")
    query = makers[given[0]](recipe[given[0]])
    steps = recipe.get("steps", [])
    for step in steps if isinstance(steps, list) else [None]:
        query = take_step(query, step)
    return query


def take_step(query: Any, step: Any) -> Any:
    if not isinstance(step, dict) or [type(value) for value in step.values()] != [dict]:
        raise StreamCubeError('steps is a list such as [{ rollup = { by = "rack" } }].')
    ((method, arguments),) = step.items()
    if method not in (known := [name for name in STEPS if hasattr(query, name)]):
        raise unknown("step", method, known)
    arguments = {name: _argument(name, value) for name, value in arguments.items()}
    return getattr(query, method)(**(_selection(arguments) if method == "sel" else arguments))


def _argument(name: str, value: Any) -> Any:
    if name in _TIME_ARGUMENTS and isinstance(value, dict) and set(value) <= {"from", "to"}:
        return slice(value.get("from"), value.get("to"))
    return value


def _selection(arguments: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: _choice(value) for name, value in arguments.items() if name != "exclude"}
    if isinstance(exclude := arguments.get("exclude"), dict):
        exclude = {label: _choice(value) for label, value in exclude.items()}
    return chosen if exclude is None else chosen | {"exclude": exclude}


def _choice(value: Any) -> Any:
    """Labels or measures, among which { regex = "eth.*" } is a pattern."""
    if isinstance(value, list):
        return list(map(_choice, value))
    is_pattern = isinstance(value, dict) and set(value) == {"regex"}
    return Regex.written(value["regex"]) if is_pattern else value
