"""Columns, which may hold text, that one task leaves in a scratch file for others to map."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamcube.cube.store.files import Workspace


def write_columns(workspace: Workspace, columns: Mapping[str, Any]) -> Path:
    path, batch = workspace.scratch_path(".arrow"), pa.record_batch(columns)
    with pa.ipc.new_file(str(path), batch.schema) as file:
        file.write_batch(batch)
    return path


def read_columns(path: Path) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0)
