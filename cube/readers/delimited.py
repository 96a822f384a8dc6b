"""CSV and its kin as a source.

The file is cut into chunks here and each is parsed by Arrow. That bounds memory, lets a chunk be
parsed again when a column turns out to hold text, and gives every row its line.
"""

import csv
import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers import source as sources
from streamcube.cube.readers.cells import GAP_SPELLINGS, is_number
from streamcube.cube.readers.dialect import (
    WHITESPACE,
    Dialect,
    ragged,
    records,
    single_spaced,
    sniff,
)
from streamcube.cube.readers.options import Options
from streamcube.cube.readers.source import ArrowPiece, Kind, Piece, Source, joined_names
from streamcube.cube.readers.text_files import chunks_of, decoded

_MOST_BYTES_PER_CELL = 16
_LONGEST_QUOTED_BYTES = 1 << 20
_SMALLEST_BLOCK_BYTES = 1 << 20
_BLOCK_BYTES_PER_COLUMN = 1 << 12
_COLUMNS_RETYPED_SINGLY = 3


def csv_source(path: Path, options: Options, name: str | None = None) -> Source:
    """`name` is what messages call the file.

    A caller that wrote the file itself says how, in the options `separator`, `decimal` and
    `encoding`.
    """
    dialect = sniff(path, options)
    names = joined_names(dialect.header_rows)
    gaps = GAP_SPELLINGS | {text.lower() for text in options.missing.texts}
    kinds = np.full(len(names), Kind.DOUBLE, dtype=np.uint8)
    for row in dialect.sample:
        kinds[[not (is_number(cell) or cell.lower() in gaps) for cell in row]] = Kind.OTHER

    def pieces(typed: Collection[int]) -> Iterator[Piece]:
        guess = kinds.copy()
        guess[list(typed)] = Kind.OTHER
        return _Reader(path, dialect, guess, options).pieces()

    def sample(column: int) -> pa.Array:
        return pa.array([row[column] for row in dialect.sample], pa.string())

    return Source(
        name or str(path),
        names,
        kinds,
        sample,
        pieces,
        header_rows=dialect.header_rows if len(dialect.header_rows) > 1 else [],
        index=frozenset(range(dialect.index_columns)),
        is_text=True,
    )


