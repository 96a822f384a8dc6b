"""What a refresh costs after one new window, as history grows tenfold."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import streamcube as sc

SERIES = 200
WINDOW_TICKS = 60


def readings(first_tick: int, ticks: int) -> pd.DataFrame:
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(first_tick + np.arange(ticks), "min")
    values = np.random.default_rng(first_tick).normal(size=(ticks, SERIES))
    return pd.DataFrame(values, index=times, columns=[f"s{number}" for number in range(SERIES)])


def scheduled_cube(path: Path, ticks: int) -> sc.Cube:
    cube = sc.create(path, levels=["sensor"], unit="1min")
    cube.ingest(readings(0, ticks), columns="sensor")
    cube["value"].rollup(window="1h").schedule("hourly", every="1h")
    pairs = cube["value"].correlations(2 * WINDOW_TICKS, step=WINDOW_TICKS, threshold=0.2)
    pairs.schedule("pairs", every="1h")
    return cube


def refresh_seconds(cube: sc.Cube, first_tick: int) -> float:
    cube.ingest(readings(first_tick, WINDOW_TICKS), columns="sensor")
    began = time.perf_counter()
    cube.refresh()
    return time.perf_counter() - began


if __name__ == "__main__":
    histories = [12_000, 120_000]
    with tempfile.TemporaryDirectory() as scratch:
        cubes = [scheduled_cube(Path(scratch, str(ticks)), ticks) for ticks in histories]
        rounds = [
            [
                refresh_seconds(cube, ticks + window * WINDOW_TICKS)
                for cube, ticks in zip(cubes, histories, strict=True)
            ]
            for window in range(25)
        ]
        for cube in cubes:
            cube.close()
    medians = np.median(rounds, axis=0)
    print(
        "\n### A refresh after one new hour\n\n| History | Median of 25 | Ratio |\n|---|---:|---:|"
    )
    for ticks, seconds in zip(histories, medians, strict=True):
        print(
            f"| {ticks * SERIES:,} readings | {seconds * 1e3:.0f} ms | {seconds / medians[0]:.2f} |"
        )
