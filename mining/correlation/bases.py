"""Orthonormal bases in which a few components bound a correlation, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streamcube.cube.tasks import batch_slices

_WIDTHS = (7, 15, 23, 31, 47, 63)
_SAMPLED_ROWS = 512
_TRIAL_ROWS = 128
_CACHED_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal directions onto which windows are projected."""

    name: str
    columns: np.ndarray | None
    """(length, components). None keeps whole windows, which makes the filter a blocked product."""

    def sketch(self, unit: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Project these unit rows to float32 components, and last the norm of what is left out.

        Sketches have unit length too, and the product of two is at least that of their rows.
        """
        width = unit.shape[1] if self.columns is None else self.columns.shape[1]
        sketch = np.zeros((len(rows), width + 1), np.float32)
        for some in batch_slices(len(rows), max(64, _CACHED_VALUES // unit.shape[1])):
            part, components = sketch[some], unit.take(rows[some], axis=0)
            if self.columns is not None:
                components = components @ self.columns
                part[:, -1] = np.sqrt(np.maximum(1 - np.vecdot(components, components), 0) + 1e-12)
            part[:, :-1] = components
        return sketch


def sample_of(rows: np.ndarray, size: int = _SAMPLED_ROWS) -> np.ndarray:
    """Draw rows at random, the same on every run."""
    return np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False)


def choose_basis(
    sample: np.ndarray, wanted: str, cut: float, sides: tuple[int, ...], partners: int
) -> Basis:
    """The basis and width that need the least work on a sample of unit rows.

    `partners` is how many pairs there are for each series to be projected.
    """
    length = sample.shape[1]
    trial_rows = min(_TRIAL_ROWS, max(1, len(sample) // 2))
    trial, training = sample[:trial_rows], sample[trial_rows:]
    pairs = max(1, len(trial) * (len(trial) - 1))
    passing = np.count_nonzero(_strengths(trial, sides) >= cut) / pairs
    best, least = Basis("products", None), _cost(length, 1.0, passing, length)
    if wanted != "auto":
        least = np.inf
    for name in ["pca", "haar", "dft", "raw"] if wanted == "auto" else [wanted]:
        columns = _principal(training, length) if name == "pca" else _fixed(name, length)
        for width, reach, survivors in _trials(trial @ columns, cut, sides):
            projecting = width * length / 8 / max(1, partners)
            cost = _cost(width + 1, reach, survivors, length) + projecting
            if cost < least:
                best, least = Basis(name, np.ascontiguousarray(columns[:, :width])), cost
    return best


def _cost(width: int, reach: float, survivors: float, length: int) -> float:
    """Guess the processor cycles per pair."""
    return reach * (width + 20) / 48 + survivors * (100 + length)


def _trials(
    components: np.ndarray, cut: float, sides: tuple[int, ...]
) -> Iterator[tuple[int, float, float]]:
    """For each width, the shares of pairs whose boxes are near, and that pass the filter."""
    components = components.astype(np.float32)
    pairs, reach = max(1, len(components) * (len(components) - 1)), None
    for width in sorted({min(width, components.shape[1]) for width in _WIDTHS}):
        kept = components[:, :width]
        rest = np.sqrt(np.maximum(1 - np.vecdot(kept, kept), 0))
        products = _strengths(kept, sides) + np.outer(rest, rest)
        if reach is None:  # a box is about as wide as the distance sought
            reach = max(0.02, np.count_nonzero(1 - products <= 5 * (1 - cut)) / pairs)
        yield width, reach, np.count_nonzero(products >= cut) / pairs


def _strengths(rows: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Of every row's product with every other."""
    products = rows @ rows.T
    products = np.abs(products) if len(sides) > 1 else products * sides[0]
    np.fill_diagonal(products, -np.inf)
    return products


def _principal(training: np.ndarray, length: int) -> np.ndarray:
    """Find principal components by subspace iteration, which costs little for any length."""
    columns = _fixed("dft", length)
    for _ in range(2):
        columns = np.linalg.qr(training.T @ (training @ columns) + 1e-6 * columns)[0]
    projected = training @ columns
    return columns @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1]


@lru_cache(maxsize=8)
def _fixed(name: str, length: int) -> np.ndarray:
    """Make a basis that needs no data. The constant comes last: centred rows have none of it."""
    width = min(length, _WIDTHS[-1] + 1)
    if name == "raw":
        return np.eye(width, length)[:, ::-1].T.copy()  # the latest entries, as in the paper
    columns = _haar(length, width) if name == "haar" else _waves(length, width)
    return np.roll(np.linalg.qr(columns)[0], -1, axis=1)


def _waves(length: int, width: int) -> np.ndarray:
    order = np.arange(width)
    angles = np.outer(np.arange(length), (order + 1) // 2) * (2 * np.pi / length)
    return np.where((order % 2 == 1) | (order == 0), np.cos(angles), np.sin(angles))


def _haar(length: int, width: int) -> np.ndarray:
    """The coarsest wavelets, stretched over a window of any length."""
    import pywt

    size = 1 << width.bit_length() - 1
    wavelets = np.concatenate(pywt.wavedec(np.eye(size), "haar", axis=1), axis=1)
    return wavelets[np.arange(length) * size // length]
