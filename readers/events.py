"""Turns whatever was passed to `ingest_events` into batches of events."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.batch import Tally
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.store.events import Events
from streamcube.readers.cells import Sentinels, as_mask, distinct_texts, text_of
from streamcube.readers.groups import blank_as_null, single_valued
from streamcube.readers.inputs import sources_of
from streamcube.readers.names import matched
from streamcube.readers.options import EVENT_OPTIONS, Options
from streamcube.readers.rows import TimedRowReader
from streamcube.readers.source import Piece, Source
from streamcube.readers.times.clocks import ColumnClock
from streamcube.readers.times.columns import find_time

_ROLES = ("stream", "item")
_DOUBTFUL_LABELS = {
    r"(?i)^(nan|n/a|null|none|#n/a|#[a-z/0]+[!?])$": "If it stands for none, add it to missing=.",
    r"^-?\d+\.0$": "It differs from the same number without '.0', which a table would give.",
}


def read_event_batches(
    data: Any,
    zone: dt.tzinfo,
    tally: Tally,
    given: Mapping[str, Any],
    on_progress: Callable[[float], None],
) -> Iterator[Events]:
    """`given` names the columns `stream` and `item`, and has the options that concern times.

    An error may come after any number of batches, so keep none until all have been read.
    """
    for option in given:
        if option not in (*_ROLES, *EVENT_OPTIONS):
            raise unknown("ingest_events option", option, EVENT_OPTIONS)
    options = Options.checked({option: given.get(option) for option in EVENT_OPTIONS})
    options = replace(options, of_events=True)
    for role in _ROLES:
        if isinstance(name := given.get(role), bool) or not isinstance(name, str | int):
            raise StreamCubeError(f"{role}= takes the name of one column, not {name!r}.")
    names = {role: str(given[role]) for role in _ROLES}
    if names["stream"] == names["item"]:
        raise StreamCubeError(
            f"stream= and item= both name {names['item']!r}. The stream is where something was "
            "seen, and the item is what was seen."
        )
    done = 0.0
    for source, weight in sources_of(data, options, list(names.values()), tally):
        for events, share in _read(source, names, zone, options, tally):
            yield events
            on_progress(min(1.0, done + weight * share))
        done += weight


def _read(
    source: Source, names: dict[str, str], zone: dt.tzinfo, options: Options, tally: Tally
) -> Iterator[tuple[Events, float]]:
    if not source.names:
        return
    source = matched(source, [*(names.values() - source.path_labels.keys()), *options.time])
    for label in source.path_labels.keys() & names.values() & set(source.names):
        raise StreamCubeError(
            f"For {source.name}, both the path and a column give {label!r}. Rename it in the path."
        )
    columns = {role: source.find(n) for role, n in names.items() if n not in source.path_labels}
    time_columns = find_time(source, options.time, columns.values())
    clock = ColumnClock(source, time_columns, zone, options, tally)
    # Row order tells the two passes of a repeated hour apart within each stream.
    keys = {role: column for role, column in columns.items() if role == "stream"}
    reader = TimedRowReader(source, clock, tally)
    for rows in reader.read(keys, typed=range(len(source.names))):
        labels = {
            role: _labels(source, rows.piece, columns[role], options.missing)
            if role in columns
            else (np.zeros(len(rows.piece), np.int32), pa.array([source.path_labels[name]]))
            for role, name in names.items()
        }
        (stream, streams), (item, items) = labels.values()
        if source.is_text:
            _note_doubtful("stream", streams, tally)
            _note_doubtful("item", items, tally)
        events = Events(rows.times.micros, stream, item, streams, items)
        if rows.times.nanos is not None and rows.times.nanos.any():
            tally.note("Times were rounded down to whole microseconds.")
        faults = {"no stream": stream < 0, "no item": item < 0}
        keep = reader.usable(rows, np.arange(len(events)), np.ones(len(events), dtype=bool), faults)
        yield events[keep], rows.piece.share
    reader.finish(readings_per_row=1)


def _labels(
    source: Source, piece: Piece, column: int, missing: Sentinels
) -> tuple[np.ndarray, pa.Array]:
    """Each row's place among the distinct labels, or -1 if it has none."""
    codes, texts = distinct_texts(single_valued(piece.column(column), source.names[column]))
    texts = blank_as_null(texts, source.is_text)
    if sentinels := [*missing.texts, *map(text_of, missing.numbers)]:
        texts = pc.if_else(pa.array(as_mask(pc.is_in(texts, pa.array(sentinels)))), None, texts)
    coded = texts.dictionary_encode()
    return coded.indices.fill_null(-1).to_numpy()[codes], coded.dictionary


def _note_doubtful(role: str, labels: pa.Array, tally: Tally) -> None:
    """A gap that is taken for an item joins patterns, and a second spelling splits them."""
    for pattern, advice in _DOUBTFUL_LABELS.items():
        doubtful = labels.filter(pc.match_substring_regex(labels, pattern))
        is_noted = any(n.startswith(f"The {role} ") and n.endswith(advice) for n in tally.notes)
        if len(doubtful) and not is_noted:
            tally.note(f"The {role} {doubtful[0].as_py()!r} was kept as typed. {advice}")
