"""`related`: the CHAOS paper's visual correlation query, which ranks series against a line."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.arguments import listed
from streamcube.cube.description import Description
from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cube.plan import plan_of
from streamcube.cube.specs import specification
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.store.store import Session
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.declaration import miner
from streamcube.mining.mined_view import MinedView
from streamcube.mining.whole import WholePlan, measure_cells

_LEAST_OVERLAP = 4
_ROUNDING = 1e-13
_COLUMNS = pa.schema(
    {"series": pa.string(), "measure": pa.string(), "r": pa.float64(), "n": pa.int64()}
)


@specification("related")
@dataclass(frozen=True)
class RelatedSpec:
    view: ViewSpec
    to: tuple[str, ...]
    measure: str | None = None

    def __str__(self) -> str:
        measure = "" if self.measure is None else f", measure={self.measure!r}"
        return f"{self.view}.related({list(self.to)!r}{measure})"


@miner(example={"to": ["r0/s0", "r0/s1"]})
def related(
    snapshot: Snapshot, view: ViewSpec, /, to: str | Sequence[str], *, measure: str | None = None
) -> RelatedSpec:
    """Rank all other series by Pearson's r with the mean of some, strongest first.

    Args:
        to: The names of the series whose mean is compared with the others.
        measure: Their measure, if the view has several.

    Examples:
        streamcube related building.cube co2 --window 5min --diff --to 4/413,4/415
    """
    names = tuple(listed(to))
    if not names or not all(isinstance(name, str) for name in (*names, measure or "")):
        raise StreamCubeError("related() takes the names of series, such as to=['4/413'].")
    return RelatedSpec(view, names, measure)


class RelatedPlan(WholePlan):
    columns = _COLUMNS

    def __init__(self, spec: RelatedSpec, session: Session) -> None:
        self.spec, self.view = spec, MinedView(session, spec.view)
        super().__init__(self.view.plan)

    @property
    def description(self) -> Description:
        return self.view.plan.describe(keys=("series",), time=None)

    def explain(self) -> str:
        size = f"{len(self.view.series):,} series of {len(self.view.positions):,} cells"
        return "\n".join([str(self.spec), f"{size}, in one piece", *self.view.describe_sources()])

    def collect(self) -> pa.Table:
        own = self._measure()
        cells = measure_cells(self.view, own)
        if missing := set(self.spec.to).difference(cells.columns):
            raise unknown("series", min(missing), cells.columns)
        is_given = cells.columns.isin(self.spec.to)
        line = mean_line(cells.to_numpy().T[is_given])
        found = [_compared(line, own, cells.loc[:, ~is_given])]
        for other in self.view.series.measures:
            if other != own:
                found.append(_compared(line, other, measure_cells(self.view, other)))
        rows = pa.concat_tables(found).drop_null()
        return rows.take(np.argsort(-np.abs(rows["r"].to_numpy()), kind="stable"))

    def _measure(self) -> str:
        given, measures = self.spec.measure, self.view.series.measures
        if given is None and len(measures) != 1:
            raise StreamCubeError(f"The view has {len(measures)} measures. Name one with measure=.")
        if given is not None and given not in measures:
            raise unknown("measure of this view", given, measures)
        return given or measures[0]


plan_of.register(RelatedSpec, RelatedPlan)


def _compared(line: np.ndarray, measure: str, cells: pd.DataFrame) -> pa.Table:
    r, n = pearson(line, cells.to_numpy().T)
    columns = [cells.columns, [measure] * len(r), pa.array(r, from_pandas=True), n]
    return pa.table(columns, schema=_COLUMNS)


def pearson(line: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's r with the line, over the cells that both have, and how many those are.

    r is NaN where either is constant, or they share under half of the line's cells or under four.
    """
    least = max(_LEAST_OVERLAP, np.isfinite(line).sum() / 2)
    shared = np.isfinite(cells) & np.isfinite(line)
    x, y = (_unit_deviations(np.where(shared, side, np.nan)) for side in (line, cells))
    r, n = np.einsum("ij,ij->i", x, y), shared.sum(axis=1)
    return np.where(n >= least, r.clip(-1, 1), np.nan), n


def _unit_deviations(rows: np.ndarray) -> np.ndarray:
    """Of length 1, with 0 for gaps; all NaN for a row that varies by no more than rounding."""
    means = mean_line(rows.T)[:, None]
    deviations = np.nan_to_num(rows - means, copy=False)
    largest = np.abs(deviations).max(axis=1, keepdims=True, initial=0)
    deviations /= np.where(largest > _ROUNDING * np.abs(means), largest, np.nan)
    return deviations / np.linalg.norm(deviations, axis=1, keepdims=True)


def mean_line(cells: np.ndarray) -> np.ndarray:
    """The mean of the rows, with NaN where all have a gap."""
    with np.errstate(invalid="ignore"):
        return np.nansum(cells, axis=0) / (~np.isnan(cells)).sum(axis=0)
