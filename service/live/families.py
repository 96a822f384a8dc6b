"""What Prometheus's metadata says of measures. It speaks of families, which may have several."""

from collections.abc import Container, Iterable
from enum import IntEnum
from functools import lru_cache

from streamcube.cube.kinds import Declaration, is_unit


class Type(IntEnum):
    """Numbered as in both versions of remote write, and named as in the HTTP API."""

    UNKNOWN = 0
    COUNTER = 1
    GAUGE = 2
    HISTOGRAM = 3
    GAUGEHISTOGRAM = 4
    SUMMARY = 5
    INFO = 6
    STATESET = 7


_KINDS: dict[int, dict[str, str]] = {
    Type.COUNTER: {"": "counter"},
    Type.GAUGE: {"": "gauge"},
    Type.HISTOGRAM: dict.fromkeys(("_bucket", "_count", "_sum"), "counter"),
    Type.GAUGEHISTOGRAM: dict.fromkeys(("_bucket", "_count", "_sum", "_gcount", "_gsum"), "gauge"),
    Type.SUMMARY: {"": "gauge", "_count": "counter", "_sum": "counter"},
    Type.INFO: {"": "gauge"},
    Type.STATESET: {"": "gauge"},
}
_WITHOUT_UNIT = ("_bucket", "_count", "_gcount")


def declaration(kind: str | None, unit: str, suffix: str = "") -> Declaration:
    """Counts of observations do not have the observations' unit."""
    has_unit = unit and is_unit(unit) and suffix not in _WITHOUT_UNIT
    return Declaration(kind, unit if has_unit else None)


def of_families(
    families: Iterable[tuple[str, int, str]], measures: Container[str]
) -> dict[str, Declaration]:
    """From names, types and units. `measures` are the names that are known to have samples."""
    implied: dict[str, Declaration] = {}
    named: dict[str, Declaration] = {}
    for family, type_, unit in families:
        if type_ == Type.COUNTER and not family.endswith("_total"):
            # OpenMetrics leaves the suffix out, and the name without it may be a gauge's.
            implied[family + "_total"] = declaration("counter", unit)
            if family + "_total" not in measures:
                implied[family] = declaration("counter", unit)
        elif type_ in _KINDS:
            for suffix, kind in _KINDS[type_].items():
                (implied if suffix else named)[family + suffix] = declaration(kind, unit, suffix)
        elif unit:
            implied.setdefault(family, declaration(None, unit))
    return implied | named


@lru_cache(maxsize=4096)
def of_series(name: bytes, type_: int, unit: bytes) -> Declaration:
    """In remote write 2.0 each series brings the metadata of its family."""
    kinds = _KINDS.get(type_, {})
    suffix = next((end for end in kinds if end and name.endswith(end.encode())), "")
    return declaration(kinds.get(suffix), unit.decode(errors="replace"), suffix)
