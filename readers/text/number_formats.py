"""Parses the ways in which people write a number and its unit: 1.234,5 and (12) and 45 %."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPERS = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_MINUS = "-\N{MINUS SIGN}\N{EN DASH}"
_FORMATTED = re.compile(
    rf"(?P<open>\()?(?P<sign>[{_MINUS}+])?(?:(?P<money>[$€£¥])[{_SPACES}]?(?P<minus>-)?)?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUPERS}]*[0-9])?(?P<exponent>[eE][-+]?[0-9]+)?)"
    rf"(?P<after>-)?(?P<space>[{_SPACES}])?(?P<unit>[^0-9()][^()]{{0,11}})?(?(open)\))"
)
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_UNGROUPED = re.compile(r"\d*(?:([.,])\d+)?(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(
    r"[1-9]\d{0,2}(?:,\d\d(?=,))*(?P<grouper>\D)\d{3}(?:(?P=grouper)\d{3})*"
    r"(?:(?!(?P=grouper))(?P<mark>[.,])\d+)?"
)
_ADDRESS = re.compile(r"\d+(\.\d+){3}")
OTHER_MARK = {".": ",", ",": "."}
_LONGEST = 64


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


def unit_named(name: str) -> Unit:
    """One that takes no prefix, or is unknown, is its own base."""
    return _UNITS.get(name) or Unit(name, 1)


def is_unit(name: str) -> bool:
    return name in _UNITS or _UNSCALED.fullmatch(name) is not None


@dataclass(frozen=True)
class NumberFormat:
    digits: slice
    """Where the number proper is, in characters."""
    negative: bool
    unit: str
    mark: str = ""
    """The decimal mark that it has, or that its thousands imply."""
    grouper: str = ""
    either: str = ""
    """A mark that may be decimal or set off thousands, as in 1.234."""


def number_format(text: str, any_unit: bool = False) -> NumberFormat | None:
    """With `any_unit`, a word after a space counts as one."""
    found = _FORMATTED.fullmatch(text) if len(text) <= _LONGEST else None
    if found is None:
        return None
    signs = [found[name] for name in ("open", "sign", "minus", "after") if found[name]]
    unit, digits = found["unit"] or "", found["digits"]
    # With no space, 3A is more likely a name than a current.
    is_name = len(unit) == 1 and unit.isalpha() and not found["space"]
    is_name &= not (unit in "kKM" and "." in digits)
    is_known = is_unit(unit) or (any_unit and found["space"] and re.fullmatch(r"\S+", unit))
    if len(signs) > 1 or (unit and (found["money"] or is_name or not is_known)):
        return None
    around = slice(*found.span("digits")), signs not in ([], ["+"]), unit or found["money"] or ""
    if either := _EITHER.fullmatch(digits):
        return NumberFormat(*around, either=either[1])
    if ungrouped := _UNGROUPED.fullmatch(digits):
        return NumberFormat(*around, mark=ungrouped[1] or "")
    if (grouped := _GROUPED.fullmatch(digits)) and not _ADDRESS.fullmatch(digits):
        grouper = grouped["grouper"]
        if grouper == "," or not re.match(r"\d+,\d\d,", digits):
            return NumberFormat(*around, grouped["mark"] or OTHER_MARK.get(grouper, ""), grouper)
    return None


def trimmed(cells: pa.Array) -> pa.Array:
    """Without the spaces around them, and with full-width digits as usual ones."""
    cells = pc.utf8_trim_whitespace(cells.fill_null(""))
    if pc.string_is_ascii(cells).false_count:
        wide = pc.match_substring_regex(cells, r"^[\x{ff0b}-\x{ff19}.,+-]+$")
        if wide.true_count:
            cells = pc.if_else(wide, pc.utf8_normalize(cells, "NFKC"), cells)
    return cells


def shapes_of(cells: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Codes into a few texts that are spelled as the cells are, with 9 for nearly every digit."""
    _, offsets, data = cells.buffers()
    if not len(cells) or not data:
        return np.zeros(len(cells), dtype=np.int32), [""]
    starts = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells)]
    text = np.frombuffer(data, np.uint8)
    digit = (text >= ord("0")) & (text <= ord("9"))
    # A leading zero stays, since 0.123 cannot be thousands.
    inner = np.append(False, digit | (text == ord(".")) | (text == ord(",")))
    inner[starts] = False
    shaped = np.where(digit & (inner[:-1] | (text != ord("0"))), np.uint8(ord("9")), text)
    shapes = pa.StringArray.from_buffers(
        len(cells), offsets, pa.py_buffer(shaped), offset=cells.offset
    ).dictionary_encode()
    return shapes.indices.to_numpy(), shapes.dictionary.to_pylist()


def numbers_in(cells: pa.Array, form: NumberFormat, mark: str) -> np.ndarray:
    """Cells of one form, whose decimal mark is `mark`."""
    digits = pc.utf8_slice_codeunits(cells, form.digits.start, form.digits.stop)
    if grouper := form.grouper or form.either.replace(mark, ""):
        digits = pc.replace_substring(digits, grouper, "")
    numbers = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return -numbers if form.negative else numbers
