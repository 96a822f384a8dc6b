"""Turns the buckets of a histogram into cumulative counts with `le` labels, exactly.

An exponential histogram lists only the buckets that it has filled. Stored like that, a sum by `le`
would miss, at each bound, the series and times that lack it. So all the histograms of a metric get
one ladder of bounds. Its rungs are bounds of the sender's too, so no count is estimated.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_FINEST_SCALE = 2
"""Four bounds to a doubling. Senders lower their scale as they go, but seldom below this."""
_COARSEST_SCALE = -10
_SECONDS, _OTHERS = (-20, 14), (-10, 32)
"""The powers of two that the ladder always spans."""
_FARTHEST_POWER = 64
"""Beyond it there are no bounds, so that one odd observation cannot make thousands."""


class Inexact(ValueError):
    """The histogram contradicts itself, or has a layout that is not known."""


class Buckets(NamedTuple):
    bounds: tuple[str, ...]
    values: Sequence[float]


class Side(NamedTuple):
    """The buckets on one side of 0. Bucket i holds sizes above base ** (i - 1), up to base ** i."""

    indexes: np.ndarray
    counts: np.ndarray


EMPTY = Side(np.empty(0, np.int64), np.empty(0))


def explicit(bounds: Sequence[float], counts: np.ndarray, count: float) -> Buckets:
    """`counts` has one more than `bounds`, for what lies above them all."""
    if len(counts) != len(bounds) + 1:
        raise Inexact
    _check(counts, count)
    labels = _explicit_labels(tuple(bounds))
    return Buckets(labels, [*np.cumsum(counts)[: len(labels) - 1].tolist(), count])


def exponential(
    name: str,
    scale: int,
    negative: Side,
    zero: tuple[float, float],
    positive: Side,
    count: float,
) -> Buckets:
    """The base is 2 ** 2 ** -scale. `zero` is the zero bucket's threshold and count."""
    threshold, zeros = zero
    if scale < _COARSEST_SCALE or not 0 <= threshold < math.inf:
        raise Inexact
    _check(np.concatenate([negative.counts, [zeros], positive.counts]), count)
    coarser = min(max(scale - _FINEST_SCALE, 0), 62)
    scale = min(scale, _FINEST_SCALE)
    negative, positive = (_merged(side, coarser) for side in (negative, positive))
    low, high = _rungs(_SECONDS if "seconds" in name.split("_") else _OTHERS, scale)
    lowest, highest = _rungs((-_FARTHEST_POWER, _FARTHEST_POWER), scale)
    filled = np.concatenate([negative.indexes, positive.indexes])
    if len(filled):
        low = max(min(low, int(filled.min()) - 1), lowest)
        high = min(max(high, int(positive.indexes.max(initial=high))), highest)
    deepest = min(int(negative.indexes.max(initial=low - 1)), highest)
    down, up, labels = _ladder(scale, low, high, deepest, threshold)
    below = np.cumsum(np.append(0, negative.counts))[-1]  # added up in the order of _up_to
    values = (below - _up_to(negative, down), [below + zeros], below + zeros + _up_to(positive, up))
    return Buckets(labels, [*np.concatenate(values).tolist(), count])


def number_text(number: float) -> str:
    """The shortest text that reads back as it: 1, 0.005 and +Inf, as Prometheus has for OTLP."""
    if math.isinf(number):
        return "+Inf" if number > 0 else "-Inf"
    if number == 0 or 1e-12 < abs(number) < 1e21:
        return np.format_float_positional(number + 0.0, trim="-")
    return repr(number)


def _check(counts: np.ndarray, count: float) -> None:
    """The count may be more than the buckets hold, since NaN is observed into none."""
    if not (counts.min() >= 0 and counts.sum() <= count * (1 + 1e-12) < math.inf):
        raise Inexact


@lru_cache(maxsize=64)
def _explicit_labels(bounds: tuple[float, ...]) -> tuple[str, ...]:
    if bounds[-1:] != (math.inf,):
        bounds = (*bounds, math.inf)
    if not (np.array(bounds[:-1]) < bounds[1:]).all():
        raise Inexact
    return tuple(map(number_text, bounds))


def _merged(side: Side, steps: int) -> Side:
    """Its filled buckets, at a scale that is so many steps coarser."""
    is_filled = side.counts > 0
    return Side(-(-side.indexes[is_filled] >> steps), side.counts[is_filled])


def _rungs(powers: tuple[int, int], scale: int) -> tuple[int, int]:
    return math.ceil(powers[0] * 2.0**scale), math.floor(powers[1] * 2.0**scale)


def _up_to(side: Side, rungs: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(side.counts))[np.searchsorted(side.indexes, rungs, "right")]


@lru_cache(maxsize=256)
def _ladder(
    scale: int, low: int, high: int, deepest: int, threshold: float
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """The rungs below the zero bucket, those above it, and the labels of all bounds in order."""

    def size(rung: int) -> float:
        power, fraction = divmod(rung * 2.0**-scale, 1)
        return math.ldexp(2**fraction, int(power))

    down = [rung for rung in range(deepest, low - 1, -1) if size(rung) >= threshold]
    up = [rung for rung in range(low, high + 1) if size(rung) > threshold]
    # A negative bucket leaves its upper bound out, so `le` is the number just below that.
    negative = [math.nextafter(-size(rung), -math.inf) for rung in down]
    labels = map(number_text, [*negative, threshold, *map(size, up), math.inf])
    return np.array(down, np.int64), np.array(up, np.int64), tuple(labels)
