"""Ingest and roll-ups beside DuckDB, chdb and xarray, and their growth with the data.

speed   against the rivals, repeated and on a first run
large   the same at ten times the given size
rounded the same with values of two decimals, as most sensors give
layouts ingest of those, with labels as dictionaries and rows in three orders, beside DuckDB
scale   time and peak memory at the given size, and at ten times that
limit   15 times the given size, on workers of 1 GB: by default, less than the cube's files
csv     peak memory of an ingest from CSV, at the given size and at four times that
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cube_rivals import (
    LEVELS,
    SENSORS,
    START,
    DuckDB,
    Question,
    check_agreement,
    installed_rivals,
    write_readings,
)
from timing import best_time, best_times, print_ratios

import streamcube as sc
from streamcube.cube.store import folder as data_files
from streamcube.cube.store.cache import DECODED

RACKS = "Racks by hour, from readings"
ONE = "One series for one hour"
ZONES = "Zones by hour at accuracy 4, from synopses"
DAILY = "Zones by day, from a cuboid of racks by hour"
INGEST = "Durable ingest from Parquet, trees included"
CASES = [RACKS, ONE, ZONES, DAILY]
WINDOWS = {"minute": "1min", "hour": "1h", "day": "1d"}


def questions(case: str) -> Iterator[Question]:
    """The one series and its hour are new at each turn."""
    fixed = {RACKS: ("rack", "hour"), ZONES: ("zone", "hour"), DAILY: ("zone", "day")}
    for turn in count():
        hour = START + pd.Timedelta(hours=turn * 3 % 8)
        one = ("sensor", "minute", f"s{(77 + 389 * turn) % SENSORS}", hour)
        yield Question(*fixed.get(case, one))


def answer(cube: sc.Cube, case: str, question: Question) -> pd.DataFrame:
    view = cube["value"]
    if question.sensor:
        return view.sel(sensor=question.sensor, time=f"{question.hour:%Y-%m-%d %H}").to_pandas()
    accuracy = 4 if case == ZONES else "exact"
    window = WINDOWS[question.unit]
    return view.rollup(by=question.label, window=window, accuracy=accuracy).to_pandas()


def asking(respond: Callable[[Question], pd.DataFrame], case: str) -> Callable[[], pd.DataFrame]:
    turns = questions(case)
    return lambda: respond(next(turns))


def prepare(cube: sc.Cube, case: str) -> None:
    if case == DAILY:
        cube["value"].rollup(by="rack", window="1h").materialize("racks")


def ingest(path: Path, source: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with sc.create(path, levels=LEVELS, unit="1min") as cube:
        cube.ingest(source)


def speed(folder: Path, readings: int, loadings: int = 3, decimals: int | None = None) -> None:
    source, path, rivals = folder / "long.parquet", folder / "cube", installed_rivals(folder)
    write_readings(source, readings, decimals)
    loads = [partial(ingest, path, source), *(partial(rival.load, source) for rival in rivals)]
    times, first_runs = {INGEST: best_times(loads, loadings)}, []
    for rival in rivals:
        rival.settle()
    with sc.open(path) as cube:
        for case in CASES:
            prepare(cube, case)
            responders = [partial(answer, cube, case), *(rival.answer for rival in rivals)]
            ours, *theirs = (asking(respond, case)() for respond in responders)
            for frame in theirs:
                check_agreement(ours, frame, next(questions(case)).label)
            turns = 40 if case == ONE else 7
            times[case] = best_times([asking(respond, case) for respond in responders], turns)
            first_runs.append((case, *first_run(path, rivals[0], case)))
        sizes = cube.info()["bytes"]
    title = f"{readings:,} readings of {SENSORS:,} series"
    title += f", rounded to {decimals} decimals" if decimals else ""
    for place, rival in enumerate(rivals, 1):
        cases = [INGEST] * rival.is_durable + CASES
        print_ratios(title, rival.name, [(c, times[c][0], times[c][place]) for c in cases])
        rival.close()
    print_ratios("The first run after opening: nothing hashed or decoded yet", "DuckDB", first_runs)
    stored = {kind: sizes[kind] for kind in ("readings", "synopses")} | {"DuckDB": rivals[0].size}
    print("\nBytes a reading:", *(f"{name} {size / readings:.2f}" for name, size in stored.items()))


def large(folder: Path, readings: int) -> None:
    speed(folder, 10 * readings, loadings=2)


def rounded(folder: Path, readings: int) -> None:
    speed(folder, readings, decimals=2)


def layouts(folder: Path, readings: int) -> None:
    source, rival, rows = folder / "long.parquet", DuckDB(folder), []
    write_readings(source, readings, decimals=2)
    frame = pd.read_parquet(source, read_dictionary=LEVELS)
    by_time = np.arange(readings).reshape(-1, SENSORS)
    orders = {
        "By time": by_time,
        "By time, with the sensors in any order": np.random.default_rng(0).permuted(
            by_time, axis=1
        ),
        "By sensor": by_time.T,
    }
    for name, order in orders.items():
        frame.take(order.ravel()).to_parquet(source, index=False)
        loads = [partial(ingest, folder / "cube", source), partial(rival.load, source)]
        rows.append((name, *best_times(loads, 4)))
        with sc.open(folder / "cube") as cube:
            question = next(questions(RACKS))
            check_agreement(answer(cube, RACKS, question), rival.answer(question), question.label)
    rival.close()
    print_ratios(f"{INGEST}: {readings:,} readings with two decimals", rival.name, rows)


def first_run(path: Path, rival: DuckDB, case: str) -> list[float]:
    """Both are opened anew. The system's file cache stays warm, and our kernels loaded."""
    turns = []
    for _ in range(5):
        DECODED.clear()
        data_files._hashed.clear()
        rival.reopen()
        with sc.open(path) as cube:
            runs = [
                asking(respond, case) for respond in (partial(answer, cube, case), rival.answer)
            ]
            turns.append(best_times(runs, 1))
    return [min(times) for times in zip(*turns, strict=True)]


