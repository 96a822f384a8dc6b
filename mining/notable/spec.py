"""A search whose rows are judged, as data."""

from dataclasses import dataclass

from streamcube.cube.specs import specification
from streamcube.mining.anomalies.spec import AnomalySpec
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.lag.spec import LagSpec


@specification("notable")
@dataclass(frozen=True)
class NotableSpec:
    search: CorrelationSpec | LagSpec | AnomalySpec | CooccurrenceSpec
    reasons: bool = False
    limit: int | None = None

    def __str__(self) -> str:
        given = {"reasons": self.reasons, "limit": self.limit}
        arguments = ", ".join(f"{name}={value}" for name, value in given.items() if value)
        return f"{self.search}.notable({arguments})"
