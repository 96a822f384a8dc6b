"""What the dashboard knows of a cube without touching a reading."""

from functools import lru_cache
from pathlib import Path

from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import FOREVER
from streamcube.cube.timeline.zones import fixed_offset, parse_zone
from streamcube.cube.views.aggregates import AGGREGATES
from streamcube.cubes import Cube
from streamcube.service.dashboard.encoding import Json, micros
from streamcube.service.resolution import windows_for


class CubeSummary:
    """The cube's settings, measures and times at one version."""

    def __init__(self, cube: Cube, version: int) -> None:
        self.version, self.info = version, cube.info()
        self.measures = cube.measures().set_index("measure").sort_index()
        self.unit, self.zone = Duration.parse(self.info["unit"]), parse_zone(self.info["timezone"])
        self.ticks = Grid(self.unit, self.zone)
        self.expired_before = self._time("expired_before")
        lateness = Duration.parse(self.info["lateness"], zero=True)
        self.newest = self._time("watermark") + lateness.nominal

    def _time(self, key: str) -> int:
        return -FOREVER if self.info[key] is None else int(micros([self.info[key]])[0])

    def outline(self) -> Json:
        """What the page needs to offer its choices."""
        info, offset, sizes = self.info, fixed_offset(self.zone), self.measures["series"].to_dict()
        same = ("levels", "unit", "timezone", "units", "series", "readings")
        return {key: info[key] for key in same} | {
            "version": self.version,
            "name": Path(info["path"]).name,
            "offset": None if offset is None else offset / 1000,
            "windows": [[str(window), window.nominal / 1000] for window in windows_for(self.unit)],
            "aggregates": list(AGGREGATES),
            "approximable": [name for name, agg in AGGREGATES.items() if agg.error],
            "measures": sizes,
            "tagged": list(self.measures.index[self.measures["tagged"]]),
            "measure": max(sizes, key=lambda name: (sizes[name], name), default=None),
            "logs": list(info["events"]),
            "tables": list(info["tables"]),
            "rules": list(info["rules"]),
        }


def summary_of(cube: Cube) -> CubeSummary:
    """Costs one small read while nothing has been committed."""
    return _cached(cube, cube.version)


_cached = lru_cache(maxsize=2)(CubeSummary)
