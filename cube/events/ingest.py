"""One ingest of events: staged and cut up as readings are, merged, and committed once."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamcube.cube.batch import Batch, EventReport, IngestReport, Tally
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import check_labels
from streamcube.cube.schema import Schema
from streamcube.cube.series import enrol
from streamcube.cube.store import chunks
from streamcube.cube.store.bundles import Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.compaction import compact
from streamcube.cube.store.events import Events, read_events, write_events
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.merge import Portion, portions
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.scratch import SharedFile, read_columns, write_columns
from streamcube.cube.store.snapshot import Log
from streamcube.cube.store.staging import SortedRun, Staging
from streamcube.cube.store.store import FILES_LOCK, TABLES_LOCK, Session, Store
from streamcube.cube.tables import check_name, find_table
from streamcube.cube.timeline.clock import newest_by, now
from streamcube.cube.timeline.durations import Duration
from streamcube.cube.timeline.grid import dirty_spans
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span

MOST_NAMES_SENT = 10_000


@dataclass(frozen=True)
class _Staged:
    """Each event is held as a reading whose series is its stream, and whose value its item."""

    runs: list[SortedRun]
    streams: pa.Array | SharedFile
    """Many names wait in a scratch file, and do not travel with every task."""
    items: pa.Array | SharedFile

    def narrowed(self, span: Span) -> "_Staged":
        return replace(self, runs=[r.narrowed(span) for r in self.runs if r.span.overlaps(span)])

    def read(self, span: Span) -> Events:
        held = Readings.concat([run.read(span) for run in self.runs])
        streams, items = _fetched(self.streams), _fetched(self.items)
        return Events(held.time, held.series, held.value.astype(np.int32), streams, items)


def ingest_events(
    store: Store, session: Session, name: str, batches: Iterable[Events], tally: Tally
) -> IngestReport:
    """Add events to the log `name`, making it if need be."""
    check_name(name, "An event log")
    # Events have no ticks: this grid only rounds the spans that they dirty.
    schema = replace(store.schema, levels=("stream",), attributes=(), unit=Duration(1000, "us"))
    staging = Staging(schema, session.workspace)
    staged = _stage(session.workspace, staging, batches)

    is_new = store.snapshot().find_log(name) is None
    with (
        store.locked(session, TABLES_LOCK) if is_new else nullcontext(),  # to claim the name
        store.changing(session, FILES_LOCK) as change,
    ):
        log = change.base.find_log(name) or _begin_log(change, name)
        if log.name in change.base.rules:
            raise StreamCubeError(f"{name!r} is a rule. Give the log another name.")
        if staged.runs:
            _merge_staged(change, session, schema, log, staged)
            compact(change, session, ("events",), eager=False)
    return EventReport.of(staging.readings, tally)


def _stage(workspace: Workspace, staging: Staging, batches: Iterable[Events]) -> _Staged:
    items = pa.array([], pa.string())
    for events in batches:
        streams = pa.table({"stream": events.streams})
        check_labels(streams)
        check_labels(pa.table({"item": events.items}))
        ids, new = enrol(items, events.items)
        items = pa.concat_arrays([items, events.items.take(new)])
        values = ids[events.item].astype(np.float64)
        staging.add(Batch("", streams, events.stream, events.time, values))
    staging.finish()
    runs, names = staging.runs.get(0, []), staging.labels["stream"].combine_chunks()
    return _Staged(runs, _set_aside(workspace, names), _set_aside(workspace, items))


def _set_aside(workspace: Workspace, names: pa.Array) -> pa.Array | SharedFile:
    if len(names) <= MOST_NAMES_SENT:
        return names
    return write_columns(workspace, {"names": names})


def _fetched(names: pa.Array | SharedFile) -> pa.Array:
    return read_columns(names)["names"] if isinstance(names, SharedFile) else names


def _begin_log(change: Change, name: str) -> Log:
    if find_table(change.base, name):
        raise StreamCubeError(f"{name!r} is a table. Drop it, or give the log another name.")
    log = change.logs[name] = Log(name, -FOREVER)
    change.mark_log_dirty(name, [ALWAYS])  # tables may remain from a dropped log of this name
    return log


def _merge_staged(
    change: Change, session: Session, schema: Schema, log: Log, staged: _Staged
) -> None:
    cut = portions(schema, change.base.files_of("events", log.name), staged.runs, -FOREVER)
    merge = partial(_merge, schema, log.name, now())
    jobs = [(partial(merge, each, staged.narrowed(each.span)), each.rows) for each in cut]
    found = run_bundled(change, session, jobs, "Storing events", 0.8)
    change.mark_log_dirty(log.name, [span for spans, _ in found for span in spans])
    if (newest := max(time for _, time in found)) > log.newest:
        change.logs[log.name] = replace(log, newest=newest)


def _merge(
    schema: Schema, log: str, clock: int, portion: Portion, staged: _Staged, workspace: Workspace
) -> Rewritten[tuple[list[Span], int]]:
    """Finds where events were added, and the time of the newest."""
    old = [read_events(workspace.folder, file, portion.span) for file in portion.old]
    both = Events.concat([*old, staged.read(portion.span)])
    rows = both.distinct_rows()
    added = both.time[rows[rows >= sum(map(len, old))]]
    if not len(added) and not portion.shares_old:
        return Rewritten((), (), ([], -FOREVER))
    merged = both[rows]
    # A long unchanged start is split off, so that a feed that runs a little late rewrites little.
    settled = merged.time < added.min(initial=FOREVER)
    is_long = np.count_nonzero(settled) > max(chunks.CHUNK_ROWS // 16, len(merged) * 7 // 8)
    parts = [merged[settled], merged[~settled]] if is_long else [merged]
    files = [file for part in parts for file in write_events(workspace, log, part)]
    dirty = dirty_spans(schema.ticks, schema.ticks.index(added)) if len(added) else []
    return Rewritten(portion.old, files, (dirty, newest_by(clock, added)))
