"""Leases keep a snapshot's files on disk while someone reads them.

A lease is a lock on a file, which the system releases when its process ends. So it needs no
renewing, and can neither lapse under a slow reader nor outlive a killed one.
"""

import math
import os
import socket
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.machine import host_id
from streamcube.cube.store.layout import LEASES, LOCKS, SECONDS_TO_WAIT
from streamcube.cube.store.locks import Lock


class Lease:
    """Held until `release`, or until nothing refers to it."""

    def __init__(self, folder: Path, version: int) -> None:
        self.name = os.urandom(6).hex()
        path = f"{folder}/{LEASES}/{self.name}-{version}"
        with _listing_lock(folder):
            lock = Lock(path)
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
            if _is_held(path):
                live[name] = int(version)
            else:
                deaths = True
                if reap:
                    path.unlink(missing_ok=True)
    return live, deaths


class Presence:
    """Marks a cube as open on this host, unless it is open on another.

    SQLite's log is shared through memory, so writers on two hosts would undo each other's commits.
    """

    def __init__(self, folder: Path) -> None:
        host, name = (quote(text, safe="")[:100] for text in (host_id(), socket.gethostname()))
        path = folder / LOCKS / f"open {host} {name} {uuid.uuid4().hex[:12]}"
        with _listing_lock(folder):
            for other in (folder / LOCKS).glob("open * * *"):
                _, other_host, other_name, *_ = other.name.split(" ")
                if not _is_held(other):
                    other.unlink(missing_ok=True)
                elif other_host != host:
                    raise StreamCubeError(
                        f"{folder} is open on another host, {other_name}. Close it there, or run "
                        "`streamcube serve` there and open its address from here."
                    )
            lock = Lock(path)
        self.release = weakref.finalize(self, _release, lock, path)


def catalog_lock(folder: Path) -> Lock:
    return named_lock(folder, "catalog", SECONDS_TO_WAIT)


def named_lock(folder: Path, name: str, seconds: float = math.inf) -> Lock:
    return Lock(f"{folder}/{LOCKS}/{name}", seconds)


def _listing_lock(folder: Path) -> Lock:
    """Keeps a listing from taking a lease that is made, but not yet locked, for a dead one."""
    return named_lock(folder, "census")


def _is_held(path: Path) -> bool:
    try:
        with Lock(path, 0):
            return False
    except TimeoutError:
        return True


def _release(lock: Lock, path: str | Path) -> None:
    if lock.release():
        with suppress(OSError):  # the next listing takes it for dead
            os.unlink(path)
