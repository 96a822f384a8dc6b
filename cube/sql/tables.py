"""The tables that SQL sees, as queries of a snapshot's files."""

import glob
from collections.abc import Callable
from functools import partial

import numpy as np

from streamcube.cube.specs import from_json
from streamcube.cube.sql.database import Connection, Setup
from streamcube.cube.store.alerts import alerts_table
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.parts import identifier, literal, rows_query, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite
from streamcube.cube.views.coefficients import CoefficientsSpec
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.spec import ViewSpec


def setup_of(session: Session, wanted: Callable[[str], bool], connection: Connection) -> Setup:
    """Defining a table checks or computes its data, so only the `wanted` ones are there."""
    setup = Setup(statements=[f"set timezone = {literal(session.snapshot.schema.timezone)}"])
    for name, define in _definitions(session, connection).items():
        if wanted(name):
            query = define(setup)
            setup.statements.append(f"create temp view {identifier(name)} as {query}")
    return setup


def _definitions(session: Session, connection: Connection) -> dict[str, Callable[[Setup], str]]:
    """For each table, what adds its needs to a setup and gives its query."""
    definitions: dict[str, Callable[[Setup], str]] = {
        name: partial(define, session) for name, define in BUILT_IN.items()
    }
    for place, table in enumerate(session.snapshot.tables.values()):
        definitions[table.name] = partial(_kept, session, connection, table, f"_part_{place}")
    for log in session.snapshot.logs:
        definitions[log] = partial(_log, session, log)
    return definitions


def _series(session: Session, setup: Setup) -> str:
    series, in_use = session.snapshot.series, session.snapshot.in_use
    order = series.hierarchy[0]
    rows = series.labels.add_column(0, "series", series.names).take(order[in_use[order]])
    return setup.give("_series", rows)


def _readings(session: Session, setup: Setup) -> str:
    snapshot = session.snapshot
    ids = np.arange(len(snapshot.series), dtype=np.int32)
    labels = setup.give("_labels", snapshot.series.labels.add_column(0, "series", [ids]))
    measures = ["select 0 as series, now() as time, '' as measure, 0::double as value where false"]
    for measure in snapshot.measures:
        if files := snapshot.files_of("readings", measure):
            measures.append(
                f"select series, time, {literal(measure)}, value {_scan(session, files, setup)}"
            )
    columns = ", ".join(f"labels.{identifier(name)}" for name in snapshot.schema.labels)
    query = (
        f"select time, {columns}, measure, value from ({' union all '.join(measures)}) "
        f"join ({labels}) as labels using (series)"
    )
    seen = Span(snapshot.expired_before, snapshot.schema.ticks.floor(snapshot.until))
    return f"{query} where {_within(seen)}"


def _within(span: Span) -> str:
    ends = zip((">=", "<"), span, strict=True)
    conditions = [
        f"time {compared} {time_literal(end)}" for compared, end in ends if is_finite(end)
    ]
    return "false" if span.empty else " and ".join(conditions) or "true"


def _log(session: Session, name: str, setup: Setup) -> str:
    if files := session.snapshot.files_of("events", name):
        seen = session.snapshot.log_span(session.snapshot.logs[name])
        return f"select time, stream, item {_scan(session, files, setup)} where {_within(seen)}"
    return "select now() as time, '' as stream, '' as item where false"


def _scan(session: Session, files: list[DataFile], setup: Setup) -> str:
    paths = [str(file.locate(session.snapshot.folder)) for file in files]
    patterns = [glob.escape(path) for path in paths]
    setup.paths += {*paths, *patterns}
    return f"from read_parquet([{', '.join(map(literal, patterns))}], hive_partitioning = false)"


def _coefficients(session: Session, setup: Setup) -> str:
    rows = CoefficientsSpec(ViewSpec(Selection()), None).plan(session).collect()
    return setup.give("_coefficients", rows)


def _alerts(session: Session, setup: Setup) -> str:
    return setup.give("_alerts", alerts_table(session.snapshot))


def _kept(session: Session, connection: Connection, table: Table, prefix: str, setup: Setup) -> str:
    """Its parts are attached to learn their columns, and stay so if the query runs here too."""
    files = session.snapshot.files_of("tables", table.name)
    if not files:
        return setup.give(prefix, from_json(table.spec).plan(session).columns.empty_table())
    aliases: dict[str, str] = {}
    for file in files:
        if file.path not in aliases:
            aliases[file.path] = f"{prefix}_{len(aliases)}"
            path = literal(file.locate(session.snapshot.folder))
            attach = f"attach if not exists {path} as {aliases[file.path]} (read_only)"
            connection.execute(attach)
            setup.statements.append(attach)
    return " union all ".join(
        rows_query(connection, aliases[file.path], file, ALWAYS) for file in files
    )


BUILT_IN = {
    "readings": _readings,
    "series": _series,
    "coefficients": _coefficients,
    "alerts": _alerts,
}
