"""Rules as users give them: as arguments, or in a TOML file, which holds data and no code."""

import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from streamcube import recipes
from streamcube.cluster.rules import actions
from streamcube.cluster.rules.spec import RuleSpec
from streamcube.cube.calls import checking_arguments
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.queries import Query

if TYPE_CHECKING:
    from streamcube.cubes import Cube

_SOURCES = ("on", *recipes.SOURCES)
_OPTIONS = ("where", "hold", "clear", "priority", "then", "since")


@dataclass(frozen=True)
class RuleSet:
    """Rules by name, each a dict of its options and of `on` or a recipe."""

    rules: dict[str, Any]
    origin: str | None = None
    """Where they were written, for messages."""
    confined: bool = False
    """Whether they came over HTTP."""

    @classmethod
    def read(cls, path: Any, **overrides: Any) -> "RuleSet":
        if not isinstance(path, str | os.PathLike):
            raise StreamCubeError(f"Give the path of a TOML file of rules, not {path!r}.")
        try:
            tables = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise StreamCubeError(f"Cannot read rules from {path}: {error}") from None
        if not tables:
            raise StreamCubeError(
                f"{path} holds no rule. Begin each with its name, as in [too_hot]."
            )
        rules = {name: t | overrides if isinstance(t, dict) else t for name, t in tables.items()}
        return cls(rules, str(path))

    def checked(self, cube: "Cube") -> dict[str, RuleSpec]:
        specs = {}
        for name, table in self.rules.items():
            try:
                specs[name] = self._spec(cube, table)
            except StreamCubeError as error:
                if self.origin is None:
                    raise
                raise StreamCubeError(f"{self.origin}, rule {name!r}: {error}") from None
        return specs

    def _spec(self, cube: "Cube", table: Any) -> RuleSpec:
        _check_keys(table)
        on = table["on"] if "on" in table else recipes.follow(cube, table, confined=self.confined)
        if isinstance(on, Query):
            on = on._spec if on._belongs_to(cube) else refuse_source(on)
        elif not isinstance(on, str | dict):
            refuse_source(on)
        options = {key: table[key] for key in _OPTIONS if key in table}
        return RuleSpec.checked(
            cube._store.snapshot().series, on=on, confined=self.confined, **options
        )


@checking_arguments
def register_action(name: str, function: Callable[[dict[str, Any]], object] | str) -> None:
    """Let rules name `function` in `then`. Call this in each process that adds or runs them.

    It gets a dict of the alert's id, rule, series, time, end_time, priority, labels and row. If it
    raises, or its process dies, it is called again with the same id. A URL in place of a function
    names a webhook, and keeps its address out of the cube.
    """
    actions.register_action(name, function)


def refuse_source(on: object) -> NoReturn:
    raise StreamCubeError(
        "on is a view or query of this cube, the name of a table, event log or rule, "
        f"or a pattern as a dict, not a {type(on).__name__} from elsewhere."
    )


def _check_keys(table: Any) -> None:
    if not isinstance(table, dict):
        raise StreamCubeError("Begin each rule with its name, as in [too_hot].")
    for key in table:
        if key not in (known := (*_SOURCES, "steps", *_OPTIONS)):
            raise unknown("key", key, known)
    if sum(key in table for key in _SOURCES) != 1:
        raise StreamCubeError(f"Give just one of {', '.join(_SOURCES)}.")
    if "on" in table and table.get("steps"):
        raise StreamCubeError("steps go with measures or events, not with on.")
