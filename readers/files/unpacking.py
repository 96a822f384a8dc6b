"""Unpacks compressed files and archives into temporary files, within a limit if one is set."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.files.allowance import Allowance
from streamcube.readers.files.scratch import Scratch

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
        Member(entry.filename.replace("\\", "/"), entry.file_size, partial(archive.open, entry))
        for entry in entries
    ]


def _of_tar(archive: tarfile.TarFile) -> list[Member]:
    return [
        Member(entry.name, entry.size, partial(archive.extractfile, entry))
        for entry in archive
        if entry.isfile()
    ]
