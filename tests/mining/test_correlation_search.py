"""Every path through the search, against the naive twin."""

import math
import runpy
from itertools import cycle

import numpy as np
import pandas as pd
import pytest

from naive import correlation as naive
from streamcube.cube.plan import plan_of
from streamcube.mining.correlation import boxes, masked, partitions, search, significance, sliding
from streamcube.mining.correlation.bases import Basis
from streamcube.mining.correlation.window import keys_of
from streamcube.reduction import simd

pytestmark = pytest.mark.filterwarnings("ignore:Withheld")

START = pd.Timestamp("2024-01-01", tz="UTC")
FIRST_POSITION = START.value // 60_000_000_000
BASES = ["auto", "pca", "haar", "dft", "raw"]
GAPS = ["none", "shared", "patterns", "scattered", "heavy"]


@pytest.fixture(params=["listed", "filtered", "partitioned"])
def route(request, monkeypatch):
    """Makes a few dozen series take the paths that thousands would."""
    if request.param != "listed":
        shrink(monkeypatch)
    if request.param == "partitioned":
        monkeypatch.setattr(partitions, "SERIES_PER_PARTITION", 8)
        monkeypatch.setattr(partitions, "_VISITORS_PER_SERIES", 1)
    return request.param


def shrink(monkeypatch):
    monkeypatch.setattr(search, "FEW_SERIES", 3)
    monkeypatch.setattr(search, "LEAST_ALIKE", 4)
    monkeypatch.setattr(sliding, "LEAST_ALIKE", 4)
    monkeypatch.setattr(masked, "TILE", 16)
    monkeypatch.setattr(boxes, "_BOXES_AT_ONCE", 2)
    for module in (boxes, masked, search):
        monkeypatch.setattr(module, "BATCH", 100)


def families(seed, series=44, cells=40, gaps="none"):
    """Noisy copies of a few walks, either way up, with ties, spikes, offsets and flat series."""
    random = np.random.default_rng(seed)
    walks = random.normal(size=(4, cells)).cumsum(axis=1)[random.integers(4, size=series)]
    noise = random.normal(size=(series, cells)) * random.uniform(0.05, 2, (series, 1))
    values = walks * random.choice([-1, 1], (series, 1)) + noise
    values[::5] = values[::5].round()
    values[1::9] += 1e6
    values[2::11, random.integers(cells)] = 1e4
    values[3] = 0.7
    values[7, 1:] = 2.5
    if gaps == "shared":
        values[:, random.integers(1, cells - 1, 5)] = np.nan
    elif gaps == "patterns":
        values[(random.random((3, cells)) < 0.15)[random.integers(3, size=series)]] = np.nan
    elif gaps != "none":
        values[random.random(values.shape) < (0.05 if gaps == "scattered" else 0.3)] = np.nan
        values[:12] = np.where(np.isnan(values[:12]), walks[:12], values[:12])
    values[0, [0, -1]] = 0.3, 0.1
    return values


def stored(new_cube, values, **options):
    series, cells = values.shape
    frame = pd.DataFrame(
        {
            "time": np.tile(pd.date_range(START, periods=cells, freq="min"), series),
            "sensor": np.repeat([f"s{row}" for row in range(series)], cells),
            "kind": np.repeat([f"k{row % 3}" for row in range(series)], cells),
            "value": values.ravel(),
        }
    )
    cube = new_cube(attributes=["kind"], **options)
    cube.ingest(frame)
    return cube["value"]


