"""The watched folder, on a clock that the tests turn."""

import os
import time
from collections import Counter

import pytest

import streamcube as sc
from streamcube.service.live.folder import WatchedFolder
from support import one_series, values

HEADER = "time,sensor,value\n"


class Watch:
    def __init__(self, cube, folder, **options):
        self.counts, self._now = Counter(), 0
        self._folder = WatchedFolder(cube, folder, options, self.counts.update)

    def wait(self, seconds):
        for _ in range(seconds):
            self._now += 1
            self._folder.look(self._now)


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_file_is_read_once_it_is_quiet_and_again_when_it_grows(new_cube, inbox):
    cube = new_cube()
    watch = Watch(cube, inbox, missing=-999)
    append(inbox / "a.csv", HEADER + "2024-03-01 00:00,a,1\n2024-03-01 00:05,a,-999\n")
    watch.wait(2)
    assert cube.info()["readings"] == 0
    watch.wait(60)
    assert values(cube["value"]) == [1] and watch.counts["files_ingested"] == 1
    append(inbox / "a.csv", "2024-03-01 00:01,a,2")
    watch.wait(6)
    assert values(cube["value"]) == [1]
    append(inbox / "a.csv", "5\n")
    watch.wait(3)
    assert values(cube["value"]) == [1, 25]
    append(inbox / "a.csv", "2024-03-01 00:02,a,3")
    watch.wait(20)
    assert values(cube["value"]) == [1, 25, 3]


def test_a_file_that_never_pauses_gives_its_whole_lines(new_cube, inbox):
    cube = new_cube()
    watch = Watch(cube, inbox, labels=lambda path: {"sensor": f"{path.parent.name} {path.stem}"})
    append(inbox / "a.csv", "time,value\n2024-03-01 00:00,1")
    for minute in range(1, 20):
        append(inbox / "a.csv", f"0\n2024-03-01 00:{minute:02},1")
        watch.wait(1)
    found = cube["value"].to_pandas()
    assert found.value.tolist() == [10] * 16 and set(found.sensor) == {"inbox a"}


def test_temporary_files_and_cubes_are_left_alone(new_cube, tmp_path):
    cube = new_cube()
    (tmp_path / ".cache").mkdir()
    (tmp_path / "deep").mkdir()
    for name in ("a.csv.part", ".a.csv", "a.csv~", "a.TMP", "~$a.csv", ".cache/a.csv"):
        append(tmp_path / name, HEADER + "2024-03-01,a,1\n")
    (tmp_path / "empty.csv").touch()
    watch = Watch(cube, tmp_path)
    watch.wait(5)
    assert not watch.counts
    (tmp_path / "a.csv.part").rename(tmp_path / "deep" / "a.csv")
    watch.wait(10)
    assert (watch.counts["files_ingested"], watch.counts["files_failed"]) == (1, 0)


def test_a_bad_file_is_logged_kept_and_read_when_it_changes(new_cube, inbox, caplog):
    cube = new_cube()
    whole = one_series(("00:00", 1)).to_parquet()
    (inbox / "a.parquet").write_bytes(whole[:100])
    append(inbox / "b.csv", HEADER + "2024-03-01 00:01,a,2\n")
    watch = Watch(cube, inbox)
    watch.wait(500)
    assert cube.jobs().status.value_counts().to_dict() == {"failed": 3, "finished": 1}
    assert caplog.text.count("Could not ingest") == watch.counts["files_failed"] == 1
    assert (inbox / "a.parquet").read_bytes() == whole[:100]
    (inbox / "a.parquet").write_bytes(whole)
    watch.wait(3)
    assert values(cube["value"]) == [1, 2]


def test_a_full_disk_is_waited_out(new_cube, inbox, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    cube = new_cube()
    append(inbox / "a.csv", HEADER + "2024-03-01,a,1\n")
    watch = Watch(cube, inbox)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        watch.wait(200)
    watch.wait(31)
    assert values(cube["value"]) == [1]


def test_a_restart_reads_only_what_is_new_and_the_older_first(new_cube, inbox):
    cube = new_cube()
    append(inbox / "a.csv", HEADER + "2024-03-01 00:00,a,1\n")
    Watch(cube, inbox).wait(3)
    cube.ingest(one_series(("00:00", 5)))
    for name, value in (("c.csv", 2), ("b.csv", 3)):
        append(inbox / name, HEADER + f"2024-03-01 00:01,a,{value}\n")
        os.utime(inbox / name, (value, value))
    Watch(cube, inbox).wait(3)
    assert values(cube["value"]) == [5, 3]


def test_a_wrong_folder_or_option_is_refused_at_once(new_cube, inbox):
    cube = new_cube()
    with pytest.raises(sc.StreamCubeError, match="no folder"):
        Watch(cube, inbox / "missing")
    with pytest.raises(sc.StreamCubeError, match="part of the cube"):
        Watch(cube, cube._store.folder / "readings")
    with pytest.raises(sc.StreamCubeError, match="missing"):
        Watch(cube, inbox, mising=1)


def test_an_intake_watches(new_cube, inbox, started, monkeypatch):
    monkeypatch.setattr("streamcube.service.live.folder.QUIET_SECONDS", 0)
    cube = new_cube()
    append(inbox / "a.csv", "time,value\n2024-03-01,1\n")
    intake = started(cube, watch=inbox, watch_options={"labels": {"sensor": "a"}})
    deadline = time.monotonic() + 60
    while not intake.stats()["readings_accepted"] and time.monotonic() < deadline:
        time.sleep(0.05)
    assert values(cube["value"]) == [1]


def test_tags_and_repeats_are_options_like_any_other(new_cube, inbox):
    cube = new_cube([])
    append(inbox / "a.csv", HEADER + "2024-03-01,a,1\n2024-03-01,a,2\n2024-03-01,b,4\n")
    Watch(cube, inbox, tags=["sensor"], repeats="sum").wait(10)
    assert values(cube["value"]) == [3, 4]
