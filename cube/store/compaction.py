"""Joins small neighbouring files. No reading or cell changes, so nothing is dirtied."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from streamcube.cube.schema import BLOCK_TICKS, Schema
from streamcube.cube.store import chunks
from streamcube.cube.store.bundles import Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk, write_chunks, write_layer
from streamcube.cube.store.events import join_events
from streamcube.cube.store.files import DamagedFile, DataFile, Kind, Segment, Workspace
from streamcube.cube.store.parts import read_part, write_part
from streamcube.cube.store.patches import is_worth_folding
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.store import Session
from streamcube.cube.store.synopses import join_synopses
from streamcube.cube.timeline.spans import hull

FILES_PER_JOIN = 8
_LEAST_CURRENT = 0.5
_PERIODS_KEPT = 8


def compact(change: Change, session: Session, kinds: tuple[Kind, ...], *, eager: bool) -> None:
    """Join runs of `FILES_PER_JOIN` files of like size. If `eager`, join any two of like size,
    and fold large patches into their chunks."""
    snapshot, file_lists = change.preview(), defaultdict(list)
    for (kind, _), listed in snapshot.files.by_owner.items():
        for file in (file for file in listed if kind in kinds and file.path):
            file_lists[kind, file.owner, file.measure, file.variant].append(file)
    least, may_adjoin = 2 if eager else FILES_PER_JOIN, partial(_may_adjoin, snapshot.schema)
    for files in file_lists.values():
        if not eager and files[0].kind == "readings":
            files.pop()  # the next append may well rewrite the newest, so it should stay small
    full = (files for files in file_lists.values() if len(files) >= least)
    runs = [run for files in full for run in _runs(files, least, may_adjoin)]
    if eager and "readings" in kinds:
        due = set(filter(is_worth_folding, snapshot.files.chunks)).difference(*runs)
        runs += [[chunk] for chunk in sorted(due, key=lambda chunk: chunk.key)]
    joined = {layer for file in chain.from_iterable(runs) for layer in file.layers}
    left = [file for file in snapshot.files if file.kind in kinds and file not in joined]
    _rewrite(change, session, runs + [[file] for file in _remnants(left, _LEAST_CURRENT)])


def purge(change: Change, session: Session, *, earlier_copies: bool = False) -> None:
    """Rewrite the files of which this change has removed a part, so that it leaves the disk.

    With `earlier_copies`, also the packs that still hold a chunk or patch that was replaced.
    """
    paths = {file.path for file in change.removed} | change.discarded
    if earlier_copies:
        paths |= {file.path for file in change.base.files if file.kind == "readings"}
    left = [file for file in change.preview().files if file.path in paths]
    _rewrite(change, session, [[file] for file in _remnants(left, 1 - 1e-9)])


def _remnants(files: list[DataFile], least: float) -> list[DataFile]:
    """The chunks and synopses in files of which less than this share is current."""
    files = [file for file in files if file.path and file.kind in ("readings", "synopses")]
    shares = defaultdict[str, float](float)
    for file in files:
        shares[file.path] += file.share
    return [file for file in files if shares[file.path] < least]


def _rewrite(change: Change, session: Session, runs: list[list[DataFile]]) -> None:
    runs.sort(key=lambda run: (run[0].kind, run[0].owner))
    jobs = [
        (partial(_join_if_sound, change.base.schema, run), sum(f.rows for f in run)) for run in runs
    ]
    run_bundled(change, session, jobs, "Compacting")


def _runs(
    files: list[DataFile], least: int, may_adjoin: Callable[[DataFile, DataFile], bool]
) -> Iterator[list[DataFile]]:
    """A file grows by half or more when joined, so each row is rewritten O(log n) times."""
    run: list[DataFile] = []
    rows = 0
    for file in reversed(files):
        fits = rows + file.rows <= chunks.CHUNK_ROWS
        if run and not (fits and may_adjoin(file, run[0])):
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


def _may_adjoin(schema: Schema, earlier: DataFile, later: DataFile) -> bool:
    """Expiry rewrites the file that it cuts, so one holds only a part of the time that is kept."""
    kept = {"readings": schema.keep_raw, "synopses": schema.keep_synopses}.get(earlier.kind)
    if kept is not None:
        period = max(kept.nominal // _PERIODS_KEPT, BLOCK_TICKS * schema.unit.nominal)
        if earlier.span.start // period != later.span.start // period:
            return False
    if earlier.kind != "synopses":
        return True
    # A synopsis file vouches for its whole span at one accuracy.
    is_alike = (earlier.accuracy, earlier.variant) == (later.accuracy, later.variant)
    return earlier.span.stop == later.span.start and is_alike


def _join_if_sound(schema: Schema, files: list[DataFile], workspace: Workspace) -> Rewritten[None]:
    """A damaged file must not stop ingests. Whatever needs its content will report it."""
    try:
        return Rewritten(files, _join(schema, files, workspace), None)
    except DamagedFile as error:
        place = next(n for n, file in enumerate(files) if error.file.path in _paths(file))
        sides = (side for side in (files[:place], files[place + 1 :]) if len(side) > 1)
        joined = [_join_if_sound(schema, side, workspace) for side in sides]
        old, new = [f for j in joined for f in j.old], [f for j in joined for f in j.new]
        return Rewritten(old, new, None)


def _paths(file: DataFile) -> list[str]:
    return [layer.path for layer in file.layers]


def _join(
    schema: Schema, files: list[DataFile], workspace: Workspace
) -> Sequence[DataFile | Segment]:
    first = files[0]
    if first.kind == "synopses":
        return [join_synopses(workspace, files)]
    if first.kind == "events":
        return join_events(workspace, files)
    if first.kind == "readings":
        readings = Readings.concat([read_chunk(workspace.folder, file) for file in files])
        if len(files) == 1 and not first.patches:  # it may be a patch, or lie under some
            return [write_layer(workspace, first, readings)]
        return write_chunks(workspace, schema, first.owner, readings.last_of_each())
    parts = [read_part(workspace.folder, file, file.span) for file in files]
    widest = max(parts, key=lambda part: part.num_columns)  # the others lack its later tags
    table = pa.concat_tables([widest[:0], *parts], promote_options="default")
    span = hull(file.span for file in files)
    joined = write_part(workspace, first.kind, first.owner, span, table)
    return [replace(joined, measure=first.measure, variant=first.variant)]
