"""SQL over one snapshot, in a DuckDB database that lives in memory for one query."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.database import Connection, connect
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.sql.sandbox import run_apart
from streamcube.cube.sql.syntax import (
    check_stays_inside,
    check_text,
    lists_tables,
    parse_select,
    tables_in,
)
from streamcube.cube.sql.tables import BUILT_IN, setup_of
from streamcube.cube.store.parts import identifier, literal
from streamcube.cube.store.store import Session

# These would act on the database in memory, and so seem to work and do nothing.
_CHANGES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP")
_LISTS_TABLES = re.compile(
    r"\bshow\s+(all\s+)?tables\b|information_schema|duckdb_(views|columns)|query_table", re.I
)


def run_sql(session: Session, text: str) -> pd.DataFrame:
    check_text(text)
    with connected(session, partial(_is_named, text)) as connection:
        _check_is_query(connection, text)
        return _frame(connection.execute(text))


def run_confined(session: Session, text: str, limit: int | None = None) -> pa.Table:
    """For a stranger's SQL: one SELECT of the cube's tables, in limited time and memory."""
    check_text(text, confined=True)
    with _explaining(session), connect(threads=1) as connection:
        _check_is_query(connection, text)
        check_stays_inside(tree := parse_select(text, "The service"))
        named, lists_all = tables_in(tree), lists_tables(tree)
        setup = setup_of(session, lambda name: lists_all or name.casefold() in named, connection)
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
def connected(session: Session, wanted: Callable[[str], bool]) -> Iterator[Connection]:
    with _explaining(session), connect() as connection:
        setup_of(session, wanted, connection).apply(connection)
        yield connection


def _is_named(text: str, name: str) -> bool:
    return name.replace('"', '""').casefold() in text.casefold() or bool(_LISTS_TABLES.search(text))


@contextmanager
def _explaining(session: Session) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if missing := re.search(r"Table with name \"?(.+?)\"? does not exist", str(error)):
            names = [*BUILT_IN, *session.snapshot.tables, *session.snapshot.logs]
            raise unknown("table", missing[1], names) from None
        raise StreamCubeError(f"The query failed. {error}") from None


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
