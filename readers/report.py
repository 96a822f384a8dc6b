"""What an ingest tells its caller."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from streamcube.cube.batch import Tally


@dataclass(frozen=True)
class IngestReport:
    accepted: int
    """Readings that are now in the cube, whether or not it had them already."""
    rejected: int
    reasons: dict[str, int]
    """How many readings were rejected for each reason."""
    notes: tuple[str, ...]
    """What was assumed or passed over."""
    examples: tuple[str, ...] = ()
    """The file, line and fault of the first few rejections for each reason."""
    replaced: int = 0
    """Readings, stored before or earlier in this input, that got a different value."""

    @classmethod
    def of(cls, accepted: int, tally: Tally, replaced: int = 0) -> Self:
        rejected = sum(tally.reasons.values())
        examples = tuple(
            text for reason in tally.reasons for text in tally.examples.get(reason, ())
        )
        return cls(accepted, rejected, dict(tally.reasons), tuple(tally.notes), examples, replaced)

    def __str__(self) -> str:
        lines = [f"{self.accepted:,} readings accepted, {self.rejected:,} rejected"]
        if self.replaced:
            lines[0] += f", {self.replaced:,} replaced"
        lines += [f"  {count:,}: {reason}" for reason, count in self.reasons.items()]
        lines += [f"  In {example}" for example in self.examples]
        return "\n".join([*lines, *self.notes])


class EventReport(IngestReport):
    def __str__(self) -> str:
        return super().__str__().replace("readings", "events", 1)


def listed(names: Iterable[str], most: int) -> str:
    """The first few, for a note or an error."""
    first = list(itertools.islice(names, most + 1))
    return ", ".join(first[:most]) + ", ..." * (len(first) > most)
