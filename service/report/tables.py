"""Tells from the top of a file what each of its columns holds."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import RESULT_COLUMNS
from streamcube.readers.cells import Sentinels, as_text, parse_numbers, plain, typed_numbers
from streamcube.readers.files.paths import Found
from streamcube.readers.source import Piece, Source
from streamcube.readers.tagged.readings import TaggedSource
from streamcube.readers.times.columns import find_time, is_time_name, part_named
from streamcube.readers.times.dates import looks_like_clock, looks_like_date
from streamcube.service.report.assumptions import Assumption, quoted
from streamcube.service.report.headers import MEASURE_NAME, header_options, opened

VALUE_NAME = re.compile(r"(?i)_?(value|val|reading|result|amount)s?")
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|no|nr|code|key|serial|site|station|sensor|device|meter|machine|node|host"
    r"|server|rack|zone|floor|room|building|store|shop|channel|plant|turbine|region))|.*[a-z]I[dD]"
)
MOST_MEASURES = 60
"""A table with more columns of numbers than this has series in them."""
_ROWS_LOOKED_AT = 20_000
_MEMBERS_LOOKED_AT = 8
_OF_FILES = ("header", "sheet", "separator", "decimal", "encoding", "skip")
_LARGEST_COUNTER = 100_000


@dataclass
class Table:
    """A file, or an archive of files that are alike."""

    path: Path
    pattern: str
    """What `ingest` finds it by."""
    options: dict[str, Any]
    """What `ingest` needs for it, apart from labels."""
    assumptions: list[Assumption]
    members: dict[Path, dict[str, str]] = field(default_factory=dict)
    """The file itself, or its members or sheets, with the labels that a pattern found for each."""
    names: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    counter: np.ndarray | None = None
    """The values of a time column that merely counts steps."""
    texts: dict[str, int] = field(default_factory=dict)
    """The columns of words, and how many distinct ones each begins with."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The columns of numbers, and the typical size of each."""
    codes: list[str] = field(default_factory=list)
    """Those columns of numbers that might be labels: whole, and often repeated."""
    dimensions: list[str] = field(default_factory=list)
    """Those columns that the file itself marks as describing its rows."""
    mixed: list[str] = field(default_factory=list)
    """Those columns of words that also hold numbers."""
    naming: str | None = None
    """The column that names each row's measure."""
    renames: dict[str, str] = field(default_factory=dict)
    is_tagged: bool = False
    """Whether it is from Prometheus or InfluxDB, and so keeps any label that is no level."""
    header_says: bool = False
    """Whether its header rows are titled as `options` has them. Readers then fill in blanks."""

    @property
    def is_streamed(self) -> bool:
        """Whether `ingest` gets its rows, in place of its path."""
        return bool(self.renames)

    @property
    def has_clock(self) -> bool:
        return bool(self.times) and self.counter is None

    @property
    def candidates(self) -> list[str]:
        """The columns that look like labels, in the file's order."""
        named = [name for name in self.codes if is_identifier(name)][: len(self.numbers) - 1]
        likely = {*self.texts, *named, *self.dimensions} - {self.naming}
        return [name for name in self.names if name in likely]

    def data(self) -> Any:
        """What to give to `ingest`."""
        return self._rows() if self.is_streamed else self.pattern

    def labelling(self, labels: dict[Path, dict[str, str]]) -> Any:
        """The `labels` option that gives each member its own."""
        return labels[next(iter(self.members))] if self.is_streamed else labels.__getitem__

    def ingest_options(self) -> dict[str, Any]:
        spent = [*_OF_FILES * self.is_streamed, *["columns"] * self.header_says]
        return {name: value for name, value in self.options.items() if name not in spent}

    def _rows(self) -> pa.RecordBatchReader:
        source = next(opened(self.pattern, self.options))
        names = [self.renames.get(name, name) for name in source.names]
        typed = [column for column, name in enumerate(names) if name not in self.numbers]

        def batches() -> Iterator[pa.RecordBatch]:
            for piece in source.pieces(typed):
                cells = [
                    plain(piece.column(c)) if c in typed else pa.array(_numbers(piece, c)[0])
                    for c in range(len(names))
                ]
                yield pa.record_batch(cells, names=names)

        return pa.RecordBatchReader.from_batches(next(batches()).schema, batches())


def paths_in(tables: Iterable[Table]) -> list[Path]:
    return [path for table in tables for path in table.members]


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def look_at(file: Found, given: dict[str, Any], levels: Collection[str] = ()) -> Table:
    """`given` are the options of `ingest` that the user chose, and `levels` their levels."""
    pattern = str(file.path / (file.members or ""))
    needed, assumptions = header_options(pattern, given)
    table = Table(file.path, pattern, given | needed, assumptions)
    if "columns" in needed:
        titles = next(opened(pattern, given), None) if len(needed["columns"]) > 1 else None
        table.header_says = bool(
            titles and titles.is_text and titles.index and all(titles.header_names)
        )
    for source in opened(pattern, table.options):
        table.is_tagged = isinstance(source, TaggedSource)
        table.members[source.path or file.path] = file.labels | source.path_labels
        if len(table.members) <= _MEMBERS_LOOKED_AT:
            _add_columns(table, source)
    if not table.texts and not table.numbers:
        raise StreamCubeError(f"There are no readings in {pattern}.")
    _find_naming(table, levels)
    _rename_for_the_cube(table)
    return table


