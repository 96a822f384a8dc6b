import dataclasses

import numpy as np
import pytest
import pywt

from naive import tree as naive
from streamcube.reduction.hierarchy import Tree, arrange
from streamcube.reduction.tree import coefficients, top_coefficients

TWO_RACKS = Tree.from_forks(np.array([0, 1, 1, 0, 1], np.uint8))

DATA = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < 0.5),
    "sparse": lambda rng, shape: 1.0 * (rng.random(shape) < 0.002),
    "near ties": lambda rng, shape: rng.integers(0, 3, shape) + 1e-14 * rng.random(shape),
    "wild ticks": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, (shape[0], 1))
    ),
    "wild leaves": lambda rng, shape: 10.0 ** rng.uniform(-150, 150, shape),
}


def flat_tree(leaves):
    return Tree.from_forks(np.zeros(leaves, np.uint8))


def random_tree(rng, leaves):
    return Tree.from_forks(rng.choice(4, leaves, p=[0.02, 0.08, 0.3, 0.6]).astype(np.uint8))


def with_gaps(rng, values):
    """Whole ticks, ticks with a few gaps and with many, and empty ones."""
    share = rng.choice([0, 0.1, 0.9, 1], (len(values), 1), p=[0.7, 0.15, 0.1, 0.05])
    return np.where(rng.random(values.shape) < share, np.nan, values)


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([32, 48, 40, 36, 32], [37.6, 2.94, 0, 1.26, -5.06]),
        ([74.60, 75.69, 75.81, 75.71, 76.29], [75.62, -0.31, -0.24, -0.18, -0.34]),
        ([74.60, 75.69, 75.81, 75.71, 82.2], [76.80, -1.76, -0.24, -2.05, -0.34]),
        ([74.60, 75.69, 90.9, 75.71, 76.29], [78.64, 2.15, -5.75, -0.18, -0.34]),
        ([74.60, 75.69, 75.81, 92.71, 93.29], [82.42, -8.64, -0.24, -0.18, -0.34]),
    ],
)
def test_the_examples_of_the_chaos_paper(readings, expected):
    mean, found = coefficients(TWO_RACKS, np.array([readings]))
    assert [mean[0], *found[0]] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("leaves", [2, 8, 512, 2048])
def test_dyadic_trees_give_haar_coefficients(leaves):
    values = np.random.default_rng(leaves).normal(size=(5, leaves))
    haar = np.concatenate(pywt.wavedec(values, "haar"), axis=1) / np.sqrt(leaves)
    found = np.column_stack(coefficients(flat_tree(leaves), values))
    np.testing.assert_allclose(found, haar, atol=1e-14)


@pytest.mark.parametrize("leaves", [1, 2, 3, 7, 45, 511, 512, 513, 1025, 1400])
def test_coefficients_equal_the_twins(leaves):
    rng = np.random.default_rng(leaves)
    paths = np.column_stack([rng.integers(0, 6, (leaves, 3)), np.arange(leaves)])
    order, forks = arrange(paths)
    values = rng.normal(size=(7, leaves))
    values[4:][rng.random((3, leaves)) < [[0.2], [1], [0.9]]] = np.nan
    twin = naive.nodes(paths[order].tolist())
    means, found = coefficients(Tree.from_forks(forks), values)
    for tick in (0, 3, 4, 5, 6):
        mean, expected = naive.coefficients(twin, values[tick])
        np.testing.assert_allclose([means[tick], *found[tick]], [mean, *expected], atol=1e-14)


def test_a_large_offset_costs_no_more_than_the_readings_own_rounding():
    rng = np.random.default_rng(0)
    tree, values = random_tree(rng, 1000), with_gaps(rng, rng.integers(0, 9, (12, 1000)))
    shifted, plain = coefficients(tree, values + 1e9)[1], coefficients(tree, values)[1]
    np.testing.assert_allclose(shifted, plain, rtol=0, atol=np.spacing(1e9))


def test_equal_values_give_exactly_zero():
    rng = np.random.default_rng(1)
    mean, found = coefficients(random_tree(rng, 300), with_gaps(rng, np.full((20, 300), 1e9 + 0.1)))
    assert set(found[~np.isnan(found)]) == {0.0}
    assert set(mean[~np.isnan(mean)]) == {1e9 + 0.1}


