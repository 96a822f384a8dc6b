"""Made-up readings, and the comparison of a view with the naive model's cells."""

import numpy as np
import pandas as pd
import pytest

LEVELS = ["zone", "rack"]
SERIES = [
    ("z1", "r2", "in"),
    ("z1", "r10", "out"),
    ("z1", "r1", "in"),
    ("z2", "r1", "out"),
    ("z2", "r3", "in"),
    ("z10", "r1", "out"),
]
ROLLUP_LABELS = {
    None: LEVELS,
    "zone": ["zone"],
    "rack": LEVELS,
    "side": ["side"],
    ("side", "zone"): ["side", "zone"],
    (): [],
}


def scattered(seed, start, length, *, rows=300, resolution="20s", series=SERIES):
    """Readings of two measures at random times, with gaps and several in some ticks."""
    random = np.random.default_rng(seed)
    slots = pd.Timedelta(length) // pd.Timedelta(resolution)
    frame = pd.DataFrame(
        [series[pick] for pick in random.integers(len(series), size=rows)],
        columns=[*LEVELS, "side"],
    )
    frame["time"] = start + random.integers(slots, size=rows) * pd.Timedelta(resolution)
    frame["heat"] = random.normal(20, 5, rows) + 10 * (frame.zone == "z2")
    frame["load"] = np.where(random.random(rows) < 0.3, np.nan, random.integers(0, 6, rows))
    return frame.drop_duplicates([*LEVELS, "time"], keep="last", ignore_index=True)


def regular(series, ticks, *, start="2024-01-01", unit="1min", seed=0):
    """A reading of `value` per tick for sensors s0, s1, ... in racks of eight."""
    random = np.random.default_rng(seed)
    sensor = np.tile(np.arange(series), ticks)
    offsets = random.normal(20, 3, series)
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=ticks, freq=unit, tz="UTC").repeat(series),
            "rack": [f"r{number // 8}" for number in sensor],
            "sensor": [f"s{number}" for number in sensor],
            "value": offsets[sensor] + random.normal(size=len(sensor)),
        }
    )


def one_series(*readings, day="2024-03-01", sensor="a"):
    """A frame from ("00:10", 1), ...; a time may carry its own date."""
    times = [pd.Timestamp(time if "-" in time else f"{day} {time}") for time, _ in readings]
    return pd.DataFrame({"time": times, "sensor": sensor, "value": [float(v) for _, v in readings]})


def values(view):
    return view.to_pandas().value.tolist()


def assert_same_cells(found, expected, *, also=()):
    keys = ["measure", "series", "time"]
    found, expected = (
        frame.sort_values(keys).reset_index(drop=True) for frame in (found, expected)
    )
    assert len(found) == len(expected)
    for name in keys:
        assert found[name].tolist() == expected[name].tolist()
    for name in ("value", *also):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-9)


def patchy(seed=0, hours=20):
    """Sensors with few values and long gaps. c stops early, d starts late, and e sleeps between."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=hours * 60, freq="1min", tz="UTC")
    hour = np.arange(len(times)) / 60
    awake = {
        "a": hour >= 0,
        "b": hour % 5 < 2,
        "c": hour < 3,
        "d": hour > hours - 3,
        "e": (hour < 1) | (hour > hours - 2),
    }
    frames = [
        pd.DataFrame({"time": times[is_awake & (random.random(len(times)) < 0.15)], "sensor": name})
        for name, is_awake in awake.items()
    ]
    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(value=random.integers(1, 4, len(frame)).astype(float))


def assert_cells(found, expected):
    """`found` is a view or a frame, and `expected` maps (series, time) to values."""
    found = found if isinstance(found, pd.DataFrame) else found.to_pandas()
    keys = zip(found.series, pd.to_datetime(found.time), strict=True)
    assert dict(zip(keys, found.value, strict=True)) == pytest.approx(expected)
    assert len(found) == len(expected) > 0
