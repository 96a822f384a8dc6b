"""The errors of reading that a caller may want to tell apart."""

from streamcube.cube.errors import StreamCubeError


class NoHeader(StreamCubeError):
    """A text file starts with data. `header=` or `columns=` settles it."""

    def __init__(self, message: str, width: int = 0) -> None:
        super().__init__(message)
        self.width = width
        """How many cells its rows have."""


class AmbiguousDates(StreamCubeError):
    """Nothing tells whether the day or the month comes first. `dayfirst=` settles it."""
