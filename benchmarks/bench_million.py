"""A million series. Arguments choose among `opening` and `jobs`."""

import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from timing import best_times

import streamcube as sc

START, MILLION, TICKS = pd.Timestamp("2024-01-01", tz="UTC"), 1_000_000, 128
LEVELS = ["zone", "rack", "sensor"]


def readings(series: int, ticks: int) -> Iterator[pd.DataFrame]:
    """Noise, in which rack 7 doubles for the last eight ticks."""
    names = pd.Index(np.arange(series).astype(str))
    for first in range(0, ticks, 4):
        tick, sensor = np.divmod(np.arange(first * series, (first + 4) * series), series)
        values = np.random.default_rng(first).normal(20, 1, len(tick))
        values[(sensor // 100 == 7) & (tick >= ticks - 8)] *= 2
        labels = {
            level: pd.Categorical.from_codes(sensor // size, names[: series // size])
            for level, size in zip(LEVELS, (10_000, 100, 1), strict=True)
        }
        times = START + pd.to_timedelta(tick, "min")
        yield pd.DataFrame({"time": times, **labels, "value": values.round(2)})


def opening(folder: Path) -> None:
    print("| Named by | Among 10,000 | Among a million | Times as long |\n|---|---:|---:|---:|")
    for naming, levels in {"Levels": LEVELS, "Tags": []}.items():
        paths = [folder / f"{naming} {series}" for series in (10_000, MILLION)]
        for path, series in zip(paths, (10_000, MILLION), strict=True):
            with sc.create(path, levels=levels, unit="1min") as cube:
                cube.ingest(pd.concat(readings(series, 8)), tags=LEVELS[len(levels) :])
        few, many = best_times([partial(read_one, path) for path in paths], 7)
        print(f"| {naming} | {few * 1e3:.1f} ms | {many * 1e3:.1f} ms | {many / few:.1f} |")


def read_one(path: Path) -> None:
    with sc.open(path) as cube:
        assert len(cube["value"].sel(sensor="7777").to_pandas()) == 8


def measured(name: str, job: Callable[[], object]) -> None:
    process, sizes, is_done = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.05):
            memory = process.memory_info()
            sizes.append(memory.rss - memory.shared)  # mapped files can be dropped

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    outcome = job()
    is_done.set()
    seconds, peak = time.perf_counter() - began, max(sizes) / 1e9
    print(f"| {name} | {seconds:.0f} s | {peak:.1f} GB | {outcome} |", flush=True)


def jobs(folder: Path) -> None:
    print("\n| Work | Time | Peak memory | Result |\n|---|---:|---:|---|")
    with sc.create(folder / "jobs", levels=LEVELS, unit="1min") as cube:
        measured("Ingest", lambda: sum(cube.ingest(f).accepted for f in readings(MILLION, TICKS)))
        view, late = cube["value"], slice(START + pd.Timedelta(TICKS - 8, "min"), None)
        measured("Racks by hour", lambda: len(view.rollup(by="rack", window="1h").to_pandas()))
        measured("Causes", lambda: view.causes(late).to_pandas().labels.tolist())
        measured("Anomalies", lambda: view.anomalies().to_pandas().region.tolist()[:5])
        measured("Correlations", lambda: len(view.correlations(threshold=0.95).to_pandas()))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Withheld")
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (opening, jobs):
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark(Path(scratch))