def assert_same(found, expected):
    starts = (found.start_time - START) // pd.Timedelta("1min")
    assert list(zip(starts, found.a, found.b, found.n, strict=True)) == [
        (row.get("start", 0), f"s{row['a']}", f"s{row['b']}", row["n"]) for row in expected
    ]
    np.testing.assert_allclose(found.r, [row["r"] for row in expected], atol=1e-9, rtol=0)
    for column in ("p", "p_effective") if found.p.notna().any() else ():
        np.testing.assert_allclose(found[column], [row[column] for row in expected], atol=1e-7)


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize("method", ["pearson", "spearman", "cosine"])
def test_every_basis_and_sign_finds_just_the_true_pairs(new_cube, monkeypatch, method, gaps):
    values = families(GAPS.index(gaps), gaps=gaps)
    view = stored(new_cube, values)
    options = {
        "method": method,
        "threshold": 0.6,
        "test": "none" if method == "cosine" else "fisher",
    }
    sizes = cycle([1000, 11, 1000])
    for sign in ("positive", "negative", "both"):
        with monkeypatch.context() as patch:
            listed = view.correlations(sign=sign, **options).to_pandas()
            assert len(listed) > 5
            assert_same(listed, naive.window_pairs(values, sign=sign, **options))
            shrink(patch)
            for basis in BASES:
                patch.setattr(partitions, "SERIES_PER_PARTITION", next(sizes))
                found = view.correlations(sign=sign, basis=basis, **options).to_pandas()
                assert found.equals(listed), (sign, basis)


@pytest.mark.parametrize(
    "options", [{"threshold": 0.3, "sign": "both", "test": "none"}, {"top": 2}]
)
def test_pairs_that_skip_the_masked_filter_are_the_same(new_cube, monkeypatch, options):
    values = families(5, series=60, gaps="patterns")
    query = stored(new_cube, values).correlations(**options)
    monkeypatch.setattr(search, "LEAST_ALIKE", 12)
    monkeypatch.setattr(masked, "worth_compiling", lambda *_: True)
    filtered = query.to_pandas()
    monkeypatch.setattr(masked, "worth_compiling", lambda *_: False)
    monkeypatch.delattr(masked, "_sifted_keys")
    assert len(filtered) > 50 and query.to_pandas().equals(filtered)


@pytest.mark.parametrize("in_integers", [False, True])
def test_boxes_lose_no_pair_on_any_processor(monkeypatch, in_integers):
    monkeypatch.setattr(simd, "HAS_DOT_PAIRS", in_integers)
    own = runpy.run_path(boxes.__file__, run_name=boxes.__name__ + "_copy")
    scope = own["passing_keys"].__globals__
    for name in ("_arrange", "_scan"):
        scope[name] = getattr(own[name], "py_func", own[name])
    unit = families(1, cells=13)[8:]
    unit -= unit.mean(axis=1, keepdims=True)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    ids, r = np.arange(len(unit)), unit @ unit.T
    sketch = Basis("products", None).sketch(unit, ids)
    for side in (1, -1):
        cut = np.sort(side * r[0])[-4]
        found = own["Boxes"].of(sketch, ids, cut / 2)
        keys = set(np.hstack(list(own["passing_keys"](found, found, side, oriented=False))))
        sure, possible = (np.nonzero(np.triu(side * r >= c, 1)) for c in (cut, cut - 1e-3))
        assert set() < set(keys_of(*sure)) <= keys <= set(keys_of(*possible))


def test_normal_tails_are_those_of_the_c_library():
    given = np.r_[np.linspace(-7, 30, 5001), 1e-300, -1e200, np.inf, -np.inf, np.nan, 0]
    tails = given.copy()
    significance.to_tails(tails)
    expected = [math.erfc(x) / 2 for x in given]
    np.testing.assert_allclose(tails, expected, rtol=1e-13, atol=1e-320)
    assert tails[-1] == 0.5


@pytest.mark.filterwarnings("error")
def test_perfect_correlations_have_p_values_without_the_compiler(monkeypatch):
    for name in ("_odds_and_cells", "_to_scores"):
        kernel = getattr(significance, name)
        monkeypatch.setattr(significance, name, getattr(kernel, "py_func", kernel))
    found = np.int32([0, 0]), np.int32([1, 1]), np.array([1.0, -1.0]), np.int32([20, 20])
    assert significance.p_values(found, np.zeros(2), 1, 0.5).tolist() == [[0, 1], [0, 1]]


