"""Gives a sender's series its measure and labels in the cube, or the reason why it has none."""

import logging
from typing import NamedTuple

from streamcube.cube.limits import LONGEST_LABEL
from streamcube.cube.schema import Schema
from streamcube.service.live.ledger import Ledger
from streamcube.service.live.samples import Labelled, Reason
from streamcube.service.live.turns import Writer

MEASUREMENT = "measurement"
"""A level or attribute of this name is given the measurement of a line."""
_ADDED_BY_PROMETHEUS = ("scrape_", "ALERTS")
_log = logging.getLogger("streamcube")

Attributes = tuple[str | None, ...]


class Named(NamedTuple):
    measure: str
    levels: tuple[str, ...]
    attributes: Attributes
    writer: Writer


class Naming:
    def __init__(self, schema: Schema, ledger: Ledger) -> None:
        self._schema = schema
        self._ledger = ledger
        self._measures: dict[tuple[str, str], str] = {}

    def name(self, sent: Labelled) -> Named | Reason:
        labels = {name: text for name, text in sent.labels.items() if text.strip()}
        if sent.measurement is not None and MEASUREMENT in self._schema.labels:
            labels.setdefault(MEASUREMENT, sent.measurement)
        if not sent.name.strip() or not (sent.name + (sent.measurement or "")).isprintable():
            return Reason("no measure name, or one that is not printable")
        for level in self._schema.levels:
            if level not in labels:
                is_own = sent.name == "up" or sent.name.startswith(_ADDED_BY_PROMETHEUS)
                text = f"{sent.name[:200]!r} has no {level} label"
                return Reason(text, routine=True, expected=is_own and sent.measurement is None)
        levels = tuple(labels.pop(level) for level in self._schema.levels)
        attributes = tuple(labels.pop(name, None) for name in self._schema.attributes)
        measure = self._measure(sent)
        if max(len(text or "") for text in (measure, *levels, *attributes)) > LONGEST_LABEL:
            return Reason(f"a name or label has more than {LONGEST_LABEL:,} characters")
        return Named(measure, levels, attributes, tuple(sorted(labels.items())))

    def _measure(self, sent: Labelled) -> str:
        if sent.measurement is None:
            return sent.name
        origin = sent.measurement, sent.name
        plain = sent.measurement if sent.name == "value" else sent.name
        if MEASUREMENT in self._schema.levels:
            return plain
        if origin not in self._measures:
            self._measures[origin] = self._free_name(origin, plain)
        return self._measures[origin]

    def _free_name(self, origin: tuple[str, str], plain: str) -> str:
        """`mem used` and `disk used` are different measures. The first to come keeps the name."""
        name = plain
        while (owner := self._ledger.get(name)) and tuple(owner) != origin:
            name = "_".join(origin) if name == plain else name + "_"
        if owner is None:
            self._ledger.set(name, origin)
            if name != plain:
                message = "The field %r of %r is stored as %r, since %r is another measurement's."
                _log.warning(message, origin[1], origin[0], name, plain)
        return name
