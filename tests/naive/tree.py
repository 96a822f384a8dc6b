"""The difference tree, its synopsis and its error bound, straight from the definitions."""

import math
from collections import deque
from fractions import Fraction

import numpy as np


def nodes(paths):
    """(left leaves, right leaves, level) of each node, breadth first, for sorted paths."""
    found = []
    waiting = deque([list(range(len(paths)))])
    while waiting:
        leaves = waiting.popleft()
        if len(leaves) == 1:
            continue
        level = 0
        while len({paths[leaf][level] for leaf in leaves}) == 1:
            level += 1
        children = sorted({paths[leaf][level] for leaf in leaves})
        first_half = children[: math.ceil(len(children) / 2)]
        left = [leaf for leaf in leaves if paths[leaf][level] in first_half]
        right = [leaf for leaf in leaves if paths[leaf][level] not in first_half]
        found.append((left, right, level))
        waiting += [left, right]
    return found


def exact_mean(values):
    return sum(map(Fraction, values)) / len(values)


def coefficients(tree, row):
    """One tick's mean and coefficients; NaN where there is none."""
    present = ~np.isnan(row)
    n = int(present.sum())
    found = np.full(len(tree), np.nan)
    for node, (left, right, _) in enumerate(tree):
        a, b = row[left][present[left]], row[right][present[right]]
        if len(a) and len(b):
            scale = math.sqrt(len(a) * len(b) / ((len(a) + len(b)) * n))
            found[node] = scale * float(exact_mean(a) - exact_mean(b))
    return (float(exact_mean(row[present])) if n else np.nan), found


def ranking(found):
    """The nodes that have a coefficient, largest first, ties to the lower number."""
    existing = [node for node in range(len(found)) if not math.isnan(found[node])]
    return sorted(existing, key=lambda node: (-abs(found[node]), node))


def wavelet(node, present):
    """What a coefficient of 1 at this node adds to each leaf."""
    left, right, _ = node
    n_left, n_right = present[left].sum(), present[right].sum()
    height = math.sqrt(present.sum() * n_left * n_right / (n_left + n_right))
    shape = np.zeros(len(present))
    shape[left], shape[right] = height / n_left, -height / n_right
    return shape * present


def rebuild(tree, row, kept):
    """One tick's values from its mean and the coefficients of the nodes in `kept`."""
    present = ~np.isnan(row)
    mean, found = coefficients(tree, row)
    rebuilt = np.where(present, mean, np.nan)
    for node in kept:
        rebuilt += found[node] * wavelet(tree[node], present)
    return rebuilt


def sum_bound(tree, row, kept, weights):
    """The bound, before rounding, on the error of the weighted sum of the rebuilt values."""
    present = ~np.isnan(row)
    _, found = coefficients(tree, row)
    dropped = [node for node in ranking(found) if node not in kept]
    if not dropped:
        return 0.0
    a = [wavelet(tree[node], present) @ weights for node in dropped]
    by_largest = np.abs(found[dropped]).max() * np.abs(a).sum()
    return min(by_largest, math.hypot(*found[dropped]) * math.hypot(*a))
