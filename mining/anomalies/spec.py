"""Searches for anomalies and changes, as data."""

from dataclasses import dataclass

import numpy as np

from streamcube.cube.specs import specification
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite
from streamcube.cube.views.spec import ViewSpec


@specification("anomalies")
@dataclass(frozen=True)
class AnomalySpec:
    view: ViewSpec
    method: str = "history"

    def __str__(self) -> str:
        return f"{self.view}.anomalies(method={self.method!r})"


def anomalies_behind(query: object) -> AnomalySpec | None:
    """The search that a query is, or whose events it reads."""
    source = getattr(getattr(query, "events", query), "source", None)
    query = getattr(source, "query", query)
    return query if isinstance(query, AnomalySpec) else None


@specification("changes")
@dataclass(frozen=True)
class ChangesSpec:
    view: ViewSpec
    during: Span
    before: Span

    def __str__(self) -> str:
        is_default = self.before == Span(-FOREVER, self.during.start)
        before = "" if is_default else f", before={_as_slice(self.before)}"
        return f"{self.view}.changes({_as_slice(self.during)}{before})"


def _as_slice(span: Span) -> str:
    ends = span.start, span.stop - is_finite(span.stop)
    shown = (f"{np.datetime64(end, 'us')}Z" if is_finite(end) else None for end in ends)
    return "slice({!r}, {!r})".format(*shown)
