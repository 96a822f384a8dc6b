"""The bytes and time of a day's heat map, as the readings and as the pixels grow."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from timing import best_time

import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

LAPTOP = (448, 256)
SCREENS = [(96, 64), (144, 128), LAPTOP, (1440, 512)]
"""Columns and rows that a page asks for."""
SERIES_PER_RACK = 100
RAW_BYTES = 4


def day_of(path: Path, series: int, unit: str) -> sc.Cube:
    cube = sc.create(path, levels=["rack", "sensor"], unit=unit)
    labels = [(f"r{n // SERIES_PER_RACK}", f"s{n}") for n in range(series)]
    columns = pd.MultiIndex.from_tuples(labels)
    random = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", "2024-01-02", freq=unit, inclusive="left")
    for start in range(0, len(times), 360):
        part = times[start : start + 360]
        values = random.normal(20, 2, (len(part), series))
        cube.ingest(pd.DataFrame(values, part, columns), columns=["rack", "sensor"])
    return cube


def measure(cube: sc.Cube, screens: list[tuple[int, int]], repeats: int) -> float:
    """Prints a row for each screen, and gives the seconds of a poll that finds no change."""
    info = cube.info()
    day = {"start": info["first"].timestamp() * 1000}
    with serving(cube, Settings(port=0)) as url, httpx.Client(timeout=300, trust_env=False) as web:
        for columns, rows in screens:
            question = {"measure": "value", "level": "sensor", "columns": columns, "rows": rows}
            ask = partial(web.get, f"{url}/api/v1/dashboard/map", params=question | day)
            response = ask().raise_for_status()
            answer, size = response.json(), len(response.content)
            assert sum(row["count"] for row in answer["rows"]) == info["series"]
            shape = len(answer["edges"]) - 1, len(answer["rows"])
            print(
                f"| {info['series']:,} | {info['readings']:,} | {shape[0]} x {shape[1]} "
                f"| {size / 1e3:,.0f} kB | {size / np.prod(shape):.1f} "
                f"| {RAW_BYTES * info['readings'] / size:,.0f} | {best_time(ask, repeats):.2f} s |",
                flush=True,
            )
        outline = f"{url}/api/v1/dashboard/outline"
        poll = partial(web.get, outline, params={"since": web.get(outline).json()["version"]})
        assert poll().status_code == httpx.codes.NO_CONTENT
        return best_time(poll, 50)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("\n### A heat map of one day\n")
    print(
        "| Series | Readings | Cells drawn | Sent | Bytes a cell "
        "| Times less than the readings as float32 | Time |\n" + "|---:" * 7 + "|"
    )
    cases = [(1000, "5min", [LAPTOP]), (10_000, "5min", [LAPTOP]), (10_000, "1min", SCREENS)]
    for series, unit, screens in cases:
        with tempfile.TemporaryDirectory() as scratch, day_of(Path(scratch), series, unit) as cube:
            seconds = measure(cube, screens, repeats)
    print(f"\nA poll that finds no change has no body, and takes {seconds * 1e3:.1f} ms.")