def measured(work: str, path: Path, source: Path) -> tuple[float, float]:
    """Its seconds and peak bytes, in a process of its own."""
    command = [sys.executable, __file__, "--child", work, str(path), str(source)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def child(work: str, path: Path, source: Path) -> None:
    if work == INGEST:
        seconds = best_time(partial(ingest, path, source), 1)
    else:
        with sc.open(path) as cube:
            prepare(cube, work)
            seconds = best_time(asking(partial(answer, cube, work), work), 40 if work == ONE else 6)
    print(json.dumps([seconds, peak_bytes()]))


def peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def scale(folder: Path, readings: int) -> None:
    source, path, found = folder / "long.parquet", folder / "cube", []
    for size in (readings, 10 * readings):
        write_readings(source, size)
        if not found:
            measured(INGEST, path, source)  # compiles the kernels, if need be
        found.append({work: measured(work, path, source) for work in (INGEST, *CASES)})
    print(f"\n### From {readings:,} readings to ten times as many\n")
    print("| Work | Time | With ten times the data | Times as long | Peak | Peak with ten times |")
    print("|---|---:|---:|---:|---:|---:|")
    for work in found[0]:
        (short, low), (long, high) = (each[work] for each in found)
        times = f"{short * 1e3:,.1f} ms | {long * 1e3:,.1f} ms | {long / short:.1f}"
        print(f"| {work} | {times} | {low / 1e6:,.0f} MB | {high / 1e6:,.0f} MB |")


def miners(cube: sc.Cube) -> dict[str, Any]:
    """Each reads all the readings."""
    view = cube["value"]
    return {
        "correlated pairs": view.diff().correlations(length=256, threshold=0.8),
        "lags": view.diff().lag_correlations(256, max_lag=5, step=256, threshold=0.8, same="rack"),
        "anomalies": view.anomalies(),
        "faults": view.anomalies(method="health"),
        "series scored for change": view.changes(slice(cube.info()["last"].floor("D"), None)),
    }


def limit(folder: Path, readings: int, memory_limit: int = 1_000_000_000) -> None:
    """Dask pauses a worker at 80% of its limit, and kills it at 95%."""
    from distributed import Client, LocalCluster

    source, readings = folder / "long.parquet", 15 * readings
    write_readings(source, readings)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options |= {"worker_dashboard_address": "127.0.0.1:0", "local_directory": str(folder)}
    with (
        LocalCluster(2, threads_per_worker=1, memory_limit=memory_limit, **options) as cluster,
        Client(cluster) as client,
        sc.create(folder / "cube", levels=LEVELS, unit="1min", cluster=client) as cube,
    ):
        workers, began = client.run(os.getpid), time.perf_counter()
        assert cube.ingest(source).accepted == readings
        counts = cube["value"].rollup(by="rack", window="1h", agg="count").to_pandas()
        assert counts["value"].sum() == readings
        found = [f"{len(query.to_pandas()):,} {rows}" for rows, query in miners(cube).items()]
        seconds, size = time.perf_counter() - began, sum(cube.info()["bytes"].values())
        assert client.run(os.getpid) == workers, "a worker was killed"
        peak = max(client.run(peak_bytes).values())
    print(
        f"\n### Workers with a limit of {memory_limit / 1e6:,.0f} MB\n\n"
        f"{readings:,} readings, {size / 1e6:,.0f} MB on disk, were ingested, rolled up and "
        f"mined ({', '.join(found)}) in {seconds:.0f} s. "
        f"No worker was restarted, and the highest peak was {peak / 1e6:,.0f} MB."
    )


def csv(folder: Path, readings: int) -> None:
    print("\n### Peak memory of an ingest from CSV\n\n| Readings | Size | Peak |\n|---:|---:|---:|")
    source = folder / "long.csv"
    for size in (readings, 4 * readings):
        write_readings(source, size)
        _, peak = measured(INGEST, folder / "cube", source)
        print(f"| {size:,} | {source.stat().st_size / 1e6:,.0f} MB | {peak / 1e6:,.0f} MB |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, large, rounded, layouts, scale, limit, csv)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="by default all")
    parser.add_argument("--millions", type=int, default=10, help="of readings")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    if given.child:
        child(given.child[0], Path(given.child[1]), Path(given.child[2]))
    else:
        for name in given.parts or parts:
            with tempfile.TemporaryDirectory() as scratch:
                parts[name](Path(scratch), given.millions * 1_000_000)
