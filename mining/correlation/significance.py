"""The p-values of Fisher's test, for millions of pairs at a time."""

import math

import numpy as np

from streamcube.cube.tasks import batch_slices
from streamcube.reduction.compiling import entry

# (1 + 2x) exp(x²) erfc(x) is 1 + u Q(2u - 1), where u = x / (x + 4). This is a least-squares fit
# of Q, highest power first, good to 1e-14 wherever erfc is above 0.
_Q = np.array([
    1.1996045823354047e-07, -1.0396311183095638e-07, -1.396250743396037e-06,
    2.2068807585308274e-06, 9.095446097927438e-06, -3.174156072344363e-05,
    -1.700618289314955e-05, 0.00031835790718521406, -0.0007168833663874171,
    -0.000798698729775973, 0.010862640066869373, -0.04325810113843921,
    0.1175931321845952, -0.25025386461038585, 0.43771953460044166,
    -0.6397976666266779, 0.7759917751364334, -0.7452324709322371,
    0.4659902372511089,
])  # fmt: skip
_FARTHEST = 28.0
_CACHED_PAIRS = 1 << 14


def p_values(
    found: tuple[np.ndarray, ...], memory: np.ndarray, side: int, threshold: float
) -> np.ndarray:
    """Compute a row of p-values with n, and one with the effective n, from a, b, r and n."""
    both = np.empty((2, len(found[0])))
    for some in batch_slices(both.shape[1], _CACHED_PAIRS):
        odds, (plain, effective) = np.empty(some.stop - some.start), both[:, some]
        with np.errstate(divide="ignore", invalid="ignore"):  # z is infinite where |r| is 1
            own = tuple(column[some] for column in found)
            _odds_and_cells(own, memory, side, threshold, (odds, plain, effective))
            np.log(odds, out=odds)  # NumPy's runs in SIMD registers, and Numba's does not
            for cells in (plain, effective):
                _to_scores(cells, odds)
                to_tails(cells)
    return both


def to_tails(x: np.ndarray) -> None:
    """Replace x by erfc(x) / 2. Unlike the C library's, this erfc runs in SIMD registers."""
    with np.errstate(over="ignore", under="ignore"):
        bells = np.square(x)
        _to_tails(x, np.exp(np.negative(bells, out=bells), out=bells))


@entry
def _odds_and_cells(
    found: tuple[np.ndarray, ...],
    memory: np.ndarray,
    side: int,
    threshold: float,
    out: tuple[np.ndarray, ...],
) -> None:
    """The odds whose logarithm is twice Fisher's z over the threshold's; n; and the effective n."""
    (firsts, seconds, rs, ns), (odds, plain, effective) = found, out
    for pair in range(len(rs)):
        effective[pair] = memory[np.uint32(firsts[pair])] * memory[np.uint32(seconds[pair])]
    of_threshold = (1 - threshold) / (1 + threshold)
    for pair in range(len(rs)):
        strength = rs[pair] * side if side else abs(rs[pair])
        odds[pair] = of_threshold * (1 + strength) / (1 - strength)
        product, plain[pair] = max(effective[pair], 0.0), ns[pair]
        effective[pair] = ns[pair] * (1 - product) / (1 + product)


@entry
def _to_scores(cells: np.ndarray, log_odds: np.ndarray) -> None:
    """Replace n by the excess of z in standard errors, divided by the root of 2."""
    for pair in range(len(cells)):
        n = cells[pair]
        cells[pair] = 0.5 * log_odds[pair] * math.sqrt((n - 3) / 2) if n > 3 else -np.inf


@entry(fastmath={"contract"})
def _to_tails(values: np.ndarray, bells: np.ndarray) -> None:
    for at in range(len(values)):
        x = abs(values[at]) if abs(values[at]) < _FARTHEST else _FARTHEST
        u, fitted = x / (x + 4), 0.0
        for power in range(len(_Q)):
            fitted = fitted * (2 * u - 1) + _Q[power]
        tail = bells[at] * (1 + u * fitted) / (2 + 4 * x)
        values[at] = 1 - tail if values[at] < 0 else tail
