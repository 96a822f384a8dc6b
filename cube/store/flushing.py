"""Moves the tail's readings into chunks. No reading changes, so no table has more to redo."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from streamcube.cube.schema import BLOCK_TICKS, Schema
from streamcube.cube.store.bundles import Job, Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DamagedFile, DataFile, Workspace
from streamcube.cube.store.merge import Portion, portions, rewrite
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.records import MOST_DIRTY_SPANS
from streamcube.cube.store.snapshot import Dirty, Snapshot
from streamcube.cube.store.staging import SortedRun
from streamcube.cube.store.store import READINGS_LOCK, Session, Store
from streamcube.cube.store.tail import Part, measures_in, series_in, streams_of
from streamcube.cube.timeline.grid import dirty_spans
from streamcube.cube.timeline.spans import FOREVER, Span
from streamcube.reduction.arrays import run_starts

_MOST_SPANS = 4
"""For each measure, or one a block. A sender slower than the tick leaves a gap at every reading."""


@contextmanager
def flushed(store: Store, session: Session) -> Iterator[Change]:
    """A change under `READINGS_LOCK`, to a cube whose readings are in chunks."""
    with store.locked(session, READINGS_LOCK):
        flush(store, session)
        with store.committing() as change:
            yield change


def flush(store: Store, session: Session) -> None:
    """A commit of its own. Readings over a damaged chunk stay behind."""
    with store.filing(session) as change:
        if change.base.tail.parts:
            _move_to_chunks(change, session)


def _move_to_chunks(change: Change, session: Session) -> None:
    base = change.base
    change.cleared_parts, readings = len(base.tail.parts), base.tail.distinct()
    measures = measures_in(readings.series)
    starts, readings = run_starts(measures), replace(readings, series=series_in(readings.series))
    jobs: list[Job[Readings | None]] = []
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(readings)], strict=True):
        number, own = int(measures[start]), readings[start:stop]
        name = base.measures.names[number]
        for portion in _portions(base.schema, base.stored("readings", name), own):
            job = partial(_flush, base.schema, name, number, portion, own.within(portion.span))
            jobs.append((job, portion.rows))
    found = run_bundled(change, session, jobs, "Flushing the tail", 0.2)
    if left := [each for each in found if each is not None]:
        change.appended = Part(base.version + 1, Readings.concat(left), sum(map(len, left)))
    change.dirty += _dirty(base)


def _portions(schema: Schema, stored: list[DataFile], readings: Readings) -> list[Portion]:
    span = readings.span
    if not stored or stored[-1].span.stop <= span.start:
        return [Portion(span, (), len(readings))]
    by_time = readings[np.argsort(readings.time, kind="stable")]
    return portions(schema, stored, [SortedRun(by_time, span)], -FOREVER)


def _flush(
    schema: Schema, name: str, number: int, portion: Portion, sent: Readings, workspace: Workspace
) -> Rewritten[Readings | None]:
    try:
        old, files, _ = rewrite(schema, name, portion, sent, workspace)
    except DamagedFile:
        if portion.shares_old:
            raise
        return Rewritten((), [], replace(sent, series=streams_of(number, sent.series)))
    return Rewritten(old, files, None)


def _dirty(base: Snapshot) -> list[Dirty]:
    """What the tail tells tables and rules of its changes. Commits that none tells apart merge."""
    versions = sorted(base.versions_read | {FOREVER})
    grid, found, since = base.schema.ticks, [], -1
    for version in versions:
        if parts := [part for part in base.tail.parts if since < part.version <= version]:
            readings = Readings.concat([part.readings for part in parts])
            order = np.argsort(measures := measures_in(readings.series))
            measures, ticks = measures[order], grid.index(readings.time[order])
            starts = run_starts(measures)
            spans_of: dict[bytes, list[Span]] = {}  # measures mostly share their ticks
            for number, own in zip(measures[starts], np.split(ticks, starts[1:]), strict=True):
                if (key := (own := np.unique(own)).tobytes()) not in spans_of:
                    most = max(_MOST_SPANS, len(run_starts(own // BLOCK_TICKS)))
                    spans_of[key] = dirty_spans(grid, own, min(most, MOST_DIRTY_SPANS))
                name = base.measures.names[number]
                found += [Dirty(parts[-1].version, name, span, False) for span in spans_of[key]]
        since = version
    return found
