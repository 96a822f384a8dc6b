"""Finds the series that incoming labels belong to, and adds those that are new."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import check_labels, check_series, check_tags
from streamcube.cube.series import SeriesTable, differing, enrol, names_of, with_values
from streamcube.cube.store.change import Change
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.tags import TAGS, TagIndex, packed, unpacked
from streamcube.cube.timeline.spans import ALWAYS, is_finite


class AttributeConflict(StreamCubeError):
    """A series is given two values of one attribute."""

    def __init__(self, message: str, attribute: str = "") -> None:
        super().__init__(message)
        self.attribute = attribute


def enrol_series(change: Change, labels: pa.Table, from_sender: np.ndarray) -> np.ndarray:
    """The id of each row's series. An attribute is fixed for as long as its series is in use.

    A row that contradicts one is an error; or, `from_sender`, a series of its own.
    """
    snapshot, known, schema = change.base, change.base.series, change.base.schema
    labels = _with_later_attributes(labels, schema.attributes)
    if schema.attributes and (from_sender.any() or known.tag_names & set(schema.attributes)):
        labels = _with_contradictions_as_tags(snapshot, labels, from_sender)
    ids, new_rows = enrol(known, known.keys_in(labels))
    table = known.labels
    if len(new_rows):
        check_series(len(known) + len(new_rows))
        table = known.labels_with(labels.take(new_rows))
    relabelled = np.empty(0, np.int64)
    for name in schema.attributes:
        table, changed = _with_attribute(snapshot, table, name, labels[name], ids)
        relabelled = np.union1d(relabelled, changed)
    if snapshot.lookup.cells:
        table, changed = _looked_up(snapshot, table, ids, labels)
        relabelled = np.union1d(relabelled, changed)
    if len(new_rows) or len(relabelled):
        change.series = known.grown(table)
        check_new(change.series, np.append(ids[new_rows], relabelled))
        change.relabelled = relabelled[relabelled < len(known)].tolist()
    if change.relabelled and not is_finite(snapshot.expired_before):
        for measure in snapshot.measures:
            change.mark_dirty(measure, [ALWAYS])
    elif regrouped := [series for series in change.relabelled if snapshot.in_use[series]]:
        raise StreamCubeError(
            f"Readings have expired, so an ingest cannot give '{known.names[regrouped[0]]}' "
            "an attribute any more. Use set_attributes() first, or leave it out."
        )
    return ids


def check_new(series: SeriesTable, ids: np.ndarray) -> None:
    """Refuse these series' labels if they are past a limit."""
    first = int(ids.min(initial=len(series)))  # or Arrow would join all chunks
    labels = series.labels[first:].take(ids - first)
    check_labels(labels.drop_columns(TAGS))
    if (tags := TagIndex(labels[TAGS].combine_chunks())).names:
        check_labels(pa.table({"tag": pa.concat_arrays([pa.array(tags.names), tags.values])}))
        check_tags(len(series.tag_names))


def _with_later_attributes(labels: pa.Table, attributes: tuple[str, ...]) -> pa.Table:
    """Those that the cube gained while these labels were read. A sender's came as tags."""
    if not (later := [name for name in attributes if name not in labels.column_names]):
        return labels
    tags = TagIndex(labels[TAGS].combine_chunks())
    labels = labels.drop_columns(TAGS)
    for name in later:
        labels = labels.append_column(name, tags.column(name, slice(None)))
    return labels.append_column(TAGS, tags.without(later))


