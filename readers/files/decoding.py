"""Finds the encoding of text, and reads it as chunks of whole UTF-8 lines that end in "\\n"."""

import codecs
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.errors import reading

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAMPLE_BYTES = 1024
_DECOMPOSED = re.compile(".[\u0300-\u036f\u1160-\u11ff\u3099\u309a]+")


def _detect(sample: bytes, candidates: list[str]) -> str | None:
    """None if no candidate makes sense of it. Given all encodings, the library misreads tables."""
    from charset_normalizer import from_bytes

    matches = from_bytes(sample[:_SAMPLE_BYTES], cp_isolation=candidates, chunk_size=_SAMPLE_BYTES)
    return best.encoding if (best := matches.best()) else None


def unicode_encoding(opening: bytes, given: str | None) -> str:
    """UTF-8, unless another is given or the file starts as only UTF-16 and UTF-32 do."""
    if opening.startswith((b"\xff\xfe", b"\xfe\xff")) or (not given and b"\0" in opening[:4]):
        given = _detect(opening[: len(opening) // 4 * 4], _UNICODE) or given
    is_utf8 = given in (None, "utf-8", "utf_8") or opening.startswith(b"\xef\xbb\xbf")
    return "utf-8-sig" if is_utf8 else str(given)


@dataclass
class TextFile:
    name: str
    """What messages call it."""
    open: Callable[[], AbstractContextManager[Any]]
    encoding: str
    detected: str | None = None
    """The encoding of its lines that are not UTF-8, once one has been met."""

    def chunks(self, size: int) -> Iterator[tuple[bytes, float]]:
        """Chunks of about `size` bytes, each with the share of the file that it completes."""
        with self.open() as file, reading(self.name, "text", UnicodeError, OSError):
            total = max(1, os.fstat(file.fileno()).st_size)
            blocks: Iterable[bytes] = iter(lambda: file.read(size), b"")
            if self.encoding != "utf-8-sig":
                blocks = (text.encode() for text in codecs.iterdecode(blocks, self.encoding))
            for chunk in _whole_lines(blocks):
                yield self._tidied(chunk), min(1.0, os.lseek(file.fileno(), 0, os.SEEK_CUR) / total)

    def _tidied(self, chunk: bytes) -> bytes:
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n")
            if b"\r" in chunk:
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        # Padding, and the end-of-file mark of DOS.
        for filler in (b"\0", b"\x1a"):
            if filler in chunk:
                chunk = chunk.replace(filler, b" ")
        if chunk.isascii():
            return chunk
        text = self._decoded(chunk.replace(codecs.BOM_UTF8, b""))
        if not unicodedata.is_normalized("NFC", text):
            text = _DECOMPOSED.sub(lambda found: unicodedata.normalize("NFC", found[0]), text)
        return text.encode()

    def _decoded(self, chunk: bytes) -> str:
        """The first accent may come after a million lines, so only then is the encoding asked."""
        try:
            return chunk.decode()
        except UnicodeDecodeError as error:
            self.detected = self.detected or _detect(chunk[max(0, error.start - 16) :], ["cp1252"])
        return "".join(map(self._decoded_line, chunk.splitlines(keepends=True)))

    def _decoded_line(self, line: bytes) -> str:
        """Programs that append to one log may each write another encoding."""
        with suppress(UnicodeDecodeError):
            return line.decode()
        try:
            return line.decode(self.detected or "utf-8")
        except UnicodeDecodeError as error:
            raise StreamCubeError(
                f"{self.name} is not UTF-8, nor plainly Western European text, as "
                f"{error.object[error.start :][:12]!r} shows. If it is a text file, name its "
                "encoding, such as encoding='cp1252' or 'cp1251'."
            ) from None


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest: list[bytes] = []
    for block in blocks:
        # A "\r" at the very end may be part of a longer line end.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, len(block.rstrip(b"\r"))) + 1
        if end:
            yield b"".join([*rest, memoryview(block)[:end]])
            rest = []
        rest.append(block[end:])
    if last := b"".join(rest):
        yield last + b"\n"
