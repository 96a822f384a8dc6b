"""Group commits, push-back, and how senders' series become the cube's."""

import logging
import threading

import numpy as np
import pandas as pd
import pytest

from naive.remote_write import STALE, message
from streamcube.cube.store.catalog import Catalog
from streamcube.service.live import intake as intake_module
from streamcube.service.live import lines, remote_write
from streamcube.service.live.intake import Unavailable

START = 1_700_000_000


def samples(*series):
    """From (labels, second, value), ...; by default of the heat of sensor a."""
    entries = [
        ({"__name__": "heat", "sensor": "a"} | labels, [((START + second) * 1000, value)])
        for labels, second, value in series
    ]
    return remote_write.decode(message(*entries).SerializeToString())


def send(intake, *series):
    return intake.submit(samples(*series)).result(60)


def send_lines(intake, text):
    return intake.submit(lines.decode(text.encode(), "s")).result(60)


def stored(cube, measure="heat"):
    query = f"select value from readings where measure = '{measure}' order by time, sensor"
    return cube.sql(query).value.tolist()


@pytest.fixture
def held_commit(monkeypatch):
    """Events: a commit has begun, and it may go on."""
    begun, go_on, commit = threading.Event(), threading.Event(), Catalog.commit

    def held(catalog, change):
        begun.set()
        assert go_on.wait(60)
        commit(catalog, change)

    monkeypatch.setattr(Catalog, "commit", held)
    yield begun, go_on
    go_on.set()


def test_waiting_requests_share_a_commit_and_are_answered_after_it(new_cube, started, held_commit):
    cube, (begun, go_on) = new_cube(), held_commit
    intake = started(cube)
    answers = [intake.submit(samples(({}, 0, 0)))]
    assert begun.wait(60)
    answers += [intake.submit(samples(({}, n, n), ({}, 99, n))) for n in range(1, 20)]
    assert not any(answer.done() for answer in answers)
    go_on.set()
    intake.close()
    assert [answer.result(0).accepted for answer in answers] == [1] + [2] * 19
    assert (intake.stats()["commits"], intake.stats()["queued_readings"]) == (2, 0)
    assert cube.jobs().empty
    assert stored(cube) == [*range(20), 19]
    with pytest.raises(Unavailable, match="stopping"):
        send(intake, ({}, 0, 0))


def test_a_full_queue_pushes_back_and_recovers(new_cube, started, held_commit, monkeypatch):
    monkeypatch.setattr(intake_module, "MOST_QUEUED", 600)
    cube, (_, go_on) = new_cube(), held_commit
    intake = started(cube)
    taken = [intake.submit(samples(({}, n, n))) for n in range(2)]
    with pytest.raises(Unavailable, match="faster"):
        intake.submit(samples(({}, 2, 2)))
    go_on.set()
    assert [answer.result(60).accepted for answer in taken] == [1, 1]
    assert send(intake, *[({}, n, n) for n in range(700)]).accepted == 700
    assert intake.stats()["requests_refused"] == 1


def test_a_sender_that_hangs_up_stops_nobody(new_cube, started, held_commit):
    cube, (begun, go_on) = new_cube(), held_commit
    intake = started(cube)
    intake.submit(samples(({}, 0, 0)))
    assert begun.wait(60) and intake.submit(samples(({}, 1, 1))).cancel()
    go_on.set()
    send(intake, ({}, 2, 2))
    assert stored(cube) == [0, 2]


