"""What the catalog keeps of rules: definitions, progress, alerts and pending deliveries."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from streamcube.cube.store.layout import connect
from streamcube.cube.store.snapshot import Rule, Snapshot


@dataclass
class Alert:
    """Known by its rule, series and time."""

    series: str
    time: int
    end_time: int
    labels: dict[str, str] = field(default_factory=dict)
    row: dict[str, Any] = field(default_factory=dict)
    """The row that made it fire."""
    id: int | None = None


@dataclass(frozen=True)
class RuleUpdate:
    rule: Rule
    progress: dict[str, Any]
    actions: tuple[str, ...]
    priority: int
    alerts: tuple[Alert, ...] = ()
    """New ones, and those that have grown longer."""
    renamed: tuple[Alert, ...] = ()
    """Stored ones, whose series has another name or other labels now."""


def read_rules(database: sqlite3.Connection) -> dict[str, Rule]:
    rows = database.execute("select name, spec, reads from rules order by name")
    return {name: Rule(name, json.loads(spec), json.loads(reads)) for name, spec, reads in rows}


def write_rules(
    database: sqlite3.Connection, updates: dict[str, RuleUpdate | None], version: int
) -> None:
    for name, update in updates.items():
        old = database.execute("select spec from rules where name = ?", (name,)).fetchone()
        database.execute("delete from rules where name = ?", (name,))
        if update is None or old != (json.dumps(update.rule.spec),):  # else none can be obsolete
            database.execute(
                "delete from deliveries where rule = ?"
                " and action not in (select value from json_each(?))",
                (name, json.dumps(update.actions if update else [])),
            )
        if update is not None:
            texts = map(json.dumps, (update.rule.spec, update.rule.reads, update.progress))
            database.execute("insert into rules values (?, ?, ?, ?)", (name, *texts))
            database.executemany(
                "update or ignore alerts set series = ?, labels = ? where id = ?",
                [(alert.series, json.dumps(alert.labels), alert.id) for alert in update.renamed],
            )
            for alert in update.alerts:
                _write_alert(database, update, alert, version)


def _write_alert(
    database: sqlite3.Connection, update: RuleUpdate, alert: Alert, version: int
) -> None:
    key = update.rule.name, alert.series, alert.time
    if database.execute(
        "update alerts set end_time = max(end_time, ?), changed = ?"
        " where rule = ? and series = ? and time = ?",
        (alert.end_time, version, *key),
    ).rowcount:
        return
    details = json.dumps(alert.labels), json.dumps(alert.row)
    alert_id = database.execute(
        "insert into alerts values (null, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*key, alert.end_time, *details, version, version),
    ).lastrowid
    database.executemany(
        "insert into deliveries (alert, rule, action, priority) values (?, ?, ?, ?)",
        [(alert_id, update.rule.name, action, update.priority) for action in update.actions],
    )


def alerts_table(snapshot: Snapshot) -> pa.Table:
    """The alerts that the snapshot knew. One that is still open may have grown since."""
    time = pa.timestamp("us", snapshot.schema.timezone)
    types = {"id": pa.int64(), "rule": pa.string(), "series": pa.string()}
    types |= {"time": time, "end_time": time}
    with closing(connect(snapshot.folder)) as database:
        rows = database.execute(
            f"select {', '.join(types)} from alerts where created <= ? order by id",
            (snapshot.version,),
        ).fetchall()
    columns = [[row[place] for row in rows] for place in range(len(types))]
    return pa.table(columns, schema=pa.schema(types))
