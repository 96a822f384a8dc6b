"""Adds and corrects attributes from a look-up table."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.editing.moves import Move, unmoved
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import MOST_TAGS, check_labels
from streamcube.cube.lookups import LookUp, LookUpEntry, keys_in
from streamcube.cube.names import folded, respelled
from streamcube.cube.schema import Schema
from streamcube.cube.series import SeriesTable, differing, label_schema, with_values
from streamcube.cube.store.change import Change
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.tags import packed_columns
from streamcube.cube.wording import counted

_MOST_KEYS_SHOWN = 5


def set_attributes(
    change: Change, session: Session, table: pa.Table
) -> tuple[Move, tuple[int, list[str]]]:
    """Gives how many series got another attribute, and warnings."""
    base = change.base
    table, keys = _with_keys(base, table)
    names = [name for name in table.column_names if name not in keys]
    check_labels(table)
    new = [name for name in names if name not in base.schema.attributes]
    schema = _with_attributes(base, new)
    known = base.series.labels
    for name in new:
        known = known.append_column(name, pa.nulls(len(known), pa.string()))
    known = known.select(label_schema(schema).names)

    given, ids = _as_lookup(table, keys, names), np.flatnonzero(base.in_use)
    recast = np.empty(0, np.int64)
    for name, values in given.of(base.series, ids):
        is_due = differing(values, known[name].take(ids).combine_chunks())
        # One that has the attribute as a tag too is a series of its own just for that value.
        is_untagged = base.series.tags.column(name, ids).is_null()
        is_due &= np.asarray(pc.and_(values.is_valid(), is_untagged))
        known = with_values(known, name, ids[is_due], values.filter(is_due))
        recast = np.union1d(recast, ids[is_due])
    if new:
        change.schema = schema
    if new or len(recast):
        change.series, change.relabelled = SeriesTable(schema, known), recast.tolist()
    if (lookup := base.lookup.followed_by(given)).cells != base.lookup.cells:
        change.lookup = lookup
    is_recast = np.isin(unmoved(base), recast)
    touched = {name: name for name, own in base.measures.items() if is_recast[own.series].any()}
    outcome = len(recast), _unmatched(base.series, ids, table.select(keys))
    return Move(base, touched, unmoved(base), recast=recast), outcome


def _with_keys(snapshot: Snapshot, table: pa.Table) -> tuple[pa.Table, list[str]]:
    """With its columns called as the cube calls them; and those that say which series are meant."""
    schema, series = snapshot.schema, snapshot.series
    tags = series.tags_among(np.flatnonzero(snapshot.in_use))
    own = {series.columns[tag]: tag for tag in tags} | {n: n for n in (*schema.labels, *tags)}
    names = [own.get(name, name) for name in respelled(table.column_names, own)]
    if len(set(map(folded, names))) < len(names):
        raise StreamCubeError(f"The table has two columns for one label: {table.column_names}.")
    keys = sorted(name for name in names if name in (*schema.levels, *tags))
    if not keys:
        raise StreamCubeError(
            f"Among the table's columns, {names}, none says which series a row is about. Give it "
            f"one or more of the cube's levels and tags: {[*schema.levels, *tags]}."
        )
    if len(keys) == len(names):
        raise StreamCubeError(
            f"The table has no attribute: its columns, {names}, are all levels or tags. "
            "To change those, use relabel()."
        )
    return table.rename_columns(names), keys


def _with_attributes(snapshot: Snapshot, new: list[str]) -> Schema:
    attributes = [*snapshot.schema.attributes, *new]
    if len(attributes) > MOST_TAGS:
        raise StreamCubeError(
            f"A cube has at most {MOST_TAGS:,} attributes. Leave some columns out."
        )
    return Schema.checked(**snapshot.schema.to_json() | {"attributes": attributes})


def _as_lookup(table: pa.Table, keys: list[str], names: list[str]) -> LookUp:
    labels, packed, cells = json.dumps(keys), packed_columns(table.select(keys)).to_pylist(), []
    for name in names:
        values: dict[str, str] = {}
        for row, (key, value) in enumerate(zip(packed, table[name].to_pylist(), strict=True)):
            if value and values.setdefault(key, value) != value:
                raise StreamCubeError(
                    f"The table gives {_shown(table.select(keys), row)} both {name}="
                    f"{values[key]!r} and {name}={value!r}. Keep one."
                )
        cells += [LookUpEntry(labels, key, name, value) for key, value in values.items()]
    return LookUp(tuple(cells))


def _unmatched(series: SeriesTable, ids: np.ndarray, keys: pa.Table) -> list[str]:
    is_known = pc.is_in(packed_columns(keys), keys_in(series, ids, keys.column_names))
    if not len(rows := np.flatnonzero(~np.asarray(is_known))):
        return []
    shown = "; ".join(_shown(keys, row) for row in rows[:_MOST_KEYS_SHOWN].tolist())
    return [
        f"No series matches {counted(len(rows), 'row')} of the table: {shown}"
        f"{'; ...' * (len(rows) > _MOST_KEYS_SHOWN)}. Any that comes later gets those attributes."
    ]


def _shown(keys: pa.Table, row: int) -> str:
    (labels,) = keys.slice(row, 1).to_pylist()
    return ", ".join(f"{name}={value or ''!r}" for name, value in labels.items())
