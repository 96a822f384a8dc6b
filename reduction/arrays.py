"""Checks and converts the arrays that kernels are given, and finds runs in arrays."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def kernel_input(
    name: str, array: ArrayLike, dtype: DTypeLike, shape: tuple[int | None, ...]
) -> np.ndarray:
    """A read-only C-order view of `array`, whose shape must match (None matches any length).

    Kernels check no bounds.
    """
    view = read_only(array, dtype)
    if view.shape != shape and (
        view.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, view.shape, strict=True))
    ):
        raise ValueError(f"{name} has shape {view.shape}, not {shape}")
    return view


def baseline_input(baseline: np.ndarray | None, leaves: int) -> np.ndarray:
    """The per-leaf baseline, with 0 where there is none (NaN, for a series without readings)."""
    if baseline is None:
        baseline = np.zeros(leaves)
    else:
        baseline = np.where(np.isfinite(baseline), baseline, 0.0)
    return kernel_input("baseline", baseline, np.float64, (leaves,))


def read_only(array: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous view. Numba would compile again for each mix of writable and read-only."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def run_starts(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """The rows of these columns that differ from the row before."""
    is_start = np.ones(len(first), bool)
    np.not_equal(first[1:], first[:-1], out=is_start[1:])
    for column in others:
        is_start[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(is_start)