def test_a_full_disk_is_worth_a_retry(new_cube, started, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    cube = new_cube()
    intake = started(cube)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        with pytest.raises(Unavailable, match="No space left"):
            send(intake, ({}, 0, 1))
    assert cube.info()["readings"] == 0
    assert send(intake, ({}, 0, 1)).accepted == 1 and stored(cube) == [1]


def test_bad_requests_do_not_fail_their_companions(new_cube, started, held_commit):
    cube, (begun, go_on) = new_cube(attributes=["side"]), held_commit
    intake = started(cube)
    go_on.set()
    send(intake, ({"__name__": "lost"}, 0, 0), ({"__name__": "lost"}, 9, 0))
    (chunk,) = (cube._store.folder / "readings").iterdir()
    chunk.unlink()
    go_on.clear(), begun.clear()
    intake.submit(samples(({"side": "in"}, 0, 0)))
    assert begun.wait(60)
    damaged = intake.submit(samples(({"__name__": "lost"}, 1, 0)))
    contradicts = intake.submit(samples(({"side": "out"}, 1, -1), ({"sensor": "b"}, 1, 1)))
    new = [intake.submit(samples(({"sensor": "c", "side": side}, 2, 2))) for side in "xy"]
    go_on.set()
    assert "missing or damaged" in str(damaged.exception(60))
    assert "has side='in', not 'out'" in contradicts.result(60).complaint
    assert [answer.result(60).accepted for answer in new] == [1, 0]
    assert cube["heat"].to_pandas().value.tolist() == [0, 1, 2]


def test_what_can_never_be_stored_is_counted_and_logged_once(new_cube, started, caplog):
    cube = new_cube()
    intake = started(cube)
    routine = [({"__name__": "up", "sensor": ""}, 0, 1), ({}, 1, np.inf), ({}, 2, np.nan)]
    for _ in range(2):
        receipt = send(intake, *routine, ({"__name__": "other", "sensor": " "}, 0, 1), ({}, 3, 7))
        assert (receipt.accepted, receipt.rejected.total(), receipt.complaint) == (1, 3, None)
    assert caplog.text.count("'up' has no sensor label") == 1
    assert send(intake, *routine).complaint is None
    assert "no sensor label" in send(intake, ({"sensor": ""}, 0, 1)).complaint
    for bad, words in [
        (({}, 10**15, 1), "outside the years"),
        (({"__name__": ""}, 0, 1), "no measure name"),
        (({"sensor": "x" * 5000}, 0, 1), "characters"),
    ]:
        assert words in send(intake, bad, ({}, 3, 7)).complaint
    assert stored(cube) == [7] and intake.stats()["readings_rejected"] == 12


def test_the_cubes_limits_reject_only_what_exceeds_them(new_cube, started, monkeypatch):
    monkeypatch.setattr("streamcube.cube.limits.MOST_MEASURES", 2)
    monkeypatch.setattr("streamcube.cube.limits.MOST_SERIES", 2)
    intake = started(new_cube())
    for label, limit in (("sensor", "2 series"), ("__name__", "2 measures")):
        names = ["a", "b", "c"] if label == "sensor" else ["heat", "b", "c"]
        receipt = send(intake, *[({label: name}, 0, 1) for name in names])
        assert receipt.accepted == 2 and limit in receipt.complaint


def test_expired_readings_are_rejected_and_late_attributes_left_out(new_cube, started):
    cube = new_cube(unit="1s", keep_raw="1min", attributes=["side"])
    intake = started(cube)
    send(intake, ({}, 0, 1), ({}, 2000, 2))
    cube.refresh()
    receipt = send(intake, ({}, 1, 0), ({"side": "in"}, 2001, 3))
    assert "expired" in receipt.complaint and stored(cube) == [2, 3]


def test_series_that_differ_in_a_dropped_label_do_not_merge(new_cube, started):
    cube = new_cube()
    intake = started(cube)
    for step, second in enumerate(range(0, 36_000, 3600)):
        for cpu in "01" if step % 2 == 0 else "10":
            receipt = send(intake, ({"cpu": cpu}, second, int(cpu)))
            assert receipt.accepted == (cpu == "0")
    assert "differ only in cpu" in send(intake, ({"cpu": "1"}, second, 1)).complaint
    assert stored(cube) == [0] * 10


def test_a_restarted_sender_carries_on_and_two_at_once_do_not(new_cube, started, caplog):
    cube = new_cube()
    intake = started(cube)
    old, new = {"instance": "old:1"}, {"instance": "new:1"}
    for series in [(old, 0, 0), (new, 30, 2), (old, 15, 1), (new, 45, 3)]:
        assert send(intake, series).complaint is None
    for second in (50, 65):
        assert "differ only in instance" in send(intake, (old, second, -1)).complaint
        send(intake, (new, second + 10, 4))
    assert stored(cube) == [0, 1, 2, 3, 4, 4]
    assert caplog.text.count("now comes with the labels {'instance': 'new:1'}") == 1


@pytest.mark.parametrize("ending", [[({"version": "1"}, 15, STALE)], []])
def test_any_label_may_change_once_the_old_series_has_ended(new_cube, started, ending):
    intake = started(new_cube())
    send(intake, ({"version": "1"}, 0, 1))
    assert send(intake, ({"version": "2"}, 15, 2), *ending).accepted == len(ending)
    assert send(intake, ({"version": "2"}, 300, 2)).accepted == 1


def test_a_refused_sender_takes_over_when_the_other_falls_silent(new_cube, started):
    intake = started(new_cube())
    send(intake, ({"instance": "a"}, 0, 1), ({"instance": "b"}, 0, 2))
    accepted = [send(intake, ({"instance": "b"}, n, 2)).accepted for n in range(100, 600, 100)]
    assert accepted == [0, 0, 0, 1, 1]


def test_who_writes_what_survives_a_restart(new_cube, started):
    cube = new_cube()
    first = started(cube)
    for second in (0, 1000):
        send(first, ({"cpu": "0"}, second, 0), ({"sensor": "b", "instance": "old"}, second, 0))
    send_lines(first, f"mem,sensor=a used=1 {START}")
    first.close()
    intake = started(cube)
    assert send(intake, ({"cpu": "1"}, 1015, 1)).accepted == 0
    assert send(intake, ({"cpu": "0"}, 1015, 0)).accepted == 1
    assert send(intake, ({"sensor": "b", "instance": "new"}, 1030, 0)).accepted == 1
    send_lines(intake, f"disk,sensor=a used=2 {START + 1}\nmem,sensor=a used=1 {START + 1}")
    assert (stored(cube, "used"), stored(cube, "disk_used")) == ([1, 1], [2])


def test_senders_that_restart_with_the_service_lose_nothing(new_cube, started):
    cube = new_cube()
    first = started(cube)
    for second in (0, 15):
        send(first, *[({"sensor": name, "instance": "old"}, second, 1) for name in "abcd"])
    send(first, ({"sensor": "d", "instance": "old"}, 900, 1))
    first.close()
    intake = started(cube)
    for name in "ab":
        assert send(intake, ({"sensor": name, "instance": "new"}, 30, 2)).complaint is None
    for name in "cd":  # these do overlap the old writer
        assert send(intake, ({"sensor": name, "instance": "new"}, 10, 2)).accepted == 0
    assert stored(cube) == [1] * 8 + [2, 2, 1]


@pytest.mark.parametrize("deleted", [["a"], ["a", "b"]])
def test_a_deleted_series_is_free_for_another_writer(new_cube, started, deleted):
    cube = new_cube()
    intake = started(cube)
    send(intake, *[({"sensor": name, "typo": "x"}, 0, 1) for name in "ab"])
    cube.delete(cube["heat"].sel(sensor=deleted))
    accepted = [name for name in "ab" if send(intake, ({"sensor": name}, 0, 2)).accepted]
    assert accepted == deleted


def test_senders_that_have_gone_are_forgotten(new_cube, started, monkeypatch):
    monkeypatch.setattr(intake_module, "_SWEEP_SECONDS", 0)
    monkeypatch.setattr(intake_module, "_MOST_IDLE_SOURCES", 5)
    cube = new_cube()
    intake = started(cube)
    for n in range(20):
        passing = ({"sensor": f"s{n}"}, n, 0)
        assert send(intake, ({"cpu": "0"}, n, 0), ({"cpu": "1"}, n, 1), passing).accepted == 2
        assert len(intake._admission._known) < 12
    assert stored(cube) == [0] * 40


@pytest.mark.parametrize("seed", range(6))
def test_writers_never_interleave_and_every_sample_is_accounted_for(new_cube, started, seed):
    random, cube = np.random.default_rng(seed), new_cube()
    intake = started(cube)
    writers = [{"instance": "a"}, {"instance": "b"}, {"instance": "b", "cpu": "1"}]
    accepted = []
    for step in range(12):
        picks = [(int(random.integers(3)), step * 60 + int(random.integers(200))) for _ in range(3)]
        for writer, second in picks:
            receipt = send(intake, (writers[writer], second, writer))
            assert receipt.accepted == 1 or receipt.complaint
            accepted += [(second, writer)] * receipt.accepted
    assert stored(cube) == [writer for _, writer in sorted(set(accepted))]
    turns = pd.DataFrame(sorted(accepted), columns=["second", "writer"])
    changes = turns[turns.writer.diff().fillna(1) != 0]
    for _, own in changes.groupby("writer"):
        assert (own.second.diff().dropna() >= 300).all()


def test_fields_name_measures(new_cube, started, caplog):
    cube = new_cube()
    text = """
        co2,sensor=a,host=x value=400 60
        mem,sensor=a used=1i,ok=true,note="text" 60
        disk,sensor=b used=2 60
    """
    with caplog.at_level(logging.WARNING):
        intake = started(cube)
        assert send_lines(intake, text).accepted == 4
    assert cube.info()["measures"] == ["co2", "disk_used", "ok", "used"]
    assert "stored as 'disk_used'" in caplog.text and intake.stats()["values_skipped"] == 1


def test_a_level_called_measurement_is_given_it(new_cube, started):
    cube = new_cube(["measurement", "sensor"])
    send_lines(started(cube), "mem,sensor=a used=1 60\ndisk,sensor=a used=2 60")
    assert cube["used"].to_pandas().series.tolist() == ["disk/a", "mem/a"]
