"""Merges staged readings into a measure's chunks.

A chunk that gains or changes readings is rewritten, or given a patch if they are few. Chunks never
overlap in time, so a query takes each by itself.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamcube.cube.schema import Schema
from streamcube.cube.store import chunks
from streamcube.cube.store.bundles import Rewritten
from streamcube.cube.store.chunks import nearby_edge, read_chunk, read_near, write_chunks
from streamcube.cube.store.files import DataFile, Workspace, overlapping
from streamcube.cube.store.patches import patched, takes_patch
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.repeats import Replaced, without_repeats
from streamcube.cube.store.sorting import in_storage_order
from streamcube.cube.store.staging import SortedRun
from streamcube.cube.timeline.clock import newest_by
from streamcube.cube.timeline.grid import dirty_spans
from streamcube.cube.timeline.spans import FOREVER, Span, hull
from streamcube.reduction.arrays import run_starts


@dataclass(frozen=True)
class Portion:
    """A span of time that one task rewrites."""

    span: Span
    old: tuple[DataFile, ...]
    rows: int
    shares_old: bool = False
    """Other portions rewrite the rest of `old`, so this one must even if nothing changed."""
    is_patch: bool = False
    """If so, `old` is one chunk, which stays."""


@dataclass(frozen=True)
class ChangedReadings:
    """What the store must know about one measure's readings that were new or different."""

    spans: list[Span]
    series: np.ndarray
    first_ticks: np.ndarray
    latest_offset: int
    newest: int


@dataclass(frozen=True)
class Arrival:
    """What holds for all the readings of one ingest."""

    ids: np.ndarray
    """The cube's id for each staged series."""
    accepted: Span
    repeats: str | None
    clock: int


def portions(
    schema: Schema, old: list[DataFile], runs: list[SortedRun], since: int
) -> list[Portion]:
    """Cut the time from `since` on into portions that each fit in memory."""
    old = overlapping(old, hull(run.span for run in runs) & Span(since, FOREVER))
    edges = np.array([since, *(max(edge, since) for file in old for edge in file.span), FOREVER])
    arriving = sum(np.diff(np.searchsorted(run.open().time, edges)) for run in runs)
    found: list[Portion] = []
    can_extend = False
    for place, (start, stop) in enumerate(pairwise(edges.tolist())):
        files = (old[place // 2],) if place % 2 else ()  # odd places are chunks, even ones gaps
        new_rows = int(np.asarray(arriving)[place])
        if not new_rows:
            can_extend &= not files
            continue
        span = Span(files[0].span.start if files else start, stop)
        portion = Portion(span, files, new_rows + sum(file.rows for file in files))
        if files and takes_patch(files[0], new_rows):
            found.append(Portion(span, files, new_rows, is_patch=True))
            can_extend = False
        elif new_rows > 2 * chunks.CHUNK_ROWS:
            found += _split(schema, portion, runs, since)
            can_extend = False
        elif can_extend and found[-1].rows + portion.rows <= 2 * chunks.CHUNK_ROWS:
            last = found.pop()
            found.append(
                Portion(Span(last.span.start, stop), last.old + files, last.rows + portion.rows)
            )
        else:
            found.append(portion)
            can_extend = True
    return found


def _split(schema: Schema, portion: Portion, runs: list[SortedRun], since: int) -> list[Portion]:
    stride = max(1, chunks.CHUNK_ROWS // 1024)
    span = portion.span & Span(since, FOREVER)
    sample = np.sort(np.concatenate([run.read(span).time[::stride].copy() for run in runs]))
    per_chunk = chunks.CHUNK_ROWS // stride
    cuts = {
        nearby_edge(schema, int(sample[place - per_chunk // 2]), int(sample[place]))
        for place in range(per_chunk, len(sample) - per_chunk // 4, per_chunk)
    }
    edges = sorted({*portion.span, *(cut for cut in cuts if cut > portion.span.start)})
    rows = portion.rows // (len(edges) - 1)
    return [Portion(Span(*ends), portion.old, rows, bool(portion.old)) for ends in pairwise(edges)]


def merge(
    schema: Schema,
    measure: str,
    portion: Portion,
    runs: list[SortedRun],
    arrival: Arrival,
    workspace: Workspace,
) -> Rewritten[tuple[ChangedReadings | None, Replaced]]:
    parts = [run.read(portion.span & arrival.accepted) for run in runs]
    sent, replaced = without_repeats(in_storage_order(parts, arrival.ids), arrival.repeats)
    old, files, (changed, overwritten) = rewrite(schema, measure, portion, sent, workspace)
    changes = None
    if len(changed):
        # Staged runs are in order of time, where most repeats of a time are neighbours.
        times = [p.time[run_starts(p.time)] for p in parts] if changed is sent else [changed.time]
        changes = _describe(schema, changed, np.concatenate(times), arrival.clock)
    return Rewritten(old, files, (changes, replaced._replace(stored=overwritten)))


def rewrite(
    schema: Schema, measure: str, portion: Portion, sent: Readings, workspace: Workspace
) -> Rewritten[tuple[Readings, int]]:
    """Give the portion new files, if it needs any. What changed is told as by `overlay`."""
    if portion.is_patch:
        old = [read_near(workspace.folder, portion.old[0], sent)]
    else:
        old = [read_chunk(workspace.folder, file, portion.span) for file in portion.old]
    merged, changed, overwritten = overlay(old, sent)
    if not len(changed) and not portion.shares_old:
        return Rewritten((), (), (changed, overwritten))
    if portion.is_patch:
        files = patched(workspace, portion.old[0], changed, len(changed) - overwritten)
    else:
        files = write_chunks(workspace, schema, measure, merged)
    return Rewritten(portion.old, files, (changed, overwritten))


def overlay(old: list[Readings], sent: Readings) -> tuple[Readings, Readings, int]:
    """All readings with the sent ones on top; those of the sent that made a difference; and how
    many of these replaced another."""
    both = Readings.concat([*old, sent])
    if len(both) == len(sent):
        return sent, sent, 0
    order = both.storage_order()
    both = both[order]
    repeats = np.append(False, both.repeats_previous())
    unchanged = repeats & np.append(False, both.value[1:] == both.value[:-1])
    is_changed = (order >= len(both) - len(sent)) & ~unchanged
    overwritten = int(np.count_nonzero(is_changed & repeats))
    return both.keeping(np.append(~repeats[1:], True)), both[is_changed], overwritten


def _describe(schema: Schema, changed: Readings, times: np.ndarray, clock: int) -> ChangedReadings:
    """`times` holds each time of the `changed` readings at least once."""
    grid = schema.ticks
    ticks, firsts = grid.index(times), run_starts(changed.series)
    return ChangedReadings(
        spans=dirty_spans(grid, ticks),
        series=changed.series[firsts],
        first_ticks=grid.start(grid.index(changed.time[firsts])),
        latest_offset=int((times - grid.start(ticks)).max()),
        newest=newest_by(clock, times),
    )
