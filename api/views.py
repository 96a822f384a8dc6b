"""Views: slices of a cube at some level, window and accuracy."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from streamcube import events, findings  # noqa: F401 (every class that a step can give)
from streamcube.cluster.frames import to_frame
from streamcube.cube.arguments import KEPT, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.views import chaining
from streamcube.cube.views.aggregates import AGGREGATES
from streamcube.cube.views.coefficients import CoefficientsSpec
from streamcube.cube.views.profile import ProfileSpec
from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.transforms import TRANSFORMS, DeclaredStep
from streamcube.mining.declaration import MINERS
from streamcube.notebooks import query_html
from streamcube.queries import QUERY_CLASSES, Query, add_step, collect, preview
from streamcube.wide import wide_frame

if TYPE_CHECKING:
    import xarray as xr

    from streamcube.cube.views.transforms.compact import Compact
    from streamcube.cube.views.transforms.counters import Increase, Rate, WithRates
    from streamcube.cube.views.transforms.diff import Diff
    from streamcube.cube.views.transforms.during import During
    from streamcube.cube.views.transforms.fill import Fill
    from streamcube.cube.views.transforms.histogram import HistogramQuantile
    from streamcube.cube.views.transforms.rolling import Rolling
    from streamcube.cube.views.transforms.shift import Shift
    from streamcube.mining.miners import anomalies, causes, changes, correlate, lags
    from streamcube.queries import giving, giving_self, transforming


def sel(
    snapshot: Snapshot, spec: ViewSpec, /, time: Any = None, exclude: Any = None, **labels: Any
) -> ViewSpec:
    """Keep readings by time, and by any label. After a transform, time keeps cells.

    Args:
        time: A slice with both ends included, or one period; "2024-03" is the whole month. An end
            such as "now-6h" moves with the clock.
        exclude: A dict like `labels`. A series that matches any entry is left out.
        **labels: A label, a compiled pattern that matches whole labels, or a list of them.
    """
    return chaining.selected(snapshot, spec, time, exclude, labels)


def where(
    snapshot: Snapshot, spec: ViewSpec, /, min: float | None = None, max: float | None = None
) -> ViewSpec:
    """Keep values within these, both included: readings, or after a roll-up or transform cells."""
    return chaining.bounded(snapshot, spec, min, max)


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
    closed: str | None = KEPT,
    min_count: int | None = KEPT,
) -> ViewSpec:
    """Roll up or drill down. An omitted argument is kept, and None resets it.

    One that names `agg`, and makes an earlier window or grouping coarser, aggregates those cells.

    Args:
        by: A level, attribute or tag, a list of them, or [] for the total.
        over: In place of `by`: group by every label but these.
        window: A duration, "all", "landmark", or a list of them. Setting it resets `step`.
        step: How far apart cells start; by default the window.
        accuracy: Coefficients per tick, "exact", or a list of them.
        max_error: Use the lowest accuracy whose guaranteed error is at most this.
        agg: {aggregates}. Any other percentile is named like p95. The measure's kind sets the
            default.
        across: Apply `agg` to each series first, and then this to the series of a group.
        closed: "right" gives a cell the reading at its end, in place of that at its start.
        min_count: A cell with fewer readings is a gap.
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
        "closed": closed,
        "min_count": min_count,
    }
    given = {name: value for name, value in arguments.items() if value is not KEPT}
    return chaining.rolled_up(snapshot, spec, given)


def top(snapshot: Snapshot, spec: ViewSpec, /, n: int, agg: str = "mean") -> ViewSpec:
    """Keep the `n` series whose `agg` over the whole selection is highest, for each measure."""
    return chaining.ranked(snapshot, spec, n, agg, is_lowest=False)


def bottom(snapshot: Snapshot, spec: ViewSpec, /, n: int, agg: str = "mean") -> ViewSpec:
    """Keep the `n` series whose `agg` over the whole selection is lowest, for each measure."""
    return chaining.ranked(snapshot, spec, n, agg, is_lowest=True)


def profile(snapshot: Snapshot, spec: ViewSpec, /, parts: Any, agg: str = "mean") -> ProfileSpec:
    """A row for each series and part of the local calendar, such as each weekday and hour.

    Args:
        parts: One or more of year, quarter, month, week, dayofyear, day, weekday (Monday is 0),
            hour and minute.
        agg: It is applied to the readings, or after a roll-up or transform to the cells. The
            mean of angles is their circular mean.
    """
    return chaining.profiled(snapshot, spec, parts, agg)


def _arithmetic(operator: str, *, is_reflected: bool = False) -> Callable[..., ViewSpec]:
    def build(snapshot: Snapshot, spec: ViewSpec, /, other: float | ViewSpec) -> ViewSpec:
        return chaining.combined(snapshot, spec, operator, other, is_reflected=is_reflected)

    sides = ("other", "view") if is_reflected else ("view", "other")
    build.__doc__ = f"`{sides[0]} {operator} {sides[1]}`, with a number or another view."
    return build


_ARITHMETIC = {
    "add": _arithmetic("+"),
    "sub": _arithmetic("-"),
    "mul": _arithmetic("*"),
    "div": _arithmetic("/"),
    "rsub": _arithmetic("-", is_reflected=True),
    "rdiv": _arithmetic("/", is_reflected=True),
}


class Profile(Query[ProfileSpec], spec=ProfileSpec):
    """A row for each series and part of the local calendar."""

    def plot(self) -> Any:
        """Lines along one part; for more, a heat map of each series. Gives Matplotlib axes."""
        from streamcube.plots.profiles import plot_profile

        return plot_profile(self.to_pandas(), self._spec.parts, self._units())


