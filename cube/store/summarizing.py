"""Builds the synopses of finished blocks, on the workers.

By default they may take a third of the room of their readings. While the readings are there, a
synopsis only saves time, so it has as many coefficients as fit, or none. One that must outlive them
has all that are due, or else the ticks themselves, rounded.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, compress
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.schema import BLOCK_TICKS, Schema
from streamcube.cube.store import chunks, synopses
from streamcube.cube.store.bundles import Job, Rewritten, packed, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.decoding import decoded_ticks
from streamcube.cube.store.files import DamagedFile, DataFile, Segment, Workspace, overlapping
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.rounding import Ticks
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.store.synopses import NOBODY, NONE_KEPT, Form
from streamcube.cube.store.trees import Leaves, tick_tables
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, cut_at, subtract, union

_SHARE_AIMED_AT, _MOST_SHARE = 0.28, 0.32
_SMALL_CUBE_READINGS, _SMALL_CUBE_MEASURES = 1 << 16, 16
"""Up to this size, synopses are not worth cutting down."""
_LEAST_FILE_BYTES = 6000
_BYTES_PER_COEFFICIENT, _BYTES_PER_TICK = 8.5, 18
_BYTES_PER_LEAF = {True: 4, False: 0.1}
"""For each shape of a tree, with a baseline and without."""
# Up to either of these, trees are built in about a second however few the readings.
_MOST_SPARSE_CELLS = 20_000_000
_MOST_SPARSE_BLOCKS = 1000
_MOST_CELLS_PER_READING = 32
_LEAST_READINGS_PER_BLOCK = 128
_CHUNKS_ROUNDED_AT_ONCE = 4
_MOST_TREE_BYTES_HELD = 64 << 20


@dataclass(frozen=True, eq=False)
class Stretch:
    """Whole blocks of one measure, with about a chunk of readings."""

    measure: str
    span: Span
    files: list[DataFile]
    width: int
    """The series in its widest tree."""
    joins: int
    """At how many of its ticks series join."""

    @property
    def rows(self) -> int:
        return sum(file.rows_in(self.span) for file in self.files)

    def chunks(self, folder: Folder) -> Iterator[Readings]:
        return (read_chunk(folder, file, self.span) for file in self.files)

    def pieces(self, schema: Schema, most_rows: int) -> list["Stretch"]:
        """Of whole ticks, cut where chunks begin. One block of many series has many chunks."""
        cuts, held = set(), 0
        for file in self.files:
            if held and held + file.rows_in(self.span) > most_rows:
                cuts.add(schema.ticks.floor(file.span.start))
                held = 0
            held += file.rows_in(self.span)
        spans = cut_at([self.span], cuts)
        return [replace(self, span=span, files=overlapping(self.files, span)) for span in spans]

    def shapes_fit(self, schema: Schema, room: float) -> bool:
        """Each tree is stored with its shape, and series may come too often for that."""
        return (self.joins - 1) * self.width * _BYTES_PER_LEAF[schema.baseline] <= room

    def may_be_sparse(self, schema: Schema) -> bool:
        """As far as the catalog can tell."""
        at_least = sum(file.rows for file in self.files if self.span.covers(file.span))
        ticks = len(schema.ticks.starting_in(self.span))
        return self._is_costly(at_least, ticks, ticks // BLOCK_TICKS)

    def is_sparse(self, folder: Folder, schema: Schema) -> bool:
        readings, found = 0, []
        try:
            for chunk in self.chunks(folder):
                readings += len(chunk)
                found.append(pc.unique(schema.ticks.index(chunk.time)).to_numpy())
        except DamagedFile:
            return False  # and no trees are built either
        ticks = np.concatenate(found)
        return self._is_costly(readings, len(ticks), len(pc.unique(ticks // BLOCK_TICKS)))

    def _is_costly(self, readings: int, ticks: int, blocks: int) -> bool:
        """Trees take a cell for every series at each tick with a reading, and a step per block."""
        is_wide = ticks * self.width > max(_MOST_SPARSE_CELLS, _MOST_CELLS_PER_READING * readings)
        return is_wide or blocks > max(_MOST_SPARSE_BLOCKS, readings // _LEAST_READINGS_PER_BLOCK)


def _bare_stretches(snapshot: Snapshot, horizon: int) -> Iterator[Stretch]:
    """Each lies on one side of `horizon`. Blocks that the tail reaches into wait for a flush."""
    schema, since = snapshot.schema, max(snapshot.dropped_before, snapshot.forgotten_before)
    finished = Span(since, max(horizon, schema.block_floor(snapshot.watermark)))
    waiting = [schema.blocks_over(span) for span in union(p.span for p in snapshot.tail.parts)]
    ready = subtract([finished], waiting)
    for name, measure in snapshot.measures.items() if ready else ():
        files = snapshot.stored("readings", name)
        for gap in subtract(ready, (file.span for file in snapshot.stored("synopses", name))):
            bare = (schema.blocks_over(file.span & gap) & gap for file in overlapping(files, gap))
            for run in union(bare):
                cuts = {schema.block_floor(file.span.start) for file in overlapping(files, run)}
                for span in cut_at([run], {*cuts, horizon}):
                    if own := overlapping(files, span):
                        times = measure.members.since
                        joins = len(np.unique(times[span.holds(times)]))
                        width = int((measure.joined < span.stop).sum())
                        yield Stretch(name, span, own, width, joins)


def _due_after_ingest(before: Snapshot, stretches: list[Stretch]) -> list[Stretch]:
    """Those that an ingest has finished, or whose chunks it has written.

    Others would cost far more than it brought, and the next one may well change them again.
    """
    old = {(file.path, file.owner) for file in before.files.chunks}

    def is_due(stretch: Stretch) -> bool:
        stored = before.stored("readings", stretch.measure)
        newest = min(before.newest, stored[-1].span.stop - 1) if stored else -FOREVER
        if stretch.span.stop > before.watermark_behind(newest):
            return True
        return (
            2 * sum(f.rows for f in stretch.files if (f.path, f.owner) not in old) >= stretch.rows
        )

    return list(filter(is_due, stretches))


def build_missing(
    change: Change,
    session: Session,
    expiring_before: int = -FOREVER,
    *,
    ingested_since: Snapshot | None = None,
) -> None:
    """Add the synopses of finished blocks that have none, or none that will do."""
    snapshot = change.preview()
    schema, horizon = snapshot.schema, max(expiring_before, snapshot.expired_before)
    k = schema.stored_accuracy(int(snapshot.in_use.sum()))
    has_grown = _readings_ever(snapshot) > _SMALL_CUBE_READINGS
    is_small = not has_grown and len(snapshot.measures) <= _SMALL_CUBE_MEASURES
    is_limited = schema.max_accuracy is None and not is_small
    if has_grown:
        _round_uncut(change, session, snapshot)
        snapshot = change.preview()
    _withdraw_unfit(change, snapshot, k, horizon, is_limited=is_limited)

    snapshot = change.preview()
    stretches = list(_bare_stretches(snapshot, horizon))
    if ingested_since and sum(stretch.rows for stretch in stretches) > _SMALL_CUBE_READINGS:
        stretches = _due_after_ingest(ingested_since, stretches)
    room = {s: _SHARE_AIMED_AT * _bytes_in(s.files, s.span) for s in stretches if is_limited}
    optional = [stretch for stretch in stretches if stretch.span.start >= horizon]
    left_out = {s for s in optional if room.get(s, FOREVER) < _LEAST_FILE_BYTES}
    left_out |= {s for s in optional if not s.shapes_fit(schema, room.get(s, FOREVER))}
    doubtful = [s for s in optional if s not in left_out and s.may_be_sparse(schema)]
    looks = [partial(stretch.is_sparse, snapshot.folder, schema) for stretch in doubtful]
    work = sum(stretch.rows for stretch in doubtful)
    verdicts = session.executor.run(looks, "Counting ticks", work=work, share=0.1)
    left_out.update(compress(doubtful, verdicts))

    leaves = cache(partial(Leaves.of, snapshot))
    jobs: list[Job[None]] = []
    for stretch in (stretch for stretch in stretches if stretch not in left_out):
        arguments = schema, leaves(stretch.measure), stretch, k
        is_needed = stretch.span.start < horizon
        job = partial(_whole_trees, *arguments)
        if is_limited:
            job = partial(_to_last if is_needed else _to_fit, room[stretch], *arguments)
        jobs.append((job if is_needed else partial(_if_sound, job), stretch.rows))
    run_bundled(change, session, jobs, "Building difference trees")
    change.swap([], [_none_kept(stretch.measure, stretch.span) for stretch in left_out])
    if stretches:
        _join_marks(change)


def _if_sound(job: Callable[[Workspace], Rewritten[None]], workspace: Workspace) -> Rewritten[None]:
    """A damaged chunk must not stop upkeep. Whatever needs its readings will report it."""
    try:
        return job(workspace)
    except DamagedFile:
        return Rewritten((), (), None)


def _readings_ever(snapshot: Snapshot) -> int:
    expired = Span(-FOREVER, snapshot.dropped_before)
    gone = sum(file.rows_in(expired) for file in snapshot.files if file.kind == "synopses")
    return snapshot.readings + gone


def _round_uncut(change: Change, session: Session, snapshot: Snapshot) -> None:
    """Hold what expired while the cube was small to the same share as the rest."""
    expired, jobs = Span(-FOREVER, snapshot.dropped_before), list[Job[None]]()
    for file in overlapping(snapshot.files, expired):
        if (file.kind, file.variant) == ("synopses", Form.UNCUT) and (
            size := _per_reading(snapshot.stored("readings", file.owner), ALWAYS)
        ):
            rows = file.rows_in(expired)
            job = partial(_rounded, snapshot.schema, file, expired, _SHARE_AIMED_AT * size * rows)
            jobs.append((partial(_if_sound, job), rows))
    run_bundled(change, session, jobs, "Rounding synopses")


def _rounded(
    schema: Schema, file: DataFile, span: Span, room: float, workspace: Workspace
) -> Rewritten[None]:
    part = replace(file, span=file.span & span)
    tables = [
        Ticks.of(replace(table, counts=table.counts * (table.series != NOBODY)))
        for table in decoded_ticks(workspace.folder, schema, part, span)
    ]
    rounded = synopses.rounded(file.owner, part.span, tables, room)
    return Rewritten([file], [rounded, *file.outside([span])], None)


def _bytes_in(files: list[DataFile], span: Span) -> float:
    sizes = (sum(layer.size * layer.share for layer in (f, *f.patches)) for f in files)
    return sum(
        size * f.rows_in(span) / max(1, f.rows) for f, size in zip(files, sizes, strict=True)
    )


def _per_reading(files: list[DataFile], span: Span) -> float:
    return _bytes_in(files, span) / max(1, sum(file.rows_in(span) for file in files))


def _withdraw_unfit(
    change: Change, snapshot: Snapshot, k: int, horizon: int, *, is_limited: bool
) -> None:
    """Those that cannot stand in for readings about to go, and those that have too much room."""
    files = [file for file in snapshot.files if file.kind == "synopses"]
    chunks = snapshot.files.chunks
    kept, expiring = (Span(snapshot.dropped_before, stop) for stop in (FOREVER, horizon))

    def is_large(file: DataFile) -> bool:
        own = _bytes_in(snapshot.stored("readings", file.owner), file.span & kept)
        return file.variant != Form.ROUNDED and _bytes_in([file], kept) > _MOST_SHARE * own

    if is_limited and _per_reading(files, kept) > _MOST_SHARE * _per_reading(chunks, kept):
        change.cut_out(filter(is_large, files), [kept])
    if not expiring.empty:
        due = (f for f in overlapping(change.preview().files, expiring) if f.kind == "synopses")
        unfit = [f for f in due if not _is_complete(f, k) or (is_limited and is_large(f))]
        change.cut_out(unfit, [expiring])


def _is_complete(file: DataFile, k: int) -> bool:
    return file.variant != Form.OFFSETS and (file.accuracy is None or file.accuracy >= k)


def _whole_trees(
    schema: Schema, leaves: Leaves, stretch: Stretch, k: int, workspace: Workspace
) -> Rewritten[None]:
    form = int(Form.UNCUT if schema.max_accuracy is None else Form.TREES)
    empty = DataFile("synopses", stretch.measure, "", stretch.span, 0, 0, "", "", form)
    file, rows, held, written = empty, list[synopses.Row](), 0, []

    def write(own: DataFile) -> DataFile | Segment:
        return synopses.write_synopses(workspace, own, synopses.as_table(rows, schema.baseline))

    for ticks in tick_tables(schema, leaves, stretch.chunks(workspace.folder)):
        if held > _MOST_TREE_BYTES_HELD:
            edge = int(ticks.times[0])
            written.append(write(replace(file, span=Span(file.span.start, edge))))
            file, rows, held = replace(empty, span=Span(edge, file.span.stop)), [], 0
        rows.append(synopses.encode(ticks, k, schema.baseline))
        held += sum(column.nbytes for column in rows[-1].values())
        accuracy = k if k < len(ticks.series) - 1 else file.accuracy
        file = replace(file, rows=file.rows + ticks.readings, accuracy=accuracy)
    # A chunk can reach across blocks that it has no reading in. A file with no rows says so.
    return Rewritten((), [*written, write(file)], None)


def _to_fit(
    room: float, schema: Schema, leaves: Leaves, stretch: Stretch, k: int, workspace: Workspace
) -> Rewritten[None]:
    file = _within(room, schema, leaves, stretch, k, workspace, or_fewer=True)
    return Rewritten((), [file or _none_kept(stretch.measure, stretch.span)], None)


def _to_last(
    room: float, schema: Schema, leaves: Leaves, stretch: Stretch, k: int, workspace: Workspace
) -> Rewritten[None]:
    may_fit = room >= _LEAST_FILE_BYTES and stretch.shapes_fit(schema, room)
    if may_fit and (file := _within(room, schema, leaves, stretch, k, workspace, or_fewer=False)):
        return Rewritten((), [file], None)

    def rounded(piece: Stretch) -> Segment:
        tables = tick_tables(schema, leaves, piece.chunks(workspace.folder), to_round=True)
        own = room * piece.rows / max(1, stretch.rows)
        return synopses.rounded(piece.measure, piece.span, list(map(Ticks.of, tables)), own)

    pieces = stretch.pieces(schema, _CHUNKS_ROUNDED_AT_ONCE * chunks.CHUNK_ROWS)
    if len(pieces) == 1:
        return Rewritten((), [rounded(stretch)], None)
    return Rewritten(
        (), [file for own in pieces for file in packed(workspace, [rounded(own)])], None
    )


def _within(
    room: float,
    schema: Schema,
    leaves: Leaves,
    stretch: Stretch,
    k: int,
    workspace: Workspace,
    *,
    or_fewer: bool,
) -> DataFile | None:
    """Trees in at most `room` bytes. The first block tells what to try, and a miss lowers it."""
    most, trees, is_cut = k, 1 + schema.baseline, False
    while most:
        tables = tick_tables(schema, leaves, stretch.chunks(workspace.folder))
        if (first := next(tables, None)) is None:
            return None
        per_tick = room / max(1, stretch.rows) * first.readings / len(first.times)
        due = min(k, len(first.series) - 1)
        if is_cut := is_cut or per_tick < trees * (_BYTES_PER_TICK + due * _BYTES_PER_COEFFICIENT):
            fitting = min(most, int((per_tick - _BYTES_PER_TICK) / _BYTES_PER_COEFFICIENT))
            if not or_fewer or fitting < 1:
                return None
            # Only files of equal accuracy can be joined.
            most = k if fitting == k else 1 << (fitting.bit_length() - 1)
        offsets_only = is_cut and schema.baseline  # the plain tree is asked for least
        rows, readings, widest = [], 0, 0
        for ticks in chain([first], tables):
            rows.append(synopses.encode(ticks, most, schema.baseline, offsets_only=offsets_only))
            readings, widest = readings + ticks.readings, max(widest, len(ticks.series))
        data = synopses.serialized(synopses.as_table(rows, schema.baseline))
        if len(data) <= room:
            write = partial(Path.write_bytes, data=data)
            file = workspace.write("synopses", stretch.measure, stretch.span, readings, write)
            form = Form.OFFSETS if offsets_only else Form.TREES
            return replace(file, variant=int(form), accuracy=most if most < widest - 1 else None)
        most, is_cut = min(most, widest) // 2 if is_cut else most, True
    return None


def _none_kept(measure: str, span: Span) -> DataFile:
    """A mark with no file. It serves no query, and spares a second look."""
    return DataFile("synopses", measure, "", span, 0, 0, "", accuracy=NONE_KEPT)


def _join_marks(change: Change) -> None:
    marks = defaultdict(list)
    for file in change.preview().files:
        if file.kind == "synopses" and not file.path:
            marks[file.owner].append(file)
    joined = {name: union(file.span for file in own) for name, own in marks.items()}
    joined = {name: spans for name, spans in joined.items() if len(spans) < len(marks[name])}
    change.swap(
        (file for name in joined for file in marks[name]),
        [_none_kept(name, span) for name, spans in joined.items() for span in spans],
    )
