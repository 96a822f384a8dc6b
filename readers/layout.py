"""Decides which columns of a source hold readings, and of which measures."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.names import folded
from streamcube.readers.cells import Sentinels, as_text, parse_numbers
from streamcube.readers.groups import blank_as_null
from streamcube.readers.names import NAMES_FOR_MEASURE, NAMES_FOR_VALUE, is_measure_name
from streamcube.readers.options import Options
from streamcube.readers.source import Kind, Source
from streamcube.readers.text.spellings import spelling_of

_COUNTER_NAME = re.compile(r"(?i)(?:^|[\W_])(?:index|row|step|tick|time|date|day|week|month)$")
_UNNAMED = re.compile(r"(?:Unnamed: \d+|#)?")
_COLUMNS_SEARCHED = 256
# Grafana's series as rows, and Home Assistant's history.
_NAMED_IN_EXPORTS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("Series", "Time", "Value"): ("series",),
    ("entity_id", "state", "last_changed"): ("entityid",),
}


@dataclass(frozen=True)
class Layout:
    columns: np.ndarray
    """The columns that may hold readings."""
    measures: dict[str, Sequence[int]]
    """Each measure's positions in `columns`. Empty where `measure_column` names the measures."""
    header: dict[str, pa.Array] = field(default_factory=dict)
    """For wide data, the labels of each of `columns`."""
    measure_column: int | None = None
    asked_for: bool = False
    """Whether text in these columns is an error even where they hold no numbers."""
    constant: tuple[int, ...] = ()
    """Columns that must hold one value, or unlike readings would replace each other."""


def header_labels(source: Source, options: Options, labels: Collection[str]) -> tuple[str, ...]:
    """What each header row of wide data holds; nothing if the data is not wide."""
    own, depth = source.header_names, max(1, len(source.header_rows))
    named = tuple(name or "measure" for name in own)
    # A pivot table says so itself. Its row of measures, if it has one, has no name.
    self_described = any(own) and len(set(named)) == depth and set(named) <= {*labels, "measure"}
    if self_described and set(options.columns) <= set(named) and named != ("measure",):
        return named
    if len(options.columns) == depth or (depth == 1 and not options.columns):
        return options.columns
    raise StreamCubeError(
        f"The columns of {source.name} have {depth} header row{'s' * (depth > 1)}. Say what each "
        "holds with columns=[...]: a label's name, or 'measure'."
        + " Or give skip=, the number of lines above the one to use."
        * source.is_text
    )


def lay_out(
    source: Source,
    options: Options,
    in_header: tuple[str, ...],
    taken: Collection[int],
    measure: str | None,
    tally: Tally,
) -> Layout:
    """`taken` are the time and label columns; `measure` is the name given to the values, if any."""
    free = np.ones(len(source.names), dtype=bool)
    free[[*taken, *source.index]] = False
    for column in sorted(source.index.difference(taken)):
        if source.names[column] not in ("", "measure", "series", *options.measures):
            tally.note(f"Passed over the index {source.names[column]!r}.")
    if in_header:
        return _wide(source, options, in_header, free, measure or "value", tally)
    if long := _long_form(source, options, free, measure):
        return _named_by_row(source, free, *long, tally)
    if options.measures:
        columns = [source.find(name) for name in options.measures if _expected(source, name)]
        for column in set(columns) & set(taken):
            raise StreamCubeError(
                f"measures= lists {source.names[column]!r}, which is the time or a label."
            )
    else:
        columns = [c for c in np.flatnonzero(free).tolist() if _is_named(source, c, tally)]
        _refuse_repeats(source, [source.names[column] for column in columns])
    names = [source.names[column] for column in columns]
    if measure is not None:
        columns, names = [_only_measure(source, columns, measure)], [measure]
    return Layout(
        np.array(columns, dtype=np.intp),
        {name: [position] for position, name in enumerate(names)},
        asked_for=bool(options.measures) or measure is not None,
    )


def _expected(source: Source, name: str) -> bool:
    return name in source.names or not source.partial


def _is_named(source: Source, column: int, tally: Tally) -> bool:
    if _UNNAMED.fullmatch(source.names[column].strip()):
        tally.note(f"Passed over column {column + 1}, which has no name.")
        return False
    return True


def _refuse_repeats(source: Source, names: list[str]) -> None:
    if len(set(names)) < len(names):
        seen: set[str] = set()
        for name in names:
            if name in seen:
                raise source.repeated_column(name)
            seen.add(name)


def _long_form(
    source: Source, options: Options, free: np.ndarray, measure: str | None
) -> tuple[int, int] | None:
    """The column that names each row's measure and the one with its value, if there are such."""
    names = source.names
    if "measure" in names and "value" in names and measure in (None, "value", "measure"):
        return source.find("measure"), source.find("value")
    if "measure" in names and "value" in names and measure not in names:
        raise StreamCubeError(
            f"The 'measure' column of {source.name} names its measures, so leave out measure=."
        )
    naming = _naming_column(source, free, measure)
    if naming is None:
        unasked = None if measure is None else _naming_column(source, free, None)
        if unasked is not None and not options.measures and "value" in map(folded, names):
            raise StreamCubeError(
                f"In {source.name}, column {names[unasked]!r} seems to name each row's measure. "
                "Leave out measure=, or pass over that column by listing measures=[...]."
            )
        return None
    told = names[naming] == measure
    others = [c for c in np.flatnonzero(free).tolist() if c != naming and names[c]]
    asked = [column for column in others if names[column] in options.measures]
    if asked and not told:
        return None
    called = [c for name in NAMES_FOR_VALUE for c in others if folded(names[c]) == name]
    values = (asked if told else []) or called[:1]
    values = values or [column for column in others if not holds_words(source, column)]
    if len(values) == 1:
        return naming, values[0]
    if told:
        raise StreamCubeError(
            f"Column {measure!r} names the measures of {source.name}, but {len(values)} columns "
            "could hold their values. Choose one with measures=."
        )
    return None


