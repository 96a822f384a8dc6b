"""Reads the measure columns of a piece as numbers, and refuses text among them."""

import re

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.cells import Sentinels, as_text, parse_numbers, plain, typed_numbers
from streamcube.cube.readers.layout import Layout
from streamcube.cube.readers.source import Kind, Piece, Source

# A column of these holds measurements, so to pass it over as text would lose them.
_DRESSED_NUMBER = re.compile(
    r"[-+(<>='\N{MINUS SIGN}]?[$€£¥]?\s?-?(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)?(?i:e[-+]?\d+)?"
    r"\s?(%|[$€£¥)]|°\s?[CF]?)?"
)
_THOUSANDS_BY_DOTS = re.compile(r"\d+(\.\d+){3}")  # More likely an address.


class Values:
    """Remembers, across pieces and files, which columns held numbers and which held text."""

    def __init__(self, missing: Sentinels) -> None:
        self._missing = missing
        self.numeric: set[str] = set()
        self.textual: dict[str, StreamCubeError] = {}
        """For each column that has held only text, the error due if a number turns up."""
        self._constants: dict[str, set[str]] = {}
        self._layout: Layout | None = None
        self._known_numeric = np.zeros(0, dtype=bool)

    def read(self, source: Source, piece: Piece, layout: Layout) -> np.ndarray:
        """(rows, the layout's columns), with NaN for gaps and for columns of text."""
        self._refuse_varying(source, piece, layout.constant)
        columns = layout.columns
        kinds = piece.kinds[columns]
        bulk = kinds != Kind.OTHER
        if bulk.all():
            block = piece.numbers(columns)
        else:
            block = np.empty((len(piece), len(columns)), order="F")
            if bulk.any():
                block[:, bulk] = piece.numbers(columns[bulk])
            self._read_others(source, piece, layout, np.flatnonzero(~bulk).tolist(), block)
        block = self._without_sentinels(block, kinds == Kind.SINGLE)
        self._note_numbers(source, layout, block)
        return block

    def _refuse_varying(self, source: Source, piece: Piece, columns: tuple[int, ...]) -> None:
        for column in columns:
            name = source.names[column]
            seen = self._constants.setdefault(name, set())
            seen.update(as_text(plain(piece.column(column)).unique()).drop_null().to_pylist())
            if len(seen) > 1:
                raise StreamCubeError(
                    f"In {source.name}, column {name!r} has several values, whose readings would "
                    "replace each other. Keep the rows of one."
                )

    def _read_others(
        self, source: Source, piece: Piece, layout: Layout, positions: list[int], block: np.ndarray
    ) -> None:
        texts = {}
        for position in positions:
            cells = plain(piece.column(int(layout.columns[position])))
            if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
                block[:, position] = np.nan
                for row in np.flatnonzero(cells.is_valid())[:1].tolist():
                    self._note_text(source, piece, layout, position, row, str(cells[row]))
            elif (numbers := typed_numbers(cells)) is not None:
                block[:, position] = numbers
            else:
                texts[position] = as_text(cells)
        if not texts:
            return
        numbers, words = parse_numbers(pa.concat_arrays(list(texts.values())), self._missing)
        block[:, list(texts)] = numbers.reshape(len(texts), -1).T
        for (position, cells), own in zip(
            texts.items(), words.reshape(len(texts), -1), strict=True
        ):
            if own.any():
                row = int(own.argmax())
                self._note_text(source, piece, layout, position, row, cells[row].as_py())

    def _note_text(
        self, source: Source, piece: Piece, layout: Layout, position: int, row: int, text: str
    ) -> None:
        column = int(layout.columns[position])
        name = source.names[column]
        if name in self.textual:
            return
        dressed = _DRESSED_NUMBER.fullmatch(text.strip()) and not _THOUSANDS_BY_DOTS.match(text)
        if dressed:
            advice = "Write numbers with a decimal point and no units or thousands separators"
        else:
            advice = f"If it stands for a gap, pass missing={text[:80].strip()!r}"
        error = StreamCubeError(
            f"{source.cell(piece, row, column)}: {text[:80]!r} is not a number. {advice}; "
            "if the column is no measure, list those that are with measures=[...]."
        )
        if dressed or layout.asked_for or name in self.numeric:
            raise error
        self.textual[name] = error

    def _without_sentinels(self, block: np.ndarray, single: np.ndarray) -> np.ndarray:
        for sentinel in self._missing.numbers:
            with np.errstate(over="ignore"):
                as_stored = np.where(single, float(np.float32(sentinel)), sentinel)
            hits = block == as_stored
            if hits.any():
                block = np.where(hits, np.nan, block)
        return block

    def _note_numbers(self, source: Source, layout: Layout, block: np.ndarray) -> None:
        if layout is not self._layout:
            self._layout, self._known_numeric = layout, np.zeros(block.shape[1], dtype=bool)
        if self._known_numeric.all():
            return
        new = ~np.isnan(block).all(axis=0) & ~self._known_numeric
        self._known_numeric |= new
        self.numeric.update(source.names[column] for column in layout.columns[new].tolist())
        for name, error in self.textual.items():
            if name in self.numeric:
                raise error
