"""Ingesting a CSV file, against DuckDB's read of it followed by our ingest of the frame.

Times are CPU seconds over all threads. Give a number of rows to change the size.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

import streamcube as sc

ROOMS, WIDE_COLUMNS, REPEATS = 200, 100_000, 3

Load = Callable[[], Any]


def long_table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-13", periods=rows // ROOMS, freq="min").repeat(ROOMS)
    rooms = np.tile([f"room{number}" for number in range(ROOMS)], rows // ROOMS)
    values = {name: rng.normal(50, 20, len(times)).round(2) for name in ("temp", "co2", "rh")}
    return pd.DataFrame({"time": times, "room": rooms, **values})


def wide_table(cells: int) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(50, 20, (cells // WIDE_COLUMNS, WIDE_COLUMNS))
    times = pd.date_range("2024-03-13", periods=len(values), freq="min", name="time")
    return pd.DataFrame(values.round(2), times, [f"room{n}" for n in range(WIDE_COLUMNS)])


def ingested(load: Load, **options: Any) -> tuple[float, pd.DataFrame]:
    """The time taken, and a summary of what the cube then holds."""
    with (
        tempfile.TemporaryDirectory() as folder,
        sc.create(Path(folder) / "cube", levels=["room"], unit="1min") as cube,
    ):
        start = time.process_time()
        cube.ingest(load(), **options)
        taken = time.process_time() - start
        return taken, cube.sel().rollup(by=[], window="1h", agg="sum").to_pandas()


def compare(case: str, path: Path, rival: Load, **options: Any) -> str:
    ours = theirs = math.inf
    for _ in range(REPEATS):
        (own_time, own), (rival_time, expected) = (
            ingested(load, **options) for load in (lambda: path, rival)
        )
        pd.testing.assert_frame_equal(own, expected)
        ours, theirs = min(ours, own_time), min(theirs, rival_time)
    size = path.stat().st_size / 1e6
    return f"| {case} | {size:.0f} MB | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |"


def cases(path: Path, rows: int) -> Iterator[str]:
    def by_duckdb(settings: str = "") -> Load:
        return lambda: duckdb.sql(f"from read_csv('{path}'{settings})").to_arrow_table()

    table = long_table(rows)
    table.to_csv(path, index=False)
    yield compare("Clean", path, by_duckdb())
    table.to_csv(path, index=False, quoting=1, lineterminator="\r\n")
    yield compare("All quoted, CRLF", path, by_duckdb())
    form = "%d.%m.%Y %H:%M"
    table.to_csv(path, index=False, sep=";", decimal=",", date_format=form)
    settings = f", decimal_separator=',', timestampformat='{form}'"
    yield compare("Semicolons, decimal commas, day first", path, by_duckdb(settings))
    wide = wide_table(3 * rows)
    with path.open("w") as file:
        print("time", *wide.columns, sep=",", file=file)
        for stamp, row in zip(wide.index, wide.to_numpy().tolist(), strict=True):
            print(stamp, ",".join(map(str, row)), sep=",", file=file)
    yield compare(
        f"{WIDE_COLUMNS:,} columns (rival: the frame alone)", path, lambda: wide, columns="room"
    )


def main(rows: int = 2_000_000) -> None:
    print("| File | Size | streamcube | DuckDB, then a frame | Ratio |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for line in cases(Path(folder) / "readings.csv", rows):
            print(line, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
