"""Refuses a file that lists several series one below another, told apart only by their titles."""

from collections.abc import Collection

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.cells import text_of
from streamcube.cube.readers.source import Piece
from streamcube.cube.readers.text.looks import quoted

_COLUMNS_COMPARED = 64


class Sections:
    """A new title shows another series if the first time and labels recur, with other values."""

    def __init__(self, name: str, time: int | None, keys: Collection[int]) -> None:
        """`keys` are the columns that hold no readings."""
        self._name = name
        self._time = time if time in keys and len(keys) <= _COLUMNS_COMPARED else None
        self._keys = keys
        self._first: dict[int, str | None] = {}
        self._titles: dict[int, str] = {}

    def may_start(self, line: int, title: str) -> None:
        if self._time is not None:
            self._titles[line] = title

    def check(self, piece: Piece) -> None:
        if self._time is None:
            return
        self._first = self._first or self._cells(piece, 0)
        if not self._titles:
            return
        lines, times = piece.positions(), piece.column(self._time)
        for line in [line for line in self._titles if line < lines[-1]]:
            title, row = self._titles.pop(line), int(np.searchsorted(lines, line))
            if times[row].as_py() != self._first[self._time]:
                continue
            differing = {c for c, cell in self._cells(piece, row).items() if cell != self._first[c]}
            if differing and differing.isdisjoint(self._keys):
                raise StreamCubeError(
                    f"In {self._name}, the times start again below line {line}, {quoted(title)}, "
                    "with other values that would replace the first. Give each part a file of "
                    "its own, or add a column that tells them apart."
                )

    def _cells(self, piece: Piece, row: int) -> dict[int, str | None]:
        columns = {*range(min(len(piece.kinds), _COLUMNS_COMPARED)), *self._keys}
        return {column: text_of(piece.column(column)[row].as_py()) for column in columns}
