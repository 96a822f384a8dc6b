"""`trends`: the least-squares slope of each series in each window."""

from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

import numpy as np
import pyarrow as pa

from streamcube.cube.arguments import whole_number
from streamcube.cube.specs import specification
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.declaration import miner
from streamcube.mining.options import window_cells
from streamcube.mining.window_miner import WindowMiner


@specification("trends")
@dataclass(frozen=True)
class TrendSpec(WindowMiner):
    min_cells: int

    columns: ClassVar = {"slope": pa.float64(), "n": pa.int64()}

    def mine(self, values: np.ndarray) -> dict[str, np.ndarray]:
        n = np.isfinite(values).sum(axis=1)
        x = np.where(np.isfinite(values), np.arange(values.shape[1]), np.nan)
        x, y = (each - np.nanmean(each, axis=1, keepdims=True) for each in (x, values))
        slope = np.nansum(x * y, axis=1) / np.nansum(x * x, axis=1)
        return {"slope": np.where(n >= self.min_cells, slope, np.nan), "n": n}


@miner(example={"length": "1h"})
def trends(
    snapshot: Snapshot,
    view: ViewSpec,
    /,
    length: int | str | timedelta | None = None,
    *,
    step: int | str | timedelta | None = None,
    min_cells: int = 3,
) -> TrendSpec:
    """Find how fast each series rises or falls, per cell.

    Args:
        length: Cells in a window, or a duration. By default the whole selection is one window.
        step: How far apart windows start. By default, `length`.
        min_cells: Leave out a series that has fewer values in a window.
    """
    cells, apart = window_cells(snapshot, view, length, step, least=2)
    return TrendSpec(view, cells, apart, whole_number("min_cells", min_cells, least=2))
