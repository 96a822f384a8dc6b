"""Searches for anomalies and changes, as data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcube.cube.arguments import one_of
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import specification
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.slices import parse_slice
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.mined_view import check_minable

METHODS = ("history", "peers", "health")


@specification("anomalies")
@dataclass(frozen=True)
class AnomalySpec:
    view: ViewSpec
    method: str = "history"

    @classmethod
    def checked(cls, view: ViewSpec, method: Any) -> "AnomalySpec":
        check_minable(view, "anomalies")
        return cls(view, one_of("method", method, METHODS))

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

    @classmethod
    def checked(cls, snapshot: Snapshot, view: ViewSpec, during: Any, before: Any) -> "ChangesSpec":
        check_minable(view, "changes")
        if during is None:
            raise StreamCubeError(
                "changes() needs the time of the incident, such as "
                "during=slice('2024-03-05 14:00', '2024-03-05 14:30')."
            )
        zone = snapshot.schema.zone
        incident = parse_slice(during, zone)
        usual = Span(-FOREVER, incident.start) if before is None else parse_slice(before, zone)
        return cls(view, incident, usual)

    def __str__(self) -> str:
        is_default = self.before == Span(-FOREVER, self.during.start)
        before = "" if is_default else f", before={_as_slice(self.before)}"
        return f"{self.view}.changes({_as_slice(self.during)}{before})"


def _as_slice(span: Span) -> str:
    ends = span.start, span.stop - is_finite(span.stop)
    shown = (f"{np.datetime64(end, 'us')}Z" if is_finite(end) else None for end in ends)
    return "slice({!r}, {!r})".format(*shown)
