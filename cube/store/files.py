"""Immutable data files: written durably, described in the catalog, checked before use."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.spans import Span, subtract

Kind = Literal["readings", "synopses", "states", "tables", "events"]
SUFFIXES: dict[Kind, str] = {
    "readings": ".parquet",
    "synopses": ".parquet",
    "states": ".duckdb",
    "tables": ".duckdb",
    "events": ".parquet",
}
SCRATCH = "scratch"


@dataclass(frozen=True)
class DataFile:
    """The part of a file that is current. One file may be current in several spans."""

    kind: Kind
    owner: str
    """The measure of readings and synopses; otherwise the name of the table or event log."""
    path: str
    """Relative to the cube's folder."""
    span: Span
    rows: int
    """For synopses, the readings summarized. An estimate once the span has been cut."""
    size: int
    sha256: str
    measure: str = ""
    """For states: whose they are."""
    variant: int = 0
    """For states: which of the view's listed windows and accuracies they belong to."""
    accuracy: int | None = None
    """For synopses: the highest k that they serve, or None if they drop nothing."""

    def rows_in(self, span: Span) -> int:
        part = self.span & span
        if part.empty:
            return 0
        return -(-self.rows * (part.stop - part.start) // (self.span.stop - self.span.start))

    def outside(self, spans: Iterable[Span]) -> list["DataFile"]:
        left = subtract([self.span], spans)
        return [replace(self, span=span, rows=self.rows_in(span)) for span in left]

    def locate(self, folder: Path) -> Path:
        """The file's full path. It is hashed when this process first sees it, or it changes."""
        path = folder / self.path
        try:
            status = path.stat()
            intact = _remembered_hash(path, status.st_size, status.st_ctime_ns) == self.sha256
        except FileNotFoundError:
            intact = False
        if not intact:
            raise StreamCubeError(
                f"The file {path} is missing or damaged. "
                "Restore it from a copy; verify() lists every such file."
            )
        return path

    def fault(self, folder: Path) -> str | None:
        try:
            return None if _hash(folder / self.path) == self.sha256 else "damaged"
        except FileNotFoundError:
            return "missing"


@dataclass(frozen=True)
class Workspace:
    """Where one job writes. Names begin with its lease, so that leftovers can be told apart."""

    folder: Path
    lease: str

    def scratch_path(self, suffix: str) -> Path:
        """A new name for a file that is removed when the job ends."""
        return self.folder / SCRATCH / f"{self.lease}-{uuid.uuid4().hex[:12]}{suffix}"

    def write(
        self, kind: Kind, owner: str, span: Span, rows: int, writer: Callable[[Path], object]
    ) -> DataFile:
        """Every call makes a new file, so a task that runs twice only leaves an orphan."""
        draft = self.scratch_path(SUFFIXES[kind])
        writer(draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        size, sha256 = draft.stat().st_size, _hash(draft)
        draft.rename(self.folder / kind / draft.name)
        sync_folder(self.folder / kind)
        return DataFile(kind, owner, f"{kind}/{draft.name}", span, rows, size, sha256)


def lease_of(path: Path) -> str:
    return path.name.partition("-")[0]


def overlapping(files: Iterable[DataFile], span: Span) -> list[DataFile]:
    return [file for file in files if file.span.start < span.stop and span.start < file.span.stop]


def sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=65_536)
def _remembered_hash(path: Path, size: int, changed_at: int) -> str:
    return _hash(path)
