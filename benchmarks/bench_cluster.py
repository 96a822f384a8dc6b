"""Each miner on one worker and on two, started apart by `dask scheduler` and `dask worker`.

Workers have one thread. The bytes are all that crossed loopback, so run this on an idle machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from bench_cooccurrence import PASSES, RULES, SECONDS, ingest, simulate
from distributed import Client, get_task_stream
from timing import best_times

import streamcube as sc

SERIES, TICKS = 10_000, 2048
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
QUERIES: dict[str, Callable[[sc.Cube], Any]] = {
    "Percentiles by rack and hour": lambda cube: cube["value"].rollup(
        by="rack", window="1h", agg="p95"
    ),
    "Correlations": lambda cube: cube["value"].diff().correlations(100, threshold=0.8),
    "Lags": lambda cube: (
        cube["value"]
        .sel(zone=["z0", "z1", "z2"])
        .diff()
        .lag_correlations(200, max_lag=20, step=200, threshold=0.8)
    ),
    "Co-occurrences": lambda cube: cube.events("passes").cooccurrences(**RULES),
    "Anomalies": lambda cube: cube["value"].anomalies(),
    "Health": lambda cube: cube["value"].anomalies(method="health"),
    "Peers": lambda cube: cube["value"].anomalies(method="peers"),
    "Changes": lambda cube: cube["value"].changes(slice("2024-01-02 09:00", None)),
}


def build(path: Path) -> None:
    """Noise, in which every hundredth sensor has a twin and a follower."""
    values = np.random.default_rng(0).normal(20, 1, (TICKS, SERIES))
    values[:, 1::100] = values[:, ::100] + 0.1 * values[:, 1::100]
    values[5:, 2::100] = values[:-5, ::100] + 0.1 * values[5:, 2::100]
    labels = [(f"z{n // 1000}", f"r{n // 40}", f"s{n}") for n in range(SERIES)]
    levels = ["zone", "rack", "sensor"]
    times = pd.date_range("2024-01-01", periods=TICKS, freq="1min", name="time")
    with sc.create(path, levels=levels, unit="1min") as cube:
        cube.ingest(pd.DataFrame(values, times, pd.MultiIndex.from_tuples(labels)), columns=levels)
        ingest(cube, "passes", simulate(PASSES, SECONDS)[0])


@contextmanager
def started(folder: Path, *arguments: str) -> Iterator[None]:
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | one_thread, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def cluster(folder: Path, workers: int) -> Iterator[Client]:
    described = folder / f"scheduler-{workers}.json"
    with ExitStack() as stack:
        options = ["--port", "0", "--scheduler-file", str(described)]
        stack.enter_context(started(folder, "scheduler", *options))
        deadline = time.monotonic() + 60
        while not (described.exists() and described.read_text().rstrip().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.1)
        address = json.loads(described.read_text())["address"]
        for _ in range(workers):
            options = ["--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
            stack.enter_context(started(folder, "worker", address, *options))
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(workers, timeout=120)
        yield client


def loopback_bytes() -> int:
    counters = psutil.net_io_counters(pernic=True)
    return sum(own.bytes_sent for name, own in counters.items() if name.startswith("lo"))


def measured(query: Any, client: Client) -> tuple[pd.DataFrame, list[float], int]:
    """Its rows, the seconds of each task, and the bytes moved."""
    with get_task_stream(client) as stream:
        before = loopback_bytes()
        rows = query.to_pandas()
        moved = loopback_bytes() - before
    steps = (step for task in stream.data for step in task["startstops"])
    return rows, [s["stop"] - s["start"] for s in steps if s["action"] == "compute"], moved


def ceiling(clients: list[Client]) -> float:
    """What a second worker gains on this machine, for two long tasks that only compute."""

    def compute() -> None:
        values = np.random.default_rng(0).random(1 << 20)
        for _ in range(60):
            np.sort(values)

    def run(client: Client) -> None:
        client.gather([client.submit(compute, pure=False) for _ in range(2)])

    one, two = best_times([partial(run, client) for client in clients], 5)
    return one / two


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        build(folder / "cube")
        clients = [stack.enter_context(cluster(folder, workers)) for workers in (1, 2)]
        cubes = [stack.enter_context(sc.open(folder / "cube", cluster=c)) for c in clients]
        stored = cubes[0].info()["bytes"]
        print(f"\n### Two workers against one: {SERIES:,} series of {TICKS:,} ticks\n")
        print(", ".join(f"{kind}: {size / 1e6:.0f} MB" for kind, size in stored.items()))
        print("\n| Work | One | Two | Times faster | Tasks | Longest | Result | Moved |")
        print("|---|---:|---:|---:|---:|---:|---:|---:|")
        for title in sys.argv[1:] or QUERIES:
            queries = [QUERIES[title](cube) for cube in cubes]
            expected, _ = (query.to_pandas() for query in queries)  # loads the kernels
            one, two = best_times([query.to_pandas for query in queries], 7)
            rows, seconds, moved = measured(queries[1], clients[1])
            pd.testing.assert_frame_equal(rows, expected)
            cells = [f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}", len(seconds)]
            cells += [f"{max(seconds):.2f} s", f"{len(rows):,} rows", f"{moved / 1e6:.1f} MB"]
            print(f"| {title} | {' | '.join(map(str, cells))} |", flush=True)
        print(f"\nTwo tasks that only compute are {ceiling(clients):.2f} times faster.")


if __name__ == "__main__":
    main()
