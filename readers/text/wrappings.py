"""Undoes what a trip through a spreadsheet does to the lines and cells of a CSV file."""

import re

# A spreadsheet that expected another separator takes each line for one cell, and quotes it.
_QUOTED_LINE = re.compile(rb'(?m)^"((?:[^"\n]++|"")*+)"[,;\t]*$')


def is_quoted_whole(line: str) -> bool:
    return _QUOTED_LINE.fullmatch(line.encode()) is not None


def without_line_quotes(chunk: bytes) -> bytes:
    return _QUOTED_LINE.sub(lambda line: line[1].replace(b'""', b'"'), chunk)


def without_formulas(chunk: bytes, separator: bytes) -> bytes:
    """Exporters write 007 as the formula ="007", so that Excel keeps it as it is."""
    ends = b"\n" + re.escape(separator)
    formula = b'(?:="([^"%s]*)"|"=""([^"\n]*)""")' % ends
    return re.sub(b"(?<![^%s])%s(?![^%s])" % (ends, formula, ends), rb'"\1\2"', chunk)
