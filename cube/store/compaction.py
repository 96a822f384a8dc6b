"""Joins small neighbouring files. No reading or cell changes, so nothing is dirtied."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from streamcube.cube.events.chunks import join_events
from streamcube.cube.schema import Schema
from streamcube.cube.store import chunks
from streamcube.cube.store.bundles import run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import Readings, read_chunk, write_chunks
from streamcube.cube.store.files import DamagedFile, DataFile, Kind, Workspace
from streamcube.cube.store.parts import read_part, write_part
from streamcube.cube.store.store import Session
from streamcube.cube.store.synopses import join_synopses
from streamcube.cube.timeline.spans import hull

FILES_PER_JOIN = 8


def compact(change: Change, session: Session, kinds: tuple[Kind, ...], *, eager: bool) -> None:
    """Join runs of `FILES_PER_JOIN` files of like size; if `eager`, any two of like size."""
    shelves = defaultdict(list)
    for file in sorted(change.preview().files, key=lambda file: file.span):
        if file.kind in kinds:
            shelves[file.kind, file.owner, file.measure, file.variant].append(file)
    least = 2 if eager else FILES_PER_JOIN
    for files in shelves.values():
        if not eager and files[0].kind == "readings":
            files.pop()  # the next append may well rewrite the newest, so it should stay small
    runs = [run for files in shelves.values() if len(files) >= least for run in _runs(files, least)]
    jobs = [
        (partial(_join_if_sound, change.base.schema, run), sum(f.rows for f in run)) for run in runs
    ]
    joined = run_bundled(session.executor, session.workspace, jobs, "Compacting")
    change.swap(chain.from_iterable(runs), chain.from_iterable(joined))


def _runs(files: list[DataFile], least: int) -> Iterator[list[DataFile]]:
    """A file grows by half or more when joined, so each row is rewritten O(log n) times."""
    run: list[DataFile] = []
    rows = 0
    for file in reversed(files):
        fits = rows + file.rows <= chunks.CHUNK_ROWS
        if run and not (fits and _may_adjoin(file, run[0])):
            yield from _worth_joining(run, least)
            run, rows = [], 0
        run.insert(0, file)
        rows += file.rows
    yield from _worth_joining(run, least)


def _worth_joining(run: list[DataFile], least: int) -> Iterator[list[DataFile]]:
    if len(run) < least:
        return
    sizes = [max(file.rows, chunks.CHUNK_ROWS // 1024) for file in run]
    largest = sizes.index(max(sizes))
    if 3 * sizes[largest] <= 2 * sum(sizes):
        yield run
    else:
        yield from _worth_joining(run[:largest], least)
        yield from _worth_joining(run[largest + 1 :], least)


def _may_adjoin(earlier: DataFile, later: DataFile) -> bool:
    """A synopsis file vouches for its whole span at one accuracy."""
    if earlier.kind != "synopses":
        return True
    return earlier.span.stop == later.span.start and earlier.accuracy == later.accuracy


def _join_if_sound(schema: Schema, files: list[DataFile], workspace: Workspace) -> list[DataFile]:
    """A damaged file must not stop ingests. Whatever needs its content will report it."""
    try:
        return _join(schema, files, workspace)
    except DamagedFile as error:
        place = files.index(error.file)
        before, after = (
            _join_if_sound(schema, side, workspace) if len(side) > 1 else side
            for side in (files[:place], files[place + 1 :])
        )
        return [*before, error.file, *after]


def _join(schema: Schema, files: list[DataFile], workspace: Workspace) -> list[DataFile]:
    first = files[0]
    if first.kind == "synopses":
        return [join_synopses(workspace, files)]
    if first.kind == "events":
        return join_events(workspace, files)
    if first.kind == "readings":
        readings = Readings.concat([read_chunk(workspace.folder, file) for file in files])
        return write_chunks(workspace, schema, first.owner, readings[readings.storage_order()])
    table = pa.concat_tables(read_part(workspace.folder, file, file.span) for file in files)
    span = hull(file.span for file in files)
    joined = write_part(workspace, first.kind, first.owner, span, table)
    return [replace(joined, measure=first.measure, variant=first.variant)]
