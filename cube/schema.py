"""A cube's settings."""

import datetime
from dataclasses import dataclass
from typing import Any

from streamcube.cube.arguments import listed, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import MOST_LEVELS
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span
from streamcube.cube.timeline.zones import parse_zone

BLOCK_TICKS = 256
RESULT_COLUMNS = ("time", "series", "measure", "value", "error", "window", "accuracy")
RESERVED_NAMES = (*RESULT_COLUMNS, "exclude")
_LEAST_DEFAULT_ACCURACY = 16


@dataclass(frozen=True)
class Schema:
    levels: tuple[str, ...]
    unit: Duration
    timezone: str
    attributes: tuple[str, ...]
    max_accuracy: int | None
    baseline: bool
    lateness: Duration
    keep_raw: Duration | None
    keep_synopses: Duration | None = None

    @classmethod
    def checked(
        cls,
        *,
        levels: Any,
        unit: Any,
        timezone: Any = "UTC",
        attributes: Any = (),
        max_accuracy: Any = None,
        baseline: Any = True,
        lateness: Any = 0,
        keep_raw: Any = None,
        keep_synopses: Any = None,
    ) -> "Schema":
        """A schema from a user's arguments, or from `to_json`."""
        if baseline not in (True, False):
            raise StreamCubeError(f"baseline must be True or False, not {baseline!r}.")
        if max_accuracy is not None:
            max_accuracy = whole_number("max_accuracy", max_accuracy, least=1)
        schema = cls(
            levels=tuple(listed(levels)),
            unit=_checked_unit(unit),
            timezone=_zone_name(timezone),
            attributes=() if attributes is None else tuple(listed(attributes)),
            max_accuracy=max_accuracy,
            baseline=bool(baseline),
            lateness=Duration.parse(lateness, "lateness", zero=True),
            keep_raw=_retention("keep_raw", keep_raw),
            keep_synopses=_retention("keep_synopses", keep_synopses),
        )
        if len(schema.levels) > MOST_LEVELS:
            raise StreamCubeError(
                f"A cube has at most {MOST_LEVELS} levels, such as levels=['floor', 'room']. "
                "Further labels can be tags."
            )
        _check_label_names(schema.labels)
        return schema

    def to_json(self) -> dict[str, Any]:
        return {
            name: str(value) if isinstance(value, Duration) else value
            for name, value in vars(self).items()
        }

    @property
    def labels(self) -> tuple[str, ...]:
        return self.levels + self.attributes

    @property
    def zone(self) -> datetime.tzinfo:
        return parse_zone(self.timezone)

    @property
    def ticks(self) -> Grid:
        return Grid(self.unit, self.zone)

    def blocks_over(self, span: Span) -> Span:
        return self.ticks.widen(span, BLOCK_TICKS)

    def block_floor(self, time: int) -> int:
        return self.ticks.floor(time, BLOCK_TICKS)

    def stored_accuracy(self, series: int) -> int:
        return self.max_accuracy or max(_LEAST_DEFAULT_ACCURACY, -(-series // 10))


def _retention(name: str, given: object) -> Duration | None:
    return None if given is None else Duration.parse(given, name, zero=True)


def _checked_unit(given: object) -> Duration:
    unit = Duration.parse(given, "unit")
    if not 1000 <= unit.nominal <= Duration(31, "d").nominal:
        raise StreamCubeError(f"unit must be from '1ms' to '1mo', not {given!r}.")
    return unit


def _zone_name(given: object) -> str:
    zone = parse_zone(given)
    if zone == datetime.UTC:
        return "UTC"
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not name:
        raise StreamCubeError(
            f"A cube's timezone needs a name such as 'Europe/Berlin' or 'Etc/GMT-2', not {given!r}."
        )
    return str(name)


def _check_label_names(names: tuple[Any, ...]) -> None:
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise StreamCubeError(f"A level or attribute needs a name as text, not {name!r}.")
        folded = name.casefold()  # SQL ignores case
        if folded in RESERVED_NAMES:
            raise StreamCubeError(
                f"A label cannot be called {name!r}: views use that name themselves "
                f"({', '.join(RESULT_COLUMNS)}, exclude). Try {name + '_name'!r}."
            )
        if folded in seen:
            raise StreamCubeError(f"The label {name!r} is named twice. Give each its own name.")
        seen.add(folded)
