from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naive import tree as naive
from streamcube.cube.series import ranks_of
from streamcube.reduction.hierarchy import Tree, arrange, keep_leaves, natural_key, natural_ranks


def random_paths(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 80), rng.integers(1, 5))
    return rng.permutation(np.unique(rng.integers(0, rng.integers(2, 9), shape), axis=0))


def test_numbers_in_labels_sort_by_value():
    ordered = ["", "0", "00", "007", "7", "10", "9" * 5000, "1" + "0" * 5000, "a", "a1b2", "a1b10"]
    ordered += ["rack", "rack2", "rack2a", "rack10", "racks", "²", "٣", "\ud800"]
    assert sorted(set(ordered), key=natural_key) == ordered
    many = ordered[:-1] + [f"𝄞{number}" for number in range(200)]
    assert ranks_of(pa.array(many[::-1])).tolist() == list(range(len(many)))[::-1]


@given(st.lists(st.text("019a/\0²") | st.text(), max_size=12))
def test_ranks_are_dense_and_follow_the_key(labels):
    distinct = sorted(set(labels), key=natural_key)
    assert len(set(map(natural_key, distinct))) == len(distinct)
    ranks = natural_ranks(labels)
    assert ranks.dtype == np.int32
    assert ranks.tolist() == [distinct.index(label) for label in labels]
    with mock.patch("streamcube.cube.series._MOST_RANKED_SINGLY", 0):
        assert ranks_of(pa.array(labels, pa.string())).tolist() == ranks.tolist()


@pytest.mark.parametrize("seed", range(40))
def test_the_tree_equals_the_twins(seed):
    paths = random_paths(seed)
    order, forks = arrange(paths)
    assert paths[order].tolist() == sorted(paths.tolist())
    tree = Tree.from_forks(forks)
    spans = zip(tree.start, tree.middle, tree.stop, tree.level, strict=True)
    found = [(list(range(a, b)), list(range(b, c)), level) for a, b, c, level in spans]
    assert found == naive.nodes(paths[order].tolist())
    above = [np.sum((tree.start <= leaf) & (leaf < tree.stop)) for leaf in range(tree.leaves)]
    assert tree.depth == max(above)


@pytest.mark.parametrize("seed", range(20))
def test_keeping_leaves_is_arranging_them_afresh(seed):
    paths = random_paths(seed)
    order, forks = arrange(paths)
    keep = np.random.default_rng(seed).random(len(paths)) < seed / 19
    np.testing.assert_array_equal(keep_leaves(forks, keep), arrange(paths[order][keep])[1])


def test_a_million_leaves():
    tree = Tree.from_forks(np.zeros(1_000_000, np.uint8))
    assert tree.depth == 20
    np.testing.assert_array_equal(tree.middle, (tree.start + tree.stop + 1) // 2)


def test_impossible_hierarchies_are_refused():
    with pytest.raises(ValueError, match="same labels"):
        arrange(np.array([[0, 1], [0, 0], [0, 1]]))
    with pytest.raises(ValueError, match="at least one leaf"):
        Tree.from_forks(np.zeros(0, np.uint8))
