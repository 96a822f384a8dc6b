"""Rules as users give them: as arguments, or in a TOML file, which holds data and no code."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from streamcube.calls import checking_arguments
from streamcube.cluster.engine import to_frame
from streamcube.cluster.history import Entry
from streamcube.cluster.rules import actions, watch
from streamcube.cluster.rules.spec import RuleSpec
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.queries import Query

if TYPE_CHECKING:
    from streamcube.cubes import Cube

_SOURCES = ("on", "measures", "events", "sql")
_OPTIONS = ("where", "hold", "clear", "priority", "then", "since")
_STEPS = (
    *("sel", "where", "rollup", "diff", "fill", "compact", "coefficients", "anomalies"),
    *("correlations", "groups", "transitions", "lag_correlations", "events", "cooccurrences"),
)


@checking_arguments
def register_action(name: str, function: Callable[[dict[str, Any]], object]) -> None:
    """Let rules name `function` in `then`. Call this in each process that adds or runs them.

    It gets a dict of the alert's id, rule, series, time, end_time, priority, labels and row. If it
    raises, or its process dies, it is called again with the same id.
    """
    actions.register_action(name, function)


def rule_of(cube: "Cube", on: Any, **options: Any) -> RuleSpec:
    if isinstance(on, Query) and on._engine.store.folder == cube._store.folder:
        on = on._spec
    elif not isinstance(on, str | dict):
        raise StreamCubeError(
            "on is a view or query of this cube, the name of a table, event log or rule, "
            f"or a pattern as a dict, not a {type(on).__name__} from elsewhere."
        )
    return RuleSpec.checked(cube._store.schema, on=on, **options)


def add(cube: "Cube", rules: dict[str, RuleSpec]) -> None:
    with cube._engine.writing(Entry("rule", name=", ".join(rules))) as session:
        watch.add_rules(cube._store, session, rules)


def replay(cube: "Cube", rules: dict[str, RuleSpec]) -> pd.DataFrame:
    with cube._engine.reading(Entry("rule", "tried on history")) as session:
        return to_frame(watch.try_rules(cube._store, session, rules))


def read_rules(cube: "Cube", path: Any, **overrides: Any) -> dict[str, RuleSpec]:
    if not isinstance(path, str | os.PathLike):
        raise StreamCubeError(f"Give the path of a TOML file of rules, not {path!r}.")
    try:
        tables = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StreamCubeError(f"Cannot read rules from {path}: {error}") from None
    if not tables:
        raise StreamCubeError(f"{path} holds no rule. Begin each with its name, as in [too_hot].")
    rules = {}
    for name, table in tables.items():
        try:
            options = {key: table[key] for key in _checked_keys(table) if key in _OPTIONS}
            rules[name] = rule_of(cube, _watched(cube, table), **(options | overrides))
        except StreamCubeError as error:
            raise StreamCubeError(f"{path}, rule {name!r}: {error}") from None
    return rules


def _checked_keys(table: Any) -> list[str]:
    if not isinstance(table, dict):
        raise StreamCubeError("Begin each rule with its name, as in [too_hot].")
    for key in table:
        if key not in (known := (*_SOURCES, "steps", *_OPTIONS)):
            raise unknown("key", key, known)
    if sum(key in table for key in _SOURCES) != 1:
        raise StreamCubeError(f"Give just one of {', '.join(_SOURCES)}.")
    return list(table)


def _watched(cube: "Cube", table: dict[str, Any]) -> Any:
    makers: dict[str, Callable[[Any], Any]] = {
        "on": lambda on: on,
        "measures": cube.__getitem__,
        "events": cube.events,
        "sql": cube.query,
    }
    (watched,) = (make(table[key]) for key, make in makers.items() if key in table)
    steps = table.get("steps", [])
    for step in steps if isinstance(steps, list) else [None]:
        if not isinstance(step, dict) or [type(value) for value in step.values()] != [dict]:
            raise StreamCubeError('steps is a list such as [{ rollup = { by = "rack" } }].')
        ((method, arguments),) = step.items()
        if method not in (known := [name for name in _STEPS if hasattr(watched, name)]):
            raise unknown("step", method, known)
        watched = getattr(watched, method)(**arguments)
    return watched
