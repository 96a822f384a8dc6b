"""Sorts the rows of a piece into the distinct combinations of some of its columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.cells import distinct_texts
from streamcube.cube.readers.source import Piece


@dataclass(frozen=True)
class Groups:
    codes: np.ndarray
    """Each row's group."""
    count: int
    texts: dict[str, pa.Array]
    """Each group's value in each column, null where it is empty."""

    def identities(self) -> list[tuple[str | None, ...]]:
        """What identifies each group, also from piece to piece."""
        columns = [texts.to_pylist() for texts in self.texts.values()]
        return list(zip(*columns, strict=True)) if columns else [()]


def group_rows(piece: Piece, columns: Mapping[str, int], trim: bool) -> Groups:
    """With `trim`, spaces around a cell are no part of it."""
    codes, count = np.zeros(len(piece), dtype=np.int64), 1
    texts: dict[str, pa.Array] = {}
    for name, column in columns.items():
        own_codes, own_texts = distinct_texts(single_valued(piece.column(column), name))
        same, own_texts = distinct_texts(blank_as_null(own_texts, trim))
        codes, pairs = pd.factorize(codes * len(own_texts) + same[own_codes])
        earlier, own = np.divmod(pairs, len(own_texts))
        texts = {other: values.take(earlier) for other, values in texts.items()}
        texts[name], count = own_texts.take(own), len(pairs)
    return Groups(codes, count, texts)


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
