"""Unpacks compressed files and archives into temporary files, within a limit if one is set."""

import bz2
import gzip
import lzma
import os
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda path: pa.CompressedInputStream(pa.OSFile(str(path)), "zstd"),
}
_DAMAGE = (OSError, EOFError, ValueError, NotImplementedError, zlib.error, lzma.LZMAError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, pa.ArrowException)
_BLOCK_BYTES = 1 << 20
_BYTES_PER_MEMBER = 4096  # So that countless empty members are not free.
_ENCRYPTED = 1

_limit: ContextVar[int | None] = ContextVar("unpacked_bytes", default=None)


class TooLarge(StreamCubeError):
    """A file unpacks to more than `at_most` allows."""


@contextmanager
def at_most(size: int) -> Iterator[None]:
    """Treats the files read in this context as a stranger's.

    Those of one ingest may unpack to `size` bytes in all, and may not refer to other files.
    """
    token = _limit.set(size)
    try:
        yield
    finally:
        _limit.reset(token)


class Allowance:
    """What one ingest may still unpack."""

    def __init__(self) -> None:
        self.limit = _limit.get()
        self._spent = 0

    @property
    def is_bounded(self) -> bool:
        return self.limit is not None

    def spend(self, size: int, name: str) -> None:
        self._spent += max(0, size)
        self.check(self._spent, name)

    def check(self, size: int, name: str) -> None:
        if self.limit is not None and size > self.limit:
            raise TooLarge(
                f"{name} unpacks to more than the limit of {self.limit:,} bytes. "
                "Send it in smaller parts."
            )


class Scratch:
    """A temporary file that lasts as long as this object."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="streamcube-")
        os.close(descriptor)
        self.path = Path(name)
        weakref.finalize(self, _remove, name)

    @contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("ab") as file:
                yield file
        except OSError as error:
            raise StreamCubeError(
                f"Cannot write a temporary file in {self.path.parent}: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder."
            ) from error


def _remove(name: str) -> None:
    with suppress(OSError):
        os.unlink(name)


@contextmanager
def intact(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_DAMAGED_ARCHIVE) as error:
        raise StreamCubeError(f"Cannot read {name} as {kind}; is it complete? {error}") from error


def unpacked(opener: Callable[[], Any], name: str, kind: str, allowance: Allowance) -> Scratch:
    """The bytes are counted as they come, since the size that a file declares may be false."""
    scratch = Scratch()
    with intact(name, kind), opener() as stream, scratch.appending() as file:
        while True:
            with intact(name, kind):
                block = stream.read(_BLOCK_BYTES)
            if not block:
                return scratch
            allowance.spend(len(block), name)
            file.write(block)


@dataclass(frozen=True)
class Member:
    name: str
    """Only ever shown and matched: nothing is written to a path that an archive chose."""
    size: int
    open: Callable[[], Any]


@contextmanager
def members(path: Path, name: str, kind: str, allowance: Allowance) -> Iterator[list[Member]]:
    """The regular files of a "zip" or "tar" archive. Links are not followed."""
    with intact(name, kind):
        archive: Any = zipfile.ZipFile(path) if kind == "zip" else tarfile.TarFile(path)
    with archive:
        with intact(name, kind):
            found = _of_zip(archive, name, allowance) if kind == "zip" else _of_tar(archive)
        allowance.check(sum(max(each.size, _BYTES_PER_MEMBER) for each in found), name)
        yield found


def _of_zip(archive: zipfile.ZipFile, name: str, allowance: Allowance) -> list[Member]:
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
    for entry in entries:
        if entry.flag_bits & _ENCRYPTED:
            raise StreamCubeError(f"{name} is encrypted. Unpack it with its password first.")
        # Python unpacks the other methods in steps of any size.
        usual = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if allowance.is_bounded and not usual:
            raise StreamCubeError(f"Zip {name} again with the usual method, deflate.")
    return [
        Member(entry.filename.replace("\\", "/"), entry.file_size, _bound(archive.open, entry))
        for entry in entries
    ]


def _of_tar(archive: tarfile.TarFile) -> list[Member]:
    return [
        Member(entry.name, entry.size, _bound(archive.extractfile, entry))
        for entry in archive
        if entry.isfile()
    ]


def _bound(opener: Callable[[Any], Any], entry: Any) -> Callable[[], Any]:
    return lambda: opener(entry)
