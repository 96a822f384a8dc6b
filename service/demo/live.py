"""Keeps the simulated data centre running, a minute of it each second, with fresh faults."""

import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from streamcube.cubes import Cube
from streamcube.service.demo.data_centre import DataCentre, Fault, ingest_alarms
from streamcube.service.demo.findings import RULES

_FIRST_FAULT = 15
_MINUTES_BETWEEN_FAULTS = 140
_MOST_MINUTES_AT_ONCE = 60


def start_watching(cube: Cube, centre: DataCentre) -> None:
    """Adds a schedule and the example rules, which also go over the history so far."""
    changes = cube["temperature"].rollup(by="rack", window="5min").diff()
    pairs = changes.correlations(length="4h", step="1h", threshold=0.8, method="spearman")
    pairs.schedule("linked_racks", every="10s")
    cube.load_rules(RULES, since=centre.start)


def later_days(centre: DataCentre) -> Iterator[DataCentre]:
    """The same seed keeps each sensor's own offset, but the faults strike elsewhere."""
    random = np.random.default_rng([centre.seed, 2])
    starts = range(_FIRST_FAULT, centre.minutes - _MINUTES_BETWEEN_FAULTS, _MINUTES_BETWEEN_FAULTS)

    def moved(fault: Fault, start: int) -> Fault:
        labels = centre.sensors.iloc[random.integers(len(centre.sensors))]
        region = "/".join(labels.iloc[: fault.region.count("/") + 1])
        return replace(fault, region=region, start=start)

    for day in itertools.count(1):
        faults = tuple(map(moved, itertools.cycle(centre.faults), starts))
        start = f"{centre.time_of(day * centre.minutes):%Y-%m-%d %H:%M}"
        yield replace(centre, start=start, faults=faults)


def feed(cube: Cube, centre: DataCentre, stop: threading.Event, pause: float = 1.0) -> None:
    """Carries on from the end of `centre`, a minute for each `pause` seconds, until `stop`."""
    for day in later_days(centre):
        readings, raised = day.readings(), day.alarms()
        began, sent = time.monotonic(), 0
        while sent < day.minutes:
            if stop.wait(max(0.0, began + (sent + 1) * pause - time.monotonic())):
                return
            # A slow machine sends several minutes at once, and so keeps up.
            due = int((time.monotonic() - began) / pause)
            until = min(max(due, sent + 1), sent + _MOST_MINUTES_AT_ONCE, day.minutes)
            cube.ingest(_between(readings, day.time_of(sent), day.time_of(until)))
            if len(new := _between(raised, day.time_of(sent), day.time_of(until))):
                ingest_alarms(cube, new)
            sent = until


def _between(rows: pd.DataFrame, start: pd.Timestamp, stop: pd.Timestamp) -> pd.DataFrame:
    return rows.iloc[slice(*rows["time"].searchsorted([start, stop]))]
