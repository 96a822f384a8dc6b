"""What a cube holds, from its catalog alone."""

from typing import Any

import numpy as np

from streamcube.cube.kinds import Declaration
from streamcube.cube.specs import from_json
from streamcube.cube.store.files import SUFFIXES
from streamcube.cube.store.snapshot import Log, Snapshot
from streamcube.cube.timeline.spans import hull, is_finite
from streamcube.cube.timeline.zones import timestamp


def summarize(snapshot: Snapshot) -> dict[str, Any]:
    schema = snapshot.schema
    chunks = [file for file in snapshot.files if file.kind == "readings"]
    span = hull([*(file.span for file in chunks), *(part.span for part in snapshot.tail.parts)])
    sizes = {
        kind: sum({f.path: f.size for f in snapshot.files if f.kind == kind}.values())
        for kind in SUFFIXES
    }
    sizes["readings"] += sum(part.size for part in snapshot.tail.parts)
    declared = {name: snapshot.declarations.get(name, Declaration()) for name in snapshot.measures}
    times = {
        "first": None if span.empty else span.start,
        "last": None if span.empty else span.stop - 1,
        "watermark": snapshot.watermark,
        "expired_before": snapshot.expired_before,
    }
    return {
        "path": str(snapshot.folder),
        "format_version": snapshot.format_version,
        **schema.to_json(),
        "levels": list(schema.levels),
        "attributes": list(schema.attributes),
        "tags": snapshot.series.tags_among(np.flatnonzero(snapshot.in_use)),
        "series": int(snapshot.in_use.sum()),
        "measures": list(snapshot.measures),
        "kinds": {name: said.kind or "gauge" for name, said in declared.items()},
        "units": {name: said.unit for name, said in declared.items() if said.unit},
        "rollovers": {name: said.rollover for name, said in declared.items() if said.rollover},
        "readings": snapshot.readings,
        **_as_timestamps(snapshot, times),
        "events": {name: _of_log(snapshot, log) for name, log in snapshot.logs.items()},
        "tables": {name: str(from_json(table.spec)) for name, table in snapshot.tables.items()},
        "bytes": sizes,
    }


def _of_log(snapshot: Snapshot, log: Log) -> dict[str, Any]:
    chunks = snapshot.files_of("events", log.name)
    times = {
        "first": chunks[0].span.start if chunks else None,
        "last": chunks[-1].span.stop - 1 if chunks else None,
        "watermark": snapshot.watermark_behind(log.newest),
    }
    return {"events": sum(file.rows for file in chunks), **_as_timestamps(snapshot, times)}


def _as_timestamps(snapshot: Snapshot, times: dict[str, int | None]) -> dict[str, Any]:
    zone = snapshot.schema.zone
    return {
        name: timestamp(zone, time) if time is not None and is_finite(time) else None
        for name, time in times.items()
    }
