"""Ingest and roll-ups beside DuckDB on a native table, and ingest's memory as files grow.

Usage: bench_cube.py [speed] [memory]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
from timing import best_times, print_ratios

import streamcube as sc

SENSORS = 2000
LEVELS = ["zone", "rack", "sensor"]
INGEST = f"""
import sys, streamcube as sc
sc.create(sys.argv[1], levels={LEVELS}, unit="1min").ingest(sys.argv[2])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_readings(path: Path, readings: int) -> None:
    """A long table in time order: a steady offset for each sensor, a slow wave, and noise."""
    duckdb.execute(
        f"""
        copy (
            select timestamp '2024-01-01' + to_minutes(range // {SENSORS}) as time,
                'z' || (range % {SENSORS} // 200) as zone, 'r' || (range % {SENSORS} // 20) as rack,
                's' || (range % {SENSORS}) as sensor,
                20 + range % {SENSORS} % 7 + sin(range // {SENSORS} / 229) + hash(range) / 2 ** 64
                    as value
            from range({readings})
        ) to '{path}'
        """
    )


def speed(folder: Path, readings: int = 10_000_000) -> None:
    source, cube_path, database = folder / "long.parquet", folder / "cube", folder / "rival.duckdb"
    write_readings(source, readings)

    def ingest() -> None:
        shutil.rmtree(cube_path, ignore_errors=True)
        with sc.create(cube_path, levels=LEVELS, unit="1min") as cube:
            cube.ingest(source)

    def create_table() -> None:
        database.unlink(missing_ok=True)
        with duckdb.connect(database) as rival:
            rival.execute(f"create table readings as from '{source}'; checkpoint")

    rows = [("Durable ingest from Parquet, trees included", *best_times([ingest, create_table], 3))]
    with sc.open(cube_path) as cube, duckdb.connect(database) as rival:

        def compare(
            case: str, view: sc.View, labels: str, window: str, where: str = "true"
        ) -> None:
            query = (
                f"select time_bucket(interval '{window}', time), {labels}, avg(value) as value "
                f"from readings where {where} group by all"
            )
            ours, theirs = view.to_pandas(), rival.execute(query).df()
            allowed = 1e-9 + (ours["error"].max() if "error" in ours else 0)
            assert np.abs(np.sort(ours["value"]) - np.sort(theirs["value"])).max() <= allowed
            rows.append((case, *best_times([view.to_pandas, lambda: rival.execute(query).df()])))

        hourly = cube["value"].rollup(window="1h")
        racks = hourly.rollup(by="rack")
        compare("Racks by hour, from readings", racks, "zone, rack", "1 hour")
        one = cube["value"].sel(sensor="s77", time="2024-01-02 03")
        hour = "sensor = 's77' and time between '2024-01-02 03:00' and '2024-01-02 03:59'"
        compare("One series for one hour", one, "sensor", "1 minute", hour)
        zones = hourly.rollup(by="zone", accuracy=4)
        compare("Zones by hour at accuracy 4, from synopses", zones, "zone", "1 hour")
        racks.materialize("racks")
        daily = racks.rollup(by="zone", window="1d")
        compare("Zones by day, from a cuboid of racks by hour", daily, "zone", "1 day")
        sizes = cube.info()["bytes"]
    print_ratios(f"{readings:,} readings of {SENSORS:,} series", "DuckDB", rows)
    print(f"\nSynopses take {sizes['synopses'] / sizes['readings']:.2f} of the readings' bytes.")


def memory(folder: Path) -> None:
    print(
        "\n### Peak memory of one ingest\n\n| File | Readings | Size | Peak |\n|---|---:|---:|---:|"
    )
    cases = [("parquet", 10), ("parquet", 100), ("csv", 10), ("csv", 40)]
    for kind, millions in cases:
        source = folder / f"growing.{kind}"
        write_readings(source, millions * 1_000_000)
        command = [sys.executable, "-c", INGEST, str(folder / "grown"), str(source)]
        peak = int(subprocess.run(command, check=True, capture_output=True).stdout) * 1024
        size = source.stat().st_size
        print(f"| {kind} | {millions} million | {size / 1e6:,.0f} MB | {peak / 1e6:,.0f} MB |")
        shutil.rmtree(folder / "grown")
        source.unlink()


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"speed": speed, "memory": memory}[name](Path(scratch))
