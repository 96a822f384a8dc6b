"""Best-of-n timing and Markdown tables, shared by the benchmarks."""

import math
import time
from collections.abc import Callable, Iterable, Sequence


def best_times(runs: Sequence[Callable[[], object]], repeats: int = 5) -> list[float]:
    """Each run's least time in seconds. They take turns, so that a busy spell hits them all."""
    best = [math.inf] * len(runs)
    for _ in range(repeats):
        for index, run in enumerate(runs):
            start = time.perf_counter()
            run()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def best_time(run: Callable[[], object], repeats: int = 5) -> float:
    """The least time of `run` in seconds."""
    return best_times([run], repeats)[0]


def print_ratios(title: str, rival: str, rows: Iterable[tuple[str, float, float]]) -> None:
    """Print a Markdown table from rows of (case, our seconds, the rival's seconds)."""
    print(f"\n### {title}\n\n| Case | streamcube | {rival} | Times faster |\n|---|---:|---:|---:|")
    for case, ours, theirs in rows:
        cells = (case, _duration(ours), _duration(theirs), f"{theirs / ours:.1f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"
