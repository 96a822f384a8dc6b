"""The parts that a report is made of."""

from dataclasses import dataclass, field

from streamcube.service.report.charts import Chart

MOST_ROWS = 40
"""In a section's table of findings."""


@dataclass(frozen=True)
class Card:
    title: str
    text: str
    charts: list[Chart]


@dataclass
class Section:
    findings: list[str] = field(default_factory=list)
    """Sentences, the most notable first."""
    summary: str = ""
    """How much was found, or why nothing was."""
    method: str = ""
    cards: list[Card] = field(default_factory=list)
    columns: tuple[str, ...] = ()
    rows: list[tuple[str, ...]] = field(default_factory=list)
    call: str = ""
    """How to get every row in Python."""
