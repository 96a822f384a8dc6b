"""The scratch files through which the tasks that build an index exchange arrays and names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import SharedArray, SharedFile, read_columns, write_columns
from streamcube.reduction.arrays import read_only
from streamcube.reduction.compiling import entry

_ALIGNMENT = 1 << 14
"""In rows. No two writers may share a page, which a network file system sends whole."""


def write_shards(
    workspace: Workspace, arrays: Mapping[str, tuple[np.ndarray, np.ndarray | pa.Array]]
) -> SharedFile:
    """Write one task's named arrays. Each comes after the offsets at which its shards begin."""
    lists = {name: pa.LargeListArray.from_arrays(*cut) for name, cut in arrays.items()}
    return write_columns(workspace, lists)


def read_shard(file: SharedFile, shard: int) -> dict[str, pa.Array]:
    batch = read_columns(file)
    return {name: batch[name][shard].values for name in batch.schema.names}


@dataclass(frozen=True)
class ShardedArray:
    """One array, of which each shard's task writes a region."""

    array: SharedArray
    starts: np.ndarray

    @classmethod
    def create(
        cls, workspace: Workspace, rows: np.ndarray, dtype: DTypeLike, *columns: int
    ) -> "ShardedArray":
        """Every region has room for a row more than was asked for."""
        room = (rows // _ALIGNMENT + 1) * _ALIGNMENT
        array = SharedArray.allocate(workspace, (int(room.sum()), *columns), dtype)
        return cls(array, room.cumsum() - room)

    def write(self, shard: int, values: np.ndarray) -> None:
        """A task that runs twice writes the same bytes again."""
        self.array.write_rows(int(self.starts[shard]), values)


@dataclass(frozen=True)
class ShardedNames:
    """The names of streams or items, in a file for each shard."""

    files: list[SharedFile]
    starts: np.ndarray
    """The code of each file's first name."""

    def codes(self) -> np.ndarray:
        counts = (len(read_columns(file)) for file in self.files)
        runs = zip(self.starts, counts, strict=True)
        return np.concatenate([np.arange(start, start + count) for start, count in runs])

    def take(self, codes: np.ndarray) -> pa.Array:
        """The names of some ascending codes."""
        shares = np.split(codes, np.searchsorted(codes, self.starts[1:]))
        found = [
            read_columns(file)["names"].take(own - start)
            for file, start, own in zip(self.files, self.starts, shares, strict=True)
            if len(own)
        ]
        return pa.concat_arrays([pa.array([], pa.string()), *found])


Names: TypeAlias = pa.Array | ShardedNames


def ranks_of(names: Names) -> np.ndarray:
    """By code, each name's place in dictionary order, from 1. A code without a name has 0."""
    codes = names.codes() if isinstance(names, ShardedNames) else np.arange(len(names))
    ranks = np.zeros(codes.max(initial=0) + 1, np.int32)
    ranks[codes[pc.sort_indices(names.take(codes)).to_numpy()]] = np.arange(1, len(codes) + 1)
    return ranks


def shards_of(names: pa.Array, shards: int) -> np.ndarray:
    """Each name's shard, as uint8, by a hash that is the same in every process."""
    found = np.zeros(len(names), np.uint8)
    if len(names):
        _, ends, text = names.cast(pa.string()).buffers()
        ends = np.frombuffer(ends, np.int32, len(names) + 1, 4 * names.offset)
        _hash(read_only(ends), read_only(np.frombuffer(text or b"", np.uint8)), shards, found)
    return found


@entry
def _hash(ends: np.ndarray, text: np.ndarray, shards: int, found: np.ndarray) -> None:
    for name in range(len(found)):
        mixed = np.uint64(0)
        for at in range(ends[name], ends[name + 1]):
            mixed = (mixed + np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        found[name] = (mixed >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)
