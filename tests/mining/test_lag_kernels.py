"""Every way to score a window agrees with brute force, and the screen loses nothing."""

from functools import partial

import numpy as np
import pytest

from naive import lag as naive
from streamcube.mining.lag.bounds import cross_sums, fourier_scores
from streamcube.mining.lag.direct import direct_scores
from streamcube.mining.lag.gap_screen import Standardized, gappy_bands
from streamcube.mining.lag.narrowing import narrowed_scores
from streamcube.mining.lag.pair_screen import CHUNK, narrowed
from streamcube.mining.lag.ranks import rank_scores
from streamcube.mining.lag.running_sums import running_scores
from streamcube.mining.lag.scoring import DIRECT, FFT, RUNNING, Scorer, cheapest
from streamcube.mining.lag.search import Candidates, LagSearch
from streamcube.mining.lag.tiles import BlockTile

PAIR = Candidates.at_any_lag(np.array([0]), np.array([1]))


def running(values, pairs, starts, search):
    return Scorer(values, 0, search, RUNNING).scores(pairs, starts)


def awkward(random, series, cells):
    """Noise or walks, perhaps with ties, an offset, spikes, flat stretches and gaps."""
    values = random.normal(size=(series, cells))
    happens = iter(random.random(8) < 0.35)
    if next(happens):
        values = values.cumsum(axis=1)
    values[1::2, 2:] += random.choice([-3, 3]) * values[:-1:2, :-2]
    if next(happens):
        values = np.rint(values)
    if next(happens):
        values += 1e9
    if next(happens):
        values[np.arange(series), random.integers(cells, size=series)] = 1e13
    if next(happens):
        values[::3, 5:25] = values[::3, 5:6]
    if next(happens):
        values[::2][random.random(values[::2].shape) < random.choice([0.02, 0.3])] = np.nan
    if next(happens):
        values[:, random.integers(cells, size=3)] = np.nan
    if random.random() < 0.15:
        values[0] *= random.choice([1e-170, 1e170])
    return values


def test_the_papers_example():
    sums = cross_sums(np.arange(1.0, 6), np.arange(6.0, 11), 16)
    np.testing.assert_allclose(sums, [130, 90, 56, 29, 10, *[0] * 7, 30, 59, 86, 110], atol=1e-12)


