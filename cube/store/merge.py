"""Merges staged readings into a measure's chunks.

Chunks that gain or change a reading are rewritten. So every reading is stored once and chunks
never overlap in time, which spares each query the work of choosing between versions.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamcube.cube.schema import Schema
from streamcube.cube.store import chunks
from streamcube.cube.store.chunks import Readings, nearby_edge, read_chunk, write_chunks
from streamcube.cube.store.files import DataFile, Workspace, overlapping
from streamcube.cube.store.sorting import in_storage_order
from streamcube.cube.store.staging import Run
from streamcube.cube.timeline.spans import FOREVER, Span, hull

_MOST_DIRTY_SPANS = 64


@dataclass(frozen=True)
class Portion:
    """A span of time that one task rewrites."""

    span: Span
    old: tuple[DataFile, ...]
    rows: int
    shares_old: bool = False
    """Other portions rewrite the rest of `old`, so this one must even if nothing changed."""


@dataclass(frozen=True)
class Changes:
    """What the store must know about the readings that were new or different."""

    spans: list[Span]
    series: np.ndarray
    first_times: np.ndarray
    latest_offset: int
    newest: int


@dataclass(frozen=True)
class Merged:
    old: tuple[DataFile, ...]
    new: list[DataFile]
    changes: Changes | None
    contradictions: int
    """Readings that the same ingest sent again with another value."""


def portions(schema: Schema, old: list[DataFile], runs: list[Run], since: int) -> list[Portion]:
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
        if new_rows > 2 * chunks.CHUNK_ROWS:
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


def _split(schema: Schema, portion: Portion, runs: list[Run], since: int) -> list[Portion]:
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
    runs: list[Run],
    ids: np.ndarray,
    accepted: Span,
    believable_until: int,
    workspace: Workspace,
) -> Merged:
    """`ids` maps staged series to the cube's. Staged readings outside `accepted` are left out."""
    parts = [run.read(portion.span & accepted) for run in runs]
    sent, contradictions = _last_of_each(in_storage_order(parts, ids))
    old = [read_chunk(workspace.folder, file, portion.span) for file in portion.old]
    merged, changed = _overlay(old, sent)
    if not len(changed) and not portion.shares_old:
        return Merged((), [], None, contradictions)
    files = [
        file
        for part in _apart_from_settled(merged, changed)
        for file in write_chunks(workspace, schema, measure, part)
    ]
    if not len(changed):
        return Merged(portion.old, files, None, contradictions)
    # Staged runs are in order of time, where most repeats of a time are neighbours.
    times = [_without_repeats(part.time) for part in parts] if changed is sent else [changed.time]
    changes = _describe(schema, changed, np.concatenate(times), believable_until)
    return Merged(portion.old, files, changes, contradictions)


def dirty_spans(schema: Schema, ticks: np.ndarray) -> list[Span]:
    """A few spans that hold these ticks: runs of them, joined across all but the widest gaps."""
    lowest, highest = ticks.min(), ticks.max()
    if highest - lowest < 2:
        return [schema.ticks.span_of(range(lowest, highest + 1))]
    if highest - lowest < 4 * len(ticks):
        ticks = np.flatnonzero(np.bincount(ticks - lowest)) + lowest
    else:
        ticks = np.unique(ticks)
    gaps = np.diff(ticks)
    breaks = np.flatnonzero(gaps > 1)
    breaks = np.sort(breaks[np.argsort(-gaps[breaks], kind="stable")[: _MOST_DIRTY_SPANS - 1]])
    starts = schema.ticks.start(ticks[np.concatenate([[0], breaks + 1])])
    stops = schema.ticks.start(ticks[np.concatenate([breaks, [-1]])] + 1)
    return [Span(*ends) for ends in zip(starts.tolist(), stops.tolist(), strict=True)]


def _last_of_each(sent: Readings) -> tuple[Readings, int]:
    repeats = sent.repeats_previous()
    if not repeats.any():
        return sent, 0
    contradictions = np.count_nonzero(repeats & (sent.value[1:] != sent.value[:-1]))
    return sent.keeping(np.append(~repeats, True)), int(contradictions)


def _overlay(old: list[Readings], sent: Readings) -> tuple[Readings, Readings]:
    """All readings with the sent ones on top, and those of the sent that made a difference."""
    both = Readings.concat([*old, sent])
    if len(both) == len(sent):
        return sent, sent
    order = both.storage_order()
    both = both[order]
    repeats = both.repeats_previous()
    unchanged = np.concatenate([[False], repeats & (both.value[1:] == both.value[:-1])])
    is_sent = order >= len(both) - len(sent)
    return both.keeping(np.append(~repeats, True)), both[is_sent & ~unchanged]


def _apart_from_settled(merged: Readings, changed: Readings) -> list[Readings]:
    """Split off a long unchanged start, so that a feed that runs a little late rewrites little."""
    if len(changed) and len(merged) > len(changed):
        settled = merged.time < changed.time.min()
        if np.count_nonzero(settled) > max(chunks.CHUNK_ROWS // 32, len(merged) * 2 // 3):
            return [merged[settled], merged[~settled]]
    return [merged]


def _without_repeats(times: np.ndarray) -> np.ndarray:
    return times[_run_starts(times)]


def _run_starts(values: np.ndarray) -> np.ndarray:
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def _describe(
    schema: Schema, changed: Readings, times: np.ndarray, believable_until: int
) -> Changes:
    """`times` holds each time of the `changed` readings at least once."""
    grid = schema.ticks
    ticks, firsts = grid.index(times), _run_starts(changed.series)
    return Changes(
        spans=dirty_spans(schema, ticks),
        series=changed.series[firsts],
        first_times=changed.time[firsts],
        latest_offset=int((times - grid.start(ticks)).max()),
        newest=int(times.max(initial=-FOREVER, where=times <= believable_until)),
    )
