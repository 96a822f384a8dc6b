"""Rank the series that moved during an incident."""

from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.store import Session
from streamcube.mining.anomalies.spec import ChangesSpec


@plan_of.register
def plan(spec: ChangesSpec, session: Session) -> Plan:
    from streamcube.mining.anomalies.changes_plan import ChangesPlan

    return ChangesPlan(session, spec)
