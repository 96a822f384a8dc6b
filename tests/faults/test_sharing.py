"""Writers, readers, compaction and backups at once, in processes and in threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults import actors, feed

import streamcube as sc

BATCHES = 16


def test_processes_lose_no_write_and_read_whole_commits(start, tmp_path):
    folder, stop = tmp_path / "cube", tmp_path / "stop"
    with feed.create(folder) as cube:
        readers = [start(actors.read_until, folder, stop) for _ in range(2)]
        keeper = start(actors.refresh_until, folder, stop)
        writers = [start(actors.write, folder, range(first, BATCHES + 1, 2)) for first in (1, 2)]
        for turn in range(BATCHES // 2):
            acknowledged = {writer.hear() for writer in writers}
            if turn % 3 == 1:
                cube.backup(tmp_path / f"backup {turn}")
                with sc.open(tmp_path / f"backup {turn}") as copy:
                    copy.verify()
                    assert acknowledged <= set(feed.batches_in(copy)) and not feed.leftovers(copy)
        stop.touch()
        assert [reader.hear() for reader in readers] == [list(range(BATCHES + 1))] * 2
        assert [child.hear() for child in (keeper, *writers)] == [None] * 3
        cube.refresh()
        cube.verify()
        assert len(list((folder / "readings").iterdir())) <= 8 and not feed.leftovers(cube)


def test_threads_share_one_cube(tmp_path):
    done = threading.Event()
    with feed.create(tmp_path / "cube") as cube, ThreadPoolExecutor(12) as pool:

        def keep_busy():
            while not done.is_set():
                cube.refresh()
                feed.whole_batches(feed.sums(cube).submit().result())
                cube.info(), cube.jobs()

        others = [pool.submit(keep_busy) for _ in range(2)]
        readers = [pool.submit(actors.read_consistently, cube, done.is_set) for _ in range(4)]
        try:
            list(pool.map(cube.ingest, map(feed.batch, range(1, BATCHES + 1))))
        finally:
            done.set()
        assert [reader.result() for reader in readers] == [list(range(BATCHES + 1))] * 4
        assert [other.result() for other in others] == [None] * 2
        assert set(cube.jobs().status) == {"finished"}


def test_a_backup_carries_on_by_itself(tmp_path):
    with feed.create(tmp_path / "cube") as cube:
        feed.sums(cube).schedule("kept", every="1h")
        cube.add_rule("high", on=cube["up"], where="value > 1")
        (tmp_path / "empty").mkdir()
        cube.backup(tmp_path / "empty")
        with sc.open(tmp_path / "empty") as copy:
            for number in (1, 2, 3):
                copy.ingest(feed.batch(number))
            copy.refresh()
            assert feed.whole_batches(copy.sql("from kept")) == [0, 1, 2]
            assert len(copy.sql("from alerts")) == feed.SENSORS
        assert feed.batches_in(cube) == [0]


def test_a_backup_that_fails_leaves_nothing(tmp_path):
    with feed.create(tmp_path / "cube") as cube:
        for target, reason in [
            (tmp_path, "not an empty folder"),
            (tmp_path / "cube" / "copy", "within the cube"),
            (tmp_path / ("long" * 99), "Cannot back up"),
        ]:
            with pytest.raises(sc.StreamCubeError, match=reason):
                cube.backup(target)
        cube.refresh()
        next((tmp_path / "cube" / "readings").iterdir()).write_bytes(b"?")
        with pytest.raises(sc.StreamCubeError, match=r"cube/readings/.* is missing or damaged"):
            cube.backup(tmp_path / "copy")
        assert [path.name for path in tmp_path.iterdir()] == ["cube"]
