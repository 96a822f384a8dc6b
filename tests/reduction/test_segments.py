from itertools import pairwise

import numpy as np
import pytest

from naive import lag as naive
from streamcube.reduction.segments import lcs, segment, segment_lcs


def test_a_zigzag_is_cut_at_its_corners():
    values = np.r_[np.arange(10), 20 - 2 * np.arange(8), 3 * np.arange(12)].astype(float)
    segments = segment(values, 5, max_error=1e-6)
    assert segments.edges.tolist() == [0, 10, 18, 30]
    np.testing.assert_allclose(segments.slopes, [1, -2, 3])
    assert segments.trend().tolist() == [1] * 10 + [-1] * 8 + [1] * 12


@pytest.mark.parametrize("seed", range(6))
def test_segments_cover_the_series_within_the_error(seed):
    values = np.random.default_rng(seed).normal(size=300 + seed).cumsum()
    edges = segment(values, 12, max_error=9.0).edges
    assert (edges[0], edges[-1]) == (0, len(values))
    assert 5 < len(edges) < 60
    assert all(a < b and naive.line_error(values[a:b]) <= 9 + 1e-9 for a, b in pairwise(edges))


def test_the_default_error_follows_the_scale():
    values = np.random.default_rng(0).normal(size=400).cumsum()
    assert segment(values, 15).edges.tolist() == segment(values * 1024, 15).edges.tolist()


@pytest.mark.parametrize("values", [[], [1.0], [np.nan] * 5, [2.0] * 50, [1, np.nan, np.nan, 4]])
def test_every_cell_has_a_trend(values):
    assert len(segment(np.array(values, float), 4).trend()) == len(values)


def test_common_subsequences():
    random = np.random.default_rng(0)
    for _ in range(60):
        first, second = (
            np.repeat(random.choice([-1, 1], 7), random.integers(1, 6, 7)).astype(np.int8)
            for _ in range(2)
        )
        longest = naive.common_subsequence(first, second)
        assert lcs(first, second) == longest
        assert 0.6 * longest <= segment_lcs(first, second) <= longest
        assert segment_lcs(first, first) == len(first)


def test_the_rest_of_a_run_matches_later_runs():
    assert segment_lcs(np.ones(5, np.int8), np.array([1, 1, -1, 1, 1, 1], np.int8)) == 5
