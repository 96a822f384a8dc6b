"""Pictures of anomalies and changes."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from streamcube.mining.anomalies.episodes import KINDS
from streamcube.plots.axes import add_legend, empty_plot, given_or_new, label_rows, label_times

_MOST_ROWS = 30
_COLOURS = dict(zip(KINDS, ("C3", "C0", "C7", "C4", "C1", "C2"), strict=True))


def plot_episodes(rows: pd.DataFrame, ax: Axes | None) -> Axes:
    """Of many regions, those with the highest scores."""
    if rows.empty:
        return empty_plot(ax, "No anomalies")
    names = _names(rows, "region")
    strongest = rows["score"].groupby(names).max().nlargest(_MOST_ROWS).index
    ax = _axes(ax, list(strongest), names.nunique())
    rows = rows.assign(line=strongest.get_indexer(names))
    for kind, own in rows[rows["line"] >= 0].groupby("kind"):
        colour = _COLOURS[kind]
        ax.plot(own["start_time"], own["line"], "|", color=colour, ms=9, mew=2, label=kind)
        ax.hlines(own["line"], own["start_time"], own["end_time"], color=colour, linewidth=6)
    label_times(ax, rows["start_time"].dt.tz)
    add_legend(ax)
    return ax


def plot_changes(rows: pd.DataFrame, units: Mapping[str, str], ax: Axes | None) -> Axes:
    if rows.empty:
        return empty_plot(ax, "No series")
    top = rows.head(_MOST_ROWS)
    ax = _axes(ax, list(_names(rows, "series").head(_MOST_ROWS)), len(rows))
    bars = ax.barh(range(len(top)), top["score"])
    moves = [
        f" {_number(row.expected)} to {_number(row.value)} {units.get(row.measure, '')}".rstrip()
        for row in top.itertuples()
    ]
    ax.bar_label(bars, moves, size="small", parse_math=False)
    ax.margins(x=0.25)
    ax.set_xlabel("score")
    return ax


def _number(value: float) -> str:
    return "nothing" if pd.isna(value) else f"{value:.4g}"


def _names(rows: pd.DataFrame, column: str) -> pd.Series:
    several = rows["measure"].nunique() > 1
    return rows[column] + " " + rows["measure"] if several else rows[column]


def _axes(ax: Axes | None, names: list[str], total: int) -> Axes:
    ax = given_or_new(ax, 9, 1.5 + 0.25 * len(names))
    label_rows(ax, names)
    if total > len(names):
        ax.set_title(f"The {len(names)} highest scores of {total:,}")
    return ax
