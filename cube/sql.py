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

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.specs import from_json
from streamcube.cube.store.alerts import alerts_table
from streamcube.cube.store.files import DataFile
from streamcube.cube.store.parts import connect, identifier, literal, rows_query, time_literal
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

    def is_named(name: str) -> bool:
        return name.replace('"', '""').casefold() in text.casefold() or bool(
            _LISTS_TABLES.search(text)
        )

    with database(session, is_named) as connection:
        _check_is_query(connection, text)
        return _frame(connection.execute(text))


@contextmanager
def database(session: Session, wanted: Callable[[str], bool]) -> Iterator[Connection]:
    """Defining a table checks or computes its data, so only the `wanted` ones are there."""
    definitions = _definitions(session)
    with connect() as connection:
        try:
            connection.execute(f"set timezone = {literal(session.snapshot.schema.timezone)}")
            connection.execute("attach ':memory:' as _given")
            for name in filter(wanted, definitions):
                query = definitions[name](connection)
                connection.execute(f"create temp view {identifier(name)} as {query}")
            yield connection
        except duckdb.Error as error:
            if missing := re.search(r"Table with name \"?(.+?)\"? does not exist", str(error)):
                raise unknown("table", missing[1], definitions) from None
            raise StreamCubeError(f"The query failed. {error}") from None


def check_is_text(text: object) -> None:
    if not isinstance(text, str):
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


def _definitions(session: Session) -> dict[str, Callable[[Connection], str]]:
    """For each table, what prepares a connection for it and gives its query."""
    definitions: dict[str, Callable[[Connection], str]] = {
        "readings": partial(_readings, session),
        "series": partial(_series, session),
        "coefficients": partial(_coefficients, session),
        "alerts": partial(_alerts, session),
    }
    for place, table in enumerate(session.snapshot.tables.values()):
        definitions[table.name] = partial(_named, session, table, f"_part_{place}")
    for log in session.snapshot.logs:
        definitions[log] = partial(_log, session, log)
    return definitions


def _given(connection: Connection, name: str, rows: pa.Table) -> str:
    """Copy rows to where no listing of tables shows them."""
    connection.register("_arriving", rows)
    connection.execute(f"create table _given.main.{name} as from _arriving")
    connection.unregister("_arriving")
    return f"from _given.main.{name}"


def _series(session: Session, connection: Connection) -> str:
    series, in_use = session.snapshot.series, session.snapshot.in_use
    order = series.hierarchy[0]
    rows = series.labels.add_column(0, "series", series.names).take(order[in_use[order]])
    return _given(connection, "_series", rows)


def _readings(session: Session, connection: Connection) -> str:
    snapshot = session.snapshot
    ids = np.arange(len(snapshot.series), dtype=np.int32)
    labels = _given(connection, "_labels", snapshot.series.labels.add_column(0, "series", [ids]))
    measures = ["select 0 as series, now() as time, '' as measure, 0::double as value where false"]
    for measure in snapshot.measures:
        if files := snapshot.files_of("readings", measure):
            measures.append(
                f"select series, time, {literal(measure)}, value {_scan(session, files)}"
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


def _log(session: Session, name: str, connection: Connection) -> str:
    if files := session.snapshot.files_of("events", name):
        seen = session.snapshot.log_span(session.snapshot.logs[name])
        return f"select time, stream, item {_scan(session, files)} where {_within(seen)}"
    return "select now() as time, '' as stream, '' as item where false"


def _scan(session: Session, files: list[DataFile]) -> str:
    paths = (literal(glob.escape(str(file.locate(session.snapshot.folder)))) for file in files)
    return f"from read_parquet([{', '.join(paths)}], hive_partitioning = false)"


def _coefficients(session: Session, connection: Connection) -> str:
    rows = CoefficientsSpec(ViewSpec(Selection()), None).plan(session).collect()
    return _given(connection, "_coefficients", rows)


def _alerts(session: Session, connection: Connection) -> str:
    return _given(connection, "_alerts", alerts_table(session.snapshot))


def _named(session: Session, table: Table, prefix: str, connection: Connection) -> str:
    files = session.snapshot.files_of("tables", table.name)
    if not files:
        return _given(connection, prefix, from_json(table.spec).plan(session).columns.empty_table())
    aliases: dict[str, str] = {}
    for file in files:
        if file.path not in aliases:
            aliases[file.path] = f"{prefix}_{len(aliases)}"
            path = literal(file.locate(session.snapshot.folder))
            connection.execute(f"attach {path} as {aliases[file.path]} (read_only)")
    return " union all ".join(rows_query(connection, aliases[f.path], f, ALWAYS) for f in files)
