"""SIGKILL at random moments. STREAMCUBE_KILLS=200 makes a longer run."""

import os
import random
import time
from pathlib import Path

import pytest
from faults import actors, feed

import streamcube as sc
from formats.make_sample import answers
from formats.test_formats import assert_same_answers, unpacked

KILLS = int(os.environ.get("STREAMCUBE_KILLS", "16"))
CALLS = ("ingest", "materialize", "refresh")
STEPS = (*CALLS, "Flushing the tail", "Compacting", "Expiring")
KILLS_EACH = -(-KILLS // (len(STEPS) + 2))


def listen_until(writer, wanted):
    told = [writer.hear()]
    while told[-1] not in wanted:
        told.append(writer.hear())
        assert len(told) < 2000, f"the writer never got to {wanted}"
    return told


@pytest.mark.parametrize("step", STEPS)
def test_acknowledged_batches_stay_and_leftovers_go(start, tmp_path, step):
    folder, moments, stored = tmp_path / "cube", random.Random(step), 1
    feed.create(folder, keep_raw="5h", lateness="1h").close()
    for kill in range(KILLS_EACH):
        writer, told = start(actors.write_for_ever, folder, stored), []
        if kill % 10 == 0:  # how long it takes from this step to the end of its call
            told += listen_until(writer, [step])
            began = time.monotonic()
            told += listen_until(writer, CALLS)
            seconds = time.monotonic() - began
        told += listen_until(writer, [step])
        time.sleep(moments.uniform(0, seconds))
        told += writer.kill()
        acknowledged = max([stored - 1, *(number for number in told if isinstance(number, int))])
        with sc.open(folder) as cube:
            cube.verify()
            numbers = feed.batches_in(cube)
            stored = len(numbers)
            assert numbers == list(range(stored)) and numbers[-1] - acknowledged in (0, 1)
            for table in cube.info()["tables"]:
                assert set(feed.whole_batches(cube.sql(f"from {table}"))) <= set(numbers)
            assert "running" not in set(cube.jobs().status)
            cube.ingest(feed.batch(stored - 1))  # any writer sweeps, even one that changes nothing
            assert not feed.leftovers(cube)
    with sc.open(folder) as cube:
        cube.refresh()
        assert feed.whole_batches(cube.sql("from sums")) == list(range(stored))


def test_a_relabelling_is_all_or_nothing(start, tmp_path):
    moments, label = random.Random(0), feed.SENSORS - 1
    with feed.create(tmp_path, keep_raw="5h") as cube:
        cube.ingest(feed.batches(1, 8))
        cube.sel().rollup(window="2h", agg="sum").materialize("each")
        cube.refresh()
    for kill in range(KILLS_EACH):
        writer = start(actors.relabel_for_ever, tmp_path, label)
        told = listen_until(writer, ["relabel"])
        if kill % 10 == 0:
            began = time.monotonic()
            told += listen_until(writer, ["relabel"])
            seconds = time.monotonic() - began
        time.sleep(moments.uniform(0, seconds))
        told += writer.kill()
        acknowledged = max([label, *(number for number in told if isinstance(number, int))])
        with sc.open(tmp_path) as cube:
            cube.verify()
            assert feed.batches_in(cube) == list(range(8))
            sensors = cube.sql("from series").sensor.tolist()
            label = int(sensors[-1][1:])
            assert len(sensors) == feed.SENSORS and label - acknowledged in (0, 1)
            for rows in (cube.sql("from each"), cube.sel().rollup(accuracy=1).to_pandas()):
                assert set(rows.sensor) == set(sensors)


def test_an_upgrade_is_all_or_nothing(start, tmp_path):
    moments, samples = random.Random(0), Path(__file__).parents[1] / "formats"
    for kill in range(KILLS_EACH + 1):
        version = 1 + kill % 2
        path, stored = unpacked(samples / f"version_{version}.tar.xz", tmp_path / str(kill))
        writer = start(actors.upgrade, path)
        assert writer.hear() == "upgrade"
        began = time.monotonic()
        if kill == 0:
            assert writer.hear() == "upgraded"
            seconds = time.monotonic() - began
        time.sleep(moments.uniform(0, seconds))
        is_done = "upgraded" in writer.kill() or kill == 0
        with sc.open(path) as cube:
            assert cube.info()["format_version"] in ((3,) if is_done else (version, 3))
            cube.verify()
            cube.declare("heat", unit="°C")
            cube.verify()
            assert_same_answers(answers(cube, stored), stored)
