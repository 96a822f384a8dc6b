"""What every reader of a format is given: the file, and what the caller wants of it."""

import codecs
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.names import folded
from streamcube.readers.files.allowance import Allowance
from streamcube.readers.files.scratch import Scratch
from streamcube.readers.files.trial import Trial
from streamcube.readers.names import as_label
from streamcube.readers.options import Options
from streamcube.readers.source import Piece, Source

_TEXT_OPTIONS = ("header", "skip", "separator")


@dataclass(frozen=True)
class Request:
    """One ingest, of any number of files."""

    options: Options
    own_labels: Collection[str]
    """Empty if the labels are not known yet; then whatever could be a label is one."""
    tally: Tally
    lookup_columns: Collection[str] = ()
    """Those of a table of labels, which may be joined on any of them."""
    allowance: Allowance = field(default_factory=Allowance)
    trial: Trial = field(default_factory=Trial)

    @cached_property
    def label_names(self) -> Collection[str]:
        return [*self.own_labels, *self.lookup_columns] if self.own_labels else []

    def label_named(self, name: str) -> str | None:
        """The label that a column, tag or dimension of this name gives, whatever its case."""
        if not self.label_names or name in self.label_names:
            return name
        own = folded(name), folded(as_label(name))
        return next((each for each in self.label_names if folded(each) in own), None)

    def reject(self, place: str, reason: str, count: int = 1) -> None:
        if count:
            self.tally.reject(reason, count)
            self.tally.example(reason, f"{place}: {reason}")

    def refuse_text_options(self, file: "File", kind: str) -> None:
        for option in _TEXT_OPTIONS:
            if getattr(self.options, option):
                raise StreamCubeError(f"{option}= is for text files, and {file.name} is {kind}.")


@dataclass(frozen=True)
class File:
    stored: Path
    """Where the bytes are."""
    path: Path
    """What the user knows it as. An archive counts as a folder of its members."""
    labels: dict[str, str]
    scratch: Scratch | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    def kept_in(self, scratch: Scratch) -> "File":
        return replace(self, stored=scratch.path, scratch=scratch)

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

    @contextmanager
    def text(self, options: Options, errors: str = "strict") -> Iterator[IO[str]]:
        with self.stored.open("rb") as file:
            encoding = encoding_of(file.read(4), options)
        try:
            with self.stored.open(encoding=encoding, errors=errors) as text:
                yield text
        except UnicodeError as error:
            raise StreamCubeError(
                f"{self.name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, "
                "or name its encoding, as in encoding='cp1252'."
            ) from error


def encoding_of(opening: bytes, options: Options) -> str:
    if options.encoding not in (None, "utf-8"):
        return str(options.encoding)
    is_wide = opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_wide else "utf-8-sig"


def chunks_of_lines(file: File, options: Options, size: int) -> Iterator[tuple[bytes, int]]:
    """Whole lines as UTF-8, with the number of the first. Bytes that are not UTF-8 stay."""
    line = 1
    with file.text(options, errors="surrogateescape") as text:
        while chunk := text.read(size) + text.readline():
            yield chunk.encode(errors="surrogateescape"), line
            line += chunk.count("\n")
