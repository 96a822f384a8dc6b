"""Local lag correlation against its rivals, and the recall of the shape filter.

    python benchmarks/bench_lag.py [pair] [lags] [all-pairs] [gaps] [memory] [shape]

streamcube reads a stored cube and gives its rows. A rival is handed arrays in memory, and its
answers are checked against ours. Both sides use every core that the process may use;
`taskset -c 0` makes that one.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import pandas as pd
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from threadpoolctl import threadpool_limits
from timing import print_ratios

import streamcube as sc
from streamcube.mining.lag import episodes
from streamcube.mining.lag.scoring import RUNNING, Scorer
from streamcube.mining.lag.search import Candidates, LagSearch, Scores
from streamcube.mining.lag.shape import ShapeFilter

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
POINTS, SERIES, LENGTH, THRESHOLD = 1_000_000, 2000, 100, 0.9


@contextmanager
def stored(values):
    """A cube of series named by their rows, with a cell a second from 1970."""
    series, cells = values.shape
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(np.tile(np.arange(cells), series), unit="s"),
            "name": pd.Categorical.from_codes(
                np.repeat(np.arange(series), cells), list(map(str, range(series)))
            ),
            "value": values.ravel(),
        }
    ).dropna()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bench.cube")
        with sc.create(path, levels=["name"], unit="1s") as cube:
            cube.ingest(frame)
            yield cube, path


def made(kind, series, cells):
    """White noise or random walks. Of many series, 50 follow another by 7 cells."""
    random = np.random.default_rng(0)
    values = random.normal(size=(series, cells + 7))
    if series > 100:
        values[50:100, 7:] = values[:50, :-7] + 0.2 * values[50:100, 7:]
    return np.ascontiguousarray((values.cumsum(axis=1) if kind == "walks" else values)[:, 7:])


def with_gaps(values, share):
    """Each series loses cells of its own."""
    return np.where(np.random.default_rng(1).random(values.shape) < share, np.nan, values)


def on_all_cores(work, items):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, np.array_split(items, CORES)))


def raced(ours, *rivals, repeats=3):
    """Each side's best time and its answer. Ours first runs once, to compile."""
    sides = ours, *rivals
    answers, times = [ours(), *[None] * len(rivals)], [np.inf] * len(sides)
    for _ in range(repeats):
        for place, side in enumerate(sides):
            sleep(0.3)  # after a product, BLAS's threads spin for a while and would slow the next
            start = perf_counter()
            answers[place] = side()
            times[place] = min(times[place], perf_counter() - start)
    return times, answers


def check_windows(query, strengths, step):
    rows = query.windows().to_pandas()
    places = rows["start_time"].astype("int64").to_numpy() // 1_000_000 // step
    np.testing.assert_allclose(rows["r"].abs(), strengths[places], atol=1e-5)
    assert set(np.flatnonzero(strengths > THRESHOLD + 1e-5)) <= set(places)


