"""What `cooccurrences` was asked for."""

import numbers
from dataclasses import dataclass, fields
from typing import Any

from streamcube.cube.arguments import number, one_of, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.spec import EventsSpec
from streamcube.cube.specs import specification
from streamcube.cube.timeline.durations import Duration

KEEPS = ("all", "closed", "maximal")
METHODS = ("exact", "dfcp", "mdfcp")
_PAPERS_EPSILON, _PAPERS_LAM = 3, 1 / 3
_MOST_PATTERNS = 2**31 - 1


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

    @classmethod
    def checked(cls, events: EventsSpec, **given: Any) -> "CooccurrenceSpec":
        method, size = one_of("method", given["method"], METHODS), given["size"]
        epsilon, lam = _p_condition(method, given["epsilon"], given["lam"])
        return cls(
            events,
            within=Duration.parse(given["within"], "within", zero=True).nominal,
            period=Duration.parse(given["period"], "period").nominal,
            min_streams=whole_number("min_streams", given["min_streams"], least=1),
            size=None if size is None else whole_number("size", size, least=2),
            keep=one_of("keep", given["keep"], KEEPS),
            max_patterns=_max_patterns(given["max_patterns"]),
            method=method,
            epsilon=epsilon,
            lam=lam,
        )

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


def _max_patterns(given: Any) -> int:
    """A huge number is how people ask for no limit."""
    if isinstance(given, numbers.Real) and float(given) > _MOST_PATTERNS:
        return _MOST_PATTERNS
    return whole_number("max_patterns", given, least=1)


def _p_condition(method: str, epsilon: Any, lam: Any) -> tuple[int | None, float | None]:
    if method != "mdfcp":
        if epsilon is not None or lam is not None:
            raise StreamCubeError("epsilon= and lam= belong to method='mdfcp'. Leave them out.")
        return None, None
    lam = _PAPERS_LAM if lam is None else number("lam", lam)
    if not 0 <= lam <= 1:
        raise StreamCubeError(f"lam is a share, from 0 to 1, not {lam!r}.")
    return _PAPERS_EPSILON if epsilon is None else whole_number("epsilon", epsilon, least=1), lam
