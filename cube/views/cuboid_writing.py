"""Computes the states of a cuboid, and writes them as parts."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamcube.cube.store.files import DataFile, Workspace
from streamcube.cube.store.parts import write_part
from streamcube.cube.store.store import Session
from streamcube.cube.timeline.spans import ALWAYS, FOREVER, Span, clip
from streamcube.cube.views import cuboids, planner, tasks
from streamcube.cube.views.cuboids import Cuboid
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.states import States


def write_states(
    session: Session, cuboid: Cuboid, spans: dict[str, list[Span]] | None
) -> list[DataFile]:
    """Write a cuboid's states in each measure's `spans` of whole panes, or everywhere."""
    pipeline = planner.outline(session.snapshot, first_rollup(cuboid))
    feeds = {
        measure: replace(feed, request=replace(feed.request, accumulators=cuboid.accumulators))
        for measure, feed in pipeline.feeds.items()
    }
    order = session.snapshot.series.hierarchy[0].astype(np.int32)
    write = partial(_write_part, session.workspace, cuboid, pipeline.groups, order)
    if spans is None:
        spans = {measure: [ALWAYS] for measure in feeds}
    seam, written = session.snapshot.seam, []
    for side in (Span(-FOREVER, seam), Span(seam, FOREVER)):
        own = {measure: clip(spans[measure], side) for measure in feeds}
        if any(own.values()):
            written += tasks.map_states(session, replace(pipeline, feeds=feeds), own, write)
    return [file for file in written if file is not None]


def first_rollup(cuboid: Cuboid) -> ViewSpec:
    """The view whose states a cuboid holds."""
    view = cuboid.view
    agg = view.base.agg if cuboid.holds_own_cells else "mean"
    return replace(view, steps=(replace(view.base, by=view.base.first_by, agg=agg, across=None),))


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
