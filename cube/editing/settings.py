"""Changes what a cube knows of itself and of its measures. No reading changes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.kinds import Declaration
from streamcube.cube.limits import check_measures
from streamcube.cube.schema import Schema
from streamcube.cube.store.store import READINGS_LOCK, Session, Store
from streamcube.cube.views.selection import Selection


def check_measure_name(name: Any, caller: str) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise StreamCubeError(f"{caller} takes the name of one measure, not {name!r}.")
    check_measures([name])


def declare(store: Store, session: Session, measure: Any, declaration: Declaration) -> None:
    check_measure_name(measure, "declare()")
    with store.changing(session, READINGS_LOCK) as change:
        with suppress(StreamCubeError):  # it may be declared before its first reading
            (measure,) = Selection.of_measures(change.base, measure).measures or ()
        kind = declaration.kind or change.base.declarations.get(measure, declaration).kind
        if declaration.rollover and kind is None:
            declaration = replace(declaration, kind="counter")
        elif declaration.rollover and kind != "counter":
            raise StreamCubeError(
                f"Only a counter has a rollover, and {measure!r} is a {kind}. Give kind='counter'."
            )
        change.declare(measure, declaration)


def alter(store: Store, session: Session, changes: Mapping[str, Any]) -> None:
    """What has expired stays expired. A shorter retention applies from the next refresh."""
    if not changes:
        raise StreamCubeError("Give one or more of lateness, keep_raw and keep_synopses.")
    with store.changing(session, READINGS_LOCK) as change:
        change.schema = Schema.checked(**change.base.schema.to_json() | dict(changes))
