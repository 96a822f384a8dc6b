"""Carries out a move on chunks, on the measures' series, and on synopses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamcube.cube.editing.moves import Meeting, Move, refuse_meetings
from streamcube.cube.editing.synopses import check_whole_ticks, move_leaves
from streamcube.cube.schema import Schema
from streamcube.cube.store.bundles import Job, Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk, write_chunks
from streamcube.cube.store.files import DamagedFile, DataFile, Workspace, overlapping
from streamcube.cube.store.last_readings import last_dropped, with_last_dropped
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.store.synopses import NOBODY
from streamcube.cube.store.tail import measures_in
from streamcube.cube.timeline.grid import dirty_spans
from streamcube.cube.timeline.spans import FOREVER, Span
from streamcube.cube.views.selection import Selection


class MovedReadings(NamedTuple):
    """What happened in one chunk."""

    measure: str
    spans: Sequence[Span] = ()
    series: np.ndarray = np.empty(0, np.int32)
    unexpired: int = 0
    meeting: Meeting | None = None


def move_readings(change: Change, session: Session, move: Move) -> int:
    """Within each measure. Returns how many there were that have not expired."""
    base, jobs = change.base, list[Job[MovedReadings]]()
    measures = [name for name in move.measures if move.is_moving(name).any()]
    for name in measures:
        check_whole_ticks(move, name)
        for file in change.kept(overlapping(base.stored("readings", name), move.selection.span)):
            job = partial(_move, base.schema, file, move.selection, move.to, base.expired_before)
            jobs.append((job, file.rows))
    found = defaultdict(list)
    for moved in run_bundled(change, session, jobs, "Moving readings", 0.5):
        refuse_meetings(change, [moved.meeting])
        found[moved.measure].append(moved)
    for name in measures:
        change.invalidate(name, [span for moved in found[name] for span in moved.spans])
        last = last_dropped(base, change.measures.get(name) or base.measures[name])
        _move_members(change, move, name, [moved.series for moved in found[name]])
        _move_last_dropped(change, move, name, last)
    move_leaves(change, session, move, measures)
    return sum(moved.unexpired for own in found.values() for moved in own)


def check_flushed(snapshot: Snapshot, names: Sequence[str]) -> None:
    """A flush leaves in the tail only what lies beside a damaged chunk."""
    left = {n for part in snapshot.tail.parts for n in measures_in(part.readings.series).tolist()}
    for name in (name for name in names if snapshot.measures[name].id in left):
        for file in (each for own in snapshot.stored("readings", name) for each in own.layers):
            if file.fault(snapshot.folder):
                raise DamagedFile(snapshot.folder, file)


def selected(readings: Readings, selection: Selection, chosen: np.ndarray) -> np.ndarray:
    is_within = selection.span.holds(readings.time)
    return np.asarray(chosen & selection.passes(readings.value) & is_within)


def joined_up(measure: str, readings: Readings, expired_before: int) -> Readings | Meeting:
    """In storage order. Equal ones that meet are one, unless cuboids have counted both."""
    if not len(readings):
        return readings
    readings = readings[readings.storage_order()]
    repeats = readings.repeats_previous()
    differs = readings.value[1:] != readings.value[:-1]
    if len(rows := np.flatnonzero(repeats & (differs | (readings.time[1:] < expired_before)))):
        row = rows[readings.time[rows].argmin()]
        values = tuple(readings.value[row : row + 2].tolist()) if differs[row] else None
        return Meeting(measure, int(readings.series[row]), int(readings.time[row]), values)
    return readings.keeping(np.append(True, ~repeats))


def _move(
    schema: Schema,
    file: DataFile,
    selection: Selection,
    to: np.ndarray,
    expired_before: int,
    workspace: Workspace,
) -> Rewritten[MovedReadings]:
    readings = read_chunk(workspace.folder, file)
    new = to[readings.series]
    if not (moves := selected(readings, selection, new != readings.series)).any():
        return Rewritten((), (), MovedReadings(file.owner))
    left = replace(readings, series=np.where(moves, new, readings.series))
    left = left.keeping(left.series != NOBODY)
    if isinstance(joined := joined_up(file.owner, left, expired_before), Meeting):
        return Rewritten((), (), MovedReadings(file.owner, meeting=joined))
    times = readings.time[moves]
    spans = dirty_spans(schema.ticks, schema.ticks.index(times))
    unexpired = int((times >= expired_before).sum())
    moved = MovedReadings(file.owner, spans, np.unique(readings.series[moves]), unexpired)
    return Rewritten([file], write_chunks(workspace, schema, file.owner, joined), moved)


def _move_members(change: Change, move: Move, name: str, in_chunks: list[np.ndarray]) -> None:
    """Series that were given readings join the measure, and those that have none left leave it."""
    old = change.measures.get(name) or change.base.measures[name]
    is_given = is_leaving = move.is_moving(name)
    if not move.is_whole:
        expired = move.expired(name)
        moved = [*in_chunks, expired.series[expired.to != expired.series]]
        is_given = np.isin(old.series, np.concatenate(moved))
        emptied = is_given & (move.to[old.series] != NOBODY)
        emptied &= ~np.isin(old.series, expired.series[expired.to == expired.series])
        is_leaving = np.isin(old.series, _without_readings(move, name, old.series[emptied]))
    is_given = is_given & (move.to[old.series] != NOBODY)
    first_tick = change.base.schema.ticks.floor(move.selection.span.start)
    since = np.maximum(old.joined[is_given], first_tick)
    new = old.keeping(~is_leaving).with_members(move.to[old.series[is_given]], since)
    if len(reshaped := np.append(old.joined[is_leaving], since)):
        change.measures[name] = new if len(new.series) else None
        change.invalidate(name, [Span(int(reshaped.min()), FOREVER)], shape_only=True)


def _move_last_dropped(change: Change, move: Move, name: str, last: Readings) -> None:
    """What lay before a series' last dropped reading is unknown, also to a series that gets it."""
    base, span = change.base, move.selection.span
    if (measure := change.measures.get(name, base.measures[name])) is None:
        return
    is_touched = (move.to[last.series] != last.series) & (last.time >= span.start)
    if not is_touched.any():
        return
    own, is_filtered = last[is_touched], move.selection.filters_values
    goes = selected(own, move.selection, np.array(True))
    goes |= np.isnan(own.value) & (own.time < span.stop)
    time, value = np.minimum(own.time, span.stop - 1), np.where(goes, own.value, np.nan)
    given = Readings(move.to[own.series], time, value)
    time = own.time if is_filtered else np.full(len(own), span.start - 1)
    left = Readings(own.series, time, np.full(len(own), np.nan))[goes & (time >= -FOREVER)]
    change.measures[name] = with_last_dropped(measure, last[~is_touched], own[~goes], given, left)
    change.mark_dirty(name, [Span(base.expired_before, base.expired_before + 1)])


def _without_readings(move: Move, name: str, series: np.ndarray) -> np.ndarray:
    """Those of these that have none on disk but what is moved."""
    before, selection = move.before, move.selection
    is_empty = np.zeros(len(before.series), bool)
    is_empty[series] = True
    for file in before.stored("readings", name):
        if not is_empty[series].any():
            break
        if selection.filters_values or not selection.span.covers(file.span):
            readings = read_chunk(before.folder, file, wanted=is_empty)
            is_empty[readings.series[~selected(readings, selection, np.array(True))]] = False
    return series[is_empty[series]]
