"""What the miners find, though it is in a series' nature: cycles, rests and random walks."""

import numpy as np
import pandas as pd

from streamcube.service.links import lagged_r, without_cycle
from streamcube.service.report.scope import Scope

_LEAST_SHARE_LEFT = 0.5
_RESTING_SHARE = 0.2
_FEWEST_WALKED = 64
_LIKE_A_WALK = (0.5, 2.0)
_TOO_FAST = 6.0


def beyond_the_cycle(scope: Scope, cells: pd.DataFrame, links: pd.DataFrame) -> np.ndarray:
    """Each link is two columns of `cells`, a lag and its r."""
    rest = without_cycle(cells, scope.paired.window) if scope.clock.has_dates else None
    if rest is None:
        return np.ones(len(links), dtype=bool)
    left = {name: column.to_numpy() for name, column in rest.items()}
    shares = [lagged_r(left[a], left[b], lag) / r for a, b, lag, r in links.to_numpy()]
    return np.array(shares) >= _LEAST_SHARE_LEFT


def at_rest(scope: Scope, episodes: pd.DataFrame) -> np.ndarray:
    """Which are flat runs at zero or a limit where the series often rests, as rainfall does."""
    resting = np.zeros(len(episodes), dtype=bool)
    for place, row in enumerate(episodes.itertuples()):
        limits = 0, *scope.totals.loc[row.measure, ["least", "most"]]
        if row.kind == "stuck" and np.isclose(row.value, limits, rtol=1e-9, atol=0).any():
            cells = _cells_of(scope, row.measure, row.region)
            others = cells.drop(cells[row.start_time : row.end_time].index).dropna()
            same = np.isclose(others, row.value, rtol=1e-9, atol=0)
            resting[place] = len(same) > 0 and same.mean() >= _RESTING_SHARE
    return resting


def wandering(scope: Scope) -> list[str]:
    """The measures whose series move as far in a long time as a random walk would."""
    long = len(scope.compared) // 8
    if len(scope.compared) < _FEWEST_WALKED:
        return []
    grid = scope.compared.set_axis(scope.grid.columns, axis=1)
    reach = grid.diff(long).abs().median() / grid.diff().abs().median() / np.sqrt(long)
    typical = reach.groupby(level=0, sort=False).median()
    return list(typical.index[typical.between(*_LIKE_A_WALK)])


def mere_drift(scope: Scope, episodes: pd.DataFrame, measures: list[str]) -> np.ndarray:
    """Which, of these measures, never move faster than their usual steps could add up to."""
    drift = np.zeros(len(episodes), dtype=bool)
    for place, row in enumerate(episodes.itertuples()):
        if row.measure not in measures:
            continue
        cells = _cells_of(scope, row.measure, row.region).dropna()
        # The steps of a price grow with it.
        cells = np.log(cells) if (cells > 0).all() else cells
        steps = cells.diff().abs()
        usual = np.sqrt((steps.clip(upper=steps.quantile(0.98)) ** 2).mean())
        first, last = cells.index.searchsorted([row.start_time, row.end_time], "right")
        moves = (cells.diff(n).iloc[max(0, first - 2) : last + 1] / n**0.5 for n in (1, 4, 16, 64))
        drift[place] = pd.concat(moves).abs().max() < _TOO_FAST * usual
    return drift


def _cells_of(scope: Scope, measure: str, region: str) -> pd.Series:
    """Empty, if the region is finer than the grid or outside its sample."""
    names = scope.grid.columns.get_level_values(1)
    inside = (names == region) | names.str.startswith((f"{region}/", f"{region}{{"))
    inside |= region == "total"
    inside &= scope.grid.columns.get_level_values(0) == measure
    return scope.grid.loc[:, inside].mean(axis=1)
