"""Parses regular CSV into pieces, with numbers as numbers for as long as that works."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streamcube.readers.cells import NUMBER, flags
from streamcube.readers.source import ArrowPiece, Kind, Piece, Positions
from streamcube.readers.text.splitting import Splitter

WIDE = 1000
"""From so many columns on, Arrow's cost for each column outweighs that of the cells."""

_BLOCK_BYTES = 1 << 20
_COLUMNS_RETYPED_SINGLY = 3


class Misfit(Exception):
    """Some line is not a row of the table."""


class ColumnParser:
    """Arrow's own reader."""

    def __init__(self, splitter: Splitter, kinds: np.ndarray, mark: str, gaps: list[str]) -> None:
        self._splitter = splitter
        self._names = [str(column) for column in range(len(kinds))]
        self._kinds = kinds
        self._mark = mark
        self._gaps = gaps

    def parse(self, chunk: bytes, positions: Positions, share: float, sifted: bool) -> Piece:
        """Unless the lines are `sifted`, each must be one row."""
        # Arrow's threads let go of their input late. Were it Python's, that could abort an exit.
        copy = pa.allocate_buffer(len(chunk))
        memoryview(copy).cast("B")[:] = chunk
        block = len(chunk) + 1 if sifted else min(_BLOCK_BYTES, len(chunk) + 1)
        has_quotes = self._splitter.quote.encode() in chunk
        kinds, retyped = self._kinds, 0
        while True:
            try:
                table = self._read(copy, kinds, block, has_quotes)
            except pa.ArrowInvalid as error:
                column = re.search(r"column #(\d+).*conversion error to double", str(error))
                if not (column and kinds.any()):
                    raise Misfit(str(error)) from error
                kinds = kinds.copy()
                singly = retyped < _COLUMNS_RETYPED_SINGLY
                kinds[int(column[1]) if singly else slice(None)] = Kind.OTHER
                retyped += 1
                continue
            if len(table) != len(positions()):
                raise Misfit("its rows do not add up")
            return ArrowPiece(kinds, positions, share, table.combine_chunks().to_batches()[0])

    def _read(self, text: pa.Buffer, kinds: np.ndarray, block: int, has_quotes: bool) -> pa.Table:
        types = [pa.string() if kind == Kind.OTHER else pa.float64() for kind in kinds.tolist()]
        return arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(column_names=self._names, block_size=block),
            arrow_csv.ParseOptions(
                delimiter=self._splitter.separator,
                quote_char=self._splitter.quote,
                newlines_in_values=has_quotes,
                # In a file of one column, a blank line is an empty cell and takes up a tick.
                ignore_empty_lines=len(kinds) > 1,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(self._names, types, strict=True)),
                null_values=self._gaps,
                strings_can_be_null=False,
                decimal_point=self._mark,
                check_utf8=False,
            ),
        )


@dataclass
class GridPiece(Piece):
    cells: pa.Array
    """Row by row."""
    values: np.ndarray
    """(rows, columns). Meaningless in columns of text."""

    def __len__(self) -> int:
        return len(self.values)

    def column(self, column: int) -> pa.Array:
        return self.cells.take(np.arange(column, len(self.cells), len(self.kinds)))

    def numbers(self, columns: np.ndarray) -> np.ndarray:
        return self.values[:, columns]

    def texts(self, columns: np.ndarray) -> pa.Array:
        starts = np.arange(0, len(self.cells), len(self.kinds))
        return self.cells.take(np.add.outer(columns, starts).ravel())

    def take(self, rows: np.ndarray) -> Piece:
        positions, width = self.positions()[rows], len(self.kinds)
        cells = self.cells.take(np.add.outer(rows * width, np.arange(width)).ravel())
        return replace(self, positions=lambda: positions, cells=cells, values=self.values[rows])


class GridParser:
    """For very wide files: converts all the cells of a chunk as one array."""

    def __init__(self, splitter: Splitter, kinds: np.ndarray, mark: str, gaps: list[str]) -> None:
        self._splitter = splitter
        self._kinds = kinds
        self._mark = mark
        self._gaps = pa.array(gaps, pa.string())

    def parse(self, chunk: bytes, positions: Positions, share: float, sifted: bool) -> Piece:
        """Unless the lines are `sifted`, each must be one row."""
        splitter, width = self._splitter, len(self._kinds)
        if splitter.quote.encode() in chunk:
            records = splitter.records(chunk.decode())
            rows = pa.array([splitter.cells(text) for _, text, _ in records], pa.list_(pa.string()))
            if not sifted and not all(map(splitter.is_closed, chunk.decode().split("\n"))):
                raise Misfit("a quote is open")
        else:
            rows = pc.split_pattern(pa.array(chunk.split(b"\n")[:-1], "str"), splitter.separator)
        if len(rows) != len(positions()) or (rows.value_lengths().to_numpy() != width).any():
            raise Misfit("its rows do not add up")
        cells = rows.flatten()
        kinds, values = self._converted(cells)
        return GridPiece(kinds, positions, share, cells, values.reshape(-1, width))

    def _converted(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        kinds = self._kinds.copy()
        cells = pc.ascii_trim_whitespace(cells)
        wanted = np.tile(kinds != Kind.OTHER, len(cells) // len(kinds))
        wanted &= ~flags(pc.is_in(cells, self._gaps))
        if self._mark == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        values = np.full(len(cells), np.nan)
        try:
            values[wanted] = cells.filter(wanted).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            odd = wanted & ~flags(pc.match_substring_regex(cells, NUMBER))
            kinds[odd.reshape(-1, len(kinds)).any(axis=0)] = Kind.OTHER
            values[wanted & ~odd] = cells.filter(wanted & ~odd).cast(pa.float64()).to_numpy()
        return kinds, values
