"""The difference tree against PyWavelets and NumPy, on one thread, per block of 256 ticks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pywt
from timing import best_times, print_ratios

from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.tree import top_coefficients

TICKS, SERIES = 256, 8192
TREE = Tree.from_forks(np.zeros(SERIES, np.uint8))


def haar_top(pieces: list[np.ndarray], axis: int, k: int) -> list[np.ndarray]:
    """The rival: where each tick's k largest Haar details are, unsorted."""
    chosen = []
    for piece in pieces:
        details = np.concatenate(pywt.wavedec(piece, "haar", axis=axis)[1:], axis=axis)
        order = np.argpartition(np.abs(details, out=details), -k, axis=axis)
        chosen.append(order[:, -k:].copy() if axis else order[-k:].T.copy())
    return chosen


def best_rival(values: np.ndarray, k: int) -> partial[list[np.ndarray]]:
    """The rival in its quickest layout: by series, or by tick in pieces that suit the cache."""
    layouts = [(np.split(values, TICKS // ticks), 1) for ticks in (4, 8, 16, 32, 64, TICKS)]
    layouts.append(([np.ascontiguousarray(values.T)], 0))
    rivals = [partial(haar_top, pieces, axis, k) for pieces, axis in layouts]
    return rivals[np.argmin(best_times(rivals, repeats=3))]


def top_k_rows(noise: np.ndarray) -> Iterator[tuple[str, float, float]]:
    walks = 20 + noise.cumsum(axis=0)
    for name, values, k in [
        ("noise", noise, 64),
        ("random walks", walks, 64),
        ("whole numbers", noise.round(), 64),
        ("noise", noise, SERIES // 10),
    ]:
        ours, rival = partial(top_coefficients, TREE, values, k), best_rival(values, k)
        details = np.concatenate(pywt.wavedec(values, "haar")[1:], axis=1) / np.sqrt(SERIES)
        theirs = np.abs(np.take_along_axis(details, np.concatenate(rival()), axis=1))
        np.testing.assert_allclose(np.abs(ours().values), np.sort(theirs)[:, ::-1], atol=1e-12)
        our_time, their_time = best_times([ours, rival], repeats=30)
        yield f"{name}, k = {k}", our_time, their_time


if __name__ == "__main__":
    noise = np.random.default_rng(0).normal(size=(TICKS, SERIES))
    print_ratios(
        f"Tree and top k of {SERIES:,} series", "wavedec + argpartition", top_k_rows(noise)
    )
