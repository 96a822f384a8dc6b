"""Synopses on disk: a Parquet row for each run of ticks that share a block and a tree."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamcube.cube.executor import Executor
from streamcube.cube.schema import Schema
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import DataFile, Workspace, overlapping
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.trees import Leaves, Synopsis, TickTable, tick_tables
from streamcube.cube.timeline.spans import FOREVER, Span, clip, subtract, union
from streamcube.reduction.tree import TopK

_SHARED_COLUMNS = ["start", "times", "series", "forks", "count_places", "count_changes"]
_TOP_FIELDS = [field.name for field in fields(TopK)]
_ASCENDING = ("times", "series", "count_places")


def build_missing(change: Change, workspace: Workspace, executor: Executor) -> None:
    """Add the synopses of all finished blocks that have none."""
    snapshot = change.preview()
    k = snapshot.schema.stored_accuracy(int(snapshot.in_use.sum()))
    tasks, work = [], 0
    for measure in snapshot.measures:
        spans = _missing(snapshot, measure)
        leaves = Leaves.of(snapshot, measure) if spans else None
        for span in spans:
            files = overlapping(snapshot.files_of("readings", measure), span)
            if files and leaves:
                tasks.append(partial(_build, workspace, snapshot.schema, leaves, files, span, k))
                work += sum(file.rows_in(span) for file in files)
    change.swap([], executor.run(tasks, "Building difference trees", work=work))


def read_synopses(
    folder: Path, file: DataFile, span: Span, *, baseline: bool
) -> Iterator[Synopsis]:
    """Those with a tick in `span`, of values less their baseline or of the plain tree."""
    prefix = "offset_" if baseline else "plain_"
    columns = _SHARED_COLUMNS + [prefix + name for name in _TOP_FIELDS] + ["baseline"] * baseline
    table = _current_rows(folder, file, columns)
    for row in range(len(table)):
        times = table["times"][row].values.to_numpy()
        if times[0] >= span.stop or times[-1] < span.start:
            continue
        arrays = {name: table[name][row].values.to_numpy() for name in columns[2:]}
        top = {name: arrays[prefix + name] for name in _TOP_FIELDS}
        for name in ("nodes", "values"):
            top[name] = top[name].reshape(len(times), len(top[name]) // len(times))
        series, forks = arrays["series"], arrays["forks"]
        counts = _decode_counts(
            arrays["count_places"], arrays["count_changes"], len(times), len(series)
        )
        yield Synopsis(times, series, forks, counts, arrays.get("baseline"), TopK(**top))


def has_ticks_in(folder: Path, file: DataFile, span: Span) -> bool:
    """Whether any tick that starts in `span` had a reading."""
    if span.covers(file.span):
        return file.rows > 0
    times = pc.list_flatten(_current_rows(folder, file, ["start", "times"])["times"]).to_numpy()
    return bool(((times >= span.start) & (times < span.stop)).any())


def join_synopses(workspace: Workspace, files: list[DataFile]) -> DataFile:
    table = pa.concat_tables(_current_rows(workspace.folder, file, None) for file in files)
    span = Span(files[0].span.start, files[-1].span.stop)
    accuracy = min((file.accuracy for file in files if file.accuracy is not None), default=None)
    return _write(
        workspace, files[0].owner, span, sum(file.rows for file in files), table, accuracy
    )


def _missing(snapshot: Snapshot, measure: str) -> list[Span]:
    """Runs of finished blocks with no synopsis, about a chunk each."""
    schema, files = snapshot.schema, snapshot.files_of("readings", measure)
    finished = Span(-FOREVER, schema.block_floor(snapshot.watermark))
    bare = subtract(
        clip((file.span for file in files), finished),
        (file.span for file in snapshot.files_of("synopses", measure)),
    )
    spans: list[Span] = []
    for run in union(schema.blocks_over(span) for span in bare):
        cuts = {schema.block_floor(file.span.start) for file in overlapping(files, run)}
        edges = sorted({*run, *(cut for cut in cuts if cut > run.start)})
        spans += map(Span, edges, edges[1:])
    return spans


def _build(
    workspace: Workspace, schema: Schema, leaves: Leaves, files: list[DataFile], span: Span, k: int
) -> DataFile:
    chunks = (read_chunk(workspace.folder, file, span) for file in files)
    rows, readings, accuracy = [], 0, None
    for table in tick_tables(schema, leaves, chunks):
        rows.append(_encode(table, k, schema.baseline))
        readings += int(np.broadcast_to(table.counts, table.values.shape).sum())
        if k < len(table.series) - 1:
            accuracy = k
    # A chunk can reach across blocks that it has no reading in. A file with no rows says so.
    template = rows[0] if rows else _encode(_ONE_VALUE, k, schema.baseline)
    columns = {"start": pa.array([row["times"][0] for row in rows], pa.int64())}
    for name, example in template.items():
        offsets = np.cumsum([0, *(len(row[name]) for row in rows)])
        values = np.concatenate([example[:0], *(row[name] for row in rows)])
        columns[name] = pa.LargeListArray.from_arrays(offsets, values)
    return _write(workspace, files[0].owner, span, readings, pa.table(columns), accuracy)


_ONE_VALUE = TickTable(
    np.zeros(1, np.int64),
    np.zeros(1, np.int32),
    np.zeros(1, np.uint8),
    np.ones((1, 1), np.int32),
    np.zeros(1),
    np.zeros((1, 1)),
    0.0,
)


def _encode(table: TickTable, k: int, baseline: bool) -> dict[str, np.ndarray]:
    """Counts are stored as their changes from tick to tick, which are few."""
    changes = np.diff(table.counts, axis=0, prepend=np.int32(0)).ravel()
    places = np.flatnonzero(changes)
    row = {
        "times": table.times,
        "series": table.series,
        "forks": table.forks,
        "count_places": places,
        "count_changes": changes[places],
    }
    tops = {"plain_": table.reduced(k, baseline=False).top}
    if baseline:
        tops["offset_"] = table.reduced(k, baseline=True).top
        row["baseline"] = table.baseline
    for prefix, top in tops.items():
        row |= {prefix + name: getattr(top, name).ravel() for name in _TOP_FIELDS}
    return row


def _decode_counts(places: np.ndarray, changes: np.ndarray, ticks: int, width: int) -> np.ndarray:
    counts = np.zeros((ticks if places[-1] >= width else 1, width), np.int32)
    counts.ravel()[places] = changes
    return np.cumsum(counts, axis=0, dtype=np.int32)


def _current_rows(folder: Path, file: DataFile, columns: list[str] | None) -> pa.Table:
    with pq.ParquetFile(file.locate(folder), memory_map=True) as parquet:
        table = parquet.read(columns, use_threads=False)
    start = table["start"]
    current = pc.and_(pc.greater_equal(start, file.span.start), pc.less(start, file.span.stop))
    return table if pc.all(current).as_py() else table.filter(current)


def _write(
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
