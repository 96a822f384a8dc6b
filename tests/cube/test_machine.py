import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import pandas as pd
import pytest
from filelock import FileLock, Timeout

import streamcube as sc
from streamcube.cube.memory import sharing_memory
from streamcube.cube.plan import check_fits
from streamcube.cube.store.locks import Lock
from streamcube.cube.threads import in_thread

MB = 10**6


@pytest.mark.parametrize("limited", ["", "system", "system/cube.service"])
@pytest.mark.parametrize(
    ("controller", "limit", "usage", "cache"),
    [
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_the_limits_of_a_process_count_and_its_file_cache_does_not(
    tmp_path, monkeypatch, limited, controller, limit, usage, cache
):
    monkeypatch.setattr("streamcube.cube.machine._CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr("streamcube.cube.machine._OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(f"3:cpu:/\n0:{controller}:/system/cube.service\n")
    (group := tmp_path / controller / limited).mkdir(parents=True, exist_ok=True)
    (group / limit).write_text("1000000000\n")
    (group / usage).write_text("950000000\n")
    (group / "memory.stat").write_text(f"anon 5\n{cache} 150000000\n")
    check_fits(150 * MB, 1, "")
    with pytest.raises(sc.StreamCubeError, match=r"0\.2 GB are free"):
        check_fits(300 * MB, 1, "")
    (group / limit).write_text("max\n")
    check_fits(300 * MB, 1, "")


def test_queries_that_fit_alone_take_turns(monkeypatch):
    monkeypatch.setattr("streamcube.cube.memory.free_memory", lambda: 1000 * MB)
    running, most, someone_waits = set(), [], threading.Event()

    def query(number):
        with sharing_memory(someone_waits.set):
            check_fits(400 * MB, 1, "")
            running.add(number)
            assert someone_waits.wait(30)
            most.append(len(running))
            running.remove(number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(query, range(8)))
    assert len(most) == 8 and max(most) == 2


def test_queries_that_both_want_more_do_not_wait_for_each_other(monkeypatch):
    monkeypatch.setattr("streamcube.cube.memory.free_memory", lambda: 1000 * MB)
    both = threading.Barrier(2)

    def query(_):
        with sharing_memory(lambda: None):
            check_fits(400 * MB, 1, "")
            both.wait(30)
            check_fits(900 * MB, 1, "")
            with pytest.raises(sc.StreamCubeError, match=r"1\.0 GB are free"):
                check_fits(1100 * MB, 1, "")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(query, range(2), timeout=30))


def test_a_task_neither_waits_for_its_query_nor_keeps_a_claim(monkeypatch):
    monkeypatch.setattr("streamcube.cube.memory.free_memory", lambda: 1000 * MB)
    never = partial(pytest.fail, "it waited")
    with sharing_memory(never):
        inherited = copy_context()  # as by the workers that this query starts
    for _ in range(2):
        with sharing_memory(never):
            check_fits(600 * MB, 1, "")
            in_thread(partial(inherited.run, check_fits, 600 * MB, 1, "")).result(30)


def test_later_queries_do_not_starve_a_large_one_and_a_hopeless_one_does_not_wait(monkeypatch):
    monkeypatch.setattr("streamcube.cube.memory.free_memory", lambda: 1000 * MB)
    order, jobs = [], []

    def query(size, waits):
        with sharing_memory(waits.set):
            check_fits(size * MB, 1, "")
            order.append(size)

    with sharing_memory(lambda: None):
        check_fits(400 * MB, 1, "")
        for size in (900, 400):
            jobs.append(in_thread(partial(query, size, waits := threading.Event())))
            assert waits.wait(10)
        with pytest.raises(sc.StreamCubeError, match="GB are free"):
            in_thread(partial(query, 5000, threading.Event())).result(10)
    assert [job.result(10) for job in jobs] == [None, None] and order == [900, 400]


def test_a_cube_that_is_open_on_another_host_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as there:
        there.setattr("streamcube.cube.store.leases.host_id", lambda: "other")
        there.setattr("socket.gethostname", lambda: "node-7")
        cube = sc.create(tmp_path, levels=["host"], unit="1s")
    with cube, pytest.raises(sc.StreamCubeError, match="open on another host, node-7"):
        sc.open(tmp_path)
    (tmp_path / "locks" / "open other node-7 killed").touch()
    with sc.open(tmp_path) as first, sc.open(tmp_path) as second:
        assert first.version == second.version == 0
    assert not list((tmp_path / "locks").glob("open *"))


def test_no_one_else_can_commit_during_a_commit_or_a_checkpoint(tmp_path, monkeypatch):
    held = {}

    def note(statement):
        if statement.lower() == "commit" or "wal_checkpoint" in statement:
            try:
                with FileLock(tmp_path / "locks" / "catalog", blocking=False):
                    is_held = False
            except Timeout:
                is_held = True
            if held.pop("is_writing", False) or statement.lower() != "commit":
                held.setdefault(statement.lower(), set()).add(is_held)
        elif statement == "begin immediate":
            held["is_writing"] = True

    def connect(*arguments, real=sqlite3.connect, **options):
        (database := real(*arguments, **options)).set_trace_callback(note)
        return database

    sc.create(tmp_path, levels=["host"], unit="1s").close()
    monkeypatch.setattr("sqlite3.connect", connect)
    with sc.open(tmp_path) as cube:
        cube.ingest(pd.DataFrame({"time": [pd.Timestamp(2024, 1, 1)], "host": "a", "load": 1.0}))
        cube.refresh()
    assert held["commit"] == held["pragma wal_checkpoint(passive)"] == {True}


FORKING = """
import os, sys, time
from streamcube.cube.store.locks import Lock

lock, parent = Lock(sys.argv[1]), os.getpid()
if not os.fork():
    print(lock.release(), flush=True)
    while os.getppid() == parent:
        time.sleep(0.01)
    print(Lock(sys.argv[1], 5).release())
else:
    sys.stdin.read()
    os._exit(0)
"""


def test_a_forked_child_neither_releases_a_lock_nor_keeps_it_when_its_parent_dies(tmp_path):
    command = [sys.executable, "-c", FORKING, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"False\n"
        with pytest.raises(TimeoutError):
            Lock(tmp_path / "lock", 0)
        process.stdin.close()
        assert process.stdout.read() == b"True\n"
