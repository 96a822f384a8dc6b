"""Cuts text into records and records into cells, undoing the quotes that spreadsheets add."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from streamcube.readers.text.cell_types import CellType, type_of

_MOST_LINES_IN_A_CELL = 10_000
_QUOTED_OR_BARE = r'(?:"[^"]*")+|[^ \t]+'
_DATE_AND_CLOCK = (
    r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4} +\d\d?:\d\d[^ \t]*(?: [AaPp][Mm]\b)?(?: [+-]\d\d:\d\d\b)?"
)

LineCutter = Callable[[str], list[str]]

at_spaces: LineCutter = re.compile(_QUOTED_OR_BARE).findall
at_spaces_outside_times: LineCutter = re.compile(f"{_DATE_AND_CLOCK}|{_QUOTED_OR_BARE}").findall
at_wide_gaps: LineCutter = re.compile(r"[^ \t]+(?: [^ \t]+)*").findall
# A spreadsheet that expected another separator takes each line for one cell, and quotes it.
_QUOTED_LINE = re.compile(rb'(?m)^"((?:[^"\n]++|"")*+)"[,;\t]*$')


def at_positions(gaps: Sequence[int]) -> LineCutter:
    """For columns of fixed width, which leave a space at each of `gaps`."""
    spans = list(zip([0, *gaps], [*gaps, None], strict=True))

    def cut(line: str) -> list[str]:
        line = line.replace("\t", " ")
        # A line that is out of step, or stops early, must not pass for a row.
        if any(line[gap : gap + 1].strip() for gap in gaps):
            return [line.strip()]
        return [line[begin:end].strip() for begin, end in spans if begin <= len(line)]

    return cut


class Quoting(Enum):
    CLOSED = 0
    STRAY = 1
    """A quote opens on this line and is not properly closed."""
    PENDING = 2
    """A quote may yet be closed in the text that follows. The record is all that was left."""


class _Patterns(NamedTuple):
    cell: re.Pattern[str]
    closed: re.Pattern[str]
    """A record as lenient as Arrow: text may follow a closing quote."""
    strict: re.Pattern[str]


@dataclass(frozen=True)
class Splitter:
    separator: str
    """What stands between the cells of regular text."""
    quote: str = '"'
    cutter: LineCutter | None = None
    """For columns set apart by spaces, which `regular` sets apart by the separator."""
    lines_are_quoted: bool = False

    def regular(self, chunk: bytes) -> bytes:
        """The same lines as plain CSV."""
        quote, separator = self.quote.encode(), self.separator.encode()
        if self.lines_are_quoted:
            chunk = without_line_quotes(chunk)
        if b"=" in chunk and b'="' in chunk and self.quote == '"':
            chunk = _without_formulas(chunk, separator)
        if self.cutter is at_spaces and quote not in chunk:
            return b"\n".join([separator.join(line.split()) for line in chunk.split(b"\n")])
        if cut := self.cutter:
            lines = chunk.decode().split("\n")
            return "\n".join([self.separator.join(cut(line)) for line in lines]).encode()
        if quote in chunk and b" " + quote in chunk:
            start = b"(?<![^\n" + re.escape(separator) + b"])"
            cell = b' *("(?:[^"]++|"")*+")'.replace(b'"', quote)
            return re.sub(start + cell, rb"\1", chunk)
        return chunk

    def records(self, text: str, final: bool = True) -> Iterator[tuple[int, str, Quoting]]:
        """Each record of regular text, with the number of lines before it."""
        lines = text.split("\n")[:-1]
        after = 0
        for number, line in enumerate(lines):
            if number < after:
                continue
            if self.is_closed(line):
                yield number, line, Quoting.CLOSED
                continue
            after, quoting = self._quoted_lines(lines, number)
            if quoting is Quoting.PENDING and final:
                after, quoting = number + 1, Quoting.STRAY
            yield number, "\n".join(lines[number:after]), quoting

    def is_closed(self, line: str) -> bool:
        return self.quote not in line or self._patterns.closed.fullmatch(line) is not None

    def cells(self, record: str) -> list[str]:
        quote = self.quote
        if quote not in record:
            return record.split(self.separator)
        found = self._patterns.cell.findall(record + self.separator)
        return [quoted.replace(quote * 2, quote) + bare for quoted, bare in found]

    def joined(self, cells: Sequence[str]) -> str:
        quote = self.quote
        return self.separator.join(quote + cell.replace(quote, quote * 2) + quote for cell in cells)

    def _quoted_lines(self, lines: list[str], first: int) -> tuple[int, Quoting]:
        """Where a record ends whose first line leaves a quote open."""
        for last in range(first + 1, min(len(lines), first + _MOST_LINES_IN_A_CELL)):
            if self.quote not in lines[last]:
                continue
            record = "\n".join(lines[first : last + 1])
            if self._patterns.strict.fullmatch(record):
                if self._are_rows(lines[first], lines[last], len(self.cells(record))):
                    break
                return last + 1, Quoting.CLOSED
            if not self._patterns.strict.fullmatch(record + self.quote):
                break
        else:
            if len(lines) - first < _MOST_LINES_IN_A_CELL:
                return len(lines), Quoting.PENDING
        return first + 1, Quoting.STRAY

    def _are_rows(self, first: str, last: str, width: int) -> bool:
        """Whether two stray quotes only seem to enclose a cell."""
        if min(first.count(self.separator), last.count(self.separator)) < width - 1:
            return False
        cells = last.split(self.separator)
        return any(type_of(cell.strip()) in (CellType.DATE, CellType.NUMBER) for cell in cells[:-1])

    @functools.cached_property
    def _patterns(self) -> _Patterns:
        quote, between = self.quote, re.escape(self.separator)
        inside = f"(?:[^{quote}]++|{quote}{quote})*+"
        lenient = f"(?:{quote}{inside}{quote}|(?!{quote}))[^{between}]*+"
        strict = f"(?:{quote}{inside}{quote} *+|(?!{quote})[^{between}\n]*+)"
        return _Patterns(
            re.compile(f"(?:{quote}({inside}){quote})?([^{between}]*+){between}"),
            re.compile(f"{lenient}(?:{between}{lenient})*+"),
            re.compile(f"{strict}(?:{between}{strict})*+"),
        )


def is_quoted_whole(line: str) -> bool:
    return _QUOTED_LINE.fullmatch(line.encode()) is not None


def without_line_quotes(chunk: bytes) -> bytes:
    return _QUOTED_LINE.sub(lambda line: line[1].replace(b'""', b'"'), chunk)


def _without_formulas(chunk: bytes, separator: bytes) -> bytes:
    """Exporters write 007 as the formula ="007", so that Excel keeps it as it is."""
    ends = b"\n" + re.escape(separator)
    formula = b'(?:="([^"%s]*)"|"=""([^"\n]*)""")' % ends
    return re.sub(b"(?<![^%s])%s(?![^%s])" % (ends, formula, ends), rb'"\1\2"', chunk)
