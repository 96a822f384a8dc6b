"""The units that dashboards and spreadsheets write beside numbers."""

import re
from typing import NamedTuple


class Unit(NamedTuple):
    base: str
    scale: float
    """How many of `base` it is."""


DATA_SIZES = ("B", "b", "B/s", "b/s")
COUNT = ""
"""The base of 1.5 K and 2 Mil."""

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTP", 1)}
_SMALL = {"m": 1e-3, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "n": 1e-9}
_SIZES = {"B": "B", "b": "b", "bit": "b", "B/s": "B/s", "Bps": "B/s"}
_SIZES |= {"b/s": "b/s", "bps": "b/s", "bit/s": "b/s"}
_METRIC = ("W", "Wh", "VA", "var", "V", "A", "Ah", "Hz", "J", "Pa", "bar", "Ω", "g", "m", "L")
_RATES = ("ops/s", "req/s", "rd/s", "wr/s", "io/s", "c/s", "p/s", "ops/m", "c/m", "rpm")
_COUNTS = {"K": 1e3, "k": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}
_SECONDS = {"sec": 1, "min": 60, "hour": 3600, "hr": 3600, "day": 86_400, "week": 604_800}

_UNITS = {
    prefix + name: Unit(base, scale)
    for name, base in _SIZES.items()
    for prefix, scale in (_DECIMAL | _BINARY).items()
}
_UNITS |= {
    prefix + base: Unit(base, scale)
    for base in _METRIC
    for prefix, scale in (_DECIMAL | _SMALL).items()
}
_UNITS |= {
    prefix + space + base: Unit(base, scale)
    for base in _RATES
    for prefix, scale in _DECIMAL.items()
    for space in ("", " ")
}
_UNITS |= {prefix + "s": Unit("s", scale) for prefix, scale in _SMALL.items()}
_UNITS |= {name + s: Unit("s", scale) for name, scale in _SECONDS.items() for s in ("", "s")}
_UNITS |= {name: Unit(COUNT, scale) for name, scale in _COUNTS.items()}
_UNITS |= {"s": Unit("s", 1), "h": Unit("s", 3600), "d": Unit("s", 86_400)}
_UNITS |= {"year": Unit("s", 31_536_000), "years": Unit("s", 31_536_000)}
_UNITS |= {"hPa": Unit("Pa", 100), "cm": Unit("m", 0.01), "℃": Unit("°C", 1), "℉": Unit("°F", 1)}

_UNSCALED = re.compile(
    r"[%‰$€£¥]|% ?(?i:r?h)|[°º] ?[CFK]?|(?i:deg ?[CF]?)|[CF]|pp[mb]v?|dB[mA]?|lux|lx|psi|inHg|mmHg"
    r"|mph|kph|kn|kts?|ft|in|mi|lbs?|gal|USD|EUR|GBP|CHF|m[²³\d]"
    r"|(?:[kmµμu]?[gmWlLS]|miles|m[²³\d])/(?:s[²\d]?|h|hr|hour|min|[lL]|c?m[²³\d]?|kg)"
)


def unit_named(name: str) -> Unit | None:
    return _UNITS.get(name) or (Unit(name, 1) if _UNSCALED.fullmatch(name) else None)


def is_unit(name: str) -> bool:
    return unit_named(name) is not None
