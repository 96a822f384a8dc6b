"""The SQLite catalog: it gives snapshots and takes changes."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable, label_schema
from streamcube.cube.store.alerts import read_rules, write_rules
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.layout import connect
from streamcube.cube.store.snapshot import Dirty, Log, Measure, Schedule, Snapshot, Table
from streamcube.cube.timeline.spans import NEVER, Span, union


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._database: sqlite3.Connection | None = connect(folder)
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._series: tuple[int, SeriesTable] | None = None
        with self.reading() as database:
            (schema,) = database.execute("select schema from cube").fetchone()
        self.schema = Schema.checked(**json.loads(schema))

    def close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()
            self._database = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection() as database:
            database.execute("begin")
            yield database

    @contextmanager
    def writing(self, *, durable: bool) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection() as database:
            database.execute(f"pragma synchronous = {'full' if durable else 'normal'}")
            database.execute("begin immediate")
            yield database

    def version(self) -> int:
        with self.reading() as database:
            return int(database.execute("select version from cube").fetchone()[0])

    def snapshot(self) -> Snapshot:
        with self.reading() as database:
            version, series_version, *marks = database.execute(
                "select version, series_version, newest, expired_before, dropped_before from cube"
            ).fetchone()
            if self._series is None or self._series[0] != series_version:
                self._series = series_version, _read_series(database, self.schema)
            if self._snapshot is None or self._snapshot.version != version:
                dirty = _read_dirty(database)
                self._snapshot = Snapshot(
                    self.folder,
                    self.schema,
                    version,
                    self._series[1],
                    _read_measures(database),
                    _read_files(database),
                    tuple(entry for entry in dirty if not entry.of_log),
                    _read_tables(database),
                    _read_logs(database),
                    tuple(entry for entry in dirty if entry.of_log),
                    *marks,
                    rules=read_rules(database),  # type: ignore[misc]
                )
            return self._snapshot

    def commit(self, change: Change) -> None:
        with self._lock:
            with self.writing(durable=True) as database:
                database.execute("update cube set version = version + 1")
                (version,) = database.execute("select version from cube").fetchone()
                for mark, time in change.marks.items():
                    database.execute(f"update cube set {mark} = ?", (time,))
                _write_series(database, change, version)
                _write_measures(database, change)
                _write_files(database, change, version)
                _write_tables(database, change)
                _write_logs(database, change)
                write_rules(database, change.rules, version)
                dirty = [*change.dirty, *change.dirty_logs]
                _write_dirty(database, [entry._replace(version=version) for entry in dirty])
            if change.series is not None:
                self._series = version, change.series

    def release_retired(self, oldest_read: int) -> list[str]:
        """Forget, and return, the replaced files that no snapshot since `oldest_read` holds."""
        with self.writing(durable=False) as database:
            rows = database.execute("select path from retired where version <= ?", (oldest_read,))
            paths = [path for (path,) in rows]
            database.execute("delete from retired where version <= ?", (oldest_read,))
            return paths

    def known_paths(self) -> set[str]:
        with self.reading() as database:
            rows = database.execute("select path from files union select path from retired")
            return {path for (path,) in rows}

    def condense_dirty(self, oldest_read: int) -> None:
        """Keep of the dirty spans only what tables, also those being built, can tell apart."""
        with self.writing(durable=False) as database:
            readers = {version for (version,) in database.execute("select version from tables")}
            bounds = sorted(
                {oldest_read} | {version for version in readers if version < oldest_read}
            )
            eras: dict[Dirty, list[Span]] = {}
            for dirty in _read_dirty(database):
                if bounds[0] < dirty.version <= oldest_read:
                    era = next(bound for bound in bounds if bound >= dirty.version)
                    eras.setdefault(dirty._replace(version=era, span=NEVER), []).append(dirty.span)
            database.execute("delete from dirty where version <= ?", (oldest_read,))
            for kind, spans in eras.items():
                _write_dirty(database, [kind._replace(span=span) for span in union(spans)])

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            raise StreamCubeError(f"The cube {self.folder} was closed. Open it again.")
        return self._database


def _read_series(database: sqlite3.Connection, schema: Schema) -> SeriesTable:
    columns = [
        [label for (label,) in database.execute(f"select label_{place} from series order by id")]
        for place in range(len(schema.labels))
    ]
    return SeriesTable(schema, pa.table(columns, schema=label_schema(schema.labels)))


def _write_series(database: sqlite3.Connection, change: Change, version: int) -> None:
    if change.series is None:
        return
    ids = [*change.relabelled, *range(len(change.base.series), len(change.series))]
    labels = [column.to_pylist() for column in change.series.labels.take(ids).columns]
    database.executemany(
        f"insert or replace into series values (?{', ?' * len(labels)})",
        zip(ids, *labels, strict=True),
    )
    database.execute("update cube set series_version = ?", (version,))


def _read_measures(database: sqlite3.Connection) -> dict[str, Measure]:
    return {
        name: Measure(name, np.frombuffer(series, "<i4"), np.frombuffer(joined, "<i8"), offset)
        for name, series, joined, offset in database.execute("select * from measures order by name")
    }


def _write_measures(database: sqlite3.Connection, change: Change) -> None:
    for name, measure in change.measures.items():
        database.execute("delete from measures where name = ?", (name,))
        if measure is not None:
            series, joined = measure.series.astype("<i4"), measure.joined.astype("<i8")
            database.execute(
                "insert into measures values (?, ?, ?, ?)",
                (name, series.tobytes(), joined.tobytes(), measure.latest_offset),
            )


def _read_files(database: sqlite3.Connection) -> tuple[DataFile, ...]:
    rows = database.execute("select * from files order by rowid")
    return tuple(
        DataFile(kind, owner, path, Span(start, stop), *rest)
        for kind, owner, path, start, stop, *rest in rows
    )


def _write_files(database: sqlite3.Connection, change: Change, version: int) -> None:
    database.executemany(
        "delete from files where path = ? and start = ?",
        [(file.path, file.span.start) for file in change.removed],
    )
    database.executemany(
        "insert into files values (:kind, :owner, :path, :start, :stop, :rows, :size, :sha256,"
        " :measure, :variant, :accuracy)",
        [vars(file) | file.span._asdict() for file in change.added],
    )
    database.executemany(
        "insert or ignore into retired select :path, :version"
        " where not exists (select 1 from files where path = :path)",
        [{"path": file.path, "version": version} for file in change.removed],
    )


def _read_tables(database: sqlite3.Connection) -> dict[str, Table]:
    rows = database.execute("select * from tables order by name")
    return {
        name: Table(
            name,
            json.loads(spec),
            version,
            Span(start, stop),
            schedule and Schedule(**json.loads(schedule)),
        )
        for name, spec, version, start, stop, schedule in rows
    }


def _write_tables(database: sqlite3.Connection, change: Change) -> None:
    database.executemany("delete from tables where name = ?", [(name,) for name in change.tables])
    database.executemany(
        "insert into tables values (?, ?, ?, ?, ?, ?)",
        [
            (
                table.name,
                json.dumps(table.spec),
                table.version,
                *table.extent,
                table.schedule and json.dumps(vars(table.schedule)),
            )
            for table in change.tables.values()
            if table is not None
        ],
    )
    database.execute("delete from runs where name not in (select name from tables)")


def _read_logs(database: sqlite3.Connection) -> dict[str, Log]:
    rows = database.execute("select * from logs order by name")
    return {name: Log(name, newest) for name, newest in rows}


def _write_logs(database: sqlite3.Connection, change: Change) -> None:
    database.executemany("delete from logs where name = ?", [(name,) for name in change.logs])
    database.executemany(
        "insert into logs values (?, ?)",
        [(log.name, log.newest) for log in change.logs.values() if log is not None],
    )


def _read_dirty(database: sqlite3.Connection) -> tuple[Dirty, ...]:
    return tuple(
        Dirty(version, measure, Span(start, stop), *map(bool, flags))
        for version, measure, start, stop, *flags in database.execute("select * from dirty")
    )


def _write_dirty(database: sqlite3.Connection, entries: list[Dirty]) -> None:
    database.executemany(
        "insert into dirty values (?, ?, ?, ?, ?, ?)",
        [(d.version, d.measure, *d.span, d.shape_only, d.of_log) for d in entries],
    )
