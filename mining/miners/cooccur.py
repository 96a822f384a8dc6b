"""Find the sets of items that keep turning up together."""

from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.store import Session
from streamcube.mining.cooccurrence.spec import CooccurrenceSpec


@plan_of.register
def plan(spec: CooccurrenceSpec, session: Session) -> Plan:
    from streamcube.mining.cooccurrence.plans import EachPeriod, WholeLog

    return (EachPeriod if spec.by_period else WholeLog)(session, spec)
