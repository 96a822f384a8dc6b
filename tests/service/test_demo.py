"""The simulator plants what it says, and the demo finds it."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

import streamcube as sc
from streamcube.service.demo import data_centre, findings, live, rehearsal, tour
from streamcube.service.demo.data_centre import LEVELS, UNIT, DataCentre

MEASURES = ["temperature", "humidity", "load"]
HEALTHY = DataCentre(faults=())


def by_sensor(centre):
    rows = centre.readings()
    return rows.set_index(["time", *LEVELS])[MEASURES]


@pytest.fixture(scope="module")
def healthy():
    return by_sensor(HEALTHY)


def cube_of(centre, folder):
    cube = sc.create(folder, levels=LEVELS, unit=UNIT)
    tour.fill(cube, centre)
    return cube


def test_the_seed_decides_the_readings():
    small = DataCentre(minutes=30, faults=())
    pd.testing.assert_frame_equal(small.readings(), replace(small).readings())
    assert not small.readings().equals(replace(small, seed=1).readings())
    assert len(replace(small, gaps=False).readings()) == 30 * 256


def test_a_healthy_day_has_offsets_a_cycle_noise_and_a_few_gaps(healthy):
    assert 0.99 < len(healthy) / (1440 * 256) < 1
    inlets = healthy["temperature"].xs("inlet", level="sensor").unstack(list(LEVELS[:3]))
    assert inlets.mean().std() > 0.3
    assert inlets.mean(axis=1).idxmax().hour in (14, 15)
    assert inlets.diff().std().mean() / np.sqrt(2) == pytest.approx(HEALTHY.noise, rel=0.05)
    outlets = healthy.xs("outlet", level="sensor")
    assert outlets["temperature"].mean() > inlets.mean().mean() + 5
    assert outlets["temperature"].corr(outlets["load"]) > 0.7


@pytest.mark.parametrize("fault", data_centre.FAULTS, ids=lambda fault: fault.kind)
def test_a_fault_changes_its_region_and_time_and_nothing_else(healthy, fault):
    change = by_sensor(replace(HEALTHY, faults=(fault,))).reindex(healthy.index) - healthy
    minute = (healthy.index.get_level_values("time") - HEALTHY.time_of(0)).total_seconds() // 60
    struck = (minute >= fault.start) & (minute < fault.start + fault.minutes)
    for level, label in zip(LEVELS, fault.region.split("/"), strict=False):
        struck &= healthy.index.get_level_values(level) == label
    assert struck.any()
    assert (change.loc[~struck, ["temperature", "humidity"]] == 0).all(axis=None)
    assert change["load"].abs().max() == 0
    if fault.silent:
        assert change[struck].isna().all(axis=None)
    else:
        share = np.minimum((minute[struck] - fault.start + 1) / fault.ramp, 1)
        assert np.allclose(change["temperature"][struck], fault.temperature * share, atol=0.011)
        assert np.allclose(change["humidity"][struck], fault.humidity * share, atol=0.11)


def test_a_fault_in_no_region_is_refused():
    with pytest.raises(sc.StreamCubeError, match="Unknown zone 'zone3'"):
        DataCentre(zones=2, shared_job=(), faults=(data_centre.FAILED_COOLING,)).readings()


def test_findings_follow_the_faults_to_other_places(tmp_path):
    planted = (
        replace(
            data_centre.FAULTY_SENSOR, region="zone4/rack4/server1/outlet", start=600, minutes=30
        ),
        replace(data_centre.FAILED_COOLING, region="zone2", start=700, ramp=1),
        replace(data_centre.SILENT_SENSOR, region="zone3/rack1/server8/outlet", start=60),
    )
    centre = DataCentre(faults=planted, shared_job=("zone1/rack3", "zone3/rack2"), seed=5)
    centre = replace(centre, next_stage="zone4/rack2", delay=25)
    with cube_of(centre, tmp_path) as cube:
        found = {find: find(cube) for find in findings.FINDINGS}
    bodies = {find: finding.body for find, finding in found.items()}
    assert bodies[findings.top_coefficients].values[:, :3].tolist() == [
        ["zone4/rack4/server1/outlet", "10:00", "10:29"],
        ["zone2", "11:40", "13:39"],
    ]
    assert bodies[findings.missing_readings].values.tolist() == [[planted[2].region, "01:00", 3]]
    errors = bodies[findings.accuracy_against_exact]
    assert errors["worst error"].between(0.001, errors["guaranteed"]).all()
    assert "cuboid 'racks_5min'" in bodies[findings.cuboid_and_plan]
    linked = found[findings.racks_that_move_together]
    assert linked.body[["a", "b"]].values.tolist() == [list(centre.shared_job)]
    assert "cuboid 'racks_5min'" in linked.remark
    assert bodies[findings.racks_that_follow].values[:, :3].tolist() == [
        [leader, "zone4/rack2", 25] for leader in centre.shared_job
    ]
    ((items, servers, *_),) = bodies[findings.alarms_that_come_together].values
    assert (tuple(items), servers) == (
        data_centre.BAD_UPDATE.alarms,
        data_centre.BAD_UPDATE.servers,
    )


def test_a_healthy_day_has_no_findings(tmp_path):
    searches = [findings.top_coefficients, findings.missing_readings]
    searches += [findings.racks_that_follow, findings.alarms_that_come_together]
    centre = replace(HEALTHY, shared_job=())
    with sc.create(tmp_path, levels=LEVELS, unit=UNIT) as cube:
        cube.ingest(centre.readings())
        data_centre.ingest_alarms(cube, centre.alarms(outbreak=None))
        for find in [*searches, findings.racks_that_move_together]:
            assert "Nothing." in tour.worded(find(cube))


def test_the_demo_finds_every_fault_and_leaves_only_its_report(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found, planted = cli("demo").stdout.split("What was planted")
    for fault in data_centre.FAULTS:
        assert f"  {fault.region}  " in found and f"  {fault.region}  " in planted
    left = {path.name for path in tmp_path.iterdir()}
    assert left - {"dask-scratch-space"} == {"demo-report.html"}
    findings = Path("demo-report.html").read_text().partition('<section id="unusual">')[0]
    assert [
        fault.region for fault in data_centre.FAULTS if f" {fault.region} " not in findings
    ] == []
    assert "in zone2/rack1 followed" in findings and "by 15 minutes" in findings
    assert "disk_timeout, network_reset and raid_error turned up" in findings


def test_the_demo_can_run_twice_in_one_folder_and_its_hint_works(cli, monkeypatch):
    small = replace(tour.CENTRE, servers=1, minutes=720, faults=(data_centre.BROKEN_PIPE,))
    monkeypatch.setattr(tour, "CENTRE", small)
    first = cli("demo", "my demo").stdout
    assert cli("demo", "my demo").stdout == first
    with sc.open("my demo") as cube:
        assert set(cube.info()["tables"]) == set(findings.TABLES)
    assert "zone3/rack4" in cli("", *shlex.split(first.rpartition("streamcube")[2])).stdout


def test_the_demo_keeps_out_of_a_cube_that_it_did_not_make(cli):
    cli(f"create real.cube --levels {','.join(LEVELS)} --unit {UNIT}")
    assert "new or empty folder" in cli("demo real.cube", code=1).stderr
    with sc.open(Path("real.cube")) as cube:
        assert cube.info()["readings"] == 0


def test_later_days_follow_on_with_faults_elsewhere():
    days = live.later_days(tour.CENTRE)
    second, third = next(days), next(days)
    assert second.time_of(0) == tour.CENTRE.time_of(1440) == third.time_of(-1440)
    assert {fault.kind for fault in second.faults} == {fault.kind for fault in data_centre.FAULTS}
    assert [fault.region for fault in second.faults] != [fault.region for fault in third.faults]


def test_the_live_demo_feeds_a_dashboard_until_it_is_stopped(tmp_path):
    line = [sys.executable, "-m", "streamcube", "demo", "--live", "--port", "0"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(text for text in process.stdout if "http://127.0.0.1" in text).split()[-1]
            assert "<html" in httpx.get(url, trust_env=False).text
            with sc.open(url) as cube:
                deadline = time.monotonic() + 180
                second_day = tour.CENTRE.time_of(1442)
                while cube.info()["last"] < second_day or len(cube.sql("from alerts")) < 4:
                    assert time.monotonic() < deadline
                    time.sleep(0.5)
                assert list(cube.info()["schedules"]) == ["linked_racks"]
            process.send_signal(signal.SIGTERM)
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert list(tmp_path.glob("streamcube-*")) == []


@pytest.mark.parametrize("flags", ["--port 1", "a.cube --live", "--live --report a.html"])
def test_flags_that_do_not_go_together_are_refused(cli, flags):
    assert "--live" in cli(f"demo {flags}", code=2).stderr


def test_the_rehearsal_mines_and_leaves_nothing_behind(tmp_path, monkeypatch):
    rehearsal.rehearse(tmp_path / "own.cube")
    with sc.open(tmp_path / "own.cube") as cube:
        assert list(cube.jobs()["status"]) == ["finished"] * 5

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(rehearsal, "cores", lambda: 2)
    before = set(psutil.Process().children())
    with rehearsal.rehearsing():
        [process] = set(psutil.Process().children()) - before
    assert not process.is_running()
    assert not any(temporary.iterdir())
