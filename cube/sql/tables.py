"""The tables that SQL sees, as queries of a snapshot's files."""

import glob
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamcube.cube.contents import list_series
from streamcube.cube.database import Connection, Setup, connect
from streamcube.cube.plan import plan_of
from streamcube.cube.specs import from_json
from streamcube.cube.store.alerts import alerts_table
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.parts import identifier, literal, rows_query, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.store.tail import measures_in, series_in
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite
from streamcube.cube.views.coefficients import CoefficientsSpec
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.spec import ViewSpec

_SECONDS_HELD = 900
"""DuckDB opens a file only when it comes to it, so a copy from an object store must stay."""


def setup_of(
    session: Session, wanted: Callable[[str], bool], connection: Connection, span: Span = ALWAYS
) -> Setup:
    """Define just the `wanted` tables, since defining one checks or computes its data.

    Those that have times keep the rows in `span`, and the episodes that reach into it.
    """
    snapshot = session.snapshot
    setup = Setup(statements=[f"set timezone = {literal(snapshot.schema.timezone)}"])
    queries = {name: define(session, setup) for name, define in BUILT_IN.items() if wanted(name)}
    for place, (name, table) in enumerate(snapshot.tables.items()):
        # A table of SQL has no files, and so no columns to show, while it is being written.
        if wanted(name) and (table.spec["type"] != "sql" or snapshot.files_of("tables", name)):
            queries[name] = _kept(session, connection, table, f"_part_{place}", setup)
    queries |= {name: _log(session, name, setup) for name in snapshot.logs if wanted(name)}
    if span != ALWAYS:
        queries = _narrowed(queries, span, setup)
    for name, query in queries.items():
        setup.statements.append(f"create temp view {identifier(name)} as {query}")
    return setup


def time_columns(columns: pa.Schema) -> tuple[str | None, str | None]:
    """The column of a row's time, and that of its end, as far as it has them."""
    times = [field.name for field in columns if pa.types.is_timestamp(field.type)]
    time = next((name for name in ("time", "start_time", *times) if name in times), None)
    return time, "end_time" if "end_time" in times else None


def _narrowed(queries: dict[str, str], span: Span, setup: Setup) -> dict[str, str]:
    narrowed = dict(queries)
    with connect(threads=1) as connection:
        empty = {name: rows.slice(0, 0) for name, rows in setup.given.items()}
        replace(setup, given=empty).apply(connection)
        for name, query in queries.items():
            time, end = time_columns(connection.sql(query).limit(0).to_arrow_table().schema)
            if time is not None:
                first = identifier(time)
                last = f"coalesce({identifier(end)}, {first})" if end else first
                narrowed[name] = f"from ({query}) where {_within(span, first, last)}"
    return narrowed


def _series(session: Session, setup: Setup) -> str:
    return setup.give("_series", list_series(session.snapshot))


def _readings(session: Session, setup: Setup) -> str:
    snapshot = session.snapshot
    ids = np.flatnonzero(snapshot.in_use).astype(np.int32)
    own = snapshot.series.table(ids)
    rows = pa.table([ids, *own.columns], ["series", *own.column_names])
    labels = setup.give("_labels", rows)
    measures = ["select 0 as series, now() as time, '' as measure, 0::double as value where false"]
    others: list[DataFile] = []
    for measure in snapshot.measures:
        stored = [file for file in snapshot.files_of("readings", measure) if file.path]
        others += [file for file in stored if not _stands_alone(file)]
        if files := list(filter(_stands_alone, stored)):
            measures.append(
                f"select series, time, {literal(measure)}, value {_scan(session, files, setup)}"
            )
    measures += _shared_and_tail(session, others, setup)
    columns = "".join(f"labels.{identifier(name)}, " for name in rows.column_names[1:])
    query = (
        f"select time, {columns}measure, value from ({' union all '.join(measures)}) "
        f"join ({labels}) as labels using (series)"
    )
    seen = Span(snapshot.expired_before, snapshot.schema.ticks.floor(snapshot.until))
    return f"{query} where {_within(seen)}"


def _stands_alone(chunk: DataFile) -> bool:
    return chunk.segment is None and not chunk.held and not chunk.patches


