"""SQL over one snapshot, in a DuckDB database that lives in memory for one query."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.database import Connection, connect
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.sql import syntax
from streamcube.cube.sql.sandbox import run_apart
from streamcube.cube.sql.tables import BUILT_IN, setup_of
from streamcube.cube.store.parts import identifier, literal
from streamcube.cube.store.store import Session

# These would act on the database in memory, and so seem to work and do nothing.
_CHANGES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP")


def run_sql(session: Session, text: str) -> pd.DataFrame:
    syntax.check_text(text)
    with connected(session, text) as connection:
        _check_is_query(connection, text)
        return _frame(connection.execute(text))


def run_confined(session: Session, text: str, limit: int | None = None) -> pa.Table:
    """Run a client's SQL: one SELECT of the cube's tables, in limited time and memory."""
    syntax.check_text(text, confined=True)
    with _explaining(session, text), connect(threads=1) as connection:
        _check_is_query(connection, text)
        syntax.check_stays_inside(syntax.parse_select(text, "The service"))
        setup = setup_of(session, syntax.needs_table(text), connection)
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
def connected(session: Session, text: str) -> Iterator[Connection]:
    """A database with the tables that this SQL needs."""
    with _explaining(session, text), connect() as connection:
        setup_of(session, syntax.needs_table(text), connection).apply(connection)
        yield connection


@contextmanager
def _explaining(session: Session, text: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if isinstance(error, duckdb.CatalogException):
            _check_tables_exist(session, text)
        raise StreamCubeError(f"The query failed. {error}") from None


def _check_tables_exist(session: Session, text: str) -> None:
    known = [*BUILT_IN, *session.snapshot.tables, *session.snapshot.logs]
    try:
        named = syntax.outside_tables(syntax.parse_select(text))
    except StreamCubeError:
        return
    for name in named:
        if name.casefold() not in map(str.casefold, known) and not Path(name).suffix:  # or a file
            raise unknown("table", name, known) from None


def _check_is_query(connection: Connection, text: str) -> None:
    statements = connection.extract_statements(text)
    if not statements or statements[-1].type.name in _CHANGES:
        raise StreamCubeError(
            "sql() runs queries, and cannot change the cube. "
            "Use ingest(), delete(), materialize() or drop() for that."
        )


def _frame(result: Connection) -> pd.DataFrame:
    is_list = [column[1].id == "list" for column in result.description]
    frame = result.df()
    for place in np.flatnonzero(is_list):
        cells = frame.iloc[:, place].map(lambda c: c.tolist() if isinstance(c, np.ndarray) else c)
        frame.isetitem(int(place), cells)
    return frame
