"""Look-up tables, which give further labels by a key."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.names import folded
from streamcube.cube.wording import counted
from streamcube.readers.cells import as_mask, as_text
from streamcube.readers.groups import Columns, blank_as_null, single_valued
from streamcube.readers.inputs import sources_of
from streamcube.readers.options import Options

_MOST_KEYS_NOTED = 5


def read_attributes(given: Any) -> pa.Table:
    """A frame, a file or a dict of columns, as text."""
    if isinstance(given, Mapping) and all(isinstance(own, list) for own in given.values()):
        if len(set(map(len, given.values()))) > 1:
            raise StreamCubeError("The columns of the table must all be equally long.")
        given = pd.DataFrame(given, dtype=object)
    if not is_table(given):
        raise StreamCubeError(
            "set_attributes() takes a table or a file, with a column for a level or tag, and one "
            f"for each attribute. It got a {type(given).__name__}."
        )
    table = pa.table(read_lookup(given, (), tally := Tally(), "set_attributes()"))
    for reason, count in tally.reasons.items():
        raise StreamCubeError(f"{counted(count, 'row')} of the table cannot be read: {reason}.")
    return table


def is_table(given: Any) -> bool:
    is_frame = hasattr(given, "__arrow_c_stream__") or hasattr(given, "collect_schema")
    return is_frame or hasattr(given, "npartitions") or isinstance(given, str | os.PathLike)


def read_lookup(given: Any, labels: Collection[str], tally: Tally, caller: str) -> Columns:
    """A look-up table's columns as text, with null for an empty cell."""
    sources = [source for source, _ in sources_of(given, Options(is_lookup=True), (), tally)]
    if len(sources) > 1:
        raise StreamCubeError(
            f"{caller} takes one table, but {given} matches {len(sources)} files."
        )
    source = sources[0]
    parts = {name: [pa.nulls(0, pa.string())] for name in source.names if name}
    columns = {name: source.find(name) for name in parts}
    own = set(map(folded, labels))
    for piece in source.pieces(range(len(source.names))):
        for name, column in columns.items():
            cells = piece.column(column)
            parts[name].append(
                as_text(single_valued(cells, name) if folded(name) in own else cells)
            )
    trim = source.is_text
    return {name: blank_as_null(pa.concat_arrays(texts), trim) for name, texts in parts.items()}


class LabelLookup:
    """A table of labels, with one row for each key."""

    def __init__(
        self, table: Columns, keys: list[str], labels: Collection[str], tally: Tally
    ) -> None:
        self.keys = keys
        self._tally = tally
        self._noted = 0
        self._added = {n: table[n] for n in labels if n in table and n not in keys}
        added = list(zip(*(texts.to_pylist() for texts in self._added.values()), strict=True))
        self._rows: dict[tuple[str, ...], int] = {}
        for row, key in enumerate(self._keys_in(table)):
            first = row if None in key else self._rows.setdefault(key, row)
            if added and added[first] != added[row]:
                raise StreamCubeError(
                    f"The labels table has several rows for {self._shown(key)}, with "
                    f"{list(self._added)} as {added[first]} and {added[row]}. Keep one."
                )

    def join(self, found: Columns) -> Columns:
        keys = self._keys_in(found)
        rows = pa.array([self._rows.get(key) for key in keys], pa.int64())
        for row in np.flatnonzero(as_mask(rows.is_null())).tolist():
            if None not in keys[row] and self._noted < _MOST_KEYS_NOTED:
                self._tally.note(f"The labels table has no row for {self._shown(keys[row])}.")
                self._noted += 1
        return {name: texts.take(rows) for name, texts in self._added.items()}

    def _keys_in(self, columns: Columns) -> list[tuple[Any, ...]]:
        return list(zip(*(columns[name].to_pylist() for name in self.keys), strict=True))

    def _shown(self, key: tuple[Any, ...]) -> str:
        return ", ".join(f"{name} {text!r}" for name, text in zip(self.keys, key, strict=True))