def pandas_rolling(values, max_lag):
    x, y = map(pd.Series, values)
    width = LENGTH + max_lag

    def best_of(lags):
        best = np.zeros(len(x) - width + 1)
        for lag in lags:
            leader, follower = (x, y) if lag >= 0 else (y, x)
            r = leader.shift(abs(lag)).rolling(width - abs(lag), LENGTH // 2).corr(follower)
            np.fmax(best, np.abs(r.to_numpy()[width - 1 :]), out=best)
        return best

    return np.max(on_all_cores(best_of, np.arange(-max_lag, max_lag + 1)), axis=0)


def per_window(cross_sums, values, max_lag, step):
    """Each window's largest |r|, from its cross sums and each overlap's own mean and variance."""
    width = LENGTH + max_lag
    windows = sliding_window_view(values, width, axis=1)[:, ::step]
    n = width - np.arange(max_lag + 1)

    def best_of(places):
        own = windows[:, places[0] : places[-1] + 1]
        own = own - own.mean(axis=2, keepdims=True)
        moments = []
        for side in (own, own[..., ::-1]):
            sums = side.cumsum(axis=2)[..., : -max_lag - 2 : -1]
            squares = (side * side).cumsum(axis=2)[..., : -max_lag - 2 : -1]
            moments.append((sums, squares - sums * sums / n))
        (head, head_spread), (tail, tail_spread) = moments
        covariance = cross_sums(*own, max_lag) - head * tail[::-1] / n
        return np.sqrt((covariance**2 / (head_spread * tail_spread[::-1])).max(axis=(0, 2)))

    def in_batches(places):
        batches = np.array_split(places, -(-len(places) * width // 30_000))
        return np.concatenate([best_of(batch) for batch in batches])

    return np.concatenate(on_all_cores(in_batches, np.arange(windows.shape[1])))


@njit(nogil=True, fastmath=True)
def direct_sums(x, y, max_lag):
    sums = np.empty((2, len(x), max_lag + 1))
    for window in range(len(x)):
        for lag in range(max_lag + 1):
            u, v, later_u, later_v = x[window], y[window], x[window, lag:], y[window, lag:]
            forward = backward = 0.0
            for cell in range(len(later_u)):
                forward += u[cell] * later_v[cell]
                backward += v[cell] * later_u[cell]
            sums[0, window, lag], sums[1, window, lag] = forward, backward
    return sums


def scipy_fft(x, y, max_lag):
    size = fft.next_fast_len(x.shape[1] + max_lag, real=True)
    sums = fft.irfft(fft.rfft(x, size).conj() * fft.rfft(y, size), size)
    return np.stack([sums[:, : max_lag + 1], sums[:, -np.arange(max_lag + 1)]])


def matrix_products(values, length, max_lag, windows):
    """The (window, a, b) that pass. One float32 product gives a lag in both directions."""
    series, width, found = len(values), length + max_lag, []
    product, best = np.empty((2, 256, series), np.float32)

    def unit(cells):
        centred = (cells - cells.mean(axis=1, keepdims=True)).astype(np.float32)
        return centred / np.sqrt(np.vecdot(centred, centred))[:, None]

    for start in range(windows):
        own = values[:, start : start + width]
        sides = [(unit(own[:, : width - lag]), unit(own[:, lag:])) for lag in range(max_lag + 1)]
        for first in range(0, series, len(best)):
            rows = min(len(best), series - first)
            best[:] = 0
            for heads, tails in sides:
                np.matmul(heads[first : first + rows], tails.T, out=product[:rows])
                np.maximum(best[:rows], np.abs(product[:rows], out=product[:rows]), out=best[:rows])
            a, b = np.divmod(np.flatnonzero(best >= THRESHOLD), series)
            found.append(
                (start * series + np.minimum(a + first, b)) * series + np.maximum(a + first, b)
            )
    return np.concatenate(found)


@njit(nogil=True, fastmath=True, error_model="numpy")
def mark_passing(by_presence, by_value, squares_v, least, passes):
    for a in range(len(passes)):
        for b in range(passes.shape[1]):
            n, su, sv = by_presence[0, a, b], by_presence[1, a, b], by_value[0, a, b]
            spreads = (n * by_presence[2, a, b] - su * su) * (n * squares_v[a, b] - sv * sv)
            covariance = n * by_value[1, a, b] - su * sv
            passes[a, b] |= (covariance**2 >= np.float32(THRESHOLD**2) * spreads) & (n >= least)


def masked_products(values, length, max_lag, windows):
    """The same with gaps: six float32 products per lag give each pair's sums over shared cells."""
    series, width, found = len(values), length + max_lag, []
    for start in range(windows):
        own = values[:, start : start + width]
        centred = np.nan_to_num(own - np.nanmean(own, axis=1, keepdims=True))
        powers = np.array([~np.isnan(own), centred, centred**2], np.float32)
        passes = np.zeros((series, series), bool)

        def mark(rows, powers=powers, passes=passes):
            for first in range(rows[0], rows[-1] + 1, 256):
                some = slice(first, min(first + 256, rows[-1] + 1))
                for lag in range(max_lag + 1):
                    u, v = powers[:, some, : width - lag], powers[:, :, lag:]
                    sums = u @ v[0].T, u[:2] @ v[1].T, u[0] @ v[2].T
                    mark_passing(*sums, np.float32(length // 2), passes[some])

        with threadpool_limits(1):
            on_all_cores(mark, np.arange(series))
        a, b = np.nonzero(passes)
        found.append((start * series + np.minimum(a, b)) * series + np.maximum(a, b))
    return np.concatenate(found)


def race_one_pair(values):
    with stored(values) as (cube, _):
        query = cube["value"].lag_correlations(LENGTH, max_lag=50, threshold=THRESHOLD, test="none")
        rival = partial(pandas_rolling, values, 50)
        times, (_, strengths) = raced(query.to_pandas, rival, repeats=2)
        check_windows(query, strengths, 1)
    return times


def one_pair():
    values = made("walks", 2, POINTS)
    rows = [("max_lag 50, step 1", *race_one_pair(values))]
    rows.append(("The same with 2% gaps", *race_one_pair(with_gaps(values, 0.02))))
    print_ratios(f"One pair of {POINTS:,} points, length {LENGTH}", "pandas, rolling per lag", rows)


def long_lags():
    values, rows = made("walks", 2, POINTS), []
    with stored(values) as (cube, _):
        for max_lag in (50, 200, 1000, 5000):
            step = (LENGTH + max_lag) // 2
            query = cube["value"].lag_correlations(
                LENGTH, max_lag=max_lag, step=step, threshold=THRESHOLD, test="none"
            )
            rivals = [
                partial(per_window, sums, values, max_lag, step)
                for sums in (direct_sums, scipy_fft)
            ]
            (ours, *theirs), (_, *answers) = raced(query.to_pandas, *rivals)
            for strengths in answers:
                check_windows(query, strengths, step)
            better = ("direct sums", "SciPy's FFT")[int(np.argmin(theirs))]
            rows.append((f"max_lag {max_lag:,}, step {step:,} ({better})", ours, min(theirs)))
    print_ratios("The same pair, with half a window's step", "The better rival", rows)


def race_all_pairs(values, rival, repeats):
    """How many windows pass, and the two times."""
    series, windows = len(values), values.shape[1] - 219
    with stored(values) as (cube, _):
        query = cube["value"].lag_correlations(200, max_lag=20, threshold=THRESHOLD, test="none")
        rival = partial(rival, values, 200, 20, windows)
        times, (_, theirs) = raced(query.to_pandas, rival, repeats=repeats)
        found = query.windows().to_pandas()
    a, b = np.sort(found[["leader", "follower"]].astype(int).to_numpy().T, axis=0)
    ours = (found["start_time"].astype("int64") // 1_000_000 * series + a) * series + b
    theirs = np.unique(theirs[theirs // series % series != theirs % series])
    assert np.isin(ours[found["r"].abs() > THRESHOLD + 1e-5], theirs).all()
    assert len(theirs) <= 1.001 * len(ours)
    return len(found), times


def all_pairs():
    rows = []
    for kind in ("noise", "walks"):
        for windows, repeats in ((1, 5), (10, 2)):
            values = made(kind, SERIES, 219 + windows)
            found, times = race_all_pairs(values, matrix_products, repeats)
            rows.append((f"{kind}, {windows} at step 1: {found:,} pass", *times))
    title = f"All pairs of {SERIES:,} series, length 200, max_lag 20, in 1 or 10 windows"
    print_ratios(title, "float32 product per lag", rows)


def gaps():
    rows = []
    for kind, share in (("noise", 0.02), ("walks", 0.02), ("walks", 0.2)):
        values = with_gaps(made(kind, SERIES, 220), share)
        found, times = race_all_pairs(values, masked_products, 2)
        rows.append((f"{kind}, {share:.0%} gaps: {found:,} pass", *times))
    title = f"All pairs of {SERIES:,} series with scattered gaps, in one such window"
    print_ratios(title, "Masked float32 products per lag", rows)


_IN_A_NEW_PROCESS = """
import sys, time, warnings, psutil, streamcube as sc
warnings.simplefilter("ignore")
peak, began = 0, time.perf_counter()
view = sc.open(sys.argv[1])["value"]
job = view.lag_correlations(200, max_lag=20, threshold=0.9, test="none").submit()
while job.status == "running":
    peak = max(peak, psutil.Process().memory_info().rss)
    time.sleep(0.002)
print(f"{len(job.result()):,} | {time.perf_counter() - began:.1f} s | {peak / 1e9:.2f} GB")
"""


def memory():
    print("\n### All pairs of 10,000 series, length 200, max_lag 20, in 10 windows\n")
    print("| Data | Episodes | Time, from a cold start | Peak memory |\n|---|---:|---:|---:|")
    for kind in ("noise", "walks"):
        with stored(made(kind, 10_000, 229)) as (_, path):
            command = [sys.executable, "-c", _IN_A_NEW_PROCESS, path]
            print(f"| {kind} | {subprocess.check_output(command, text=True).strip()} |", flush=True)


@njit
def warped_distance(x, y, band):
    costs = np.full((len(x) + 1, len(y) + 1), np.inf)
    costs[0, 0] = 0
    for i in range(len(x)):
        for j in range(max(0, i - band), min(len(y), i + band + 1)):
            before = min(costs[i, j], costs[i, j + 1], costs[i + 1, j])
            costs[i + 1, j + 1] = before + (x[i] - y[j]) ** 2
    return costs[-1, -1]


class WarpingFilter(ShapeFilter):
    """DTW in place of LCS: standardized windows within the distance that the threshold implies."""

    def are_alike(self, a, b, cells):
        x, y = ((v - v.mean()) / v.std() for v in self.scorer.values[[a, b], cells])
        distance = min(warped_distance(x, side * y, self.search.max_lag) for side in (1, -1))
        return distance <= 2 * len(x) * (1 - self.search.threshold)


def papers_data():
    """(name, pair, length, max_lag, threshold, the paper's recall by segLCS and DTW)"""
    random, time = np.random.default_rng(0), np.arange(628)
    sines = 10 * np.sin(np.stack([time, time - 15]) / 10)
    yield "sine", sines, 40, 20, 0.7, "100%", "100%"
    yield "random walk", random.normal(size=(2, 2000)).cumsum(axis=1), 100, 50, 0.7, "75%", "12.5%"
    if not DATA.is_dir():
        return
    days = pd.read_csv(DATA / "sunspots/SN_d_tot_V2.0.csv.gz", sep=";").query("Year >= 1945")
    firsts = random.integers(23_680 - 1800, size=2)
    spots = np.stack([days["SN"].to_numpy(float)[first : first + 1800] for first in firsts])
    yield "sunspots", spots, 100, 50, 0.7, "72.7%", "54.5%"
    files = sorted((DATA / "noaa-land-ocean").glob("aravg.mon.*"))
    # In this release of the data, no window of those years reaches 0.7.
    months = np.stack([np.loadtxt(file, usecols=2)[360:1920] for file in files])  # 1880 to 2009
    yield "land and ocean", months, 100, 50, 0.5, "100%", "0%"


def shape():
    print("\n### The shape filter\n")
    print(
        "| Data, cut-off | Filter | Episodes | Recall | Paper | Searches pruned | Windows pruned |"
    )
    print("|---|---|---:|---:|---:|---:|---:|")
    for name, values, length, max_lag, threshold, with_seglcs, with_dtw in papers_data():
        search = LagSearch.of(length, max_lag, threshold=threshold, min_overlap=length // 2)
        starts = range(values.shape[1] - search.width + 1)
        pair, tally = Candidates.at_any_lag(np.array([0]), np.array([1])), Counter()
        scorer = Scorer(values, 0, search, RUNNING)

        def first_windows(scores, pair=pair, starts=starts):
            runs = episodes.runs_of(scores, pair, starts, singly=False)
            return set(episodes.join(runs, 1, episodes.NOWHERE)["first"].tolist())

        true = first_windows(exhaustive(values, search))
        found = {}
        with stored(values) as (cube, _):
            for choice in (None, "lcs", "seglcs"):
                options = {"max_lag": max_lag, "threshold": threshold, "shape": choice}
                job = cube["value"].lag_correlations(length, test="none", **options).submit()
                firsts = set(job.result()["start_time"].astype("int64") // 1_000_000)
                pruned = job.stats.get("search_pruning_power", 0), job.stats["pruning_power"]
                found[choice or "default"] = firsts, *pruned
        firsts = first_windows(WarpingFilter(scorer, "lcs", tally).scores(pair, starts))
        found["DTW"] = firsts, *(1 - tally[key] / len(starts) for key in ("searches", "computed"))
        for choice, (firsts, searches, windows) in found.items():
            assert firsts <= true
            paper = {"seglcs": with_seglcs, "DTW": with_dtw}.get(choice, "")
            recall = f"{len(firsts)} of {len(true)} | {len(firsts) / max(1, len(true)):.0%}"
            pruned = f"{searches:.1%} | {windows:.1%}"
            print(f"| {name}, {threshold} | {choice} | {recall} | {paper} | {pruned} |")


def exhaustive(values, search):
    """The ground truth, from NumPy alone."""
    windows = sliding_window_view(values, search.width, axis=1)
    lags = np.array(sorted(range(-search.max_lag, search.max_lag + 1), key=lambda t: (abs(t), -t)))
    table = []
    for lag in lags:
        x, y = windows if lag >= 0 else windows[::-1]
        x, y = (
            v - v.mean(axis=1, keepdims=True)
            for v in (x[:, : x.shape[1] - abs(lag)], y[:, abs(lag) :])
        )
        table.append(np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y)))
    best = np.abs(table).round(11).argmax(axis=0)
    r = np.take_along_axis(np.array(table), best[None], axis=0)
    lag = lags[best][None].astype(np.int32)
    return Scores(np.where(np.abs(r) >= search.threshold, r, np.nan), lag, search.width - abs(lag))


TABLES = {
    "pair": one_pair,
    "lags": long_lags,
    "all-pairs": all_pairs,
    "gaps": gaps,
    "memory": memory,
    "shape": shape,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"No table is called {unknown.pop()!r}. Choose from {', '.join(TABLES)}.")
    print(f"Cores: {CORES}")
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
