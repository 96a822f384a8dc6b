"""What InfluxDB's command line prints: a block of lined-up columns for each series.

name: cpu
tags: host=a, region=west
time                 usage
----                 -----
2024-03-01T00:00:00Z 12.5
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.files.file import File
from streamcube.readers.files.format import Format, ReadRequest, declare
from streamcube.readers.formats import delimited
from streamcube.readers.source import Source, rows_per_piece
from streamcube.readers.tagged.influx_tables import InfluxTable, influx_source

_OPENING = re.compile(r"(?m)^name: .*\n(?:tags: .*\n)?time[ \t].*\n-+[ \t]+-")
_TAG = re.compile(r"(?:^|, )([^=,]+)=(.*?)(?=, [^=,]+=|$)")
_TIMED = re.compile(r"-?\d")


@dataclass
class _PrintedBlock:
    name: str
    tags: dict[str, str] = field(default_factory=dict)
    header: str = ""
    starts: list[int] = field(default_factory=list)
    """Where each column begins, as the dashes below the header show."""
    rows: dict[int, str] = field(default_factory=dict)
    """By their lines."""


def _recognises(file: File) -> bool:
    return _OPENING.search("\n".join(file.opening_lines)) is not None


def _read(file: File, request: ReadRequest) -> list[Source]:
    options = request.options
    if options.header or options.skip or options.separator:
        return [delimited.source_of(file, options, file.name)]
    with file.text() as text:
        tables = (_table(block, file) for block in _blocks(text, file) if block.rows)
        return [influx_source(tables, file, request)]


def _blocks(text: Iterable[str], file: File) -> Iterator[_PrintedBlock]:
    """A long block comes in several parts."""
    block = None
    for number, written in enumerate(text, 1):
        line = written.rstrip().expandtabs()
        if line.startswith("ERR: "):
            raise file.failed_query(line)
        if line.startswith("name: "):
            yield from filter(None, [block])
            block = _PrintedBlock(line.removeprefix("name: "))
        elif block is None or not line or line.startswith(">"):  # The prompt, with a query.
            continue
        elif block.starts and _TIMED.match(line):
            block.rows[number] = line
            if len(block.rows) >= rows_per_piece(len(block.starts)):
                yield block
                block.rows = {}
        elif not block.header and line.startswith("tags: "):
            block.tags = dict(_TAG.findall(line.removeprefix("tags: ")))
        elif not block.header:
            block.header = line
        elif not block.starts and not line.strip("- "):
            block.starts = [dashes.start() for dashes in re.finditer("-+", line)]
        else:
            raise _misfit(file, number)
    yield from filter(None, [block])


def _cells(line: str, starts: list[int]) -> list[str]:
    """By position, since a cell may be empty or hold spaces; unless the lining-up was lost."""
    if any(line[start - 1 : start].strip() for start in starts[1:]):
        return line.split()
    return [line[begin:end].strip() for begin, end in itertools.pairwise([*starts, len(line)])]


def _table(block: _PrintedBlock, file: File) -> InfluxTable:
    names = _cells(block.header, block.starts)
    rows = [_cells(line, block.starts) for line in block.rows.values()]
    for number, row in zip(block.rows, rows, strict=True):
        if len(row) != len(set(names)) or len(row) != len(names):
            raise _misfit(file, number)
    columns = dict(zip(names, map(pa.array, zip(*rows, strict=True)), strict=True))
    tags = block.tags | {"_measurement": block.name}
    columns |= {name: pa.repeat(text, len(rows)) for name, text in tags.items()}
    lines, types = np.array(list(block.rows)), dict.fromkeys(tags, "tag")
    return InfluxTable(columns, f"{file.name}, line", lines, types, [*block.tags])


def _misfit(file: File, line: int) -> StreamCubeError:
    return StreamCubeError(
        f"In {file.name}, line {line} does not fit the columns that InfluxDB printed. "
        "Export the data again with `influx -format csv`."
    )


declare(Format("InfluxDB text", _recognises, _read, by_lines=True, takes_text_options=True))
