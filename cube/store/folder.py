"""Where data files and scratch files lie: the cube's own folder, unless it has a `bucket`."""

import errno
import hashlib
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from xxhash import xxh3_128

CATALOG = "catalog.sqlite"
SCRATCH = "scratch"
_SHA256_DIGITS = 64
_MOST_HASHES_KEPT = 50_000
_MOST_SECONDS_TO_WAIT = 600
_hashed: dict[Path, tuple[tuple[int, ...], float, str]] = {}
"""For each file: its status when it was last hashed, the time of that, and the hash."""


@dataclass(frozen=True)
class Folder:
    """A file's name is its directory and its own name, as in "readings/1f-2e.parquet"."""

    path: Path
    """Of the cube, with its catalog."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def scratch(self) -> "Folder":
        """Where tasks leave files for each other."""
        return self

    def for_other_hosts(self) -> "Folder":
        """As a job uses it whose workers may be anywhere."""
        return self

    @contextmanager
    def taking(self) -> Iterator[None]:
        """Take it for a new cube, and give it back if the block raises."""
        yield

    def is_reachable(self) -> bool:
        return (self.path / CATALOG).exists()

    def check_owned(self) -> None:
        """Raise unless this cube's catalog is the one that decides which files stay."""

    def address(self, name: str) -> str:
        """For messages."""
        return str(self.path / name)

    def local(self, name: str, seconds: float = 0) -> Path:
        """Where this process can open a file: now, and for so many seconds."""
        return self.path / name

    def digest(self, name: str, expected: str, trusted_seconds: float) -> str | None:
        """A file's hash, or one that was taken so recently. None if it is missing."""
        return current_hash(self.path / name, expected, trusted_seconds)

    def untouched(self, sizes: Mapping[str, int], since: int) -> set[str]:
        """The files that have these sizes, and have not changed since a time in nanoseconds."""
        found = set()
        for name, size in sizes.items():
            with suppress(OSError):
                status = (self.path / name).stat()
                if status.st_size == size and max(status.st_mtime_ns, status.st_ctime_ns) < since:
                    found.add(name)
        return found

    def names(self, directory: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            return [f"{directory}/{name}" for name in os.listdir(f"{self.path}/{directory}")]
        return []

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def draft(self, name: str) -> Path:
        """Where to write a new file, before it is kept or shared."""
        return self.path / SCRATCH / name.rpartition("/")[2]

    def keep(self, names: Sequence[str]) -> None:
        """Give drafts their places, durably. For many, a file system commits about once."""
        for name in names:
            sync_file(self.draft(name))
        for name in names:
            self.draft(name).rename(self.path / name)
        for directory in {(self.path / name).parent for name in names}:
            sync_folder(directory)

    def share(self, name: str) -> None:
        """Let other tasks see the draft of a scratch file."""

    def allocate(self, name: str, size: int) -> None:
        """Begin a scratch file of zeros, which tasks fill with `write_at`."""
        with (self.path / name).open("xb") as file:
            file.truncate(size)

    def write_at(self, name: str, offset: int, data: memoryview) -> None:
        """Writers take turns, since a network file system may lose what two write at once."""
        path = self.path / name
        turn = FileLock(f"{path}.lock", _MOST_SECONDS_TO_WAIT, poll_interval=0.001)
        with turn, path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def assembled(self, name: str, size: int) -> Path:
        """`local` for an allocated file, once all of it has been written."""
        return self.path / name


def hash_of(path: Path, method: Any = xxh3_128) -> str:
    """XXH3 keeps up with a scan, which SHA-256 would slow by half or more."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, method).hexdigest()


def current_hash(path: Path, expected: str, trusted_seconds: float) -> str | None:
    """By the method of `expected`: files from format 1 have SHA-256. None if it is missing."""
    try:
        found, now = path.stat(), time.monotonic()
        status = found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
        last_status, last_time, digest = _hashed.get(path, ((), 0.0, ""))
        if last_status != status or now - last_time >= trusted_seconds:
            if len(_hashed) >= _MOST_HASHES_KEPT:
                _hashed.clear()
            digest = hash_of(path, "sha256" if len(expected) == _SHA256_DIGITS else xxh3_128)
            _hashed[path] = status, now, digest
        return digest
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:
            return "unreadable"
        raise


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        _sync(file.fileno())


def sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as on a share
                raise
