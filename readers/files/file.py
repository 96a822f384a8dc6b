"""A file as the reader of a format sees it: its bytes, its text, and what the user calls it."""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.scratch import ScratchFile
from streamcube.readers.errors import reading
from streamcube.readers.files.decoding import unicode_encoding
from streamcube.readers.source import Piece, Source

OPENING_BYTES = 1 << 16
_OPENING_LINES = 20
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1e]")
_MOST_CONTROL_SHARE = 0.03


@dataclass(frozen=True)
class File:
    stored: Path
    """Where the bytes are."""
    path: Path
    """What the user knows it as. An archive counts as a folder of its members."""
    labels: dict[str, str]
    given_encoding: str | None = None
    is_gzipped: bool = False
    """Whether `stored` is still packed, as it may be for a format that is read by lines."""
    scratch: ScratchFile | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Its bytes, as a binary file."""
        try:
            stored = self.stored.open("rb")
        except OSError as error:
            raise StreamCubeError(f"Cannot read {self.name}: {error.strerror}.") from error
        with stored, reading(self.name, "gzip", gzip.BadGzipFile, EOFError, zlib.error):
            yield gzip.GzipFile(fileobj=stored) if self.is_gzipped else stored

    @contextmanager
    def text(self, errors: str = "strict") -> Iterator[IO[str]]:
        try:
            with self.open() as file, io.TextIOWrapper(file, self.encoding, errors) as text:
                yield text
        except UnicodeError as error:
            raise StreamCubeError(
                f"{self.name} is not {self.encoding.removesuffix('-sig')} text. Save it as UTF-8, "
                "or name its encoding, as in encoding='cp1252'."
            ) from error

    def chunks_of_lines(self, size: int) -> Iterator[tuple[bytes, int]]:
        """Whole lines as UTF-8, with the number of the first. Bytes that are not UTF-8 stay."""
        line = 1
        with self.text(errors="surrogateescape") as text:
            while chunk := text.read(size) + text.readline():
                yield chunk.encode(errors="surrogateescape"), line
                line += chunk.count("\n")

    @cached_property
    def opening(self) -> bytes:
        """Its first bytes."""
        with self.open() as file:
            return file.read(OPENING_BYTES)

    @cached_property
    def encoding(self) -> str:
        return unicode_encoding(self.opening, self.given_encoding)

    @cached_property
    def opening_text(self) -> str | None:
        """Its first characters, from the first that is no space. None if it is no text."""
        text = self.opening.decode(self.encoding, errors="replace").lstrip()
        is_binary = len(_CONTROL.findall(text)) > _MOST_CONTROL_SHARE * len(text)
        return None if is_binary or (text and not text.strip("\0")) else text

    @cached_property
    def opening_lines(self) -> list[str]:
        return (self.opening_text or "").splitlines()[:_OPENING_LINES]

    def kept_in(self, scratch: ScratchFile) -> "File":
        return replace(self, stored=scratch.path, is_gzipped=False, scratch=scratch)

    def part(self, name: str) -> "File":
        steps = [step for step in name.split("/") if step not in ("", ".", "..")]
        return replace(self, path=self.path.joinpath(*steps))

    def owning(self, source: Source) -> Source:
        """The source with this file's path and labels. It keeps a temporary file alive."""

        def pieces(typed: Collection[int], _kept: File = self) -> Iterator[Piece]:
            yield from source.pieces(typed)

        return replace(source, pieces=pieces, path=self.path, path_labels=self.labels)

    def failed_query(self, message: object) -> StreamCubeError:
        return StreamCubeError(
            f"{self.name} holds an error in place of data: {str(message)[:300]!r}. "
            "Put the query right and export again."
        )
