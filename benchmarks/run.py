"""Runs every benchmark, or those that are named, and ends with each one's time and peak memory.

Each prints its own ratios, and fails if an answer disagrees with its rival's.
"""

import argparse
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

WORKLOADS = {
    "tree": ("The difference tree and its top k", "PyWavelets and NumPy"),
    "cube": ("Ingest, roll-ups and growth", "DuckDB, chdb, xarray with flox"),
    "start": ("A first answer, a first demo and a first large job", "Itself, pandas"),
    "rewrites": ("Scattered corrections, and one ingest for each sensor", "Itself"),
    "measures": ("Rates, time means and defined ratios", "DuckDB's window functions"),
    "readers": ("Reading CSV", "DuckDB's reader"),
    "correlation": ("Correlated pairs", "A blocked product, FAISS, pandas, numbagg"),
    "lag": ("Lags", "pandas, compiled sums, SciPy's FFT, plain and masked products"),
    "chance": ("False and true pairs of the automatic test, and its cost", "No test"),
    "cooccurrence": ("Frequent sets of events", "A DuckDB self-join, DFCP"),
    "anomalies": ("The quality of anomalies", "z-scores"),
    "changes": ("The quality of changes", "A z-score"),
    "causes": ("The quality and speed of causes", "DuckDB's GROUP BY CUBE"),
    "object_store": ("Repeated queries on a cube in an object store", "A folder"),
    "million": ("A million series", "10,000 series"),
    "refresh": ("A refresh with ten times the history", "Itself"),
    "rules": ("Many rules, their history, and the wait for a webhook", "The clock"),
    "service": ("Live input by remote write", "Prometheus"),
    "metrics": ("A real stream of metrics, and many measures", "Prometheus, itself"),
    "dashboard": ("The bytes of a heat map", "Itself"),
    "cluster": ("Each miner on two workers", "One worker"),
}


def run(name: str) -> tuple[int, float, int]:
    """Its exit code, seconds, and the most memory that it and its children held at once."""
    began, peak = time.monotonic(), 0
    script = Path(__file__).with_name(f"bench_{name}.py")
    with psutil.Popen([sys.executable, script]) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
    return process.returncode, time.monotonic() - began, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    names = parser.parse_args().names or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    outcomes = {name: run(name) for name in names}
    print("\n| Benchmark | Workload | Rivals | Outcome | Took | Peak, rivals included |")
    print("|---|---|---|---|---:|---:|")
    for name, (code, seconds, peak) in outcomes.items():
        cells = [name, *WORKLOADS[name], "failed" if code else "ran", f"{seconds:.0f} s"]
        print(f"| {' | '.join(cells)} | {peak / 1e9:.1f} GB |")
    return int(any(code for code, _, _ in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
