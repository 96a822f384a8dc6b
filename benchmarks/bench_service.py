"""Live input by remote write: a soak at a steady rate, and the highest rate beside Prometheus's.

Usage: bench_service.py [soak] [rate] [--seconds N]
"""

import argparse
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
from remote_load import LEVELS, SERIES, Shard, loads

import streamcube as sc

SOAK_SHARDS = 10
HISTORY_SECONDS = 64
REPORTS = 10
RATE_CASES = ((5, 1, 200), (20, 1, 200), (20, 4, 400))
"""Senders, ticks in a request, and ticks in all."""


def get(port: int, path: str, **parameters: str) -> httpx.Response:
    url = f"http://127.0.0.1:{port}{path}"
    return httpx.get(url, params=parameters, timeout=120, trust_env=False).raise_for_status()


@contextmanager
def server(command: list[str], health: str) -> Iterator[tuple[int, psutil.Process]]:
    """Runs a command, whose last argument lacks only the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([*command[:-1], f"{command[-1]}{port}"], stdout=sys.stderr) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.HTTPError):
                    get(port, health)
                    break
                time.sleep(0.1)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


@contextmanager
def service(path: Path) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "streamcube", "serve", str(path), "--port="]
    with server(command, "/health") as started:
        yield started


def check_stored(cube: sc.Cube, seconds: Sequence[int]) -> None:
    stored = cube.sql("select count(*), sum(value) from readings").iloc[0].tolist()
    assert stored == [len(seconds) * SERIES, sum(loads(second).sum() for second in seconds)]


def soak(folder: Path, seconds: int) -> None:
    cube = sc.create(folder / "soak", levels=LEVELS, unit="1s", lateness="5s")
    with cube, service(folder / "soak") as (port, process):
        first = int(time.time()) - HISTORY_SECONDS
        history = range(first, first + HISTORY_SECONDS)
        shards = [Shard(number, SOAK_SHARDS) for number in range(SOAK_SHARDS)]
        for shard in shards:
            shard.send(port, shard.request(history))
        pairs = cube["load"].correlations(length=32, step=16, threshold=0.9)
        pairs.schedule("linked", every="16s")
        cube.add_rule("hot", on=cube["load"], where="value > 500", hold="3s")
        live, began = range(history.stop, history.stop + seconds), time.monotonic()
        delays: list[float] = []

        def feed(number: int) -> None:
            """Shards lag by up to two seconds, so ticks arrive out of order."""
            for tick, second in enumerate(live):
                body, due = shards[number].request(range(second, second + 1)), tick + number * 0.21
                time.sleep(max(0, began + due - time.monotonic()))
                shards[number].send(port, body)
                delays.append(time.monotonic() - began - due)

        print(f"\n### {SERIES:,} series a second, with a correlation schedule and a rule\n")
        print("| Second | Median delay | Worst delay | Schedule overdue | Memory | Files | CPU |")
        print("|---:" * 7 + "|")
        with ThreadPoolExecutor(SOAK_SHARDS) as pool:
            feeds = [pool.submit(feed, number) for number in range(SOAK_SHARDS)]
            process.cpu_percent()
            for report in range(1, REPORTS + 1):
                time.sleep(max(0, began + seconds * report / REPORTS - time.monotonic()))
                recent, delays[:] = delays[:] or [np.inf], []
                overdue = cube.info()["schedules"]["linked"]["delay"]
                print(
                    f"| {time.monotonic() - began:.0f} | {np.median(recent) * 1e3:.0f} ms "
                    f"| {max(recent) * 1e3:.0f} ms | {overdue:.1f} s "
                    f"| {process.memory_info().rss / 1e6:.0f} MB "
                    f"| {sum(1 for _ in (folder / 'soak').glob('*/*-*.*'))} "
                    f"| {process.cpu_percent():.0f}% |",
                    flush=True,
                )
            for fed in feeds:
                fed.result()
        check_stored(cube, range(first, live.stop))
        windows = len(cube.sql("from linked where a like 'z0/r0/s0{%' and b like 'z0/r0/s1{%'"))
        alerts = cube.sql("from alerts")
        assert windows >= seconds // 16 and len(alerts) == 2, (windows, alerts)
    retries = sum(shard.retries for shard in shards)
    print(f"\nAll readings are stored, after {retries} retries. {windows} windows were mined.")


def flood(port: int, shards: list[Shard], bodies: list[list[bytes]]) -> float:
    """Seconds until all are acknowledged. Each shard sends its next request at once."""
    began = time.perf_counter()
    with ThreadPoolExecutor(len(shards)) as pool:
        list(pool.map(lambda s, own: [s.send(port, body) for body in own], shards, bodies))
    return time.perf_counter() - began


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def rate(folder: Path) -> None:
    prometheus = shutil.which("prometheus") or sys.exit("The rival, prometheus, is not on PATH.")
    (folder / "empty.yml").touch()
    print(f"\n### The highest rate for {SERIES:,} series, in samples a second\n")
    print("| Senders | Samples a request | streamcube | Prometheus | Times faster | By CPU time |")
    print("|---:" * 6 + "|")
    for senders, ticks_each, ticks in RATE_CASES:
        first = int(time.time()) - 3000
        warm_up, timed = range(first - 300, first - 296), range(first, first + ticks)
        shards = [Shard(number, senders) for number in range(senders)]
        opening = [[shard.request(warm_up)] for shard in shards]
        starts = timed[::ticks_each]
        bodies = [[s.request(range(at, at + ticks_each)) for at in starts] for s in shards]
        path = folder / f"{senders}-{ticks_each}"
        with sc.create(path, levels=LEVELS, unit="1s") as cube, service(path) as (port, process):
            with sc.open(f"http://127.0.0.1:{port}") as served:
                flood(port, shards, opening)
                served.refresh()
                our_cpu = -cpu_seconds(process)
                ours, began = flood(port, shards, bodies), time.perf_counter()
                served.refresh()  # the synopses, which the service builds once a minute
                ours += time.perf_counter() - began
                our_cpu += cpu_seconds(process)
            check_stored(cube, [*warm_up, *timed])
        command = [
            prometheus,
            f"--config.file={folder / 'empty.yml'}",
            f"--storage.tsdb.path={path}.tsdb",
            "--log.level=error",
            "--web.enable-remote-write-receiver",
            "--web.listen-address=127.0.0.1:",
        ]
        with server(command, "/-/ready") as (port, process):
            flood(port, shards, opening)
            their_cpu = -cpu_seconds(process)
            theirs = flood(port, shards, bodies)
            their_cpu += cpu_seconds(process)
            answer = get(port, "/api/v1/query", query="sum(count_over_time(load[2h]))").json()
            assert int(answer["data"]["result"][0]["value"][1]) == (ticks + len(warm_up)) * SERIES
        print(
            f"| {senders} | {SERIES // senders * ticks_each:,} | {ticks * SERIES / ours:,.0f} "
            f"| {ticks * SERIES / theirs:,.0f} | {theirs / ours:.2f} | {their_cpu / our_cpu:.2f} |",
            flush=True,
        )
    print("\nstreamcube syncs to disk before each answer, and Prometheus does not.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["soak", "rate"])
    parser.add_argument("--seconds", type=int, default=40, help="the length of the soak")
    arguments = parser.parse_args()
    runs = {
        "soak": lambda folder: soak(folder, arguments.seconds),
        "rate": rate,
    }
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            runs[name](Path(scratch))
