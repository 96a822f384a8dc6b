"""Synopses on disk: a Parquet row for each run of ticks that share a block and a tree."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cache, partial
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamcube.cube.executor import Executor
from streamcube.cube.schema import Schema
from streamcube.cube.store.bundles import run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.stretches import Stretch, bare_stretches
from streamcube.cube.store.trees import Leaves, Synopsis, TickTable, tick_tables
from streamcube.cube.timeline.spans import FOREVER, Span, is_finite
from streamcube.reduction.tree import TopK

_SHARED_COLUMNS = ["start", "times", "series", "forks", "count_places", "count_changes"]
_TOP_FIELDS = [field.name for field in fields(TopK)]
_ASCENDING = ("times", "series", "count_places")
_PASSED_OVER = 0


def build_missing(
    change: Change, workspace: Workspace, executor: Executor, *, for_expiry: bool = True
) -> None:
    """Add the synopses of all finished blocks that have none.

    Very sparse blocks get a file of accuracy 0, which serves no query and spares a second look.
    If `for_expiry`, those whose readings `keep_raw` is about to drop are built all the same.
    """
    horizon = _expiring_before(change.preview()) if for_expiry else -FOREVER
    if is_finite(horizon):
        passed_over = [file for file in change.preview().files if file.accuracy == _PASSED_OVER]
        change.cut_out(passed_over, [Span(-FOREVER, horizon)])
    snapshot = change.preview()
    schema, stretches = snapshot.schema, list(bare_stretches(snapshot))
    doubtful = [s for s in stretches if s.span.start >= horizon and s.may_be_sparse(schema)]
    looks = [partial(stretch.is_sparse, workspace.folder, schema) for stretch in doubtful]
    work = sum(stretch.rows for stretch in doubtful)
    verdicts = executor.run(looks, "Counting ticks", work=work, share=0.1)
    sparse = set(compress(doubtful, verdicts))

    k = schema.stored_accuracy(int(snapshot.in_use.sum()))
    leaves = cache(partial(Leaves.of, snapshot))
    jobs = [
        (partial(_pass_over, schema, stretch), 1)
        if stretch in sparse
        else (partial(_build, schema, leaves(stretch.measure), stretch, k), stretch.rows)
        for stretch in stretches
    ]
    change.swap([], run_bundled(executor, workspace, jobs, "Building difference trees"))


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


def _expiring_before(snapshot: Snapshot) -> int:
    schema = snapshot.schema
    if schema.keep_raw is None or not is_finite(snapshot.watermark):
        return -FOREVER
    return schema.block_floor(snapshot.watermark - schema.keep_raw.nominal)


def _build(
    schema: Schema, leaves: Leaves, stretch: Stretch, k: int, workspace: Workspace
) -> DataFile:
    rows, readings, accuracy = [], 0, None
    for table in tick_tables(schema, leaves, stretch.chunks(workspace.folder)):
        rows.append(_encode(table, k, schema.baseline))
        readings += int(table.counts.sum()) * (len(table.times) // len(table.counts))
        if k < len(table.series) - 1:
            accuracy = k
    # A chunk can reach across blocks that it has no reading in. A file with no rows says so.
    table = _as_table(rows, schema)
    return _write(workspace, stretch.measure, stretch.span, readings, table, accuracy)


def _pass_over(schema: Schema, stretch: Stretch, workspace: Workspace) -> DataFile:
    return _write(workspace, stretch.measure, stretch.span, 0, _as_table([], schema), _PASSED_OVER)


def _as_table(rows: list[dict[str, np.ndarray]], schema: Schema) -> pa.Table:
    template = rows[0] if rows else _encode(_ONE_VALUE, 1, schema.baseline)
    columns = {"start": pa.array([row["times"][0] for row in rows], pa.int64())}
    for name, example in template.items():
        offsets = np.cumsum([0, *(len(row[name]) for row in rows)])
        values = np.concatenate([example[:0], *(row[name] for row in rows)])
        columns[name] = pa.LargeListArray.from_arrays(offsets, values)
    return pa.table(columns)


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
