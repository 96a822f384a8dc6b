"""What the demo asks of its cube. A finding sees only the cube, never the planted faults."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from streamcube.cubes import Cube
from streamcube.service.demo.data_centre import LOG

TABLES = ("racks_5min", "linked_racks")
"""The tables that findings leave in the cube."""
RULES = Path(__file__).with_name("rules.toml")


@dataclass(frozen=True)
class Finding:
    title: str
    call: str
    """How to ask the same in Python."""
    body: pd.DataFrame | str
    remark: str = ""


def zones_by_window(cube: Cube) -> Finding:
    view = cube["temperature"].rollup(by="zone", window="3h")
    cells = view.to_pandas()
    table = cells.assign(time=_clock(cells["time"]), value=cells["value"].round(1))
    hottest = cells.loc[cells["value"].idxmax()]
    return Finding(
        "Roll up: mean temperature by zone",
        view.description,
        table.pivot(index="zone", columns="time", values="value").reset_index(),
        f"The warmest is {hottest['zone']}, in the three hours from {hottest['time']:%H:%M}.",
    )


def accuracy_against_exact(cube: Cube) -> Finding:
    view = cube["temperature"].rollup(by="rack", window="1h", accuracy=[1, 4, 16, "exact"])
    cells = view.to_pandas().set_index(["time", "series", "accuracy"])[["value", "error"]].unstack()
    bounds = cells["error"].drop(columns=np.inf)
    errors = cells["value"][bounds.columns].sub(cells["value"][np.inf], axis=0).abs()
    table = pd.DataFrame(
        {
            "coefficients": bounds.columns.astype(int),
            "mean error": errors.mean().round(3),
            "worst error": errors.max().round(3),
            "guaranteed": bounds.max().round(3),
        }
    )
    return Finding(
        f"Approximate: a few coefficients a minute in place of {cube.info()['series']} readings",
        view.description,
        table,
        f"{(errors <= bounds).sum().sum():,} of {errors.size:,} approximate cells are within "
        "their own guaranteed error.",
    )


def top_coefficients(cube: Cube) -> Finding:
    query = cube["temperature"].coefficients(1)
    top = query.to_pandas()
    usual = top["value"].abs().median()
    top = top[top["value"].abs() > 2 * usual]
    left, right = top["left_region"].str.join(" + "), top["right_region"].str.join(" + ")
    top = top.assign(region=left.where(top["value"] > 0, right), size=top["value"].abs())
    table = top.groupby("region", sort=False, as_index=False).agg(
        first=("time", "min"), last=("time", "max"), coefficient=("size", "max")
    )
    return Finding(
        "Locate: the warm side of each minute's largest difference",
        query.description,
        table.assign(first=_clock(table["first"]), last=_clock(table["last"])).round(2),
        f"Listed when above twice the usual {usual:.2f}.",
    )


def missing_readings(cube: Cube) -> Finding:
    view = cube["temperature"].rollup(window="1h", agg="count")
    hours = view.to_pandas(empty=True)
    silent = hours[hours["value"].fillna(0) == 0]
    table = silent.groupby("series")["time"].agg(first="min", hours="size").reset_index()
    table["first"] = _clock(table["first"])
    return Finding("Gaps: whole hours without a reading", view.description, table)


def cuboid_and_plan(cube: Cube) -> Finding:
    cuboid = cube["temperature"].rollup(by="rack", window="5min")
    cuboid.materialize("racks_5min")
    coarser = cube["temperature"].rollup(by="zone", window="1h")
    return Finding(
        "Keep a cuboid: coarser views then use it by themselves",
        f"{cuboid.description}.materialize('racks_5min')\n{coarser.description}.explain()",
        coarser.explain(),
    )


def racks_that_move_together(cube: Cube) -> Finding:
    changes = cube["temperature"].rollup(by="rack", window="5min").diff()
    pairs = changes.correlations(length="4h", threshold=0.8, method="spearman")
    sources = re.findall(r"cuboid '\w+'", pairs.explain())
    pairs.materialize("linked_racks")
    text = "select a, b, count(*) as windows, min(r) from linked_racks group by all order by all"
    return Finding(
        "Mine: racks whose temperatures rise and fall together",
        f"changes = {changes.description}\n"
        f"changes{pairs.description.removeprefix(changes.description)}.materialize('linked_racks')\n"
        f"cube.sql({text!r})",
        cube.sql(text).round(2),
        f"Computed from {' and '.join(dict.fromkeys(sources)) or 'the readings'}.",
    )


def racks_that_follow(cube: Cube) -> Finding:
    changes = cube["load"].rollup(by="rack", window="5min").diff()
    query = changes.lag_correlations(max_lag="1h", threshold=0.8)
    rows = query.to_pandas().query("lag > 0")
    table = rows[["leader", "follower"]].assign(
        minutes=rows["delay"] // pd.Timedelta("1min"), r=rows["r"].round(2)
    )
    return Finding("Mine: racks whose load follows that of others", query.description, table)


def alarms_that_come_together(cube: Cube) -> Finding:
    query = cube.events(LOG).cooccurrences(within="60s", period="1h", min_streams=3)
    rows = query.to_pandas()
    table = rows[["items"]].assign(
        servers=rows["support"], first=_clock(rows["start_time"]), last=_clock(rows["end_time"])
    )
    title = "Mine: alarms that come together, on server after server"
    return Finding(title, query.description, table)


def alerts_of_rules(cube: Cube) -> Finding:
    rules, alerts = tomllib.loads(RULES.read_text()), cube.try_rules(RULES)
    acting = [name for name, rule in rules.items() if rule.get("then")]
    alerts = alerts[alerts["rule"].isin(acting)]
    return Finding(
        "Watch: the example rules, tried on this day",
        "cube.load_rules('rules.toml')  # or first: streamcube rules try CUBE rules.toml",
        alerts.assign(time=_clock(alerts["time"]), end_time=_clock(alerts["end_time"])),
        "Each problem raises one alert, which names it and says where it is.",
    )


def anomalies_by_region(cube: Cube) -> Finding:
    query = cube["temperature"].anomalies()
    rows = query.to_pandas()
    table = rows[["region", "kind"]].assign(
        first=_clock(rows["start_time"]),
        last=_clock(rows["end_time"]),
        value=rows["value"].round(1),
        expected=rows["expected"].round(1),
    )
    return Finding("Watch: regions that depart from their own past", query.description, table)


FINDINGS: list[Callable[[Cube], Finding]] = [
    zones_by_window,
    accuracy_against_exact,
    top_coefficients,
    missing_readings,
    cuboid_and_plan,
    racks_that_move_together,
    racks_that_follow,
    alarms_that_come_together,
    anomalies_by_region,
    alerts_of_rules,
]


def _clock(times: pd.Series) -> pd.Series:
    return times.dt.strftime("%H:%M")