OPTIONS = [
    {"threshold": 0.0, "test": "none", "sign": "both"},
    {"threshold": 0.2, "test": "effective", "sign": "both"},
    {"threshold": 0.5, "test": "fisher", "fdr": True, "sign": "both", "min_overlap": 30},
    {"threshold": 0.0, "fdr": True, "test": "effective", "alpha": 0.2},
    {"threshold": 0.5, "test": "fisher", "fdr": True, "top": 2, "same": "kind"},
    {"threshold": 0.5, "test": "fisher", "top": 2, "sign": "negative"},
    {"threshold": 0.3, "top": 3, "test": "effective", "sign": "both"},
    {"top": 1, "sign": "both"},
    {"top": 2, "method": "spearman"},
    {"top": 30},
    {"top": 2, "same": "kind", "sign": "negative"},
    {"threshold": 0.6, "same": "kind", "min_overlap": 5, "method": "spearman", "test": "none"},
    {"threshold": 0.1, "test": "fisher", "of": "s14", "sign": "both", "fdr": True},
    {"top": 3, "of": "s20", "same": "kind"},
    {"threshold": 0.5, "sign": "both"},
    {"threshold": 0.3, "top": 2, "alpha": 0.2},
    {"threshold": 0.3, "of": {"kind": "k1"}, "top": 1, "alpha": 0.5},
    {"threshold": 0.2, "of": {"kind": "k2"}, "test": "fisher", "fdr": True},
    {"of": {"kind": "k0"}, "top": 2, "min_overlap": "half"},
]


def twin_options(options, series):
    options = dict(options)
    if options.pop("same", None):
        options["classes"] = np.arange(series) % 3
    if isinstance(of := options.get("of"), dict):
        return options | {"of": range(int(of["kind"][1]), series, 3)}
    return options | ({"of": int(of[1:])} if of else {})


@pytest.mark.parametrize("gaps", ["none", "heavy"])
def test_options(new_cube, route, gaps):
    values = families(7, series=34, gaps=gaps)
    view = stored(new_cube, values)
    for options in OPTIONS:
        expected = naive.window_pairs(values, **twin_options(options, len(values)))
        assert expected, options
        assert_same(view.correlations(**options).to_pandas(), expected)


def test_options_apply_window_by_window(new_cube, route):
    values = families(8, series=21, cells=70, gaps="scattered")
    view = stored(new_cube, values)
    for options in (OPTIONS[place] for place in (2, 4, 7, 12, 13)):
        expected = naive.sliding_pairs(values, FIRST_POSITION, 32, 13, **twin_options(options, 21))
        assert_same(view.correlations(32, step=13, **options).to_pandas(), expected)


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_windows_that_nearly_coincide_share_a_test(new_cube, route, method):
    values, options = families(8, series=16, cells=52), {"threshold": 0.6, "method": method}
    values[8:12] = values[12] + np.random.default_rng(0).normal(size=(4, 52)) / 2
    expected = naive.sliding_pairs(values, FIRST_POSITION, 40, 2, **options)
    job = stored(new_cube, values).correlations(40, step=2, **options).submit()
    assert_same(job.result(), expected)
    assert expected and job.stats["withheld"]


@pytest.mark.parametrize(("method", "step"), [("pearson", 1), ("pearson", 2), ("cosine", 1)])
def test_overlapping_windows_share_a_search_and_lose_nothing(new_cube, monkeypatch, method, step):
    shrink(monkeypatch)
    values = families(9, series=22, cells=66)
    values[[4, 5], 3] = 1e13, -1e13
    values[[8, 10], 61] = 40
    values[6, 55] = values[9, 2] = np.nan
    options = {"method": method, "threshold": 0.85, "test": "none", "sign": "both"}
    job = stored(new_cube, values).correlations(50, step=step, **options).submit()
    assert_same(job.result(), naive.sliding_pairs(values, FIRST_POSITION, 50, step, **options))
    assert job.stats["windows_reusing"] >= 8


