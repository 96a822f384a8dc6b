"""Appends a few readings to the tail, at a cost that follows them and not their measures."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamcube.cube.schema import BLOCK_TICKS
from streamcube.cube.store import chunks
from streamcube.cube.store.cache import DECODED
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk, read_near
from streamcube.cube.store.files import DataFile, overlapping
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.merge import overlay
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.repeats import Replaced, without_repeats
from streamcube.cube.store.tail import Part, measures_in, series_in, streams_of
from streamcube.cube.timeline.clock import newest_by, now
from streamcube.cube.timeline.grid import dirty_spans
from streamcube.cube.timeline.spans import Span
from streamcube.reduction.arrays import run_starts

_FEW_SERIES = 32


def append(change: Change, ids: Mapping[str, int], sent: Readings, repeats: str | None) -> Replaced:
    """The series of `sent` are streams; `ids` has any new measures. A replay appends nothing."""
    base, names = change.base, change.base.measures.names
    if new := {number: name for name, number in ids.items() if number not in names}:
        names = names | new
    sent, replaced = without_repeats(sent[sent.storage_order()], repeats)
    near = Readings.concat([*_stored_near(change, names, sent), *base.tail.under(sent)])
    places = sent.series.searchsorted(near.series).clip(max=len(sent) - 1)
    _, changed, overwritten = overlay([near.keeping(sent.series[places] == near.series)], sent)
    if len(changed):
        change.appended = Part(base.version + 1, changed, len(changed) - overwritten)
        _admit(change, names, changed)
        newest = newest_by(clock := now(), changed.time)
        if changed.span.stop > clock:  # a feed that runs ahead: the clock has passed earlier ones
            passed = base.tail.within(Span(base.newest + 1, clock + 1))
            newest = int(Readings.concat(passed).time.max(initial=newest))
        if newest > base.newest:
            change.marks["newest"] = newest
    return replaced._replace(stored=overwritten)


def _by_measure(names: Mapping[int, str], readings: Readings) -> tuple[list[str], np.ndarray]:
    """The measures of sorted readings, and the row at which each starts."""
    measures = measures_in(readings.series)
    starts = run_starts(measures)
    return [names[number] for number in measures[starts].tolist()], starts


def _stored_near(change: Change, names: Mapping[int, str], sent: Readings) -> list[Readings]:
    """What chunks hold of the times sent. A feed that runs in order needs none."""
    base, (measures, starts) = change.base, _by_measure(names, sent)
    firsts, stops = np.minimum.reduceat(sent.time, starts).tolist(), [*starts[1:], len(sent)]
    found, series = [], series_in(sent.series)
    for name, first, start, stop in zip(measures, firsts, starts, stops, strict=True):
        if (stored := base.stored("readings", name)) and first < stored[-1].span.stop:
            own, members = replace(sent, series=series)[start:stop], base.measures[name].series
            if not len(own := own.keeping(own.series <= members[-1])):  # later series are new
                continue
            for file in overlapping(stored, own.span):
                if len(inside := own.within(file.span)) and _may_hold(base.folder, file, inside):
                    part = read_near(base.folder, file, inside)
                    streams = streams_of(base.measures[name].id, part.series)
                    found.append(replace(part, series=streams))
    return found


def _may_hold(folder: Folder, file: DataFile, sent: Readings) -> bool:
    """A sender that runs behind another writes into a chunk's time, but after its own readings.

    To know that takes all of the chunk once, which a few series of a large one are not worth.
    """
    if file.rows > chunks.CHUNK_ROWS // 8 and len(run_starts(sent.series)) <= _FEW_SERIES:
        return True

    def ends() -> np.ndarray:
        readings = read_chunk(folder, file)
        lasts = np.append(run_starts(readings.series)[1:], len(readings)) - 1
        return np.array([readings.series[lasts], readings.time[lasts]])

    held, last = DECODED.value(("ends", file), ends, lambda both: both.nbytes)
    places = held.searchsorted(sent.series).clip(max=len(held) - 1)
    return bool(((held[places] == sent.series) & (sent.time <= last[places])).any())


def _admit(change: Change, names: Mapping[int, str], changed: Readings) -> None:
    """Only a measure with a new series, or with readings in a finished block, takes any step."""
    base, (measures, starts) = change.base, _by_measure(names, changed)
    grid = base.schema.ticks
    ticks = grid.index(changed.time)
    tick_starts = grid.start(ticks)
    is_outside = base.measures.members.joined_at(changed.series) > changed.time
    heads, series = run_starts(changed.series), series_in(changed.series)
    bounds = np.append(starts, len(changed))
    head_bounds = heads.searchsorted(bounds).tolist()
    series, first_ticks = series[heads], tick_starts[heads]
    each = zip(
        measures,
        np.logical_or.reduceat(is_outside, starts).tolist(),
        np.maximum.reduceat(changed.time - tick_starts, starts).tolist(),
        np.minimum.reduceat(changed.time, starts).tolist(),
        strict=True,
    )
    for place, (name, has_new, offset, first) in enumerate(each):
        if has_new or offset > base.measures[name].latest_offset:
            own = slice(head_bounds[place], head_bounds[place + 1])
            number = int(measures_in(changed.series[starts[place]]))
            change.admit(name, number, series[own], first_ticks[own], offset)
        if (synopses := base.stored("synopses", name)) and first < synopses[-1].span.stop:
            own_ticks = ticks[bounds[place] : bounds[place + 1]]
            blocks = np.unique(own_ticks // BLOCK_TICKS) * BLOCK_TICKS
            change.withdraw_blocks(name, dirty_spans(grid, blocks, len(blocks)))
