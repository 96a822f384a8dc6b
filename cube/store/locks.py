"""File locks that are quick to take. A query takes four, and `FileLock` needs 0.2 ms for each."""

import math
import os
import time

from filelock import lock_descriptor, unlock_descriptor

_POLL_SECONDS = 0.001
_descriptors: dict["Lock", int] = {}


class Lock:
    """Taken as it is made, within so many `seconds`, or else it raises TimeoutError."""

    def __init__(self, path: str | os.PathLike[str], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        _descriptors[self] = descriptor = os.open(path, flags, 0o666)
        try:
            while not lock_descriptor(descriptor, blocking=False):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"another process holds the lock {path}")
                time.sleep(_POLL_SECONDS)
        except BaseException:
            os.close(_descriptors.pop(self))
            raise

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> bool:
        """Whether this process held it."""
        if (descriptor := _descriptors.pop(self, None)) is None:
            return False
        try:
            unlock_descriptor(descriptor)  # a program that is just starting may share it
        finally:
            os.close(descriptor)
        return True


def _leave_to_parent() -> None:
    """A forked child must neither release its parent's locks, nor keep them if that dies."""
    while _descriptors:
        os.close(_descriptors.popitem()[1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
