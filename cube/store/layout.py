"""The stored format: a cube's folders, its catalog's tables, and the version of both."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.store.bucket import DATA_URL
from streamcube.cube.store.checksums import add_checksums
from streamcube.cube.store.files import SUFFIXES
from streamcube.cube.store.folder import CATALOG, SCRATCH, sync_file, sync_folder
from streamcube.cube.timeline.spans import FOREVER

FORMAT_VERSION = 3
LEASES = "leases"
LOCKS = "locks"
SECONDS_TO_WAIT = 60
"""For another process to finish with the catalog."""
_APPLICATION_ID = int.from_bytes(b"SCub")

TABLES_OF_FORMAT_3 = {
    "cube": """
        schema text not null, version integer not null, series_version integer not null,
        newest integer not null, expired_before integer not null, dropped_before integer not null,
        forgotten_before integer not null, tail_rows integer not null,
        edited_version integer not null""",
    "series": """
        page integer primary key, size integer not null, attributes blob, tag_names text not null,
        filter blob not null""",
    "labels": "page integer primary key, hash text not null, data blob not null",
    "measures": """
        name text primary key, runs blob not null, since blob not null,
        latest_offset integer not null, id integer not null, last_dropped blob""",
    "last_readings": "hash blob primary key, data blob not null",
    "files": """
        kind text not null, owner text not null, path text not null,
        start integer not null, stop integer not null, rows integer not null, size integer not null,
        hash text not null, measure text not null, variant integer not null, accuracy integer,
        segment integer, share real not null, primary key (path, owner, start)""",
    "tables": """
        name text primary key collate nocase, spec text not null, version integer not null,
        start integer not null, stop integer not null, schedule text, naming text not null""",
    "tail": """
        version integer primary key, rows integer not null, columns integer not null,
        added integer not null, hash text not null, data blob not null""",
    "declarations": """
        measure text not null, authority integer not null, kind text, unit text, rollover real,
        definition text, primary key (measure, authority)""",
    "fields": "measure text primary key, measurement text, field text",
    "lookup": """
        labels text not null, key text not null, attribute text not null, value text not null""",
    "episodes": """
        id integer primary key, rule text not null, series text not null, time integer not null,
        last integer not null, end_time integer not null, until integer not null, fired_at integer,
        lag integer not null, measure text not null, is_open integer not null,
        is_current integer not null, alert integer""",
    "rule_failures": """
        rule text primary key collate nocase, failures integer not null, error text not null""",
    "notified": """
        rule text not null, action text not null, alert integer not null, sent text,
        refused integer, primary key (rule, action, alert)""",
    "refusals": """
        rule text not null, action text not null, count integer not null, time integer not null,
        reason text not null, is_latest integer not null, primary key (rule, action)""",
    "pauses": "action text primary key, until integer not null",
}
"""Those that it added or changed."""
CHANGES_OF_FORMAT_3 = (
    "create index episodes_by_end on episodes (rule, until)",
    "create index episodes_by_alert on episodes (alert)",
    "create index open_episodes on episodes (rule) where is_open",
    "alter table deliveries add column status text not null default 'firing'",
    "alter table deliveries add column queued integer not null default 0",
    "alter table deliveries add column error text",
    "alter table deliveries add column sent text",
    "alter table deliveries add column spec text",
    "create index deliveries_by_alert on deliveries (alert)",
)
_OTHER_TABLES = """
create table retired (path text primary key, version integer not null);
create table dirty (
    version integer not null, measure text not null, start integer not null, stop integer not null,
    shape_only integer not null, of_log integer not null
);
create table logs (name text primary key collate nocase, newest integer not null);
create table runs (
    name text primary key, due integer not null, seconds real not null, behind integer not null,
    failures integer not null, error text
);
create table rules (
    name text primary key collate nocase, spec text not null, reads text not null,
    progress text not null
);
create table alerts (
    id integer primary key autoincrement, rule text not null, series text not null,
    time integer not null, end_time integer not null, labels text not null, row text not null,
    created integer not null, changed integer not null, unique (rule, series, time)
);
create table deliveries (
    id integer primary key autoincrement, alert integer not null, rule text not null,
    action text not null, priority integer not null, attempts integer not null default 0,
    due integer not null default 0
);
create table jobs (
    id integer primary key autoincrement, kind text not null, name text, description text not null,
    status text not null, started integer not null, seconds real, rows integer, error text,
    spec text, lease text
);
"""


def create_layout(folder: Path, schema: Schema, data: str | None) -> None:
    """The catalog appears last and whole, so a folder is either a cube or no cube."""
    if (folder / CATALOG).exists():
        raise StreamCubeError(f"{folder} is already a cube. Open it, or choose another path.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StreamCubeError(f"{folder} exists and is not an empty folder. Choose another path.")
    (folder / LOCKS).mkdir(parents=True)  # of two processes that create at once, one fails here
    make_folders(folder)
    if data:
        (folder / DATA_URL).write_text(f"{data}\n")
        sync_file(folder / DATA_URL)
    draft = folder / SCRATCH / CATALOG
    with closing(sqlite3.connect(draft, isolation_level=None)) as database:
        database.executescript(
            f"pragma auto_vacuum = incremental; begin; pragma application_id = {_APPLICATION_ID};"
            f"pragma user_version = {FORMAT_VERSION}; {_OTHER_TABLES}"
        )
        for name, columns in TABLES_OF_FORMAT_3.items():
            database.execute(f"create table {name} ({columns})")
        for statement in CHANGES_OF_FORMAT_3:
            database.execute(statement)
        database.execute(
            "insert into cube values (?, 0, 0, ?, ?, ?, ?, 0, 0)",
            (json.dumps(schema.to_json()), *[-FOREVER] * 4),
        )
        add_checksums(database)
        database.execute("commit")
        database.execute("pragma journal_mode = wal")
    draft.rename(folder / CATALOG)
    sync_folder(folder)
    sync_folder(folder.parent)


def make_folders(folder: Path) -> None:
    """Also on opening, since archives and version control leave out empty folders."""
    for name in (*SUFFIXES, SCRATCH, LEASES, LOCKS):
        (folder / name).mkdir(exist_ok=True)


def connect(folder: Path) -> sqlite3.Connection:
    """Open the catalog, if this is a cube in a format that we know."""
    path = folder / CATALOG
    if not path.is_file():
        reason = f"it holds no {CATALOG}" if folder.exists() else "it does not exist"
        raise StreamCubeError(f"{folder} is not a cube: {reason}. Check the path, or create one.")
    database = sqlite3.connect(
        path.as_uri() + ("?immutable=1" if is_frozen(folder) else ""),
        uri=True,
        timeout=SECONDS_TO_WAIT,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        format_of(database, folder)
        database.execute("pragma fullfsync = on")  # see `folder._sync`
    except BaseException:
        database.close()
        raise
    return database


def is_frozen(folder: Path) -> bool:
    """In a read-only folder SQLite cannot make its log; without one, the file is the catalog."""
    return not os.access(folder, os.W_OK) and not (folder / f"{CATALOG}-wal").exists()


def format_of(database: sqlite3.Connection, folder: Path) -> int:
    """Raises unless we know it: a later release may upgrade a cube that we have open."""
    if database.execute("pragma application_id").fetchone()[0] != _APPLICATION_ID:
        raise StreamCubeError(
            f"{folder} is not a cube: its {CATALOG} belongs to something else, or is damaged. "
            "Check the path, or restore the cube from a backup."
        )
    version: int = database.execute("pragma user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise StreamCubeError(
            f"{folder} has format version {version}, which is newer than this streamcube can "
            f"read (up to {FORMAT_VERSION}). Upgrade streamcube."
        )
    return version
