"""The operations on a whole cube. Each is a route of the service; most are methods of `Cube`."""

from functools import partial
from typing import Any

import pandas as pd

from streamcube.backends.protocol import operation
from streamcube.cluster import refresh as refreshing
from streamcube.cluster.advice import advise
from streamcube.cluster.editing.amending import amend
from streamcube.cluster.engine import Engine
from streamcube.cluster.frames import to_frame
from streamcube.cluster.history import Entry, read_history
from streamcube.cluster.problems import find_problems
from streamcube.cluster.rules import operations as watching
from streamcube.cluster.schedules import describe_schedules
from streamcube.cluster.user_warnings import warn
from streamcube.cube import contents, tables
from streamcube.cube.arguments import KEPT, listed
from streamcube.cube.editing import attributes, definitions, settings
from streamcube.cube.editing import delete as deleting
from streamcube.cube.editing import relabel as relabelling
from streamcube.cube.editing import rename as renaming
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.kinds import Declaration
from streamcube.cube.views.meanings import at_present
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.spec import ViewSpec
from streamcube.readers.labels import read_attributes
from streamcube.recipes import Recipe
from streamcube.rules import RuleSet


@operation("/schema", "state")
def schema(engine: Engine) -> dict[str, Any]:
    """The cube's settings and measures. A service adds its limits on bodies."""
    snapshot = engine.store.snapshot()
    return snapshot.schema.to_json() | {"measures": list(snapshot.measure_names)}


@operation("/info", "state")
def info(engine: Engine) -> dict[str, Any]:
    """Settings, measures, tables, schedules, rules, problems, counts and sizes."""
    running = schedules.run(engine) | rules.run(engine) | problems.run(engine)
    return contents.summarize(engine.store.snapshot()) | running | {"advice": advise(engine.store)}


@operation("/problems", "state")
def problems(engine: Engine) -> dict[str, Any]:
    """Failing rules, overdue schedules, stuck deliveries and a full disk."""
    return {"problems": [problem._asdict() for problem in find_problems(engine.store)]}


@operation("/schedules", "state")
def schedules(engine: Engine) -> dict[str, Any]:
    """Each schedule, its last run and when it is due."""
    return {"schedules": describe_schedules(engine.store)}


@operation("/rules", "state")
def rules(engine: Engine) -> dict[str, Any]:
    """Each rule, its alerts, its failures and the state of its deliveries."""
    return {"rules": watching.describe_rules(engine.store)}


@operation("/jobs", "state")
def jobs(engine: Engine) -> pd.DataFrame:
    """The latest jobs and queries of every process, oldest first."""
    return read_history(engine.store)


@operation("/version", "state", documented=False)
def version(engine: Engine) -> dict[str, int]:
    """The number of the latest commit."""
    return {"version": engine.store.snapshot().version}


@operation("/query/measures", "check", documented=False)
def measures(engine: Engine) -> pd.DataFrame:
    """Each `measure`, its number of `series`, and whether those are `tagged`."""
    return contents.list_measures(engine.store.snapshot()).to_pandas()


@operation("/query/series", "check", documented=False)
def series(engine: Engine, measure: str | None = None) -> pd.DataFrame:
    """The `series` of one measure, or of all, in natural order, with a column per label."""
    return contents.list_series(engine.store.snapshot(), measure).to_pandas()


@operation("/query/coverage", "check", documented=False)
def coverage(engine: Engine, measure: str) -> pd.DataFrame:
    """Where in time a measure's readings lie, without reading them.

    It has the `start_time`, `end_time` and `readings` of each stored chunk, oldest first. Time
    of which only synopses or cuboids are left has 0 readings.
    """
    return contents.list_coverage(engine.store.snapshot(), measure).to_pandas()


@operation("/query/alerts", "check", documented=False)
def alerts(engine: Engine) -> pd.DataFrame:
    """The SQL table `alerts`, oldest first, with each one's `measure` if it has one."""
    return contents.list_alerts(engine.store.snapshot()).to_pandas()


@operation("/query/alert", "check", documented=False)
def alert(engine: Engine, id: int | list[int]) -> pd.DataFrame:
    """One row of `alerts()`, or several, with `until`: the last instant of its last cell."""
    with engine.reading(None) as session:
        return watching.find_alerts(engine.store, session, listed(id)).to_pandas()


@operation("/rules", "change", bare=True)
def add_rules(engine: Engine, rules: RuleSet) -> None:
    """Add or replace rules, all or none. `then` may name "log" and the service's actions."""
    specs = rules.checked(engine)
    with engine.writing(Entry("rule", name=", ".join(specs))) as session:
        watching.add_rules(engine.store, session, specs)


@operation("/rules/try", "trial", bare=True)
def try_rules(engine: Engine, rules: RuleSet) -> pd.DataFrame:
    """The alerts that rules would have raised. Stores nothing, and runs no action."""
    specs = rules.checked(engine)
    with engine.reading(Entry("rule", "tried on history")) as session:
        return to_frame(watching.try_rules(engine.store, session, specs))


