"""Tables and datasets as Arrow streams. What goes with them rides in the schema's metadata."""

import io
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    import xarray as xr

ARROW = "application/vnd.apache.arrow.stream"
_PIECE_ROWS = 1 << 16
_WARNINGS = b"streamcube.warnings"
_DATASET = b"streamcube.dataset"


def stream_pieces(table: pa.Table, warnings: list[str]) -> Iterator[bytes]:
    if warnings:
        noted = {**(table.schema.metadata or {}), _WARNINGS: json.dumps(warnings)}
        table = table.replace_schema_metadata(noted)
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        for batch in table.to_batches(_PIECE_ROWS):
            writer.write_batch(batch)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def from_stream(body: bytes) -> tuple[pa.Table, list[str]]:
    table = pa.ipc.open_stream(body).read_all()
    metadata = dict(table.schema.metadata or {})
    warnings = json.loads(metadata.pop(_WARNINGS, "[]"))
    return table.replace_schema_metadata(metadata or None), warnings


def dataset_as_table(dataset: "xr.Dataset") -> pa.Table:
    """One row, with each variable's values, flattened, as a list."""
    columns, layouts = {}, {}
    for name, variable in dataset.variables.items():
        flat = pa.array(variable.values.ravel(), from_pandas=variable.dtype == object)
        columns[name] = pa.LargeListArray.from_arrays([0, len(flat)], flat)
        layouts[name] = [variable.dims, variable.shape, variable.attrs]
    described = {"variables": layouts, "coords": list(dataset.coords), "attrs": dataset.attrs}
    return pa.table(columns, metadata={_DATASET: json.dumps(described)})


def table_as_dataset(table: pa.Table) -> "xr.Dataset":
    import xarray as xr

    described = json.loads(table.schema.metadata[_DATASET])
    variables: dict[str, Any] = {}
    for name, (dims, shape, attrs) in described["variables"].items():
        flat = np.array(table[name][0].values.to_numpy(zero_copy_only=False))
        variables[name] = (dims, flat.reshape(shape), attrs)
    coords = {name: variables.pop(name) for name in described["coords"]}
    return xr.Dataset(variables, coords, described["attrs"])
