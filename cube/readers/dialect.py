"""Works out from a delimited file's first lines how it is laid out."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.cells import is_number
from streamcube.cube.readers.dates import looks_like_date
from streamcube.cube.readers.options import Options
from streamcube.cube.readers.source import SAMPLE_ROWS
from streamcube.cube.readers.text_files import chunks_of, decoded

WHITESPACE = " "
# The comma is last, since it also turns up inside the numbers of files separated by the others.
_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_BYTES = 1 << 15
_FEWEST_SAMPLE_ROWS = 3

Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Dialect:
    separator: str
    header_rows: list[list[str]]
    index_columns: int
    """The leading columns that pandas wrote from its index, under several header rows."""
    skipped_lines: int
    """The lines before the data."""
    sample: list[list[str]]
    """The first rows of data."""


def sniff(path: Path, options: Options) -> Dialect:
    depth = 0 if options.header else max(1, len(options.columns))
    text = _opening(path, depth + _FEWEST_SAMPLE_ROWS)
    separator = _separator(text, len(options.header))
    top = _top(text, separator, depth + SAMPLE_ROWS)
    if len(top) < max(1, depth):
        raise StreamCubeError(f"{path} is empty, or ends within its header.")
    if options.header and top[0][1] == list(options.header):
        depth = 1
    header_rows = [cells for _, cells in top[:depth]] or [list(options.header)]
    width = len(header_rows[0])
    for line, cells in top[: depth + 1]:
        if len(cells) != width:
            raise ragged(path, line, len(cells), width)
    if not options.header:
        _refuse_data_as_header(path, header_rows[0], options)
    index_names = _index_names(top[depth][1]) if 1 < depth < len(top) else []
    if index_names:
        header_rows = [index_names + row[len(index_names) :] for row in header_rows]
        depth += 1
    sample = [cells for _, cells in top[depth:] if len(cells) == width]
    _refuse_loose_quotes(path, text, separator, [*header_rows, *sample])
    skipped = top[depth - 1][0] if depth else 0
    return Dialect(separator, header_rows, len(index_names), skipped, sample)


def records(text: str, separator: str, strict: bool = False) -> Iterator[Record]:
    """Each row's last line, from 1, and its cells. A blank line has none."""
    if separator == WHITESPACE:
        text = single_spaced(text.encode()).decode()
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=strict)
    for cells in reader:
        blank = len(cells) == 1 and not cells[0].strip()
        yield reader.line_num, [] if blank else cells


def single_spaced(chunk: bytes) -> bytes:
    if b'"' not in chunk:
        return b"\n".join([b" ".join(line.split()) for line in chunk.split(b"\n")])
    cells = re.compile(rb'(?:"[^"]*")+|\S+')
    return b"\n".join([b" ".join(cells.findall(line)) for line in chunk.split(b"\n")])


def ragged(path: Path, line: int, cells: int, width: int) -> StreamCubeError:
    return StreamCubeError(
        f"In {path}, line {line} has {cells} cell{'s' * (cells != 1)} but the header has {width}. "
        "Give every row the same columns, quote cells that hold the separator, "
        "and remove any title, comment or footer."
    )


def _opening(path: Path, lines: int) -> str:
    opening = b""
    for chunk, _ in chunks_of(path, _SAMPLE_BYTES):
        opening += chunk
        if opening.strip().count(b"\n") >= lines:
            break
    if b"\0" in opening:
        raise StreamCubeError(f"{path} is not a text file. Pass CSV (plain or gzip) or Parquet.")
    text = decoded(opening, path, 1)
    if re.match(r'\s*(\{\s*["}]|\[\s*[\[{\]]|<[?!a-zA-Z]\w*[ >]\s*[^,;\t])', text):
        raise StreamCubeError(
            f"{path} looks like JSON or XML. Save it as CSV or Parquet, "
            "or load it with pandas and pass the frame."
        )
    return text


def _top(text: str, separator: str, rows: int) -> list[Record]:
    """The first rows that are not blank, trimmed."""
    top = []
    filled = (record for record in records(text, separator) if record[1])
    try:
        for line, cells in itertools.islice(filled, rows):
            top.append((line, [cell.strip() for cell in cells]))
    except csv.Error:  # An endless cell: the wrong separator, or a fault that reading will name.
        pass
    return top


def _separator(text: str, width: int) -> str:
    """The one that most rows agree with the header on. `width` is the header's, if it is given."""

    def agreement(separator: str) -> float:
        widths = [len(cells) for _, cells in _top(text, separator, SAMPLE_ROWS)]
        if not widths or widths[0] < 2:
            return 0
        return (widths.count(width or widths[0]) + 1) / (len(widths) + 1)

    best = max(_SEPARATORS, key=agreement)
    if best == "\t" and 0 < agreement(best) < agreement(WHITESPACE) == 1:
        return WHITESPACE
    if agreement(best) > 0:
        return best
    rows = _top(text, WHITESPACE, SAMPLE_ROWS)
    if width != 1 and rows and all(len(cells) > 1 for _, cells in rows[:2]):
        return WHITESPACE
    # One column, or a title: any separator further down must show up as a ragged row.
    return max(reversed(_SEPARATORS), key=text.count)


def _index_names(cells: list[str]) -> list[str]:
    """pandas names its index in a row of its own below several header rows."""
    names = list(itertools.takewhile(bool, cells))
    if any(cells[len(names) :]) or len(names) == len(cells):
        return []
    return [] if any(is_number(name) or looks_like_date(name) for name in names) else names


def _refuse_data_as_header(path: Path, names: list[str], options: Options) -> None:
    dated = [name for name in names if looks_like_date(name)]
    numeric = any(names) and all(is_number(name) for name in names if name)
    # Numbers are fair names for the members of a level, and for measures that are asked for.
    if dated[:1] == names[:1] or (not options.columns and not options.measures and numeric):
        raise StreamCubeError(
            f"{path} seems to have no header: it starts with {', '.join(names[:3])}. "
            "Name its columns with header=[...], or if those are its columns' names "
            "and members of a level, name the level with columns=."
        )


def _refuse_loose_quotes(path: Path, text: str, separator: str, rows: list[list[str]]) -> None:
    """Quotes that a CSV reader takes for part of the text would end up in labels."""
    if separator != WHITESPACE and re.search(re.escape(separator) + r' +"', text):
        for cell in itertools.chain.from_iterable(rows):
            if cell.startswith('"'):
                raise StreamCubeError(
                    f"In {path}, there is a space before the quoted cell {cell}. "
                    "Remove the spaces after the separators."
                )
    if "'" in text and all(re.fullmatch("'.*'", cell) for cell in rows[0]):
        raise StreamCubeError(f"In {path}, cells are in single quotes. Use double quotes, or none.")
