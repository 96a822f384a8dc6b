"""A seeded simulation of the data centre in the CHAOS paper (sections 3.1 and 3.5).

Each zone has a cooling unit and racks of servers. A server has a sensor at its inlet and one at its
outlet, where the air is warmer by an amount that follows its load. Both report temperature and
humidity every minute; the outlet's row also carries the server's load, in percent.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from streamcube.cube.batch import IngestReport
from streamcube.cube.errors import unknown
from streamcube.cubes import Cube

LEVELS = ("zone", "rack", "server", "sensor")
UNIT = "1min"
LOG = "alarms"

_DAY = 24 * 60
_WARMEST_MINUTE = 15 * 60
_DEGREES_PER_PERCENT_LOAD = 0.08
_HUMIDITY_NOISE = 0.5
_SHARE_LOST = 0.002
_OUTAGES_PER_SENSOR_DAY = 0.05
_LONGEST_OUTAGE = 5
_PARTS = ("disk", "fan", "memory", "network", "power", "raid")
_TROUBLES = ("error", "reset", "slow", "timeout", "warning")
_STRAY_PER_SERVER_MINUTE = 0.008


@dataclass(frozen=True)
class Fault:
    """Something that happens to every sensor of a region, for a while. Load is never affected."""

    kind: str
    region: str
    """Named as a series is: "zone1", or "zone1/rack2/server3/inlet"."""
    start: int
    """Minutes into the simulation."""
    minutes: int
    temperature: float = 0.0
    """Degrees added at full strength."""
    humidity: float = 0.0
    """Percentage points added at full strength."""
    ramp: int = 1
    """Minutes to reach full strength. A fault ends at once."""
    silent: bool = False

    def strength(self, minutes: int) -> np.ndarray:
        """From 0 to 1, for each minute of the simulation."""
        elapsed = np.arange(minutes) - self.start
        rising = np.clip((elapsed + 1) / self.ramp, 0, 1)
        return np.where(elapsed < self.minutes, rising, 0.0)

    @property
    def effect(self) -> str:
        if self.silent:
            return "no readings"
        sizes = ((self.temperature, "C"), (self.humidity, "% humidity"))
        changes = ", ".join(f"{size:+g} {unit}" for size, unit in sizes if size)
        return changes + (f" over {self.ramp} min" if self.ramp > 1 else "")


# Use `dataclasses.replace` for the same fault at another place, time or size.
FAULTY_SENSOR = Fault("faulty sensor", "zone1/rack2/server5/outlet", 3 * 60, 120, temperature=25)
BROKEN_PIPE = Fault(
    "broken hot-water pipe", "zone4/rack1", 8 * 60 + 30, 60, temperature=7, humidity=30
)
OVERHEATING_SERVER = Fault(
    "overheating server", "zone2/rack3/server7", 12 * 60, 150, temperature=30, ramp=150
)
FAILED_COOLING = Fault("failed cooling unit", "zone3", 17 * 60, 120, temperature=8, ramp=20)
SILENT_SENSOR = Fault("silent sensor", "zone1/rack4/server2/inlet", 21 * 60, 180, silent=True)

FAULTS = (FAULTY_SENSOR, BROKEN_PIPE, OVERHEATING_SERVER, FAILED_COOLING, SILENT_SENSOR)


@dataclass(frozen=True)
class Outbreak:
    """Some servers, one after another, each raise the same alarms within seconds."""

    alarms: tuple[str, ...]
    start: int
    """Minutes into the simulation."""
    servers: int
    minutes: int = 45


BAD_UPDATE = Outbreak(("disk_timeout", "network_reset", "raid_error"), 10 * 60, servers=9)


@dataclass(frozen=True)
class DataCentre:
    """Faults draw no random numbers: one seed gives the same readings wherever they do not act."""

    zones: int = 4
    racks: int = 4
    """In each zone."""
    servers: int = 8
    """In each rack."""
    minutes: int = _DAY
    start: str = "2025-06-02"
    """In UTC."""
    noise: float = 0.2
    """The standard deviation of a temperature reading."""
    gaps: bool = True
    """Whether a few readings are lost, singly and in outages of some minutes."""
    shared_job: tuple[str, ...] = ("zone1/rack1", "zone2/rack4", "zone4/rack3")
    """Regions that run one job, so that their loads move together."""
    faults: tuple[Fault, ...] = FAULTS
    seed: int = 0
    next_stage: str | None = None
    """A region that takes up the shared job's output, so that its load follows theirs."""
    delay: int = 15
    """In minutes, for `next_stage`."""

    @cached_property
    def sensors(self) -> pd.DataFrame:
        """A row of labels for each sensor: a server's inlet, then its outlet."""
        counts = {"zone": self.zones, "rack": self.racks, "server": self.servers}
        members = [[f"{level}{n + 1}" for n in range(count)] for level, count in counts.items()]
        labels = pd.MultiIndex.from_product([*members, ["inlet", "outlet"]], names=LEVELS)
        return labels.to_frame(index=False)

    def time_of(self, minute: int) -> pd.Timestamp:
        return pd.Timestamp(self.start, tz="UTC") + pd.Timedelta(minutes=minute)

    def sensors_in(self, region: str) -> np.ndarray:
        """Which rows of `sensors` lie in the region."""
        inside = np.ones(len(self.sensors), dtype=bool)
        for level, label in zip(LEVELS, region.split("/", len(LEVELS) - 1), strict=False):
            inside &= (self.sensors[level] == label).to_numpy()
            if not inside.any():
                raise unknown(level, label, self.sensors[level].unique())
        return inside

    def readings(self) -> pd.DataFrame:
        """Time, the labels, temperature, humidity and load, in order of time."""
        random = np.random.default_rng(self.seed)
        load = self._load(random)
        temperature, humidity = self._temperature(random, load), self._humidity(random)
        heard = self._heard(random)
        for fault in self.faults:
            inside, strength = self.sensors_in(fault.region), fault.strength(self.minutes)[:, None]
            temperature[:, inside] += fault.temperature * strength
            humidity[:, inside] += fault.humidity * strength
            if fault.silent:
                heard[:, inside] &= strength == 0
        load_by_sensor = np.full_like(temperature, np.nan)
        load_by_sensor[:, 1::2] = load

        minute, sensor = np.nonzero(heard)
        rows = self.sensors.astype("category").take(sensor).reset_index(drop=True)
        times = pd.date_range(self.time_of(0), periods=self.minutes, freq=UNIT)
        rows.insert(0, "time", times[minute])
        return rows.assign(
            temperature=temperature[heard].round(2),
            humidity=humidity[heard].clip(0, 100).round(1),
            load=load_by_sensor[heard].round(1),
        )

    def alarms(self, outbreak: Outbreak | None = BAD_UPDATE) -> pd.DataFrame:
        """Time, server and alarm, in order of time: stray ones, and those of the outbreak."""
        random = np.random.default_rng([self.seed, 1])
        servers = self.sensors[["zone", "rack", "server"]].agg("/".join, axis=1).unique().to_numpy()
        kinds = [f"{part}_{trouble}" for part in _PARTS for trouble in _TROUBLES]
        count = round(_STRAY_PER_SERVER_MINUTE * len(servers) * self.minutes)
        seconds = random.integers(0, 60 * self.minutes, count)
        where, what = random.choice(servers, count), random.choice(kinds, count)
        rows = list(zip(seconds, where, what, strict=True))
        if outbreak is not None:
            struck = random.permutation(servers)[: outbreak.servers]
            for turn, server in enumerate(struck):
                second = 60 * (outbreak.start + outbreak.minutes * turn // len(struck))
                rows += [(second + random.integers(30), server, alarm) for alarm in outbreak.alarms]
        log = pd.DataFrame(sorted(rows), columns=["time", "server", "alarm"])
        log = log[log["time"] < 60 * self.minutes]
        return log.assign(time=self.time_of(0) + pd.to_timedelta(log["time"], unit="s"))

    def _load(self, random: np.random.Generator) -> np.ndarray:
        """Minutes by servers."""
        servers = len(self.sensors) // 2
        load = random.uniform(35, 55, servers) + 12 * self._daily_cycle()
        load += 4 * _wander(random, self.minutes, servers)
        job = 8 * _wander(random, self.minutes, 1)
        for region in self.shared_job:
            load[:, self.sensors_in(region)[1::2]] += job
        if self.next_stage is not None:
            late = np.maximum(np.arange(self.minutes) - self.delay, 0)
            load[:, self.sensors_in(self.next_stage)[1::2]] += job[late]
        return load.clip(0, 100)

    def _temperature(self, random: np.random.Generator, load: np.ndarray) -> np.ndarray:
        """Minutes by sensors."""
        air = 20 + self._offsets(random, 0.3) + self._daily_cycle()
        air[:, 1::2] += 4 + _DEGREES_PER_PERCENT_LOAD * load
        return air + random.normal(0, self.noise, air.shape)

    def _humidity(self, random: np.random.Generator) -> np.ndarray:
        air = 45 + self._offsets(random, 1) - 3 * self._daily_cycle()
        air[:, 1::2] -= 12  # the same moisture is a lower relative humidity in warm air
        return air + random.normal(0, _HUMIDITY_NOISE, air.shape)

    def _heard(self, random: np.random.Generator) -> np.ndarray:
        shape = (self.minutes, len(self.sensors))
        if not self.gaps:
            return np.ones(shape, dtype=bool)
        heard = random.random(shape) >= _SHARE_LOST
        for minute, sensor in np.argwhere(random.random(shape) < _OUTAGES_PER_SENSOR_DAY / _DAY):
            heard[minute : minute + random.integers(2, _LONGEST_OUTAGE + 1), sensor] = False
        return heard

    def _offsets(self, random: np.random.Generator, deviation: float) -> np.ndarray:
        """A steady offset for each sensor: its own, its rack's and its zone's."""
        offsets = random.normal(0, deviation, (self.zones, self.racks, 2 * self.servers))
        offsets += random.normal(0, deviation, (self.zones, self.racks, 1))
        offsets += random.normal(0, deviation, (self.zones, 1, 1))
        return offsets.ravel()

    def _daily_cycle(self) -> np.ndarray:
        """From -1 to 1, as a column."""
        first = self.time_of(0)
        minute_of_day = 60 * first.hour + first.minute + np.arange(self.minutes)
        return np.cos(2 * np.pi * (minute_of_day - _WARMEST_MINUTE) / _DAY)[:, None]


def ingest_alarms(cube: Cube, alarms: pd.DataFrame) -> IngestReport:
    return cube.ingest_events(LOG, alarms, time="time", stream="server", item="alarm")


def _wander(random: np.random.Generator, minutes: int, count: int) -> np.ndarray:
    """Columns of unit variance that forget their past in about ten minutes."""
    memory = 0.9
    paths = random.normal(size=(minutes, count))
    for minute in range(1, minutes):
        paths[minute] = memory * paths[minute - 1] + np.sqrt(1 - memory**2) * paths[minute]
    return paths
