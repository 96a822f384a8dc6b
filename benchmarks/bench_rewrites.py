"""Writes into time that is stored already: their cost, and that of the reads that follow.

corrections  twenty readings spread over all of a history, and over one ten times as long
sensors      a loop that ingests one sensor's whole period after another, beside one ingest of all
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time

import streamcube as sc

START = pd.Timestamp("2024-01-01")
SENSORS, CORRECTIONS = 500, 20


def readings(sensors: np.ndarray, minutes: np.ndarray, shift: float = 0) -> pd.DataFrame:
    noise = np.random.default_rng(sensors[0]).random(len(sensors))
    labels = {
        "rack": pd.Categorical(sensors // 20).rename_categories("r{}".format),
        "sensor": pd.Categorical(sensors).rename_categories("s{}".format),
    }
    value = (shift + sensors % 7 + np.sin(minutes / 229) + noise).round(2)
    return pd.DataFrame({"time": START + pd.to_timedelta(minutes, "min"), **labels, "value": value})


def history(sensors: int, minutes: int) -> pd.DataFrame:
    return readings(np.tile(np.arange(sensors), minutes), np.arange(minutes).repeat(sensors))


def create(path: Path) -> sc.Cube:
    shutil.rmtree(path, ignore_errors=True)
    return sc.create(path, levels=["rack", "sensor"], unit="1min")


def written() -> int:
    """By this process, whose threads are the workers."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def cost(calls: Iterable[Callable[[], object]]) -> np.ndarray:
    """Seconds and bytes written."""
    total = np.zeros(2)
    for call in calls:
        before = time.perf_counter(), written()
        call()
        total += np.subtract((time.perf_counter(), written()), before)
    return total


def query(cube: sc.Cube) -> np.ndarray:
    roll_up = lambda: cube["value"].rollup(by="rack", window="1d").to_pandas()  # noqa: E731
    return np.array([best_time(roll_up, 4), 0])


def print_costs(title: str, heads: list[str], columns: list[dict[str, np.ndarray]]) -> None:
    print(f"\n### {title}\n\n| Work | {' | '.join(heads)} | Times as long |\n|---|---:|---:|---:|")
    for work in columns[0]:
        first, second = costs = [column[work] for column in columns]
        cells = (f"{s * 1e3:,.0f} ms" + f", {b / 1e6:,.2f} MB" * bool(b) for s, b in costs)
        print(f"| {work} | {' | '.join(cells)} | {second[0] / first[0]:.1f} |", flush=True)


def corrections(folder: Path, size: int) -> None:
    columns = []
    for minutes in np.array([1, 1, 10]) * size // 10 // SENSORS:  # the first loads the kernels
        with create(folder / "cube") as cube:
            cube.ingest(history(SENSORS, minutes))
            cube.refresh()
            places = np.arange(CORRECTIONS)
            times = (2 * places + 1) * minutes // (2 * CORRECTIONS)
            together, apart = (readings(places * 23 + n, times, 100) for n in (0, 1))
            found = {"A roll-up, before": query(cube)}
            found["One ingest of twenty"] = cost([partial(cube.ingest, together)])
            found["Twenty of one"] = cost(partial(cube.ingest, apart[n : n + 1]) for n in places)
            found["The roll-up"] = query(cube)
            found["`refresh()`"] = cost([cube.refresh])
            found["The roll-up, after that"] = query(cube)
            assert cube["value"].rollup(by=[], window="all", agg="max").to_pandas().value[0] > 100
            assert cube.info()["readings"] == SENSORS * minutes
        columns.append(found)
    print_costs("Scattered corrections", [f"{size // 10:,} readings", f"{size:,}"], columns[1:])


def sensors(folder: Path, size: int) -> None:
    for count in (SENSORS, 40):
        minutes, columns = np.arange(size // count), []
        each = (readings(np.full(len(minutes), sensor), minutes) for sensor in range(count))
        for frames in ([history(count, len(minutes))], each):
            with create(folder / "cube") as cube:
                found = {"Ingest": cost(partial(cube.ingest, frame) for frame in frames)}
                found["A roll-up"] = query(cube)
                found["`refresh()`"] = cost([cube.refresh])
                found["The roll-up, after that"] = query(cube)
                assert cube.info()["readings"] == count * len(minutes)
            columns.append(found)
        title = f"{count} sensors of {len(minutes):,} readings"
        print_costs(title, ["In one ingest", "In one for each"], columns)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (corrections, sensors)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, help="by default both")
    parser.add_argument("--millions", type=int, default=10, help="of readings")
    given = parser.parse_args()
    for name in [given.part] if given.part else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), given.millions * 1_000_000)
