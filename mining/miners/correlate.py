"""Find the pairs of series that move together."""

from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.store import Session
from streamcube.mining.correlation.spec import CorrelationSpec, GroupsSpec, TransitionsSpec


@plan_of.register
def plan(spec: CorrelationSpec, session: Session) -> Plan:
    from streamcube.mining.correlation.plan import CorrelationPlan

    return CorrelationPlan(session, spec)


@plan_of.register
def plan_groups(spec: GroupsSpec, session: Session) -> Plan:
    from streamcube.mining.correlation.links import GroupsPlan

    return GroupsPlan(session, spec.pairs)


@plan_of.register
def plan_transitions(spec: TransitionsSpec, session: Session) -> Plan:
    from streamcube.mining.correlation.links import TransitionsPlan

    return TransitionsPlan(session, spec.pairs)
