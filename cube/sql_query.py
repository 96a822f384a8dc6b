"""A SELECT as a query like any other, which can be kept as a table."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.plan import Plan
from streamcube.cube.specs import specification
from streamcube.cube.sql import check_is_text, database
from streamcube.cube.store.parts import connect
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span

T = TypeVar("T")


@specification("sql")
@dataclass(frozen=True)
class SqlSpec:
    text: str
    tables: tuple[str, ...]
    """The names that it reads from, in lower case."""

    @classmethod
    def checked(cls, text: str) -> "SqlSpec":
        check_is_text(text)
        with connect(threads=1) as connection:
            ((parsed,),) = connection.execute(
                "select json_serialize_sql(?::text)", [text]
            ).fetchall()
        tree = json.loads(parsed)
        if tree["error"] or len(tree["statements"]) != 1:
            problem = f": {tree['error_message']}" if tree["error"] else ""
            raise StreamCubeError(f"query() takes one SELECT, with fixed columns{problem}.")
        return cls(text, tuple(sorted(set(_tables_in(tree)))))

    def plan(self, session: Session) -> "SqlPlan":
        return SqlPlan(session, self)

    def __str__(self) -> str:
        return f"cube.query({self.text!r})"


class SqlPlan(Plan):
    """Any row of any SQL can depend on any reading, so it is always computed whole."""

    def __init__(self, session: Session, spec: SqlSpec) -> None:
        super().__init__(session)
        self.spec = spec

    def check(self) -> None:
        """Refuse unknown tables and columns."""
        self._rows(limit=0)

    @cached_property
    def columns(self) -> pa.Schema:
        return self._rows(limit=0).schema

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        return [sink(self._rows(), ALWAYS)] if spans else []

    def collect(self) -> pa.Table:
        return self._rows()

    def explain(self) -> str:
        with database(self.session, self._reads) as connection:
            plan = connection.sql(self.spec.text).explain()
        return (
            f"{self.spec}\nOne DuckDB query of {', '.join(self.spec.tables) or 'no table'}\n{plan}"
        )

    def stale(self, table: Table) -> list[Span]:
        return [ALWAYS]

    def holds_from(self, time: int) -> int:
        return FOREVER

    def _reads(self, name: str) -> bool:
        return name.casefold() in self.spec.tables

    def _rows(self, limit: int | None = None) -> pa.Table:
        with database(self.session, self._reads) as connection:
            relation = connection.sql(self.spec.text)
            rows = (relation if limit is None else relation.limit(limit)).to_arrow_table()
        return rows.cast(pa.schema(field.with_type(_plain(field.type)) for field in rows.schema))


def _plain(kind: pa.DataType) -> pa.DataType:
    """The types that `sql()` gives, not Python's decimals and dates."""
    if pa.types.is_decimal(kind):
        return pa.float64()
    return pa.timestamp("us") if pa.types.is_date(kind) else kind


def _tables_in(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("type") == "BASE_TABLE":
            yield node["table_name"].casefold()
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _tables_in(child)
