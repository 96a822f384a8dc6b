"""The event log of the simulated data centre: stray alarms, and a few that come together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from streamcube.cube.batch import IngestReport
from streamcube.cubes import Cube
from streamcube.service.demo.data_centre import DataCentre

LOG = "alarms"
_PARTS = ("disk", "fan", "memory", "network", "power", "raid")
_TROUBLES = ("error", "reset", "slow", "timeout", "warning")
_STRAY_PER_SERVER_MINUTE = 0.008


@dataclass(frozen=True)
class Outbreak:
    """Some servers, one after another, each raise the same alarms within seconds."""

    alarms: tuple[str, ...]
    start: int
    """Minutes into the simulation."""
    servers: int
    minutes: int = 45


BAD_UPDATE = Outbreak(("disk_timeout", "network_reset", "raid_error"), 10 * 60, servers=9)


def raised_in(centre: DataCentre, outbreak: Outbreak | None = BAD_UPDATE) -> pd.DataFrame:
    """Time, server and alarm, in order of time."""
    random = np.random.default_rng([centre.seed, 1])
    servers = centre.sensors[["zone", "rack", "server"]].agg("/".join, axis=1).unique().to_numpy()
    kinds = [f"{part}_{trouble}" for part in _PARTS for trouble in _TROUBLES]
    count = round(_STRAY_PER_SERVER_MINUTE * len(servers) * centre.minutes)
    seconds = random.integers(0, 60 * centre.minutes, count)
    where, what = random.choice(servers, count), random.choice(kinds, count)
    rows = list(zip(seconds, where, what, strict=True))
    if outbreak is not None:
        struck = random.permutation(servers)[: outbreak.servers]
        for turn, server in enumerate(struck):
            second = 60 * (outbreak.start + outbreak.minutes * turn // len(struck))
            rows += [(second + random.integers(30), server, alarm) for alarm in outbreak.alarms]
    log = pd.DataFrame(sorted(rows), columns=["time", "server", "alarm"])
    log = log[log["time"] < 60 * centre.minutes]
    return log.assign(time=centre.time_of(0) + pd.to_timedelta(log["time"], unit="s"))


def ingest(cube: Cube, alarms: pd.DataFrame) -> IngestReport:
    return cube.ingest_events(LOG, alarms, time="time", stream="server", item="alarm")
