"""A bounded cache of what was decoded from immutable files.

Keys hold the file's `identity`, so an entry is never stale, and damage is found just as without it.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

from cachetools import LRUCache

from streamcube.cube.store.files import DataFile
from streamcube.cube.store.folder import Folder

T = TypeVar("T")
MOST_BYTES = 64 << 20
_BYTES_PER_ITEM = 2048  # for the objects around its arrays
_LARGEST_SHARE = 8


def identity(folder: Folder, file: DataFile) -> Hashable:
    """Of what this entry of the catalog stands for."""
    own = file.path and file_identity(folder, file), file.segment, file.held and file.held.token
    return *own, *(identity(folder, patch) for patch in file.patches)


def file_identity(folder: Folder, file: DataFile) -> Hashable:
    """Raises if the file is damaged. A restored copy counts as new, in case damage was decoded."""
    return file.hash, file.locate(folder).stat().st_ctime_ns


class Cache:
    """Forgets what was used longest ago. What it gives is shared, and must not be changed."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries = LRUCache[Hashable, tuple[Any, int]](self._most_bytes, itemgetter(1))

    @property
    def held_bytes(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        if self._admits(size := size + _BYTES_PER_ITEM):
            with self._lock:
                self._entries[key] = value, size

    def value(self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int]) -> T:
        value: T | None = self.get(key)
        if value is None:
            value = make()
            self.put(key, value, size_of(value))
        return value

    def items(
        self, key: Hashable, make: Callable[[], Iterable[T]], size_of: Callable[[T], int]
    ) -> Iterator[T]:
        """Like `value`, for a stream, which is held only for as long as it is small."""
        if (known := self.get(key)) is not None:
            yield from known
            return
        held: list[T] = []
        size = 0
        for item in make():
            size += size_of(item) + _BYTES_PER_ITEM
            held.append(item)
            if not self._admits(size):
                held.clear()
            yield item
        self.put(key, held, size)

    def _admits(self, size: int) -> bool:
        return size * _LARGEST_SHARE <= self._most_bytes


DECODED = Cache(MOST_BYTES)
if hasattr(os, "register_at_fork"):  # another thread may have held the lock
    os.register_at_fork(after_in_child=DECODED.clear)
