"""Takes readings out of the cube."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.store.bundles import Rewritten, run_bundled
from streamcube.cube.store.change import Change
from streamcube.cube.store.chunks import read_chunk, write_chunks
from streamcube.cube.store.compaction import purge
from streamcube.cube.store.files import DamagedFile, DataFile, Workspace, overlapping
from streamcube.cube.store.flushing import flushed
from streamcube.cube.store.horizon import newest_within
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session, Store
from streamcube.cube.store.summarizing import build_missing
from streamcube.cube.store.tail import Part, measures_in, series_in
from streamcube.cube.timeline.dirty import dirty_spans
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, describe_time
from streamcube.cube.views.selection import Selection


def delete(store: Store, session: Session, selection: Selection) -> int:
    """Remove the selected readings, and return how many there were."""
    with flushed(store, session) as change:
        base = change.base
        chosen = selection.series_in(base)
        measures = [m for m in selection.measures_in(base) if chosen[base.measures[m].series].any()]
        for measure in measures:
            _refuse_if_expired(base, selection, measure, chosen)
        files = [
            f for m in measures for f in overlapping(base.stored("readings", m), selection.span)
        ]
        lost = _give_up_damaged(change, files, selection, chosen)
        files = [file for file in files if file not in lost]
        results = remove_readings(change, session, files, selection, chosen, "Deleting")
        for file, (spans, removed) in zip(files, results, strict=True):
            if removed:
                change.invalidate(file.owner, spans)
        in_tail = _delete_in_tail(change, measures, selection, chosen)
        if selection.span == ALWAYS and not selection.filters_values:
            for measure in measures:
                _dismiss(change, measure, chosen)
        # So that a mistaken late date, once deleted, does not hold the watermark there.
        newest = newest_within(change.preview(), Span(-FOREVER, base.newest + 1))
        if newest != base.newest:
            change.marks["newest"] = newest
        with suppress(DamagedFile):  # or two damaged chunks would each keep the other in place
            build_missing(change, session)
        purge(change, session)
    return sum(removed for _, removed in results) + sum(file.rows for file in lost) + in_tail


def _delete_in_tail(
    change: Change, measures: list[str], selection: Selection, chosen: np.ndarray
) -> int:
    """A flush leaves there only what lies beside a damaged chunk."""
    base = change.base
    if not base.tail.parts:
        return 0
    left = base.tail.distinct()
    goes = np.isin(measures_in(left.series), [base.measures[name].id for name in measures])
    goes &= _selected(replace(left, series=series_in(left.series)), selection, chosen)
    for name in measures if goes.any() else ():
        change.invalidate(name, [base.schema.ticks.widen(left[goes].span)])
    left, change.clears_tail = left[~goes], True
    change.appended = Part(base.version + 1, left, len(left)) if len(left) else None
    return int(goes.sum())


def _selected(readings: Readings, selection: Selection, chosen: np.ndarray) -> np.ndarray:
    is_within = (readings.time >= selection.span.start) & (readings.time < selection.span.stop)
    return np.asarray(chosen[readings.series] & selection.passes(readings.value) & is_within)


def _give_up_damaged(
    change: Change, files: list[DataFile], selection: Selection, chosen: np.ndarray
) -> list[DataFile]:
    """A chunk that cannot be read can still go, if all that can be seen of it is selected."""
    base = change.base
    lost = [
        file
        for file in files
        if not selection.filters_values
        and selection.span.covers(file.span & Span(base.expired_before, FOREVER))
        and chosen[base.measures[file.owner].series].all()
        and file.fault(base.folder)
    ]
    for file in lost:
        change.swap([file])
        seen = file.span & Span(base.expired_before, FOREVER)
        change.invalidate(file.owner, [base.schema.ticks.widen(seen)])
        if seen != file.span:  # tables must not take what was held back for them to be whole
            change.marks["dropped_before"] = base.expired_before
    return lost


def remove_readings(
    change: Change,
    session: Session,
    files: list[DataFile],
    selection: Selection,
    chosen: np.ndarray,
    label: str,
) -> list[tuple[list[Span], int]]:
    """For each chunk, where readings went, and how many."""
    jobs = [(partial(_without, change.base.schema, f, selection, chosen), f.rows) for f in files]
    return run_bundled(change, session, jobs, label, 0.5)


def _without(
    schema: Schema, file: DataFile, selection: Selection, chosen: np.ndarray, workspace: Workspace
) -> Rewritten[tuple[list[Span], int]]:
    readings = read_chunk(workspace.folder, file)
    if not (goes := _selected(readings, selection, chosen)).any():
        return Rewritten((), (), ([], 0))
    spans = dirty_spans(schema.ticks, schema.ticks.index(readings.time[goes]))
    left = write_chunks(workspace, schema, file.owner, readings[~goes])
    return Rewritten([file], left, (spans, int(goes.sum())))


def _refuse_if_expired(
    snapshot: Snapshot, selection: Selection, measure: str, chosen: np.ndarray
) -> None:
    members = snapshot.measures[measure]
    expired = Span(int(members.joined[chosen[members.series]].min()), snapshot.expired_before)
    if expired.overlaps(selection.span & snapshot.extent(measure)):
        since = describe_time(snapshot.schema.zone, snapshot.expired_before)
        raise StreamCubeError(
            f"Readings from before {since} have expired, and cannot be taken out of the synopses "
            f"and tables that remain. Delete from then on, with .sel(time=slice('{since}', None))."
        )


def _dismiss(change: Change, name: str, chosen: np.ndarray) -> None:
    """Series that were deleted whole leave the measure and its trees."""
    measure = change.base.measures[name]
    stays = ~chosen[measure.series]
    left = replace(measure, series=measure.series[stays], joined=measure.joined[stays])
    change.measures[name] = left if stays.any() else None
    reshaped = Span(int(measure.joined[~stays].min()), FOREVER)
    change.invalidate(name, [reshaped], shape_only=True)
