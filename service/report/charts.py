"""The geometry of charts, which the page's template draws as SVG."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates, image
from matplotlib.ticker import MaxNLocator

from streamcube.service.report.wording import Clock, number

WIDTH, RIGHT, TOP = 520, 510, 8
MOST_LINES = 6
_LEFT = 52
_AXIS_HEIGHT = 22
_MOST_IMAGE_ROWS = 240
_MOST_NAMED_ROWS = 12
_LONGEST_NAME = 22
_MOST_SMOOTH_POINTS = 240

Tick = tuple[float, str]


@dataclass
class Chart:
    description: str
    height: int = 170
    left: int = _LEFT
    x_ticks: list[Tick] = field(default_factory=list)
    y_ticks: list[Tick] = field(default_factory=list)
    paths: list[tuple[str, str]] = field(default_factory=list)
    """Each line's name and outline."""
    bands: list[tuple[float, float]] = field(default_factory=list)
    """The start and width of each stretch that is marked."""
    picture: str = ""
    """A PNG image that fills the chart, in base 64."""
    colour_range: tuple[str, str] | None = None
    caption: str = ""

    @property
    def bottom(self) -> int:
        return self.height - _AXIS_HEIGHT

    def across(self, values: np.ndarray, low: float, high: float) -> np.ndarray:
        return self.left + (values - low) / (high - low or 1) * (RIGHT - self.left)

    def up(self, values: np.ndarray, low: float, high: float) -> np.ndarray:
        return self.bottom - (np.clip(values, low, high) - low) / (high - low) * (self.bottom - TOP)


def line_chart(
    lines: Mapping[str, pd.Series],
    clock: Clock,
    *,
    marked: Sequence[tuple[pd.Timestamp, pd.Timestamp]] = (),
    scaled: bool = False,
) -> Chart:
    """With `scaled`, each line is in its own standard deviations, so that shapes compare."""
    lines = {name: line.dropna() for name, line in lines.items() if line.notna().any()}
    chart = Chart(", ".join(lines), left=10 if scaled else _LEFT)
    if not lines:
        return chart
    if scaled:
        lines = {name: _standardized(line) for name, line in lines.items()}
    ends = [line.index[end] for line in lines.values() for end in (0, -1)]
    ends += [time for stretch in marked for time in stretch]

    values = np.concatenate([line.to_numpy() for line in lines.values()])
    low, high = _padded(*(np.percentile(values, [0.2, 99.8]) if scaled else _extremes(values)))
    if not scaled:
        _label_values(chart, low, high)
    first, last = _label_times(chart, min(ends), max(ends), clock)
    for name, line in lines.items():
        x = chart.across(_days(line.index), first, last)
        chart.paths.append((name, _outline(x, chart.up(line.to_numpy(), low, high))))
    for stretch in marked:
        start, end = chart.across(_days(pd.DatetimeIndex(stretch)), first, last)
        chart.bands.append((round(start - 2, 1), round(end - start + 4, 1)))
    return chart


def lag_chart(strengths: np.ndarray, best: int, words: Mapping[int, str]) -> Chart:
    """`strengths` run from the longest negative lag to the longest positive one."""
    chart, reach = Chart("Correlation at each delay", height=100), len(strengths) // 2
    lags = np.arange(-reach, reach + 1)
    low, high = _padded(min(0, np.nanmin(strengths)), max(0, np.nanmax(strengths)))
    _label_values(chart, low, high, 3)
    x, known = chart.across(lags, -reach, reach), np.isfinite(strengths)
    chart.paths.append(("r", _outline(x[known], chart.up(strengths[known], low, high))))
    chart.x_ticks = [(round(x[reach + lag], 1), text) for lag, text in words.items()]
    chart.bands.append((round(x[reach + best] - 3, 1), 6))
    chart.caption = "Correlation at each delay"
    return chart


