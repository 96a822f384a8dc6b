"""Which series a row of any result is about, and when."""

import json
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cluster.rules.episodes import Matches
from streamcube.cube.regions import labels_of
from streamcube.cube.schema import Schema
from streamcube.cube.series import names_of

_NAMING_COLUMNS = (("series",), ("region",), ("a", "b"), ("leader", "follower"), ("stream",))
_JOINT = " & "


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


def matches_of(
    rows: pa.Table, schema: Schema, first: np.ndarray, last: np.ndarray, end: np.ndarray
) -> Matches:
    series = series_in(rows, schema)
    return Matches(series, first, last, end, partial(_details, rows, series, schema))


def series_in(rows: pa.Table, schema: Schema) -> pa.Array:
    names = rows.column_names
    if not len(rows):
        return pa.array([], pa.string())
    for columns in _NAMING_COLUMNS:
        if set(columns) <= set(names):
            return _joined([rows[name] for name in columns])
    if {"left_region", "right_region", "value"} <= set(names):
        sides = _text(rows["left_region"]), _text(rows["right_region"])
        return _joined([pc.if_else(pc.greater(rows["value"], 0), *sides)])
    for name in ("members", "items"):
        if name in names:
            return _joined([rows[name]])
    labels = [name for name in schema.levels if name in names]
    labels = labels or [field.name for field in rows.schema if pa.types.is_string(field.type)]
    if not labels:
        return pa.repeat("total", len(rows))
    return names_of(pa.table({name: _text(rows[name]) for name in labels}))


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), _JOINT)
    return column.cast(pa.string()).fill_null("")


def _joined(columns: list[pa.ChunkedArray]) -> pa.Array:
    return pc.binary_join_element_wise(*map(_text, columns), _JOINT).combine_chunks()


def _details(
    rows: pa.Table, series: pa.Array, schema: Schema, place: int
) -> tuple[dict[str, str], dict[str, Any]]:
    (row,) = rows.slice(place, 1).to_pylist()
    labels = {name: str(row[name]) for name in schema.labels if row.get(name) is not None}
    if not labels and (name := series[place].as_py()) != "total":
        # Several series have the labels that they share.
        paths = map(labels_of, name.split(_JOINT))
        shared = takewhile(lambda labels: len(set(labels)) == 1, zip(*paths, strict=False))
        levels = zip(schema.levels, shared, strict=False)
        labels = {level: label for level, (label, *_) in levels}
    return labels, json.loads(json.dumps(row, default=_as_text), parse_constant=lambda _: None)


def _as_text(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
