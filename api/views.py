"""Views: slices of a cube at some level, window and accuracy."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

import streamcube.anomalies
import streamcube.correlations
import streamcube.lags
import streamcube.mining.miners.anomalies
import streamcube.mining.miners.changes
import streamcube.mining.miners.cooccur
import streamcube.mining.miners.correlate
import streamcube.mining.miners.lags  # noqa: F401
from streamcube.cluster.engine import to_frame
from streamcube.cluster.user_warnings import warn
from streamcube.cube.arguments import KEPT, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.spec import EventsSpec
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.views.coefficients import CoefficientsSpec
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.transforms.compact import Compact
from streamcube.cube.views.transforms.diff import Diff
from streamcube.cube.views.transforms.fill import Fill
from streamcube.events import events_of
from streamcube.mining.anomalies.spec import AnomalySpec, ChangesSpec
from streamcube.mining.correlation.spec import CorrelationSpec
from streamcube.mining.lag.spec import LagSpec
from streamcube.queries import Query, add_step, collect

if TYPE_CHECKING:
    import xarray as xr


class View(Query[ViewSpec], spec=ViewSpec):
    """Cells of a cube. Each method returns a new view or query, and computes nothing."""

    def to_pandas(self, *, empty: bool = False) -> pd.DataFrame:
        """A row per cell that has a reading; with `empty`, also the others, as NaN."""
        return to_frame(self.to_arrow(empty=empty))

    def to_arrow(self, *, empty: bool = False) -> pa.Table:
        """The rows of `to_pandas`, with null for NaN."""
        return self._backend.call(collect, self._recipe, bool(empty))

    def plot(self) -> Any:
        """Lines, or a heat map of many series. Gives Matplotlib axes, or a list of several."""
        from streamcube.plots.views import plot_cells

        return plot_cells(self.to_pandas(empty=True), self._units())

    def to_xarray(self, *, chunks: Any = None) -> "xr.Dataset":
        """A variable per measure, over time and series, and listed windows and accuracies.

        Args:
            chunks: "auto", a number of times, or a dict by dimension, for lazy Dask arrays.
                They show the cube as it is now, whenever they are computed.
        """
        return self._backend.dataset(self._recipe, chunks)


class Coefficients(Query[CoefficientsSpec], spec=CoefficientsSpec):
    """Rows of `time, measure, rank, left_region, right_region, value, mean`: each tick's top k."""

    def plot(self) -> Any:
        """Coefficients against time, with the weightiest nodes named. Gives Matplotlib axes."""
        from streamcube.plots.views import plot_coefficients

        return plot_coefficients(self.to_pandas(), self._units())


@add_step(View, example={"rack": "r0"})
def sel(
    snapshot: Snapshot, spec: ViewSpec, /, time: Any = None, exclude: Any = None, **labels: Any
) -> ViewSpec:
    """Keep readings by time, and by any level, attribute or tag.

    Args:
        time: A slice with both ends included, or one period; "2024-03" is the whole month.
        exclude: A dict like `labels`. A series that matches any entry is left out.
        **labels: A label, a compiled pattern that matches whole labels, or a list of them.
    """
    selection = spec.selection.narrowed(snapshot, time, exclude, labels)
    return replace(spec, selection=selection)


@add_step(View, example={"min": 20})
def where(
    snapshot: Snapshot, spec: ViewSpec, /, min: float | None = None, max: float | None = None
) -> ViewSpec:
    """Keep readings within these values, both included, before anything is aggregated."""
    if any(isinstance(step, Diff) for step in spec.steps):
        warn(["where() filters readings, not their differences. Put it before diff()."])
    selection = spec.selection.bounded(min, max)
    return replace(spec, selection=selection)


@add_step(View, example={"by": "rack", "window": "5min"})
def rollup(
    snapshot: Snapshot,
    spec: ViewSpec,
    /,
    *,
    by: Any = KEPT,
    over: Any = KEPT,
    window: Any = KEPT,
    step: Any = KEPT,
    accuracy: Any = KEPT,
    max_error: float | None = KEPT,
    agg: str | None = KEPT,
    across: str | None = KEPT,
) -> ViewSpec:
    """Roll up or drill down. An omitted argument is kept, and None resets it.

    Args:
        by: A level, attribute or tag, a list of them, or [] for the total.
        over: In place of `by`: group by every label but these.
        window: A duration, "landmark", or a list of them. Setting it resets `step`.
        step: How far apart cells start; by default the window.
        accuracy: Coefficients per tick, "exact", or a list of them.
        max_error: Use the lowest accuracy whose guaranteed error is at most this.
        agg: mean, sum, count, min, max, std, var, first, last, median, or p95 and the like.
        across: Apply `agg` to each series first, and then this to the series of a group.
    """
    arguments = {
        "by": by,
        "over": over,
        "window": window,
        "step": step,
        "accuracy": accuracy,
        "max_error": max_error,
        "agg": agg,
        "across": across,
    }
    changes = {name: value for name, value in arguments.items() if value is not KEPT}
    return spec.rolled_up(snapshot.series, changes)


@add_step(View, example={})
def diff(
    snapshot: Snapshot, spec: ViewSpec, /, periods: int = 1, kind: str = "absolute"
) -> ViewSpec:
    """The change from `periods` cells earlier: absolute, percent (as a fraction) or log."""
    return spec.then(Diff(periods, kind))


