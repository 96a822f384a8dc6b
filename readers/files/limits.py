"""Limits what uploaded files may unpack to."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from streamcube.cube.threads import setting
from streamcube.readers.errors import FileTooLarge

BYTES_PER_CELL = 8
"""The least that a cell counts for, however well it is packed."""

_limit: ContextVar[int | None] = ContextVar("unpacked_bytes", default=None)


def at_most(size: int) -> AbstractContextManager[int]:
    """Treats the files read in this context as uploads.

    Those of one ingest may unpack to `size` bytes in all, and may not refer to other files.
    """
    return setting(_limit, size)


class SizeLimit:
    """What one ingest may still unpack."""

    def __init__(self) -> None:
        self.bytes = _limit.get()
        self._used = 0

    @property
    def is_set(self) -> bool:
        return self.bytes is not None

    def add(self, size: int, name: str) -> None:
        self._used += max(0, size)
        self.check(self._used, name)

    def check(self, size: int, name: str) -> None:
        if self.bytes is not None and size > self.bytes:
            raise FileTooLarge(
                f"{name} unpacks to more than the limit of {self.bytes:,} bytes. "
                "Send it in smaller parts."
            )
