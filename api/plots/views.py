"""Pictures of views and of their coefficients."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, ScalarFormatter

from streamcube.cube.errors import StreamCubeError
from streamcube.plots.axes import (
    add_legend,
    colour_range,
    given_or_new,
    label_rows,
    label_times,
    shortened,
)

_MOST_LINES = 10
_MOST_NAMED_ROWS = 16
_MOST_BARS = 40


def plot_cells(cells: pd.DataFrame, units: Mapping[str, str]) -> Any:
    """`cells` must include the empty ones, so that gaps show as gaps."""
    by = [name for name in ("measure", "window", "accuracy") if name in cells]
    panels = _panels(cells, by, units)
    for axes, own in panels:
        _draw(axes, own, bars=cells["time"].nunique() == 1)
    return _one_or_all(panels)


def plot_coefficients(rows: pd.DataFrame, units: Mapping[str, str]) -> Any:
    """The nodes that weigh most get a colour each."""
    panels = _panels(rows, ["measure"], units)
    for axes, own in panels:
        node = own["left_region"].map(_region) + " against " + own["right_region"].map(_region)
        heaviest = own["value"].pow(2).groupby(node).sum().nlargest(6).index
        others = own[~node.isin(heaviest)]
        axes.plot(others["time"], others["value"], ".", color="0.8", markersize=2)
        for name in heaviest:
            chosen = own[node == name]
            axes.plot(chosen["time"], chosen["value"], ".", markersize=3, label=name)
        axes.set_ylabel("coefficient")
        _heighten(axes, 1.2)
        _add_legend(axes, anchor=(0, -0.15))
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
        axes = given_or_new(None, 10, 3.8)
        _draw_bars(axes, rows[numbers].set_index(names))
        return axes
    cells = (
        rows[numbers]
        .assign(_time=rows[times[0]], _series=names)
        .dropna(subset="_time")
        .sort_values("_time")
    )
    cells = cells.melt(["_time", "_series"], var_name="_measure", value_name="_value")
    panels = _panels(cells.rename(columns=lambda name: name[1:]), ["measure"], {})
    for axes, own in panels:
        own = own.assign(series=own["series"].replace("", "all"))
        _draw(axes, own, bars=len(own) == own["series"].nunique() and cells["_time"].nunique() == 1)
    return _one_or_all(panels)


def _panels(
    rows: pd.DataFrame, by: list[str], units: Mapping[str, str]
) -> list[tuple[Axes, pd.DataFrame]]:
    if rows.empty:
        raise StreamCubeError("There is nothing to plot: the result has no rows. Select more.")
    groups = list(rows.groupby(by, sort=False))
    longest = max(map(len, shortened(rows["series"].unique()))) if "series" in rows else 0
    width = 10 + max(0, longest - 24) / 8  # names stand on both sides
    size, is_over_time = (width, 1 + 2.8 * len(groups)), bool(rows["time"].nunique() > 1)
    _, grid = plt.subplots(
        len(groups), sharex=is_over_time, squeeze=False, figsize=size, layout="constrained"
    )
    for axes, (keys, _) in zip(grid[:, 0], groups, strict=True):
        parts = [f"{name} {_shown(key)}" for name, key in zip(by[1:], keys[1:], strict=True)]
        measure = f"{keys[0]} ({units[keys[0]]})" if keys[0] in units else keys[0]
        axes.set_title(", ".join([measure, *parts]), loc="left", parse_math=False)
        label_times(axes, rows["time"].dt.tz)
    return [(axes, own) for axes, (_, own) in zip(grid[:, 0], groups, strict=True)]


def _draw(axes: Axes, cells: pd.DataFrame, *, bars: bool) -> None:
    """Cells that are all at one time get `bars`, since a line needs two."""
    if bars:
        _draw_bars(axes, cells.set_index("series")[["value"]], cells.get("error"))
        axes.set_xlabel(f"at {cells['time'].iloc[0]}")
    elif cells["series"].nunique() <= _MOST_LINES:
        _draw_lines(axes, cells)
    else:
        _draw_heat_map(axes, cells)


def _draw_bars(axes: Axes, rows: pd.DataFrame, errors: pd.Series | None = None) -> None:
    """A bar for each column of the first rows, which are named by their index."""
    shown = rows.head(_MOST_BARS).astype(float)
    places, each = np.arange(len(shown)), 0.8 / len(rows.columns)
    reach = None if errors is None else errors.head(_MOST_BARS).fillna(0)
    for turn, (name, values) in enumerate(shown.items()):
        axes.barh(places - 0.4 + each * (turn + 0.5), values, each, xerr=reach, label=str(name))
    axes.xaxis.set_major_locator(AutoLocator())
    axes.xaxis.set_major_formatter(ScalarFormatter())
    label_rows(axes, shown.index)
    _heighten(axes, max(0, 0.18 * len(shown) - 2.8))
    if len(shown) < len(rows):
        axes.set_title(f"The first {len(shown)} of {len(rows):,}", loc="right")
    if list(rows.columns) != ["value"]:
        _add_legend(axes)


def _heighten(axes: Axes, inches: float) -> None:
    figure = axes.figure.figure
    figure.set_figheight(figure.get_figheight() + inches)


def _draw_lines(axes: Axes, cells: pd.DataFrame) -> None:
    for name, own in cells.groupby("series", sort=False):
        (name,) = shortened([str(name) or "(none)"])  # a legend skips a line that has no name
        # Markers keep a cell between two gaps visible.
        (line,) = axes.plot(own["time"], own["value"], ".-", markersize=2, linewidth=1, label=name)
        if "error" in own:
            low, high = own["value"] - own["error"], own["value"] + own["error"]
            axes.fill_between(
                own["time"], low, high, color=line.get_color(), alpha=0.2, linewidth=0
            )
    _add_legend(axes)


def _draw_heat_map(axes: Axes, cells: pd.DataFrame) -> None:
    row, names = pd.factorize(cells["series"])
    column, times = pd.factorize(cells["time"], sort=True, use_na_sentinel=False)
    values = np.full((len(names), len(times)), np.nan)
    values[row, column] = cells["value"].astype(float)
    low, high = colour_range(values)
    mesh = axes.pcolormesh(
        times, range(len(names)), values, vmin=low, vmax=high, shading="nearest", rasterized=True
    )
    label_rows(axes, names, most=_MOST_NAMED_ROWS)
    axes.figure.colorbar(mesh, ax=axes, extend="both", pad=0.01)


def _add_legend(axes: Axes, anchor: tuple[float, float] = (1, 1)) -> None:
    add_legend(axes, bbox_to_anchor=anchor, fontsize="small", markerscale=2)


def _region(children: list[str]) -> str:
    return children[0] if len(children) == 1 else f"{children[0]} to {children[-1]}"


def _shown(key: object) -> str:
    return "exact" if key == np.inf else f"{key:g}" if isinstance(key, float) else str(key)


def _one_or_all(panels: list[tuple[Axes, pd.DataFrame]]) -> Any:
    return panels[0][0] if len(panels) == 1 else [axes for axes, _ in panels]
