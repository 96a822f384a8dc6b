"""Tests rows against a rule's SQL condition, in a database that can see nothing but those rows."""

from dataclasses import dataclass, replace
from functools import lru_cache

import duckdb
import pyarrow as pa

from streamcube.cube.database import Setup, connect
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.sql import syntax
from streamcube.cube.sql.sandbox import run_apart
from streamcube.cube.store.parts import identifier, literal
from streamcube.cube.timeline.spans import Span


@dataclass(frozen=True)
class Condition:
    text: str | None
    timezone: str
    measures: tuple[str, ...] = ()
    """If given, a view's rows are first joined into one per cell, with a column per measure."""
    confined: bool = False
    """Whether it runs in a process of its own, with limited time and memory."""

    @staticmethod
    def check_text(text: object, *, confined: bool) -> None:
        """What can be told before the columns are known."""
        if not isinstance(text, str) or not text.strip():
            raise StreamCubeError(f"where is a SQL condition such as 'value > 35', not {text!r}.")
        syntax.check_text(text, confined=confined)
        if confined:
            try:
                tree = syntax.parse_select(f"select {text}", "where")
            except StreamCubeError as error:
                raise StreamCubeError(f"Cannot use the condition {text!r}. {error}") from None
            syntax.check_stays_inside(tree)

    @property
    def names(self) -> frozenset[str]:
        """The columns that it names, in lower case."""
        try:
            return syntax.columns_in(f"select {self.text or 'true'}")
        except StreamCubeError:
            return frozenset()  # `checked` says what is wrong

    def checked(self, columns: pa.Schema, measures: tuple[str, ...] = ()) -> "Condition":
        """The form of it that suits these columns: by `value` if it can, else by measure."""
        return self if self.text is None else _checked(self, columns, measures)

    def __call__(self, rows: pa.Table, span: Span | None = None) -> pa.Table:
        """The rows that pass."""
        try:
            return self._passing(rows)
        except duckdb.Error as error:
            raise StreamCubeError(f"The condition {self.text!r} failed. {error}") from None

    def _passing(self, rows: pa.Table) -> pa.Table:
        if self.text is None:
            return rows
        test, zone = duckdb.SQLExpression(self.text), f"set timezone = {literal(self.timezone)}"
        if self.confined:
            return self._passing_apart(rows, Setup(statements=[zone]))
        with connect(threads=1) as connection:
            connection.execute(zone)
            connection.execute("set enable_external_access = false; set lock_configuration = true")
            relation = connection.from_arrow(rows)
            if self.measures:
                relation = relation.aggregate(*self._by_measure(rows.column_names))
            self._check_is_test([str(kind) for kind in relation.select(test).types] == ["BOOLEAN"])
            return relation.filter(test).to_arrow_table()

    def _passing_apart(self, rows: pa.Table, setup: Setup) -> pa.Table:
        """The text is known to be one expression. A new line ends any comment in it."""
        source, test = setup.give("_rows", rows), f"({self.text}\n)"
        if self.measures:
            columns, keys = self._by_measure(rows.column_names)
            source = f"from (select {columns} {source} group by {keys})"
        if not len(rows):
            kinds = run_apart(setup, f"select {test} {source}", 0, lambda: None).schema.types
            self._check_is_test(kinds == [pa.bool_()])
        return run_apart(setup, f"{source} where {test}", None, lambda: None)

    def _check_is_test(self, is_test: bool) -> None:
        if not is_test:
            raise StreamCubeError(
                f"The condition {self.text!r} is not true or false. Compare it to something."
            )

    def _by_measure(self, columns: list[str]) -> tuple[str, str]:
        keys = ", ".join(identifier(c) for c in columns if c not in ("measure", "value", "error"))
        values = [
            f"max({column}) filter (measure = {literal(measure)}) as {identifier(measure + suffix)}"
            for measure in self.measures
            for column, suffix in (("value", ""), ("error", "_error"))
            if column in columns
        ]
        return ", ".join([keys, *values]), keys


@lru_cache(maxsize=1024)
def _checked(condition: Condition, columns: pa.Schema, measures: tuple[str, ...]) -> Condition:
    """Remembered, since each evaluation asks, and a database takes a while to start."""
    for form in [condition, *([replace(condition, measures=measures)] if measures else [])]:
        try:
            form._passing(columns.empty_table())
        except duckdb.Error as error:
            problem = str(error).splitlines()[0]
        else:
            return form
    named = f"; or, in place of measure and value, {', '.join(measures)}" * bool(measures)
    raise StreamCubeError(
        f"Cannot use the condition {condition.text!r}. {problem} "
        f"It may name {', '.join(columns.names)}{named}."
    )
