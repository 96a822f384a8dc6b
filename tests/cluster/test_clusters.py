"""The same tasks give the same results in place, on threads, on processes and on a scheduler."""

import os
import socket
import subprocess
import sys
import time
from functools import partial

import dask
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, get_task_stream

import streamcube as sc
from streamcube.cluster import workers
from streamcube.cluster.runner import Runner
from streamcube.cube import tables
from streamcube.reduction.compiling import NOTICE
from support import LEVELS, one_series, regular, scattered

ON_LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "processes": False,
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def answers(cube):
    cube.ingest(scattered(0, pd.Timestamp("2024-01-01", tz="UTC"), "20h", rows=500))
    cube["heat"].rollup(window="10min").materialize("fine")
    queries = [
        cube.sel().rollup(by="zone", window="1h", step="20min", agg="std"),
        cube.sel().rollup(by="side", window=["1h", "6h"], accuracy=[1, "exact"]),
        cube["load"].rollup(window="30min", agg="p75").compact().diff(),
        cube["heat"].coefficients(2),
    ]
    frames = [query.to_pandas() for query in queries]
    return [*frames, queries[0].submit().result(), cube.sql("from fine")]


def test_results_are_identical_wherever_they_run(new_cube, client):
    expected = answers(new_cube(LEVELS, attributes=["side"]))
    for cluster in (2, client, client.scheduler.address):
        found = answers(new_cube(LEVELS, attributes=["side"], cluster=cluster))
        for frame, same in zip(found, expected, strict=True):
            pd.testing.assert_frame_equal(frame, same, check_exact=True)
    assert dask.base.get_scheduler() is None, "a cube's client became Dask's default"


@pytest.mark.parametrize(
    ("work", "is_service", "on_dask"),
    [(10**8, False, False), (10**9, False, True), (10**6, True, False), (10**7, True, True)],
)
def test_a_lone_job_waits_for_dask_only_if_it_is_long(monkeypatch, work, is_service, on_dask):
    own, asked = workers.Workers(None), []
    own.are_shared = is_service
    monkeypatch.setattr(own, "client", lambda: asked.append(1) or workers.Workers.client(own))
    assert Runner(own).run([int, int], "Asking", work=work) == [0, 0]
    assert bool(asked) == on_dask


def test_the_users_workers_build_the_trees_and_stay_up(new_cube, client):
    with get_task_stream(client) as stream, new_cube(["rack", "sensor"], cluster=client) as cube:
        cube.ingest(regular(20, 600))
    assert any("difference_trees" in task["key"] for task in stream.data)
    assert client.submit(int, "4").result() == 4


def test_workers_that_cannot_see_the_folder_are_refused(tmp_path, client, monkeypatch):
    monkeypatch.setattr("streamcube.cube.store.folder.CATALOG", "not-on-the-workers")
    with pytest.raises(sc.StreamCubeError, match="cannot see"):
        sc.create(tmp_path / "new", levels=["a"], unit="1s", cluster=client)
    assert not list(tmp_path.iterdir())


