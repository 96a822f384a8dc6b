"""What a cube tells of its measures, series, times and alerts without reading any reading."""

import pandas as pd
import pytest

import hosts
import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
from support import regular


def test_measures_series_and_alerts_are_listed_from_a_folder_and_a_service(new_cube):
    frame = hosts.raised(hosts.readings(30), "measure == 'load' and instance == 'web1'", 10, 12)
    cube = hosts.load(new_cube(hosts.LEVELS), frame)
    before = cube.version
    cube.add_rule("hot", on=cube.sel(), where="value > 40", since=hosts.START)
    cube.refresh()
    with serving(cube, Settings(port=0)) as url, sc.open(url) as remote:
        for each in (cube, remote):
            assert each.version == cube.version > before
            assert sorted(each.measures().values.tolist()) == [
                ["busy", 16, True],
                ["disk", 6, True],
                ["load", 4, False],
            ]
            assert set(each.series("disk").series) == set(frame[frame.measure == "disk"].name)
            assert list(each.series("load")) == ["series", *hosts.LEVELS]
            assert each.series().series.tolist() == cube.sql("from series").series.tolist()
            assert each.alerts()[["series", "measure"]].values.tolist() == [["node/web1", "load"]]
            assert each.coverage("load").readings.sum() == 4 * 30
            with pytest.raises(sc.StreamCubeError, match="'load'"):
                each.series("lode")


def test_coverage_reaches_back_over_what_has_expired(new_cube):
    readings = regular(2, 7 * 1440)
    cube = new_cube(["rack", "sensor"], keep_raw="2d")
    cube.ingest(readings)
    cube.refresh()
    coverage, expired = cube.coverage("value"), cube.info()["expired_before"]
    # Synopses cover whole blocks, so they may begin before the first reading.
    assert coverage.start_time[0] <= readings.time.min() < coverage.end_time[0] < expired
    assert coverage.readings[0] == 0
    assert coverage.end_time.max() - readings.time.max() < pd.Timedelta("1min")
    assert coverage.readings.sum() == (readings.time >= expired).sum()
