"""What the cube's rules have raised, and what its jobs and schedules are doing."""

import json
from typing import Literal

from pydantic import BaseModel

from streamcube.cube.store.parts import literal
from streamcube.cubes import Cube
from streamcube.service.dashboard.catalog import snapshot_of
from streamcube.service.dashboard.members import Members
from streamcube.service.dashboard.wire import Answer, plain, records
from streamcube.service.history import shown_history

_SHOWN = 500
_MEASURES = (
    "select id, json_extract(row, '$.measure') from alerts"
    " where id in (select value from json_each(?))"
)


class AlertQuestion(BaseModel):
    rule: str | None = None
    acting: bool = False
    """Leave out the rules that only supply events to other rules."""


class JobQuestion(BaseModel):
    show: Literal["work", "all", "running", "failed"] = "work"


def alerts(cube: Cube, question: AlertQuestion) -> Answer:
    """Newest first, with each one's region and measure, where it names them."""
    snapshot, rules = snapshot_of(cube), cube.info()["rules"]
    read = {name for rule in snapshot.rules.values() for name in rule.reads}
    helpers = [name for name, rule in rules.items() if name.lower() in read and not rule["then"]]
    condition = "true"
    if question.rule is not None:
        condition = f"rule = {literal(question.rule)}"
    elif question.acting and helpers:
        condition = f"rule not in ({', '.join(map(literal, helpers))})"
    found = cube.sql(
        f"select *, count(*) over () as total from alerts where {condition}"
        f" order by time desc, id desc limit {_SHOWN}"
    )
    paths = Members.of(snapshot, None).by_name if len(found) else {}
    with cube._store.catalog.reading() as database:
        measures = dict(database.execute(_MEASURES, (json.dumps(found["id"].tolist()),)))
    return {
        "rules": [plain(rule) | {"name": n, "helper": n in helpers} for n, rule in rules.items()],
        "total": int(found["total"].max()) if len(found) else 0,
        "alerts": [
            alert | {"path": paths.get(alert["series"]), "measure": measures.get(alert["id"])}
            for alert in records(found.drop(columns="total"))
        ],
    }


def jobs(cube: Cube, question: JobQuestion) -> Answer:
    history = shown_history(cube)
    status = history["status"]
    shown = {
        "all": history,
        "work": history[~history["kind"].isin(["query", "sql"])],
        "running": history[status == "running"],
        "failed": history[status.isin(["failed", "lost"])],
    }[question.show]
    info = cube.info()
    return {
        "schedules": [
            plain(schedule) | {"name": name, "query": info["tables"].get(name)}
            for name, schedule in info["schedules"].items()
        ],
        "advice": plain(info["advice"]),
        "total": len(shown),
        "jobs": records(shown.iloc[::-1].head(_SHOWN)),
    }