def _naming_column(source: Source, free: np.ndarray, measure: str | None) -> int | None:
    """The column that measure= points to, or with no measure= one that is called such."""
    if measure is not None:
        column = source.find(measure) if measure in source.names else None
        if column is None or not free[column]:
            return None
        rest = (c for c in np.flatnonzero(free).tolist() if c != column and source.names[c])
        is_name = holds_words(source, column) or is_measure_name(measure)
        return column if is_name and any(not holds_words(source, c) for c in rest) else None
    columns = np.flatnonzero((free & (source.kinds == Kind.OTHER))[:_COLUMNS_SEARCHED]).tolist()
    called = {folded(source.names[column]): column for column in columns}
    own = _NAMED_IN_EXPORTS.get(tuple(source.names), ())
    found = (called[name] for name in (*NAMES_FOR_MEASURE, *own) if name in called)
    return next((column for column in found if holds_words(source, column)), None)


def holds_words(source: Source, column: int) -> bool:
    """Whether its first cells have text, and no number however written."""
    values, words = parse_numbers(as_text(source.sample(column)), Sentinels())
    texts = as_text(source.sample(column)).filter(words).to_pylist()
    spelled = source.is_text and any(spelling_of(text.strip()) for text in texts)
    return bool(words.any() and np.isnan(values).all() and not spelled)


def _only_measure(source: Source, columns: list[int], measure: str) -> int:
    numeric = [column for column in columns if not holds_words(source, column)] or columns
    if len(numeric) != 1 or source.partial:
        raise StreamCubeError(
            f"The name {measure!r} is for one column of values, but {source.name} has "
            f"{len(numeric)}. Choose one with measures=, or for wide data give columns=."
        )
    if measure in source.names and source.names[numeric[0]] != measure:
        raise StreamCubeError(
            f"The name {measure!r} is for the values, but is also another column of {source.name}."
        )
    return numeric[0]


def _named_by_row(
    source: Source, free: np.ndarray, naming: int, values: int, tally: Tally
) -> Layout:
    names = source.names
    for column in np.flatnonzero(free).tolist():
        if column not in (naming, values) and names[column] not in ("", "series"):
            tally.note(
                f"Passed over column {names[column]!r}: the readings are in {names[values]!r}."
            )
    ours = ("window", "accuracy") if names[naming] == "measure" else ()
    axes = tuple(source.find(name) for name in ours if name in names)
    return Layout(np.array([values]), {}, measure_column=naming, asked_for=True, constant=axes)


def _wide(
    source: Source,
    options: Options,
    in_header: tuple[str, ...],
    free: np.ndarray,
    measure: str,
    tally: Tally,
) -> Layout:
    rows = dict(zip(in_header, source.header_rows or [source.names], strict=True))
    naming = None if "measure" in rows else _naming_column(source, free, options.measure)
    if "measure" in source.names and "measure" not in rows:
        naming = source.find("measure")
    by_row = naming is not None
    if naming is not None:
        free[naming] = False
    if options.measures and not by_row:
        free &= _chosen(source, options.measures, rows.get("measure"), measure)
    elif free[0] and _is_row_counter(source, options):
        tally.note(f"Passed over column {source.names[0]!r}, which numbers the rows.")
        free[0] = False
    columns = np.flatnonzero(free)
    names = [source.names[column] for column in columns.tolist()]
    _refuse_repeats(source, list(filter(None, names)))
    header = {
        name: blank_as_null(pa.array(row, pa.string()).take(columns)) for name, row in rows.items()
    }
    if by_row:
        return Layout(columns, {}, header, measure_column=naming)
    if "measure" not in header:
        return Layout(columns, {measure: range(len(columns))}, header)
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(header.pop("measure").to_pylist()):
        positions.setdefault(name or "", []).append(position)
    return Layout(columns, dict(positions), header)


def _chosen(
    source: Source, wanted: tuple[str, ...], measures: list[str] | None, measure: str
) -> np.ndarray:
    """The columns of wide data that `wanted` names, or whose measure it names."""
    measures = measures or [measure] * len(source.names)
    known = dict.fromkeys([*measures, *source.names])
    for name in wanted:
        if name not in known:
            raise unknown("column or measure", name, known)
    kept = set(wanted)
    pairs = zip(source.names, measures, strict=True)
    return np.array([name in kept or own in kept for name, own in pairs])


def _is_row_counter(source: Source, options: Options) -> bool:
    name = source.names[0]
    if _UNNAMED.fullmatch(name):
        return not source.header_rows
    if options.start is None or not _COUNTER_NAME.search(name):
        return False
    steps = np.diff(source.sample_numbers(0))
    return bool(len(steps) and steps[0] > 0 and np.allclose(steps, steps[0]))
