"""Co-occurrence on simulated traffic of the DFCP paper's size, against DuckDB and our own DFCP.

Run `python benchmarks/bench_cooccurrence.py [pairs] [triples] [fleet] [closed] [refresh] [scale]`.
By default it runs all. Every time of ours runs from the stored log to a pandas frame.
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psutil
from timing import best_time, best_times, print_ratios

import streamcube as sc
from streamcube.cube.machine import cores
from streamcube.events import EventLog

PASSES, CROSSINGS, SECONDS, CONVOYS = 3_200_000, 1093, 7200, 200
WITHIN, MIN_STREAMS = 60, 4
RULES = {"within": f"{WITHIN}s", "period": "6h", "min_streams": MIN_STREAMS}
START = pd.Timestamp("2024-03-04 07:00", tz="UTC")
CONVOY_MINUTES = 5
PAPERS_RATES = {"dfcp": 50_000, "mdfcp": 70_000}
PASSES_PER_VEHICLE, FLEET = 10, 10_000

# The log is shorter than the period, so counting distinct streams gives the support. Two events
# that are close enough lie in one bucket or in neighbouring ones.
SELF_JOIN = f"""
with near as (
    select stream, item, time, time // {WITHIN * 1000} + unnest([-1, 0, 1]) as bucket from passes
)
select a.item as a, b.item as b, count(distinct a.stream) as support
from passes a join near b on a.stream = b.stream and a.time // {WITHIN * 1000} = b.bucket
where a.item < b.item and abs(a.time - b.time) <= {WITHIN * 1000} and a.item % $slices = $slice
group by all having support >= {MIN_STREAMS}
"""


def simulate(
    passes: int, seconds: int, seed: int = 0, vehicles: int | None = None
) -> tuple[pd.DataFrame, list[set[str]]]:
    """Vehicles that pass crossings of uneven load at random, and convoys of 3 to 8 among them.

    A convoy passes 4 to 8 crossings within the first `CONVOY_MINUTES`.
    """
    random = np.random.default_rng(seed)
    vehicles = vehicles or passes // PASSES_PER_VEHICLE
    load = random.uniform(0.5, 1.5, CROSSINGS)
    members = random.permutation(vehicles)
    planted, convoys = [], []
    for number in range(CONVOYS):
        convoy = members[8 * number :][: random.integers(3, 9)]
        convoys.append({f"V{vehicle}" for vehicle in convoy})
        for crossing in random.choice(CROSSINGS, random.integers(4, 9), replace=False):
            arrival = random.integers((CONVOY_MINUTES - 1) * 60_000)
            planted += [(arrival + random.integers(45_000), crossing, v) for v in convoy]
    others = passes - len(planted)
    background = [
        random.integers(seconds * 1000, size=others),
        random.choice(CROSSINGS, others, p=load / load.sum()),
        random.integers(vehicles, size=others),
    ]
    rows = np.concatenate([planted, np.column_stack(background)])
    frame = pd.DataFrame(rows, columns=["time", "stream", "item"])
    return frame.astype({"stream": "int32", "item": "int32"}), convoys


def ingest(
    cube: sc.Cube, name: str, traffic: pd.DataFrame, start: pd.Timestamp = START
) -> EventLog:
    named = traffic.assign(
        time=start + pd.to_timedelta(traffic["time"], unit="ms"),
        item="V" + traffic["item"].astype(str),
    )
    cube.ingest_events(name, named, time="time", stream="stream", item="item")
    return cube.events(name)


def supports(patterns: pd.DataFrame) -> dict[frozenset[str], int]:
    return dict(zip(map(frozenset, patterns["items"]), patterns["support"], strict=True))


def check_convoys(triples: pd.DataFrame, convoys: list[set[str]]) -> None:
    found = supports(triples)
    assert all(frozenset(t) in found for convoy in convoys for t in combinations(convoy, 3))


def bench_pairs(log: EventLog, traffic: pd.DataFrame) -> None:
    """DuckDB starts from integers in memory, and works in slices so that it never spills."""
    ours, slices = log.cooccurrences(size=2, **RULES), 8
    with duckdb.connect(config={"threads": cores(), "memory_limit": "3GB"}) as database:
        database.execute("set enable_progress_bar = false")
        database.register("traffic", traffic)
        database.execute("create table passes as from traffic order by stream, time")
        began = time.perf_counter()
        rows = [
            row
            for number in range(slices)
            for row in database.execute(SELF_JOIN, {"slices": slices, "slice": number}).fetchall()
        ]
        theirs = time.perf_counter() - began
    assert supports(ours.to_pandas()) == {frozenset({f"V{a}", f"V{b}"}): n for a, b, n in rows}
    case = f"{len(traffic):,} passes, {len(rows):,} pairs"
    print_ratios("Size 2", "DuckDB self-join", [(case, best_time(ours.to_pandas, 3), theirs)])


def bench_triples(path: Path, name: str, convoys: list[set[str]], title: str) -> None:
    """One turn of each method on the whole log, over two workers."""
    print(f"\n### Size 3: {title}\n")
    print("| Method | Time | Events a second | The paper's 8 servers ", end="")
    print("| Recall | Candidates | Index entries | Workers' memory, less mapped files |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    with sc.open(path, cluster=2) as cube:
        log, results = cube.events(name), []
        start = log.sel(slice(None, START + pd.Timedelta(minutes=CONVOY_MINUTES)))
        for method in ("exact", *PAPERS_RATES):
            # Loads the kernels. On the start alone, `exact` has too little to do for two workers.
            warm_up = log if method == "exact" else start
            warm_up.cooccurrences(size=3, method=method, **RULES).to_pandas()
            began = time.perf_counter()
            job = log.cooccurrences(size=3, method=method, **RULES).submit()
            peak = peak_memory(job.result, mapped=False, processes=psutil.Process().children())
            results.append(job.result())
            seconds, expected, found = time.perf_counter() - began, results[0], results[-1]
            check_convoys(expected, convoys)
            assert supports(found).items() <= supports(expected).items()
            assert method == "mdfcp" or found.equals(expected)
            counts = PAPERS_RATES.get(method), *map(job.stats.get, ("candidates", "peak_entries"))
            papers, candidates, entries = (f"{count:,}" if count else "" for count in counts)
            cells = [method, f"{seconds:.2f} s", f"{job.stats['events'] / seconds:,.0f}", papers]
            cells += [f"{len(found) / len(expected):.1%} of {len(expected):,}", candidates, entries]
            print(f"| {' | '.join(cells)} | {peak / 1e9:.2f} GB |", flush=True)


def bench_closed(log: EventLog, convoys: list[set[str]]) -> None:
    closed, pairs = log.cooccurrences(**RULES), log.cooccurrences(size=2, **RULES)
    found = supports(closed.to_pandas())
    assert all(frozenset(convoy) in found for convoy in convoys)
    any_size, size_two = best_times([closed.to_pandas, pairs.to_pandas], 3)
    print("\n### Any size, closed\n\n| Sets | Time | Size 2 | Ratio | The process's peak memory |")
    print("|---:|---:|---:|---:|---:|")
    times = f"{any_size:.2f} s | {size_two:.2f} s | {any_size / size_two:.2f}"
    print(
        f"| {len(found):,} | {times} | {peak_memory(closed.to_pandas) / 1e9:.2f} GB |", flush=True
    )


def bench_refresh(folder: Path) -> None:
    """A table by period, refreshed after one more hour of traffic."""
    print("\n### Refresh\n\n| Hours of history | Refresh after one more |\n|---:|---:|")
    hour, _ = simulate(50_000, 3600)
    for hours in (4, 40):
        with sc.create(folder / f"{hours}.cube", levels=["sensor"], unit="1min") as cube:
            history = pd.concat(
                hour.assign(time=hour["time"] + n * 3_600_000) for n in range(hours)
            )
            query = ingest(cube, "passes", history).cooccurrences(**RULES | {"period": "1h"})
            query.by_period().materialize("convoys")
            seconds = []
            for later in range(hours, hours + 3):
                ingest(cube, "passes", hour, START + pd.Timedelta(hours=later))
                seconds.append(best_time(cube.refresh, 1))
            assert len(cube.sql("from convoys")) == len(query.by_period().to_pandas())
        print(f"| {hours} | {min(seconds) * 1e3:.0f} ms |", flush=True)


def bench_scale(cube: sc.Cube, traffic: pd.DataFrame) -> None:
    """The same traffic goes on for ten times as long, with other vehicles every two hours."""
    for number in range(10):
        later = traffic.assign(item=traffic["item"] + number * len(traffic))
        log = ingest(cube, "longer", later, START + pd.Timedelta(seconds=number * SECONDS))
    queries = [own.cooccurrences(**RULES) for own in (cube.events("passes"), log)]
    short, long = (len(query.to_pandas()) for query in queries)
    assert long == 10 * short
    seconds = best_times([query.to_pandas for query in queries], 2)
    print("\n### Ten times the log\n\n| Passes | Time | Ratio | Peak memory, less mapped files |")
    print("|---:|---:|---:|---:|")
    for times, query, own in zip((1, 10), queries, seconds, strict=True):
        peak = peak_memory(query.to_pandas, mapped=False) / 1e9
        cells = f"{times * len(traffic):,} | {own:.2f} s | {own / seconds[0]:.1f} | {peak:.2f} GB"
        print(f"| {cells} |", flush=True)


def peak_memory(
    run: Callable[[], object], mapped: bool = True, processes: list[psutil.Process] | None = None
) -> int:
    """Of these processes together, or else of this one."""
    processes, peak = processes or [psutil.Process()], 0
    thread = threading.Thread(target=run)
    thread.start()
    while thread.is_alive():
        memories = [process.memory_info() for process in processes]
        shared = 0 if mapped else sum(getattr(memory, "shared", 0) for memory in memories)
        peak = max(peak, sum(memory.rss for memory in memories) - shared)
        thread.join(0.005)
    return peak


def main() -> None:
    rows = ["closed", "pairs", "triples", "fleet", "refresh", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}")
    chosen = parser.parse_args().rows or rows
    if not set(chosen) <= set(rows):
        parser.error(f"choose from {', '.join(rows)}")
    traffic, convoys = simulate(PASSES, SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "city.cube")
        with sc.create(path, levels=["sensor"], unit="1min") as cube:
            began = time.perf_counter()
            log = ingest(cube, "passes", traffic)
            print(f"Ingested {PASSES:,} passes in {time.perf_counter() - began:.1f} s", flush=True)
            if "closed" in chosen:
                bench_closed(log, convoys)
            if "pairs" in chosen:
                bench_pairs(log, traffic)
            if "triples" in chosen:
                title = f"{PASSES // PASSES_PER_VEHICLE:,} vehicles"
                bench_triples(path, "passes", convoys, title)
            if "fleet" in chosen:  # chance makes millions of pairs frequent
                fleet, its_convoys = simulate(PASSES, SECONDS, vehicles=FLEET)
                ingest(cube, "fleet", fleet)
                bench_triples(path, "fleet", its_convoys, f"{FLEET:,} vehicles")
            if "scale" in chosen:
                bench_scale(cube, traffic)
        if "refresh" in chosen:
            bench_refresh(Path(folder))


if __name__ == "__main__":
    main()
