"""What an ingest tells its caller."""

from dataclasses import dataclass
from typing import Self

from streamcube.cube.readers.batch import Tally


@dataclass(frozen=True)
class IngestReport:
    accepted: int
    """Readings that are now in the cube, whether or not it had them already."""
    rejected: int
    reasons: dict[str, int]
    """How many readings were rejected for each reason."""
    notes: tuple[str, ...]
    """What was assumed or passed over."""

    @classmethod
    def of(cls, accepted: int, tally: Tally) -> Self:
        return cls(accepted, sum(tally.reasons.values()), dict(tally.reasons), tuple(tally.notes))

    def __str__(self) -> str:
        lines = [f"{self.accepted:,} readings accepted, {self.rejected:,} rejected"]
        lines += [f"  {count:,}: {reason}" for reason, count in self.reasons.items()]
        return "\n".join([*lines, *self.notes])


class EventReport(IngestReport):
    def __str__(self) -> str:
        return super().__str__().replace("readings", "events", 1)
