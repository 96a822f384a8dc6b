"""What `cooccurrences` was asked for."""

from dataclasses import dataclass, fields
from typing import Any

from streamcube.cube.events.spec import EventsSpec
from streamcube.cube.specs import specification
from streamcube.cube.timeline.durations import Duration


@specification("cooccurrences")
@dataclass(frozen=True)
class CooccurrenceSpec:
    events: EventsSpec
    within: int
    """In microseconds, as is `period`."""
    period: int
    min_streams: int
    size: int | None = None
    keep: str = "closed"
    max_patterns: int = 100_000
    method: str = "exact"
    epsilon: int | None = None
    lam: float | None = None
    by_period: bool = False
    """Report each fixed period on its own, as a table that is kept current should."""

    def __str__(self) -> str:
        shown: dict[str, Any] = {
            "within": str(Duration.of_micros(self.within)),
            "period": str(Duration.of_micros(self.period)),
        }
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name not in ("events", "by_period") and value != field.default:
                shown.setdefault(field.name, value)
        arguments = ", ".join(f"{name}={value!r}" for name, value in shown.items())
        return f"{self.events}.cooccurrences({arguments}){'.by_period()' * self.by_period}"
