"""Detects drifting series, which often correlate by chance, and warns of results on them."""

import numpy as np

from streamcube.cube.views.spec import ViewSpec
from streamcube.cube.views.transforms.diff import Diff

_STRONG_PRODUCT = 0.6  # a window is then worth a quarter of its cells
_WORRYING_SHARE = 1 / 3


def autocorrelation(values: np.ndarray) -> np.ndarray:
    """The textbook lag-1 autocorrelation of each row, skipping NaN; 0 if it is flat or empty."""
    present = ~np.isnan(values)
    with np.errstate(all="ignore"):
        mean = np.nansum(values, axis=-1, keepdims=True) / present.sum(axis=-1, keepdims=True)
        centred = np.where(present, values - mean, 0.0)
        lagged = np.vecdot(centred[..., 1:], centred[..., :-1])
        return np.nan_to_num(lagged / np.vecdot(centred, centred), posinf=0.0, neginf=0.0)


def are_drifting(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which pairs drift strongly, given each side's lag-1 autocorrelation."""
    return (first * second > _STRONG_PRODUCT) & (first > 0)


def drift_warnings(view: ViewSpec, drifting: int, rows: int, remedy: str = "") -> list[str]:
    """Warn if many rows are of drifting series and the view has no `.diff()`. Adds `remedy`."""
    if any(isinstance(step, Diff) for step in view.steps):
        return []
    if not drifting or drifting < _WORRYING_SHARE * rows:
        return []
    return [
        f"{drifting / rows:.0%} of the pairs found are of strongly drifting series, which often "
        f"correlate by chance. Correlate their changes with .diff(){remedy}."
    ]
