"""Describes the result of a SELECT, from its columns, its syntax and the tables that it reads."""

from dataclasses import replace

import pyarrow as pa

from streamcube.cube.description import Cell, Description
from streamcube.cube.plan import plan_of
from streamcube.cube.series import SeriesTable
from streamcube.cube.specs import from_json
from streamcube.cube.sql.syntax import time_buckets
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import is_finite

_KEYS = {
    ("series",): "series",
    ("region",): "start_time",
    ("a", "b"): "start_time",
    ("leader", "follower"): "start_time",
    ("stream",): "item",
}
"""Names that make columns keys, each with a column that tells them from labels of those names."""
_NO_LABELS = {"level", "kind", "change", *(name for names in _KEYS for name in names)}
_SIDES = ("left_region", "right_region")


def describe(session: Session, text: str, reads: tuple[str, ...], rows: pa.Schema) -> Description:
    """Its cell is the longest that it reads or makes, and it waits for its slowest table."""
    snapshot, ticks = session.snapshot, session.snapshot.schema.ticks
    kept = [table for name, table in snapshot.tables.items() if name.casefold() in reads]
    tables = [_as_last_run(session, table) for table in kept]
    logs = [log for name, log in snapshot.logs.items() if name not in snapshot.rules]
    log_stops = [snapshot.log_span(log).stop for log in logs if log.name.casefold() in reads]
    has_readings = "readings" in reads or "coefficients" in reads
    stops = [table.settled_before for table in tables]
    stops += [ticks.floor(snapshot.until)] * has_readings
    settled = min(stops, default=max(log_stops, default=snapshot.until))
    cell = max([Cell(ticks), *(table.cell for table in tables)], key=lambda cell: cell.nominal)
    for step in time_buckets(text):
        if step.nominal > cell.nominal:
            cell = Cell(Grid(step, snapshot.schema.zone))
            settled = cell.grid.floor(settled)

    times = [field.name for field in rows if pa.types.is_timestamp(field.type)]
    time = next((name for name in ("time", "start_time", *times) if name in times), None)
    if time is None:
        cell = Cell(ticks)
        if log_stops and not has_readings:  # readings, which it does not read, may be far ahead
            settled = max(log_stops)
        elif is_finite(snapshot.until):
            settled = ticks.floor(max(snapshot.until, settled))
    keys = _keys(snapshot.series, rows)
    return Description(
        keys=keys,
        sign="value" if keys == _SIDES else None,
        labels=_labels(snapshot.series, rows, keys),
        time=time,
        end="end_time" if "end_time" in times else None,
        cell=cell,
        settled_before=settled,
        reach=None,
    )


def _as_last_run(session: Session, table: Table) -> Description:
    snapshot = session.snapshot
    unseen = snapshot.first_change(table.version, shapes=False)
    seen = table.schedule.watermark if table.schedule else min(snapshot.until, unseen)
    newest = seen + snapshot.schema.lateness.nominal if is_finite(seen) else seen
    then = session.seeing(replace(snapshot, newest=newest))
    return plan_of(from_json(table.spec), then).description


def _keys(series: SeriesTable, rows: pa.Schema) -> tuple[str, ...]:
    """Columns count as keys if they are called as in the built-in results."""
    names, labels = set(rows.names), set(series.columns.values())
    for keys, witness in _KEYS.items():
        if names >= set(keys) and (witness in names or not labels >= set(keys)):
            return keys
    if names >= {*_SIDES, "value"}:
        return _SIDES
    for name in ("members", "items"):
        if name in names and (name not in labels or pa.types.is_list(rows.field(name).type)):
            return (name,)
    return ()


def _labels(series: SeriesTable, rows: pa.Schema, keys: tuple[str, ...]) -> tuple[str, ...]:
    """A number is no tag, whatever it is called. Rows of miners have no tags in columns."""
    declared = [name for label, name in series.columns.items() if label in series.schema.labels]
    if keys and keys != ("series",):
        return tuple(name for name in declared if name in rows.names and name not in _NO_LABELS)
    texts = {field.name for field in rows if pa.types.is_string(field.type)}
    present = (name for name in series.columns.values() if name in rows.names)
    return tuple(name for name in present if name in declared or name in texts)
