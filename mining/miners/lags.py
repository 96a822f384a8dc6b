"""Find which series follows which, by how long, and when."""

from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.store import Session
from streamcube.mining.lag.spec import LagSpec


@plan_of.register
def plan(spec: LagSpec, session: Session) -> Plan:
    from streamcube.mining.lag.plan import LagPlan

    return LagPlan(session, spec)