def test_workers_of_another_version_are_refused(tmp_path, client, monkeypatch):
    monkeypatch.setattr("streamcube.cluster.workers._own_version", lambda: "99.0")
    with pytest.raises(sc.StreamCubeError, match=r"another version of streamcube\. Install 99\.0"):
        sc.create(tmp_path / "new", levels=["a"], unit="1s", cluster=client)


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr("streamcube.cluster.workers._JOIN_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(sc.StreamCubeError, match="Cannot reach"):
            sc.create(tmp_path, levels=["a"], unit="1s", cluster=address)


def test_a_worker_that_dies_after_writing_its_part(new_cube, tmp_path, monkeypatch):
    write_part, marker = tables.write_rows.__name__, tmp_path / "died"

    def write_and_die_once(*arguments):
        file = getattr(tables, write_part)(*arguments)
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return file

    def deadly(function, *arguments):
        return partial(
            write_and_die_once if function is tables.write_rows else function, *arguments
        )

    monkeypatch.setattr(tables, "partial", deadly)
    before = set(psutil.Process().children())
    cube = new_cube(["rack", "sensor"], cluster=1)
    cube.ingest(regular(4, 100))
    cube["value"].materialize("kept")
    assert marker.exists() and len(list(tmp_path.glob("*/tables/*"))) == 2
    pd.testing.assert_frame_equal(cube.sql("from kept"), cube["value"].to_pandas())
    cube.refresh()
    assert len(list(tmp_path.glob("*/tables/*"))) == 1
    cube.close()
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("cluster", [None, 2])
def test_a_script_with_no_main_guard_runs_quietly_on_loopback_and_exits(tmp_path, cluster):
    one_series(("00:00", 1), ("00:01", 2)).to_csv(tmp_path / "readings.csv", index=False)
    (tmp_path / "cube.py").write_text(
        "import psutil, streamcube as sc\n"
        f"cube = sc.create('my.cube', levels=['sensor'], unit='1min', cluster={cluster})\n"
        "cube.ingest('readings.csv')\n"
        "print(cube['value'].rollup(window='1h').submit().result().value[0])\n"
        "ours = [psutil.Process(), *psutil.Process().children()]\n"
        "print(*{c.laddr.ip for p in ours for c in p.net_connections() if c.status == 'LISTEN'})\n"
        "cube['value'].submit()\n"
    )
    done = subprocess.run(
        [sys.executable, "cube.py"], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    complaints = done.stderr.removeprefix(NOTICE + "\n")
    assert (done.returncode, done.stdout, complaints) == (0, "1.5\n127.0.0.1\n", "")


def test_a_job_reports_and_can_be_cancelled(new_cube, client, tmp_path):
    def block_until(path):
        deadline = time.monotonic() + 60
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    cube = new_cube(["rack", "sensor"], cluster=client)
    cube.ingest(regular(4, 100))
    gate = tmp_path / "open"
    blockers = [
        client.submit(block_until, gate, workers=[worker], pure=False)
        for worker in client.nthreads()
    ]
    while not all(client.processing().values()):
        time.sleep(0.01)
    doomed, spared = cube["value"].submit(), cube["value"].submit()
    with pytest.raises(TimeoutError):
        doomed.result(timeout=0.05)
    assert (doomed.status, doomed.progress) == ("running", 0)
    assert dask.config.get("scheduler", None) is None
    doomed.cancel()
    gate.touch()
    client.gather(blockers)
    with pytest.raises(sc.StreamCubeError, match="cancelled"):
        doomed.result()
    assert len(spared.result()) == spared.stats["rows"] == 400
    spared.cancel()
    assert (doomed.status, spared.status, spared.progress) == ("cancelled", "finished", 1)
    assert sorted(cube.jobs().status) == ["cancelled", "finished", "finished"]


def test_failures_are_reported_and_logged(new_cube):
    cube = new_cube(keep_raw="1h")
    cube.ingest(one_series(("00:00", 1), ("2024-04-01", 2)))
    cube.refresh()
    job = cube["value"].rollup(window="1d").submit()
    with pytest.raises(sc.StreamCubeError, match="expired"):
        job.result()
    cube.sql("select 1")
    jobs = cube.jobs()
    assert job.status == "failed"
    assert jobs.kind.tolist() == ["ingest", "refresh", "expire", "query", "sql"]
    assert jobs.description[3] == "cube['value'].rollup(window='1d')"
    assert jobs.status[3] == "failed" and "expired" in jobs.error[3]


def test_a_lost_scheduler_is_an_error_and_no_hang(new_cube, tmp_path):
    new_cube().ingest(one_series(("00:00", 1)))
    with (
        LocalCluster(n_workers=0, **ON_LOOPBACK) as cluster,
        Client(cluster.scheduler_address, set_as_default=False, timeout=1) as own,
        sc.open(tmp_path / "0.cube", cluster=own) as cube,
    ):
        job = cube["value"].submit()
        while not cluster.scheduler.tasks:
            time.sleep(0.01)
        cluster.close()
        with pytest.raises(sc.StreamCubeError, match="could not finish the job"):
            job.result(timeout=60)
