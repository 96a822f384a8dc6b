"""Full disks and read-only folders."""

import os

import pytest
from faults import actors, feed

import streamcube as sc


@pytest.mark.parametrize("how", ["tmpfs", "a limit on file size"])
def test_a_full_disk_refuses_changes_and_still_answers(start, tmp_path, how):
    refusals = start(actors.run_out_of_room, tmp_path, how).hear()
    if refusals is None:
        pytest.skip("mounting a small disk is not allowed here")
    assert len(refusals) == 3 and min(refusals.values()) >= 2


def set_writable(paths, is_writable):
    for path in paths:
        path.chmod((0o555 if path.is_dir() else 0o444) | 0o200 * is_writable)


@pytest.mark.parametrize("what", ["all", "all but the folder itself"])
def test_a_read_only_cube_answers_and_follows_its_owner(start, tmp_path, what):
    folder, go_on = tmp_path / "cube", tmp_path / "go on"
    feed.create(folder).close()
    os.mkfifo(go_on)
    paths = [*folder.rglob("*"), *[folder] * (what == "all")]
    set_writable(paths, False)
    try:
        reader = start(actors.read_without_rights, folder, go_on)
        assert reader.hear() == [0]
    finally:
        set_writable(folder.rglob("*"), True)
        set_writable([folder], True)
    with sc.open(folder) as cube:
        cube.ingest(feed.batch(1))
    set_writable([folder], what != "all")
    go_on.write_text("")
    assert reader.hear() == [0, 1]
    set_writable([folder], True)
