"""Group commits, push-back, and how senders' series become the cube's."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from naive.remote_write import STALE, message
from streamcube.cube.kinds import Declaration
from streamcube.cube.limits import PastLimit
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
        patch.setattr("streamcube.cube.store.catalog.write_part", full)
        with pytest.raises(Unavailable, match="No space left"):
            send(intake, ({}, 0, 1))
    assert cube.info()["readings"] == 0
    assert send(intake, ({}, 0, 1)).accepted == 1 and stored(cube) == [1]


def test_bad_requests_do_not_fail_their_companions(new_cube, started, held_commit):
    cube, (begun, go_on) = new_cube(), held_commit
    intake = started(cube)
    go_on.set()
    send(intake, ({"__name__": "lost"}, 0, 0), ({"__name__": "lost"}, 9, 0))
    cube.refresh()
    (chunk,) = (cube._store.folder / "readings").iterdir()
    chunk.unlink()
    go_on.clear(), begun.clear()
    intake.submit(samples(({}, 0, 0)))
    assert begun.wait(60)
    damaged = intake.submit(samples(({"__name__": "lost"}, 1, 0)))
    too_wide = intake.submit(samples(*[({f"tag{n}": "x"}, 1, -1) for n in range(1001)]))
    sound = intake.submit(samples(({"sensor": "b"}, 1, 1)))
    go_on.set()
    assert "missing or damaged" in str(damaged.exception(60))
    assert isinstance(too_wide.exception(60), PastLimit)
    assert sound.result(60).accepted == 1
    assert cube["heat"].to_pandas().value.tolist() == [0, 1]


def test_what_can_never_be_stored_is_counted_and_logged_once(new_cube, started, caplog):
    cube = new_cube()
    intake = started(cube)
    for _ in range(2):
        receipt = send(intake, ({}, 1, np.inf), ({}, 2, np.nan), ({}, 4, STALE), ({}, 3, 7))
        assert (receipt.accepted, receipt.rejected.total(), receipt.complaint) == (1, 1, None)
    assert caplog.text.count("infinite value") == 1
    for bad, words in [
        (({}, 10**15, 1), "outside the years"),
        (({"__name__": ""}, 0, 1), "no measure name"),
        (({"sensor": "x" * 5000}, 0, 1), "characters"),
        (({"tag": "x" * 5000}, 0, 1), "characters"),
    ]:
        assert words in send(intake, bad, ({}, 3, 7)).complaint
    assert stored(cube) == [7] and intake.stats()["readings_rejected"] == 6


def test_a_request_past_a_limit_is_refused_whole(new_cube, started, monkeypatch):
    monkeypatch.setattr("streamcube.cube.limits.MOST_MEASURES", 2)
    monkeypatch.setattr("streamcube.cube.limits.MOST_SERIES", 2)
    cube = new_cube()
    intake = started(cube)
    for label, limit in (("sensor", "3 series"), ("__name__", "3 measures"), ("tag", "3 series")):
        with pytest.raises(PastLimit, match=limit):
            send(intake, *[({label: name}, 0, 1) for name in "abc"])
    assert (cube.info()["series"], cube.info()["measures"]) == (0, [])
    assert send(intake, ({}, 0, 1), ({"sensor": "b", "__name__": "load"}, 0, 1)).accepted == 2


def test_expired_readings_are_rejected_and_a_late_attribute_is_kept(new_cube, started):
    cube = new_cube(unit="1s", keep_raw="1min", attributes=["side"])
    intake = started(cube)
    send(intake, *[({}, second, 2) for second in range(0, 2001, 10)])
    cube.refresh()
    receipt = send(intake, ({}, 1, 0), ({"side": "in"}, 2001, 3))
    assert "expired" in receipt.complaint and stored(cube)[-2:] == [2, 3]
    assert cube.sql("from series").series.tolist() == ["a", 'a{side="in"}']


def test_no_sample_is_refused_or_merged_for_its_labels(new_cube, started):
    cube = new_cube(attributes=["side"])
    sent = [
        {"side": "in"},
        {"side": "out"},
        {"cpu": "10"},
        {"cpu": "2", "side": "in"},
        {"sensor": ""},
        {"Sensor": "a", "value": "/", "time": 'say "x"'},
    ]
    for second in (0, 60):  # also after a restart
        intake = started(cube)
        receipt = send(intake, *[(labels, second, n) for n, labels in enumerate(sent)])
        assert (receipt.accepted, receipt.complaint) == (6, None)
        intake.close()
    rows = cube["heat"].rollup(window="1h", agg="sum").to_pandas()
    assert dict(zip(rows.series, rows.value / 2, strict=True)) == {
        "": 4,
        "a": 0,
        'a{Sensor="a",time="say \\"x\\"",value="/"}': 5,
        'a{cpu="2"}': 3,
        'a{cpu="10"}': 2,
        'a{side="out"}': 1,
    }
    assert list(rows)[3:-1] == ["sensor", "side", "tag_Sensor", "cpu", "tag_time", "tag_value"]
    assert cube["heat"].sel(side="out").to_pandas().value.tolist() == [1, 1]
    assert cube["heat"].sel(value="/", tag_time='say "x"').to_pandas().value.tolist() == [5, 5]


def test_an_attribute_may_be_left_out_but_merges_nothing(new_cube, started):
    cube = new_cube(attributes=["side"])
    intake = started(cube)
    send(intake, ({}, 0, 1), ({"side": "in"}, 0, 2), ({"sensor": "b"}, 0, 3))
    send(intake, ({"side": "in"}, 60, 2), ({"sensor": "b", "side": "out"}, 60, 3))
    send(intake, ({}, 60, 1))
    rows = cube["heat"].rollup(window="1h", agg="sum").to_pandas().fillna("")
    assert rows[["series", "side", "value"]].values.tolist() == [
        ["a", "", 2],
        ['a{side="in"}', "in", 4],
        ["b", "out", 6],
    ]


def test_kinds_come_from_the_user_then_metadata_then_suffixes(new_cube, started):
    cube = new_cube()
    intake = started(cube)
    cube.declare("c_total", kind="amount")
    send(intake, *[({"__name__": name}, 0, 1) for name in ("a_total", "b_count", "c_total", "d")])
    said = {"b_count": Declaration("gauge"), "c_total": Declaration("counter", "bytes")}
    intake.submit(replace(samples(), declared=said)).result(60)
    kinds = {"a_total": "counter", "b_count": "gauge", "c_total": "amount", "d": "gauge"}
    assert (cube.info()["kinds"], cube.info()["units"]) == (kinds, {"c_total": "bytes"})


def test_senders_that_have_gone_are_forgotten(new_cube, started, monkeypatch):
    monkeypatch.setattr("streamcube.service.live.sources._IDLE_SECONDS", 0)
    cube = new_cube()
    intake = started(cube)
    for n in range(20):
        passing = ({"sensor": f"s{n}"}, n, 0)
        assert send(intake, ({"cpu": "0"}, n, 0), ({"cpu": "1"}, n, 0), passing).accepted == 3
        assert len(intake._sources) <= 4
    assert stored(cube) == [0] * 60


def test_a_fast_feed_empties_the_tail_itself(new_cube, started, monkeypatch):
    monkeypatch.setattr("streamcube.cube.store.chunks.CHUNK_ROWS", 400)
    cube = new_cube()
    intake = started(cube)
    for second in range(60):
        send(intake, *[({"__name__": f"m{n % 4}", "cpu": str(n)}, second, n) for n in range(8)])
    for pool in (intake._writer, intake._flusher):  # no flush begins while one is under way
        pool.submit(int).result()
    send(intake, *[({}, second, 1) for second in range(300)])
    intake.close()
    assert cube._store.snapshot().tail.rows < 100
    assert cube.sql("select count(*), sum(value) from readings").iloc[0].tolist() == [780, 1980]


def test_fields_name_measures(new_cube, started):
    cube = new_cube()
    text = """
        co2,sensor=a,host=x value=400 60
        mem,sensor=a used=1i,ok=true,note="text" 60
        disk,sensor=b used=2 60
    """
    intake = started(cube)
    assert send_lines(intake, text).accepted == 4
    assert cube.info()["measures"] == ["co2", "disk_used", "mem_ok", "mem_used"]
    assert intake.stats()["values_skipped"] == 1


def test_a_level_called_measurement_is_given_it(new_cube, started):
    cube = new_cube(["measurement", "sensor"])
    send_lines(started(cube), "mem,sensor=a used=1 60\ndisk,sensor=a used=2 60")
    assert cube["used"].to_pandas().series.tolist() == ["disk/a", "mem/a"]


def test_a_known_sender_follows_edits(new_cube, started):
    cube = new_cube()
    intake = started(cube)
    send(intake, ({}, 0, 1))
    cube.rename("heat", "old")
    send(intake, ({}, 60, 2))
    cube.relabel(cube.sel(sensor="a"), sensor="b")
    send(intake, ({}, 120, 3))
    rows = cube.sql("select measure, sensor, value from readings order by time")
    assert rows.values.tolist() == [["old", "b", 1], ["heat", "b", 2], ["heat", "a", 3]]


def test_a_known_sender_is_not_merged_with_a_new_one_that_gives_an_attribute(new_cube, started):
    cube = new_cube(attributes=["side"])
    intake = started(cube)
    send(intake, ({}, 0, 1))
    for second in (60, 120):
        send(intake, ({}, second, 1), ({"side": "in"}, second, 2))
    rows = cube["heat"].rollup(window="1h", agg="sum").to_pandas()
    assert dict(zip(rows.series, rows.value, strict=True)) == {"a": 3, 'a{side="in"}': 4}