@pytest.mark.parametrize("leaves", [1, 2, 30, 45, 600, 3001])
@pytest.mark.parametrize("data", DATA)
def test_the_top_k_is_the_head_of_the_full_ranking(data, leaves):
    rng = np.random.default_rng(leaves)
    tree, values = random_tree(rng, leaves), with_gaps(rng, DATA[data](rng, (23, leaves)))
    mean, found = coefficients(tree, values)
    rankings = [naive.ranking(row) for row in found.tolist()]
    for k in (0, 1, 16, leaves // 10, leaves + 5):
        top, width = top_coefficients(tree, values, k), min(k, leaves - 1)
        np.testing.assert_array_equal(top.mean, mean)
        largest = np.nan_to_num(np.abs(values)).max(axis=1)
        assert (largest <= top.magnitude * (1 + 1e-12)).all()
        assert (top.magnitude <= largest * (1 + leaves**0.5)).all()
        for tick, ranking in enumerate(rankings):
            kept, dropped = ranking[:k], found[tick, ranking[k:]]
            padding = width - len(kept)
            assert top.nodes[tick].tolist() == kept + [-1] * padding
            assert top.values[tick].tolist() == found[tick, kept].tolist() + [0] * padding
            assert top.dropped_max[tick] == np.abs(dropped).max(initial=0)
            assert top.dropped_squares[tick] == pytest.approx(dropped @ dropped, rel=1e-12, abs=0)


def test_a_tick_does_not_depend_on_the_ticks_beside_it():
    rng = np.random.default_rng(2)
    tree, values = random_tree(rng, 900), with_gaps(rng, rng.normal(size=(30, 900)))
    together = dataclasses.astuple(top_coefficients(tree, values, 20))
    for tick in range(len(values)):
        alone = dataclasses.astuple(top_coefficients(tree, values[tick : tick + 1], 20))
        np.testing.assert_equal([field[tick] for field in together], [field[0] for field in alone])


def test_the_baseline_is_subtracted_first():
    rng = np.random.default_rng(3)
    tree, values, baseline = random_tree(rng, 50), rng.normal(size=(9, 50)), rng.normal(size=50)
    np.testing.assert_equal(
        dataclasses.astuple(top_coefficients(tree, values, 5, baseline)),
        dataclasses.astuple(top_coefficients(tree, values - baseline, 5)),
    )


@pytest.mark.parametrize("k", [0, 1, 7, 19])
def test_truncating_equals_asking_for_fewer(k):
    rng = np.random.default_rng(k)
    tree, values = random_tree(rng, 60), with_gaps(rng, rng.normal(size=(40, 60)))
    top = top_coefficients(tree, values, 20)
    expected = dataclasses.astuple(top_coefficients(tree, values, k))
    for field, wanted in zip(dataclasses.astuple(top.truncated(k)), expected, strict=True):
        np.testing.assert_allclose(field, wanted, rtol=1e-13, strict=True)
    assert top.truncated(20) is top


def test_a_block_may_have_no_ticks():
    assert top_coefficients(TWO_RACKS, np.empty((0, 5)), 3).nodes.shape == (0, 3)


def test_arguments_that_do_not_fit_the_tree_are_refused():
    with pytest.raises(ValueError, match="values has shape"):
        coefficients(TWO_RACKS, np.zeros((3, 4)))
    with pytest.raises(ValueError, match="baseline has shape"):
        top_coefficients(TWO_RACKS, np.zeros((3, 5)), 2, np.zeros(4))
    with pytest.raises(ValueError, match="negative"):
        top_coefficients(TWO_RACKS, np.zeros((3, 5)), -1)


@pytest.mark.parametrize("data", [name for name in DATA if name != "wild leaves"])
@pytest.mark.parametrize("leaves", [1, 2, 3, 7, 45, 600])
def test_small_trees_give_the_same_bits_without_a_compiler(monkeypatch, data, leaves):
    rng = np.random.default_rng(leaves)
    forks = rng.choice(4, leaves, p=[0.02, 0.08, 0.3, 0.6]).astype(np.uint8)
    values = with_gaps(rng, DATA[data](rng, (23, leaves)))
    cases = [(k, base) for k in (0, 1, 16, leaves) for base in (None, rng.normal(size=leaves))]

    def tops():
        tree = Tree.from_forks(forks)
        found = [top_coefficients(tree, values, k, base) for k, base in cases]
        return [dataclasses.asdict(result) for result in (tree, *found)]

    compiled = tops()
    for module in ("compiling", "tree"):
        monkeypatch.setattr(f"streamcube.reduction.{module}.worth_compiling", lambda *_: False)
    monkeypatch.setattr("streamcube.reduction.tree._compiled_top", None)
    for found, expected in zip(tops(), compiled, strict=True):
        for name in expected:
            np.testing.assert_array_equal(found[name], expected[name], name, strict=True)
