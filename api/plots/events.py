"""Pictures of event logs and of their patterns."""

import numbers
import textwrap
from typing import Any

import matplotlib.dates as dates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from streamcube.cube.arguments import listed
from streamcube.cube.errors import StreamCubeError
from streamcube.plots.axes import add_legend, given_or_new, label_rows, label_times
from streamcube.readers.cells import text_of

_MOST_COLOURS = 10
_TIME_BINS = 240
_MARGIN = pd.Timedelta("5s")


def chosen_pattern(patterns: pd.DataFrame, wanted: Any) -> pd.Series:
    """The row with this number, or the first one with these items."""
    if patterns.empty:
        raise StreamCubeError(
            "There is nothing to plot: no set is frequent. Lower min_streams=, or lengthen "
            "within= or period=."
        )
    if isinstance(wanted, numbers.Integral):
        rows = [int(wanted)] if 0 <= int(wanted) < len(patterns) else []
    else:
        items = set(map(text_of, listed(wanted)))
        rows = [row for row, own in enumerate(patterns["items"]) if set(own) == items]
    if not rows:
        raise StreamCubeError(
            f"There is no pattern {wanted!r}. Give a row from 0 to {len(patterns) - 1}, or a "
            f"row's items, such as {patterns['items'].iloc[0]}."
        )
    return patterns.iloc[rows[0]]


def plot_pattern(pattern: pd.Series, events: pd.DataFrame, within: pd.Timedelta) -> Axes:
    """A lane for each stream, in the order of the set's passage, and in it a line for each item."""
    items = pattern["items"]
    events = events[events["item"].isin(items) & events["stream"].isin(pattern["streams"])]
    passes = {name: _occurrences(own, len(items), within) for name, own in events.groupby("stream")}
    streams = sorted(passes, key=lambda stream: passes[stream][0])
    axes = _lanes(streams, events["time"].dt.tz, inches_each=0.55)
    for lane, stream in enumerate(streams):
        firsts, lasts = zip(*passes[stream], strict=True)
        shade: dict[str, Any] = {"color": "0.87", "edgecolor": "0.87", "linewidth": 9, "zorder": 0}
        starts = dates.date2num(firsts)
        widths = dates.date2num(lasts) - starts
        axes.broken_barh(list(zip(starts, widths, strict=True)), (lane - 0.3, 0.6), **shade)
    lanes = events["stream"].map({stream: lane for lane, stream in enumerate(streams)})
    is_named = len(items) <= _MOST_COLOURS
    for item, offset in zip(items, np.linspace(-0.25, 0.25, len(items)), strict=True):
        own = events["item"] == item
        style = {"label": item} if is_named else {"color": "C0"}
        axes.plot(events["time"][own], lanes[own] + offset, "o", markersize=4, **style)
    names = textwrap.shorten(", ".join(items), 70, placeholder=f" ... ({len(items)} items)")
    title = f"{names}\nsupport {pattern['support']}, repeats {pattern['repeats']}"
    axes.set_title(title, loc="left", parse_math=False)
    if pattern["start_time"] == pattern["end_time"]:  # Matplotlib would show four years
        axes.set_xlim(pattern["start_time"] - _MARGIN, pattern["end_time"] + _MARGIN)
    # Given outright, since Matplotlib skips the labels that begin with an underscore.
    handles = [axes.collections[0], *(axes.lines if is_named else [])]
    labels = ["all together", *(items if is_named else [])]
    add_legend(axes, handles, labels)
    return axes


def plot_activity(events: pd.DataFrame) -> Axes:
    if events.empty:
        raise StreamCubeError("There is nothing to plot: there are no events. Select more.")
    lanes, streams = pd.factorize(events["stream"], sort=True)
    axes = _lanes(list(streams), events["time"].dt.tz, inches_each=0.25)
    times = dates.date2num(events["time"].dt.tz_convert(None).to_numpy())
    bins: Any = [_TIME_BINS, np.arange(len(streams) + 1) - 0.5]
    counts, time_edges, lane_edges = np.histogram2d(times, lanes, bins=bins)
    mesh = axes.pcolormesh(time_edges, lane_edges, np.ma.masked_equal(counts.T, 0))
    axes.figure.colorbar(mesh, ax=axes, label="events")
    return axes


def _occurrences(
    events: pd.DataFrame, size: int, within: pd.Timedelta
) -> list[tuple[pd.Timestamp, pd.Timestamp]]:
    """The stretches of one stream that hold every item, with those that overlap joined."""
    latest: dict[str, pd.Timestamp] = {}
    found: list[tuple[pd.Timestamp, pd.Timestamp]] = []
    for time, item in zip(events["time"], events["item"], strict=True):
        latest[item] = time
        if len(latest) == size and time - (first := min(latest.values())) <= within:
            found.append((found.pop()[0] if found and first <= found[-1][1] else first, time))
    return found


def _lanes(streams: list[str], zone: Any, *, inches_each: float) -> Axes:
    axes = given_or_new(None, 10, min(9, 1.8 + inches_each * len(streams)))
    axes.xaxis_date(zone)
    label_times(axes, zone)
    label_rows(axes, streams)
    axes.set_ylabel("stream")
    return axes
