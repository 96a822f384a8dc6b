"""What `cooccurrences` was asked for, and the same as numbers for the kernels."""

from dataclasses import dataclass
from typing import NamedTuple

from streamcube.cube.events.spec import EventsSpec
from streamcube.cube.specs import specification
from streamcube.cube.timeline.durations import Duration
from streamcube.mining.options import given_arguments

ALL, CLOSED, MAXIMAL = range(3)
FINISHED, TOO_MANY, TOO_LONG = range(3)
"""The ways in which a search can end."""
NEVER = -(2**62)


class Limits(NamedTuple):
    within: int
    period: int
    min_streams: int
    size: int
    """0 is any. Otherwise `keep` is ALL."""
    keep: int
    max_patterns: int
    max_steps: int
    """The most sets that may be visited for one first item."""
    since: int = NEVER
    """Only best spans that end from here on are reported."""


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

    def limits(self, since: int) -> Limits:
        return Limits(
            within=min(self.within, self.period),
            period=self.period,
            min_streams=self.min_streams,
            size=self.size or 0,
            keep=ALL if self.size else ("all", "closed", "maximal").index(self.keep),
            max_patterns=self.max_patterns,
            max_steps=20 * max(self.max_patterns, 100_000),
            since=since,
        )

    def __str__(self) -> str:
        within, period = map(Duration.of_micros, (self.within, self.period))
        names = "min_streams", "size", "keep", "max_patterns", "method", "epsilon", "lam"
        arguments = [f"within='{within}'", f"period='{period}'", *given_arguments(self, *names)]
        by_period = ".by_period()" * self.by_period
        return f"{self.events}.cooccurrences({', '.join(arguments)}){by_period}"
