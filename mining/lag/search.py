"""What the kernels look for, in which pairs and windows, and what they give back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamcube.reduction.compiling import helper, inlined
from streamcube.reduction.simd import lowest_bit

TIE = 1e-12
"""Correlations this close are equal: rounding decides neither a lag nor a pass."""
JITTER = 2 * np.finfo(float).eps
"""A series that varies by this share of its size is flat, like means of a constant."""
BANDS = 32
ANY_LAG = np.uint32(2**BANDS - 1)


class LagSearch(NamedTuple):
    """What to look for, in a form that kernels take. Lengths are in cells."""

    length: int
    max_lag: int
    min_lag: int
    step: int
    min_overlap: int
    threshold: float
    side: float
    other_side: float
    """A correlation's strength is the larger of its products with the two sides, each 1 or -1."""
    ranked: bool
    band_shift: int
    """A lag lies in the band `lag >> band_shift`."""
    needs_half: bool
    """Whether a pair must also share half of its sparser series' cells, scaled to `length`."""

    @classmethod
    def of(
        cls,
        length: int,
        max_lag: int,
        *,
        threshold: float,
        min_overlap: int,
        min_lag: int = 0,
        step: int = 1,
        sides: tuple[int, ...] = (1, -1),
        ranked: bool = False,
        needs_half: bool = False,
    ) -> "LagSearch":
        shift = (max_lag // BANDS).bit_length()
        signs = float(sides[0]), float(sides[-1])
        lengths = length, max_lag, min_lag, step, min_overlap
        return cls(*lengths, threshold, *signs, ranked, shift, needs_half)

    @property
    def width(self) -> int:
        return self.length + self.max_lag

    @property
    def lags(self) -> range:
        return range(self.min_lag, self.max_lag + 1)


@inlined
def next_lag(bands: int, lag: int, search: LagSearch) -> int:
    """The first lag from this one on that lies in one of the bands; or else any past `max_lag`."""
    band = lag >> search.band_shift
    if lag > search.max_lag or not bands >> band:
        return search.max_lag + 1
    return max(lag, band + lowest_bit(bands >> band) << search.band_shift)


@helper
def least_shared(sparser: int, search: LagSearch) -> int:
    """The cells that a pair must share, if its sparser series has so many in the window."""
    half = sparser * search.length // (2 * (search.length + search.max_lag))
    return max(search.min_overlap, half if search.needs_half else 0)


@helper
def shares_enough(n: float, x: np.ndarray, y: np.ndarray, search: LagSearch) -> bool:
    """Whether n shared cells will do for two series' windows."""
    if n < search.min_overlap or 2 * n >= search.length or not search.needs_half:
        return n >= search.min_overlap
    in_x = in_y = 0
    for cell in range(len(x)):
        in_x, in_y = in_x + (x[cell] == x[cell]), in_y + (y[cell] == y[cell])
    return n >= least_shared(min(in_x, in_y), search)


@dataclass(frozen=True)
class Candidates:
    """Pairs of a matrix's rows, with a < b, and the lags at which they may pass."""

    a: np.ndarray
    b: np.ndarray
    bands: np.ndarray
    """uint32 (pairs, 2): a bit for each band of lags that may pass, with a leading and with b."""

    @classmethod
    def at_any_lag(cls, a: np.ndarray, b: np.ndarray) -> "Candidates":
        return cls(a, b, np.full((len(a), 2), ANY_LAG))

    @classmethod
    def concat(cls, parts: list["Candidates"]) -> "Candidates":
        if len(parts) < 2:
            return parts[0] if parts else cls.at_any_lag(np.empty(0, int), np.empty(0, int))
        return cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns, as kernels take them."""
        return self.a, self.b, self.bands

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, rows: slice | np.ndarray) -> "Candidates":
        return Candidates(self.a[rows], self.b[rows], self.bands[rows])


class Scores(NamedTuple):
    """Each window's best lag, which is positive if a leads. Arrays are (pairs, windows)."""

    r: np.ndarray
    """NaN where the window does not pass."""
    lag: np.ndarray
    n: np.ndarray

    @classmethod
    def failing(cls, pairs: int, windows: int) -> "Scores":
        shape = pairs, windows
        return cls(np.full(shape, np.nan), np.zeros(shape, np.int32), np.zeros(shape, np.int32))

    def put(self, where: Any, scores: "Scores") -> None:
        for own, given in zip(self, scores, strict=True):
            own[where] = given
