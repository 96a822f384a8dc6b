"""Which series a row of any result is about, and when."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cluster.rules.episodes import Matches
from streamcube.cube.regions import JOINT, TOTAL, Naming
from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable, names_of
from streamcube.cube.tags import TAGS, packed_columns

_NAMING_COLUMNS = {
    ("series",): "series",
    ("region",): "start_time",
    ("a", "b"): "start_time",
    ("leader", "follower"): "start_time",
    ("stream",): "item",
}
"""Each with another column of its result, which tells them from labels of the same names."""
_OF_MINERS = {"level", "kind", "change", *(name for names in _NAMING_COLUMNS for name in names)}


def time_column(columns: pa.Schema) -> str | None:
    times = [field.name for field in columns if pa.types.is_timestamp(field.type)]
    return next((name for name in ("time", "start_time", *times) if name in times), None)


def times_in(rows: pa.Table, name: str, schema: Schema) -> np.ndarray:
    column = rows[name]
    if column.type.tz is None:
        column = pc.assume_timezone(
            column, schema.timezone, ambiguous="earliest", nonexistent="latest"
        )
    return column.cast(pa.timestamp("us", "UTC"), safe=False).to_numpy().view(np.int64)


def spans_in(rows: pa.Table, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time, and its `end_time` if it has one."""
    name = time_column(rows.schema)
    assert name is not None
    first = times_in(rows, name, schema)
    if "end_time" in rows.column_names and pa.types.is_timestamp(rows["end_time"].type):
        return first, np.maximum(first, times_in(rows, "end_time", schema))
    return first, first


@dataclass(frozen=True)
class Subjects:
    """Reads the series and labels of a source's rows."""

    schema: Schema
    naming: Naming
    columns: Mapping[str, str]
    """The label that a column holds, if the rows have it."""

    @classmethod
    def of(cls, series: SeriesTable) -> "Subjects":
        """For rows that may have any labels, as those of SQL."""
        columns = {column: label for label, column in series.columns.items()}
        return cls(series.schema, Naming.of(series), columns)

    def matches(
        self, rows: pa.Table, first: np.ndarray, last: np.ndarray, end: np.ndarray
    ) -> Matches:
        series = self.series_in(rows)
        return Matches(series, first, last, end, partial(self._details, rows, series))

    def series_in(self, rows: pa.Table) -> pa.Array:
        if not len(rows):
            return pa.array([], pa.string())
        if names := self._names_in(rows):
            return pc.binary_join_element_wise(*map(_text, names), JOINT).combine_chunks()
        tags = self._tags_in(rows)
        joined = [name for name in self.schema.levels if name in rows.column_names]
        texts = [field.name for field in rows.schema if pa.types.is_string(field.type)]
        joined = joined or [n for n in texts if n not in tags and not (tags and n == "measure")]
        path = {name: _text(rows[name]) for name in joined}
        if tags:
            path[TAGS] = packed_columns(pa.table({self.columns[n]: rows[n] for n in tags}))
        return names_of(pa.table(path)) if path else pa.repeat(TOTAL, len(rows))

    def _names_in(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        """The columns that name its series, unless only labels do."""
        names = set(rows.column_names)
        for columns, witness in _NAMING_COLUMNS.items():
            if set(columns) <= names and (witness in names or not set(columns) <= {*self.columns}):
                return [rows[name] for name in columns]
        if {"left_region", "right_region", "value"} <= names:
            sides = _text(rows["left_region"]), _text(rows["right_region"])
            return [pc.if_else(pc.greater(rows["value"], 0), *sides)]
        lists = (name for name in ("members", "items") if name in names)
        return [rows[n] for n in lists if n not in self.columns or _is_list(rows[n])][:1]

    def _tags_in(self, rows: pa.Table) -> list[str]:
        """A number is no tag, whatever it is called."""
        return [
            field.name
            for field in rows.schema
            if pa.types.is_string(field.type)
            and field.name in self.columns
            and self.columns[field.name] not in self.schema.labels
        ]

    def _details(
        self, rows: pa.Table, series: pa.Array, place: int
    ) -> tuple[dict[str, str], dict[str, Any]]:
        (row,), tags = rows.slice(place, 1).to_pylist(), self._tags_in(rows)
        row = {name: value for name, value in row.items() if value is not None or name not in tags}
        columns = [name for name, label in self.columns.items() if label in self.schema.labels]
        if "series" in row or not self._names_in(rows[:1]):
            columns += tags
        else:
            columns = [name for name in columns if name not in _OF_MINERS]
        labels = {
            self.columns[name]: str(row[name]) for name in columns if row.get(name) is not None
        }
        if (name := series[place].as_py()) != TOTAL:
            labels = self.naming.parts(name)[1] | labels if labels else self._shared(name)
        return labels, json.loads(json.dumps(row, default=_as_text), parse_constant=lambda _: None)

    def _shared(self, name: str) -> dict[str, str]:
        """Several series have the labels that they share: levels from the top down, and any tag."""
        first, *others = map(self.naming.labels, self.naming.members(name))

        def is_shared(label: str) -> bool:
            return label in first and all(other.get(label) == first[label] for other in others)

        levels = [label for label in self.naming.joined if label in self.schema.levels]
        rest = filter(is_shared, (label for label in first if label not in levels))
        return {label: first[label] for label in (*takewhile(is_shared, levels), *rest)}


def _is_list(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_list(column.type))


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if _is_list(column):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), JOINT)
    return column.cast(pa.string()).fill_null("")


def _as_text(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
