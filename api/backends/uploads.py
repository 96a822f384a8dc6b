"""What a client sends to a service once it has read a user's data where that lies.

Events go as a plain Arrow table. Readings go as the batches that the readers gave, so that the
store treats them as it would in the client's own process. Each batch is a line of JSON followed by
its arrays. Its labels are left out if they are those of the batch before. A last line has the
columns that tell repeated rows apart.
"""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.batch import Batch, Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.kinds import Authority, Declaration
from streamcube.cube.schema import Schema
from streamcube.cube.store.events import Events
from streamcube.cube.tags import TAGS, packed, unpacked
from streamcube.cube.timeline.zones import EARLIEST, LATEST

_LABEL = pa.dictionary(pa.int32(), pa.string())
_ARRAYS = {"series": "<i4", "time": "<i8", "value": "<f8", "nanos": "<i2"}


def readings_stream(batches: Iterable[Batch], tally: Tally, most_bytes: int) -> bytes:
    body, labels = io.BytesIO(), None
    for batch in batches:
        about = {
            "measure": batch.measure,
            "count": len(batch.time),
            "nanos": batch.nanos is not None,
            "from_sender": batch.from_sender,
            "origin": batch.origin,
            "declared": batch.declared and asdict(batch.declared),
        }
        if batch.labels is not labels:
            about["labels"] = (labels := batch.labels).to_pydict()
        body.write(json.dumps(about).encode() + b"\n")
        for name, kind in _ARRAYS.items():
            if (array := getattr(batch, name)) is not None:
                body.write(np.ascontiguousarray(array, kind).data)
        _check_size(body.tell(), most_bytes)
    body.write(json.dumps({"distinguishing": tally.distinguishing}).encode() + b"\n")
    return body.getvalue()


def uploaded_batches(path: Path, schema: Schema, tally: Tally) -> Iterator[Batch]:
    """The batches of a `readings_stream`, each held to all that a reader promises the store."""
    size, labels = path.stat().st_size, None
    try:
        with path.open("rb") as body:
            while "distinguishing" not in (about := json.loads(body.readline())):
                if "labels" in about or labels is None:
                    labels = _checked_labels(about["labels"], schema)
                    lacks_level = any("" in about["labels"][name] for name in schema.levels)
                _require(about["from_sender"] is True or not lacks_level, "a level is empty")
                yield _checked_batch(about, labels, body, size)
            _require(not body.read(1), "it goes on after its end")
            tally.distinguishing = _texts(about["distinguishing"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise StreamCubeError(
            f"The body is not what streamcube's client sends: {str(error)[:200]}. "
            "Send a file to /api/v1/ingest."
        ) from None


def _checked_labels(given: dict[str, Any], schema: Schema) -> pa.Table:
    _require({*schema.levels} <= given.keys() <= {*schema.labels, TAGS}, "unlike labels")
    labels = pa.table({name: pa.array([*texts], pa.string()) for name, texts in given.items()})
    for name in given:
        if name in schema.attributes:
            _require(not pc.any(pc.equal(labels[name], "")).as_py(), "an attribute is empty")
        else:
            _require(not labels[name].null_count, "a label is null")
    for text in set(given.get(TAGS, ())):
        tags = unpacked(text)
        _require(packed(tags) == text and tags.keys().isdisjoint(schema.labels), "malformed tags")
    return labels


def _checked_batch(
    about: dict[str, Any], labels: pa.Table, body: io.BufferedReader, most: int
) -> Batch:
    def array(name: str) -> np.ndarray:
        cells = np.empty(count, _ARRAYS[name])
        _require(body.readinto(cells.data) == cells.nbytes, "it is cut short")
        return cells

    def are_within(cells: np.ndarray, least: int, greatest: int) -> bool:
        return bool(((least <= cells) & (cells <= greatest)).all())

    count, [measure] = about["count"], _texts([about["measure"]])
    _require(type(count) is int and 0 <= 20 * count <= most, "it is cut short")
    series, time, value = array("series"), array("time"), array("value")
    nanos = array("nanos") if about["nanos"] else None
    _require(are_within(series, 0, len(labels) - 1), "a reading has no labels")
    _require(are_within(time, EARLIEST, LATEST), "a time is out of range")
    _require(nanos is None or are_within(nanos, 0, 999), "a time is out of range")
    _require(bool(np.isfinite(value).all()), "a value is not finite")
    batch = Batch(measure, labels, series, time, value, nanos, about["from_sender"] is True)
    if about["origin"] is not None:
        measurement, field = _texts(about["origin"])
        batch = replace(batch, origin=(measurement, field))
    if (given := about["declared"]) is not None:
        declared = Declaration.checked(given["kind"], given["unit"], given["rollover"])
        batch = replace(batch, declared=replace(declared, authority=Authority(given["authority"])))
    return batch


def _texts(given: Any) -> list[str]:
    _require(isinstance(given, list) and all(text.encode() for text in given), "a name is empty")
    return given


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def events_stream(batches: Iterable[Events], most_bytes: int) -> bytes:
    columns = pa.schema({"time": pa.timestamp("us", "UTC"), "stream": _LABEL, "item": _LABEL})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, columns) as writer:
        for events in batches:
            writer.write_table(events.to_arrow().cast(columns))
            _check_size(sink.tell(), most_bytes)
    return sink.getvalue().to_pybytes()


def _check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise StreamCubeError(
            f"The service takes at most {most_bytes / 2**20:,.4g} MB in one ingest. "
            "Send the data in parts, or raise --max-upload of `streamcube serve`."
        )
