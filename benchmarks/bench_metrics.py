"""What it costs to store a real Prometheus's stream, beside what it costs Prometheus itself.

Usage: bench_metrics.py [scrapes] [measures] [--seconds N] [--unit 5s]
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from bench_service import cpu_seconds, server, service

import streamcube as sc

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from programs import samples_of_cube, samples_of_prometheus

WARM_UP_SECONDS = 90
"""Past the first upkeep, and Prometheus's first metadata."""
SENDING_SECONDS = 12
"""Prometheus holds a batch for up to five seconds."""


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not on PATH.")


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def usage(process: psutil.Process) -> np.ndarray:
    family = [process, *process.children(recursive=True)]
    return np.sum([(cpu_seconds(p), p.io_counters().write_bytes) for p in family], axis=0)


def scrapes(folder: Path, seconds: int, unit: str) -> None:
    path, exporter = folder / "cube", program("prometheus-node-exporter")
    sc.create(path, levels=["job", "instance"], unit=unit).close()
    with ExitStack() as running:
        port, ours = running.enter_context(service(path))
        listen = ["--log.level=error", "--web.listen-address=127.0.0.1:"]
        command = [exporter, "--no-collector.systemd", "--no-collector.textfile", *listen]
        exporters = [running.enter_context(server(command, "/"))[0] for _ in range(2)]
        targets = [{"targets": [f"127.0.0.1:{each}" for each in exporters]}]
        settings = {
            "global": {"scrape_interval": "5s"},
            "scrape_configs": [{"job_name": "node", "static_configs": targets}],
            "remote_write": [{"url": f"http://127.0.0.1:{port}/api/v1/write"}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        command = [program("prometheus"), f"--config.file={folder / 'prometheus.yml'}"]
        command += [f"--storage.tsdb.path={folder / 'tsdb'}", "--web.enable-admin-api", *listen]
        their_port, theirs = running.enter_context(server(command, "/-/ready"))
        time.sleep(WARM_UP_SECONDS)
        before = [usage(ours), usage(theirs)]
        time.sleep(seconds)
        (cpu, written), (their_cpu, their_written) = np.array([usage(ours), usage(theirs)]) - before
        files, running_size = sum(1 for _ in path.glob("*/*.parquet")), size_of(path)
        their_size = size_of(folder / "tsdb")
        expected = samples_of_prometheus(f"http://127.0.0.1:{their_port}")
        time.sleep(SENDING_SECONDS)
        snapshot = f"http://127.0.0.1:{their_port}/api/v1/admin/tsdb/snapshot"
        httpx.post(snapshot, trust_env=False).raise_for_status()
    with sc.open(path) as cube:
        cube.refresh()
        stored, info = samples_of_cube(cube), cube.info()
    assert expected.items() <= stored.items()
    print(f"\n### Two node exporters every 5 s, for {seconds} s once warm; a tick of {unit}\n")
    streams = len({key[:2] for key in expected})
    print(
        f"All {len(expected):,} samples of {streams:,} series in {len(info['measures'])} ", end=""
    )
    print(f"measures are stored, value for value. The run left {files} data files.\n")
    print("| | streamcube | Prometheus | Times as much |\n|---|---:|---:|---:|")
    rows = [
        ("CPU, % of a core", cpu / seconds * 100, their_cpu / seconds * 100),
        ("Written, kB a second", written / seconds / 1e3, their_written / seconds / 1e3),
        ("Folder while running, kB", running_size / 1e3, their_size / 1e3),
        ("Compacted, kB", size_of(path) / 1e3, size_of(folder / "tsdb" / "snapshots") / 1e3),
    ]
    for name, our, their in rows:
        print(f"| {name} | {our:,.2f} | {their:,.2f} | {our / (their or np.nan):.2f} |")


def measures(folder: Path) -> None:
    """The two take turns. The mean includes the flushes of the tail."""
    print("\n### 3,000 readings in one call of `ingest`\n")
    print(
        "| Frame | In 300 measures | In one | Times as long | By the mean |\n|---"
        + "|---:" * 4
        + "|"
    )
    random, calls = np.random.default_rng(0), 200
    for shape in ("wide", "long"):
        seconds = np.empty((calls, 2))
        with ExitStack() as held:
            cubes = [
                held.enter_context(sc.create(folder / f"{shape}{n}", levels=["sensor"], unit="1s"))
                for n in (300, 1)
            ]
            for call, moment in enumerate(pd.date_range("2024-01-01", periods=calls, freq="1s")):
                for place, count in enumerate((300, 1)):
                    frame = pd.DataFrame(random.normal(size=(3000 // count, count))).add_prefix("m")
                    frame = frame.assign(sensor=frame.index.astype(str), time=moment)
                    if shape == "long":
                        frame = frame.melt(["time", "sensor"], var_name="measure")
                    began = time.perf_counter()
                    cubes[place].ingest(frame)
                    seconds[call, place] = time.perf_counter() - began
            assert [cube.info()["readings"] for cube in cubes] == [3000 * calls] * 2
        (many, one), means = np.median(seconds, axis=0), seconds[1:].mean(axis=0)
        cells = f"{many * 1e3:.1f} ms | {one * 1e3:.1f} ms | {many / one:.2f}"
        print(f"| {shape.title()} | {cells} | {means[0] / means[1]:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["scrapes", "measures"])
    parser.add_argument("--seconds", type=int, default=300, help="how long to measure the scrapes")
    parser.add_argument("--unit", default="5s", help="the cube's tick")
    arguments = parser.parse_args()
    runs = {
        "scrapes": lambda folder: scrapes(folder, arguments.seconds, arguments.unit),
        "measures": measures,
    }
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            runs[name](Path(scratch))
