"""Pictures of views and of their coefficients."""

from typing import Any

import matplotlib.dates as dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from streamcube.cube.errors import StreamCubeError

_MOST_LINES = 10
_MOST_NAMED_ROWS = 30


def plot_cells(cells: pd.DataFrame) -> Any:
    """`cells` must include the empty ones, so that gaps show as gaps."""
    panels = _panels(cells, [name for name in ("measure", "window", "accuracy") if name in cells])
    for axes, own in panels:
        names = own["series"].unique()
        if len(names) <= _MOST_LINES:
            _draw_lines(axes, own)
        else:
            _draw_heat_map(axes, own, names)
    return _one_or_all(panels)


def plot_coefficients(rows: pd.DataFrame) -> Any:
    """The nodes that weigh most get a colour each."""
    panels = _panels(rows, ["measure"])
    for axes, own in panels:
        node = own["left_region"].map(_region) + " against " + own["right_region"].map(_region)
        heaviest = own["value"].pow(2).groupby(node).sum().nlargest(6).index
        others = own[~node.isin(heaviest)]
        axes.plot(others["time"], others["value"], ".", color="0.8", markersize=2)
        for name in heaviest:
            chosen = own[node == name]
            axes.plot(chosen["time"], chosen["value"], ".", markersize=3, label=name)
        axes.set_ylabel("coefficient")
        _add_legend(axes)
    return _one_or_all(panels)


def plot_table(rows: pd.DataFrame) -> Any:
    """Text columns name the lines, or the bars."""
    numbers, times = (
        list(rows.select_dtypes(kinds)) for kinds in ("number", ["datetime", "datetimetz"])
    )
    if rows.empty or not numbers:
        raise StreamCubeError(
            "There is nothing to plot: the result needs rows, and a number in each."
        )
    labels = rows.select_dtypes("string").fillna("")
    names = labels.agg("/".join, axis=1) if len(labels.columns) else pd.Series("", rows.index)
    if not times:
        return rows[numbers].set_index(names).plot.barh()
    cells = rows[numbers].assign(_time=rows[times[0]], _series=names).sort_values("_time")
    cells = cells.melt(["_time", "_series"], var_name="_measure", value_name="_value")
    panels = _panels(cells.rename(columns=lambda name: name[1:]), ["measure"])
    for axes, own in panels:
        _draw_lines(axes, own.assign(series=own["series"].replace("", "all")))
    return _one_or_all(panels)


def _panels(rows: pd.DataFrame, by: list[str]) -> list[tuple[Axes, pd.DataFrame]]:
    if rows.empty:
        raise StreamCubeError("There is nothing to plot: the result has no rows. Select more.")
    groups = list(rows.groupby(by, sort=False))
    size = (10, 1 + 2.8 * len(groups))
    _, grid = plt.subplots(
        len(groups), sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    locator = dates.AutoDateLocator(tz=(zone := rows["time"].dt.tz))
    for axes, (keys, _) in zip(grid[:, 0], groups, strict=True):
        parts = [f"{name} {_shown(key)}" for name, key in zip(by[1:], keys[1:], strict=True)]
        axes.set_title(", ".join([keys[0], *parts]), loc="left", parse_math=False)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
    return [(axes, own) for axes, (_, own) in zip(grid[:, 0], groups, strict=True)]


def _draw_lines(axes: Axes, cells: pd.DataFrame) -> None:
    for name, own in cells.groupby("series", sort=False):
        # Markers keep a cell between two gaps visible.
        (line,) = axes.plot(own["time"], own["value"], ".-", markersize=2, linewidth=1, label=name)
        if "error" in own:
            low, high = own["value"] - own["error"], own["value"] + own["error"]
            axes.fill_between(
                own["time"], low, high, color=line.get_color(), alpha=0.2, linewidth=0
            )
    _add_legend(axes)


def _draw_heat_map(axes: Axes, cells: pd.DataFrame, names: Any) -> None:
    values = cells["value"].to_numpy().reshape(-1, len(names)).T
    low, high = _bulk(values[np.isfinite(values)])
    times, rows = cells["time"].iloc[:: len(names)], np.arange(len(names))
    mesh = axes.pcolormesh(
        times, rows, values, vmin=low, vmax=high, shading="nearest", rasterized=True
    )
    named = rows[:: -(-len(names) // _MOST_NAMED_ROWS)]
    axes.set_yticks(named, [names[row] for row in named], fontsize="x-small", parse_math=False)
    axes.invert_yaxis()
    axes.figure.colorbar(mesh, ax=axes, extend="both", pad=0.01)


def _bulk(values: np.ndarray) -> tuple[float, float]:
    """The range for colours, without outliers: one broken sensor would wash out all the others."""
    if not len(values):
        return 0, 1
    least, low, high, most = np.percentile(values, [0, 25, 75, 100])
    reach = 3 * (high - low) or np.inf
    return max(least, low - reach), min(most, high + reach)


def _add_legend(axes: Axes) -> None:
    legend = axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)


def _region(children: list[str]) -> str:
    return children[0] if len(children) == 1 else f"{children[0]} to {children[-1]}"


def _shown(key: object) -> str:
    return "exact" if key == np.inf else f"{key:g}" if isinstance(key, float) else str(key)


def _one_or_all(panels: list[tuple[Axes, pd.DataFrame]]) -> Any:
    return panels[0][0] if len(panels) == 1 else [axes for axes, _ in panels]
