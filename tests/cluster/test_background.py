"""`keep_current`: what is slow holds up nothing else, and nothing brings it down."""

import gc
import sys
import threading
import time
import weakref
from contextlib import contextmanager

import pandas as pd
import pytest

import streamcube as sc
from streamcube.cluster import background, work_queue
from streamcube.cluster.delivery import actions
from streamcube.cluster.runner import Runner
from streamcube.cube import tables

START, MINUTE = pd.Timestamp("2024-03-01"), pd.Timedelta("1min")
PATIENCE = 60
"""Only a failing test waits so long."""
pytestmark = pytest.mark.filterwarnings("ignore:.*falling behind")


def send(cube, first, *values):
    times = [START + (first + place) * MINUTE for place in range(len(values))]
    cube.ingest(pd.DataFrame({"time": times, "sensor": "a", "x": values}))


def eventually(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def rows(cube, name):
    return len(cube.sql(f"from {name}"))


@contextmanager
def kept_current(cube):
    stop = threading.Event()
    keeper = threading.Thread(target=background.keep_current, args=(cube._engine, stop))
    keeper.start()
    try:
        yield
    finally:
        stop.set()
        keeper.join(PATIENCE)
        assert not keeper.is_alive()


@pytest.fixture
def cube(new_cube, monkeypatch):
    monkeypatch.setattr(background, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(actions, "_registered", {})
    cube = new_cube()
    send(cube, 0, 0, 0)
    return cube


@pytest.fixture
def gate(monkeypatch):
    """Once it is `shut`, the next run of the table 'slow' waits here until it is `opened`."""

    class Gate:
        shut, reached, opened = (threading.Event() for _ in range(3))

    def write(workspace, name, *rest):
        if name == "slow" and Gate.shut.is_set():
            Gate.shut.clear()
            Gate.reached.set()
            assert Gate.opened.wait(PATIENCE)
        return original(workspace, name, *rest)

    original = tables.write_rows
    monkeypatch.setattr(tables, "write_rows", write)
    yield Gate
    Gate.opened.set()


def test_a_slow_schedule_delays_only_what_reads_it(cube, gate):
    for name in ("slow", "quick"):
        cube["x"].schedule(name, every="50ms")
    cube.query("from slow").schedule("after", every="50ms")
    cube.add_rule("high", on=cube["x"], where="value > 0")
    gate.shut.set()
    send(cube, 2, 0)
    with kept_current(cube):
        assert gate.reached.wait(PATIENCE)
        send(cube, 3, 1, 0)
        eventually(lambda: rows(cube, "quick") == 4 and rows(cube, "alerts") == 1)
        cube["x"].rollup(window="1h").schedule("added", every="1h")
        assert rows(cube, "slow") == rows(cube, "after") == 1
        state = cube.info()["schedules"]
        assert state["slow"]["delay"] > 0 and state["added"]["delay"] == 0
        gate.opened.set()
        eventually(lambda: rows(cube, "after") == 4)


def test_a_first_run_and_a_slow_action_delay_nothing(cube, gate):
    got = []
    cube["x"].schedule("quick", every="50ms")
    hangs = lambda alert: gate.opened.wait(PATIENCE)  # noqa: E731
    cube.add_rule("high", on=cube["x"], where="value > 0", then=[hangs, got.append])
    gate.shut.set()
    adding = threading.Thread(target=lambda: cube["x"].schedule("slow", every="1h"))
    adding.start()
    assert gate.reached.wait(PATIENCE)
    with kept_current(cube):
        for count in (1, 2):
            send(cube, 2 * count, 1, 0)
            eventually(lambda n=count: len(got) == n and rows(cube, "quick") == 2 * n + 1)
        gate.opened.set()
        adding.join()
        eventually(lambda: cube.info()["rules"]["high"]["undelivered"] == 0)


@pytest.mark.parametrize("meanwhile", ["dropped", "replaced"])
def test_a_run_is_thrown_away_if_its_table_has_gone(cube, gate, meanwhile):
    cube["x"].schedule("slow", every="1h")
    send(cube, 2, 5, 5)
    gate.shut.set()
    refreshing = threading.Thread(target=cube.refresh)
    refreshing.start()
    assert gate.reached.wait(PATIENCE)
    if meanwhile == "dropped":
        cube.drop("slow")
    else:
        cube.query("select 7 as n").materialize("Slow")
    gate.opened.set()
    refreshing.join()
    owners = {file.owner for file in cube._store.snapshot().files if file.kind != "readings"}
    assert owners == set(cube.info()["tables"]) == (set() if meanwhile == "dropped" else {"Slow"})
    assert cube.info()["schedules"] == {}
    cube.verify()


def test_retention_waits_for_a_table_that_is_being_built(new_cube, gate):
    cube = new_cube(keep_raw="1h")
    send(cube, 0, *range(1000))
    gate.shut.set()
    view = cube["x"].rollup(window="1d", agg="median")
    adding = threading.Thread(target=lambda: view.materialize("slow"))
    adding.start()
    assert gate.reached.wait(PATIENCE)
    cube.refresh()
    gate.opened.set()
    adding.join()
    send(cube, 1000, 1000)
    cube.refresh()
    assert cube.sql("from slow").value.tolist() == [500]


def test_two_keepers_of_one_cube_do_each_thing_once(cube):
    got = []
    sc.register_action("note", got.append)
    cube["x"].schedule("cells", every="50ms")
    cube.add_rule("high", on=cube["x"], where="value > 0", then="note")
    cube.add_rule("next", on="high", then="note")
    with sc.open(cube.info()["path"]) as other, kept_current(cube), kept_current(other):
        for first in range(2, 22, 2):
            send(cube, first, 1, 0)
        eventually(lambda: len(got) == 20 and rows(cube, "cells") == 21)
    assert sorted(alert["id"] for alert in got) == cube.sql("from alerts").id.tolist()
    assert cube.sql("from cells").time.is_unique and rows(cube, "high") == 10


def test_it_outlives_any_failure_and_logs_it_once(cube, monkeypatch, caplog):
    looks, due = [], work_queue.WorkQueue.due
    failing = lambda *given: looks.append(0) or (due(*given) if len(looks) > 3 else 1 / 0)  # noqa: E731
    monkeypatch.setattr(work_queue.WorkQueue, "due", failing)
    cube["x"].schedule("cells", every="50ms")
    cube.add_rule("high", on=cube["x"], where="value > 0", then=lambda alert: sys.exit(3))
    with kept_current(cube):
        send(cube, 2, 1, 0)
        eventually(lambda: "SystemExit" in caplog.text)
        send(cube, 4, 0)
        eventually(lambda: rows(cube, "cells") == 4)
    assert sum("ZeroDivisionError" in message for message in caplog.messages) == 1


def test_alerts_are_delivered_though_housekeeping_fails(cube, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    delivered = []
    cube.add_rule("high", on=cube["x"], where="value > 0", then=delivered.append)
    send(cube, 2, 1, 0)
    monkeypatch.setattr("streamcube.cluster.refresh.compact", fail)
    with pytest.raises(sc.StreamCubeError, match="No space"):
        cube.refresh()
    assert [alert["rule"] for alert in delivered] == ["high"]


def test_stopping_does_not_wait_for_a_run_and_cancels_it(cube, gate, monkeypatch):
    monkeypatch.setattr(background, "_STOP_SECONDS", 0.05)
    cube["x"].schedule("slow", every="50ms")
    gate.shut.set()
    send(cube, 2, 0)
    with kept_current(cube):
        assert gate.reached.wait(PATIENCE)
    gate.opened.set()
    eventually(lambda: "cancelled" in set(cube.jobs().status))
    assert rows(cube, "slow") == 1


def test_a_look_finds_nothing_to_do_while_nothing_changes(cube):
    cube["x"].schedule("cells", every="1h")
    cube["x"].materialize("plain")
    cube.add_rule("high", on=cube["x"], where="value > 0")
    cube.add_rule("stopped", on={"silence": "1h"})
    queue = work_queue.WorkQueue(cube._engine)
    for _ in range(3):
        for item in queue.due():
            item.work(Runner(cube._engine.workers))
    assert queue.due() == []
    send(cube, 2, 1)
    due = queue.due()
    assert {item.key[0] for item in due} == {"rules"}
    for item in due:
        item.work(Runner(cube._engine.workers))
    assert queue.due() == []


def test_a_slow_rule_rests_until_its_cell_ends_or_an_earlier_one_changes(cube, monkeypatch):
    monkeypatch.setattr("streamcube.cluster.rules.batching._REST_PER_RUN", 10**9)
    cube.add_rule("high", on=cube["x"].rollup(window="10min", agg="max"), where="value > 5")
    queue = work_queue.WorkQueue(cube._engine)

    def runs_after(minute, value):
        send(cube, minute, value)
        due = [item for item in queue.due() if item.key[0] == "rules"]
        return [item.work(Runner(cube._engine.workers)) for item in due] == [[]]

    sent = [(12, 0), (13, 0), (17, 9), (21, 0), (23, 0), (15, 0), (24, 0)]
    assert [runs_after(*each) for each in sent] == [True, False, False, True, False, True, False]
    assert len(cube.sql("from alerts")) == 1


def test_a_run_leaves_no_snapshot_for_the_garbage_collector(cube):
    """It may not come for minutes, and each holds the labels of all series."""
    cube.add_rule("high", on=cube["x"], where="value > 0")
    send(cube, 2, 1, 1)
    (rules,) = (item for item in work_queue.WorkQueue(cube._engine).due() if "rules" in item.key)
    gc.disable()
    try:
        send(cube, 4, 1)
        tail = weakref.ref(cube._store.snapshot().tail)
        rules.work(Runner(cube._engine.workers))
        send(cube, 5, 1)
        assert tail() is None
    finally:
        gc.enable()


def test_tasks_of_a_slow_chore_give_way_on_the_cluster(cube):
    threads, workers, priorities = background._Threads(cube._engine), cube._engine.workers, []

    workers.client()

    def work(runner):
        priorities.extend(runner.run([_own_priority] * 2, "Looking", work=10**9))
        return []

    for name, seconds in [("quick", 0.1), ("slow", 30)]:
        key = "table", name
        threads._seconds[key], threads._began[key] = seconds, 0
        threads._do(work_queue.WorkItem(key, work), Runner(workers))
    assert priorities[0] < priorities[-1]


def _own_priority():
    """Dask runs the lowest first."""
    from distributed import get_worker

    worker = get_worker()
    return worker.state.tasks[worker.get_current_task()].priority[0]
