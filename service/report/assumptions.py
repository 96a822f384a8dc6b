"""What was guessed, and how to say otherwise."""

from collections.abc import Iterable
from dataclasses import dataclass

from streamcube.service.report.wording import listing


@dataclass(frozen=True)
class Assumption:
    text: str
    flag: str = ""
    """The flag that overrides it."""

    def __str__(self) -> str:
        return f"{self.text} ({self.flag})" if self.flag else self.text


def quoted(names: Iterable[str], most: int = 6) -> str:
    return listing([repr(name) for name in names], most)