@add_step(View, example={"limit": 2})
def fill(snapshot: Snapshot, spec: ViewSpec, /, limit: int) -> ViewSpec:
    """Fill gaps of at most `limit` cells linearly. Longer ones stay as they are."""
    return spec.then(Fill(limit))


@add_step(View, example={})
def compact(snapshot: Snapshot, spec: ViewSpec, /) -> ViewSpec:
    """Skip the times at which no series has a value, so that later steps count only others."""
    return spec.then(Compact())


@add_step(View, example={"k": 2})
def coefficients(snapshot: Snapshot, spec: ViewSpec, /, k: int) -> CoefficientsSpec:
    """The `k` largest differences between neighbouring regions, at each tick."""
    if spec.listed_windows:
        raise StreamCubeError("coefficients() needs one window, not a list of them.")
    k = whole_number("k", k, least=1)
    return CoefficientsSpec(spec, k)


@add_step(View, example={"length": 60})
def correlations(
    snapshot: Snapshot,
    spec: ViewSpec,
    /,
    length: Any = None,
    *,
    step: Any = None,
    threshold: float | None = None,
    alpha: float = 0.05,
    test: str = "fisher",
    fdr: bool = False,
    sign: str = "positive",
    basis: str = "auto",
    method: str = "pearson",
    min_overlap: int | None = None,
    of: Any = None,
    same: Any = None,
    top: int | None = None,
) -> CorrelationSpec:
    """Every pair of series whose r is significantly above the threshold, in each window.

    Args:
        length: Cells in a window, or a duration. None makes the whole selection one window.
        step: How far apart windows start; by default `length`.
        threshold: 0.9 by default; but `top` without a threshold just ranks.
        alpha: The level of the one-sided test.
        test: fisher; effective, which allows for drift; or none, for r >= threshold.
        fdr: Hold each window's false discovery rate to `alpha`.
        sign: positive, negative or both.
        basis: auto, pca, haar, dft or raw. It changes speed, never results.
        method: pearson, spearman or cosine.
        min_overlap: The cells a pair must share; half of `length`, and at least 4.
        of: Only the pairs of this series, given by name or as a dict of labels.
        same: Only pairs that share this label.
        top: Only each series' strongest partners.
    """
    return CorrelationSpec.checked(
        snapshot,
        spec,
        length,
        step=step,
        threshold=threshold,
        alpha=alpha,
        test=test,
        fdr=fdr,
        sign=sign,
        basis=basis,
        method=method,
        min_overlap=min_overlap,
        of=of,
        same=same,
        top=top,
    )


@add_step(View, example={"length": 60, "max_lag": 5, "threshold": 0.8})
def lag_correlations(
    snapshot: Snapshot,
    spec: ViewSpec,
    /,
    length: Any = None,
    *,
    max_lag: Any,
    threshold: float | None = None,
    min_lag: Any = 0,
    step: Any = 1,
    sign: str = "both",
    shape: str | None = None,
    method: str = "pearson",
    min_overlap: int | None = None,
    of: Any = None,
    same: Any = None,
    top: int | None = None,
) -> LagSpec:
    """Which series follows which, by how long, and from when to when: a row per episode.

    Args:
        length: A window holds `length + max_lag` cells. None makes the whole selection one.
        max_lag: The longest lag. Like `length`, `min_lag` and `step`, cells or a duration.
        threshold: The least strength of r at a window's best lag. Only `top` can do without.
        min_lag: The shortest lag.
        step: How far apart windows start.
        sign: positive, negative or both.
        shape: lcs or seglcs, to look only where the trends are alike. It can miss episodes.
        method: pearson or spearman.
        min_overlap: The cells a pair must share; half of `length`, and at least 4.
        of: Only the pairs of this series, given by name or as a dict of labels.
        same: Only pairs that share this label.
        top: Only each series' strongest partners in each window.
    """
    return LagSpec.checked(
        snapshot,
        spec,
        length,
        max_lag=max_lag,
        threshold=threshold,
        min_lag=min_lag,
        step=step,
        shape=shape,
        method=method,
        sign=sign,
        min_overlap=min_overlap,
        of=of,
        same=same,
        top=top,
    )


@add_step(View, example={})
def anomalies(snapshot: Snapshot, spec: ViewSpec, /, *, method: str = "history") -> AnomalySpec:
    """What was unusual, where and when: a row per episode.

    Args:
        method: history, for a region that departs from its own past; peers, for the CHAOS
            paper's test of each tick; or health, for a series that is silent, stuck, spiking
            or unlike its peers.
    """
    return AnomalySpec.checked(spec, method)


@add_step(View, example={"during": "2024-01-01 04"})
def changes(
    snapshot: Snapshot, spec: ViewSpec, /, during: Any, *, before: Any = None
) -> ChangesSpec:
    """The series that moved during an incident, most changed first.

    Args:
        during: A time slice, as for `sel`.
        before: The time to compare with, which may lie anywhere. By default, all that is ahead
            of `during`.
    """
    return ChangesSpec.checked(snapshot, spec, during, before)


@add_step(Coefficients, planning=True, example={"stream": "region", "item": "measure"})
def events(session: Session, spec: CoefficientsSpec, /, *, stream: str, item: str) -> EventsSpec:
    """An event log with an event for each coefficient, or for each region that it compares.

    `stream` and `item` are each a column, such as "measure"; "region", for the names on both
    sides; or a level or tag, for that label of the region.
    """
    return events_of(session, spec, stream, item)
