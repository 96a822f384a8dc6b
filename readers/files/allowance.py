"""Bounds what a stranger's files may unpack to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from streamcube.cube.errors import StreamCubeError

BYTES_PER_CELL = 8
"""The least that a cell counts for, however well it is packed."""

_limit: ContextVar[int | None] = ContextVar("unpacked_bytes", default=None)


class TooLarge(StreamCubeError):
    """A file unpacks to more than `at_most` allows."""


@contextmanager
def at_most(size: int) -> Iterator[None]:
    """Treats the files read in this context as a stranger's.

    Those of one ingest may unpack to `size` bytes in all, and may not refer to other files.
    """
    token = _limit.set(size)
    try:
        yield
    finally:
        _limit.reset(token)


class Allowance:
    """What one ingest may still unpack."""

    def __init__(self) -> None:
        self.limit = _limit.get()
        self._spent = 0

    @property
    def is_bounded(self) -> bool:
        return self.limit is not None

    def spend(self, size: int, name: str) -> None:
        self._spent += max(0, size)
        self.check(self._spent, name)

    def check(self, size: int, name: str) -> None:
        if self.limit is not None and size > self.limit:
            raise TooLarge(
                f"{name} unpacks to more than the limit of {self.limit:,} bytes. "
                "Send it in smaller parts."
            )