@pytest.mark.parametrize("seed", range(60))
def test_every_way_agrees_with_brute_force(seed):
    random = np.random.default_rng(seed)
    values = awkward(random, 2, 60)
    length, max_lag = int(random.integers(6, 20)), int(random.integers(0, 8 if seed % 9 else 40))
    options = {
        "threshold": float(random.choice([0, 0.5])),
        "min_lag": int(random.integers(max_lag + 1) * (seed % 3 == 0)),
        "step": int(random.choice([1, 1, 3, 25])),
        "min_overlap": int(random.integers(4, length + 2)),
    }
    sign = ["both", "positive", "negative"][seed // 3 % 3]
    search = LagSearch.of(length, max_lag, sides=tuple(naive.SIDES[sign]), **options)
    if seed % 2:
        search, options["min_overlap"] = search._replace(min_overlap=4, needs_half=True), None
    starts = range(0, 60 - search.width + 1, search.step)
    ways = {
        "pearson": [running, direct_scores, fourier_scores, narrowed_scores],
        "spearman": [rank_scores],
    }
    for method, scorers in ways.items():
        rows = naive.windows(values, length, max_lag=max_lag, sign=sign, method=method, **options)
        for score in scorers:
            r, lag, n = (whole[0] for whole in score(values, PAIR, starts, search))
            found = np.flatnonzero(~np.isnan(r))
            assert [(starts[w], lag[w], n[w]) for w in found] == [(x[2], x[4], x[6]) for x in rows]
            np.testing.assert_allclose(r[found], [row[5] for row in rows], atol=1e-11)


@pytest.mark.parametrize(("length", "max_lag"), [(200, 20), (128, 0), (700, 150)])
def test_narrowing_long_windows_changes_no_digit(length, max_lag):
    random = np.random.default_rng(length)
    values = np.vstack([awkward(random, 2, length + max_lag + 1) for _ in range(10)])
    values[0], values[1] = np.sin(np.arange(values.shape[1]) / 200), np.arange(values.shape[1]) % 2
    values[2:4], values[4] = values[:2], 0.7 + 1e-16 * (values[5] > values[5, 0])
    search = LagSearch.of(length, max_lag, threshold=0.3, min_overlap=length + max_lag // 4)
    pairs = BlockTile(np.arange(len(values)), None).screened(values, search)
    found, expected = (f(values, pairs, range(2), search) for f in (narrowed_scores, direct_scores))
    assert np.isfinite(expected.r).sum() >= 4
    np.testing.assert_array_equal(found, expected)


def test_a_million_steps_lose_no_accuracy():
    values = np.random.default_rng(0).normal(size=(2, 1_000_000)) + 1e9
    values[:, 1000] = 1e13, -1e13
    search = LagSearch.of(20, 2, threshold=0.0, min_overlap=10)
    scores = running_scores(values, PAIR, range(1_000_000 - 21), search, 0)
    for start in (990, 1001, 500_000, 999_978):
        (row,) = naive.windows(values[:, start : start + 22], 20, max_lag=2, threshold=0)
        assert scores.r[0, start] == pytest.approx(row[5], abs=1e-13)


@pytest.mark.parametrize("seed", range(8))
def test_no_digit_depends_on_where_the_windows_were_cut(seed):
    values = np.random.default_rng(seed).normal(size=(2, 300)).cumsum(axis=1)
    values[0, 100 + seed] = np.nan
    score = partial(running_scores, search=LagSearch.of(30, 9, threshold=0.0, min_overlap=4))
    cut = 83 + 7 * seed
    whole = score(values, PAIR, range(262), origin=-50).r
    tail = score(values[:, cut:].copy(), PAIR, range(262 - cut), origin=cut - 50).r
    assert np.array_equal(whole[:, cut:], tail)


def test_rounding_in_a_constant_is_no_signal():
    jitter = 0.7 + np.spacing(0.7) * (np.random.default_rng(0).random(30) < 0.5)
    search = LagSearch.of(20, 3, threshold=0.0, min_overlap=4)
    for score in (running, direct_scores, fourier_scores):
        assert np.isnan(score(np.stack([jitter, jitter]), PAIR, range(8), search).r).all()


def test_the_way_is_chosen_by_cost():
    def way(max_lag, step):
        return cheapest(LagSearch.of(100, max_lag, threshold=0.9, min_overlap=50, step=step), 1000)

    assert [way(50, 1), way(2, 100), way(5000, 5000)] == [RUNNING, DIRECT, FFT]


@pytest.mark.parametrize("seed", range(24))
def test_the_screen_loses_nothing(seed, monkeypatch):
    if seed % 2:  # two lags at a time, or one
        monkeypatch.setattr("streamcube.mining.lag.screen._PANES_AT_ONCE", 15_000)
    random = np.random.default_rng(seed)
    ranked, series = seed % 6 == 5, 200 if seed % 3 == 0 else 40
    windows = 1 if ranked else int(random.integers(1, 7))
    sides = [(1, -1), (1,), (-1,), (1, -1)][seed % 4]
    search = LagSearch.of(40, 5, threshold=0.75, min_overlap=20, sides=sides, ranked=ranked)
    values = awkward(random, series, search.width + windows - 1)
    rows = np.arange(series)
    tile = BlockTile(rows[:21], rows[21:]) if seed % 3 == 1 else BlockTile(rows, None)

    def passing(pairs):
        r, lag, _ = (rank_scores if ranked else direct_scores)(
            values, pairs, range(windows), search
        )
        found = zip(*np.nonzero(~np.isnan(r)), strict=True)
        return {(pairs.a[p], pairs.b[p], w, lag[p, w], r[p, w]) for p, w in found}

    assert passing(tile.screened(values, search)) == passing(tile.pairs())


def test_the_screen_rules_out_most_of_noise():
    values = np.random.default_rng(0).normal(size=(300, 130))
    values[:100:7, 50] = np.nan
    tile = BlockTile(np.arange(300), None)
    survivors = tile.screened(values, LagSearch.of(100, 20, threshold=0.9, min_overlap=50))
    assert len(survivors) < 0.15 * len(tile)


@pytest.mark.parametrize("threshold", [0.6, 0.9, 1.0])
def test_running_sums_skip_only_lags_that_cannot_pass(threshold):
    values = np.random.default_rng(0).normal(size=(2, 3000)).cumsum(axis=1)
    values[1, 1005:1040] = -values[0, 1000:1035]
    search = LagSearch.of(20, 6, threshold=threshold, min_overlap=10)
    starts = range(3000 - search.width + 1)
    found, expected = (score(values, PAIR, starts, search) for score in (running, direct_scores))
    assert not np.isnan(expected.r).all()
    np.testing.assert_allclose(found, expected, atol=1e-11)


def with_gaps(random, values):
    """Each series loses a few cells, most cells, all but every third, or a long stretch."""
    for own in values:
        kind, cells = random.integers(4), np.arange(len(own))
        outage = abs(cells - random.integers(len(own))) < len(own) // 5
        lost = [
            random.random(len(own)) < 0.03,
            random.random(len(own)) < 0.7,
            cells % 3 > 0,
            outage,
        ]
        own[lost[kind]] = np.nan
    return values


def passing_lags(values, pairs, starts, search):
    """bool (lags, pairs, windows): where a leads with enough strength, a lag at a time."""
    found = []
    for lag in search.lags:
        bands = np.tile(np.uint32([1 << lag, 0]), (len(pairs), 1))
        found.append(direct_scores(values, Candidates(pairs.a, pairs.b, bands), starts, search).r)
    return ~np.isnan(found)


@pytest.mark.parametrize("seed", range(24))
def test_the_screen_loses_no_lag_between_series_with_gaps(seed):
    random = np.random.default_rng(seed)
    windows, sides = int(random.integers(1, 6)), [(1, -1), (1,), (-1,)][seed % 3]
    search = LagSearch.of(
        50, 6, threshold=0.7, min_overlap=int(random.integers(4, 30)), sides=sides
    )
    values = awkward(random, 290 if seed == 0 else 70, search.width + windows - 1)
    values[-8:] = -values[:8]
    values = with_gaps(random, values)
    a, b = np.divmod(np.arange(len(values) ** 2), len(values))
    passes = passing_lags(values, Candidates.at_any_lag(a, b), range(windows), search).any(axis=2)
    for share in (0.4, 1.0):
        bands = gappy_bands(*[Standardized(values)] * 2, share, search, search.lags).ravel()
        survives = bands >> np.uint32(search.lags)[:, None] & 1
        assert passes.any() and survives[passes].all()


@pytest.mark.parametrize("threshold", [0.6, 0.9])
def test_the_screen_rules_out_most_of_noise_with_gaps(threshold):
    random = np.random.default_rng(0)
    values = random.normal(size=(300, 205))
    values[1::2, 3:] += 4 * values[::2, :-3]
    values, tile = with_gaps(random, values), BlockTile(np.arange(300), None)
    search = LagSearch.of(200, 5, threshold=threshold, min_overlap=40)
    survivors = tile.screened(values, search)
    found = [direct_scores(values, own, range(1), search).r for own in (survivors, tile.pairs())]
    assert np.isfinite(found[0]).sum() == np.isfinite(found[1]).sum() > 50
    assert len(survivors) < 0.1 * len(tile)


@pytest.mark.parametrize("seed", range(40))
def test_narrowing_loses_no_lag_and_changes_no_digit(seed, monkeypatch):
    random = np.random.default_rng(seed)
    values, sides = awkward(random, 4, 700), [(1, -1), (1,), (-1,)][seed % 3]
    values = with_gaps(random, values) if seed % 2 else values
    length, max_lag, first = (int(random.integers(*ends)) for ends in ((40, 70), (6, 30), (0, 9)))
    options = {"min_lag": seed % 3, "step": int(random.choice([1, 1, 3, 8])), "min_overlap": 5}
    threshold = float(random.choice([0.5, 0.8, 0.94]))
    search = LagSearch.of(length, max_lag, threshold=threshold, sides=sides, **options)
    starts = range(first, 700 - search.width + 1, search.step)
    pairs = Candidates.at_any_lag(*np.array([[0, 2, 1, 3, 0], [1, 3, 0, 2, 2]]))
    bands = narrowed(values, pairs, starts, search)[:, (np.array(starts) - first) // CHUNK, 0]
    survives = bands >> np.uint32(search.lags)[:, None, None] & 1
    assert survives[passing_lags(values, pairs, starts, search)].all()
    found = running(values, pairs, starts, search)
    monkeypatch.setattr("streamcube.mining.lag.running_sums.is_worth_narrowing", lambda *_: False)
    np.testing.assert_array_equal(found, running(values, pairs, starts, search))


def test_narrowing_rules_out_most_of_two_walks_with_gaps():
    random = np.random.default_rng(0)
    values = random.normal(size=(2, 20_000)).cumsum(axis=1) + 1e9
    values[random.random(values.shape) < 0.02] = np.nan
    search = LagSearch.of(100, 31, threshold=0.9, min_overlap=50)
    assert np.bitwise_count(narrowed(values, PAIR, range(19_000), search)).mean() < 0.1 * 32
