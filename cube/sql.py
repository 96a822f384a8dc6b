"""SQL over one snapshot, in a DuckDB database that lives in memory for one query."""

import glob
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.confinement import check_length
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.sandbox import run_apart
from streamcube.cube.specs import from_json
from streamcube.cube.sql_setup import Setup, connect
from streamcube.cube.sql_syntax import check_stays_inside, lists_tables, parse_select, tables_in
from streamcube.cube.store.alerts import alerts_table
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.parts import identifier, literal, rows_query, time_literal
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, Span, is_finite
from streamcube.cube.views.coefficients import CoefficientsSpec
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.spec import ViewSpec

Connection = duckdb.DuckDBPyConnection
# These would act on the database in memory, and so seem to work and do nothing.
_CHANGES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP")
_LISTS_TABLES = re.compile(
    r"\bshow\s+(all\s+)?tables\b|information_schema|duckdb_(views|columns)|query_table", re.I
)


def run_sql(session: Session, text: str) -> pd.DataFrame:
    check_is_text(text)
    with database(session, partial(_is_named, text)) as connection:
        _check_is_query(connection, text)
        return _frame(connection.execute(text))


def run_confined(session: Session, text: str, limit: int | None = None) -> pa.Table:
    """For a stranger's SQL: one SELECT of the cube's tables, in limited time and memory."""
    check_length(text)
    check_is_text(text)
    with _explaining(session), connect(threads=1) as connection:
        _check_is_query(connection, text)
        check_stays_inside(tree := parse_select(text, "The service"))
        named, lists_all = tables_in(tree), lists_tables(tree)
        setup = _setup(session, lambda name: lists_all or name.casefold() in named, connection)
        return run_apart(setup, text, limit, partial(session.executor.report, "Querying", 0))


def as_sql_frame(rows: pa.Table, timezone: str) -> pd.DataFrame:
    """The frame that `run_sql` would give for these rows."""
    with connect(threads=1) as connection:
        connection.execute(f"set timezone = {literal(timezone)}")
        places = [str(place) for place in range(rows.num_columns)]  # names may repeat
        connection.register("arriving", rows.rename_columns(places))
        named = (f'"{place}" as {identifier(name)}' for place, name in enumerate(rows.column_names))
        return _frame(connection.execute(f"select {', '.join(named)} from arriving"))


@contextmanager
def database(session: Session, wanted: Callable[[str], bool]) -> Iterator[Connection]:
    with _explaining(session), connect() as connection:
        _setup(session, wanted, connection).apply(connection)
        yield connection


def _is_named(text: str, name: str) -> bool:
    return name.replace('"', '""').casefold() in text.casefold() or bool(_LISTS_TABLES.search(text))


def _setup(session: Session, wanted: Callable[[str], bool], connection: Connection) -> Setup:
    """Defining a table checks or computes its data, so only the `wanted` ones are there."""
    setup = Setup(statements=[f"set timezone = {literal(session.snapshot.schema.timezone)}"])
    for name, define in _definitions(session, connection).items():
        if wanted(name):
            query = define(setup)
            setup.statements.append(f"create temp view {identifier(name)} as {query}")
    return setup


@contextmanager
def _explaining(session: Session) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if missing := re.search(r"Table with name \"?(.+?)\"? does not exist", str(error)):
            names = [*_BUILT_IN, *session.snapshot.tables, *session.snapshot.logs]
            raise unknown("table", missing[1], names) from None
        raise StreamCubeError(f"The query failed. {error}") from None


def check_is_text(text: object) -> None:
    if not isinstance(text, str) or re.search(r"[\0\ud800-\udfff]", text):
        raise StreamCubeError(f"A query is SQL as text, not {text!r}.")


def _check_is_query(connection: Connection, text: str) -> None:
    statements = connection.extract_statements(text)
    if not statements or statements[-1].type.name in _CHANGES:
        raise StreamCubeError(
            "sql() runs queries, and cannot change the cube. "
            "Use ingest(), delete(), materialize() or drop() for that."
        )


def _frame(result: Connection) -> pd.DataFrame:
    is_list = [str(column[1]).endswith("[]") for column in result.description]
    frame = result.df()
    for place in np.flatnonzero(is_list):
        cells = frame.iloc[:, place].map(lambda c: c.tolist() if isinstance(c, np.ndarray) else c)
        frame.isetitem(int(place), cells)
    return frame


def _definitions(session: Session, connection: Connection) -> dict[str, Callable[[Setup], str]]:
    """For each table, what adds its needs to a setup and gives its query."""
    definitions: dict[str, Callable[[Setup], str]] = {
        name: partial(define, session) for name, define in _BUILT_IN.items()
    }
    for place, table in enumerate(session.snapshot.tables.values()):
        definitions[table.name] = partial(_named, session, connection, table, f"_part_{place}")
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


def _named(
    session: Session, connection: Connection, table: Table, prefix: str, setup: Setup
) -> str:
    """`connection` serves only to look at the parts' columns."""
    files = session.snapshot.files_of("tables", table.name)
    if not files:
        return setup.give(prefix, from_json(table.spec).plan(session).columns.empty_table())
    aliases: dict[str, str] = {}
    for file in files:
        if file.path not in aliases:
            aliases[file.path] = f"{prefix}_{len(aliases)}"
            path = literal(file.locate(session.snapshot.folder))
            setup.statements.append(f"attach {path} as {aliases[file.path]} (read_only)")
            connection.execute(setup.statements[-1])
    queries = [rows_query(connection, aliases[file.path], file, ALWAYS) for file in files]
    for alias in aliases.values():
        connection.execute(f"detach {alias}")
    return " union all ".join(queries)


_BUILT_IN = {
    "readings": _readings,
    "series": _series,
    "coefficients": _coefficients,
    "alerts": _alerts,
}
