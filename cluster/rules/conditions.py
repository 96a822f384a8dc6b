"""A rule's SQL condition, in a database that can see nothing but the rows that it is given."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from streamcube.cube.confinement import confined
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.parts import connect, identifier, literal
from streamcube.cube.timeline.spans import Span


@dataclass(frozen=True)
class Condition:
    text: str | None
    timezone: str
    measures: tuple[str, ...] = ()
    """If given, a view's rows are first joined into one per cell, with a column per measure."""
    confined: bool = False
    """Whether its time and memory are limited too."""

    def checked(self, columns: pa.Schema, measures: tuple[str, ...] = ()) -> "Condition":
        """The form of it that suits these columns: by `value` if it can, else by measure."""
        for form in [self, *([replace(self, measures=measures)] if measures else [])]:
            try:
                form._passing(columns.empty_table())
            except duckdb.Error as error:
                problem = str(error).splitlines()[0]
            else:
                return form
        named = f"; or, in place of measure and value, {', '.join(measures)}" * bool(measures)
        raise StreamCubeError(
            f"Cannot use the condition {self.text!r}. {problem} "
            f"It may name {', '.join(columns.names)}{named}."
        )

    def __call__(self, rows: pa.Table, span: Span | None = None) -> pa.Table:
        """The rows that pass."""
        try:
            return self._passing(rows)
        except duckdb.Error as error:
            raise StreamCubeError(f"The condition {self.text!r} failed. {error}") from None

    def _passing(self, rows: pa.Table) -> pa.Table:
        if self.text is None:
            return rows
        with connect(threads=1) as connection:
            connection.execute(f"set timezone = {literal(self.timezone)}")
            relation = connection.from_arrow(rows)
            if not self.confined:
                connection.execute("set enable_external_access = 0; set lock_configuration = 1")
            with confined(connection) if self.confined else nullcontext():
                return self._filtered(relation, self.text)

    def _filtered(self, relation: duckdb.DuckDBPyRelation, text: str) -> pa.Table:
        test = duckdb.SQLExpression(text)
        if self.measures:
            relation = relation.aggregate(*self._by_measure(relation.columns))
        if [str(kind) for kind in relation.select(test).types] != ["BOOLEAN"]:
            raise StreamCubeError(
                f"The condition {text!r} is not true or false. Compare it to something."
            )
        return relation.filter(test).to_arrow_table()

    def _by_measure(self, columns: list[str]) -> tuple[str, str]:
        keys = ", ".join(identifier(c) for c in columns if c not in ("measure", "value", "error"))
        values = [
            f"max({column}) filter (measure = {literal(measure)}) as {identifier(measure + suffix)}"
            for measure in self.measures
            for column, suffix in (("value", ""), ("error", "_error"))
            if column in columns
        ]
        return ", ".join([keys, *values]), keys
