"""Runs a SELECT as a plan, so that it can be kept as a table or watched by a rule."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import pyarrow as pa

from streamcube.cube.description import Description
from streamcube.cube.plan import Plan, plan_of
from streamcube.cube.sql.describing import describe
from streamcube.cube.sql.running import connected, run_confined
from streamcube.cube.sql.spec import SqlSpec
from streamcube.cube.store.snapshot import Table
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span

T = TypeVar("T")


class SqlPlan(Plan):
    """Any row of any SQL can depend on any reading, so it is always computed whole."""

    holds_readings = False

    def __init__(self, session: Session, spec: SqlSpec) -> None:
        super().__init__(session)
        self.spec = spec

    def check(self) -> None:
        """Refuse unknown tables and columns."""
        self._rows(limit=0)

    @cached_property
    def columns(self) -> pa.Schema:
        return self._rows(limit=0).schema

    @cached_property
    def description(self) -> Description:
        return describe(self.session, self.spec.text, self.spec.tables, self.columns)

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        return [sink(self._rows(), ALWAYS)] if spans else []

    def collect(self) -> pa.Table:
        return self._rows()

    def explain(self) -> str:
        summary = f"{self.spec}\nOne DuckDB query of {', '.join(self.spec.tables) or 'no table'}"
        if self.spec.confined:  # planning already evaluates constant expressions
            return f"{summary}, in a process with limits on time and memory"
        with connected(self.session, self.spec.text) as connection:
            return f"{summary}\n{connection.sql(self.spec.text).explain()}"

    def stale(self, table: Table) -> list[Span]:
        return [ALWAYS]

    def holds_from(self, time: int) -> int:
        return FOREVER

    def _rows(self, limit: int | None = None) -> pa.Table:
        if self.spec.confined:
            rows = run_confined(self.session, self.spec.text, limit)
        else:
            with connected(self.session, self.spec.text) as connection:
                relation = connection.sql(self.spec.text)
                rows = (relation if limit is None else relation.limit(limit)).to_arrow_table()
        return rows.cast(pa.schema(field.with_type(_plain(field.type)) for field in rows.schema))


@plan_of.register
def _plan(spec: SqlSpec, session: Session) -> Plan:
    return SqlPlan(session, spec)


def _plain(kind: pa.DataType) -> pa.DataType:
    """The types that `sql()` gives, not Python's decimals and dates."""
    if pa.types.is_decimal(kind):
        return pa.float64()
    return pa.timestamp("us") if pa.types.is_date(kind) else kind
