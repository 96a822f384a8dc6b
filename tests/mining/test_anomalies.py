import numpy as np
import pandas as pd
import pytest

from streamcube.service.demo.data_centre import LEVELS, DataCentre
from support import regular

START = pd.Timestamp("2024-01-01", tz="UTC")


def warmed(frame, rack, first, last, by):
    minute = (frame.time - START) // pd.Timedelta("1min")
    return frame.assign(
        value=frame.value + by * ((frame.rack == rack) & minute.between(first, last))
    )


def test_each_fault_is_named_by_its_smallest_region(new_cube):
    centre, cube = DataCentre(), new_cube(LEVELS)
    cube.ingest(centre.readings())
    found = cube["temperature"].anomalies()
    assert found.to_pandas().region.tolist() == [f.region for f in centre.faults if not f.silent]
    assert len(found.events(stream="zone", item="kind").to_pandas()) == 4
    assert len(found.plot().get_yticks()) == 4
    health = cube["temperature"].anomalies(method="health").to_pandas()
    assert health[["region", "kind"]].values.tolist() == [[centre.faults[-1].region, "silent"]]


@pytest.mark.parametrize("series", [10, 400])
@pytest.mark.parametrize("kind", ["cycle", "mad of 0"])
def test_no_false_alarms(new_cube, series, kind):
    frame, cube = regular(series, 1440), new_cube(["rack", "sensor"])
    cycle = frame.value + 10 * np.sin(np.arange(len(frame)) // series * 2 * np.pi / 1440)
    flicker = 20.0 + (np.random.default_rng(0).random(len(frame)) < 0.02)
    cube.ingest(frame.assign(value=cycle if kind == "cycle" else flicker))
    assert len(cube["value"].anomalies().to_pandas()) <= 1


@pytest.mark.parametrize(
    ("readings", "regions"),
    [
        ([74.60, 75.69, 75.81, 75.71, 76.29], []),
        ([74.60, 75.69, 75.81, 75.71, 82.2], ["R2", "R2/S22"]),
        ([74.60, 75.69, 90.9, 75.71, 76.29], ["R1/S13"]),
        ([74.60, 75.69, 75.81, 92.71, 93.29], ["R2"]),
    ],
)
def test_the_papers_examples(new_cube, readings, regions):
    cube, sensors = new_cube(["rack", "sensor"]), ["S11", "S12", "S13", "S21", "S22"]
    labels = {"rack": ["R" + sensor[1] for sensor in sensors], "sensor": sensors}
    cube.ingest(pd.DataFrame({"time": START, **labels, "value": readings}))
    assert cube["value"].anomalies(method="peers").to_pandas().region.tolist() == regions


@pytest.mark.parametrize("keep_raw", [None, "1d"])
@pytest.mark.parametrize("method", ["history", "peers", "health"])
def test_refresh_equals_a_fresh_run_however_it_is_cut(new_cube, monkeypatch, method, keep_raw):
    frame = warmed(warmed(regular(24, 6000), "r1", 4980, 5100, 60), "r0", 700, 760, 60)
    frame = frame.drop(frame.index[::97]).query("sensor != 's3' or index < 24 * 5500")
    whole, cube = new_cube(["rack", "sensor"]), new_cube(["rack", "sensor"], keep_raw=keep_raw)
    whole.ingest(frame)
    fresh = whole["value"].anomalies(method=method).to_pandas()
    monkeypatch.setattr("streamcube.mining.anomalies.arrays.SLAB_VALUES", 24 * 500)
    monkeypatch.setattr("streamcube.mining.anomalies.plan.VALUES_PER_TASK", 1)
    monkeypatch.setattr("streamcube.mining.anomalies.plan.LOOK_BACKS_PER_TASK", 1)
    cube.ingest(frame.loc[: 24 * 5000])
    cube["value"].anomalies(method=method).materialize("found")
    for batch in (frame.loc[24 * 5050 :], frame.loc[24 * 5000 : 24 * 5050]):
        cube.refresh()
        cube.ingest(batch)
    cube.refresh()
    assert len(fresh)
    kept = cube.sql("from found order by start_time, region, kind")
    fresh = fresh.sort_values(["start_time", "region", "kind"], ignore_index=True)
    pd.testing.assert_frame_equal(kept, fresh, check_exact=True, check_dtype=False)
