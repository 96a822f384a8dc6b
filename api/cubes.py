"""`create`, `open`, and the cube that they give."""

import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from streamcube.cluster.advice import advice_for_cube
from streamcube.cluster.editing.amending import amend
from streamcube.cluster.engine import Engine, to_frame
from streamcube.cluster.history import Entry, read_history
from streamcube.cluster.jobs import Job
from streamcube.cluster.refresh import refresh
from streamcube.cluster.rules import operations
from streamcube.cluster.schedules import describe_schedules
from streamcube.cluster.user_warnings import warn
from streamcube.cluster.workers import checked_cluster
from streamcube.cube import tables
from streamcube.cube.batch import Batch, IngestReport, Tally
from streamcube.cube.calls import Checked, checking_arguments
from streamcube.cube.editing import delete, settings
from streamcube.cube.editing.attributes import set_attributes
from streamcube.cube.editing.relabel import relabel
from streamcube.cube.editing.rename import rename
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.events.ingest import ingest_events
from streamcube.cube.events.spec import EventsSpec, StoredEvents
from streamcube.cube.ingest import ingest_batches
from streamcube.cube.kinds import Declaration
from streamcube.cube.schema import Schema
from streamcube.cube.sql.plan import SqlPlan
from streamcube.cube.sql.running import run_sql
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.store.backup import back_up
from streamcube.cube.store.store import Store
from streamcube.cube.summary import summarize
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.spec import ViewSpec
from streamcube.events import EventLog
from streamcube.notebooks import cube_html, ingest_html, job_html
from streamcube.plots.cubes import plot_cube
from streamcube.queries import SqlQuery
from streamcube.readers.events import read_event_batches
from streamcube.readers.labels import read_attributes
from streamcube.readers.readings import read_readings
from streamcube.rules import RuleSet
from streamcube.views import KEPT, View

# These come from folders that know nothing of notebooks.
Job._repr_html_ = job_html  # type: ignore[attr-defined]
IngestReport._repr_html_ = ingest_html  # type: ignore[attr-defined]


@checking_arguments
def create(
    path: str | os.PathLike[str],
    *,
    levels: Any,
    unit: Any,
    timezone: Any = "UTC",
    attributes: Any = (),
    max_accuracy: int | None = None,
    baseline: bool = True,
    lateness: Any = 0,
    keep_raw: Any = None,
    keep_synopses: Any = None,
    cluster: Any = None,
) -> "Cube":
    """Make a cube in a new or empty folder.

    Args:
        levels: Label names from coarse to fine. A series is its levels and its tags.
        unit: The tick, from "1ms" to "1mo".
        timezone: The zone of the cube's calendar, and of times that name none.
        attributes: Further, fixed labels to slice and group by.
        max_accuracy: Coefficients stored per tick; a tenth of the series, and at least 16.
        baseline: Whether synopses subtract each series' mean over its block.
        lateness: How far the watermark stays behind the newest reading.
        keep_raw: `refresh` drops readings that are this far behind the watermark.
        keep_synopses: Likewise for synopses, which are otherwise kept for good.
        cluster: A `distributed.Client`, a scheduler address, or a number of worker processes.
    """
    schema = Schema.checked(
        levels=levels,
        unit=unit,
        timezone=timezone,
        attributes=attributes,
        max_accuracy=max_accuracy,
        baseline=baseline,
        lateness=lateness,
        keep_raw=keep_raw,
        keep_synopses=keep_synopses,
    )
    folder, cluster = _folder(path), checked_cluster(cluster)
    existed = folder.exists()
    store = Store.create(folder, schema)
    try:
        return Cube(Engine(store, cluster))
    except StreamCubeError:  # leave no cube behind that would be in the way of a second try
        shutil.rmtree(store.folder)
        if existed:
            store.folder.mkdir()
        raise


