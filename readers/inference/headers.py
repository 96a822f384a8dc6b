"""Opens a file whose header may be missing, made of numbers, or several rows deep."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcube.cube.batch import Tally
from streamcube.cube.wording import quoted
from streamcube.readers.cells import as_text, is_number
from streamcube.readers.errors import NoHeader
from streamcube.readers.inference.recipe import Assumption
from streamcube.readers.inputs import sources_of
from streamcube.readers.names import is_measure_row
from streamcube.readers.options import Options
from streamcube.readers.source import Source
from streamcube.readers.times.numeric import SMALLEST_EPOCH

_MOST_HEADER_ROWS = 5


def opened(pattern: str, options: dict[str, Any]) -> Iterator[Source]:
    """The tables of a file or archive, with every tag and dimension as a column."""
    return (source for source, _ in sources_of(pattern, Options.checked(options), (), Tally()))


def header_options(path: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[Assumption]]:
    """The options that the file's header needs, besides those given."""
    if "header" in given or "columns" in given:
        return {}, []
    try:
        source = next(opened(path, given), None)
    except NoHeader as error:
        return _without_names(path, given, error.width)
    if source and source.is_text and _are_spaced_numbers(source.names):
        return _without_names(path, given, len(source.names))
    rows = _header_rows(source) if source else []
    if not rows:
        return {}, []
    names = _names_of_rows(rows)
    text = f"The header has {len(names)} rows, which hold {quoted(names)}."
    return {"columns": names}, [Assumption(text, "--columns")]


def _are_spaced_numbers(names: list[str]) -> bool:
    words = " ".join(names).split()
    return len(words) > len(names) and all(map(is_number, words))


def _without_names(
    path: str, given: dict[str, Any], width: int
) -> tuple[dict[str, Any], list[Assumption]]:
    """For a file whose first row holds numbers or dates."""
    source = next(opened(path, given | {"header": _numbered(width)}))
    first = [text for c in range(len(source.names)) for text in source.sample(c)[:1].to_pylist()]
    if "separator" not in given and _are_spaced_numbers(first):
        needed, assumptions = header_options(path, given | {"separator": " "})
        return needed | {"separator": " "}, assumptions
    if _starts_with_identifiers(source, first):
        text = "The numbers of the first row name the columns, and each column is a series."
        return {"columns": ["column"]}, [Assumption(text, "--header")]
    names = _calendar_parts(source)
    names += _numbered(len(source.names))[len(names) :] if len(source.names) > 1 else ["value"]
    subject = "columns are" if len(names) > 1 else "column is"
    text = f"There is no header, so the {subject} called {quoted(names, 4)}."
    return {"header": names}, [Assumption(text, "--header")]


def _numbered(width: int) -> list[str]:
    return [f"column{n + 1}" for n in range(width)]


def _starts_with_identifiers(source: Source, names: list[str]) -> bool:
    """Distinct whole numbers, most of them unlike the values below them."""
    if len(names) < 2 or len(set(names)) < len(names) or not all(map(str.isdecimal, names)):
        return False
    unlike = 0
    for column, name in enumerate(names):
        values = source.sample_numbers(column)[1:]
        values = values[np.isfinite(values)]
        if len(values):
            far = abs(float(name) - np.median(values)) > 3 * np.ptp(values)
            unlike += bool(far or (values % 1).any())
    return unlike > len(names) / 2


def _calendar_parts(source: Source) -> list[str]:
    """Leading columns that count years, months and days, or seconds since 1970."""
    first = source.sample_numbers(0)
    if len(source.names) > 1 and (first >= SMALLEST_EPOCH).all() and (np.diff(first) >= 0).all():
        return ["time"]
    parts = []
    ranges = {"year": (1600, 2200), "month": (1, 12), "day": (1, 31)}
    order = np.zeros(1)
    for column, (part, (least, most)) in enumerate(list(ranges.items())[: len(source.names) - 1]):
        values = source.sample_numbers(column)
        order = 100 * order + values
        if not ((values >= least) & (values <= most) & (values % 1 == 0)).all():
            break
        parts.append(part)
        if (np.diff(order) > 0).all():
            return parts
    return []


def _header_rows(source: Source) -> list[str]:
    """Each header row's title, where there are several."""
    if len(source.header_rows) > 1:
        titles = source.header_names or [row[0] for row in source.header_rows]
        return [title or "" for title in titles]
    if not source.is_text or len(source.names) < 2:
        return []
    cells = [as_text(source.sample(c)).to_pylist() for c in range(len(source.names))]
    rows = [source.names, *map(list, zip(*cells, strict=True))]
    worded = [any(row[1:]) and not any(is_number(cell or "") for cell in row) for row in rows]
    depth = [*worded, False].index(False)
    below = [cell for row in rows[depth:] for cell in row[1:] if cell]
    if not 1 < depth <= _MOST_HEADER_ROWS or not below or not all(map(is_number, below)):
        return []
    return [row[0] for row in rows[:depth]]


def _names_of_rows(titles: list[str]) -> list[str]:
    names = [
        title if title and titles.count(title) == 1 else f"header{place + 1}"
        for place, title in enumerate(titles)
    ]
    for place, name in enumerate(names):
        if is_measure_row(name):
            return [*names[:place], "measure", *names[place + 1 :]]
    return names