class _Reader:
    """One pass over a file. Columns are parsed as numbers for as long as that works."""

    def __init__(self, path: Path, dialect: Dialect, kinds: np.ndarray, options: Options) -> None:
        self._path = path
        self._dialect = dialect
        self._names = [str(column) for column in range(len(kinds))]
        # In a file of one column, a blank line is an empty cell and takes up a tick.
        self._keeps_blanks = len(kinds) == 1
        # Arrow builds a search tree of these for every column, so list only the likely ones.
        seen = {cell for row in dialect.sample for cell in row if cell.lower() in GAP_SPELLINGS}
        self._gaps = ["", *seen, *options.missing.texts]
        self._retype(kinds)

    def pieces(self) -> Iterator[Piece]:
        line, skip = 1, self._dialect.skipped_lines
        for chunk, share in self._chunks():
            while line <= skip and chunk:
                chunk, line = chunk.partition(b"\n")[2], line + 1
            if self._dialect.separator == WHITESPACE:
                chunk = single_spaced(chunk)
            lines = np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
            batch = self._parse(chunk, line) if lines else None
            if batch is not None and len(batch) == lines:
                yield ArrowPiece(self._kinds, sources.counted_from(line, len(batch)), share, batch)
            elif batch is not None:
                positions = functools.cache(functools.partial(self._lines, chunk, line))
                if b'"' in chunk:
                    positions()  # Rows may be short because a stray quote swallowed them.
                yield ArrowPiece(self._kinds, positions, share, batch)
            line += int(lines)

    def _chunks(self) -> Iterator[tuple[bytes, float]]:
        """Chunks that do not end inside a quoted cell."""
        cells = [len(cell) + 1 for row in self._dialect.sample[:3] for cell in row]
        per_cell = min(sum(cells) / max(1, len(cells)), _MOST_BYTES_PER_CELL)
        waiting = b""
        for chunk, share in chunks_of(self._path, int(sources.PIECE_CELLS * max(2, per_cell))):
            chunk, waiting = waiting + chunk, b""
            if self._ends_in_quotes(chunk):
                waiting = chunk
            else:
                yield chunk, share
        if waiting:
            yield waiting, 1.0

    def _ends_in_quotes(self, chunk: bytes) -> bool:
        if b'"' not in chunk or chunk.count(b'"') % 2 == 0:
            return False
        # A quote in the middle of a cell, as in 5", opens nothing.
        start = b"(?<![^\n" + re.escape(self._dialect.separator.encode()) + b"])"
        for cell in re.finditer(start + rb'"(?:[^"]++|"")*+("?)', chunk):
            if not cell[1]:
                return len(cell[0]) < _LONGEST_QUOTED_BYTES
        return False

    def _retype(self, kinds: np.ndarray) -> None:
        self._kinds = kinds
        number, text = pa.float64(), pa.string()
        types = [text if kind == Kind.OTHER else number for kind in kinds.tolist()]
        self._conversion = arrow_csv.ConvertOptions(
            column_types=dict(zip(self._names, types, strict=True)),
            null_values=self._gaps,
            strings_can_be_null=False,
        )

    def _parse(self, chunk: bytes, line: int) -> pa.RecordBatch | None:
        retyped, checked = 0, False
        while True:
            try:
                return self._parse_as_typed(chunk, in_blocks=not checked)
            except pa.ArrowInvalid as error:
                column = re.search(r"column #(\d+).*conversion error to double", str(error))
                kinds = self._kinds.copy()
                if column and kinds.any():
                    singly = retyped < _COLUMNS_RETYPED_SINGLY
                    kinds[int(column[1]) if singly else slice(None)] = Kind.OTHER
                    self._retype(kinds)
                    retyped += 1
                elif checked:
                    raise StreamCubeError(
                        f"Cannot read {self._path} as CSV from line {line} on: {error}"
                    ) from error
                else:
                    self._lines(chunk, line)
                    # No row is at fault, so it was a line of spaces or one longer than a block.
                    spaces = b"[ ]" if self._dialect.separator == "\t" else b"[ \t]"
                    chunk, checked = re.sub(b"(?m)^" + spaces + b"+$", b"", chunk), True

    def _parse_as_typed(self, chunk: bytes, in_blocks: bool) -> pa.RecordBatch | None:
        block = max(_SMALLEST_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(self._names))
        # Arrow's threads let go of their input late. Were it Python's, that could abort an exit.
        copy = pa.allocate_buffer(len(chunk))
        memoryview(copy).cast("B")[:] = chunk
        table = arrow_csv.read_csv(
            pa.BufferReader(copy),
            arrow_csv.ReadOptions(
                column_names=self._names,
                block_size=min(block, len(chunk) + 1) if in_blocks else len(chunk) + 1,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._dialect.separator,
                newlines_in_values=b'"' in chunk,
                ignore_empty_lines=not self._keeps_blanks,
            ),
            self._conversion,
        )
        return table.combine_chunks().to_batches()[0] if len(table) else None

    def _lines(self, chunk: bytes, first: int) -> np.ndarray:
        """The line on which each row starts, by a slow and strict reading that names any fault."""
        text = decoded(chunk, self._path, first)
        lines, line = [], first
        try:
            for last, cells in records(text, self._dialect.separator, strict=True):
                if cells and len(cells) != len(self._names):
                    raise ragged(self._path, line, len(cells), len(self._names))
                if cells or self._keeps_blanks:
                    lines.append(line)
                line = first + last
        except csv.Error as error:
            raise StreamCubeError(
                f"In {self._path}, line {line} has a quote that is not closed where its cell ends. "
                'Close it, and write a quote inside a quoted cell as "".'
            ) from error
        return np.array(lines)