@operation("/refresh", "change")
def refresh(engine: Engine) -> None:
    """Bring tables, schedules, rules, synopses and retention up to date, due or not."""
    warn(refreshing.refresh(engine))


@operation("/verify", "change")
def verify(engine: Engine) -> None:
    """Check every file against its hash, and raise if one is missing or damaged."""
    with engine.reading(Entry("verify")) as session:
        engine.store.verify(session)


@operation("/drop", "change")
def drop(engine: Engine, name: str) -> None:
    """Remove a table, schedule, event log, rule or defined measure. A rule's alerts stay."""
    with engine.writing(Entry("drop", name=str(name))) as session:
        snapshot = session.snapshot
        is_measure = name in snapshot.defined and not (
            tables.find_table(snapshot, name) or snapshot.find_log(name)
        )
        (definitions if is_measure else tables).drop(engine.store, session, name)


@operation("/define", "change")
def define(engine: Engine, name: str, formula: str) -> None:
    """Add a measure that is worked out from others whenever it is used, or replace its formula.

    Args:
        formula: A SQL expression over measures and labels. Without aggregates, as in
            "power / area", it is worked out for each series and tick, and then rolled up. With
            them, as in "sum(errors) / sum(requests)", it is worked out for each cell.
    """
    with engine.writing(Entry("define", f"{name} as {formula}")) as session:
        definitions.define(engine.store, session, name, formula)


@operation("/declare", "change")
def declare(
    engine: Engine,
    measure: str,
    *,
    kind: str | None = None,
    unit: str | None = None,
    rollover: float | None = None,
) -> None:
    """Say what a measure is, before or after its readings come. It overrules its senders.

    Args:
        kind: gauge, counter, amount (use per interval), state (holds until the next
            reading) or angle (degrees).
        unit: Such as "kWh", for plots, the dashboard and the report.
        rollover: The value at which a counter wraps to 0.
    """
    with engine.writing(Entry("declare", str(measure))) as session:
        settings.declare(engine.store, session, measure, Declaration.checked(kind, unit, rollover))


@operation("/alter", "change")
def alter(
    engine: Engine, *, lateness: Any = KEPT, keep_raw: Any = KEPT, keep_synopses: Any = KEPT
) -> None:
    """Change these settings of `create`. None keeps readings, or synopses, for good."""
    given = {"lateness": lateness, "keep_raw": keep_raw, "keep_synopses": keep_synopses}
    changes = {name: value for name, value in given.items() if value is not KEPT}
    with engine.writing(Entry("alter", _arguments(changes))) as session:
        settings.alter(engine.store, session, changes)


@operation("/delete", "change", bare=True)
def delete(engine: Engine, query: Recipe) -> dict[str, int]:
    """Remove the readings that a view selects."""
    selection = _readings_of(engine, query, "delete() removes")
    remove = partial(deleting.delete, selection=selection)
    return {"deleted": amend(engine, Entry("delete", str(selection)), remove)}


@operation("/relabel", "change")
def relabel(engine: Engine, query: Recipe, labels: dict[str, Any]) -> dict[str, int]:
    """Give a view's series other labels, such as {"room": "413"}. Null removes a tag."""
    selection = _readings_of(engine, query, "relabel() moves")
    entry = Entry("relabel", f"{selection} to {_arguments(_by_label(labels))}")
    move = partial(relabelling.relabel, selection=selection, given=labels)
    return {"relabelled": amend(engine, entry, move)}


@operation("/rename", "change")
def rename(engine: Engine, old: str, new: str) -> None:
    """Rename a measure, also in tables and rules. If `new` exists, the two become one."""
    entry = Entry("rename", f"{old!r} to {new!r}")
    amend(engine, entry, partial(renaming.rename, old=old, new=new))


@operation("/attributes", "change")
def set_attributes(engine: Engine, table: dict[str, Any]) -> dict[str, int]:
    """Add or correct attributes from columns such as {"room": ["413"], "wing": ["east"]}."""
    rows = read_attributes(_by_label(table))
    entry = Entry("set_attributes", ", ".join(rows.column_names))
    changed, unmatched = amend(engine, entry, partial(attributes.set_attributes, table=rows))
    warn(unmatched)
    return {"changed": changed}


def _readings_of(engine: Engine, query: Recipe, doing: str) -> Selection:
    view = at_present(query.spec_of(ViewSpec))
    if len(view.steps) > 1 or view.during or view.rankings:
        raise StreamCubeError(
            f"{doing} readings, and this view shows differences, filled or other computed "
            "cells. Select the readings themselves, with just sel() and where()."
        )
    if defined := set(view.selection.measures or ()).intersection(engine.store.snapshot().defined):
        raise StreamCubeError(
            f"{doing} readings, and {min(defined)!r} is defined by a formula. Select the measures "
            f"that it uses, or remove it with cube.drop({min(defined)!r})."
        )
    return view.selection


def _by_label(given: Any) -> dict[str, Any]:
    """Never a text, which would be taken for a path on the cube's machine."""
    if not isinstance(given, dict) or not all(isinstance(name, str) for name in given):
        raise StreamCubeError(f"Give an object whose keys are names of labels, not {given!r}.")
    return given


def _arguments(given: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in given.items())
