"""How to make a cube of some files: what the user said, and the whole recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from streamcube.cube.timeline.durations import Duration
from streamcube.service.report import choosing
from streamcube.service.report.assumptions import Assumption
from streamcube.service.report.tables import Table, paths_in


@dataclass(frozen=True)
class Choices:
    """What the user said. The rest is guessed."""

    levels: Sequence[str] = ()
    attributes: Sequence[str] = ()
    tags: Sequence[str] = ()
    unit: str | None = None
    timezone: str | None = None
    wide: bool | None = None
    stream: str | None = None
    item: str | None = None
    labels: dict[str, str] | str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The other options of `ingest`."""


@dataclass
class Recipe:
    title: str
    tables: list[Table]
    timezone: str
    unit: str = "1min"
    pace: Duration | None = None
    """The usual time between readings, which may be longer than any unit."""
    levels: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    constants: dict[str, list[str]] = field(default_factory=dict)
    """Labels that are the same throughout a file: a value for each of `paths`."""
    lookup: pd.DataFrame | None = None
    """Further labels, by the key in its first column."""
    events: dict[str, str] = field(default_factory=dict)
    """For an event log, the columns of its stream and item."""
    assumptions: list[Assumption] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return paths_in(self.tables)

    @property
    def has_dates(self) -> bool:
        first = self.tables[0]
        # By identity, since a user may give the same date as a real start.
        return first.has_clock or first.options.get("start") is not choosing.NO_CLOCK_START

    def assume(self, text: str, flag: str = "") -> None:
        self.assumptions.append(Assumption(text, flag))
