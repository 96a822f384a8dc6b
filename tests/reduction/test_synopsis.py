import dataclasses
from fractions import Fraction

import numpy as np
import pytest

from naive import tree as naive
from streamcube.reduction.group_sums import GroupSummer
from streamcube.reduction.hierarchy import Tree, arrange
from streamcube.reduction.synopsis import SynopsisArrays
from streamcube.reduction.tree import top_coefficients

TICKS = 6


def group_sums(tree, top, counts, groups, group_count, baseline=None):
    return GroupSummer(tree, groups, group_count).sums(
        SynopsisArrays.of(tree, top, counts, baseline)
    )


def rebuild(tree, top, present, baseline=None):
    sums, counts, _ = group_sums(tree, top, present, np.arange(tree.leaves), tree.leaves, baseline)
    return np.where(counts > 0, sums, np.nan)


class Block:
    """A random hierarchy with gaps, several readings per tick, and groups of some kind."""

    def __init__(self, seed, with_baseline, offset=0.0, scale=1.0, spike=0.0):
        rng = np.random.default_rng(seed)
        paths = np.unique(rng.integers(0, 4, (rng.integers(1, 40), 3)), axis=0)
        n = self.leaves = len(paths)
        self.tree, self.twin = Tree.from_forks(arrange(paths)[1]), naive.nodes(paths.tolist())
        counts = rng.integers(1, rng.choice([2, 6]), (TICKS, n))
        counts *= rng.random((TICKS, n)) >= rng.choice([0, 0.2, 0.8])
        counts[2], counts[4] = counts[1], 0
        self.counts = counts.astype(np.int32)
        readings = offset + scale * (rng.normal(size=(TICKS, n, 5)) + 3 * rng.normal(size=(n, 1)))
        readings[:, :, 0] += spike * (rng.random((TICKS, n)) < 0.05)
        self.readings = readings * (np.arange(5) < counts[:, :, None])
        with np.errstate(invalid="ignore"):
            self.values = self.readings.sum(axis=2) / counts
            means = np.nansum(self.values, axis=0) / (counts > 0).sum(axis=0)
        self.baseline = means if with_baseline else None
        self.residuals = self.values - means if with_baseline else self.values
        choices = [rng.integers(-1, 4, n), paths[:, 0], rng.permutation(n) - 1, np.zeros(n, int)]
        self.groups = choices[seed % 4].astype(np.int32)
        self.group_count = self.groups.max() + 2  # The last one is empty.

    def top(self, k):
        return top_coefficients(self.tree, self.values, k, self.baseline)

    def sums(self, top):
        return group_sums(self.tree, top, self.counts, self.groups, self.group_count, self.baseline)