def _looked_up(
    snapshot: Snapshot, table: pa.Table, ids: np.ndarray, given: pa.Table
) -> tuple[pa.Table, np.ndarray]:
    """Series that come into use get the values of `set_attributes`, unless they bring their own."""
    is_idle = np.append(~snapshot.in_use, np.ones(len(table) - len(snapshot.series), bool))
    changed = np.empty(0, np.int64)
    if not len(coming := np.unique(ids[is_idle[ids]])):
        return table, changed
    own = SeriesTable(snapshot.schema, table.take(coming))
    for name, values in snapshot.lookup.of(own, np.arange(len(coming))):
        is_due = differing(values, own.column(name)) & values.is_valid().to_numpy(False)
        is_due &= ~np.isin(coming, ids[given[name].is_valid().to_numpy()])
        table = with_values(table, name, coming[is_due], values.filter(is_due))
        changed = np.union1d(changed, coming[is_due])
    return table, changed


def _with_attribute(
    snapshot: Snapshot, table: pa.Table, name: str, given: pa.ChunkedArray, ids: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    differs = pc.and_(given.is_valid(), pc.not_equal(given, table[name].take(ids)).fill_null(True))
    if not pc.any(differs).as_py():
        return table, np.empty(0, np.int64)
    has_value = given.is_valid().to_numpy()
    ids, values = ids[has_value], given.to_numpy()[has_value]
    held = table[name].to_numpy().copy()
    is_open = table[name].is_null().to_numpy().copy()
    is_open[: len(snapshot.series)] |= ~snapshot.in_use
    setting = is_open[ids] & (held[ids] != values)
    held[ids[setting]] = values[setting]
    for row in np.flatnonzero(held[ids] != values)[:1]:
        series = names_of(table.select([*snapshot.schema.levels, TAGS]))[int(ids[row])]
        raise AttributeConflict(
            f"The series '{series}' is given {name}={values[row]!r} as well as "
            f"{name}={held[ids[row]]!r}. An attribute is fixed: correct the data, change it with "
            f"set_attributes(), or make {name!r} a level if it tells series apart.",
            name,
        )
    column = pa.array(held, pa.string())
    return table.set_column(table.column_names.index(name), name, column), ids[setting]


def _with_contradictions_as_tags(
    snapshot: Snapshot, labels: pa.Table, from_sender: np.ndarray
) -> pa.Table:
    """A sender's row that contradicts its series gets its attributes as tags too.

    So does any other row, if there is such a series already.
    """
    known, names = snapshot.series, snapshot.schema.attributes
    keys = known.keys_in(labels)
    ids = pa.array(found := known.find(keys), mask=found < 0)
    stored = known.labels.select(names).take(ids)
    doubtful = np.zeros(len(labels), bool)
    for name in names:
        differs = pc.not_equal(labels[name], stored[name]).fill_null(True)
        doubtful |= pc.and_(labels[name].is_valid(), differs).to_numpy()
    if not len(rows := np.flatnonzero(doubtful)):
        return labels

    place, given = labels.num_columns - 1, labels.select(names).take(rows).to_pylist()
    tags = labels[TAGS].to_numpy().copy()
    own = [packed(unpacked(text) | more) for text, more in zip(tags[rows], given, strict=True)]
    apart = labels.take(rows).set_column(place, TAGS, pa.array(own, pa.string()))
    apart_ids = known.find(known.keys_in(apart)).tolist()
    is_apart = [series >= 0 and snapshot.in_use[series] for series in apart_ids]
    held: dict[str, dict[str, str | None]] = {}
    for at, row in enumerate(rows.tolist()):
        series, key = ids[row].as_py(), keys[row].as_py()
        is_stored = series is not None and snapshot.in_use[series]
        old = held.get(key) or (stored.slice(row, 1).to_pylist()[0] if is_stored else given[at])
        # Cuboids of expired readings cannot be regrouped in passing, so nothing is set then.
        is_closed = is_stored and is_finite(snapshot.expired_before)
        contradicts = any(
            value is not None and value != old[name] and (is_closed or old[name] is not None)
            for name, value in given[at].items()
        )
        if is_apart[at] or (contradicts and from_sender[row]):
            tags[row] = own[at]
        else:
            held[key] = {name: old[name] or given[at][name] for name in names}
    return labels.set_column(place, TAGS, pa.array(tags, pa.string()))
