"""What the dashboard can tell from a cube's catalog, without touching a reading."""

from functools import lru_cache
from typing import Any

from streamcube.cube.errors import unknown
from streamcube.cube.regions import name_of
from streamcube.cube.series import SeriesTable
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.zones import fixed_offset
from streamcube.cubes import Cube
from streamcube.service.resolution import windows_for

Path = tuple[str, ...]
"""A region's labels, from the top level down."""


def snapshot_of(cube: Cube) -> Snapshot:
    """Costs one small read while nothing has been committed."""
    return cube._store.snapshot()


def outline(snapshot: Snapshot) -> dict[str, Any]:
    """What the page needs to offer its choices."""
    schema, offset = snapshot.schema, fixed_offset(snapshot.schema.zone)
    measures = snapshot.measures
    return {
        "version": snapshot.version,
        "name": snapshot.folder.name,
        "levels": list(schema.levels),
        "unit": str(schema.unit),
        "timezone": schema.timezone,
        "offset": None if offset is None else offset / 1000,
        "windows": [[str(window), window.nominal / 1000] for window in windows_for(schema.unit)],
        "measures": {name: len(measure.series) for name, measure in measures.items()},
        "measure": max(measures, key=lambda m: (len(measures[m].series), m), default=None),
        "series": int(snapshot.in_use.sum()),
        "readings": snapshot.readings,
        "logs": list(snapshot.logs),
        "tables": list(snapshot.tables),
        "rules": list(snapshot.rules),
    }


def regions(snapshot: Snapshot, measure: str, depth: int, within: Path = ()) -> list[Path]:
    """The regions of `depth` labels that have the measure, in natural order."""
    if measure not in snapshot.measures:
        raise unknown("measure", measure, snapshot.measures)
    ids = snapshot.measures[measure].series
    paths, ordered = _paths(snapshot.series), ids[snapshot.series.position[ids].argsort()]
    inside = (paths[one] for one in ordered.tolist() if paths[one][: len(within)] == within)
    return list(dict.fromkeys(path[:depth] for path in inside))


@lru_cache(maxsize=2)
def paths_by_name(series: SeriesTable) -> dict[str, Path]:
    """Every region of every level."""
    prefixes = {path[:depth] for path in _paths(series) for depth in range(len(path) + 1)}
    return {name_of(path): path for path in sorted(prefixes, key=len)}


@lru_cache(maxsize=2)
def _paths(series: SeriesTable) -> list[Path]:
    columns = [series.labels[level].to_pylist() for level in series.schema.levels]
    return list(zip(*columns, strict=True))
