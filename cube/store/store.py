"""An open cube folder, and the sessions in which jobs read and change it."""

import errno
import hashlib
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.executor import Executor
from streamcube.cube.limits import check_measures
from streamcube.cube.schema import Schema
from streamcube.cube.store.bucket import BucketError
from streamcube.cube.store.catalog import Catalog, catalog_error
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import (
    SUFFIXES,
    DamagedFile,
    DataFile,
    Workspace,
    lease_of,
)
from streamcube.cube.store.folder import CATALOG, SCRATCH, Folder
from streamcube.cube.store.horizon import newest_but_strays, reopened
from streamcube.cube.store.layout import (
    FORMAT_VERSION,
    LOCKS,
    connect,
    create_layout,
    make_folders,
)
from streamcube.cube.store.leases import Lease, Presence, live_leases, named_lock
from streamcube.cube.store.locks import Lock
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.clock import now
from streamcube.cube.timeline.spans import Span

# Locks are taken in this order: `BUILDING_LOCK`, those of single tables and rules (see `lock_of`),
# `TABLES_LOCK`, `FILES_LOCK`, `TAIL_LOCK`. A thread may take one that it holds.
BUILDING_LOCK = "building"
"""Held while a new table is computed. Retention waits, as it cannot know what that will need."""
TABLES_LOCK = "tables"
"""Held only to commit a change of tables or rules."""
FILES_LOCK = "files"
"""Held to write chunks, synopses and events, which may take long."""
TAIL_LOCK = "readings"
"""Held to append to the tail, and to commit other chunks or synopses."""
READINGS_LOCK = "files and tail"
"""Stands for both. Held to change readings in any other way."""
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM)
_COMMITS_PER_CONDENSING = 64
_LAST_FAULT = f"{LOCKS}/store-fault"


