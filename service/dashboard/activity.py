"""What the cube's rules have raised, and what its jobs and schedules are doing."""

from typing import Literal

from pydantic import BaseModel

from streamcube.cubes import Cube
from streamcube.service.dashboard.encoding import Json, jsonable, records
from streamcube.service.history import shown_history
from streamcube.service.regions import Regions

_SHOWN = 500


class AlertParams(BaseModel):
    rule: str | None = None
    acting: bool = False
    """Leave out the rules that only supply events to other rules."""


class JobParams(BaseModel):
    show: Literal["work", "all", "running", "failed"] = "work"


def alerts(cube: Cube, params: AlertParams) -> Json:
    """Newest first, with each one's region and measure, where it names them."""
    info, found = cube.info(), cube.alerts()
    rules = info["rules"]
    read = {name for rule in rules.values() for name in rule["reads"]}
    helpers = [name for name, rule in rules.items() if name.lower() in read and not rule["then"]]
    if params.rule is not None:
        found = found[found["rule"] == params.rule]
    elif params.acting:
        found = found[~found["rule"].isin(helpers)]
    newest = found.sort_values(["time", "id"], ascending=False).head(_SHOWN)
    paths = Regions.of(cube, info, None).by_name if len(found) else {}
    return {
        "rules": [jsonable(own) | {"name": n, "helper": n in helpers} for n, own in rules.items()],
        "total": len(found),
        "alerts": [alert | {"path": paths.get(alert["series"])} for alert in records(newest)],
    }


def jobs(cube: Cube, params: JobParams) -> Json:
    history = shown_history(cube)
    status = history["status"]
    shown = {
        "all": history,
        "work": history[~history["kind"].isin(["query", "sql"])],
        "running": history[status == "running"],
        "failed": history[status.isin(["failed", "lost"])],
    }[params.show]
    info = cube.info()
    return {
        "schedules": [
            jsonable(schedule) | {"name": name, "query": info["tables"].get(name)}
            for name, schedule in info["schedules"].items()
        ],
        "advice": jsonable(info["advice"]),
        "total": len(shown),
        "jobs": records(shown.iloc[::-1].head(_SHOWN)),
    }
