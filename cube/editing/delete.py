"""Takes readings out of the cube."""

import numpy as np

from streamcube.cube.editing.moves import Move, unmoved
from streamcube.cube.editing.readings import move_readings, selected
from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DataFile, overlapping
from streamcube.cube.store.horizon import newest_within
from streamcube.cube.store.last_readings import keep_last_readings
from streamcube.cube.store.store import Session
from streamcube.cube.store.synopses import NOBODY
from streamcube.cube.store.tail import Part, measures_in, series_in
from streamcube.cube.timeline.spans import FOREVER, Span
from streamcube.cube.views.selection import Selection


def delete(change: Change, session: Session, selection: Selection) -> tuple[Move, int]:
    """Remove the selected readings. Gives how many there were that had not expired."""
    base = change.base
    chosen = selection.series_in(base)
    measures = [m for m in selection.measures_in(base) if chosen[base.measures[m].series].any()]
    to = np.where(chosen, np.int32(NOBODY), unmoved(base))
    move = Move(base, {name: name for name in measures}, to, selection)
    files = [f for m in measures for f in overlapping(base.stored("readings", m), selection.span)]
    removed = sum(file.rows for file in _give_up_damaged(change, files, selection, chosen))
    if "dropped_before" in change.marks:
        keep_last_readings(change, session, change.marks["dropped_before"])
    removed += move_readings(change, session, move)
    removed += _delete_in_tail(change, measures, selection, chosen)
    # So that a mistaken late date, once deleted, does not hold the watermark there.
    newest = newest_within(change.preview(), Span(-FOREVER, base.newest + 1))
    if newest != base.newest:
        change.marks["newest"] = newest
    return move, removed


def _delete_in_tail(
    change: Change, measures: list[str], selection: Selection, chosen: np.ndarray
) -> int:
    """A flush leaves there only what lies beside a damaged chunk."""
    base = change.base
    if not base.tail.parts:
        return 0
    left = base.tail.distinct()
    goes = np.isin(measures_in(left.series), [base.measures[name].id for name in measures])
    goes &= selected(left, selection, chosen[series_in(left.series)])
    for name in measures if goes.any() else ():
        change.invalidate(name, [base.schema.ticks.widen(left[goes].span)])
    left, change.cleared_parts = left[~goes], len(base.tail.parts)
    change.appended = Part(base.version + 1, left, len(left)) if len(left) else None
    return int(goes.sum())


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
        and any(layer.fault(base.folder) for layer in file.layers)
    ]
    for file in lost:
        change.swap([file])
        seen = file.span & Span(base.expired_before, FOREVER)
        change.invalidate(file.owner, [base.schema.ticks.widen(seen)])
        if seen != file.span:  # tables must not take what was held back for them to be whole
            change.marks["dropped_before"] = base.expired_before
    return lost
