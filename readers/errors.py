"""The errors of reading that a caller may want to tell apart."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamcube.cube.errors import StreamCubeError


class NoHeader(StreamCubeError):
    """A text file starts with data. `header=` or `columns=` settles it."""

    def __init__(self, message: str, width: int = 0) -> None:
        super().__init__(message)
        self.width = width
        """How many cells its rows have."""


class AmbiguousDates(StreamCubeError):
    """Nothing tells whether the day or the month comes first. `dayfirst=` settles it."""


class FileTooLarge(StreamCubeError):
    """A file unpacks to more than the limit on uploads."""


@contextmanager
def reading(name: str, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turns the `errors` that a library raises for a damaged file into ours."""
    try:
        yield
    except errors as error:
        reason = getattr(error, "strerror", None) or error
        raise StreamCubeError(f"Cannot read {name} as {kind}; is it complete? {reason}") from error
