"""Immutable data files: written durably, described in the catalog, checked before use."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.folder import SCRATCH, Folder, hash_of
from streamcube.cube.store.readings import Readings
from streamcube.cube.timeline.slices import slice_text
from streamcube.cube.timeline.spans import Span, subtract

Kind = Literal["readings", "synopses", "states", "tables", "events"]
SUFFIXES: dict[Kind, str] = {
    "readings": ".parquet",
    "synopses": ".parquet",
    "states": ".duckdb",
    "tables": ".duckdb",
    "events": ".parquet",
}
DERIVED: tuple[Kind, ...] = ("synopses", "states", "tables")
SEGMENT = "segment"
"""In a file that several measures share, the column that numbers their parts."""
LAST_INSPECTION = "locks/inspected"
"""Holds the time at which no derived file was damaged. Whoever finds damage removes it."""
TRUSTED_SECONDS = 60.0
"""A failing disk changes a file and not its times, so no hash is relied on for longer."""


@dataclass(frozen=True, eq=False)
class Held:
    """Readings from the tail, in the order of their commits. Later ones replace earlier ones."""

    readings: Readings
    token: bytes = field(default_factory=lambda: os.urandom(16))
    """Tells it from any other, also on a worker."""


@dataclass(frozen=True)
class DataFile:
    """The part of a file that is current. One file may be current in several spans."""

    kind: Kind
    owner: str
    """The measure of readings and synopses; otherwise the name of the table or event log."""
    path: str
    """Relative to the cube's folder. Empty if there is nothing on disk."""
    span: Span
    rows: int
    """For a chunk, with those that its patches add. For synopses, the readings summarized: an
    estimate once the span has been cut."""
    size: int
    hash: str
    measure: str = ""
    """For states: whose they are."""
    variant: int = 0
    """For states: which of the view's listed windows and accuracies they belong to. For readings:
    0, or the place of a patch over the chunk that has the same span."""
    accuracy: int | None = None
    """For synopses: the highest k that they serve, or None if they drop nothing."""
    segment: int | None = None
    """Its number in a file that several measures share."""
    share: float = 1.0
    """About how much of the file it is."""
    held: Held | None = None
    """For readings as a query sees them: those of the tail, which go over the file's own."""
    patches: tuple["DataFile", ...] = ()
    """For a chunk that is listed by its measure. Later ones replace earlier ones."""

    @property
    def is_patch(self) -> bool:
        return self.kind == "readings" and self.variant > 0

    @property
    def layers(self) -> list["DataFile"]:
        """Its rows in the catalog."""
        if not self.patches:
            return [self]
        return [replace(self, patches=()), *(replace(p, owner=self.owner) for p in self.patches)]

    @property
    def key(self) -> tuple[str, str, int]:
        return self.path, self.owner, self.span.start

    def rows_in(self, span: Span) -> int:
        part = self.span & span
        if part.empty:
            return 0
        return -(-self.rows * (part.stop - part.start) // (self.span.stop - self.span.start))

    def outside(self, spans: Iterable[Span]) -> list["DataFile"]:
        left = subtract([self.span], spans)
        return [
            replace(self, span=span, rows=rows, share=self.share * (rows + 1) / (self.rows + 1))
            for span in left
            for rows in [self.rows_in(span)]
        ]

    def locate(self, folder: Folder, seconds: float = 0) -> Path:
        """A path to open within about so many seconds, once the file is known to be as written."""
        if self._fault(folder, TRUSTED_SECONDS):
            raise DamagedFile(folder, self)
        return folder.local(self.path, seconds)

    def seems_intact(self, folder: Folder) -> bool:
        """By the last hash that this process took, however old, unless the file has changed."""
        return not self._fault(folder, float("inf"))

    def fault(self, folder: Folder) -> str | None:
        """By a hash taken now."""
        return self._fault(folder, 0)

    def _fault(self, folder: Folder, trusted_seconds: float) -> str | None:
        if not self.path:
            return None
        if (found := folder.digest(self.path, self.hash, trusted_seconds)) == self.hash:
            return None
        with suppress(OSError):  # so that the next repair, in whatever process, looks for it
            (folder.path / LAST_INSPECTION).unlink()
        return "missing" if found is None else "damaged"

    @property
    def remedy(self) -> str:
        """What can be done if the file is lost, and there is no backup."""
        if self.kind == "readings":
            period = f"cube[{self.owner!r}].sel(time={slice_text(self.span)})"
            return f"give up its readings with cube.delete({period}), and send that period again"
        if self.kind == "events":
            return f"drop the log with cube.drop({self.owner!r}), and send its events again"
        return "rebuild it with refresh(), unless its readings have expired"


@dataclass(frozen=True)
class Segment:
    """What is too small for a file of its own, and waits to share one."""

    file: DataFile
    content: Any
    weight: int
    write: Callable[[Sequence[Any], Path], None]
    """Writes such contents to one file, numbering them if there are several."""


class DamagedFile(StreamCubeError):
    def __init__(self, folder: Folder, file: DataFile) -> None:
        super().__init__(folder, file)  # as arguments, they come along from a worker
        self.folder, self.file = folder, file

    def __str__(self) -> str:
        return (
            f"The file {self.folder.address(self.file.path)} is missing or damaged. Restore it "
            f"from a backup, or {self.file.remedy}. verify() lists every such file."
        )


@dataclass(frozen=True)
class Workspace:
    """Where one job writes. Names begin with its lease, so that leftovers can be told apart."""

    folder: Folder
    lease: str

    def new_name(self, directory: str, suffix: str) -> str:
        return f"{directory}/{self.lease}-{uuid.uuid4().hex[:12]}{suffix}"

    def clear_scratch(self) -> None:
        scratch, own = self.folder.scratch, f"{SCRATCH}/{self.lease}"
        with suppress(OSError):  # what is left is an orphan, which a later writer removes
            scratch.remove(name for name in scratch.names(SCRATCH) if name.startswith(own))

    def write(
        self, kind: Kind, owner: str, span: Span, rows: int, writer: Callable[[Path], object]
    ) -> DataFile:
        """Every call makes a new file, so a task that runs twice only leaves an orphan."""
        draft = self.folder.draft(name := self.new_name(kind, SUFFIXES[kind]))
        writer(draft)
        file = DataFile(kind, owner, name, span, rows, draft.stat().st_size, hash_of(draft))
        self.keep(name)
        return file

    def keep(self, name: str) -> None:
        self.folder.keep([name])


def lease_of(name: str) -> str | None:
    """The lease under which a file was written. None if it is not one of ours."""
    lease, dash, _ = name.rpartition("/")[2].partition("-")
    return lease if dash else None


def overlapping(files: Iterable[DataFile], span: Span) -> list[DataFile]:
    return [file for file in files if file.span.start < span.stop and span.start < file.span.stop]


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Given a path, Arrow would take longer to choose a file system than to read the footer.

    A memory map would cost more in page faults than the copies that it saves.
    """
    with pa.OSFile(str(path)) as source:
        yield pq.ParquetFile(source, pre_buffer=False)
