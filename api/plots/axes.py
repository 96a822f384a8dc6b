"""What the pictures share."""

from collections.abc import Iterable
from typing import Any

import matplotlib.dates as dates
import matplotlib.pyplot as plt
from matplotlib.axes import Axes

_LONGEST_NAME = 60


def shortened(names: Iterable[str]) -> list[str]:
    """Many tags would leave no room for the picture."""
    half = _LONGEST_NAME // 2
    return [n if len(n) <= _LONGEST_NAME else f"{n[: half - 1]}…{n[-half:]}" for n in names]


def given_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def label_times(ax: Axes, zone: Any) -> None:
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(tz=zone))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))


def add_legend(ax: Axes, *entries: Any, **style: Any) -> None:
    """Beside the picture, unless `style` says where. A dollar sign in a label stays one."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    for text in ax.legend(*entries, **beside | style).get_texts():
        text.set_parse_math(False)
