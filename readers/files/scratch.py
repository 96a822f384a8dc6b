"""Temporary files, for what cannot be read where it lies."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streamcube.cube.errors import StreamCubeError


class Scratch:
    """A temporary file that lasts as long as this object."""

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
