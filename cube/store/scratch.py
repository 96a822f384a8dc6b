"""Scratch space: arrays and columns that one task leaves in a file for other tasks to map.

Each write makes a new file, so a task that runs twice, or dies, only leaves one that nobody reads.
"""

import math
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from filelock import FileLock
from numpy.typing import DTypeLike

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.files import SCRATCH, Workspace

_MOST_SECONDS_TO_WAIT = 600


@dataclass(frozen=True, eq=False)
class SharedArray:
    """A small, picklable handle to an array in a scratch file, or else to one in memory.

    The file is no `.npy`, whose header NumPy parses with `ast`: that is not thread-safe in 3.11.
    """

    source: Path | np.ndarray
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def write(cls, workspace: Workspace | None, array: np.ndarray) -> "SharedArray":
        """Without a workspace the array stays in memory, for work that is all in one task."""
        array = np.ascontiguousarray(array)
        if workspace is None:
            return cls(array, array.dtype, array.shape)
        path = workspace.scratch_path(".array")
        path.write_bytes(array.data)  # `tofile` can overlook a full disk
        return cls(path, array.dtype, array.shape)

    @classmethod
    def allocate(
        cls, workspace: Workspace, shape: tuple[int, ...], dtype: DTypeLike
    ) -> "SharedArray":
        """An array of zeros, which tasks fill with `write_rows`."""
        path, dtype = workspace.scratch_path(".array"), np.dtype(dtype)
        with path.open("xb") as file:
            file.truncate(math.prod(shape) * dtype.itemsize)
        return cls(path, dtype, shape)

    def write_rows(self, first: int, rows: np.ndarray) -> None:
        """Writers take turns, since a network file system may lose what two write at once."""
        assert isinstance(self.source, Path)
        turn = FileLock(f"{self.source}.lock", _MOST_SECONDS_TO_WAIT, poll_interval=0.001)
        with turn, self.source.open("r+b") as file:
            file.seek(first * math.prod(self.shape[1:]) * self.dtype.itemsize)
            file.write(np.ascontiguousarray(rows, self.dtype).data)

    def read(self) -> np.ndarray:
        """Map the file. Writing to the result changes only this process's copy."""
        if isinstance(self.source, np.ndarray):
            return self.source
        if 0 in self.shape:  # an empty file cannot be mapped
            return np.empty(self.shape, self.dtype)
        # Given a Path, NumPy would resolve it, which takes longer than the mapping.
        return np.asarray(np.memmap(str(self.source), self.dtype, "c", shape=self.shape))

    def remove(self) -> None:
        """Free the file before its job ends."""
        if isinstance(self.source, Path):
            self.source.unlink(missing_ok=True)


def write_columns(workspace: Workspace, columns: Mapping[str, Any]) -> Path:
    """Write columns of any Arrow type to a scratch file."""
    path, batch = workspace.scratch_path(".arrow"), pa.record_batch(columns)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
    return path


def read_columns(path: Path) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0)


@contextmanager
def scratch_space(workspace: Workspace) -> Iterator[Workspace]:
    """A workspace for one part of a job, all of whose files go when the block ends.

    If the cube's folder cannot be written, it is a temporary folder that only this host sees.
    """
    if not workspace.lease:
        with tempfile.TemporaryDirectory(prefix="streamcube-") as folder:
            Path(folder, SCRATCH).mkdir()
            yield Workspace(Path(folder), "part")
        return
    own = replace(workspace, lease=f"{workspace.lease}-{uuid.uuid4().hex[:8]}")
    try:
        yield own
    finally:
        own.clear_scratch()


class ScratchFile:
    """A temporary file that lasts as long as this object, for work that has no cube yet."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="streamcube-")
        os.close(descriptor)
        self.path = Path(name)
        weakref.finalize(self, _remove, name)

    @contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("ab") as file:
                yield file
        except OSError as error:
            raise StreamCubeError(
                f"Cannot write a temporary file in {self.path.parent}: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder."
            ) from error


def _remove(name: str) -> None:
    with suppress(OSError):
        os.unlink(name)
