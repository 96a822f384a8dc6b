"""List what was unusual, where and when."""

from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.store.store import Session
from streamcube.mining.anomalies.spec import AnomalySpec


@plan_of.register
def plan(spec: AnomalySpec, session: Session) -> Plan:
    from streamcube.mining.anomalies.health_plan import HealthPlan
    from streamcube.mining.anomalies.scan_plan import ScanPlan

    return (HealthPlan if spec.method == "health" else ScanPlan)(session, spec)
