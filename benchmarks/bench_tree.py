"""The difference tree against PyWavelets and NumPy, on one thread, per block of 256 ticks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pywt
from timing import best_time, best_times, print_ratios

from streamcube.reduction.hierarchy import Tree
from streamcube.reduction.synopsis import group_sums, rebuild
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


def group_rows(noise: np.ndarray) -> Iterator[tuple[str, float, float]]:
    counts = np.ones((1, SERIES), np.int32)
    for group_count, k in [(7, 16), (7, SERIES // 10), (SERIES, SERIES // 10)]:
        groups = np.arange(SERIES) * group_count // SERIES
        firsts = np.searchsorted(groups, np.arange(group_count))
        top = top_coefficients(TREE, noise, k)
        ours = partial(group_sums, TREE, top, counts, groups, group_count)

        def rival(top=top, firsts=firsts):
            return np.add.reduceat(rebuild(TREE, top, counts > 0), firsts, axis=1)

        np.testing.assert_allclose(ours()[0], rival(), atol=1e-9)
        yield f"{group_count:,} groups, k = {k}", best_time(ours), best_time(rival)


if __name__ == "__main__":
    noise = np.random.default_rng(0).normal(size=(TICKS, SERIES))
    print_ratios(
        f"Tree and top k of {SERIES:,} series", "wavedec + argpartition", top_k_rows(noise)
    )
    print_ratios("Group sums with bounds", "rebuild + reduceat, no bounds", group_rows(noise))
