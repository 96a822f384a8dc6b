"""A cube's measures, series, times and alerts as tables, from its catalog alone."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import unknown
from streamcube.cube.store.alerts import alerts_table
from streamcube.cube.store.layout import connect
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import Span, hull


def list_measures(snapshot: Snapshot) -> pa.Table:
    """A row per measure: how many series it has, and whether tags tell them apart."""
    measures = snapshot.measures
    return pa.table(
        {
            "measure": pa.array(measures, pa.string()),
            "series": pa.array([len(each.series) for each in measures.values()], pa.int64()),
            "tagged": pa.array(map(snapshot.is_tagged, measures), pa.bool_()),
        }
    )


def list_series(snapshot: Snapshot, measure: str | None = None) -> pa.Table:
    """The names and labels of one measure's series, or of all, in natural order."""
    series = snapshot.series
    if measure is None:
        ids = np.flatnonzero(snapshot.in_use)
    else:
        ids = snapshot.measures[_known(snapshot, measure)].series
    ids = ids[series.position[ids].argsort()]
    labels = series.table(ids)
    return pa.table([series.names.take(ids), *labels.columns], ["series", *labels.column_names])


def list_coverage(snapshot: Snapshot, measure: str) -> pa.Table:
    """A row per stored chunk of a measure's readings, after one for the time that has none left."""
    chunks = snapshot.files_of("readings", _known(snapshot, measure))
    rows = [(chunk.span, chunk.rows) for chunk in chunks]
    extent, read = snapshot.extent(measure), hull(chunk.span for chunk in chunks)
    if not (summarized := Span(extent.start, extent.stop if read.empty else read.start)).empty:
        rows.insert(0, (summarized, 0))
    time = pa.timestamp("us", snapshot.schema.timezone)
    return pa.table(
        {
            "start_time": pa.array([span.start for span, _ in rows], time),
            "end_time": pa.array([span.stop - 1 for span, _ in rows], time),
            "readings": pa.array([count for _, count in rows], pa.int64()),
        }
    )


def list_alerts(snapshot: Snapshot) -> pa.Table:
    """The SQL table `alerts`, with the measure of the row that raised each, if it names one."""
    alerts = alerts_table(snapshot)
    with closing(connect(snapshot.folder)) as database:
        query = "select id, cast(json_extract(row, '$.measure') as text) from alerts"
        measures = dict(database.execute(query))
    column = pa.array(map(measures.get, alerts["id"].to_pylist()), pa.string())
    return alerts.append_column("measure", column)


def _known(snapshot: Snapshot, measure: object) -> str:
    if not isinstance(measure, str) or measure not in snapshot.measures:
        raise unknown("measure", measure, snapshot.measures)
    return measure
