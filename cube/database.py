"""What turns an empty DuckDB database into a cube's tables, as data for any process."""

from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

Connection = duckdb.DuckDBPyConnection


@dataclass
class Setup:
    given: dict[str, pa.Table] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    """Every file that the tables read."""

    def give(self, name: str, rows: pa.Table) -> str:
        """The query for rows that are kept where no listing of tables shows them."""
        self.given[name] = rows
        return f"from _given.main.{name}"

    def apply(self, connection: Connection) -> None:
        connection.execute("attach ':memory:' as _given")
        for name, rows in self.given.items():
            connection.register("_arriving", rows)
            connection.execute(f"create table _given.main.{name} as from _arriving")
            connection.unregister("_arriving")
        for statement in self.statements:
            connection.execute(statement)


def connect(*, threads: int | None = None) -> Connection:
    """An empty database in memory that downloads and prints nothing."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    connection = duckdb.connect(config=config | ({"threads": threads} if threads else {}))
    connection.execute("set enable_progress_bar = false")
    return connection
