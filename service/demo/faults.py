"""What can go wrong in the simulated data centre, as data."""

from dataclasses import dataclass

import numpy as np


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
