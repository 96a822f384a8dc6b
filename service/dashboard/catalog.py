"""What the dashboard can tell from a cube's catalog, without touching a reading."""

from typing import Any

from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.zones import fixed_offset
from streamcube.cubes import Cube
from streamcube.service.resolution import windows_for


def snapshot_of(cube: Cube) -> Snapshot:
    """Costs one small read while nothing has been committed."""
    return cube._store.snapshot()


def outline(snapshot: Snapshot) -> dict[str, Any]:
    """What the page needs to offer its choices."""
    schema, offset = snapshot.schema, fixed_offset(snapshot.schema.zone)
    measures, said = snapshot.measures, snapshot.declarations
    return {
        "version": snapshot.version,
        "name": snapshot.folder.name,
        "levels": list(schema.levels),
        "unit": str(schema.unit),
        "timezone": schema.timezone,
        "offset": None if offset is None else offset / 1000,
        "windows": [[str(window), window.nominal / 1000] for window in windows_for(schema.unit)],
        "measures": {name: len(measures[name].series) for name in sorted(measures)},
        "tagged": list(filter(snapshot.is_tagged, measures)),
        "units": {name: said[name].unit for name in measures if name in said and said[name].unit},
        "measure": max(measures, key=lambda m: (len(measures[m].series), m), default=None),
        "series": int(snapshot.in_use.sum()),
        "readings": snapshot.readings,
        "logs": list(snapshot.logs),
        "tables": list(snapshot.tables),
        "rules": list(snapshot.rules),
    }
