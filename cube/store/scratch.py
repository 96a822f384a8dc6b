"""Arrays and columns that one task leaves in a scratch file for others to map.

Each write makes a new file, so a task that runs twice, or dies, only leaves one that nobody reads.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamcube.cube.store.files import SCRATCH, Workspace


@dataclass(frozen=True)
class SharedArray:
    """Not `.npy`: NumPy parses its header with `ast`, which is not thread-safe in Python 3.11."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def write(cls, workspace: Workspace, array: np.ndarray) -> "SharedArray":
        path = workspace.scratch_path(".array")
        path.write_bytes(np.ascontiguousarray(array).data)  # `tofile` can overlook a full disk
        return cls(path, array.dtype, array.shape)

    def read(self) -> np.ndarray:
        """Writing to the result changes only this process's copy."""
        if 0 in self.shape:  # an empty file cannot be mapped
            return np.empty(self.shape, self.dtype)
        # Given a Path, NumPy would resolve it, which takes longer than the mapping.
        return np.asarray(np.memmap(str(self.path), self.dtype, "c", shape=self.shape))


def write_columns(workspace: Workspace, columns: Mapping[str, Any]) -> Path:
    """They may hold text."""
    path, batch = workspace.scratch_path(".arrow"), pa.record_batch(columns)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
    return path


def read_columns(path: Path) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0)


@contextmanager
def scratch_space(workspace: Workspace) -> Iterator[Workspace]:
    """For one part of a job. Its files go when the block ends, even those that nobody knows of."""
    own = replace(workspace, lease=f"{workspace.lease}-{uuid.uuid4().hex[:8]}")
    try:
        yield own
    finally:
        for path in (own.folder / SCRATCH).iterdir():
            if path.name.startswith(own.lease):
                path.unlink(missing_ok=True)
