"""A result's rows as a pandas frame."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.internals import create_dataframe_from_blocks

_LARGEST_EXACT_FLOAT = 2**53
_STRING, _FLOAT = pa.string(), pa.float64()
_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Nested values become Python's lists and dicts, and no integer is rounded."""
    schema = table.schema
    if not schema.metadata and all(map(_is_plain, schema.types)):
        # Arrow takes a third as long to make a small frame as a query takes to find its rows.
        blocks = [(_block_of(own), np.array([place])) for place, own in enumerate(table.columns)]
        columns = _index_of(tuple(schema.names)).view()
        return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(table)), columns)
    unusual = [name for place, name in enumerate(table.column_names) if _needs_python(table[place])]
    frame = table.drop_columns(unusual).to_pandas()
    for name in unusual:
        frame.insert(table.column_names.index(name), name, _from_python(table[name]))
    return frame


def _is_plain(kind: pa.DataType) -> bool:
    return kind in (_STRING, _FLOAT) or (isinstance(kind, pa.TimestampType) and bool(kind.tz))


def _block_of(column: pa.ChunkedArray) -> Any:
    if (kind := column.type) == _STRING:
        return pd.arrays.ArrowStringArray(column, dtype=_TEXT)
    if kind == _FLOAT:
        return np.require(column.to_numpy(), requirements="W")[None]
    return _time_dtype(kind).__from_arrow__(column).copy()


@lru_cache(maxsize=64)
def _time_dtype(kind: pa.DataType) -> Any:
    return pa.array([], kind).to_pandas().dtype


@lru_cache(maxsize=64)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names, _TEXT)


def _needs_python(column: pa.ChunkedArray) -> bool:
    """Arrow would drop the zones of nested times, and make floats of integers beside a null."""
    if pa.types.is_integer(column.type) and 0 < column.null_count < len(column):
        return max(map(abs, pc.min_max(column).as_py().values())) > _LARGEST_EXACT_FLOAT
    return pa.types.is_nested(column.type)


def _from_python(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_integer(column.type):
        return pd.Series(pd.array(column.to_pylist()))
    try:
        return pd.Series(column.to_pylist(maps_as_pydicts="strict"), dtype=object)
    except TypeError:  # a list cannot be the key of a dict, so such a map stays pairs
        return pd.Series(column.to_pylist(), dtype=object)
