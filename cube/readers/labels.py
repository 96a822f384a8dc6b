"""Completes the labels found in the data with constants, paths and a table."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.readers.batch import Tally
from streamcube.cube.readers.cells import as_text, flags, text_of
from streamcube.cube.readers.groups import Columns, blank_as_null, single_valued
from streamcube.cube.readers.inputs import sources_of
from streamcube.cube.readers.names import matched, respelled, with_header_rows_matched
from streamcube.cube.readers.options import Options
from streamcube.cube.readers.source import Source, folded
from streamcube.cube.schema import Schema

_MOST_KEYS_NOTED = 5


@dataclass(frozen=True)
class Labelled:
    """The outcome for some combinations of labels."""

    table: pa.Table
    """Those that have every level."""
    rows: np.ndarray
    """int32: each combination's row in `table`, or -1."""
    lacking: dict[str, np.ndarray]
    """For each level that is ever the first one empty, the combinations where it is."""


class Labels:
    """The `labels` option."""

    def __init__(self, given: Any, schema: Schema, tally: Tally) -> None:
        self._given = given
        self._schema = schema
        self._tally = tally
        self._table: Columns = {}
        self._last_called: tuple[Path, Any] | None = None
        if given is not None and not isinstance(given, Mapping) and not callable(given):
            self._table = _read_table(given, schema.labels, tally)
            names = respelled(list(self._table), schema.labels)
            self._table = dict(zip(names, self._table.values(), strict=True))
            self._given = None
            if not set(self._table) & set(schema.labels):
                raise StreamCubeError(
                    f"The labels table has none of the cube's labels {list(schema.labels)} "
                    f"among its columns {list(self._table)}. Rename them to match."
                )

    def matched(self, source: Source, options: Options) -> Source:
        """With its columns and header rows called as the cube and the options call them."""
        given = {*self._constants(source), *options.columns}
        labels = [name for name in self._schema.labels if name not in given]
        source = with_header_rows_matched(source, options, labels)
        asked = [*options.time, *options.measures, *filter(None, [options.measure])]
        source = matched(source, [*labels, *asked])
        has_key = {*source.names, *given} & set(self._table)
        return source if has_key else matched(source, self._table)

    def of(self, source: Source, in_header: tuple[str, ...]) -> "Labeller":
        """`in_header` are the labels that wide data has in its header rows."""
        constants = self._constants(source)
        present = {*source.names, *in_header, *constants}
        shared = [name for name in self._table if name in present]
        keys = [name for name in shared if name in self._schema.labels] or shared
        if self._table and not keys:
            raise StreamCubeError(
                f"The labels table, with columns {list(self._table)}, shares none with "
                f"{source.name}. Give both a label column of the same name to join on."
            )
        if "measure" in self._table and "measure" not in present:
            raise StreamCubeError(
                "A labels table cannot name measures. Drop its 'measure' column, "
                "or merge the table into the data first."
            )
        for name in (*constants, *in_header):
            if name not in (*self._schema.labels, *keys, "measure"):
                raise unknown("label", name, self._schema.labels)
        for level in self._schema.levels:
            if level not in present and level not in self._table:
                raise StreamCubeError(
                    f"In {source.name}, nothing gives the level {level!r}. "
                    f"{unknown('column', level, filter(None, source.names))} "
                    "Rename a column, or supply the level with labels= or columns=."
                )
        wanted = dict.fromkeys([*self._schema.labels, *keys])
        columns = {name: source.find(name) for name in wanted if name in source.names}
        for name in set(columns) & set(in_header):
            raise StreamCubeError(
                f"columns= says that the header holds {name!r}, but {source.name} has a column "
                "of that name. Leave out columns=, which is for wide data."
            )
        lookup = _Lookup(self._table, keys, self._schema, self._tally) if keys else None
        return Labeller(source.name, self._schema, columns, constants, lookup)

    def _constants(self, source: Source) -> dict[str, str | None]:
        given = self._given or {}
        if callable(given):
            if source.path is None:
                raise StreamCubeError(
                    "labels= can be a function only for files. Pass a dict or a table."
                )
            if self._last_called is None or self._last_called[0] != source.path:
                self._last_called = source.path, given(source.path)
            given = self._last_called[1]
            if not isinstance(given, Mapping):
                raise StreamCubeError(
                    f"The labels function gave {given!r} for {source.path}. It must return a dict."
                )
        constants: dict[str, str | None] = {}
        for written, value in (*source.path_labels.items(), *given.items()):
            [name] = respelled([str(written)], [*self._schema.labels, "measure"])
            if not pd.api.types.is_scalar(value):
                raise StreamCubeError(
                    f"labels= gives {name!r} a {type(value).__name__}, not one value. For labels "
                    "that differ by series, pass a table, such as pandas.DataFrame(...)."
                )
            text = text_of(value)
            if constants.setdefault(name, text) != text:
                raise _disagreement(source.name, name, constants[name], text)
        return constants


