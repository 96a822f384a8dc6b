"""The options of `ingest`, checked."""

import codecs
import datetime as dt
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamcube.cube.arguments import listed, one_of
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.store.repeats import REPEATS
from streamcube.cube.timeline.zones import parse_zone
from streamcube.readers.cells import Sentinels, is_number, text_of

_OF_FILES = ("header", "sheet", "decimal", "separator", "encoding", "skip")
EVENT_OPTIONS = ("time", "missing", "timezone", "dayfirst", *_OF_FILES)


@dataclass(frozen=True)
class Options:
    """An option that was not given is None, or empty if it is a list."""

    time: tuple[str, ...] = ()
    start: Any = None
    measures: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    measure: str | None = None
    labels: Any = None
    tags: tuple[str, ...] = ()
    repeats: str | None = None
    missing: Sentinels = field(default_factory=Sentinels)
    timezone: dt.tzinfo | None = None
    dayfirst: bool | None = None
    header: tuple[str, ...] = ()
    sheet: str | int | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    skip: int | None = None
    is_lookup: bool = field(default=False, metadata={"internal": True})
    """Whether a table of labels is being read, in which a row of words is a row like any other."""
    of_events: bool = field(default=False, metadata={"internal": True})
    doubts_thousands: bool = field(default=False, metadata={"internal": True})
    """Whether `decimal` was inferred, and leaves open what the other mark means in 1,234."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "Options":
        known = [each.name for each in fields(cls) if not each.metadata]
        for name in given:
            if name not in known:
                raise unknown("ingest option", name, known)
        values = {name: value for name, value in given.items() if value is not None}
        if not listed(values.get("tags", ())):
            values.pop("tags", None)
        for name in ("time", "measures", "columns", "header", "tags"):
            if name in values:
                values[name] = _names(name, values[name])
        for name, (is_valid, expected) in _EXPECTED.items():
            if name in values and not is_valid(values[name]):
                raise StreamCubeError(f"{name}= is {expected}, not {values[name]!r}.")
        values |= {n: convert(values[n]) for n, convert in _CONVERSIONS.items() if n in values}
        options = cls(**values)
        options._refuse_contradictions()
        return options

    def _refuse_contradictions(self) -> None:
        if self.time and self.start is not None:
            raise StreamCubeError(
                "Give time= or start=, not both: start= is for data with no clock."
            )
        if self.measure and "measure" in self.columns:
            raise StreamCubeError(
                "columns= takes the measures from a header row, so leave out measure=."
            )
        for name in set(self.tags) & {*self.time, *self.measures, self.measure, "measure", ""}:
            raise StreamCubeError(f"tags= cannot list {name!r}, which is the time or a measure.")
        if self.header and len(self.columns) > 1:
            raise StreamCubeError(
                "header= gives one row of names, but columns= asks for several header rows."
            )


def _names(option: str, value: Any) -> tuple[str, ...]:
    if option == "header" and isinstance(value, str | numbers.Number | np.bool_ | set):
        raise StreamCubeError(
            f"header= is the list of column names for a file that has none, not {value!r}. "
            "Leave it out if the file has a header."
        )
    names = []
    for each in listed(value):
        if isinstance(each, bool) or not isinstance(each, str | numbers.Real):
            raise StreamCubeError(f"{option}= takes a name or a list of names, not {each!r}.")
        names.append(text_of(each) or "")
    if not names:
        raise StreamCubeError(f"{option}= is empty. Give at least one name, or leave it out.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise StreamCubeError(f"{option}= names {repeated!r} more than once.")
    return tuple(names)


def _sentinels(value: Any) -> Sentinels:
    values, texts = [], []
    for each in listed(value):
        if isinstance(each, str):
            texts.append(each.strip())
            if is_number(each.strip()):
                values.append(float(each))
        elif isinstance(each, numbers.Real) and not isinstance(each, bool):
            values.append(float(each))
        elif each is not None:
            raise StreamCubeError(
                f"missing= takes a number, a text or a list of them, such as -999, not {each!r}."
            )
    return Sentinels(tuple(values), tuple(texts))


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value, re.DOTALL))


def _is_encoding(value: Any) -> bool:
    try:
        b"\n".decode(value, errors="ignore")  # Refuses codecs, such as zlib, that give no text.
    except (LookupError, TypeError, ValueError):
        return False
    return True


_EXPECTED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "measure": (_matches(r".*\S.*"), "one name for the values (measures= chooses columns)"),
    "dayfirst": (lambda value: isinstance(value, bool | np.bool_), "True or False"),
    "sheet": (lambda value: _matches(".+")(value) or _is_count(value), "a name or a position"),
    "decimal": (_matches("[.,]"), "'.' or ','"),
    "separator": (
        _matches(r'tab|\\t|space|[^a-zA-Z0-9"\r\n\0\x80-\U0010ffff]'),
        "one character, such as ';', 'tab' or ' ' for runs of spaces",
    ),
    "encoding": (_is_encoding, "a name such as 'utf-8', 'cp1251' or 'shift_jis'"),
    "skip": (_is_count, "the number of lines above the header"),
}
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "repeats": lambda value: one_of("repeats", value, REPEATS),
    "dayfirst": bool,
    "separator": lambda value: {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value),
    "encoding": lambda value: codecs.lookup(value).name,
    "skip": int,
    "missing": _sentinels,
    "timezone": parse_zone,
}
