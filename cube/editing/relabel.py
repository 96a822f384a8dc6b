"""Gives series other levels, attributes or tags."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamcube.cube.editing.moves import Move, unmoved
from streamcube.cube.editing.readings import check_flushed, move_readings
from streamcube.cube.enrolment import check_new
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.limits import check_series
from streamcube.cube.names import folded
from streamcube.cube.schema import RESERVED_NAMES
from streamcube.cube.series import SeriesTable, differing, enrol, first_rows, with_values
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import overlapping
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.tags import TAGS, packed, unpacked
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span
from streamcube.cube.views.selection import Selection, label_text


def relabel(
    change: Change, session: Session, selection: Selection, given: Mapping[str, Any]
) -> tuple[Move, int]:
    """Gives the number of readings with other labels, but for those that have expired."""
    base, labels = change.base, _checked(change.base.series, given)
    ids = np.flatnonzero(selection.series_in(base))
    is_whole = selection.span == ALWAYS and not selection.filters_values
    staying = _in_other_measures(base, selection)[ids] | (not is_whole)
    wanted = _wanted(base, ids, labels)
    wanted = _apart_where_attributes_clash(base, ids, staying, wanted, labels)
    to, recast = _enrol(change, ids, wanted, labels)
    is_changing = to != unmoved(base)
    is_changing[recast] = True
    measures = selection.measures_in(base)
    measures = [name for name in measures if is_changing[base.measures[name].series].any()]
    check_flushed(base, measures)
    move = Move(base, {name: name for name in measures}, to, selection, recast, labels)
    in_place = is_changing & (to == unmoved(base))
    return move, move_readings(change, session, move) + _count(base, measures, in_place)


def _checked(series: SeriesTable, given: Mapping[str, Any]) -> dict[str, str]:
    """By each label's own name. The empty text removes one."""
    if not given:
        raise StreamCubeError("Give the new labels, as in cube.relabel(view, room='413').")
    known = {column: label for label, column in series.columns.items()}
    known |= {label: label for label in series.columns}
    labels = {}
    for name, value in given.items():
        if name not in known:
            if not name.strip() or not name.isprintable() or name.casefold() in RESERVED_NAMES:
                hint = " To rename a measure, use cube.rename()." * (name == "measure")
                raise StreamCubeError(f"A label cannot be called {name!r}.{hint}")
            if folded(name) in map(folded, known):
                raise unknown("label", name, series.columns)
        if not (value is None or np.isscalar(value)):
            raise StreamCubeError(f"{name} must be one label, or None, not {value!r}.")
        is_empty = value is None or value != value
        labels[known.get(name, name)] = "" if is_empty else label_text(name, value)
    return labels


def _in_other_measures(snapshot: Snapshot, selection: Selection) -> np.ndarray:
    found = np.zeros(len(snapshot.series), bool)
    for name in snapshot.measures.keys() - selection.measures_in(snapshot):
        found[snapshot.measures[name].series] = True
    return found


def _wanted(snapshot: Snapshot, ids: np.ndarray, labels: dict[str, str]) -> pa.Table:
    """These series' labels as they are to be. Under a new key, the look-up table has its say."""
    schema, table = snapshot.schema, snapshot.series.labels.take(ids)
    every = np.arange(len(ids))
    for name in labels.keys() & set(schema.levels):
        table = with_values(table, name, every, pa.repeat(labels[name], len(ids)))
    tags = {
        n: "" if n in schema.attributes else v for n, v in labels.items() if n not in schema.levels
    }
    table = _with_tags(table, every, tags)
    old = dict(snapshot.lookup.of(snapshot.series, ids))
    for name, values in snapshot.lookup.of(SeriesTable(schema, table), every):
        is_due = differing(values, old[name]) & np.asarray(values.is_valid())
        table = with_values(table, name, every[is_due], values.filter(is_due))
    for name in labels.keys() & set(schema.attributes):
        value = pa.scalar(labels[name] or None, pa.string())
        table = with_values(table, name, every, pa.repeat(value, len(ids)))
    return table


def _with_tags(table: pa.Table, rows: np.ndarray, tags: dict[str, str]) -> pa.Table:
    sets = table[TAGS].take(rows).combine_chunks().dictionary_encode()
    texts = [packed(unpacked(text) | tags) for text in sets.dictionary.to_pylist()]
    return with_values(table, TAGS, rows, pa.array(texts, pa.string()).take(sets.indices))


def _apart_where_attributes_clash(
    snapshot: Snapshot,
    ids: np.ndarray,
    staying: np.ndarray,
    wanted: pa.Table,
    labels: dict[str, str],
) -> pa.Table:
    """A series has one value of an attribute. Readings with another get it as a tag too, as a
    sender's do."""
    known = snapshot.series
    attributes = {name: labels[name] for name in snapshot.schema.attributes if name in labels}
    targets = known.find(known.keys_in(wanted))
    is_bound = np.append(snapshot.in_use, False)
    is_bound[ids[~staying]] = False
    clashes = np.zeros(len(ids), bool)
    for name in attributes:
        held = known.column(name, targets.clip(0))
        clashes |= is_bound[targets] & differing(held, wanted[name].combine_chunks())
    if clashes.any() and not any(attributes.values()):
        raise StreamCubeError(
            f"Only a part of '{known.names[int(targets[clashes][0])]}' is selected, and a part "
            "cannot be without an attribute. Select all of its measures and time."
        )
    return _with_tags(wanted, np.flatnonzero(clashes), attributes)


def _enrol(
    change: Change, ids: np.ndarray, wanted: pa.Table, labels: dict[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """`Move.to` and `Move.recast`. A series in use keeps the attributes that were not named."""
    base, known = change.base, change.base.series
    targets, new_rows = enrol(known, known.keys_in(wanted))
    check_series(len(known) + len(new_rows))
    table = pa.concat_tables([known.labels, wanted.take(new_rows)]).combine_chunks()
    rows = first_rows(targets)
    rows, recast = rows[targets[rows] < len(known)], np.empty(0, np.int64)
    for name in base.schema.attributes:
        own = rows if name in labels else rows[~base.in_use[targets[rows]]]
        values = wanted[name].take(own).combine_chunks()
        is_other = differing(values, known.column(name, targets[own]))
        table = with_values(table, name, targets[own][is_other], values.filter(is_other))
        recast = np.union1d(recast, targets[own][is_other])
    if len(new_rows) or len(recast):
        change.series, change.relabelled = SeriesTable(base.schema, table), recast.tolist()
        check_new(change.series, np.append(targets[new_rows], recast))
    to = unmoved(base)
    to[ids] = targets
    return to, recast


def _count(snapshot: Snapshot, measures: list[str], series: np.ndarray) -> int:
    unexpired = Span(snapshot.expired_before, FOREVER)
    return sum(
        len(read_chunk(snapshot.folder, file, unexpired, series))
        for name in measures
        if series[snapshot.measures[name].series].any()
        for file in overlapping(snapshot.stored("readings", name), unexpired)
    )