def coefficients(snapshot: Snapshot, spec: ViewSpec, /, k: int) -> CoefficientsSpec:
    """The `k` largest differences between neighbouring regions, at each tick."""
    if spec.listed_windows:
        raise StreamCubeError("coefficients() needs one window, not a list of them.")
    return CoefficientsSpec(spec, whole_number("k", k, least=1))


class View(Query[ViewSpec], spec=ViewSpec):
    """Cells of a cube. Each method returns a new view or query, and computes nothing."""

    if TYPE_CHECKING:
        sel = giving_self(sel)
        where = giving_self(where)
        rollup = giving_self(rollup)
        diff = transforming(Diff)
        fill = transforming(Fill)
        compact = transforming(Compact)
        increase = transforming(Increase)
        rate = transforming(Rate)
        with_rates = transforming(WithRates)
        rolling = transforming(Rolling)
        shift = transforming(Shift)
        during = transforming(During)
        histogram_quantile = transforming(HistogramQuantile)
        top = giving_self(top)
        bottom = giving_self(bottom)
        profile = giving(Profile, profile)
        coefficients = giving(findings.Coefficients, coefficients)
        correlations = giving(findings.Correlations, correlate.correlations)
        lag_correlations = giving(findings.LagCorrelations, lags.lag_correlations)
        causes = giving(findings.Causes, causes.causes)
        changes = giving(findings.Changes, changes.changes)
        anomalies = giving(findings.Anomalies, anomalies.anomalies)

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the arithmetic to us

    def __add__(self, other: "View | float") -> "View":
        return self.add(other)

    def __sub__(self, other: "View | float") -> "View":
        return self.sub(other)

    def __mul__(self, other: "View | float") -> "View":
        return self.mul(other)

    def __truediv__(self, other: "View | float") -> "View":
        return self.div(other)

    def __rsub__(self, other: float) -> "View":
        return self.rsub(other)

    def __rtruediv__(self, other: float) -> "View":
        return self.rdiv(other)

    def __neg__(self) -> "View":
        return self.mul(-1)

    __radd__, __rmul__ = __add__, __mul__

    def to_pandas(self, *, empty: bool = False, wide: bool = False) -> pd.DataFrame:
        """A row per cell that has a reading.

        Args:
            empty: Also give the other cells, as NaN.
            wide: Give just the values, with a row per time and a column per series. Several
                measures, windows or accuracies add levels to the columns. `error` is left out.
        """
        rows, spec = self.to_arrow(empty=empty), self._spec
        if not wide:
            return to_frame(rows)
        listed: dict[str, Any] = {
            "measure": spec.selection.measures,
            "window": spec.listed_windows,
            "accuracy": spec.listed_accuracies,
        }
        return wide_frame(rows, listed)

    def to_arrow(self, *, empty: bool = False) -> pa.Table:
        """The rows of `to_pandas`, with null for NaN."""
        return self._backend.call(collect, self._recipe, bool(empty))

    def plot(self) -> Any:
        """Lines, or a heat map of many series. Gives Matplotlib axes, or a list of several."""
        from streamcube.plots.views import plot_cells

        return plot_cells(self.to_pandas(empty=True), self._units())

    def to_xarray(self, *, chunks: Any = None) -> "xr.Dataset":
        """A variable per measure, over time and series, and listed windows and accuracies.

        `time` is in UTC. The coordinate `local_time` is what the cube's clocks show.

        Args:
            chunks: "auto", a number of times, or a dict by dimension, for lazy Dask arrays.
                They show the cube as it is now, whenever they are computed.
        """
        return self._backend.dataset(self._recipe, chunks)

    def _repr_html_(self) -> str:
        rows: pd.DataFrame | str
        try:
            rows = to_frame(self._backend.call(preview, self._recipe))
        except Exception as error:  # showing a view must not fail, even in a user's own transform
            rows = str(error) or type(error).__name__
        return query_html(type(self), self.description, rows)


def add_declared_steps() -> None:
    """Make every transform and miner a method, and a step that recipes can name."""
    for name, transform in TRANSFORMS.items():
        add_step(View, name, example=transform.example)(_step_for(transform))
    for name, miner in MINERS.items():
        if miner.gives not in QUERY_CLASSES:
            members = {"__doc__": f"The rows of `{name}`."}
            type(name.title().replace("_", ""), (Query,), members, spec=miner.gives)
    for name, miner in MINERS.items():
        for source in miner.on:
            add_step(QUERY_CLASSES[source], name, example=miner.example)(miner.build)


def _step_for(transform: type[DeclaredStep]) -> Callable[..., ViewSpec]:
    def build(snapshot: Snapshot, spec: ViewSpec, /, **arguments: Any) -> ViewSpec:
        return chaining.transformed(snapshot, spec, transform(**arguments))

    snapshot, spec, _ = inspect.signature(build).parameters.values()
    parameters = [snapshot, spec, *inspect.signature(transform).parameters.values()]
    build.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    build.__doc__ = transform.__doc__
    return build


rollup.__doc__ = (rollup.__doc__ or "").format(aggregates=", ".join(AGGREGATES))
add_step(View, example={"rack": "r0"})(sel)
add_step(View, example={"min": 20})(where)
add_step(View, example={"by": "rack", "window": "5min"})(rollup)
add_step(View, example={"n": 3})(top)
add_step(View, example={"n": 3})(bottom)
add_step(View, example={"parts": "hour"})(profile)
for _name, _build in _ARITHMETIC.items():
    add_step(View, _name, example={"other": 4})(_build)
add_step(View, example={"k": 2})(coefficients)
add_declared_steps()