@pytest.mark.parametrize("gaps", [False, True])
def test_r_a_hair_from_the_cut_off(new_cube, route, gaps):
    cells, random = 100, np.random.default_rng(3)
    cut = np.tanh(np.arctanh(0.95) + 1.6448536269514722 / np.sqrt(cells - 3))
    values = np.full((40, cells + 2), np.nan)
    for pair in range(20):
        walks = random.normal(size=(cells, 3)).cumsum(axis=0)
        walks[:, 0] = 1
        _, x, other = np.linalg.qr(walks)[0].T
        r = cut + (1e-11 if pair % 2 else -1e-11)
        values[2 * pair : 2 * pair + 2, :cells] = x, r * x + np.sqrt(1 - r * r) * other
    if gaps:
        values[0::2, -2], values[1::2, -1] = 0.5, -0.5
    view = stored(new_cube, values)
    for basis in BASES:
        found = view.correlations(threshold=0.95, basis=basis, test="fisher").to_pandas()
        partners = set(zip(found.a, found.b, strict=True))
        passed = [(f"s{2 * pair}", f"s{2 * pair + 1}") in partners for pair in range(20)]
        assert passed == [False, True] * 10


def test_a_spike_opposite_a_gap_hides_no_pair(new_cube, route):
    values = families(4)
    values[20], values[21] = values[22], 2 * values[22]
    values[20, 9], values[21, 9] = 1e13, np.nan
    found = stored(new_cube, values).correlations(threshold=0.99, test="fisher").to_pandas()
    assert found.query("a == 's20' and b == 's21'").r.tolist() == [1.0]


def test_worker_processes_give_the_same_rows(new_cube, monkeypatch):
    monkeypatch.setattr(partitions, "SERIES_PER_PARTITION", 100)
    values = families(5, series=500, cells=60)
    values[400:][np.random.default_rng(0).random((100, 60)) < 0.05] = np.nan
    here, there = stored(new_cube, values), stored(new_cube, values, cluster=2)
    for arguments in ({"sign": "both"}, {"length": 50, "step": 1}, {"top": 2}):
        expected = here.correlations(**arguments).to_pandas()
        assert len(expected) > 500
        found = there.correlations(**arguments).to_pandas()
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_many_walks_are_pruned_and_sent_to_few_partitions(new_cube, monkeypatch):
    monkeypatch.setattr(partitions, "SERIES_PER_PARTITION", 300)
    values = np.random.default_rng(1).normal(size=(2400, 100)).cumsum(axis=1)
    view = stored(new_cube, values)
    job = view.correlations(threshold=0.95, test="fisher").submit()
    a, b = np.nonzero(np.triu(np.corrcoef(values), 1) >= 0.9639420)
    assert (job.result().a + job.result().b).tolist() == [
        f"s{i}s{j}" for i, j in zip(a, b, strict=True)
    ]
    stats = job.stats
    assert stats["partitions"] == 8
    assert stats["pruning_power"] > 0.99
    assert 1 < stats["replication_rate"] < 2.6
    assert stats["values_shuffled"] == round(stats["replication_rate"] * values.size)
    assert 0 < stats["latency"] < stats["seconds"]

    raw = view.correlations(threshold=0.95, basis="raw", test="fisher").submit()
    pd.testing.assert_frame_equal(raw.result(), job.result())
    assert raw.stats["replication_rate"] > stats["replication_rate"]


def test_partitions_stay_balanced_when_most_series_are_alike(new_cube):
    points = np.zeros((1000, 8), np.float32)
    points[:50] = np.random.default_rng(0).normal(size=(50, 8))
    query = stored(new_cube, families(0)).correlations()
    with query._backend.engine.reading(None) as session:
        criteria = plan_of(query._spec, session).criteria
    summary = partitions.SeriesSummary(np.full(1000, 40), np.zeros((1000, 1), np.int64), points)
    routes = partitions.route(criteria, summary, 8)
    assert [len(own.home) for own in routes] == [125] * 8
    assert max(len(own.visitors) for own in routes) <= 4 * 125