def heat_map(cells: pd.DataFrame, clock: Clock, description: str) -> Chart:
    """`cells` has a row for each time and a column for each series."""
    names = [_shortened(str(name), len(cells.columns) > _MOST_NAMED_ROWS) for name in cells.columns]
    chart = Chart(description, height=int(np.clip(30 + 12 * len(names), 90, 220)))
    chart.left = max(_LEFT, 10 + 6 * max(map(len, names)))
    _label_times(chart, cells.index[0], cells.index[-1], clock)
    pixels = _pooled(_pooled(cells, RIGHT - chart.left).T, _MOST_IMAGE_ROWS).to_numpy()
    least, lower, upper, most = np.nanpercentile(pixels, [0.5, 25, 75, 99.5], method="nearest")
    reach = 3 * (upper - lower) or np.inf  # One broken sensor would wash out all the others.
    low, high = max(least, lower - reach), min(most, upper + reach)
    colours = colormaps["viridis"].with_extremes(bad="#0000")((pixels - low) / (high - low or 1))
    image.imsave(png := io.BytesIO(), colours, format="png")
    chart.picture = base64.b64encode(png.getvalue()).decode()
    chart.colour_range = number(low), number(high)
    each = (chart.bottom - TOP) / len(names)
    rows = range(0, len(names), -(-len(names) // _MOST_NAMED_ROWS))
    chart.y_ticks = [(round(TOP + each * (row + 0.5), 1), names[row]) for row in rows]
    return chart


def smoothed(cells: pd.DataFrame) -> pd.DataFrame:
    """Few enough points that noisy lines can be told apart."""
    pooled = _pooled(cells.reset_index(drop=True), _MOST_SMOOTH_POINTS)
    firsts = np.ceil(pooled.index.to_numpy() * len(cells) / len(pooled)).astype(int)
    return pooled.set_axis(cells.index[firsts])


def _shortened(name: str, by_region: bool) -> str:
    while by_region and len(name) > _LONGEST_NAME and "/" in name and not name.endswith("}"):
        name = name.rpartition("/")[0]
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _pooled(frame: pd.DataFrame, most: int) -> pd.DataFrame:
    return frame.groupby(np.arange(len(frame)) * min(most, len(frame)) // len(frame)).mean()


def _standardized(line: pd.Series) -> pd.Series:
    bulk = line.clip(*line.quantile([0.02, 0.98]))
    return (line - bulk.mean()) / (bulk.std(ddof=0) or line.std(ddof=0) or 1)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _padded(low: float, high: float) -> tuple[float, float]:
    margin = 0.05 * (high - low) or 0.05 * abs(high) or 1
    return low - margin, high + margin


def _days(times: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(dates.date2num(times.tz_convert(None).to_numpy()))


def _label_values(chart: Chart, low: float, high: float, most: int = 4) -> None:
    ticks = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    top = max(abs(low), abs(high))
    size, suffix = next((u for u in ((1e9, "G"), (1e6, "M")) if top >= u[0]), (1, ""))
    digits = int(np.log10(top / (high - low))) + 3
    texts = [number(tick / size, digits) + suffix * bool(tick) for tick in ticks]
    chart.left = max(chart.left, 10 + 6 * max(map(len, texts), default=0))
    chart.y_ticks = list(zip(chart.up(ticks, low, high).round(1), texts, strict=True))


def _label_times(
    chart: Chart, start: pd.Timestamp, end: pd.Timestamp, clock: Clock
) -> tuple[float, float]:
    """Returns the ends of the axis, in days."""
    end = max(end, start + pd.Timedelta(clock.unit.nominal, "us"))
    first, last = _days(pd.DatetimeIndex([start, end]))
    if clock.has_dates:
        locator = dates.AutoDateLocator(tz=start.tz, minticks=3, maxticks=8)
        ticks = np.asarray(
            locator.tick_values(start.to_pydatetime(False), end.to_pydatetime(False))
        )
        ticks = ticks[(ticks >= first) & (ticks <= last)]
        formatter = dates.ConciseDateFormatter(locator, tz=start.tz)
        formatter.formats[2], formatter.zero_formats[2:4] = "%d %b", ["%d %b", "%d %b"]
        texts = formatter.format_ticks(ticks.tolist()) if len(ticks) else []
        x = chart.across(ticks, first, last)
    else:
        low, high = clock.row(start), clock.row(end)
        ticks = np.asarray(MaxNLocator(6, integer=True).tick_values(low, high))
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        texts, x = [f"{tick:,.0f}" for tick in ticks], chart.across(ticks, low, high)
    chart.x_ticks = list(zip(x.round(1), texts, strict=True))
    return first, last


def _outline(x: np.ndarray, y: np.ndarray) -> str:
    """Of the points in each column of pixels, the lowest and highest, so that no spike is lost."""
    steps = np.diff(x)
    widest = max(3, 4 * np.median(steps)) if len(steps) else 0
    columns = pd.Series(y).groupby(x.astype(int))
    kept = np.union1d(columns.idxmin(), columns.idxmax())
    stretch = np.concatenate([[0], np.cumsum(steps > widest)])[kept]
    starts = np.diff(stretch, prepend=-1) > 0
    return "".join(
        f"M{across:.1f} {up:.1f}h0" if start else f"L{across:.1f} {up:.1f}"
        for start, across, up in zip(starts, x[kept], y[kept], strict=True)
    )
