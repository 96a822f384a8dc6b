"""Leaves ended series out of the plans of schedules and rules, so that a run costs what is alive.

Such a plan has the series with a reading from some time on, and is right for the cells from then
on. It also has a few *samples* of the others, so that its rows have the same columns.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.store.cache import DECODED, identity
from streamcube.cube.store.chunks import read_chunk
from streamcube.cube.store.files import DamagedFile, DataFile, overlapping
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.parts import read_part
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import FOREVER, Span
from streamcube.cube.views import cuboids
from streamcube.cube.views.groups import Over
from streamcube.cube.views.pipeline import Pipeline
from streamcube.cube.views.spec import Rollup, ViewSpec
from streamcube.cube.views.stages import Scan
from streamcube.cube.views.transforms import Transform

LEAST_SERIES = 20_000
"""Fewer are quick to plan for, ended or not."""
_MOST_READINGS_PER_SERIES = 256
"""To look through more takes longer than to plan for all."""
_MOST_SHARE_PRESENT = 7 / 8


def with_samples(snapshot: Snapshot, view: ViewSpec) -> Snapshot | None:
    """With only the samples of a pinned view's series. None if it is to be planned for all."""
    if not snapshot.is_settled or snapshot.present or len(snapshot.series) < LEAST_SERIES:
        return None
    if _needs_all_series(snapshot, view):
        return None
    selected = view.selection.series_in(snapshot)
    if np.count_nonzero(selected) < LEAST_SERIES:
        return None
    return replace(snapshot, present=snapshot.series.subset(_samples(snapshot, selected)))


def since(snapshot: Snapshot, view: ViewSpec, time: int) -> Snapshot:
    """Adds the series with readings from `time` on to the samples; or all, if that saves little."""
    assert snapshot.present is not None
    whole, span = replace(snapshot, present=None), Span(time, FOREVER)
    names = view.selection.measures_in(snapshot)
    chunks = [
        file for name in names for file in overlapping(snapshot.stored("readings", name), span)
    ]
    streams = sum(len(snapshot.measures[name].members) for name in names)
    is_long = sum(file.rows for file in chunks) > _MOST_READINGS_PER_SERIES * streams
    if is_long or time < snapshot.expired_before:
        return whole
    is_present = np.zeros(len(snapshot.series), bool)
    is_present[snapshot.present.ids] = True
    try:
        for file in chunks:
            series, last = _last_times(snapshot.folder, file)
            is_present[series[last >= time]] = True
        for series in _standing_for_groups(snapshot, names, time):
            is_present[series] = True
    except DamagedFile:  # whatever needs it will report it
        return whole
    for name in names if snapshot.tail.parts else ():
        readings, _ = snapshot.tail.of(snapshot.measures[name].id)
        is_present[readings.series[readings.time >= time]] = True
    ids = np.flatnonzero(is_present).astype(np.int32)
    if len(ids) > _MOST_SHARE_PRESENT * len(is_present):
        return whole
    return replace(snapshot, present=snapshot.series.subset(ids))


def keeps_series_apart(view: ViewSpec) -> bool:
    """If so, a plan is right at all times for the series that it has."""
    return not any(map(_regroups, view.steps))


def suffices(view: ViewSpec, pipeline: Pipeline) -> bool:
    """Whether no cell depends on a series that ended before the readings behind it."""
    for feed in pipeline.feeds.values():
        if feed.is_indivisible:
            return False
        for node in feed.nodes():
            # A group's earlier cells hold series that have ended since.
            is_apart = isinstance(node, Scan) and node.view.base.first_by is None
            if getattr(node, "search", None) and not (is_apart or keeps_series_apart(view)):
                return False
    return True


def found_in(
    view: ViewSpec, pipeline: Pipeline, sought: pa.Array, rows: pa.Table, start: int, count: int
) -> pa.Array:
    """Those series whose last `count` cells are in `rows`, of a plan that is right from `start`."""
    if keeps_series_apart(view):
        names = pipeline.groups.names
        return names.filter(pc.is_in(names, sought))
    is_right = pc.greater_equal(rows["time"].cast(pa.int64()), start)
    found = pc.value_counts(rows["series"].filter(is_right))
    is_whole = pc.equal(found.field("counts"), count * len(pipeline.feeds))
    return found.field("values").filter(is_whole)


def seeks_neighbours(pipeline: Pipeline) -> bool:
    nodes = (node for feed in pipeline.feeds.values() for node in feed.nodes())
    return any(getattr(node, "search", None) for node in nodes)


def _needs_all_series(snapshot: Snapshot, view: ViewSpec) -> bool:
    """For trees, rankings and formulas, or to tell how groups are named, matched and nested."""
    if view.has_error or view.is_indivisible or view.operands or len(view.variants()) > 1:
        return True
    if view.formula is not None or any(each.formula is not None for each in view.meanings):
        return True
    groupings = [step.by for step in view.steps if isinstance(step, Rollup) and step.by is not None]
    levels = set(snapshot.schema.levels)
    shows_attributes = any(isinstance(by, Over) or levels <= set(by) for by in groupings) or any(
        isinstance(step, Transform) and step.merges_label for step in view.steps
    )
    return len(groupings) > 1 or bool(snapshot.schema.attributes and shows_attributes)


def _regroups(step: object) -> bool:
    if isinstance(step, Rollup):
        return step.by is not None
    return isinstance(step, Transform) and bool(step.merges_label)


def _samples(snapshot: Snapshot, selected: np.ndarray) -> np.ndarray:
    """One for each set of tags' names, and one that lacks each attribute. The newest are taken."""
    series, (sets, set_of) = snapshot.series, snapshot.series.tag_sets
    newest = np.full(len(sets), -1, np.int32)
    np.maximum.at(newest, set_of[selected], np.arange(len(series), dtype=np.int32)[selected])
    found: list[np.ndarray] = [newest[newest >= 0]]
    for name in series.schema.attributes:
        lacks = np.asarray(pc.equal(series.labels[name].fill_null(""), ""))
        found.append(np.flatnonzero(lacks & selected)[-1:])
    return np.unique(np.concatenate(found)).astype(np.int32)


def _last_times(folder: Folder, file: DataFile) -> tuple[np.ndarray, np.ndarray]:
    """A chunk's series, and the time of each one's last reading."""

    def read() -> tuple[np.ndarray, np.ndarray]:
        readings = read_chunk(folder, file)
        is_last = np.diff(readings.series, append=-1) != 0
        return readings.series[is_last], readings.time[is_last]

    return DECODED.value(("last", identity(folder, file)), read, lambda both: 12 * len(both[0]))


def _standing_for_groups(snapshot: Snapshot, names: list[str], time: int) -> Iterator[np.ndarray]:
    """A cuboid files a group's states under one of its series, which may have ended."""
    for table in snapshot.tables.values():
        for cuboid in cuboids.of(snapshot, table):
            span = Span(cuboid.windows.pane_floor(time), FOREVER)
            for name in names if cuboid.view.base.first_by is not None else ():
                for file in overlapping(cuboid.states_of(snapshot, name), span):
                    key = "standing", identity(snapshot.folder, file), span & file.span
                    read = partial(_series_in, snapshot.folder, file, span)
                    yield DECODED.value(key, read, lambda ids: ids.nbytes)


def _series_in(folder: Folder, file: DataFile, span: Span) -> np.ndarray:
    return np.unique(read_part(folder, file, span, "series")["series"].to_numpy())
