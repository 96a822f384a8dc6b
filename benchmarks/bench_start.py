"""What a new process waits for: a first answer, a first large job, and a first demo."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench_lag import LENGTH, POINTS, THRESHOLD, made, pandas_rolling, stored
from timing import best_time, print_ratios

FIRST_ANSWER = """
import sys, time
import numpy as np, pandas as pd
time_column = pd.date_range("2024", periods=1000, freq="min").repeat(8)
frame = pd.DataFrame({"time": time_column, "room": list("abcdefgh") * 1000, "heat": np.arange(8e3)})
ready = time.perf_counter()
import streamcube as sc
cube = sc.create(sys.argv[1], levels=["room"], unit="1min")
cube.ingest(frame)
assert cube["heat"].rollup(by=[], window="1d").to_pandas().value.tolist() == [3999.5]
print(time.perf_counter() - ready)
"""
LARGE_JOBS = f"""
import sys, time
import streamcube as sc
view = sc.open(sys.argv[1])["value"]
options = dict(max_lag=50, length={LENGTH}, step=1, threshold={THRESHOLD}, test="none")
for _ in range(2):
    began = time.perf_counter()
    view.lag_correlations(**options).to_pandas()
    print(time.perf_counter() - began)
"""


def python(*arguments: object, **where: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **where).stdout


def compiling(folder: Path) -> None:
    def without_kernels(name: str) -> partial[str]:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / name)}
        return partial(python, cwd=folder, env=environment)

    answer, demo = without_kernels("answer"), without_kernels("demo")
    rows = {
        "From `import streamcube` to a roll-up of 8,000 new readings": [
            float(answer("-c", FIRST_ANSWER, f"{turn}.cube")) for turn in range(2)
        ],
        "The demo": [best_time(partial(demo, "-m", "streamcube", "demo"), 1) for _ in range(2)],
    }
    print("\n| Work | First run | With kernels cached | Compiling |\n|---|---:|---:|---:|")
    for work, (first, later) in rows.items():
        print(f"| {work} | {first:.1f} s | {later:.1f} s | {first - later:.1f} s |")


def first_large_job() -> None:
    values = made("walks", 2, POINTS)
    with stored(values) as (_, path):
        turns = [map(float, python("-c", LARGE_JOBS, path).split()) for _ in range(3)]
    first, second = map(min, zip(*turns, strict=True))
    rival = best_time(partial(pandas_rolling, values, 50), 2)
    rows = [("A process's first job", first, rival), ("Its second", second, rival)]
    print_ratios(f"Lags of one pair of {POINTS:,} points", "pandas, rolling per lag", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compiling(Path(scratch))
    first_large_job()
