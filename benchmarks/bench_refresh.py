"""What a refresh costs after one new hour, as history grows tenfold. Arguments choose cases."""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import streamcube as sc

SERIES = 100
HOUR = 60
HISTORIES = [15_000, 150_000]
ROUNDS = 9
START = pd.Timestamp("2024-01-01")


def readings(first_tick: int, ticks: int, *, linked: bool) -> pd.DataFrame:
    """Episodes that never end: one sensor is always far off, one dies early, two may be linked."""
    minutes = first_tick + np.arange(ticks)
    values = np.random.default_rng(first_tick).normal(size=(ticks, SERIES))
    values[:, 0] += 500
    values[minutes > 1000, 1] = np.nan
    if linked:
        values[:, 3] = values[:, 2] + values[:, 3] / 4
    times = START + pd.to_timedelta(minutes, "min")
    return pd.DataFrame(values, index=times, columns=[f"s{number}" for number in range(SERIES)])


def feed(cube: sc.Cube, first_tick: int, ticks: int, case: str) -> None:
    if case != "cooccurrences":
        cube.ingest(readings(first_tick, ticks, linked=case == "linked-lags"), columns="sensor")
        return
    random, count = np.random.default_rng(first_tick), 2 * ticks
    times = START + pd.to_timedelta(first_tick + random.uniform(0, ticks, count), "min")
    streams, items = (random.integers(0, most, count).astype(str) for most in (6, 12))
    log = pd.DataFrame({"time": times.floor("s"), "stream": streams, "item": items})
    cube.ingest_events("seen", log, time="time", stream="stream", item="item")


def rules(cube: sc.Cube) -> None:
    """A quarter of an alert for each tick of history, and one that never ends."""
    cube.add_rule("high", on=cube["value"], where="value > 2.8", since=START)
    cube.add_rule("next", on="high", hold="2min", since=START)
    cube.add_rule("both", on={"all": ["high", "next"], "within": "5min"}, since=START)


def lags(cube: sc.Cube) -> None:
    query = cube["value"].lag_correlations(60, max_lag=4, step=60, threshold=0.5)
    query.schedule("kept", every="1h")


def scheduled(query: Callable[[sc.Cube], Any]) -> Callable[[sc.Cube], None]:
    return lambda cube: query(cube).schedule("kept", every="1h")


CASES: dict[str, Callable[[sc.Cube], None]] = {
    "view": scheduled(lambda c: c["value"].rollup(window="1h")),
    "correlations": scheduled(lambda c: c["value"].correlations(120, step=60, threshold=0.2)),
    "lags": lags,
    "linked-lags": lags,
    "cooccurrences": scheduled(
        lambda c: c.events("seen").cooccurrences(within="5min", period="1h", min_streams=3)
    ),
    "history": scheduled(lambda c: c["value"].anomalies()),
    "peers": scheduled(lambda c: c["value"].anomalies(method="peers")),
    "health": scheduled(lambda c: c["value"].anomalies(method="health")),
    "rules": rules,
    "rule-on-peers": lambda c: c.add_rule("odd", on=c["value"].anomalies(method="peers")),
}


def refresh_seconds(case: str, ticks: int) -> float:
    """The median, in CPU time."""
    seconds = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        sc.create(Path(scratch, "cube"), levels=["sensor"], unit="1min") as cube,
    ):
        feed(cube, 0, ticks, case)
        CASES[case](cube)
        cube.refresh()
        for hour in range(ROUNDS):
            feed(cube, ticks + hour * HOUR, HOUR, case)
            began = time.process_time()
            cube.refresh()
            seconds.append(time.process_time() - began)
    return float(np.median(seconds))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    print(f"\n### A refresh after one new hour of {SERIES} series (CPU time)\n")
    print("| Kept current | After {:,} ticks | After {:,} | Ratio |".format(*HISTORIES))
    print("|---|---:|---:|---:|")
    for case in sys.argv[1:] or CASES:
        short, long = (refresh_seconds(case, ticks) for ticks in HISTORIES)
        row = f"| {case} | {short * 1e3:.0f} ms | {long * 1e3:.0f} ms | {long / short:.2f} |"
        print(row, flush=True)
