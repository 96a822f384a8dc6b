"""Decides which columns of a source hold readings, and of which measures."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.readers.batch import Tally
from streamcube.cube.readers.cells import Sentinels, as_text, parse_numbers
from streamcube.cube.readers.groups import blank_as_null
from streamcube.cube.readers.options import Options
from streamcube.cube.readers.source import Source

_COUNTER_NAME = re.compile(r"(?i)(?:^|[\W_])(?:index|row|step|tick|time|date|day|week|month)$")
_UNNAMED = re.compile(r"(?:Unnamed: \d+)?")
_NAMES_FOR_MEASURE = {"metric", "metric_name", "variable", "parameter", "field", "_field"}


@dataclass(frozen=True)
class Layout:
    columns: np.ndarray
    """The columns that may hold readings."""
    measures: dict[str, np.ndarray]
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
    if "measure" in source.names and "value" in source.names:
        return _named_by_row(source, free, measure, tally)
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
    _refuse_measures_by_row(source, columns)
    if measure is not None:
        columns, names = [_only_measure(source, columns, measure)], [measure]
    return Layout(
        np.array(columns, dtype=np.intp),
        {name: np.array([position]) for position, name in enumerate(names)},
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


def _refuse_measures_by_row(source: Source, columns: list[int]) -> None:
    """Passing over such a column would let one measure overwrite another."""
    if not any(source.names[column].lower() in ("value", "_value") for column in columns):
        return
    for column in columns:
        name = source.names[column]
        if name.lower() in {"measure", *_NAMES_FOR_MEASURE} and _is_words(source, column):
            raise StreamCubeError(
                f"In {source.name}, column {name!r} seems to name each row's measure. Call it "
                "'measure' and the numbers 'value', or leave it out by listing measures=[...]."
            )


def _is_words(source: Source, column: int) -> bool:
    values, words = parse_numbers(as_text(source.sample(column)), Sentinels())
    return bool(words.any() and np.isnan(values).all())


def _only_measure(source: Source, columns: list[int], measure: str) -> int:
    numeric = [column for column in columns if not _is_words(source, column)] or columns
    if len(numeric) != 1 or source.partial:
        raise StreamCubeError(
            f"The name {measure!r} is for one column of values, but {source.name} has "
            f"{len(numeric)}. Choose one with measures=, or for wide data give columns=."
        )
    if measure in source.names and source.names[numeric[0]] != measure:
        raise StreamCubeError(
            f"measure= names the values, but {measure!r} is another column of {source.name}. "
            "If that names each row's measure, call it 'measure' and the numbers 'value'."
        )
    return numeric[0]


def _named_by_row(source: Source, free: np.ndarray, measure: str | None, tally: Tally) -> Layout:
    if measure not in (None, "value"):
        raise StreamCubeError(
            f"The 'measure' column of {source.name} names its measures, so leave out measure=."
        )
    for column in np.flatnonzero(free).tolist():
        if source.names[column] not in ("measure", "value", "series"):
            tally.note(f"Passed over column {source.names[column]!r}: the readings are in 'value'.")
    columns = np.array([source.find("value")])
    axes = tuple(source.find(name) for name in ("window", "accuracy") if name in source.names)
    return Layout(columns, {}, measure_column=source.find("measure"), asked_for=True, constant=axes)


def _wide(
    source: Source,
    options: Options,
    in_header: tuple[str, ...],
    free: np.ndarray,
    measure: str,
    tally: Tally,
) -> Layout:
    rows = dict(zip(in_header, source.header_rows or [source.names], strict=True))
    by_row = "measure" in source.names and "measure" not in rows
    if by_row:
        free[source.find("measure")] = False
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
        return Layout(columns, {}, header, measure_column=source.find("measure"))
    if "measure" not in header:
        return Layout(columns, {measure: np.arange(len(columns))}, header)
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(header.pop("measure").to_pylist()):
        positions.setdefault(name or "", []).append(position)
    return Layout(columns, {name: np.array(own) for name, own in positions.items()}, header)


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
    steps = np.diff(parse_numbers(as_text(source.sample(0)), Sentinels())[0])
    return bool(len(steps) and steps[0] > 0 and np.allclose(steps, steps[0]))
