"""Chooses the cheapest valid source for each stretch of a view (CHAOS, section 3.7)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import TooSparse, is_too_sparse
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import DamagedFile, DataFile, overlapping
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.synopses import Form, has_ticks_in
from streamcube.cube.store.trees import Leaves
from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import (
    ALWAYS,
    FOREVER,
    Span,
    clip,
    describe_time,
    hull,
    subtract,
    union,
)
from streamcube.cube.views import cuboids
from streamcube.cube.views.cuboids import Cuboid
from streamcube.cube.views.feeds import FromCells, with_expired
from streamcube.cube.views.groups import Groups
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.sources import (
    Expired,
    FromCuboid,
    FromFreshTrees,
    FromReadings,
    FromSynopses,
    StateSource,
)
from streamcube.cube.views.spec import ViewSpec

_BYTES_PER_TREE_CELL = 4
"""Trees are built a few at a time, so this stands for their cost in time."""


def routes(
    snapshot: Snapshot,
    view: ViewSpec,
    groups: Groups,
    measures: list[str],
    formula: FromCells | None = None,
) -> dict[str, list[StateSource]]:
    """For each measure of a scan, sources in time order that hold the selection, each reading once.

    Where no cuboid does, `formula` serves a scan that has one.
    """
    serving = [
        (cuboid, cuboid.serving(snapshot, view, groups, measures))
        for table in snapshot.tables.values()
        for cuboid in cuboids.of(snapshot, table)
    ]
    return {
        name: _route(snapshot, view, groups, name, _by_density(snapshot, serving, name), formula)
        for name in measures
    }


def _route(
    snapshot: Snapshot,
    view: ViewSpec,
    groups: Groups,
    measure: str,
    candidates: list[tuple[Cuboid, FromCuboid]],
    formula: FromCells | None,
) -> list[StateSource]:
    stored = snapshot.measures[measure]
    selected, joined = stored.members.among(groups.selected)
    if not len(selected):
        return []
    left = [view.selection.span_in(snapshot, measure)]
    sources: list[StateSource] = []
    damaged: list[DataFile] = []
    for cuboid, whole in candidates:
        damaged += (own := snapshot.damaged(overlapping(whole.files, hull(left))))
        intact = subtract(left, (file.span for file in own))
        valid = cuboid.valid_within(snapshot, view, measure, intact)
        sources += [whole.within(span) for span in valid]
        left = subtract(left, valid)

    # Readings held back to complete a cuboid's open cells serve only beside a cuboid.
    readable_from = snapshot.dropped_before if candidates else snapshot.expired_before
    ticks = snapshot.schema.ticks
    extent = ticks.widen(snapshot.extent(measure))
    left = clip(left, extent & Span(int(joined.min()), FOREVER))
    if formula is not None:
        return sorted([*sources, *with_expired(formula, left)], key=lambda source: source.span)
    if isinstance(view.accuracy, int):
        panes = view.base.panes(ticks, view.during)
        panes = panes if stored.latest_offset else panes.plain
        if not panes.is_made_of(ticks, extent & view.selection.span):
            cause = "With closed='right'" if panes.offset else f"In {snapshot.schema.timezone}"
            raise StreamCubeError(
                f"{cause}, the edges of these windows cut ticks in two, "
                "and a synopsis holds whole ticks. Use accuracy='exact' or another window."
            )
        whole_ticks = union(Span(ticks.ceil(span.start), ticks.floor(span.stop)) for span in left)
        sources += trees(
            snapshot, view.selection, measure, whole_ticks, view.accuracy, readable_from, damaged
        )
        left = subtract(left, whole_ticks)
    unfiltered = len(selected) == len(stored.members) and not view.selection.filters_values
    readings = FromReadings(extent, tuple(snapshot.files_of("readings", measure)), unfiltered)
    sources += _unless_expired(snapshot, measure, readings, left, readable_from, damaged)
    return sorted((s for s in sources if s.files or isinstance(s, Expired)), key=lambda s: s.span)


def trees(
    snapshot: Snapshot,
    selection: Selection,
    measure: str,
    spans: list[Span],
    k: int,
    readable_from: int,
    damaged: Sequence[DataFile] = (),
    *,
    plain: bool = False,
) -> list[StateSource]:
    """Choose stored synopses where they reach `k`, and trees built from readings elsewhere."""
    stored = tuple(
        file
        for file in snapshot.files_of("synopses", measure)
        if not selection.filters_values and (file.accuracy is None or file.accuracy >= k)
        if not (plain and file.variant == Form.OFFSETS)
    )
    if own := snapshot.damaged(overlapping(stored, hull(spans))):
        stored, damaged = tuple(file for file in stored if file not in own), [*damaged, *own]
    covered = [part for run in union(file.span for file in stored) for part in clip(spans, run)]
    sources = [FromSynopses(span, tuple(overlapping(stored, span)), k) for span in covered]
    if not (left := subtract(spans, covered)):
        return [*sources]
    files = tuple(snapshot.files_of("readings", measure))
    span = Span(left[0].start, left[-1].stop)
    _check_dense(snapshot, measure, clip(left, Span(readable_from, FOREVER)))
    fresh = FromFreshTrees(span, files, k, snapshot.schema, Leaves.of(snapshot, measure))
    found = [*sources, *_unless_expired(snapshot, measure, fresh, left, readable_from, damaged)]
    return sorted(found, key=lambda source: source.span)


def _check_dense(snapshot: Snapshot, measure: str, spans: list[Span]) -> None:
    """Refuse nearly empty trees. One has a cell for every series, at each tick with a reading."""
    ticks, width = snapshot.schema.ticks, len(snapshot.measures[measure].members)
    stored = snapshot.files_of("readings", measure)
    parts = [(file, file.span & span) for span in spans for file in overlapping(stored, span)]
    readings = sum(file.rows for file in {file for file, _ in parts})
    at_most = sum(min(file.rows, len(ticks.starting_in(span)) + 1) for file, span in parts)
    if not is_too_sparse(at_most * width, _BYTES_PER_TREE_CELL, readings):
        return
    found = sum(_occupied_ticks(snapshot.folder, ticks, file, span) for file, span in parts)
    if is_too_sparse(found * width, _BYTES_PER_TREE_CELL, readings):
        raise TooSparse(
            f"This needs trees of {width:,} series at {found:,} ticks, nearly all empty: "
            f"{measure!r} has at most {readings:,} readings there. Use accuracy='exact', which is "
            "quicker here, or select less time."
        )


@lru_cache(maxsize=1024)
def _occupied_ticks(folder: Folder, ticks: Grid, file: DataFile, span: Span) -> int:
    return len(pc.unique(ticks.index(read_chunk(folder, file, span).time)))


def stored_accuracy(snapshot: Snapshot, measure: str, span: Span, *, plain: bool = False) -> int:
    """The highest k that all synopses in the span serve, and that drops anything."""
    files = overlapping(snapshot.files_of("synopses", measure), span)
    files = [file for file in files if file.path and not (plain and file.variant == Form.OFFSETS)]
    whole_tree = max(1, len(snapshot.measures[measure].members) - 1)
    if not files or (plain and all(file.variant == Form.ROUNDED for file in files)):
        return snapshot.schema.stored_accuracy(int(snapshot.in_use.sum()))
    return min(file.accuracy or whole_tree for file in files)


def _by_density(
    snapshot: Snapshot, serving: list[tuple[Cuboid, dict[str, np.ndarray]]], measure: str
) -> list[tuple[Cuboid, FromCuboid]]:
    """The cuboids that serve a measure, the one with the fewest states for its time first."""
    found = []
    for cuboid, group_of in (each for each in serving if measure in each[1]):
        files = tuple(cuboid.states_of(snapshot, measure))
        shape = cuboid.windows, group_of[measure], snapshot.seam
        whole = FromCuboid(ALWAYS, files, cuboid.table.name, *shape)
        covered = cuboid.view.selection.span & snapshot.extent(measure)
        density = sum(file.rows for file in files) / max(1, covered.stop - covered.start)
        found.append(((density, -cuboid.windows.grid.step.nominal), cuboid, whole))
    return [(cuboid, whole) for _, cuboid, whole in sorted(found, key=lambda item: item[0])]


def _unless_expired(
    snapshot: Snapshot,
    measure: str,
    source: StateSource,
    spans: list[Span],
    readable_from: int,
    damaged: Sequence[DataFile],
) -> list[StateSource]:
    found = [source.within(span) for span in clip(spans, Span(readable_from, FOREVER))]
    for span in clip(spans, Span(-FOREVER, readable_from)):
        ticks = snapshot.schema.ticks.widen(span)
        files = overlapping(snapshot.files_of("synopses", measure), ticks)
        if any(_may_have_ticks(snapshot, file, ticks) for file in files):
            message = _expiry_message(snapshot, measure, span)
            for file in overlapping(damaged, span)[:1]:
                message = (
                    f"The file {snapshot.folder.address(file.path)} is missing or damaged, and the "
                    f"readings of {measure!r} behind it have expired. Restore it from a backup, or "
                    f"select from {describe_time(snapshot.schema.zone, span.stop)} on."
                )
            found.append(Expired(span, (), message))
    return found


def _may_have_ticks(snapshot: Snapshot, file: DataFile, span: Span) -> bool:
    try:
        return has_ticks_in(snapshot.folder, file, span)
    except DamagedFile:
        return True


def _expiry_message(snapshot: Snapshot, measure: str, span: Span) -> str:
    since = describe_time(snapshot.schema.zone, snapshot.expired_before)
    tables = ", ".join(repr(name) for name in snapshot.tables)
    return (
        f"This needs readings of {measure!r} from before {since}, which have expired "
        f"(keep_raw='{snapshot.schema.keep_raw}'). For that time, synopses still serve mean, sum "
        f"and count of whole, unfiltered ticks at accuracy 1 to "
        f"{stored_accuracy(snapshot, measure, span)}"
        + (f", and the tables {tables} keep their cells" if tables else "")
        + f". Use such an accuracy, or select from {since} on."
    )
