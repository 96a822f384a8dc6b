"""The CHAOS paper's visual correlation query: what moves with, or against, a box of cells."""

from typing import Literal

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cubes import Cube
from streamcube.service.dashboard.encoding import Json, packed
from streamcube.service.dashboard.viewport import Columns, RowsParams, Viewport

MOST_CELLS = 16_000_000
_MOST_COLUMNS = 8000
_SHOWN = 6


class BoxParams(RowsParams):
    among: Literal["region", "measure", "everything"] = "measure"
    compare: Literal["values", "changes"] = "values"


def related(cube: Cube, params: BoxParams) -> Json:
    """Ranks the other regions of the level by Pearson's r with the mean of the boxed rows.

    A box of single series is compared with the single series of other measures, tagged or not.
    """
    port = Viewport(cube, params)
    boxed = port.rows_between(params.first_row, params.last_row)
    if not boxed:
        raise StreamCubeError(f"{port.regions.name(port.region)} has no {port.measure}.")
    columns = port.columns(400, _MOST_COLUMNS)
    if params.among == "everything":
        view, sizes = cube.sel(), port.summary.measures["series"]
        if port.depth < len(port.levels):
            sizes = sizes.clip(upper=len(port.regions_of(None).sizes(port.depth)))
        count = sizes.sum()
    else:
        within = port.region if params.among == "region" else ()
        view = cube[port.measure].sel(**port.regions.selecting([within]))
        count = len(port.regions.sizes(port.depth, within))
    if count * len(columns) > MOST_CELLS:
        raise StreamCubeError(
            f"{count:,} series over {len(columns):,} windows are too many to compare at once. "
            "Draw a narrower box, choose a higher level, or look in this region only."
        )
    view = port.rolled_up(view, port.depth, columns)
    view = view.diff() if params.compare == "changes" else view
    names = list(map(port.regions.name, boxed))
    found = view.related(names, measure=port.measure).to_pandas()
    sides = {"positive": found[found["r"] > 0], "negative": found[found["r"] < 0]}
    shown = pd.concat(rows.head(_SHOWN) for rows in sides.values())
    entries: dict[int, Json] = {}
    for measure, rows in shown.groupby("measure"):
        entries |= _entries(port, str(measure), rows, columns, params.compare)
    line = pd.DataFrame(_compared(port.cells(boxed, columns)[0], params.compare)).mean()
    return {
        **columns.described(),
        **{side: [entries[row] for row in rows.index[:_SHOWN]] for side, rows in sides.items()},
        "rows": len(boxed),
        "values": packed(line.to_numpy()),
        "compared": len(found),
        "notes": port.notes,
    }


def _entries(
    port: Viewport, measure: str, rows: pd.DataFrame, columns: Columns, compare: str
) -> dict[int, Json]:
    """These rows of one measure, each with its region and its cells."""
    own = Viewport(port.cube, port.params.model_copy(update={"measure": measure, "region": []}))
    depth = len(own.levels) if port.depth == len(port.levels) else port.depth
    named = {own.regions.name(path): path for path in own.rows(depth)}
    paths = [named[name] for name in rows["series"]]
    cells = _compared(own.cells(paths, columns)[0], compare)
    return {
        row.Index: {"name": row.series, "measure": measure, "r": row.r, "n": row.n}
        | {"path": path, "values": packed(values)}
        for row, path, values in zip(rows.itertuples(), paths, cells, strict=True)
    }


def _compared(cells: np.ndarray, compare: str) -> np.ndarray:
    return np.diff(cells, prepend=np.nan) if compare == "changes" else cells
