"""How work is handed to whatever runs it."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class Executor(Protocol):
    def run(
        self, tasks: Sequence[Callable[[], T]], label: str, *, work: int, share: float = 1.0
    ) -> list[T]:
        """Run picklable tasks, any of them perhaps twice, and return their results in order.

        `work` is roughly how many readings they handle in all, and `share` how much of what is
        left of the job they are.
        """

    def keeps_here(self, work: int) -> bool:
        """Whether tasks of so much work would now run unpickled, and need no scratch files."""

    def report(self, label: str, done: float) -> None:
        """Show how far work outside any task has come, from 0 to 1."""


class InPlace:
    """Runs tasks one after another, for work that is itself inside a task."""

    def run(
        self, tasks: Sequence[Callable[[], T]], label: str, *, work: int, share: float = 1.0
    ) -> list[T]:
        return [task() for task in tasks]

    def keeps_here(self, work: int) -> bool:
        return True

    def report(self, label: str, done: float) -> None:
        """The enclosing job shows progress by whole tasks."""
