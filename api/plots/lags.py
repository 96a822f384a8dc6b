"""The picture of two series that follow one another."""

import matplotlib.dates as dates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from streamcube.plots.axes import add_legend, given_or_new, label_times

_MOST_LABELS = 10


def plot_pair(cells: pd.DataFrame, rows: pd.DataFrame, ax: Axes | None) -> Axes:
    """The lag and sign of the strongest row align the two."""
    ax = given_or_new(ax, 10, 4.5)
    (leader, follower), lag, r = cells.columns, 0, 1.0
    title = f"No episode of {leader} and {follower}"
    if len(rows):
        best = rows.loc[rows["r"].abs().idxmax()]
        leader, follower, lag, r = best["leader"], best["follower"], best["lag"], best["r"]
        verb = f"leads {follower} by {_delay(best['delay'])}" if lag else f"moves with {follower}"
        title = f"{leader} {verb} (lag {lag}, r = {r:.2f})"
    scaled = (cells - cells.mean()) / cells.std().replace(0, 1)
    changes = ["moved back by the lag"] * bool(lag) + ["upside down"] * bool(r < 0)
    ax.plot(cells.index, scaled[leader], linewidth=1, label=leader)
    moved = scaled[follower].shift(-lag) * (-1 if r < 0 else 1)
    ax.plot(cells.index, moved, linewidth=1, label=", ".join([follower, *changes]))
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.15 * (high - low), high)
    _draw_episodes(ax, rows, leader, follower)
    label_times(ax, cells.index.tz)
    ax.set_ylabel("standard deviations from the mean")
    ax.set_title(title, loc="left", parse_math=False)
    add_legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=4)
    return ax


def _draw_episodes(ax: Axes, rows: pd.DataFrame, leader: str, follower: str) -> None:
    """A lane of bars for each leader, under the lines. The strongest get a label."""
    for name, bottom, colour in ((leader, 0.07, "C0"), (follower, 0.01, "C1")):
        own = rows[rows["leader"] == name]
        if own.empty:
            continue
        starts, ends = dates.date2num(own["start_time"]), dates.date2num(own["end_time"])
        lane = ax.get_xaxis_transform()
        bars = list(zip(starts, ends - starts, strict=True))
        label = f"{name} leads" if own["lag"].any() else "together"
        ax.broken_barh(bars, (bottom, 0.05), transform=lane, color=colour, alpha=0.35, label=label)
        room, labelled = np.ptp(ax.get_xlim()) / _MOST_LABELS, list[float]()
        for place in np.argsort(-own["r"].abs().to_numpy(), kind="stable")[: 10 * _MOST_LABELS]:
            middle, row = (starts[place] + ends[place]) / 2, own.iloc[place]
            if all(abs(middle - other) > room for other in labelled):
                labelled.append(middle)
                text = f"lag {row['lag']}, {row['r']:+.2f}"
                ax.text(middle, bottom + 0.01, text, transform=lane, ha="center", fontsize=7)


def _delay(delay: pd.Timedelta) -> str:
    names = ("d", "h", "min", "s", "ms")
    parts = zip(delay.components[: len(names)], names, strict=True)
    return " ".join(f"{amount} {name}" for amount, name in parts if amount)