def _add_columns(table: Table, source: Source) -> None:
    times = [] if "start" in table.options else _time_columns(source, table.options)
    piece = next(iter(source.pieces(times)), None) if source.names else None
    if piece is None:
        return
    table.times = [source.names[column] for column in times]
    piece = piece.take(np.arange(min(len(piece), _ROWS_LOOKED_AT)))
    for column, name in enumerate(source.names):
        cells = plain(piece.column(column))
        if name in table.names or pa.types.is_nested(cells.type):
            continue
        table.names.append(name)
        if pa.types.is_temporal(cells.type):
            continue
        if times == [column] and not part_named(name) and "time" not in table.options:
            table.counter = _as_counter(_numbers(piece, column)[0])
        elif column not in times and name.strip() not in ("", "#"):
            _classify(table, name, cells, *_numbers(piece, column))
            if column in source.index and (name in table.numbers or name in table.texts):
                table.dimensions.append(name)


def _time_columns(source: Source, options: dict[str, Any]) -> list[int]:
    """None, if nothing in the table is like a date."""
    # Among hundreds of tickers or codes, one may well be spelt like a name for the time.
    is_wide = len(source.names) > MOST_MEASURES and "time" not in options
    try:
        found = find_time(source, options.get("time", ()), ())
    except StreamCubeError:
        firsts = (as_text(source.sample(c)[:1]).to_pylist() for c in range(len(source.names)))
        dated = any(looks_like_date(text or "") for texts in firsts for text in texts)
        called = any(part_named(n) == "year" or (n[1:] and is_time_name(n)) for n in source.names)
        if dated or (called and not is_wide) or "time" in options:
            raise
        return []
    if is_wide and len(found) == 1 and found[0] > 0:
        values = parse_numbers(as_text(source.sample(found[0])), Sentinels())[0]
        if (np.abs(values) < _LARGEST_COUNTER).all() and _as_counter(values) is None:
            return []
    return found


def _as_counter(values: np.ndarray) -> np.ndarray | None:
    """The distinct values, if they are small, rise evenly, and occur equally often."""
    steps, counts = np.unique(values, return_counts=True)
    if len(steps) < 3 or not (np.abs(steps) < _LARGEST_COUNTER).all() or values[0] != steps[0]:
        return None
    even = np.allclose(np.diff(steps), steps[1] - steps[0], rtol=0.02)
    return steps if even and np.ptp(counts[:-1]) == 0 else None


def _numbers(piece: Piece, column: int) -> tuple[np.ndarray, np.ndarray]:
    """A column's values, NaN where it has none; and which of its cells are words."""
    cells = plain(piece.column(column))
    if (values := typed_numbers(cells)) is not None:
        return values, np.zeros(len(cells), dtype=bool)
    values, words = parse_numbers(as_text(cells), Sentinels())
    if piece.numerals is None:
        return values, words
    spelled = piece.numerals(column, as_text(cells))
    return np.where(np.isnan(spelled), values, spelled), words & np.isnan(spelled)


def _classify(
    table: Table, name: str, cells: pa.Array, values: np.ndarray, words: np.ndarray
) -> None:
    values = values[np.isfinite(values)]
    if len(values) < words.sum():
        texts = [text.strip() for text in as_text(cells.filter(words)).unique().to_pylist()]
        _classify_words(table, name, texts, len(np.unique(values)))
        return
    if len(values):
        table.numbers[name] = float(np.median(np.abs(values)))
        if not (values % 1).any() and len(np.unique(values)) <= len(values) / 2:
            table.codes.append(name)


def _classify_words(table: Table, name: str, words: list[str], numbers: int) -> None:
    if looks_like_date(words[0]) or looks_like_clock(words[0]):
        return
    # Such as "12 kW": were it passed over, readings would be lost. The reader says what is wrong.
    if not is_identifier(name) and all(re.fullmatch(r"[$€£]?-?[\d.,]+ ?[%$€£]?", w) for w in words):
        table.numbers[name] = np.nan
        return
    table.texts[name] = len(words) + numbers
    if numbers:
        table.mixed.append(name)


def _find_naming(table: Table, levels: Collection[str]) -> None:
    called = [name for name in table.texts if MEASURE_NAME.fullmatch(name) and name not in levels]
    has_values = any(map(VALUE_NAME.fullmatch, table.numbers))
    if table.options.get("measure") in table.texts:
        table.naming = table.options["measure"]
    elif "measure" in table.texts and "value" in table.numbers:
        table.naming = "measure"
        if len(table.texts) > 2:
            table.texts.pop("series", None)
    elif called and has_values and "measure" not in table.options:
        table.naming = table.options["measure"] = called[0]
        text = f"{called[0]!r} names each row's measure."
        table.assumptions.append(Assumption(text, "--measure, --levels"))


def _rename_for_the_cube(table: Table) -> None:
    kept = {*RESULT_COLUMNS, "exclude"} - {(table.naming or "").casefold()}
    taken = [name for name in table.texts if name.casefold() in kept]
    if table.is_tagged:  # They stay tags.
        table.texts = {name: count for name, count in table.texts.items() if name not in taken}
        table.dimensions = [name for name in table.dimensions if name.casefold() not in kept]
    elif taken:
        table.renames |= {name: f"{name}_name" for name in taken}
        text = f"A cube keeps the name {quoted(taken)} for itself, so '_name' was added."
        table.assumptions.append(Assumption(text))

    def new(name: str) -> str:
        return table.renames.get(name, name)

    table.names, table.codes = list(map(new, table.names)), list(map(new, table.codes))
    table.dimensions = list(map(new, table.dimensions))
    table.texts = {new(name): count for name, count in table.texts.items()}
    table.numbers = {new(name): size for name, size in table.numbers.items()}
