"""Finds some rows of a stored table."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from streamcube.cube.store.files import DataFile, overlapping
from streamcube.cube.store.parts import identifier, read_part
from streamcube.cube.timeline.spans import Span


def rows_where(
    folder: Path, files: Iterable[DataFile], span: Span, condition: str, columns: pa.Schema
) -> pa.Table:
    # A duration comes back as an interval, which Arrow cannot cast. Its microseconds it can.
    own = [
        f"epoch_us({name}) as {name}" if pa.types.is_duration(column.type) else name
        for column in columns
        for name in [identifier(column.name)]
    ]
    selected, parts = ", ".join([*own, f"{condition} as wanted"]), [columns.empty_table()]
    for file in overlapping(files, span):
        rows = read_part(folder, file, span, selected)
        parts.append(rows.filter(rows["wanted"]).drop_columns("wanted").cast(columns))
    return pa.concat_tables(parts)
