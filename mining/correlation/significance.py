"""The p-values of Fisher's test, for millions of pairs at a time."""

import math

import numpy as np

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
_BLOCK = 1024


def p_values(
    found: tuple[np.ndarray, ...], memory: np.ndarray, side: int, threshold: float
) -> np.ndarray:
    """Compute a row of p-values with n, and one with the effective n, from a, b, r and n."""
    both = np.empty((2, len(found[0])))
    with np.errstate(divide="ignore", invalid="ignore"):  # z is infinite where |r| is 1
        _scores(found, memory, side, threshold, both)
    to_tails(both.reshape(-1))
    return both


def to_tails(x: np.ndarray) -> None:
    """Replace x by erfc(x) / 2. Unlike the C library's, this erfc runs in SIMD registers."""
    _to_tails(x, np.empty(_BLOCK))


@entry
def _scores(
    found: tuple[np.ndarray, ...], memory: np.ndarray, side: int, threshold: float, both: np.ndarray
) -> None:
    """How far Fisher's z is over the threshold's, in standard errors, divided by the root of 2."""
    firsts, seconds, rs, ns = found
    odds = (1 - threshold) / (1 + threshold)
    for pair in range(len(rs)):
        strength = rs[pair] * side if side else abs(rs[pair])
        excess = 0.5 * np.log(odds * (1 + strength) / (1 - strength))
        product, n = memory[firsts[pair]] * memory[seconds[pair]], ns[pair]
        fewer = n * (1 - product) / (1 + product) if product > 0 else n
        both[0, pair] = excess * math.sqrt((n - 3) / 2) if n > 3 else -np.inf
        both[1, pair] = excess * math.sqrt((fewer - 3) / 2) if fewer > 3 else -np.inf


@entry(fastmath={"contract"})
def _to_tails(values: np.ndarray, bells: np.ndarray) -> None:
    for first in range(0, len(values), _BLOCK):
        block = values[first : first + _BLOCK]
        for at in range(len(block)):  # apart, since a call would keep the next loop scalar
            bells[at] = math.exp(-block[at] * block[at])
        for at in range(len(block)):
            x = abs(block[at]) if abs(block[at]) < _FARTHEST else _FARTHEST
            u, fitted = x / (x + 4), 0.0
            for power in range(len(_Q)):
                fitted = fitted * (2 * u - 1) + _Q[power]
            tail = bells[at] * (1 + u * fitted) / (2 + 4 * x)
            block[at] = 1 - tail if block[at] < 0 else tail
