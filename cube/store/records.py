"""The catalog's rows: how they become objects, and how a change alters them."""

import json
import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from streamcube.cube.kinds import Authority, Declaration
from streamcube.cube.lookups import LookUp, LookUpEntry
from streamcube.cube.store.change import Change
from streamcube.cube.store.checksums import FILES_CACHED, Row
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.members import Members
from streamcube.cube.store.series_pages import write_pages
from streamcube.cube.store.snapshot import Dirty, Files, Log, Measure, Measures, Schedule, Table
from streamcube.cube.timeline.spans import NEVER, Span, coalesced, union

MOST_DIRTY_SPANS = 256
"""For one measure, between the runs of two tables."""
MOST_RECENT_DIRTY = 4096
"""Spans that are kept apart for a reader with an old lease."""


def write_change(database: sqlite3.Connection, change: Change, version: int) -> None:
    """All of it but its tail and its rules."""
    write_marks(database, change.marks)
    if change.schema is not None:
        database.execute("update cube set schema = ?", (json.dumps(change.schema.to_json()),))
    _write_series(database, change, version)
    for (measure, authority), declared in change.declared.items():
        key = measure, int(authority)
        database.execute("delete from declarations where measure = ? and authority = ?", key)
        if declared is not None:
            row = (*key, declared.kind, declared.unit, declared.rollover, declared.definition)
            insert(database, "declarations", [row])
    if change.fields is not None:
        database.execute("delete from fields")
        rows = [(name, *(origin or (None, None))) for name, origin in change.fields.items()]
        insert(database, "fields", rows)
    if change.lookup is not None:
        database.execute("delete from lookup")
        insert(database, "lookup", change.lookup.cells)
    _write_measures(database, change)
    _write_files(database, change, version)
    if change.tables:
        _replace(database, "tables", change.tables, _table_row)
        database.execute("delete from runs where name not in (select name from tables)")
    _replace(database, "logs", change.logs, astuple)
    dirty = [  # those that come from the tail keep their own commits
        entry._replace(version=version) if entry.version > change.base.version else entry
        for entry in (*change.dirty, *change.dirty_logs)
    ]
    insert(database, "dirty", list(map(_dirty_row, dirty)))


def write_marks(database: sqlite3.Connection, marks: dict[str, int]) -> None:
    for mark, time in marks.items():
        database.execute(f"update cube set {mark} = ?", (time,))


