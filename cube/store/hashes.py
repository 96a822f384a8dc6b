"""The hashes by which damage to a data file is found, and a memory of those last taken."""

import errno
import hashlib
import time
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128

_SHA256_DIGITS = 64
_MOST_KEPT = 50_000


class _Hashed(NamedTuple):
    status: tuple[int, ...]
    at: float
    hash: str


_hashed: dict[Path, _Hashed] = {}


def hash_of(path: Path, method: Any = xxh3_128) -> str:
    """XXH3 keeps up with a scan, which SHA-256 would slow by half or more."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, method).hexdigest()


def current_hash(path: Path, expected: str, trusted_seconds: float) -> str | None:
    """By the method of `expected`: files from format 1 have SHA-256. None if it is missing."""
    try:
        found, now = path.stat(), time.monotonic()
        status = found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
        last = _hashed.get(path)
        if last is None or last.status != status or now - last.at >= trusted_seconds:
            if len(_hashed) >= _MOST_KEPT:
                _hashed.clear()
            method = "sha256" if len(expected) == _SHA256_DIGITS else xxh3_128
            last = _hashed[path] = _Hashed(status, now, hash_of(path, method))
        return last.hash
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:
            return "unreadable"
        raise
