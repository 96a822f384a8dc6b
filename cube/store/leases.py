"""Leases keep a snapshot's files on disk while someone reads them.

A lease is a lock on a file, which the system releases when its process ends. So it needs no
renewing, and can neither lapse under a slow reader nor outlive a killed one.
"""

import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from streamcube.cube.store.layout import LEASES, LOCKS


class Lease:
    """Held until `release`, or until nothing refers to it."""

    def __init__(self, folder: Path, version: int) -> None:
        self.name = uuid.uuid4().hex[:12]
        path = folder / LEASES / f"{self.name}-{version}"
        lock = FileLock(path, thread_local=False)
        with _listing_lock(folder):
            lock.acquire()
        self.release = weakref.finalize(self, _release, lock, path)


def live_leases(folder: Path, *, reap: bool = True) -> tuple[dict[str, int], bool]:
    """The version that each live lease reads, and whether any holder has died.

    Dead leases are removed if `reap`, which is for the caller that will clear up after them.
    """
    live, deaths = {}, False
    with _listing_lock(folder):
        for path in (folder / LEASES).iterdir():
            name, _, version = path.name.partition("-")
            if not version.isdigit():
                continue
            lock = FileLock(path, thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                live[name] = int(version)
            else:
                deaths = True
                lock.release()
                if reap:
                    path.unlink(missing_ok=True)
    return live, deaths


def named_lock(folder: Path, name: str) -> BaseFileLock:
    return FileLock(folder / LOCKS / name, thread_local=False)


def _listing_lock(folder: Path) -> BaseFileLock:
    """Keeps a listing from taking a lease that is made, but not yet locked, for a dead one."""
    return FileLock(folder / LOCKS / "census", thread_local=False, poll_interval=0.001)


def _release(lock: BaseFileLock, path: Path) -> None:
    lock.release()
    with suppress(OSError):  # the next listing takes it for dead
        path.unlink()
