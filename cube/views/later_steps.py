"""Adds a roll-up or a transform to a pipeline."""

from dataclasses import replace

import numpy as np

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.timeline.spans import hull
from streamcube.cube.timeline.windows import Windows, one_window
from streamcube.cube.views import lookback
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.cells import Axis
from streamcube.cube.views.feeds import Feed
from streamcube.cube.views.groups import Grouping, Groups, Over
from streamcube.cube.views.label_values import as_numbers
from streamcube.cube.views.lowering import named
from streamcube.cube.views.pipeline import Pipeline
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.sources import StateRequest
from streamcube.cube.views.spec import ALL, Meaning, Rollup
from streamcube.cube.views.stages import Regrouped, Transformed
from streamcube.cube.views.transforms import Transform
from streamcube.cube.views.windowing import Across, Windowing


def rolled_up(
    snapshot: Snapshot, pipeline: Pipeline, step: Rollup, whole: Windows | None = None
) -> Pipeline:
    """`whole` is the cell of `window="all"`, if that is settled already."""
    grid, same = pipeline.axis.grid, np.arange(len(pipeline.groups), dtype=np.int32)
    found, group_of = (
        (pipeline, same) if step.by is None else _regrouped(snapshot, pipeline, step.by)
    )
    if step.window == ALL and whole is None:
        whole = one_window(grid, hull(feed.covered() for feed in pipeline.feeds.values()))
    windows = whole if whole and step.window == ALL else step.windows(grid)
    feeds, meanings = dict[str, Feed](), {}
    for name, feed in pipeline.feeds.items():
        rollup, meanings[name] = named(step, pipeline.meanings[name])
        aggregate, then, search = rollup.aggregate, rollup.then_across, None
        aggregation = Aggregation(
            rollup.panes(grid), aggregate, same if then else group_of, same, feed.is_approximate
        )
        across = Across(then, group_of) if then else None
        if aggregate.shares or aggregate.needs_previous:
            search = lookback.among_cells(snapshot, pipeline, name, 2 if aggregate.shares else 1)
        feeds[name] = Regrouped(
            (feed,),
            len(found.members[name]),
            request=StateRequest(
                snapshot.folder, snapshot.schema, Selection(), aggregation, aggregation.accumulators
            ),
            windowing=Windowing(aggregation, windows, (), across, rollup.min_count),
            search=search,
        )
    axis = pipeline.axis if windows == Windows(grid, grid.step) else Axis(windows.grid)
    return replace(found, feeds=feeds, meanings=meanings, axis=axis)


def transformed(snapshot: Snapshot, pipeline: Pipeline, step: Transform) -> Pipeline:
    found, merging = pipeline, None
    if label := step.merges_label:
        column = snapshot.series.columns.get(label, label)
        if column not in pipeline.groups.labels.column_names:
            raise StreamCubeError(
                f"{step.name}() needs the label {label!r}, and this view has none. Keep it in "
                f"rollup(by=[..., {label!r}]), and select a measure that has it."
            )
        found, group_of = _regrouped(snapshot, pipeline, _without(label, pipeline.by))
        merging = group_of, as_numbers(pipeline.groups.labels[column].combine_chunks())
    feeds, meanings, count = dict[str, Feed](), {}, step.earlier_values
    for name, feed in pipeline.feeds.items():
        own = step.for_angles() if pipeline.meanings[name].kind == "angle" else step
        meanings[name] = pipeline.meanings[name] if own.keeps_kind else Meaning("")
        feeds[name] = Transformed(
            (feed,),
            len(found.members[name]),
            axis=pipeline.axis,
            transform=own,
            search=lookback.among_cells(snapshot, pipeline, name, count) if count else None,
            whole=feed if count else None,
            merging=merging,
        )
    return replace(found, feeds=feeds, meanings=meanings)


def _without(label: str, by: Grouping) -> Grouping:
    if isinstance(by, tuple):
        return tuple(name for name in by if name != label)
    return Over((*(by.labels if by else ()), label))


def _regrouped(snapshot: Snapshot, pipeline: Pipeline, by: Grouping) -> tuple[Pipeline, np.ndarray]:
    """The pipeline with other groups but the same feeds, and the new group of each old one."""
    finer, chosen = pipeline.groups, pipeline.groups.of_series >= 0
    groups, series = Groups.of(snapshot.series, chosen, by, snapshot.present), finer.selected
    if not groups.are_unions_of(finer, series):
        raise StreamCubeError(
            f"Cannot group by {groups.labels.column_names} after the view was grouped by "
            f"{finer.labels.column_names} and then transformed. Drill down before that step."
        )
    group_of = groups.from_finer(finer, series)
    members = {
        name: np.unique(group_of[own]).astype(np.int64) for name, own in pipeline.members.items()
    }
    return replace(pipeline, by=by, groups=groups, members=members), group_of
