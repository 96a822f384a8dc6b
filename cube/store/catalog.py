"""The SQLite catalog: it gives snapshots and takes changes."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.lookups import LookUp
from streamcube.cube.schema import Schema
from streamcube.cube.store import migration, records
from streamcube.cube.store.alerts import read_rules, write_rules
from streamcube.cube.store.bucket import folder_at
from streamcube.cube.store.change import Change
from streamcube.cube.store.checksums import (
    CHECKED,
    CHECKED_IN_EVERY_FORMAT,
    ChecksumTracker,
    Row,
    check_structure,
    checked_rows,
    read_checksums,
)
from streamcube.cube.store.folder import CATALOG
from streamcube.cube.store.layout import FORMAT_VERSION, connect, format_of, is_frozen
from streamcube.cube.store.leases import catalog_lock
from streamcube.cube.store.series_pages import read_labels, series_of
from streamcube.cube.store.snapshot import Files, Snapshot
from streamcube.cube.store.tail import Tail, read_tail, write_part
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.spans import Span

T = TypeVar("T")


class Catalog:
    def __init__(self, folder: Path, *, origin: Path | None = None) -> None:
        """`origin` is the cube to name in errors, if this is a copy of its catalog."""
        self.folder = folder
        self.data = folder_at(folder)
        self._origin = origin or folder
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._tail = Tail()
        self._parsed: dict[str, tuple[int | None, Any]] = {}
        self._database: sqlite3.Connection | None = None
        with self._errors():
            self._connect()
        try:
            with self.reading() as database:
                (head,) = checked_rows(database, "cube", read_checksums(database).get("cube"))
            self.schema = _schema_of(head[0])
            """As last read."""
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()
            self._database, self._snapshot, self._parsed = None, None, {}

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors(), self._connection() as database:
            database.execute("begin")
            yield database

    @contextmanager
    def writing(self, *, durable: bool) -> Iterator[sqlite3.Connection]:
        with self._alone() as database, database:
            database.execute(f"pragma synchronous = {'full' if durable else 'normal'}")
            database.execute("begin immediate")
            yield database

    def version(self) -> int:
        with self._lock, self._errors():
            return int(self._connection().execute("select version from cube").fetchall()[0][0])

    def snapshot(self) -> Snapshot:
        with self._lock:
            if self._snapshot is None or self._snapshot.version != self.version():
                with self.reading() as database:
                    self._snapshot = self._read_snapshot(database)
            return self._snapshot

    def commit(self, change: Change) -> None:
        with self._lock:
            with self._checked_writing(durable=True) as database:
                format_of(database, self._origin)
                before = read_checksums(database)
                database.execute("update cube set version = version + 1")
                (version,) = database.execute("select version from cube").fetchone()
                tail = self._write_tail(database, change, version)
                records.write_change(database, change, version)
                write_rules(database, change.rules, version)
            self._tail = tail
            self._carry_over(change, before, self._tracker.checksums)

    def upgrade(self, marks: dict[str, int], steady: Span) -> None:
        """Bring an earlier format up to this one, in one transaction."""
        with self.writing(durable=True) as database:
            if format_of(database, self._origin) < FORMAT_VERSION:
                migration.upgrade(database, self.schema, marks, steady)

    def shrink(self) -> None:
        """Give back the room that the tail took. Never waits for readers."""
        with self._alone() as database:
            database.executescript("pragma incremental_vacuum")
            if database.execute("pragma wal_checkpoint(passive)").fetchone()[0] == 0:
                (timeout,) = database.execute("pragma busy_timeout").fetchone()
                database.execute("pragma busy_timeout = 0")
                try:
                    database.execute("pragma wal_checkpoint(truncate)").fetchone()
                finally:
                    database.execute(f"pragma busy_timeout = {timeout}")

    def verify(self) -> None:
        with self.reading() as database:
            check_structure(database)
            checksums = read_checksums(database)
            is_current = format_of(database, self._origin) == FORMAT_VERSION
            for table in CHECKED if is_current else CHECKED_IN_EVERY_FORMAT:
                checked_rows(database, table, checksums.get(table))
            if is_current:
                (rows,) = database.execute("select tail_rows from cube").fetchone()
                read_tail(database, Tail(), rows)
                records.measures_of(database, database.execute("select * from measures").fetchall())
                for (page,) in database.execute("select page from series").fetchall():
                    read_labels(database, page)

    def known_paths(self) -> set[str]:
        """Checked against the checksum, since a file that is not named here is removed."""
        with self.reading() as database:
            files = self._part(database, read_checksums(database), "files", records.files_of)
            retired = database.execute("select path from retired")
            return {file.path for file in files} | {path for (path,) in retired}

    def forget(self, oldest_read: int) -> None:
        """Drop the retired files and the dirty spans that no reader can need."""
        with self._checked_writing(durable=False) as database:
            database.execute("delete from retired where version <= ?", (oldest_read,))
            checksums = read_checksums(database)
            tables = self._part(database, checksums, "tables", records.tables_of)
            old = self._part(database, checksums, "dirty", records.dirty_of)
            rules = self._part(database, checksums, "rules", lambda _: read_rules(database))
            versions = {t.version for t in tables.values()} | {r.version for r in rules.values()}
            new = records.condensed(old, versions, oldest_read)
            records.replace_dirty(database, set(old), new)

    def _write_tail(self, database: sqlite3.Connection, change: Change, version: int) -> Tail:
        if not change.cleared_parts and change.appended is None:
            return self._tail
        tail, part = change.base.tail, change.appended
        if change.cleared_parts:
            last = tail.parts[change.cleared_parts - 1].version
            database.execute("delete from tail where version <= ?", (last,))
        if part is not None:
            part = write_part(database, replace(part, version=version))
        tail = tail.changed(change.cleared_parts, part)
        database.execute("update cube set tail_rows = ?", (tail.rows,))
        return tail

    def _read_snapshot(self, database: sqlite3.Connection) -> Snapshot:
        format_version, checksums = format_of(database, self._origin), read_checksums(database)
        part = partial(self._part, database, checksums)
        is_current = format_version == FORMAT_VERSION
        rows = checked_rows(database, "cube", checksums.get("cube"))
        (head,) = rows if is_current else migration.upgraded("cube", rows)
        settings, version, _, newest, expired, dropped, forgotten, tail_rows, edited = head
        if (schema := _schema_of(settings)) != self.schema:
            self.schema, self._parsed = schema, {}
        dirty = part("dirty", records.dirty_of)
        self._tail = read_tail(database, self._tail, tail_rows) if is_current else Tail()

        def upgraded(table: str, parse: Callable[[list[Row]], T]) -> Callable[[list[Row]], T]:
            return parse if is_current else lambda rows: parse(migration.upgraded(table, rows))

        series = (
            partial(series_of, schema, self._labels)
            if is_current
            else partial(migration.series_of, schema)
        )
        return Snapshot(
            self.data,
            schema,
            format_version,
            version,
            part("series", series),
            part("measures", upgraded("measures", partial(records.measures_of, database))),
            part("files", records.files_of),
            tuple(entry for entry in dirty if not entry.of_log),
            part("tables", upgraded("tables", records.tables_of)),
            part("logs", records.logs_of),
            tuple(entry for entry in dirty if entry.of_log),
            min(newest, now()),
            expired,
            dropped,
            forgotten,
            self._tail,
            fields=part("fields", records.fields_of) if is_current else {},
            rules=part("rules", lambda _: read_rules(database)),
            declared=part("declarations", records.declarations_of) if is_current else {},
            lookup=part("lookup", records.lookup_of) if is_current else LookUp(),
            edited_version=edited,
        )

    def _labels(self, page: int) -> bytes:
        """Within a transaction, or at any time after."""
        with self._lock, self._errors():
            return read_labels(self._connection(), page)

    def _part(
        self,
        database: sqlite3.Connection,
        checksums: dict[str, int],
        table: str,
        parse: Callable[[list[Row]], T],
    ) -> T:
        """A table is read again only if its checksum has changed."""
        key = checksums.get(table)
        if key is None or table not in self._parsed or self._parsed[table][0] != key:
            self._parsed[table] = key, parse(checked_rows(database, table, key))
        return cast(T, self._parsed[table][1])

    def _carry_over(self, change: Change, before: dict[str, int], after: dict[str, int]) -> None:
        """Spare the next snapshot from reading back the large tables."""
        if change.series is not None:
            self._parsed["series"] = after["series"], change.series
        if change.measures:
            self._parsed["measures"] = after["measures"], change.measures_after()
        checksum, files = self._parsed.get("files", (None, ()))
        if checksum == before["files"] != after["files"]:
            gone = {file.key for file in change.removed}
            kept = [file for file in files if file.key not in gone]
            self._parsed["files"] = after["files"], Files((*kept, *change.added))

    @contextmanager
    def _checked_writing(self, *, durable: bool) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors():
            self._connection()
            self._tracker.prepare()
            with self.writing(durable=durable) as database, self._tracker.tracking():
                yield database

    @contextmanager
    def _alone(self) -> Iterator[sqlite3.Connection]:
        """Keeps other connections from committing while this one commits or checkpoints.

        SQLite up to 3.51.2 can lose a commit that restarts the log just as a checkpoint begins
        (its "WAL-reset bug"), and a commit checkpoints after it has let go of SQLite's own lock.
        """
        with self._lock, self._errors():
            database = self._connection()
            try:
                turn = catalog_lock(self.folder)
            except OSError as error:
                raise catalog_error(self._origin, error) from error
            with turn:
                yield database

    def _connect(self) -> None:
        self._frozen_at = self._last_written() if is_frozen(self.folder) else None
        database = connect(self.folder)
        self.close()
        self._database, self._tracker = database, ChecksumTracker(database)

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            raise StreamCubeError(f"The cube {self.folder} was closed. Open it again.")
        if self._frozen_at and not (
            is_frozen(self.folder) and self._frozen_at == self._last_written()
        ):
            self._connect()  # someone with more rights has written, which SQLite would not see
        return self._database

    def _last_written(self) -> int | None:
        path = self.folder / CATALOG
        return path.stat().st_mtime_ns + 1 if path.exists() else None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise catalog_error(self._origin, error) from error


@lru_cache(maxsize=16)
def _schema_of(text: str) -> Schema:
    return Schema.checked(**json.loads(text))


def catalog_error(folder: Path, error: Exception) -> StreamCubeError:
    return StreamCubeError(
        f"Cannot use the catalog of {folder}: {error}. Check that it is a cube that you may write "
        "to, and that its disk has room; if it is damaged, restore the cube from a backup."
    )
