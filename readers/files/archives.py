"""Unpacks compressed files and archives into temporary files, within a limit if one is set."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.scratch import ScratchFile
from streamcube.readers.errors import reading
from streamcube.readers.files.file import File
from streamcube.readers.files.limits import SizeLimit

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK(?:\x03\x04|\x05\x06|\x07\x08)",
    "tar": rb"(?s).{257}ustar(?:\x00|  \x00)",
}
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda path: pa.CompressedInputStream(pa.OSFile(str(path)), "zstd"),
}
_DAMAGE: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, NotImplementedError)
_DAMAGE += (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException)
_BLOCK_BYTES = 1 << 20
_BYTES_PER_MEMBER = 4096  # So that countless empty members are not free.
_ENCRYPTED = 1


def packing_of(file: File) -> str | None:
    """The kind of compression or archive, by the file's first bytes."""
    return next((kind for kind, own in _SIGNATURES.items() if re.match(own, file.opening)), None)


def unpacked(opener: Callable[[], Any], name: str, kind: str, limit: SizeLimit) -> ScratchFile:
    """The bytes are counted as they come, since the size that a file declares may be false."""

    def blocks() -> Iterator[bytes]:
        with reading(name, kind, *_DAMAGE), opener() as stream:
            yield from iter(partial(stream.read, _BLOCK_BYTES), b"")

    scratch = ScratchFile()
    with scratch.appending() as file:
        for block in blocks():
            limit.add(len(block), name)
            file.write(block)
    return scratch


@dataclass(frozen=True)
class Member:
    name: str
    """Only ever shown and matched: nothing is written to a path that an archive chose."""
    size: int
    open: Callable[[], Any]


@contextmanager
def members(file: File, kind: str, limit: SizeLimit) -> Iterator[list[Member]]:
    """The regular files of a "zip" or "tar" archive. Links are not followed."""
    with ExitStack() as stack:
        with reading(file.name, kind, *_DAMAGE):
            if kind == "zip":
                found = _of_zip(stack.enter_context(zipfile.ZipFile(file.stored)), file.name, limit)
            else:
                tar = stack.enter_context(tarfile.TarFile(file.stored))
                files = [entry for entry in tar if entry.isfile()]
                found = [Member(f.name, f.size, partial(tar.extractfile, f)) for f in files]
        limit.check(sum(max(each.size, _BYTES_PER_MEMBER) for each in found), file.name)
        yield found


def _of_zip(archive: zipfile.ZipFile, name: str, limit: SizeLimit) -> list[Member]:
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
    for entry in entries:
        if entry.flag_bits & _ENCRYPTED:
            raise StreamCubeError(f"{name} is encrypted. Unpack it with its password first.")
        # Python unpacks the other methods in steps of any size.
        usual = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if limit.is_set and not usual:
            raise StreamCubeError(f"Zip {name} again with the usual method, deflate.")
    return [
        Member(entry.filename.replace("\\", "/"), entry.file_size, partial(archive.open, entry))
        for entry in entries
    ]