class _Lookup:
    """A table of labels, with one row for each key."""

    def __init__(self, table: Columns, keys: list[str], schema: Schema, tally: Tally) -> None:
        self._keys = keys
        self._tally = tally
        self._noted = 0
        self._added = {n: table[n] for n in schema.labels if n in table and n not in keys}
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
        for row in np.flatnonzero(flags(rows.is_null())).tolist():
            if None not in keys[row] and self._noted < _MOST_KEYS_NOTED:
                self._tally.note(f"The labels table has no row for {self._shown(keys[row])}.")
                self._noted += 1
        return {name: texts.take(rows) for name, texts in self._added.items()}

    def _keys_in(self, columns: Columns) -> list[tuple[Any, ...]]:
        return list(zip(*(columns[name].to_pylist() for name in self._keys), strict=True))

    def _shown(self, key: tuple[Any, ...]) -> str:
        return ", ".join(f"{name} {text!r}" for name, text in zip(self._keys, key, strict=True))


@dataclass(frozen=True)
class Labeller:
    """Labels the rows of one source."""

    source_name: str
    schema: Schema
    columns: dict[str, int]
    """The source's columns that hold labels, or keys to the table."""
    constants: dict[str, str | None]
    lookup: _Lookup | None

    def label(self, found: Columns, count: int) -> Labelled:
        """`found` has what the data itself says of `count` combinations."""
        known = dict(found)
        for name, text in self.constants.items():
            filled = text if text and text.strip() else None
            self._add(known, name, pa.repeat(pa.scalar(filled, pa.string()), count))
        if self.lookup:
            for name, texts in self.lookup.join(known).items():
                self._add(known, name, texts)
        table = pa.table({name: known[name] for name in self.schema.labels if name in known})
        complete, lacking = np.ones(count, dtype=bool), {}
        for level in self.schema.levels:
            if known[level].null_count:
                lacking[level] = complete & flags(known[level].is_null())
                complete &= ~lacking[level]
        rows = np.where(complete, np.cumsum(complete) - 1, -1).astype(np.int32)
        return Labelled(table.filter(complete) if lacking else table, rows, lacking)

    def _add(self, known: Columns, name: str, texts: pa.Array) -> None:
        if name in known:
            for row in np.flatnonzero(flags(pc.not_equal(known[name], texts)))[:1]:
                raise _disagreement(
                    self.source_name, name, known[name][row].as_py(), texts[row].as_py()
                )
            texts = pc.coalesce(known[name], texts)
        known[name] = texts


def _disagreement(source_name: str, name: str, own: object, given: object) -> StreamCubeError:
    return StreamCubeError(
        f"For {source_name}, {name!r} is both {own!r} and {given!r}. "
        "Give it in just one of the data, the path and labels=."
    )


def _read_table(given: Any, labels: Collection[str], tally: Tally) -> Columns:
    is_frame = hasattr(given, "__arrow_c_stream__") or hasattr(given, "collect_schema")
    if not (is_frame or hasattr(given, "npartitions") or isinstance(given, str | os.PathLike)):
        raise StreamCubeError(
            f"labels= takes a dict, a table or a function of a path, not {given!r}."
        )
    sources = [source for source, _ in sources_of(given, Options(is_lookup=True), (), tally)]
    if len(sources) > 1:
        raise StreamCubeError(f"labels= takes one table, but {given} matches {len(sources)} files.")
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
