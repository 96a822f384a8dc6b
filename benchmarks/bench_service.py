"""Live input by remote write: a soak at a steady rate, and the highest rate beside Prometheus's.

Usage: bench_service.py [soak] [rate] [--seconds N] [--series N] [--lifetime N]
"""

import argparse
import re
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
from remote_load import LEVELS, Fleet, Shard

import streamcube as sc

SAMPLES_A_REQUEST = 2000
"""In the soak, as Prometheus sends by default."""
REPORTS = 10
SERIES = 10_000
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


def check_stored(cube: sc.Cube, fleet: Fleet, seconds: Sequence[int]) -> None:
    stored = cube.sql("select count(*), sum(value) from readings").iloc[0].tolist()
    total = sum(fleet.loads(second).sum() for second in seconds)
    assert stored == [len(seconds) * fleet.series, total], stored


def soak(folder: Path, fleet: Fleet, seconds: int) -> None:
    cube = sc.create(folder / "soak", levels=LEVELS, unit="1s", lateness="5s")
    with cube, service(folder / "soak") as (port, process):
        count = -(-fleet.series // SAMPLES_A_REQUEST)
        shards = [Shard(fleet, number, count) for number in range(count)]
        first = int(time.time()) - 1
        flood(port, shards, [[shard.request(range(first, first + 1))] for shard in shards])
        load = cube["load"]
        load.rollup(by="rack", window="1min").schedule("racks", every="1min")
        cube.add_rule("hot", on=load.rollup(window="15s"), where="value > 500", hold="30s")
        live, began = range(now := int(time.time()), now + seconds), time.monotonic()
        delays: list[float] = []

        def feed(number: int) -> None:
            """Shards lag by up to two seconds, so ticks arrive out of order."""
            for tick, second in enumerate(live):
                body = shards[number].request(range(second, second + 1))
                due = began + tick + number * 2.03 / count
                time.sleep(max(0, due - time.monotonic()))
                shards[number].send(port, body)
                delays.append(time.monotonic() - due)

        print(
            f"\n### {fleet.series:,} series a second, each replaced after {fleet.lifetime} s, "
            "with a schedule and a rule\n\n| Second | Series | Median delay | 99% | Worst "
            "| Schedule overdue | Median memory | Most memory | Files | CPU |\n"
            + "|---:" * 10
            + "|"
        )
        with ThreadPoolExecutor(count) as pool:
            feeds = [pool.submit(feed, number) for number in range(count)]
            process.cpu_percent()
            for report in range(1, REPORTS + 1):
                memory, overdue = watch(port, process, began + seconds * report / REPORTS)
                recent, delays[:] = delays[:] or [np.nan], []
                waits = (f"{1e3 * wait:,.0f} ms" for wait in np.percentile(recent, [50, 99, 100]))
                cells = [
                    f"{time.monotonic() - began:.0f}",
                    f"{metric(port, 'series'):,.0f}",
                    *waits,
                    f"{max(overdue):.1f} s",
                    *(f"{size / 1e6:,.0f} MB" for size in (np.median(memory), max(memory))),
                    f"{metric(port, 'files'):.0f}",
                    f"{process.cpu_percent():.0f}%",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
            for fed in feeds:
                fed.result()
        check_stored(cube, fleet, [first, *live])
        minutes = len(cube.sql("from racks where rack = 'r0'"))
        hot = set(cube.sql("from alerts").series.str.extract(r"/(s\d+)-")[0])
        assert minutes >= seconds // 60 - 1, minutes
        assert hot == {"s0", "s1"} or (seconds < 120 and not hot), hot
    retries = sum(shard.retries for shard in shards)
    print(f"\nAll readings are stored, after {retries} retries. {minutes} minutes were rolled up.")


def watch(port: int, process: psutil.Process, until: float) -> tuple[list[int], list[float]]:
    """The service's memory, and the seconds for which its schedule had been due, now and then."""
    memory, overdue = [], []
    while not memory or time.monotonic() < until:
        if len(memory) % 10 == 0:
            overdue.append(metric(port, "schedule_delay_seconds"))
        memory.append(process.memory_info().rss)
        time.sleep(0.2)
    return memory, overdue


def metric(port: int, name: str) -> float:
    lines = get(port, "/metrics").text.splitlines()
    return next(float(own.split()[-1]) for own in lines if re.match(rf"streamcube_{name}\b", own))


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
        shards = [Shard(Fleet(SERIES), number, senders) for number in range(senders)]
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
            check_stored(cube, Fleet(SERIES), [*warm_up, *timed])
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
    parser.add_argument("--seconds", type=int, default=600, help="the length of the soak")
    parser.add_argument("--series", type=int, default=100_000, help="at one time in the soak")
    parser.add_argument("--lifetime", type=int, default=600, help="of each of them, in seconds")
    arguments = parser.parse_args()
    fleet = Fleet(arguments.series, arguments.lifetime)
    runs = {
        "soak": lambda folder: soak(folder, fleet, arguments.seconds),
        "rate": rate,
    }
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            runs[name](Path(scratch))
