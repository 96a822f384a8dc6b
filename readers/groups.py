"""Sorts the rows of a piece into the distinct combinations of some of its columns."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.cells import as_mask, distinct_texts
from streamcube.readers.source import Piece

Columns = dict[str, pa.Array]

_FEWEST_ROWS_TO_CONDENSE = 4096
_COMPARABLE = (pa.string(), pa.large_string(), pa.int8(), pa.int16(), pa.int32(), pa.int64())


@dataclass(frozen=True)
class RowGroups:
    codes: np.ndarray
    """Each row's group."""
    count: int
    """Some groups may have no row."""
    texts: Columns
    """Each group's value in each column, null where it is empty."""

    def identities(self) -> list[tuple[str | None, ...]]:
        """What identifies each group, also from piece to piece."""
        columns = [texts.to_pylist() for texts in self.texts.values()]
        return list(zip(*columns, strict=True)) if columns else [()]


def group_rows(
    piece: Piece, columns: Mapping[str, int], trim: bool, earlier: RowGroups | None = None
) -> RowGroups:
    """With `trim`, spaces around a cell are no part of it.

    If the `earlier` piece had all these groups, its `texts` are kept, and so need no new look-up.
    """
    if not columns:
        return RowGroups(np.zeros(len(piece), dtype=np.intp), 1, {})
    cells = {name: single_valued(piece.column(column), name) for name, column in columns.items()}
    cells, spread = _condensed(cells)
    codes, written = distinct_rows(cells)
    texts = {name: blank_as_null(each, trim) for name, each in written.items()}
    # Rows that differed only in spaces, or in their kind of gap, are one.
    same, texts = (earlier and _among(earlier, texts)) or distinct_rows(texts)
    return RowGroups(spread(same.take(codes)), len(next(iter(texts.values()))), texts)


def distinct_rows(columns: Columns) -> tuple[np.ndarray, Columns]:
    """Each row's place among the distinct ones, and those, in the order in which they appear."""
    coded = [distinct_texts(cells) for cells in columns.values()]
    codes = np.zeros(len(coded[0][0]), np.intp)
    for own, texts in coded:
        codes, distinct = pd.factorize(codes * len(texts) + own)
    row_of = np.empty(len(distinct), np.intp)
    row_of[codes] = np.arange(len(codes))
    return codes, dict(zip(columns, (texts.take(own[row_of]) for own, texts in coded), strict=True))


def _among(earlier: RowGroups, texts: Columns) -> tuple[np.ndarray, Columns] | None:
    """Each row's place in the earlier groups, and their texts; None if some row is new."""
    places = pc.index_in(_keys(texts), _keys(earlier.texts))
    # Unlike rows may have the same key, if their texts hold the character that joins them.
    are_same = (earlier.texts[name].take(places).equals(own) for name, own in texts.items())
    if places.null_count or not all(are_same):
        return None
    return places.to_numpy().astype(np.intp), earlier.texts


def _keys(texts: Columns) -> pa.Array:
    return pc.binary_join_element_wise(*texts.values(), "\0", null_handling="replace")


def _condensed(cells: Columns) -> tuple[Columns, Callable[[np.ndarray], np.ndarray]]:
    """Fewer rows with the same groups, and what spreads their codes over all the rows.

    Most tables list the same series at each time, or else one series after another.
    """
    columns = [own.indices if pa.types.is_dictionary(own.type) else own for own in cells.values()]
    rows = len(columns[0])
    if rows < _FEWEST_ROWS_TO_CONDENSE or not all(each.type in _COMPARABLE for each in columns):
        return cells, np.asarray
    is_like_first = (pc.equal(each[1 : rows // 8], each[0]) for each in columns)
    period = 1 + pc.index(functools.reduce(pc.and_, is_like_first), True).as_py()
    if period and all(each[period:].equals(each[:-period]) for each in columns):
        first = {name: own[:period] for name, own in cells.items()}
        return first, lambda codes: np.tile(codes, -(-rows // period))[:rows]
    if period != 1:
        return cells, np.asarray
    is_like_last = functools.reduce(pc.and_, (pc.equal(each[1:], each[:-1]) for each in columns))
    heads = np.flatnonzero(np.append(True, ~as_mask(is_like_last)))
    lengths = np.diff(heads, append=rows)
    first = {name: own.take(heads) for name, own in cells.items()}
    return first, lambda codes: codes.repeat(lengths)


def single_valued(cells: pa.Array, name: str) -> pa.Array:
    """Refuses lists and the like, whose printed form would otherwise pass for a label."""
    if pa.types.is_nested(cells.type):
        raise StreamCubeError(
            f"The column for {name!r} holds several values in a cell. "
            "Give each a row of its own, as pandas' explode() does."
        )
    return cells


def blank_as_null(texts: pa.Array, trim: bool = False) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(texts)
    filled = pc.binary_length(trimmed).cast(pa.bool_())
    kept = trimmed if trim else texts
    return kept if not filled.false_count else pc.if_else(filled, kept, None)
