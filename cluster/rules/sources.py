"""The interface of whatever a rule watches, and the rule's stored place in it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from streamcube.cluster.rules.episodes import Episode, Matches
from streamcube.cube.description import RECENT_CELLS, Cell
from streamcube.cube.timeline.spans import FOREVER


@dataclass
class Progress:
    """How far a rule has come."""

    start: int
    """It ignores what ended before this time."""
    cursor: int
    """Where its next evaluation begins."""
    decided: int = -FOREVER
    """Every alert that starts before this time has fired."""
    version: int = 0
    """The commit that it last read."""
    latest: dict[str, Episode] = field(default_factory=dict)
    searched: int = -FOREVER
    """How far the cells had settled when it last searched them for growing episodes."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        latest = {series: Episode(*episode) for series, episode in stored["latest"].items()}
        return replace(cls(**stored), latest=latest)


class RuleSource(ABC):
    """Gives a rule the rows that pass its condition, as of a settled snapshot."""

    cell: Cell
    through: int
    """Rows before this time are all there."""
    labels: tuple[str, ...] | None = None
    """Those that its alerts have, if that is known."""
    by_the_clock = False
    """Whether its times are those of the clock, not of readings."""
    cells_revised = RECENT_CELLS
    """How many cells after its time a match may yet appear."""
    reach = 0
    """How much further back the alerts that it builds on may yet grow."""
    is_orderly = False
    """Whether its matches come in order of time, so that old episodes can be forgotten."""

    def first_progress(self, since: int | None) -> Progress:
        start = self.through if since is None else since
        return Progress(start, start)

    @abstractmethod
    def matches(self, progress: Progress) -> Iterator[Matches]:
        """What is new since `progress`, whose cursor it moves, and perhaps what is not."""

    def closed_before(self, progress: Progress) -> int:
        """If it is orderly: no match to come ends before this time."""
        return progress.cursor

    def holds_from(self, progress: Progress) -> int:
        """The earliest reading that it may yet need."""
        return FOREVER
