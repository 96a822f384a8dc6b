"""Compiles the miners' kernels on another core, while the demo shows the cube.

Numba compiles one kernel at a time in a process. So a second process mines a few made-up series,
and the demo finds the machine code in the cache on disk. Nothing else is shared.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamcube.cube.machine import cores


@contextmanager
def rehearsing() -> Iterator[None]:
    if cores() < 2:
        yield
        return
    with (
        tempfile.TemporaryDirectory(prefix="streamcube-") as folder,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process,
    ):
        try:
            yield
        finally:
            process.kill()


def rehearse(folder: Path) -> None:
    """Run what the demo and its report come to late, in their order."""
    import numpy as np
    import pandas as pd

    from streamcube import cubes

    random, times = np.random.default_rng(0), pd.date_range("2025-01-01", periods=600, freq="1min")
    values = random.normal(size=(len(times), 300))  # fewer would need no kernels for gaps
    values[:, 1] = values[:, 0] + values[:, 1] / 10
    readings = pd.MultiIndex.from_product([times, range(300)], names=["time", "sensor"]).to_frame()
    readings["whole"] = values.ravel()
    readings["gappy"] = readings["whole"].mask(random.random(values.size) < 0.01)
    with cubes.create(folder, levels=["sensor"], unit="1min") as cube:
        cube.ingest(readings.reset_index(drop=True))
        few = cube["whole"].sel(sensor=["0", "1"])
        few.correlations(length=48, threshold=0.8, method="spearman").to_pandas()
        few.anomalies().to_pandas()
        cube["gappy"].correlations(threshold=0.5, method="spearman", top=8).to_pandas()
        cube["gappy"].lag_correlations(max_lag=12, threshold=0.8).to_pandas()


if __name__ == "__main__":
    rehearse(Path(sys.argv[1], "rehearsal.cube"))
