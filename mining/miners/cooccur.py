"""`cooccurrences`: sets of items that are seen together in several streams of an event log."""

import numbers
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from streamcube.cube.arguments import number, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.spec import EventsSpec
from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.durations import Duration
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.mining.declaration import miner

_PAPERS_EPSILON, _PAPERS_LAM = 3, 1 / 3
_MOST_PATTERNS = 2**31 - 1


@miner(command="cooccur", example={"within": "1min", "period": "1h", "min_streams": 2})
def cooccurrences(
    snapshot: Snapshot,
    events: EventsSpec,
    /,
    *,
    within: str | timedelta,
    period: str | timedelta,
    min_streams: int,
    size: int | None = None,
    keep: Literal["all", "closed", "maximal"] = "closed",
    max_patterns: int = 100_000,
    method: Literal["exact", "dfcp", "mdfcp"] = "exact",
    epsilon: int | None = None,
    lam: float | None = None,
) -> CooccurrenceSpec:
    """Find the sets of items that keep turning up together.

    The most repeated come first.

    Args:
        within: How far apart a set's events may lie in one stream.
        period: How far apart its events may lie across all the streams.
        min_streams: In how many streams it must be seen.
        size: Give every frequent set of this many items, whatever `keep` says.
        keep: Which sets to give. One is closed if no superset has the same support.
        max_patterns: Stop with an error if there are more than this.
        method: dfcp is usually far slower than exact, and mdfcp may also miss sets.
        epsilon: mdfcp tries a candidate once its first item was in this many more streams (3).
        lam: It is dropped if it was itself in less than this share of them (1/3).

    Examples:
        streamcube cooccur city.cube passes --within 60s --period 6h --min-streams 4
    """
    epsilon, lam = _p_condition(method, epsilon, lam)
    if isinstance(max_patterns, numbers.Real) and max_patterns > _MOST_PATTERNS:
        max_patterns = _MOST_PATTERNS  # a huge number is how people ask for no limit
    return CooccurrenceSpec(
        events,
        within=Duration.parse(within, "within", zero=True).nominal,
        period=Duration.parse(period, "period").nominal,
        min_streams=whole_number("min_streams", min_streams, least=1),
        size=None if size is None else whole_number("size", size, least=2),
        keep=keep,
        max_patterns=whole_number("max_patterns", max_patterns, least=1),
        method=method,
        epsilon=epsilon,
        lam=lam,
    )


def _p_condition(method: str, epsilon: Any, lam: Any) -> tuple[int | None, float | None]:
    if method != "mdfcp":
        if epsilon is not None or lam is not None:
            raise StreamCubeError("epsilon= and lam= belong to method='mdfcp'. Leave them out.")
        return None, None
    lam = _PAPERS_LAM if lam is None else number("lam", lam)
    if not 0 <= lam <= 1:
        raise StreamCubeError(f"lam is a share, from 0 to 1, not {lam!r}.")
    return _PAPERS_EPSILON if epsilon is None else whole_number("epsilon", epsilon, least=1), lam


@miner()
def by_period(snapshot: Snapshot, patterns: CooccurrenceSpec, /) -> CooccurrenceSpec:
    """Give the patterns of each fixed period, by where their best span ends.

    The period gets a column. A table of these is kept current by redoing only the periods that new
    or late events touch.
    """
    return replace(patterns, by_period=True)


@plan_of.register
def plan(spec: CooccurrenceSpec, session: Session) -> Plan:
    from streamcube.mining.cooccurrence.plans import ByPeriodPlan, WholeLogPlan

    return (ByPeriodPlan if spec.by_period else WholeLogPlan)(session, spec)
