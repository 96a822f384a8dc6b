"""Checksums of the catalog's tables, since SQLite does not notice a flipped bit in a row.

A table's checksum is the sum of its rows' checksums, so a commit pays only for the rows that it
changes. They are stored in the table `seals`. A table with none, as in early cubes, is not checked.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from xxhash import xxh3_128_digest

CHECKED_IN_EVERY_FORMAT = (
    "cube",
    "series",
    "measures",
    "files",
    "dirty",
    "tables",
    "logs",
    "rules",
    "alerts",
)
CHECKED = (*CHECKED_IN_EVERY_FORMAT, "declarations", "fields", "lookup", "episodes")
"""The rows of `tail`, `labels` and `last_readings` are large, and carry hashes of their own."""
Row = tuple[Any, ...]
FILES_CACHED = 1 << 15
"""After another process's commit, nearly all rows of files are as they were."""
_MODULUS = 1 << 63
_EVENTS = {"insert": ["new"], "delete": ["old"], "update": ["old", "new"]}


def read_checksums(database: sqlite3.Connection) -> dict[str, int]:
    if not database.execute("pragma table_info(seals)").fetchall():
        return {}
    return dict(database.execute("select name, seal from seals where seal is not null"))


def checked_rows(database: sqlite3.Connection, table: str, checksum: int | None) -> list[Row]:
    rows = database.execute(f"select * from {table} order by rowid").fetchall()
    of_row = _cached_checksum if table == "files" else _checksum
    if table == "measures" and database.execute("pragma user_version").fetchone()[0] < 3:
        of_row = _checksum_of_text  # earlier formats spelled out their blobs
    if checksum is not None and checksum != sum(map(of_row, rows)) % _MODULUS:
        raise sqlite3.DatabaseError(f"its table {table!r} is damaged")
    return rows


def check_structure(database: sqlite3.Connection, table: str = "") -> None:
    """Of one table or of all. Checksums do not cover indexes."""
    (verdict,) = database.execute(f"pragma integrity_check({table or 1})").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(f"it is damaged ({verdict})")


def add_checksums(database: sqlite3.Connection) -> None:
    """Take each table's checksum afresh."""
    database.execute(
        "create table if not exists seals (name text primary key, seal integer) without rowid"
    )
    for table in CHECKED:
        _take_checksum(database, table)


class ChecksumTracker:
    """Keeps the checksums up with what one connection writes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.checksums: dict[str, int] = {}
        """As of the last `tracking`."""
        self._database = database
        self._differences = Counter[str]()
        self._is_ready = False
        database.create_function("note_row", -1, self._note)
        database.execute("pragma temp_store = memory")
        database.execute("pragma recursive_triggers = on")  # or a replaced row goes unnoted

    def prepare(self) -> None:
        """Call outside any transaction, before the first `tracking`."""
        if self._is_ready:
            return
        for table in ("files", "measures", "tables"):  # a bad index would let old rows stay
            check_structure(self._database, table)
        for table in CHECKED:
            columns = [row[1] for row in self._database.execute(f"pragma table_info({table})")]
            for event, sides in _EVENTS.items():
                notes = "".join(_noting(table, side, columns) for side in sides)
                self._database.execute(
                    f"create temp trigger if not exists note_{table}_{event}"
                    f" after {event} on main.{table} begin {notes} end"
                )
        self._is_ready = True

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Use within a transaction, around its changes."""
        checksums = read_checksums(self._database)
        for table in CHECKED - checksums.keys():  # of a salvaged catalog
            checksums[table] = _take_checksum(self._database, table)
        self._differences.clear()
        yield
        for table, difference in self._differences.items():
            checksums[table] = (checksums[table] + difference) % _MODULUS
            _store(self._database, table, checksums[table])
        self.checksums = checksums

    def _note(self, table: str, side: str, *row: Any) -> None:
        self._differences[table] += _checksum(row) if side == "new" else -_checksum(row)


def _store(database: sqlite3.Connection, table: str, checksum: int) -> None:
    database.execute("replace into seals values (?, ?)", (table, checksum))


def _noting(table: str, side: str, columns: list[str]) -> str:
    values = ", ".join(f'{side}."{column}"' for column in columns)
    return f"select note_row('{table}', '{side}', {values});"


def _take_checksum(database: sqlite3.Connection, table: str) -> int:
    checksum = sum(map(_checksum, database.execute(f"select * from {table}"))) % _MODULUS
    _store(database, table, checksum)
    return checksum


def _checksum(row: Row) -> int:
    if bytes in map(type, row):
        row = tuple(xxh3_128_digest(own) if isinstance(own, bytes) else own for own in row)
    return _checksum_of_text(row)


def _checksum_of_text(row: Row) -> int:
    """Not `repr`, which depends on Python's version of Unicode; nor CRC, whose sums collide."""
    return int.from_bytes(blake2b(ascii(row).encode(), digest_size=8).digest())


_cached_checksum = lru_cache(FILES_CACHED)(_checksum)
