"""Computes the states of a cuboid and of its breakdown, and writes them as parts."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamcube.cube.store.change import Change
from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.parts import write_part
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip
from streamcube.cube.views import cuboids, presence, tasks
from streamcube.cube.views.cuboids import Breakdown, Cuboid
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.scans import bind_scan, seen_by
from streamcube.cube.views.states import States

_LEAST_BREAKDOWN_TICKS = 10
"""With shorter windows it would take more room than the readings that it outlives."""


def write_states(
    session: Session, cuboid: Cuboid, spans: dict[str, list[Span]] | None
) -> list[DataFile]:
    """Write a cuboid's states in each measure's `spans` of whole panes, or everywhere."""
    view = cuboid.first_rollup
    if spans is not None and (sampled := presence.with_samples(session.snapshot, view)):
        start = min((span.start for own in spans.values() for span in own), default=FOREVER)
        session = session.seeing(presence.since(sampled, view, start))
    snapshot = seen_by(session.snapshot, view)
    selected = view.selection.series_in(snapshot)
    groups = Groups.of(snapshot.series, selected, view.base.by, snapshot.present)
    feeds = {
        measure: replace(scan, request=replace(scan.request, accumulators=cuboid.accumulators))
        for measure, scan in bind_scan(session.snapshot, view, lambda _: groups).items()
        if measure in snapshot.measures
    }
    order = np.zeros(len(snapshot.series), np.int32)
    order[groups.position[groups.selected]] = groups.selected
    write = partial(_write_part, session.workspace, cuboid, groups, order)
    if spans is None:
        spans = {measure: [ALWAYS] for measure in feeds}
    seam, written = session.snapshot.seam, []
    for side in (Span(-FOREVER, seam), Span(seam, FOREVER)):
        own = {measure: clip(spans[measure], side) for measure in feeds}
        if any(own.values()):
            written += tasks.map_states(session, feeds, own, write)
    return [file for file in written if file is not None]


def _write_part(
    workspace: Workspace,
    cuboid: Cuboid,
    groups: Groups,
    order: np.ndarray,
    measure: str,
    states: States,
    span: Span,
) -> DataFile | None:
    if (is_cut := states.time < span.start).any():  # by the snapshot's seam
        states = replace(states, time=np.maximum(states.time, span.start))
        for accumulator, data in states.data.items():
            if not accumulator.is_mergeable:  # it is unknown, and when merged the later one wins
                data[is_cut, 1] = np.nan
    table = cuboids.to_table(states, groups, order, approximate=cuboid.view.accuracy is not None)
    if not len(table):
        return None
    file = write_part(workspace, "states", cuboid.table.name, span, table)
    return replace(file, measure=measure, variant=cuboid.variant)


def lacks_breakdown(snapshot: Snapshot, cuboid: Cuboid) -> bool:
    """Whether the cuboid should have a breakdown, and has none yet."""
    view, schema = cuboid.view, snapshot.schema
    if schema.keep_raw is None or view.accuracy is not None or not view.base.is_mergeable:
        return False
    if view.formula is not None or view.base.first_by is None:
        return False
    if cuboid.windows.grid.step.nominal < _LEAST_BREAKDOWN_TICKS * schema.unit.nominal:
        return False
    if Breakdown.of(cuboid).files(snapshot):
        return False
    selected = view.selection.series_in(snapshot)
    return bool(len(Groups.of(snapshot.series, selected, view.base.first_by)) < selected.sum())


def update_breakdown(change: Change, session: Session, cuboid: Cuboid) -> None:
    """Begin the cuboid's breakdown if it is due, or redo its stale panes."""
    snapshot, breakdown = session.snapshot, Breakdown.of(cuboid)
    windows, files = breakdown.windows, breakdown.files(snapshot)
    on_disk = Span(windows.pane_ceil(snapshot.dropped_before), FOREVER)
    if files:
        forgotten = windows.pane_floor(min(snapshot.forgotten_before, snapshot.dropped_before))
        stale = {}
        for name in {*snapshot.measures, *(file.measure for file in files)}:
            stale[name] = clip(breakdown.panes_to_redo(snapshot, name), on_disk)
            own = [file for file in files if file.measure == name]
            change.cut_out(own, [Span(-FOREVER, forgotten), *stale[name]])
    elif lacks_breakdown(snapshot, cuboid):
        stale = {name: [on_disk] for name in snapshot.measures}
    else:
        return
    change.swap([], write_states(session, breakdown, stale))