@checking_arguments
def open(
    path_or_url: str | os.PathLike[str], *, cluster: Any = None, token: str | None = None
) -> "Cube":
    """Open a cube's folder, or the URL of a running service. Any number of processes may do so.

    A service may need a `token`, by default STREAMCUBE_TOKEN. See `create` for `cluster`.
    """
    if isinstance(path_or_url, str) and path_or_url.lower().startswith(("http://", "https://")):
        from streamcube.remote.cubes import RemoteCube

        if cluster is not None:
            raise StreamCubeError("A service has its own cluster. Give it to `streamcube serve`.")
        return RemoteCube(path_or_url, token)
    cluster = checked_cluster(cluster)
    return Cube(Engine(Store(_folder(path_or_url)), cluster))


class Cube(Checked):
    """Readings in a hierarchy. `cube[measure]` and `cube.sel(...)` give views of them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._store = engine.store
        self._location: Path | str = engine.store.folder

    @property
    def _schema(self) -> Schema:
        """Its attributes and settings are as last seen. The rest never changes."""
        return self._store.schema

    def ingest(self, data: Any, **options: Any) -> IngestReport:
        """Add readings, all or none, durably. Sending a reading again changes nothing.

        Args:
            data: A pandas, Polars, Arrow or Dask table, an xarray object, a path, a glob, a
                pattern such as "logs/{room}.csv", or a list of paths.
            **options: `time`, `start`, `measures`, `columns`, `measure`, `labels`, `tags`,
                `repeats`, `missing`, `timezone`, `dayfirst` and `header`; and for a file that does
                not tell, `decimal`, `separator`, `encoding`, `skip` and `sheet`. The usual form
                needs none: a time column or index, a column per label, and a column per measure.
        """
        entry = Entry("ingest", _described(data))
        with self._engine.writing(entry) as session:
            tally, on_progress = Tally(), partial(session.executor.report, "Reading")
            batches = read_readings(data, session.snapshot.schema, tally, options, on_progress)
            report = ingest_batches(self._store, session, batches, tally, options.get("repeats"))
            entry.rows = report.accepted
        return report

    def _ingest_batches(
        self, batches: Iterable[Batch], tally: Tally, repeats: str | None, about: str
    ) -> IngestReport:
        """For readings that have been read already. `about` is for the history of jobs."""
        entry = Entry("ingest", about)
        with self._engine.writing(entry) as session:
            report = ingest_batches(self._store, session, batches, tally, repeats)
            entry.rows = report.accepted
        return report

    def ingest_events(
        self, name: str, data: Any, *, time: Any = None, stream: str, item: str, **options: Any
    ) -> IngestReport:
        """Add events to the log `name`, all or none, durably. Sending one again changes nothing.

        Args:
            data: As for `ingest`.
            time: The time's column or columns, which are found unasked if they are obvious.
            stream: The column that says where something was seen.
            item: The column that says what was seen.
            **options: `missing`, `timezone`, `dayfirst`, `header` and those for files, as for
                `ingest`.
        """
        entry = Entry("ingest", _described(data), name=str(name))
        options |= {"time": time, "stream": stream, "item": item}
        with self._engine.writing(entry) as session:
            tally, on_progress = Tally(), partial(session.executor.report, "Reading")
            batches = read_event_batches(data, self._schema.zone, tally, options, on_progress)
            report = ingest_events(self._store, session, name, batches, tally)
            entry.rows = report.accepted
        return report

    def declare(
        self,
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
        with self._engine.writing(Entry("declare", str(measure))) as session:
            settings.declare(
                self._store, session, measure, Declaration.checked(kind, unit, rollover)
            )

    def alter(
        self, *, lateness: Any = KEPT, keep_raw: Any = KEPT, keep_synopses: Any = KEPT
    ) -> None:
        """Change these settings of `create`. None keeps readings, or synopses, for good."""
        given = {"lateness": lateness, "keep_raw": keep_raw, "keep_synopses": keep_synopses}
        self._alter({name: value for name, value in given.items() if value is not KEPT})

    def _alter(self, changes: dict[str, Any]) -> None:
        with self._engine.writing(Entry("alter", _arguments(changes))) as session:
            settings.alter(self._store, session, changes)

    def events(self, name: str) -> EventLog:
        """The event log of this name."""
        snapshot = self._store.snapshot()
        if not isinstance(name, str) or (log := snapshot.find_log(name)) is None:
            raise unknown("event log", name, snapshot.logs)
        return EventLog(self._engine, EventsSpec(StoredEvents(log.name)))

    def __getitem__(self, measures: Any) -> View:
        """A view of a measure, of those that a compiled pattern matches, or of a list of these."""
        return View(self._engine, ViewSpec(Selection.of_measures(self._store.snapshot(), measures)))

    def __contains__(self, measure: object) -> bool:
        """Whether the cube has this measure."""
        return measure in list(self._store.snapshot().measures)

    def sel(self, /, time: Any = None, exclude: Any = None, **labels: Any) -> View:
        """A view of every measure. See `View.sel`."""
        return View(self._engine, ViewSpec(Selection())).sel(time, exclude, **labels)

    def sql(self, text: str) -> pd.DataFrame:
        """DuckDB's SQL on `readings`, `series`, `coefficients`, `alerts`, event logs and tables."""
        entry = Entry("sql", str(text))
        with self._engine.reading(entry) as session:
            frame = run_sql(session, text)
            entry.rows = len(frame)
        return frame

    def query(self, text: str) -> SqlQuery:
        """Like `sql`, but as a query that can be materialized, scheduled or watched by a rule."""
        return self._query(text, confined=False)

    def _query(self, text: str, *, confined: bool) -> SqlQuery:
        spec = SqlSpec.checked(text, confined=confined)
        with self._engine.reading(None) as session:
            SqlPlan(session, spec).check()
        return SqlQuery(self._engine, spec)

    def add_rule(
        self,
        name: str,
        *,
        on: Any,
        where: str | None = None,
        hold: Any = None,
        clear: Any = None,
        priority: int = 0,
        then: Any = (),
        since: Any = None,
    ) -> None:
        """Raise one alert for each series and episode, on each `refresh`. Replaces a namesake.

        Args:
            on: A view or query; the name of a table, event log or rule; a pattern of rules, such
                as {"sequence": ["hot", "damp"], "within": "1min", "by": "rack"}; or
                {"silence": "5min"}, for a feed that has stopped.
            where: A SQL condition on its rows. On a view it may name measures as columns.
            hold: How long the condition must be true before the rule fires.
            clear: How long it must then be false before the rule can fire again.
            priority: Higher ones are evaluated and delivered first.
            then: Actions: "log", a webhook's URL, a function, or a name from `register_action`.
            since: Start at this time, not at the watermark.
        """
        tables.check_name(name, "A rule")
        options = {"where": where, "hold": hold, "clear": clear, "since": since}
        self._add_rules(RuleSet({name: {"on": on, "priority": priority, "then": then, **options}}))

    def try_rule(
        self,
        *,
        on: Any,
        where: str | None = None,
        hold: Any = None,
        clear: Any = None,
        since: Any = None,
    ) -> pd.DataFrame:
        """The `series`, `time` and `end_time` of the alerts that a rule would have raised.

        It covers all of history unless `since` is given, stores nothing and runs no action.
        """
        rule = {"on": on, "where": where, "hold": hold, "clear": clear, "since": since}
        return self._try_rules(RuleSet({"": rule})).drop(columns="rule")

    def load_rules(self, path: str | os.PathLike[str]) -> None:
        """Add the rules of a TOML file, all or none. Those that are unchanged carry on."""
        self._add_rules(RuleSet.read(path))

    def _add_rules(self, given: RuleSet) -> None:
        specs = given.checked(self)
        with self._engine.writing(Entry("rule", name=", ".join(specs))) as session:
            operations.add_rules(self._store, session, specs)

    def _try_rules(self, given: RuleSet) -> pd.DataFrame:
        specs = given.checked(self)
        with self._engine.reading(Entry("rule", "tried on history")) as session:
            return to_frame(operations.try_rules(self._store, session, specs))

    def refresh(self) -> None:
        """Bring tables, schedules, rules, synopses and retention up to date, due or not."""
        warn(refresh(self._engine))

    def jobs(self) -> pd.DataFrame:
        """The latest jobs and queries of every process, oldest first."""
        return read_history(self._store)

    def drop(self, name: str) -> None:
        """Remove a table, schedule, event log or rule. A rule's alerts stay."""
        with self._engine.writing(Entry("drop", name=str(name))) as session:
            tables.drop(self._store, session, name)

    def delete(self, view: View) -> int:
        """Remove the readings that the view selects, also from synopses and tables.

        Returns how many there were, not counting those that had expired.
        """
        return self._delete(self._own(view, "delete"))

    def _delete(self, view: View) -> int:
        selection = _readings_of(view, "delete() removes")
        entry = Entry("delete", str(selection))
        return amend(self._engine, entry, partial(delete.delete, selection=selection))

    def relabel(self, view: View, /, **labels: Any) -> int:
        """Give the view's series other levels, attributes or tags; None removes a tag.

        It holds for the view's measures and time. A series that has those labels already gets the
        readings. Returns how many there were, not counting those that had expired.
        """
        return self._relabel(self._own(view, "relabel"), labels)

    def _relabel(self, view: View, labels: dict[str, Any]) -> int:
        selection = _readings_of(view, "relabel() moves")
        entry = Entry("relabel", f"{selection} to {_arguments(labels)}")
        return amend(self._engine, entry, partial(relabel, selection=selection, given=labels))

    def _own(self, view: View, call: str) -> View:
        if not isinstance(view, View) or not view._belongs_to(self):
            raise StreamCubeError(
                f"{call}() takes a view of this cube, such as cube['co2'].sel(time='2024-03')."
            )
        return view

    def rename(self, old: str, new: str) -> None:
        """Rename a measure, also in tables and rules. If `new` exists, the two become one."""
        amend(
            self._engine, Entry("rename", f"{old!r} to {new!r}"), partial(rename, old=old, new=new)
        )

    def set_attributes(self, table: Any) -> int:
        """Add or correct attributes, and return how many series that changed.

        Args:
            table: A frame or file. Its columns that are levels or tags say which series a row is
                about, also those that come later. The others are attributes, new or not.
        """
        return self._set_attributes(read_attributes(table), _described(table))

    def _set_attributes(self, table: pa.Table, about: str) -> int:
        entry = Entry("set_attributes", f"{about}: {', '.join(table.column_names)}")
        changed, unmatched = amend(self._engine, entry, partial(set_attributes, table=table))
        warn(unmatched)
        return changed

    def verify(self) -> None:
        """Check every file against its hash, and raise if one is missing or damaged."""
        with self._engine.reading(Entry("verify")) as session:
            self._store.verify(session)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the cube as it is now to a new folder, while it stays in use. The copy is a cube."""
        with self._engine.reading(Entry("backup", str(path))) as session:
            back_up(self._store, session, _folder(path))

    def info(self) -> dict[str, Any]:
        """The cube's settings, measures, tables, counts and sizes."""
        running = {
            "schedules": describe_schedules(self._store),
            "rules": operations.describe_rules(self._store),
            "advice": advice_for_cube(self._store),
        }
        return summarize(self._store.snapshot()) | running

    def plot(self) -> Any:
        """A first picture: the means of its measures over time. Gives Matplotlib axes."""
        return plot_cube(self)

    def close(self) -> None:
        """Cancel running jobs, and stop the worker processes that this cube started."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return cube_html(self.info())

    def __repr__(self) -> str:
        schema = self._schema
        return f"<Cube {self._location}: {' > '.join(schema.levels)}, every {schema.unit}>"


def _readings_of(view: View, doing: str) -> Selection:
    if len(view._spec.steps) > 1:
        raise StreamCubeError(
            f"{doing} readings, and this view shows differences, filled or compacted "
            "cells. Select the readings themselves, with sel() and where()."
        )
    return view._spec.selection


def _arguments(given: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in given.items())


def _described(data: object) -> str:
    return str(data) if isinstance(data, str | os.PathLike) else type(data).__name__


def _folder(path: object) -> Path:
    if (
        not isinstance(path, str | os.PathLike)
        or "://" in str(path)
        or not str(path).isprintable()
        or not str(path)
    ):
        raise StreamCubeError(f"A cube is a folder on a file system. Give its path, not {path!r}.")
    return Path(path).expanduser()