def insert(database: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    if rows:
        blanks = ", ".join("?" * len(rows[0]))
        database.executemany(f"insert into {table} values ({blanks})", rows)


def _replace(
    database: sqlite3.Connection, table: str, changed: dict[str, Any], row_of: Callable[[Any], Row]
) -> None:
    """Replace rows by their names. None removes one."""
    database.executemany(f"delete from {table} where name = ?", [(name,) for name in changed])
    insert(database, table, [row_of(each) for each in changed.values() if each is not None])


def _write_series(database: sqlite3.Connection, change: Change, version: int) -> None:
    if change.series is None:
        return
    ids = chain(change.relabelled, range(len(change.base.series), len(change.series)))
    write_pages(database, change.series, ids)
    database.execute("update cube set series_version = ?", (version,))


def _write_measures(database: sqlite3.Connection, change: Change) -> None:
    """Their last readings are large, and kept apart so that a new series does not rewrite them."""
    _replace(database, "measures", change.measures, measure_row)
    known = change.base.measures
    before = {name: old.last_dropped for name in change.measures if (old := known.get(name))}
    after = {name: new.last_dropped for name, new in change.measures.items() if new}
    if before != after:
        rows = [(xxh3_128_digest(data), data) for data in after.values() if data]
        database.executemany("replace into last_readings values (?, ?)", rows)
        database.execute(
            "delete from last_readings"
            " where hash not in (select last_dropped from measures where last_dropped is not null)"
        )


def _last_readings(database: sqlite3.Connection, digest: bytes) -> bytes:
    query = "select data from last_readings where hash = ?"
    (data,) = database.execute(query, (digest,)).fetchone() or (None,)
    if not isinstance(data, bytes) or xxh3_128_digest(data) != digest:
        raise sqlite3.DatabaseError("its table 'last_readings' is damaged")
    return data


def measures_of(database: sqlite3.Connection, rows: list[Row]) -> Measures:
    measures = Measures()
    for name, runs, since, offset, number, digest in sorted(rows):
        members = Members(np.frombuffer(runs, "<i4").reshape(-1, 2), np.frombuffer(since, "<i8"))
        last = digest and _last_readings(database, digest)
        measures[name] = Measure(name, members, offset, number, last)
    return measures


def measure_row(measure: Measure) -> Row:
    members = measure.members
    arrays = members.runs.astype("<i4").tobytes(), members.since.astype("<i8").tobytes()
    digest = measure.last_dropped and xxh3_128_digest(measure.last_dropped)
    return measure.name, *arrays, measure.latest_offset, measure.id, digest


def declarations_of(rows: list[Row]) -> dict[tuple[str, Authority], Declaration]:
    return {
        (measure, Authority(by)): Declaration(kind, unit, rollover, Authority(by), definition)
        for measure, by, kind, unit, rollover, definition in rows
    }


def fields_of(rows: list[Row]) -> dict[str, tuple[str, str] | None]:
    return {name: None if field is None else (owner, field) for name, owner, field in rows}


def lookup_of(rows: list[Row]) -> LookUp:
    return LookUp(tuple(map(LookUpEntry._make, rows)))


def files_of(rows: list[Row]) -> Files:
    return Files(map(_file_of, rows))


@lru_cache(FILES_CACHED)
def _file_of(row: Row) -> DataFile:
    kind, owner, path, start, stop, *rest = row
    return DataFile(kind, owner, path, Span(start, stop), *rest)


def _write_files(database: sqlite3.Connection, change: Change, version: int) -> None:
    database.executemany(
        "delete from files where path = ? and owner = ? and start = ?",
        [file.key for file in change.removed],
    )
    database.executemany(
        "insert into files values (:kind, :owner, :path, :start, :stop, :rows, :size, :hash,"
        " :measure, :variant, :accuracy, :segment, :share)",
        [vars(file) | file.span._asdict() for file in change.added],
    )
    # A file that a change wrote and then replaced is an orphan, and may hold what was deleted.
    paths = {file.path for file in change.removed} | change.discarded
    database.executemany(
        "insert or ignore into retired select :path, :version"
        " where not exists (select 1 from files where path = :path)",
        [{"path": path, "version": version} for path in paths if path],
    )


def tables_of(rows: list[Row]) -> dict[str, Table]:
    return {
        name: Table(
            name,
            json.loads(spec),
            version,
            Span(start, stop),
            schedule and Schedule(**json.loads(schedule)),
            naming,
        )
        for name, spec, version, start, stop, schedule, naming in _by_name(rows)
    }


def _table_row(table: Table) -> Row:
    schedule = table.schedule and json.dumps(vars(table.schedule))
    return table.name, json.dumps(table.spec), table.version, *table.extent, schedule, table.naming


def logs_of(rows: list[Row]) -> dict[str, Log]:
    return {name: Log(name, newest) for name, newest in _by_name(rows)}


def _by_name(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row[0].lower())


def dirty_of(rows: list[Row]) -> tuple[Dirty, ...]:
    return tuple(
        Dirty(version, measure, Span(start, stop), *map(bool, flags))
        for version, measure, start, stop, *flags in rows
    )


def _dirty_row(entry: Dirty) -> Row:
    return entry.version, entry.measure, *entry.span, entry.shape_only, entry.of_log


def replace_dirty(database: sqlite3.Connection, old: set[Dirty], new: set[Dirty]) -> None:
    if gone := old - new:
        rows = database.execute("select rowid, * from dirty").fetchall()
        entries = zip(rows, dirty_of([row[1:] for row in rows]), strict=True)
        places = [row[:1] for row, entry in entries if entry in gone]
        database.executemany("delete from dirty where rowid = ?", places)
    insert(database, "dirty", list(map(_dirty_row, sorted(new - old))))


def condensed(entries: Sequence[Dirty], tables: set[int], oldest_read: int) -> set[Dirty]:
    """Just what tables of these versions, and those being built, can tell apart.

    Too many spans are joined, and too many commits taken for one. Both only make more stale.
    """
    bounds = {oldest_read, *tables}
    recent = [entry.version for entry in entries if entry.version > oldest_read]
    if len(recent) > MOST_RECENT_DIRTY:
        bounds.add(max(recent))
    else:
        bounds.update(recent)
    ordered = sorted(bounds)
    eras: dict[Dirty, list[Span]] = {}
    for entry in entries:
        if entry.version > ordered[0]:
            era = ordered[bisect_left(ordered, entry.version)]
            eras.setdefault(entry._replace(version=era, span=NEVER), []).append(entry.span)
    return {kind._replace(span=span) for kind, spans in eras.items() for span in _few(spans)}


def _few(spans: list[Span]) -> list[Span]:
    """Their union, if need be with the narrower half of its gaps closed."""
    spans = union(spans)
    return spans if len(spans) <= MOST_DIRTY_SPANS else coalesced(spans, MOST_DIRTY_SPANS // 2 + 1)
