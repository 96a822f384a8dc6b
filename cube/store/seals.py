"""Checksums of the catalog's tables, since SQLite does not notice a flipped bit in a row.

A table's seal is the sum of its rows' checksums, so a commit pays only for the rows that it
changes. Stored triggers clear a seal on any change, and whoever knows of seals sets it again in
the same transaction. So a writer that does not know of them leaves no false alarm.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b
from typing import Any

ALWAYS_SEALED = (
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
SEALED = (*ALWAYS_SEALED, "declarations", "fields", "lookup")
"""The tail's rows are large, and carry hashes of their own."""
Row = tuple[Any, ...]
FILES_REMEMBERED = 1 << 15
"""After another process's commit, nearly all rows of files are as they were."""
_MODULUS = 1 << 63
_EVENTS = {"insert": ["new"], "delete": ["old"], "update": ["old", "new"]}


def read_seals(database: sqlite3.Connection) -> dict[str, int]:
    if not _has_seals(database):
        return {}
    return dict(database.execute("select name, seal from seals where seal is not null"))


def checked_rows(database: sqlite3.Connection, table: str, seal: int | None) -> list[Row]:
    rows = database.execute(f"select * from {table} order by rowid").fetchall()
    checksum = _remembered_checksum if table == "files" else _checksum
    if seal is not None and seal != sum(map(checksum, rows)) % _MODULUS:
        raise sqlite3.DatabaseError(f"its table {table!r} is damaged")
    return rows


def check_structure(database: sqlite3.Connection, table: str = "") -> None:
    """Of one table or of all. Seals do not cover indexes."""
    (verdict,) = database.execute(f"pragma integrity_check({table or 1})").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(f"it is damaged ({verdict})")


class Sealer:
    """Keeps the seals up with what one connection writes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.seals: dict[str, int] = {}
        """As of the last `sealing`."""
        self._database = database
        self._differences = Counter[str]()
        self._is_ready = False
        database.create_function("note_row", -1, self._note)
        database.execute("pragma temp_store = memory")
        database.execute("pragma recursive_triggers = on")  # or a replaced row goes unnoted

    def prepare(self) -> None:
        """Call outside any transaction, before the first `sealing`."""
        if self._is_ready:
            return
        for table in ("files", "measures", "tables"):  # a bad index would let old rows stay
            check_structure(self._database, table)
        for table in SEALED:
            columns = [row[1] for row in self._database.execute(f"pragma table_info({table})")]
            for event, sides in _EVENTS.items():
                notes = "".join(_noting(table, side, columns) for side in sides)
                self._database.execute(
                    f"create temp trigger if not exists note_{table}_{event}"
                    f" after {event} on main.{table} begin {notes} end"
                )
        self._is_ready = True

    @contextmanager
    def sealing(self) -> Iterator[None]:
        """Use within a transaction, around its changes."""
        database = self._database
        seals = read_seals(database)
        seals |= {table: _seal_afresh(database, table) for table in SEALED if table not in seals}
        self._differences.clear()
        yield
        for table, difference in self._differences.items():
            seals[table] = (seals[table] + difference) % _MODULUS
            _seal(database, table, seals[table])
        self.seals = seals

    def _note(self, table: str, side: str, *row: Any) -> None:
        self._differences[table] += _checksum(row) if side == "new" else -_checksum(row)


def add_seals(database: sqlite3.Connection) -> None:
    database.execute(
        "create table if not exists seals (name text primary key, seal integer) without rowid"
    )
    for table in SEALED:
        _seal_afresh(database, table)
        for event in _EVENTS:
            database.execute(
                f"create trigger if not exists unseal_{table}_{event} after {event} on {table}"
                f" begin update seals set seal = null where name = '{table}' and seal notnull; end"
            )


def _has_seals(database: sqlite3.Connection) -> bool:
    return bool(database.execute("pragma table_info(seals)").fetchall())


def _seal_afresh(database: sqlite3.Connection, table: str) -> int:
    seal = _seal_of(database.execute(f"select * from {table}"))
    _seal(database, table, seal)
    return seal


def _seal(database: sqlite3.Connection, table: str, seal: int) -> None:
    database.execute("replace into seals values (?, ?)", (table, seal))


def _noting(table: str, side: str, columns: list[str]) -> str:
    values = ", ".join(f'{side}."{column}"' for column in columns)
    return f"select note_row('{table}', '{side}', {values});"


def _seal_of(rows: Iterable[Row]) -> int:
    return sum(map(_checksum, rows)) % _MODULUS


@lru_cache(FILES_REMEMBERED)
def _remembered_checksum(row: Row) -> int:
    return _checksum(row)


def _checksum(row: Row) -> int:
    """Not `repr`, which depends on Python's version of Unicode; nor CRC, whose sums collide."""
    return int.from_bytes(blake2b(ascii(row).encode(), digest_size=8).digest())
