"""A feed of numbered batches, from which a cube's content tells which of them it holds."""

from pathlib import Path

import numpy as np
import pandas as pd

import streamcube as sc

START = pd.Timestamp("2024-01-01", tz="UTC")
MINUTES, SENSORS = 120, 4
KINDS = ("readings", "synopses", "states", "tables", "events", "scratch", "leases")


def batch(number):
    """Two measures for two hours. Every value is the batch's number, or its negative."""
    minutes = np.arange(number * MINUTES, (number + 1) * MINUTES).repeat(SENSORS)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(minutes, "min"),
            "sensor": np.tile([f"s{n}" for n in range(SENSORS)], MINUTES),
            "up": float(number),
            "down": -float(number),
        }
    )


def batches(start, stop):
    return pd.concat(map(batch, range(start, stop)))


def sums(cube):
    return cube.sel().rollup(by=[], window="2h", agg="sum")


def create(folder, **options):
    cube = sc.create(folder, levels=["sensor"], unit="1min", **options)
    cube.ingest(batch(0))
    sums(cube).materialize("sums")
    return cube


def batches_in(cube):
    """Their numbers, once the cuboid, the synopses and the readings agree that each is whole."""
    numbers = whole_batches(sums(cube).to_pandas())
    assert whole_batches(sums(cube).rollup(accuracy=SENSORS).to_pandas()) == numbers
    since = cube.info()["expired_before"] or START
    kept = cube.sql("select count(*) as n, sum(abs(value)) as total from readings").iloc[0]
    minutes = np.add.outer(np.array(numbers) * MINUTES, np.arange(MINUTES)).ravel()
    minutes = minutes[minutes >= (since - START) / pd.Timedelta("1min")]
    assert kept.tolist() == [2 * SENSORS * len(minutes), 2 * SENSORS * (minutes // MINUTES).sum()]
    return numbers


def whole_batches(rows):
    """Of rows of `sums`."""
    wide = rows.pivot(index="time", columns="measure", values="value")
    numbers = ((wide.index - START) // pd.Timedelta("2h")).to_numpy()
    expected = np.outer(numbers, [1, -1]) * MINUTES * SENSORS
    np.testing.assert_allclose(wide[["up", "down"]], expected, atol=1e-6)
    return numbers.tolist()


def folder_of(cube):
    return Path(cube.info()["path"])


def leftovers(cube):
    """Files on disk that the last commit does not name."""
    folder = folder_of(cube)
    present = {f"{kind}/{path.name}" for kind in KINDS for path in (folder / kind).iterdir()}
    return present - {file.path for file in cube._store.snapshot().files}