@dataclass(frozen=True)
class Session:
    """What a job works with: a snapshot that stays readable, a place to write, and workers."""

    snapshot: Snapshot
    workspace: Workspace
    executor: Executor

    def seeing(self, snapshot: Snapshot) -> "Session":
        return replace(self, snapshot=snapshot)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        with storage_errors(self.folder):
            self.writable = os.access(self.folder, os.W_OK)
            self._presence = self._enter()
            try:
                self.catalog = Catalog(self.folder)
            except BaseException:
                self._leave()
                raise
        self.data = self.catalog.data
        self._tidied = -1, -1
        self._held_locks: set[tuple[int, str]] = set()

    @property
    def schema(self) -> Schema:
        """As of the last snapshot. A cube's levels, unit and zone never change."""
        return self.catalog.schema

    @classmethod
    def create(cls, folder: Path, schema: Schema, data: str | None = None) -> "Store":
        with storage_errors(folder):
            create_layout(folder.expanduser().resolve(), schema, data)
        return cls(folder)

    def close(self) -> None:
        self.catalog.close()
        self._leave()

    def _enter(self) -> Presence | None:
        """Before the catalog is opened, which from a second host is already unsafe."""
        if not self.writable:
            return None
        if not ((self.folder / LOCKS).is_dir() and (self.folder / CATALOG).is_file()):
            connect(self.folder).close()  # raises, before anything is added, if it is no cube
        make_folders(self.folder)
        with _unless_unwritable():
            return Presence(self.folder)
        return None

    def _leave(self) -> None:
        if self._presence:
            self._presence.release()

    def snapshot(self) -> Snapshot:
        """The last commit. Read its files only under a lease that was taken before it."""
        with storage_errors(self.folder):
            return self.catalog.snapshot()

    def select(self, statement: str, *values: object) -> list[Any]:
        """Rows of the catalog that are no part of a snapshot, such as jobs and deliveries."""
        with storage_errors(self.folder), self.catalog.reading() as database:
            return database.execute(statement, values).fetchall()

    def lease(self) -> Lease | None:
        with storage_errors(self.folder):
            return Lease(self.folder, self.catalog.version()) if self.writable else None

    @contextmanager
    def reading(self, executor: Executor) -> Iterator[Session]:
        """With no room or right to take a lease, a file that is replaced meanwhile is missed."""
        lease = None
        with storage_errors(self.folder), _unless_unwritable():
            lease = Lease(self.folder, self.catalog.version()) if self.writable else None
        # Queries share files in a `scratch_space`, so one that has none needs no request to end.
        with self._session(executor, lease, Folder(self.folder)) as session:
            yield session

    @contextmanager
    def _session(self, executor: Executor, lease: Lease | None, swept: Folder) -> Iterator[Session]:
        with storage_errors(self.folder), ExitStack() as cleanup:
            workspace = Workspace(self.data, lease.name if lease else "")
            if lease:
                cleanup.callback(lease.release)
                cleanup.callback(Workspace(swept, lease.name).clear_scratch)
            try:
                yield Session(self.snapshot(), workspace, executor)
            except DamagedFile as error:
                if lease is None and error.file.path not in self._current_paths():
                    raise StreamCubeError(
                        f"A writer changed {self.folder} during the query. To hold on to its "
                        "files, a reader must be able to write to the folder. Try again."
                    ) from None
                error.file.fault(self.data)  # a worker found it, and later plans must know
                raise

    @contextmanager
    def writing(self, executor: Executor) -> Iterator[Session]:
        """Like `reading`; afterwards, files that were replaced or never committed are removed."""
        self.check_writable()
        failed = True
        try:
            with self._session(executor, self.lease(), self.data) as session:
                yield session
            failed = False
        finally:
            # The commit stands whatever happens here, and the next writer tries again.
            with suppress(OSError, sqlite3.Error, StreamCubeError):
                self.tidy(thorough=failed)

    def check_writable(self) -> None:
        """Call before any change. It upgrades an earlier format, and frees a stuck horizon."""
        if not self.writable:
            raise StreamCubeError(f"{self.folder} is read-only. Copy the cube to change it.")
        base = self.snapshot()
        if base.format_version == FORMAT_VERSION and base.expired_before <= now():
            return
        with storage_errors(self.folder), named_lock(self.folder, TAIL_LOCK):
            if (base := self.snapshot()).format_version < FORMAT_VERSION:
                marks = reopened(base)
                first = marks.get("expired_before", base.expired_before)
                self.catalog.upgrade(marks, Span(first, newest_but_strays(base) + 1))
            elif base.expired_before > now():  # the clock was set back
                self.commit(Change(base, marks=reopened(base)))

    def shrink(self) -> None:
        """Give back the room that the catalog no longer needs, as far as readers allow."""
        with suppress(StreamCubeError):
            self.catalog.shrink()

    @contextmanager
    def changing(self, session: Session, lock_name: str) -> Iterator[Change]:
        """A change to the last commit, made under a lock, and committed unless the block raises."""
        with self.locked(session, lock_name), self.committing(lock_name) as change:
            yield change

    @contextmanager
    def committing(self, lock_name: str = READINGS_LOCK) -> Iterator[Change]:
        """`changing`, for a caller that holds the lock."""
        change = Change(self.snapshot())
        try:
            yield change
        except DamagedFile as error:
            if error.file.kind == "synopses" and lock_name == READINGS_LOCK:
                self._withdraw_damaged_synopses(error.file)
            raise
        self.commit(change)

    @contextmanager
    def filing(self, session: Session) -> Iterator[Change]:
        """`changing`, for upkeep that changes no reading. Appends to the tail go on meanwhile."""
        with self.locked(session, FILES_LOCK):
            change = Change(self.snapshot())
            try:
                yield change
            except DamagedFile as error:
                if error.file.kind == "synopses":
                    with self.locked(session, TAIL_LOCK):
                        self._withdraw_damaged_synopses(error.file)
                raise
            if not change.empty:
                self._check_owner()  # first, so that no append waits for an object store
                with self.locked(session, TAIL_LOCK):
                    change.catch_up(self.snapshot())
                    if not change.is_overtaken:
                        self.catalog.commit(change)

    @contextmanager
    def locked(self, session: Session, lock_name: str) -> Iterator[None]:
        with ExitStack() as held:
            for name in (FILES_LOCK, TAIL_LOCK) if lock_name == READINGS_LOCK else (lock_name,):
                if (own := (threading.get_ident(), name)) not in self._held_locks:
                    held.enter_context(self._acquired(session, name))
                    self._held_locks.add(own)
                    held.callback(self._held_locks.remove, own)
            yield

    def _acquired(self, session: Session, lock_name: str) -> Lock:
        while True:
            with suppress(TimeoutError):
                return named_lock(self.folder, lock_name, 0.5)
            session.executor.report("Waiting for another writer", 0)

    @contextmanager
    def if_free(self, lock_names: Iterable[str]) -> Iterator[bool]:
        """Holds them all and gives True, unless another thread or process has one."""
        with ExitStack() as held:
            is_free = True
            with storage_errors(self.folder):
                try:
                    for name in lock_names:
                        held.enter_context(named_lock(self.folder, name, 0))
                except TimeoutError:
                    is_free = False
                    held.close()
            yield is_free

    def commit(self, change: Change) -> None:
        if change.measures.keys() - change.base.measures.keys():
            check_measures(change.measures_after())
        if change.added or change.removed:
            self._check_owner()
        if not change.empty:
            self.catalog.commit(change)

    def tidy(self, *, thorough: bool) -> None:
        """Remove what no lease needs; look for orphans too if asked, or if a process died."""
        version = self.catalog.version()  # first: a lease taken later reads this one or newer
        live, deaths = live_leases(self.folder, reap=False)
        oldest_read = min([version, *live.values()])
        last_read, last_version = self._tidied
        if (
            thorough
            or oldest_read != last_read
            or version >= last_version + _COMMITS_PER_CONDENSING
        ):
            self._remove_retired(oldest_read)  # first, which also makes room on a full disk
            self.catalog.forget(oldest_read)
            self._tidied = oldest_read, version
        if thorough or deaths:
            self._remove_orphans()

    def last_fault(self) -> str | None:
        """Why a job of any process could not use the object store, until `forget_fault`."""
        with suppress(OSError):
            return (self.folder / _LAST_FAULT).read_text(errors="replace") or None
        return None

    def forget_fault(self) -> None:
        (self.folder / _LAST_FAULT).unlink(missing_ok=True)

    def verify(self, session: Session) -> None:
        self.catalog.verify()
        shared: dict[str, dict[int | None, DataFile]] = defaultdict(dict)
        for file in session.snapshot.files:
            shared[file.path][file.segment] = file
        faults = []
        for done, segments in enumerate(shared.values()):
            session.executor.report("Verifying", done / len(shared))
            fault = next(iter(segments.values())).fault(self.data)
            for file in segments.values() if fault else ():
                what = f"{file.path} ({file.kind} of {file.owner!r})"
                faults.append(f"  {what} is {fault}. With no backup, {file.remedy}.")
        if faults:
            advice = f"The cube {self.folder} has been damaged. Restore these files from a backup:"
            raise StreamCubeError("\n".join([advice, *faults]))

    def _withdraw_damaged_synopses(self, found: DataFile) -> None:
        """So that they do not stop the next try too."""
        found.fault(self.data)  # a worker may be the only one to know
        change = Change(base := self.snapshot())
        damaged = base.damaged(file for file in base.files if file.kind == "synopses")
        change.withdraw_synopses(damaged, base.expired_before)
        self.commit(change)

    def _current_paths(self) -> set[str]:
        return {file.path for file in self.snapshot().files}

    def _remove_retired(self, oldest_read: int) -> None:
        if retired := self.select("select path from retired where version <= ?", oldest_read):
            self._check_owner()
            self.data.remove({path for (path,) in retired} - self._current_paths())

    def _remove_orphans(self) -> None:
        self._check_owner()
        # In this order, a file whose writer commits and ends meanwhile is found in the catalog.
        present = {
            place: [name for directory in (*SUFFIXES, SCRATCH) for name in place.names(directory)]
            for place in {self.data, Folder(self.folder)}
        }
        live, _ = live_leases(self.folder)
        known, spared = self.catalog.known_paths(), {None, *live}
        for place, names in present.items():
            place.remove(own for own in names if lease_of(own) not in spared and own not in known)

    def _check_owner(self) -> None:
        """Every time, since a copy may have been given the files while this one was open."""
        with storage_errors(self.folder):
            self.data.check_owned()


def lock_of(kind: str, name: str) -> str:
    """Any name makes a file's name, and case does not count."""
    digest = hashlib.sha256(name.casefold().encode(errors="replace")).hexdigest()
    return f"{kind}-{digest[:16]}"


@contextmanager
def _unless_unwritable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise


@contextmanager
def storage_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise catalog_error(folder, error) from error
    except BucketError as error:
        with suppress(OSError):
            (folder / _LAST_FAULT).write_text(str(error), errors="replace")
        raise StreamCubeError(str(error)) from error
    except OSError as error:
        raise StreamCubeError(
            f"Cannot use {folder}: {error}. Check the path, its permissions and the free space."
        ) from error
