"""What a file format declares, and what its reader is given."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from streamcube.cube.batch import Tally
from streamcube.cube.names import folded
from streamcube.cube.registry import Registry
from streamcube.readers.files.file import File
from streamcube.readers.files.isolation import ChildProcesses
from streamcube.readers.files.limits import SizeLimit
from streamcube.readers.names import as_label
from streamcube.readers.options import Options
from streamcube.readers.source import Source


@dataclass(frozen=True)
class ReadRequest:
    """One ingest, of any number of files."""

    options: Options
    label_names: Collection[str]
    """The cube's labels, and the columns of a table of labels, which may be joined on any of them.

    Empty if the labels are not known yet; then whatever could be a label is one.
    """
    tally: Tally
    limit: SizeLimit = field(default_factory=SizeLimit)
    children: ChildProcesses = field(default_factory=ChildProcesses)

    def label_named(self, name: str) -> str | None:
        """The label that a column, tag or dimension of this name gives, whatever its case."""
        if not self.label_names or name in self.label_names:
            return name
        own = folded(name), folded(as_label(name))
        return next((each for each in self.label_names if folded(each) in own), None)

    def reject(self, place: str, reason: str, count: int = 1) -> None:
        self.tally.reject(reason, count, [f"{place}: {reason}"])


@dataclass(frozen=True)
class Format:
    name: str
    """What help and messages call it."""
    recognises: Callable[[File], bool]
    """Judges by the file's content: its `opening`, `opening_text` or `opening_lines`."""
    read: Callable[[File, ReadRequest], Sequence[Source]]
    """Gives the file's tables. Their times, labels and measures are found as in any other."""
    suffixes: tuple[str, ...] = ()
    """The usual ones, in lower case. A file of a folder that has one is never skipped."""
    by_lines: bool = False
    """Whether it is read line by line, through `File.open` or `File.text`.

    It can then be read straight from gzip, and from a watched folder while it still grows.
    """
    takes_text_options: bool = False
    """Whether `header`, `skip` and `separator` may be given. If not, they are refused."""
    priority: int = 0
    """The highest is asked first: 1 suits a binary signature, and general formats are below 0."""


FORMATS = Registry[Format]("streamcube.readers.formats")


def declare(format: Format) -> Format:
    return FORMATS.add(format.name, format)


def format_by_suffix(name: str) -> Format | None:
    """The format that a file's name suggests. Its content decides how it is read."""
    return next((each for each in FORMATS.values() if name.lower().endswith(each.suffixes)), None)
