"""The answer of InfluxDB to a query in InfluxQL, as a source."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.cells import as_text, texts_of
from streamcube.readers.files.file import File
from streamcube.readers.files.format import ReadRequest
from streamcube.readers.source import Source
from streamcube.readers.tagged.influx_tables import InfluxReadings, InfluxTable


def is_answer(document: Any) -> bool:
    results = document.get("results") if isinstance(document, dict) else None
    first = results[0] if isinstance(results, list) and results else None
    return isinstance(first, dict) and ("statement_id" in first or "series" in first)


def source_of(documents: list[Any], file: File, request: ReadRequest) -> Source:
    readings = InfluxReadings(file, request)
    try:
        for result in (each for document in documents for each in document["results"]):
            if "error" in result:
                raise file.failed_query(result["error"])
            for series in result.get("series", []):
                if series.get("values"):
                    readings.add(_table(series, file))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StreamCubeError(
            f"{file.name} is not laid out as InfluxDB answers a query: {error!r}"
        ) from error
    return readings.source()


def _table(series: dict[str, Any], file: File) -> InfluxTable:
    rows, name = series["values"], series.get("name", "")
    cells = dict(zip(series["columns"], zip(*rows, strict=True), strict=True))
    columns = {column: texts_of(own).fill_null("") for column, own in cells.items()}
    types = {
        column: "tag" if any(isinstance(cell, str) for cell in own) else "field"
        for column, own in cells.items()
    }
    for tag, text in {**series.get("tags", {}), "_measurement": name}.items():
        columns[tag], types[tag] = as_text(pa.repeat(text or "", len(rows))), "tag"
    place, grouped = f"{file.name}, series {name!r}, row", list(series.get("tags", {}))
    return InfluxTable(columns, place, 1 + np.arange(len(rows)), types, grouped)
