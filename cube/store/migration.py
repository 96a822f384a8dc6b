"""From the catalogs of formats 1 and 2 to that of format 3. No data file is rewritten."""

import json
import sqlite3

import numpy as np
import pyarrow as pa

from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable, label_schema
from streamcube.cube.store.alerts import EPISODES_OF_FORMAT_2
from streamcube.cube.store.checksums import (
    CHECKED_IN_EVERY_FORMAT,
    Row,
    add_checksums,
    checked_rows,
    read_checksums,
)
from streamcube.cube.store.layout import CHANGES_OF_FORMAT_3, FORMAT_VERSION, TABLES_OF_FORMAT_3
from streamcube.cube.store.members import Members
from streamcube.cube.store.records import insert, measure_row, write_marks
from streamcube.cube.store.series_pages import write_pages
from streamcube.cube.store.snapshot import Measure
from streamcube.cube.tags import TAGS
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.spans import FOREVER, Span


def upgraded(table: str, rows: list[Row]) -> list[Row]:
    """A table's rows as format 3 has them. A cube that is only read is seen through this."""
    match table:
        case "cube":
            return [(*row, -FOREVER, 0, 0) for row in rows]
        case "measures":
            return [_measure_row(number, *row) for number, row in enumerate(sorted(rows))]
        case "files":
            return [(*row, None, 1.0) for row in rows]
        case "tables":
            return [(*row, "") for row in rows]
    return rows


def series_of(schema: Schema, rows: list[Row]) -> SeriesTable:
    """Earlier formats have a row for each, and no tags."""
    labels = (dict(zip(schema.labels, own, strict=True)) | {TAGS: ""} for _, *own in rows)
    return SeriesTable(schema, pa.Table.from_pylist(list(labels), label_schema(schema)))


def _measure_row(number: int, name: str, series: bytes, joined: bytes, offset: int) -> Row:
    members = Members.of(np.frombuffer(series, "<i4"), np.frombuffer(joined, "<i8"))
    return measure_row(Measure(name, members, offset, number, None))


def upgrade(
    database: sqlite3.Connection, schema: Schema, marks: dict[str, int], steady: Span
) -> None:
    """Call within a transaction. Every table is checked first, since all get new checksums.

    `steady` is the time that has readings, but for strays.
    """
    checksums = read_checksums(database)
    old = {
        table: checked_rows(database, table, checksums.get(table))
        for table in CHECKED_IN_EVERY_FORMAT
    }
    old["fields"] = _fields(database, [name for name, *_ in old["measures"]])
    series = series_of(schema, old.pop("series"))
    triggers = database.execute("select name from sqlite_master where type = 'trigger'")
    for (trigger,) in triggers.fetchall():
        database.execute(f"drop trigger {trigger}")
    for table, columns in TABLES_OF_FORMAT_3.items():
        database.execute(f"drop table if exists {table}")
        database.execute(f"create table {table} ({columns})")
        insert(database, table, upgraded(table, old.get(table, [])))
    write_pages(database, series, range(len(series)))
    database.execute(
        "update cube set version = version + 1, series_version = version + 1,"
        " newest = min(newest, ?)",
        (now(),),
    )
    database.execute(
        "update logs set newest = min(newest, ?) where name not in (select name from rules)",
        (now(),),
    )
    _upgrade_rules(database, steady)
    write_marks(database, marks)
    database.execute(f"pragma user_version = {FORMAT_VERSION}")
    add_checksums(database)


def _upgrade_rules(database: sqlite3.Connection, steady: Span) -> None:
    """They judge again only what changes from now on, so history raises nothing anew."""
    for index in ("alerts_by_end", "alerts_by_change"):
        database.execute(f"drop index if exists {index}")
    for statement in CHANGES_OF_FORMAT_3:
        database.execute(statement)
    database.execute(f"insert into episodes select null, * from ({EPISODES_OF_FORMAT_2})")
    database.execute("update deliveries set queued = ?", (now(),))
    (version,) = database.execute("select version from cube").fetchone()
    rules = database.execute("select name, spec, reads, progress from rules").fetchall()
    names = {name.casefold() for name, *_ in rules}
    for name, *stored in rules:
        spec, reads, progress = map(json.loads, stored)
        on, latest = spec["on"], progress.pop("latest")
        if isinstance(on, dict) and on["type"] == "silence":
            progress["heard"] = {"total": [progress["start"], latest.get("total", [0, 0])[1]]}
        elif progress["cursor"] > steady.stop and names.issuperset(reads) and not steady.empty:
            # A stray reading carried it ahead. It takes up again from its last episode.
            if spec["since"] is None:
                progress["start"] = min(progress["start"], steady.stop)
            query = "select max(time) from episodes where rule = ? and time < ?"
            (seen,) = database.execute(query, (name, steady.stop)).fetchone()
            progress["cursor"] = max(progress["start"], steady.start, seen or -FOREVER)
        progress = json.dumps(progress | {"version": version})
        database.execute("update rules set progress = ? where name = ?", (progress, name))


def _fields(database: sqlite3.Connection, measures: list[str]) -> list[Row]:
    """Live input noted which field each measure was named after. Files did not."""
    origins = dict.fromkeys(measures, (None, None))
    if database.execute("select 1 from sqlite_master where name = 'live'").fetchone():
        rows = database.execute("select key, value from live where topic = 'fields'")
        origins |= {name: tuple(json.loads(origin)) for name, origin in rows}
        database.execute("delete from live where topic in ('fields', 'turns')")
    return [(name, *origin) for name, origin in origins.items()]
