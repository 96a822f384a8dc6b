"""Reads a text file, in gzip or not, as chunks of whole UTF-8 lines that end in "\\n"."""

import codecs
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from streamcube.cube.errors import StreamCubeError

_GZIP = b"\x1f\x8b"
_OPENING_BYTES = 256
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Western words have few accents in a row, and Windows-1252 leaves five bytes unused.
_ANOTHER_SCRIPT = re.compile(rb"[\xa1-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")
_DECOMPOSED = re.compile(".[\u0300-\u036f\u1160-\u11ff\u3099\u309a]+")


@dataclass
class TextFile:
    path: Path
    name: str
    """What messages call it."""
    encoding: str | None
    fell_back: bool = False
    """Whether some line was not UTF-8, and was read as Windows-1252."""

    def chunks(self, size: int) -> Iterator[tuple[bytes, float]]:
        """Chunks of about `size` bytes, each with the share of the file that it completes."""
        try:
            total = max(1, self.path.stat().st_size)
            with self.path.open("rb") as raw:
                file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
                encoding = self._encoding(file.read(_OPENING_BYTES))
                file.seek(0)
                blocks: Iterable[bytes] = iter(lambda: file.read(size), b"")
                if encoding:
                    blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding))
                for chunk in _whole_lines(blocks):
                    yield self._tidied(chunk), min(1.0, raw.tell() / total)
        except UnicodeError as error:
            raise StreamCubeError(
                f"Cannot decode {self.name}; is it complete, and is encoding= right? {error}"
            ) from error
        except (OSError, EOFError, zlib.error) as error:
            raise StreamCubeError(f"Cannot read {self.name}; is it complete? {error}") from error

    def _encoding(self, opening: bytes) -> str | None:
        """None for UTF-8, which may yet turn out to be Windows-1252."""
        for mark, encoding in _MARKS.items():
            if opening.startswith(mark):
                return encoding
        if self.encoding or opening.startswith(codecs.BOM_UTF8):
            return None if opening.startswith(codecs.BOM_UTF8) else self.encoding
        even, odd = opening[::2].count(0), opening[1::2].count(0)
        if abs(even - odd) > len(opening) / 4:
            return "utf-16-be" if even > odd else "utf-16-le"
        return None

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
        try:
            return chunk.decode()
        except UnicodeDecodeError:
            if chunk.count(b"\n") > 1 and not chunk.decode(errors="ignore").isascii():
                return "".join(map(self._decoded, chunk.splitlines(keepends=True)))
        if found := _ANOTHER_SCRIPT.search(chunk):
            raise StreamCubeError(
                f"{self.name} is neither UTF-8 nor Western European text, as {found[0]!r} shows. "
                "If it is a text file, name its encoding, such as encoding='cp1251'."
            )
        self.fell_back = True
        return chunk.decode("cp1252")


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
