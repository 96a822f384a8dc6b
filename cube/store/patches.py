"""Patches: a few readings that go over a chunk, which then need not be rewritten.

A chunk's patches shrink by half or more from one to the next, and it is rewritten once they are
half of it. So it has few, and each reading is written O(log n) times.
"""

from dataclasses import replace

from streamcube.cube.store import chunks
from streamcube.cube.store.chunks import read_chunk, write_layer
from streamcube.cube.store.files import DataFile, Segment, Workspace
from streamcube.cube.store.readings import Readings

_SHARE_TO_FOLD = 1 / 16


def takes_patch(chunk: DataFile, arriving: int) -> bool:
    """Whether so many readings in its time are too few to rewrite it for."""
    rows = chunk.rows + arriving
    return _is_large(chunk) and 2 * (_patched(chunk) + arriving) < rows <= 2 * chunks.CHUNK_ROWS


def is_worth_folding(chunk: DataFile) -> bool:
    """Whether upkeep should rewrite it with its patches. Smaller ones hardly slow a query."""
    return _patched(chunk) > chunk.rows * _SHARE_TO_FOLD


def patched(
    workspace: Workspace, chunk: DataFile, changed: Readings, added: int
) -> list[DataFile | Segment]:
    """The chunk's layers, with these readings on top. So many of them replace no other."""
    (base, *kept), parts = chunk.layers, [changed]
    while kept and (not _is_large(kept[-1]) or kept[-1].rows < 2 * sum(map(len, parts))):
        parts.insert(0, read_chunk(workspace.folder, kept.pop()))
    readings = Readings.concat(parts).last_of_each()
    patch = replace(base, rows=len(readings), variant=len(kept) + 1)
    return [replace(base, rows=base.rows + added), *kept, write_layer(workspace, patch, readings)]


def _patched(chunk: DataFile) -> int:
    return sum(patch.rows for patch in chunk.patches)


def _is_large(file: DataFile) -> bool:
    """A smaller one is rewritten in about the time that it takes to open a file."""
    return file.rows > chunks.CHUNK_ROWS // 256
