"""Matches a table's column names to the cube's labels and the options, whatever their case."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import replace

from streamcube.cube.names import folded, respelled
from streamcube.readers.options import Options
from streamcube.readers.source import Source

# What a column, or a header row, that names measures is called; the likeliest first.
NAMES_FOR_MEASURE = (
    *("measure", "measurename", "field", "metric", "metricname", "variable"),
    *("parameter", "parametername", "param", "quantity", "measurement"),
)
_NAMES_FOR_MEASURE_ROW = {*NAMES_FOR_MEASURE, "price", "attributes"}


def matched(source: Source, wanted: Iterable[str]) -> Source:
    """With its columns called as `wanted` calls them."""
    names = respelled(source.names, wanted)
    return source if names == source.names else replace(source, names=names)


def with_header_rows_matched(source: Source, options: Options, labels: Collection[str]) -> Source:
    """For a file whose header rows say what they hold, as in "Price" above "Ticker".

    `labels` are those that are still to be found. A row that is none of them, and that has
    one value throughout, is dropped.
    """
    if not source.is_text or not source.header_rows or len(options.columns) > 1:
        return source
    names = respelled([name or "" for name in source.header_names], [*labels, *options.columns])
    others = [at for at, name in enumerate(names) if folded(name) not in _NAMES_FOR_MEASURE_ROW]
    lacking = options.columns or [label for label in labels if label not in source.names]
    if len(names) == 2 and len(others) == len(lacking) == 1 and names[others[0]]:
        names[others[0]] = lacking[0]  # The row "Ticker" can only be the level "symbol".
    # pandas leaves the row of a pivot table's measures without a name.
    is_pivot = names.count("") == 1 and set(names) <= {"", *labels, *options.columns}
    rows = []
    for name, row in zip(names, source.header_rows, strict=True):
        own = {cell for column, cell in enumerate(row) if cell and column not in source.index}
        if name in labels or name in options.columns:
            rows.append((name, [cell or min(own) for cell in row] if len(own) == 1 else row))
        elif folded(name) in _NAMES_FOR_MEASURE_ROW or (is_pivot and not (name or options.measure)):
            rows.append(("measure", row))
        elif len(own) > 1 or not source.index:
            return replace(source, header_names=[])
    if len(rows) == 1:
        name, row = rows[0]
        return replace(source, names=row, header_rows=[], header_names=[name] * (name != "measure"))
    if not rows:
        return replace(source, header_names=[])
    return replace(source, header_rows=[row for _, row in rows], header_names=[n for n, _ in rows])


def listed(names: Iterable[str], most: int) -> str:
    """The first few, for a note or an error."""
    first = list(itertools.islice(names, most + 1))
    return ", ".join(first[:most]) + ", ..." * (len(first) > most)