def _shared_and_tail(session: Session, files: list[DataFile], setup: Setup) -> list[str]:
    """Queries of the tail, and of the chunks that lie in packs, under patches or under it."""
    snapshot, queries, replaced = session.snapshot, [], ""
    if snapshot.tail.parts:
        readings, names = snapshot.tail.distinct(), snapshot.measures.names
        ids, codes = np.unique(measures_in(readings.series), return_inverse=True)
        nanos = np.zeros(len(readings), np.int16) if readings.nanos is None else readings.nanos
        rows = replace(readings, series=series_in(readings.series), nanos=nanos).to_arrow()
        measure = pa.array([names[number] for number in ids.tolist()]).take(codes)
        tail = setup.give("_tail", rows.append_column("measure", measure))
        queries.append(f"select series, time, measure, value {tail}")
        if any(file.held for file in files):
            replaced = f"anti join ({tail}) using (measure, series, time, nanos)"
    if files:
        patches, patched = [patch for file in files for patch in file.patches], ""
        if patches:
            same = (f"own.{name} = top.{name}" for name in ("measure", "series", "time", "nanos"))
            patched = (
                f"anti join ({_layers(session, patches, setup, '_patches')}) as top "
                f"on {' and '.join(same)} and own.layer < top.layer"
            )
        layers = _layers(session, [*files, *patches], setup, "_segments")
        queries.append(
            "select series, time, measure, value "
            f"from (select own.* from ({layers}) as own {patched}) {replaced}"
        )
    return queries


def _layers(session: Session, files: list[DataFile], setup: Setup, name: str) -> str:
    """One scan of these chunks and patches, with the measure and layer of each reading."""
    paths = {file.path: file for file in files}
    places = {path: place for place, path in enumerate(paths)}
    owners = {
        "file": pa.array([places[file.path] for file in files], pa.uint64()),
        "segment": pa.array([file.segment or 0 for file in files], pa.int32()),
        "measure": [file.owner for file in files],
        "layer": [file.variant for file in files],
    }
    scan = _scan(session, list(paths.values()), setup, ", union_by_name = true")
    return (
        "from (select series, time, value, file, coalesce(segment, 0) as segment,"
        f" coalesce(nanos, 0) as nanos from (select *, file_index as file {scan}"
        " union all by name select 0 as segment, 0::smallint as nanos where false)) "
        f"join ({setup.give(name, pa.table(owners))}) using (file, segment)"
    )


def _within(span: Span, first: str = "time", last: str = "time") -> str:
    """The condition that a row, from its `first` to its `last` time, touches a span."""
    ends = zip((f"{last} >=", f"{first} <"), span, strict=True)
    conditions = [f"{compared} {time_literal(end)}" for compared, end in ends if is_finite(end)]
    return "false" if span.empty else " and ".join(conditions) or "true"


def _log(session: Session, name: str, setup: Setup) -> str:
    if files := session.snapshot.files_of("events", name):
        seen = session.snapshot.log_span(session.snapshot.logs[name])
        return f"select time, stream, item {_scan(session, files, setup)} where {_within(seen)}"
    return "select now() as time, '' as stream, '' as item where false"


def _scan(session: Session, files: list[DataFile], setup: Setup, options: str = "") -> str:
    paths = [str(file.locate(session.snapshot.folder, _SECONDS_HELD)) for file in files]
    patterns = [glob.escape(path) for path in paths]
    setup.paths += {*paths, *patterns}
    listed = ", ".join(map(literal, patterns))
    return f"from read_parquet([{listed}], hive_partitioning = false{options})"


def _coefficients(session: Session, setup: Setup) -> str:
    rows = plan_of(CoefficientsSpec(ViewSpec(Selection()), None), session).collect()
    return setup.give("_coefficients", rows)


def _alerts(session: Session, setup: Setup) -> str:
    return setup.give("_alerts", alerts_table(session.snapshot))


def _kept(session: Session, connection: Connection, table: Table, prefix: str, setup: Setup) -> str:
    """Attach a named table's parts to learn their columns. A query that runs here uses them."""
    files = session.snapshot.files_of("tables", table.name)
    if not files:
        return setup.give(prefix, plan_of(from_json(table.spec), session).columns.empty_table())
    aliases: dict[str, str] = {}
    for file in files:
        if file.path not in aliases:
            aliases[file.path] = f"{prefix}_{len(aliases)}"
            path = literal(file.locate(session.snapshot.folder, _SECONDS_HELD))
            attach = f"attach if not exists {path} as {aliases[file.path]} (read_only)"
            connection.execute(attach)
            setup.statements.append(attach)
    # A part lacks the tags that came after it. The widest goes first, and orders the columns.
    queries = [rows_query(connection, aliases[file.path], file, ALWAYS) for file in files]
    widest = max(queries, key=lambda query: len(connection.sql(query).columns))
    return " union all by name ".join([f"({widest} limit 0)", *queries])


BUILT_IN = {
    "readings": _readings,
    "series": _series,
    "coefficients": _coefficients,
    "alerts": _alerts,
}
