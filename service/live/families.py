"""What Prometheus's metadata says of measures. It speaks of families, which may have several."""

from collections.abc import Container, Iterable
from functools import lru_cache

from streamcube.cube.kinds import Declaration, is_unit

_KINDS = {
    "counter": {"": "counter"},
    "gauge": {"": "gauge"},
    "histogram": dict.fromkeys(("_bucket", "_count", "_sum"), "counter"),
    "gaugehistogram": dict.fromkeys(("_bucket", "_count", "_sum", "_gcount", "_gsum"), "gauge"),
    "summary": {"": "gauge", "_count": "counter", "_sum": "counter"},
    "info": {"": "gauge"},
    "stateset": {"": "gauge"},
}
"""By the type of a family, as the HTTP API names it, and then by the suffix of a measure."""
TYPES = dict(enumerate(_KINDS, 1))
"""By their numbers in both versions of remote write."""
_WITHOUT_UNIT = ("_bucket", "_count", "_gcount")


def declaration(kind: str | None, unit: str, suffix: str = "") -> Declaration:
    """Counts of observations do not have the observations' unit."""
    has_unit = unit and is_unit(unit) and suffix not in _WITHOUT_UNIT
    return Declaration(kind, unit if has_unit else None)


def of_metric(name: str, type_: str, unit: str, kind: str | None = None) -> dict[str, Declaration]:
    """For each measure of a family. `kind` overrides what its type implies."""
    return {name + end: declaration(kind or own, unit, end) for end, own in _KINDS[type_].items()}


def of_families(
    families: Iterable[tuple[str, str, str]], measures: Container[str]
) -> dict[str, Declaration]:
    """From names, types and units. `measures` are the names that are known to have samples."""
    implied: dict[str, Declaration] = {}
    named: dict[str, Declaration] = {}
    for family, type_, unit in families:
        if type_ == "counter" and not family.endswith("_total"):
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
def of_series(name: str, type_: int, unit: str) -> Declaration:
    """In remote write 2.0 each series brings the metadata of its family."""
    kinds = _KINDS[TYPES[type_]] if type_ in TYPES else {}
    suffix = next((end for end in kinds if end and name.endswith(end)), "")
    return declaration(kinds.get(suffix), unit, suffix)
