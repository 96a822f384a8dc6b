"""Reads a user's data where it lies, into the plain long table that is sent to a service."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.chunks import Events
from streamcube.cube.readers.batch import Batch
from streamcube.cube.schema import Schema

_LABEL = pa.dictionary(pa.int32(), pa.string())
_MOST_MICROS_AS_NANOS = 2**63 // 1000 - 1


def readings_stream(batches: Iterable[Batch], schema: Schema, most_bytes: int) -> bytes:
    kept, size = [], 0
    for batch in batches:
        kept.append(batch)
        _check_size(size := size + len(batch.value) * (20 + 4 * len(schema.labels)), most_bytes)
    unit = "ns" if any(batch.nanos is not None and batch.nanos.any() for batch in kept) else "us"
    columns = pa.schema(
        {"time": pa.timestamp(unit, "UTC"), **dict.fromkeys(schema.labels, _LABEL)}
        | {"measure": _LABEL, "value": pa.float64()}
    )
    return _stream(columns, (_long(batch, columns, unit) for batch in kept), most_bytes)


def events_stream(batches: Iterable[Events], most_bytes: int) -> bytes:
    columns = pa.schema({"time": pa.timestamp("us", "UTC"), "stream": _LABEL, "item": _LABEL})
    return _stream(columns, (events.to_arrow().cast(columns) for events in batches), most_bytes)


def _long(batch: Batch, columns: pa.Schema, unit: str) -> pa.Table:
    time, count = batch.time, len(batch.value)
    if unit == "ns":
        if np.abs(time).max() > _MOST_MICROS_AS_NANOS:
            raise StreamCubeError("Send times with nanoseconds apart from those of far centuries.")
        time = time * 1000 + (0 if batch.nanos is None else batch.nanos)
    labels = [
        batch.labels[name].combine_chunks().dictionary_encode().take(batch.series)
        if name in batch.labels.column_names
        else pa.nulls(count, _LABEL)
        for name in columns.names[1:-2]
    ]
    measure = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [batch.measure])
    arrays = [pa.array(time, columns.field("time").type), *labels, measure, pa.array(batch.value)]
    return pa.table(arrays, names=columns.names).cast(columns)


def _stream(columns: pa.Schema, tables: Iterable[pa.Table], most_bytes: int) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, columns) as writer:
        for table in tables:
            writer.write_table(table)
            _check_size(sink.tell(), most_bytes)
    return sink.getvalue().to_pybytes()


def _check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise StreamCubeError(
            f"The service takes at most {most_bytes / 2**20:,.4g} MB in one ingest. "
            "Send the data in parts, or raise --max-upload of `streamcube serve`."
        )
