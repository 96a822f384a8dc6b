"""From the ticks that changed to a few spans of time that hold them."""

import numpy as np

from streamcube.cube.timeline.grid import Grid
from streamcube.cube.timeline.spans import Span


def dirty_spans(grid: Grid, ticks: np.ndarray, most: int = 64) -> list[Span]:
    """A few spans that hold these ticks: runs of them, joined across all but the widest gaps."""
    lowest, highest = ticks.min(), ticks.max()
    if highest - lowest < 2:
        return [grid.span_of(range(lowest, highest + 1))]
    if highest - lowest < 4 * len(ticks):
        ticks = np.flatnonzero(np.bincount(ticks - lowest)) + lowest
    else:
        ticks = np.unique(ticks)
    gaps = np.diff(ticks)
    breaks = np.flatnonzero(gaps > 1)
    breaks = np.sort(breaks[np.argsort(-gaps[breaks], kind="stable")[: most - 1]])
    starts = grid.start(ticks[np.concatenate([[0], breaks + 1])])
    stops = grid.start(ticks[np.concatenate([breaks, [-1]])] + 1)
    return [Span(*ends) for ends in zip(starts.tolist(), stops.tolist(), strict=True)]
