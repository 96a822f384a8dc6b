"""SIGKILL at random moments. STREAMCUBE_KILLS=200 makes a longer run."""

import os
import random
import time

import pytest
from faults import actors, feed

import streamcube as sc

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
