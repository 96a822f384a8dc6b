"""Reads a text file, compressed or not, as chunks of whole UTF-8 lines that end in "\\n"."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from streamcube.cube.errors import StreamCubeError

_GZIP = b"\x1f\x8b"


def chunks_of(path: Path, size: int) -> Iterator[tuple[bytes, float]]:
    """Chunks of about `size` bytes, each with the share of the file that it completes."""
    try:
        total = max(1, path.stat().st_size)
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            rest = _without_mark(file.read(len(codecs.BOM_UTF8)), path)
            while read := file.read(size):
                # A "\r" at the very end may be half of a line end.
                end = read.rfind(b"\n") + 1 or read.rfind(b"\r", 0, -1) + 1
                if not end:
                    rest += read
                    continue
                chunk, rest = b"".join([rest, memoryview(read)[:end]]), read[end:]
                del read
                yield _plain_ends(chunk), min(1.0, raw.tell() / total)
            if rest:
                yield _plain_ends(rest).removesuffix(b"\n") + b"\n", 1.0
    except (OSError, EOFError, zlib.error) as error:
        raise StreamCubeError(f"Cannot read {path}; is it complete? {error}") from error


def decoded(chunk: bytes, path: Path, first_line: int) -> str:
    try:
        return chunk.decode()
    except UnicodeDecodeError as error:
        line = first_line + chunk.count(b"\n", 0, error.start)
        raise StreamCubeError(
            f"In {path}, line {line} is not UTF-8 text. Save the file as UTF-8."
        ) from error


def _without_mark(opening: bytes, path: Path) -> bytes:
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in opening:
        raise StreamCubeError(f"{path} is UTF-16, or no text at all. Save it as UTF-8.")
    return opening.removeprefix(codecs.BOM_UTF8)


def _plain_ends(chunk: bytes) -> bytes:
    if b"\r" not in chunk:
        return chunk
    return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