@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_values_sums_and_bounds_equal_the_twins(seed, with_baseline):
    block = Block(seed, with_baseline)
    for k in (0, 3, block.leaves // 2, block.leaves):
        top = block.top(k)
        rebuilt = rebuild(block.tree, top, block.counts > 0, block.baseline)
        sums, counts, errors = block.sums(top)
        for tick, row in enumerate(block.residuals):
            kept = [node for node in top.nodes[tick] if node >= 0]
            expected = naive.rebuild(block.twin, row, kept)
            expected += block.baseline if with_baseline else 0
            np.testing.assert_allclose(rebuilt[tick], expected, atol=1e-12)
            for group in range(0, block.group_count, 1 + block.group_count // 6):
                weights = block.counts[tick] * (block.groups == group)
                bound = naive.sum_bound(block.twin, row, kept, weights)
                assert counts[tick, group] == weights.sum()
                assert sums[tick, group] == pytest.approx(np.nansum(weights * expected), abs=1e-10)
                assert errors[tick, group] == pytest.approx(bound, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        {},
        {"offset": 1e9},
        {"offset": 0.1, "scale": 0.0},
        {"spike": 1e13},
        {"offset": -1e9, "spike": 1e13},
        {"scale": 1e200},
        {"scale": 1e-200},
    ],
    ids=str,
)
def test_the_bound_holds_and_shrinks_to_rounding(data, with_baseline):
    for seed in range(40):
        block = Block(seed, with_baseline, **data)
        exact = np.zeros((TICKS, block.group_count), object)
        for tick, leaf in np.argwhere(block.counts * (block.groups >= 0)):
            exact[tick, block.groups[leaf]] += sum(map(Fraction, block.readings[tick, leaf]))
        rounding = 1e-12 * np.abs(block.readings).max()
        previous = np.inf
        for k in (0, 1, 2, 5, 12, 25, 40):
            sums, counts, errors = block.sums(block.top(k))
            assert np.isfinite(errors).all()
            for cell in np.ndindex(sums.shape):
                assert abs(Fraction(sums[cell]) - exact[cell]) <= errors[cell], (seed, k, cell)
            assert (errors <= previous * (1 + 1e-9)).all()
            previous = errors
        assert (errors <= rounding * counts).all()


@pytest.mark.parametrize("seed", range(10))
def test_dropped_squares_are_the_mean_squared_error(seed):
    block = Block(seed, with_baseline=seed % 2)
    top, present = block.top(3), block.counts > 0
    misses = rebuild(block.tree, top, present, block.baseline) - block.values
    expected = np.nansum(misses**2, axis=1) / np.maximum(present.sum(axis=1), 1)
    np.testing.assert_allclose(top.dropped_squares, expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_one_row_of_counts_stands_for_every_tick(seed):
    block = Block(seed, with_baseline=False)
    row = block.counts[:1]
    block.values = np.where(row > 0, np.nan_to_num(block.values), np.nan)
    top = block.top(4)
    block.counts = np.repeat(row, TICKS, axis=0)
    expected = block.sums(top)
    for counts in (row, np.broadcast_to(row, block.values.shape)):
        block.counts = counts
        np.testing.assert_array_equal(block.sums(top), expected)


def test_a_larger_magnitude_covers_readings_that_cancel_within_a_tick():
    tree = Tree.from_forks(np.zeros(2, np.uint8))
    top = top_coefficients(tree, np.array([[(1e13 + 0.3 - 1e13) / 3, 1.0]]), 1)
    top = dataclasses.replace(top, magnitude=np.array([1e13]))
    sums, _, errors = group_sums(tree, top, np.array([[3, 1]]), np.array([0, 0]), 1)
    assert 1e-4 < abs(sums[0, 0] - 1.3) <= errors[0, 0]


def test_arguments_that_do_not_fit_the_synopsis_are_refused():
    tree = Tree.from_forks(np.zeros(4, np.uint8))
    top = top_coefficients(tree, np.array([[1.0, 2, 4, 8]] * 3), 3)
    ones, groups = np.ones((3, 4), np.int32), np.array([0, 0, 1, 1])
    with pytest.raises(ValueError, match="counts has shape"):
        group_sums(tree, top, ones[:2], groups, 2)
    with pytest.raises(ValueError, match="no group 1"):
        group_sums(tree, top, ones, groups, 1)
    with pytest.raises(ValueError, match="no coefficient"):
        group_sums(tree, top, ones * [1, 0, 1, 1], groups, 2)
    with pytest.raises(ValueError, match="no coefficient"):
        rebuild(tree, top, np.array([[True, False, True, True]]))
    with pytest.raises(ValueError, match="more than 3 leaves"):
        rebuild(Tree.from_forks(np.zeros(3, np.uint8)), top, ones[:, :3] > 0)


@pytest.mark.parametrize("seed", range(12))
def test_a_grouping_carries_nothing_over_from_one_synopsis_to_the_next(seed):
    block, rng = Block(seed, with_baseline=True), np.random.default_rng(seed)
    summer = GroupSummer(block.tree, block.groups, block.group_count)
    for ticks in ([0, 1], [2, 3], [3], [3, 4, 5], [0, 1, 2], [2, 0]):
        baseline, counts = rng.normal(size=block.leaves), block.counts[ticks]
        top = top_coefficients(block.tree, block.values[ticks], rng.integers(6), baseline)
        afresh = group_sums(block.tree, top, counts, block.groups, block.group_count, baseline)
        found = summer.sums(SynopsisArrays.of(block.tree, top, counts, baseline))
        np.testing.assert_array_equal(found, afresh)
