"""Pictures of correlated pairs. Large results are cut down to what a figure can show."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from streamcube.plots.axes import given_or_new, label_times, shortened
from streamcube.reduction.hierarchy import natural_key

_MOST_LINES = 40
_R_COLOURS: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}


def plot_pairs(pairs: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = _axes(ax, pairs)
    if pairs.empty:
        return _nothing(ax, "No correlated pairs")
    if pairs["start_time"].nunique() == 1:
        return _matrix(pairs, ax)
    weights = pairs["r"].abs().groupby([pairs["a"], pairs["b"]], sort=False).sum()
    shown = pairs.merge(weights.nlargest(_MOST_LINES).index.to_frame(index=False))
    _timeline(ax, shown["start_time"], shown["a"] + " ~ " + shown["b"], shown["r"], "r", _R_COLOURS)
    ax.set_title(_title("Correlated pairs", len(weights), "most lasting"))
    return ax


def plot_groups(groups: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = _axes(ax, groups)
    if groups.empty:
        return _nothing(ax, "No correlated groups")
    members = groups.assign(size=groups["members"].map(len)).explode("members")
    weights = members.groupby("members", sort=False)["size"].sum()
    shown = members[members["members"].isin(weights.nlargest(_MOST_LINES).index)]
    _timeline(ax, shown["start_time"], shown["members"], shown["size"], "series in its group", {})
    ax.set_title(_title("Series in correlated groups", len(weights), "most connected"))
    return ax


def plot_transitions(transitions: pd.DataFrame, ax: Axes | None) -> Axes:
    ax = _axes(ax, transitions)
    if transitions.empty:
        return _nothing(ax, "No pairs appear or vanish")
    for change, direction, colour in (("appeared", 1, "C0"), ("vanished", -1, "C3")):
        counts = transitions.loc[transitions["change"] == change, "start_time"].value_counts()
        times = counts.index.tz_localize(None)
        ax.vlines(times, 0, direction * counts.to_numpy(), colour, label=change, linewidth=2)
    ax.set(ylabel="pairs", title="Pairs that appear and vanish")
    ax.legend()
    _label_times(ax)
    return ax


def _axes(ax: Axes | None, rows: pd.DataFrame) -> Axes:
    return given_or_new(ax, 9, 7 if len(rows) else 1)


def _nothing(ax: Axes, title: str) -> Axes:
    ax.set_title(title)
    ax.set_axis_off()
    return ax


def _title(subject: str, count: int, which: str) -> str:
    return subject if count <= _MOST_LINES else f"{subject}: the {_MOST_LINES} {which} of {count:,}"


def _matrix(pairs: pd.DataFrame, ax: Axes) -> Axes:
    strongest_first = pairs.sort_values("r", key=np.abs, ascending=False, kind="stable")
    linked = pd.unique(strongest_first[["a", "b"]].to_numpy().ravel())
    names = pd.Index(sorted(linked[:_MOST_LINES], key=natural_key))
    shown = pairs[pairs["a"].isin(names) & pairs["b"].isin(names)]
    a, b = names.get_indexer(shown["a"]), names.get_indexer(shown["b"])
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[a, b] = matrix[b, a] = shown["r"]
    ax.figure.colorbar(ax.imshow(matrix, **_R_COLOURS), ax=ax, label="r")
    ax.set_xticks(
        range(len(names)), shortened(names), rotation=90, fontsize="small", parse_math=False
    )
    ax.set_yticks(range(len(names)), shortened(names), fontsize="small", parse_math=False)
    ax.set_title(_title("Correlated series", len(linked), "most strongly linked"))
    return ax


def _timeline(
    ax: Axes,
    times: pd.Series,
    names: pd.Series,
    values: pd.Series,
    label: str,
    colours: dict[str, Any],
) -> None:
    lines = pd.Index(sorted(names.unique(), key=natural_key))
    marks = ax.scatter(
        times.dt.tz_localize(None), lines.get_indexer(names), 16, values, marker="s", **colours
    )
    ax.figure.colorbar(marks, ax=ax, label=label)
    ax.set_yticks(range(len(lines)), shortened(lines), fontsize="small", parse_math=False)
    ax.set_ylim(len(lines) - 0.5, -0.5)
    _label_times(ax)


def _label_times(ax: Axes) -> None:
    label_times(ax, "UTC")  # the times were made naive
    ax.set_xlabel("start of window")
