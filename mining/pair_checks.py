"""Checks that both pair miners make of their arguments."""

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.views import planner
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.options import PairOptions
from streamcube.mining.series import MinedSeries


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise StreamCubeError(
            f"threshold must be from 0 to 1, not {threshold!r}. "
            "For series that move in opposite ways, use sign='negative'."
        )


def check_labels(snapshot: Snapshot, view: ViewSpec, options: PairOptions) -> None:
    """`of` must name one of the view's series, and `same` its labels."""
    if options.of is not None or options.same:
        series = MinedSeries.of(snapshot, view, planner.outline(snapshot, view))
        series.classes(options.same)
        if options.of is not None:
            series.find(options.of)
