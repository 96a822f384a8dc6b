"""Synopses on disk: a Parquet row for each run of ticks that share a block and a tree.

The first `FIRST_RANKS` coefficients of each tick form a synopsis of their own, so that a low
accuracy decodes little. The columns of any others have `more_` in their names. Format 1 has none.
"""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamcube.cube.store.files import DataFile, Workspace, open_parquet
from streamcube.cube.store.trees import Synopsis, TickTable
from streamcube.cube.timeline.spans import Span
from streamcube.reduction.tree import TopK

FIRST_RANKS = 16
Row = dict[str, np.ndarray]
_SHARED_COLUMNS = ["times", "series", "forks", "count_places", "count_changes"]
_TOP_FIELDS = [field.name for field in fields(TopK)]
_MORE_FIELDS = ["nodes", "values", "dropped_max", "dropped_squares"]
_ASCENDING = ("times", "series", "count_places")
_ONE_VALUE = TickTable(
    np.zeros(1, np.int64),
    np.zeros(1, np.int32),
    np.zeros(1, np.uint8),
    np.ones((1, 1), np.int32),
    np.zeros(1),
    np.zeros((1, 1)),
    0.0,
)


def read_synopses(
    folder: Path, file: DataFile, span: Span, k: int, *, baseline: bool
) -> Iterator[Synopsis]:
    """Those with a tick in `span`, to rank `k` at least: less their baseline, or the plain tree."""
    prefix = "offset_" if baseline else "plain_"
    columns = _SHARED_COLUMNS + [prefix + name for name in _TOP_FIELDS] + ["baseline"] * baseline
    if k > FIRST_RANKS:
        columns += [f"{prefix}more_{name}" for name in _MORE_FIELDS]
    for row in _rows(_current_rows(folder, file, columns)):
        times, series = row["times"], row["series"]
        if times[0] < span.stop and times[-1] >= span.start:
            counts, top = _decode_counts(row), _decode_top(row, prefix)
            yield Synopsis(times, series, row["forks"], counts, row.get("baseline"), top)


def has_ticks_in(folder: Path, file: DataFile, span: Span) -> bool:
    """Whether any tick that starts in `span` had a reading."""
    if span.covers(file.span):
        return file.rows > 0
    times = pc.list_flatten(_current_rows(folder, file, ["times"])["times"]).to_numpy()
    return bool(((times >= span.start) & (times < span.stop)).any())


def join_synopses(workspace: Workspace, files: list[DataFile]) -> DataFile:
    tables = [_current_rows(workspace.folder, file, None) for file in files]
    table = pa.concat_tables(tables, promote_options="default")  # not all have further ranks
    span, readings = Span(files[0].span.start, files[-1].span.stop), sum(f.rows for f in files)
    accuracy = min((file.accuracy for file in files if file.accuracy is not None), default=None)
    return write_synopses(workspace, files[0].owner, span, readings, table, accuracy)


def encode(ticks: TickTable, k: int, baseline: bool) -> Row:
    """Counts are stored as their changes from tick to tick, which are few."""
    changes = np.diff(ticks.counts, axis=0, prepend=np.int32(0)).ravel()
    places = np.flatnonzero(changes)
    row = {
        "times": ticks.times,
        "series": ticks.series,
        "forks": ticks.forks,
        "count_places": places,
        "count_changes": changes[places],
    }
    row |= _encode_top(ticks.reduced(k, baseline=False).top, "plain_")
    if baseline:
        row["baseline"] = ticks.baseline
        row |= _encode_top(ticks.reduced(k, baseline=True).top, "offset_")
    return row


def as_table(rows: list[Row], baseline: bool) -> pa.Table:
    widest = max(rows, key=len) if rows else encode(_ONE_VALUE, 1, baseline)
    columns = {"start": pa.array([row["times"][0] for row in rows], pa.int64())}
    for name, example in widest.items():
        lists = [row.get(name, example[:0]) for row in rows]
        offsets, values = np.cumsum([0, *map(len, lists)]), np.concatenate([example[:0], *lists])
        columns[name] = pa.LargeListArray.from_arrays(offsets, values)
    return pa.table(columns)


def write_synopses(
    workspace: Workspace, measure: str, span: Span, rows: int, table: pa.Table, accuracy: int | None
) -> DataFile:
    encodings = {
        f"{name}.list.element": "DELTA_BINARY_PACKED" if name in _ASCENDING else "BYTE_STREAM_SPLIT"
        for name in table.column_names[1:]
    }
    write = partial(
        pq.write_table,
        table,
        compression="zstd",
        use_dictionary=False,
        column_encoding=encodings,
        write_statistics=False,
    )
    return replace(workspace.write("synopses", measure, span, rows, write), accuracy=accuracy)


def _encode_top(top: TopK, prefix: str) -> Row:
    first = top.truncated(FIRST_RANKS)
    row = {prefix + name: getattr(first, name).ravel() for name in _TOP_FIELDS}
    if first is not top:
        more = replace(top, nodes=top.nodes[:, FIRST_RANKS:], values=top.values[:, FIRST_RANKS:])
        row |= {f"{prefix}more_{name}": getattr(more, name).ravel() for name in _MORE_FIELDS}
    return row


def _decode_top(row: Row, prefix: str) -> TopK:
    ticks = len(row["times"])
    top = {name: row[prefix + name] for name in _TOP_FIELDS}
    for name in ("nodes", "values"):
        top[name] = top[name].reshape(ticks, len(top[name]) // ticks)
    if len(row.get(f"{prefix}more_nodes", ())):
        more = {name: row[f"{prefix}more_{name}"] for name in _MORE_FIELDS}
        for name in ("nodes", "values"):
            more[name] = np.hstack([top[name], more[name].reshape(ticks, -1)])
        top |= more
    return TopK(**top)


def _decode_counts(row: Row) -> np.ndarray:
    places, width = row["count_places"], len(row["series"])
    counts = np.zeros((len(row["times"]) if places[-1] >= width else 1, width), np.int32)
    counts.ravel()[places] = row["count_changes"]
    return np.cumsum(counts, axis=0, dtype=np.int32)


def _rows(table: pa.Table) -> Iterator[Row]:
    for batch in table.drop_columns("start").to_batches():
        lists = {
            name: (column.values.to_numpy(), column.offsets.to_pylist())
            for name, column in zip(batch.column_names, batch.columns, strict=True)
        }
        for row in range(len(batch)):
            yield {name: flat[ends[row] : ends[row + 1]] for name, (flat, ends) in lists.items()}


def _current_rows(folder: Path, file: DataFile, columns: list[str] | None) -> pa.Table:
    """A column that the file lacks is left out."""
    with open_parquet(file.locate(folder)) as parquet:
        table = parquet.read(columns and ["start", *columns], use_threads=False)
    start = table["start"].to_numpy()
    current = (start >= file.span.start) & (start < file.span.stop)
    return table if current.all() else table.filter(current)
