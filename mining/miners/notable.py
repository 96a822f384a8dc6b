"""`notable`: the rows of another miner that neither chance nor a series' nature explains."""

from streamcube.cube.arguments import whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.mining.anomalies.spec import AnomalySpec
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec
from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.declaration import miner
from streamcube.mining.lag.spec import LagSpec
from streamcube.mining.notable.spec import NotableSpec

Search = CorrelationSpec | LagSpec | AnomalySpec | CooccurrenceSpec


@miner(example={"reasons": True})
def notable(
    snapshot: Snapshot, search: Search, /, *, reasons: bool = False, limit: int | None = None
) -> NotableSpec:
    """Leave out what chance, a cycle or drift explains, as the report and the dashboard do.

    Args:
        reasons: Keep every row, and add the column reason, which is empty for a notable one.
        limit: For lags: judge only this many of the strongest leads, and leave out the others.
    """
    if not isinstance(reasons, bool):
        raise StreamCubeError(f"reasons must be True or False, not {reasons!r}.")
    if limit is not None:
        if not isinstance(search, LagSpec):
            raise StreamCubeError("limit= is only for lag_correlations(). Leave it out.")
        limit = whole_number("limit", limit, least=1)
    return NotableSpec(search, reasons, limit)


@plan_of.register
def plan(spec: NotableSpec, session: Session) -> Plan:
    from streamcube.mining.notable.plan import NotablePlan

    return NotablePlan(spec, session)
